//! Recognises CPython's executable or library, by what it exports. A stripped file exports the same.

use std::collections::HashMap;
use std::ops::Range;

use object::{Object, ObjectSegment, ObjectSymbol, SegmentFlags};

use super::layout::{LAYOUTS, Layout, Lists, ListsAt};

/// The offset of the flag for a build without a GIL, in the `_Py_DebugOffsets` with which `_PyRuntime` begins.
const FREE_THREADED: u64 = 16;

/// What rewarp needs of CPython's ELF file. Addresses are the file's own.
pub struct Image {
    pub layout: &'static Layout,
    /// The address of the file's first byte.
    pub base: u64,
    /// All of its machine code.
    pub code: Range<u64>,
    /// The address of `_PyRuntime`.
    pub(super) runtime: u64,
    pub(super) lists: Lists,
    pub(super) functions: HashMap<String, u64>,
}

fn word_at(file: &object::File, address: u64) -> Option<u64> {
    let bytes = file.segments().find_map(|segment| segment.data_range(address, 8).ok()?)?;
    Some(u64::from_le_bytes(*bytes.first_chunk()?))
}

fn minor_version(file: &object::File, exports: &HashMap<String, u64>) -> Option<u8> {
    match exports.get("Py_Version") {
        Some(&address) => {
            let [_, _, minor, major, ..] = word_at(file, address)?.to_le_bytes();
            if major == 3 { Some(minor) } else { None }
        }
        // This came with 3.10, and `Py_Version` with 3.11.
        None if exports.contains_key("PyGC_Disable") => Some(10),
        None => None,
    }
}

impl Image {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::of(&object::File::parse(bytes).ok()?)
    }

    pub(crate) fn of(file: &object::File) -> Option<Self> {
        let defined = || file.dynamic_symbols().filter(|symbol| symbol.is_definition());
        let runtime = defined().find(|symbol| symbol.name_bytes() == Ok(b"_PyRuntime"))?.address();
        let mut exports = HashMap::new();
        for symbol in defined() {
            if let Some(name) = symbol.name().ok().filter(|name| name.starts_with("Py")) {
                exports.insert(name.to_owned(), symbol.address());
            }
        }
        let image = Self::with_exports(file, runtime, exports);
        if image.is_none() {
            tracing::warn!("Python's frames are unavailable: this is no CPython 3.10 to 3.14 with a GIL");
        }
        image
    }

    fn with_exports(file: &object::File, runtime: u64, exports: HashMap<String, u64>) -> Option<Self> {
        let minor = minor_version(file, &exports)?;
        let layout = LAYOUTS.iter().find(|layout| layout.minor == minor)?;
        let described = |offset: u64| word_at(file, runtime.checked_add(offset)?);
        let lists = match layout.lists {
            ListsAt::Fixed(lists) => lists,
            ListsAt::Described(_) if described(FREE_THREADED)? != 0 => return None,
            ListsAt::Described(places) => Lists {
                interpreters_head: described(places.interpreters_head)?,
                interpreter_next: described(places.interpreter_next)?,
                threads_head: described(places.threads_head)?,
            },
        };
        let is_code = |segment: &object::Segment| matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0);
        // An optimiser such as BOLT adds a second segment of code.
        let start = file.segments().filter(is_code).map(|it| it.address()).min()?;
        let end = file.segments().filter(is_code).map(|it| it.address().saturating_add(it.size())).max()?;
        let base = file.segments().find(|segment| segment.file_range().0 == 0)?.address();
        Some(Self { layout, base, code: start..end, runtime, lists, functions: exports })
    }
}
