//! The CUDA runtime and driver APIs.

mod calls;
mod code;
#[cfg(test)]
mod conformance;
mod context;
mod error;
mod machine;
mod names;
mod state;
mod vendor;

use rewarp_api::isa::Isa;
use rewarp_api::plugin::{Diagnosis, Fatal, Library, Options, Plugin, Session};

const NAME: &str = "cuda";

/// The plugin, with the instruction set that runs PTX.
pub struct Cuda(pub &'static dyn Isa);

impl Plugin for Cuda {
    fn name(&self) -> &'static str {
        NAME
    }

    fn libraries(&self) -> Vec<Library> {
        vec![names::runtime(), names::driver()]
    }

    fn start(&self, options: &Options) -> Box<dyn Session> {
        Box::new(state::State::new(self.0, options))
    }

    fn diagnose(&self) -> Vec<Diagnosis> {
        let missing =
            |why| format!("{why}; kernels run on the software device unless NVIDIA's driver is installed");
        vec![Diagnosis {
            subject: "NVIDIA GPU",
            finding: vendor::Vendor::start().map(|(_, machine)| machine.name).map_err(missing),
        }]
    }

    fn serve_vendor(&self) -> Result<(), Fatal> {
        rewarp_api::vendor::serve(vendor::Gpu::open)
    }
}

/// The PTX that the software device would run for a fat binary, a cubin or PTX text.
pub fn ptx_in(image: &[u8]) -> Option<Vec<u8>> {
    code::Image::from_bytes(image.into()).ptx()
}

/// A `CUdevice_attribute` of the software device.
pub fn software_attribute(attribute: u32) -> i32 {
    machine::Machine::software(0).attributes.get(attribute as usize).copied().unwrap_or(0)
}
