//! The PTX instruction set: load, execute, disassemble, debug info.
//!
//! `syntax/` parses the text, and `load/` links it and lays out its frames. `exec/` turns each instruction into a
//! closure for the software device. `meaning/` describes it to the checks, and `debug/` to a debugger.

mod arithmetic;
mod debug;
mod declarations;
mod exec;
mod load;
mod meaning;
mod module;
mod program;
mod syntax;
mod tensor_map;
mod types;

use std::sync::Arc;

use rewarp_api::isa::{Isa, IsaError, Module, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};
pub use tensor_map::TensorMap;

/// NVIDIA's virtual instruction set. Its code is PTX text.
pub struct Ptx;

impl Isa for Ptx {
    fn name(&self) -> &'static str {
        "ptx"
    }

    fn triple(&self) -> &'static str {
        "aarch64-nvidia-unknown"
    }

    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        place: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError> {
        Ok(Arc::new(module::PtxModule::load(code, base, place)?))
    }
}
