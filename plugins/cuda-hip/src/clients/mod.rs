//! What compilers and frameworks need so that their code arrives with its PTX and its source.

mod sources;
mod xla;

use std::collections::HashSet;
use std::sync::LazyLock;

use rewarp_api::plugin::{Fatal, Reply};
use rewarp_schema::Tid;
pub use sources::{kept_sources, point_at};
pub use xla::ON_REQUEST;

use crate::calls::DRIVER_VERSION;
use crate::context::Cx;
use crate::error::{Result, Stop};

/// NVIDIA Warp has a compiler of its own inside, and takes PTX from it only if the driver is as new as that.
const WARP_DRIVER_VERSION: &str = "wp_cuda_driver_version";
const WARP_COMPILE: &str = "wp_cuda_compile_program";
/// The driver's version that Warp is told on the software device, which takes PTX of any version.
const NEWEST_DRIVER: u32 = 13990;

const OWN: [&str; 6] =
    [WARP_DRIVER_VERSION, WARP_COMPILE, sources::CREATE, sources::GET_CUBIN, sources::GET_PTX, xla::START];

pub fn observed() -> &'static [&'static str] {
    static ALL: LazyLock<Vec<&str>> = LazyLock::new(|| [&OWN, rewarp_cuda_libraries::OBSERVED].concat());
    &ALL
}

pub fn is_own(symbol: &str) -> bool {
    OWN.contains(&symbol) || ON_REQUEST.contains(&symbol)
}

#[derive(Default)]
pub struct State {
    sources: sources::Programs,
    has_warp: bool,
    /// The threads that have used Warp's compiler.
    pub compiling: HashSet<Tid>,
}

impl Cx<'_, '_> {
    /// Handles a call to an observed function. If its pointers are bad, the program's own function runs unchanged, and
    /// deals with them as it would have.
    pub fn observe_client(&mut self, symbol: &str) -> Result<Reply, Fatal> {
        let arguments = self.call.arguments().unwrap_or_default();
        match self.answer_client(symbol, arguments) {
            Ok(reply) => Ok(reply),
            Err(Stop::Fatal(fatal)) => Err(fatal),
            Err(_) => Ok(match self.call.host.results() {
                [result] => Reply::Return(*result),
                _ => Reply::Proceed(arguments),
            }),
        }
    }

    pub fn driver_version(&self) -> u32 {
        if self.state.clients.has_warp && self.is_on_software() { NEWEST_DRIVER } else { DRIVER_VERSION }
    }

    /// Whether the software device has started. Asking starts no device.
    fn is_on_software(&self) -> bool {
        self.state.device.is_some() && !self.is_on_gpu()
    }

    fn answer_client(&mut self, symbol: &str, arguments: [u64; 6]) -> Result<Reply> {
        match symbol {
            WARP_DRIVER_VERSION => self.state.clients.has_warp = true,
            WARP_COMPILE => _ = self.state.clients.compiling.insert(self.call.host.tid()),
            sources::CREATE | sources::GET_CUBIN | sources::GET_PTX => {
                return self.keep_sources(symbol, arguments);
            }
            _ => return self.serve_xla(symbol, arguments),
        }
        Ok(Reply::Proceed(arguments))
    }
}
