//! A tiny device library whose function names say why a GPU thread has no code to show.
//!
//! A target must always have a thread with a pc. When no kernel is running, for instance, that pc is put in one of
//! these functions, and the debugger prints its name.

use rewarp_api::disguise::{self, StandIn};
use rewarp_api::isa::IsaError;
use rewarp_schema::CodeAddr;

/// Below all device code.
const BASE: u64 = 0xffff_0000;
const FUNCTION_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub enum Placeholder {
    NoKernel,
    Exited,
    NotStarted,
}

const NAMES: [&str; 3] = ["no_kernel_running", "thread_exited", "thread_not_started"];

impl Placeholder {
    pub fn pc(self) -> u64 {
        BASE + FUNCTION_BYTES * self as u64
    }
}

pub fn image() -> Result<Vec<u8>, IsaError> {
    let start = |number| CodeAddr(BASE + FUNCTION_BYTES * number);
    let functions: Vec<_> =
        NAMES.into_iter().zip(0..).map(|(name, it)| (name, start(it)..start(it + 1))).collect();
    let code = vec![StandIn::Plain; NAMES.len() * FUNCTION_BYTES as usize / 4];
    disguise::image(CodeAddr(BASE), code, &functions, &[])
}
