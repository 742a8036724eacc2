//! The CUDA runtime and driver APIs.

mod calls;
mod code;
mod context;
mod error;
mod machine;
mod names;
mod state;

use rewarp_api::isa::Isa;
use rewarp_api::plugin::{Fatal, Library, Options, Plugin, Session};

/// The plugin, with the instruction set that runs PTX.
pub struct Cuda(pub &'static dyn Isa);

impl Plugin for Cuda {
    fn name(&self) -> &'static str {
        "cuda"
    }

    fn libraries(&self) -> Vec<Library> {
        vec![names::runtime(), names::driver()]
    }

    fn start(&self, options: &Options) -> Box<dyn Session> {
        Box::new(state::State::new(self.0, options))
    }

    fn serve_vendor(&self) -> Result<(), Fatal> {
        Err(Fatal("this build has no vendor back end".into()))
    }
}
