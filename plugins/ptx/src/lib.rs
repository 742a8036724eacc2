//! The PTX instruction set: load, execute, disassemble, debug info.

use std::sync::Arc;

use rewarp_api::isa::{Isa, IsaError, Module, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};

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
        _: &[u8],
        _: CodeAddr,
        _: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError> {
        Err(IsaError::Unsupported("this build cannot load PTX".into()))
    }
}
