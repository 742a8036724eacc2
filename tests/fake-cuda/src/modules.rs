//! Modules, with their variables and functions.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::isa::{Isa, Kernel, Module as Code};
use rewarp_schema::{CodeAddr, DeviceAddr};

use crate::driver::error::*;
use crate::driver::{Driver, Result, Vendor, require};
use crate::memory::Kind;
use crate::settings::Switch;

/// A GPU's code addresses are none that rewarp's own modules have.
const FIRST_CODE: u64 = 0x7_0000_0000;
const CODE_BYTES: u64 = 0x400_0000;
const VARIABLE_ALIGNMENT: u64 = 256;
/// Small variables share a block of this size.
const BLOCK_BYTES: u64 = 64 << 10;

pub struct Module {
    pub gpu: usize,
    pub code: Arc<dyn Code>,
    variables: HashMap<String, Range<u64>>,
    blocks: Vec<u64>,
    pub functions: Vec<u64>,
}

pub struct Function {
    pub module: u64,
    pub kernel: Kernel,
    pub name: CString,
    /// Those that have been set.
    pub attributes: HashMap<u32, i32>,
}

/// A handle is a place in one of these lists, plus 1.
#[derive(Default)]
pub struct Modules {
    modules: Vec<Option<Module>>,
    functions: Vec<Function>,
    /// The units of PTX that each link has been given.
    pub links: Vec<Vec<Vec<u8>>>,
}

impl Modules {
    pub fn module(&self, handle: u64) -> Result<&Module> {
        self.modules.get((handle as usize).wrapping_sub(1)).and_then(Option::as_ref).ok_or(INVALID_HANDLE)
    }

    pub fn function(&mut self, handle: u64) -> Result<&mut Function> {
        let place = (handle as usize).wrapping_sub(1);
        self.module(self.functions.get(place).ok_or(INVALID_HANDLE)?.module)?;
        Ok(&mut self.functions[place])
    }

    pub fn function_named(&self, module: u64, name: &CStr) -> Result<u64> {
        let mut handles = self.module(module)?.functions.iter().copied();
        handles.find(|&it| *self.functions[it as usize - 1].name == *name).ok_or(NOT_FOUND)
    }

    pub fn variable(&self, module: u64, name: &CStr) -> Result<Range<u64>> {
        // Names in angle brackets are the emulator's own, and those with a dollar are the compiler's.
        let name = name.to_string_lossy();
        require(!name.starts_with(['<', '$']), NOT_FOUND)?;
        self.module(module)?.variables.get(&*name).cloned().ok_or(NOT_FOUND)
    }
}

impl Driver {
    pub fn load_module(&mut self, gpu: usize, code: &[u8]) -> Result<u64> {
        let isa: &dyn Isa =
            if self.vendor == Vendor::Nvidia { &rewarp_ptx::Ptx } else { &rewarp_amdgcn::Amdgcn };
        let handle = self.modules.modules.len() as u64 + 1;
        let mut variables = HashMap::new();
        let mut blocks = Vec::new();
        let mut room = 0..0;
        let code = isa.load(code, CodeAddr(FIRST_CODE + handle * CODE_BYTES), &mut |variable| {
            let start = variable.inside.map(|it| it.0).unwrap_or_else(|| {
                let len = variable.size.max(1).next_multiple_of(VARIABLE_ALIGNMENT);
                let is_apart = len > BLOCK_BYTES;
                if is_apart || len > room.end - room.start {
                    let shift = if Switch::ShiftVariables.is_on() { VARIABLE_ALIGNMENT } else { 0 };
                    let block = self.allocate(shift + len.max(BLOCK_BYTES), Kind::Allocated { gpu }).unwrap();
                    blocks.push(block);
                    room = block + shift..block + shift + len.max(BLOCK_BYTES);
                }
                room.start += len;
                self.memory.contents.fill(DeviceAddr(room.start - len), len, &[0]).unwrap();
                room.start - len
            });
            variables.insert(variable.name.clone(), start..start + variable.size);
            Ok(DeviceAddr(start))
        });
        let code = code.map_err(|_| INVALID_PTX)?;
        for (at, bytes) in code.initial_data() {
            self.store(at.0, &bytes);
        }
        let mut module = Module { gpu, code, variables, blocks, functions: Vec::new() };
        if self.vendor == Vendor::Amd {
            self.connect_managed(&mut module)?;
        }
        for kernel in module.code.kernels() {
            let name = CString::new(&*kernel.name).unwrap();
            self.modules.functions.push(Function {
                module: handle,
                kernel: kernel.clone(),
                name,
                attributes: HashMap::new(),
            });
            module.functions.push(self.modules.functions.len() as u64);
        }
        self.modules.modules.push(Some(module));
        Ok(handle)
    }

    /// AMD's runtime gives each managed variable storage, points the variable at it, and from then on tells only of that.
    fn connect_managed(&mut self, module: &mut Module) -> Result {
        for (name, first_value) in module.variables.clone() {
            let Some(pointer) = name.strip_suffix(".managed").and_then(|it| module.variables.get_mut(it))
            else {
                continue;
            };
            let len = first_value.end - first_value.start;
            let storage = self.allocate(len, Kind::Managed)?;
            self.store(storage, &self.load(first_value.start, len));
            self.store(pointer.start, &storage.to_le_bytes());
            *pointer = storage..storage + len;
            module.blocks.push(storage);
        }
        Ok(())
    }

    pub fn unload_module(&mut self, handle: u64) -> Result {
        self.modules.module(handle)?;
        let module = self.modules.modules[handle as usize - 1].take();
        module.into_iter().flat_map(|it| it.blocks).try_for_each(|block| self.free(block))
    }
}
