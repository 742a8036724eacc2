//! AMD's machine code, for CDNA and RDNA 3: load, execute, disassemble, debug info.
//!
//! `load/` reads a code object, and `decode/` takes its instructions apart. `table/` says what each computes, and
//! `exec/` turns that into a closure for the software device. AMD calls a warp a *wave*, and masks its lanes with the
//! register `exec`.

pub mod abi;
mod arithmetic;
mod debug;
mod decode;
mod dispatch;
mod exec;
mod load;
mod meaning;
mod module;
mod registers;
mod table;
mod texture;

use std::sync::Arc;

use rewarp_api::isa::{Isa, IsaError, Kernel, Module, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};
pub use texture::{Shape, texture_object};

/// The processors whose code runs here.
pub const ARCHITECTURES: [&str; 6] = ["gfx90a", "gfx942", "gfx1100", "gfx1101", "gfx1102", "gfx1103"];

/// The processor that a target such as `amdgcn-amd-amdhsa--gfx90a:xnack-` stands for. LLVM has several spellings.
pub fn processor(target: &str) -> Option<&str> {
    let name = target[target.find("gfx")?..].split(':').next()?;
    Some(match name {
        "gfx9-4-generic" => "gfx942",
        "gfx11-generic" => "gfx1100",
        _ => name,
    })
}

/// AMD's instruction set. Its code is one ELF code object, of version 4 to 6.
pub struct Amdgcn;

impl Isa for Amdgcn {
    fn name(&self) -> &'static str {
        "amdgcn"
    }

    fn triple(&self) -> &'static str {
        "aarch64-amd-unknown"
    }

    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        place: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError> {
        Ok(Arc::new(load::load(code, base, place)?))
    }

    fn kernels_in(&self, code: &[u8]) -> Result<Vec<Kernel>, IsaError> {
        let (_, kernels) = load::metadata::read(&load::metadata::open(code)?)?;
        Ok(kernels.iter().map(|it| it.kernel(CodeAddr(0))).collect())
    }
}
