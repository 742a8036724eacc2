//! Reads CPython's frames and simple objects from a stopped process. Nothing runs in it, and no debug info is needed.
//!
//! A [`Reader`] follows CPython's own structures, with the offsets that `layout.rs` has for each release. `image.rs`
//! recognises the interpreter's file. The other files add the reader's methods.

mod code;
mod frames;
mod image;
mod layout;
mod objects;
mod survey;
mod variables;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

pub use code::{Code, LineRun};
pub use frames::Frame;
pub use image::Image;
pub use layout::{LAYOUTS, Layout};
pub use objects::Value;

/// An object's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Object(pub u64);

/// Whether a mapped file is worth looking into for an interpreter.
pub fn may_be_interpreter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("python") || name.starts_with("libpython")
}

/// CPython, as one process has it mapped.
pub struct Interpreter {
    pub image: Rc<Image>,
    /// What to add to the file's addresses.
    pub bias: u64,
    /// The code objects that were last seen at each address.
    codes: RefCell<HashMap<Object, Rc<Code>>>,
}

impl Interpreter {
    pub fn new(image: Rc<Image>, bias: u64) -> Self {
        Self { image, bias, codes: RefCell::default() }
    }

    /// The address of a function of the C API.
    pub fn function(&self, name: &str) -> Option<u64> {
        Some(self.image.functions.get(name)?.wrapping_add(self.bias))
    }

    /// `read` returns how many bytes were readable.
    pub fn reader<'a>(&'a self, read: &'a dyn Fn(u64, &mut [u8]) -> usize) -> Reader<'a> {
        Reader { interpreter: self, layout: self.image.layout, read }
    }
}

/// An interpreter's memory at one moment. That may hold anything, so what makes no sense reads as absent.
pub struct Reader<'a> {
    interpreter: &'a Interpreter,
    layout: &'static Layout,
    read: &'a dyn Fn(u64, &mut [u8]) -> usize,
}

impl Reader<'_> {
    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        if (self.read)(base.checked_add(offset)?, &mut bytes) == N { Some(bytes) } else { None }
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.array(base, offset).map(i32::from_le_bytes)
    }

    /// `None` for a null pointer too.
    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&address| address != 0)
    }

    fn object(&self, base: u64, offset: u64) -> Option<Object> {
        /// From 3.14 on, frames keep flags in these bits of a reference.
        const TAG_BITS: u64 = 3;
        let address = self.word(base, offset)? & !TAG_BITS;
        if address == 0 { None } else { Some(Object(address)) }
    }

    fn bytes_at(&self, base: u64, offset: u64, len: u64) -> Option<Vec<u8>> {
        const MOST_BYTES: u64 = 16 << 20;
        if len > MOST_BYTES {
            return None;
        }
        let mut bytes = vec![0; len as usize];
        if (self.read)(base.checked_add(offset)?, &mut bytes) == bytes.len() { Some(bytes) } else { None }
    }
}
