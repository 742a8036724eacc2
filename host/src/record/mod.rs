//! Runs a program under the translator and logs whatever replay cannot work out by itself.

mod runtime;

use std::ffi::OsString;

use rewarp_schema::{Outcome, TraceWriter};
pub use runtime::*;

use crate::{Error, Result};

/// What to record.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// A path, or a name to look up in the `PATH` of `env`.
    pub program: OsString,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    /// The program's whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub options: Options,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Varies the thread schedule, from this seed.
    pub chaos: Option<u64>,
    pub cpu: Cpu,
    /// Stops the program at every syscall, the frequent ones too.
    pub no_fast_path: bool,
}

/// What `cpuid` offers the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cpu {
    /// At most x86-64-v3, so that the trace replays on other machines.
    #[default]
    Portable,
    Native,
}

/// Records `command` until its last process has ended. The caller finishes the trace.
pub fn record(_command: &Command, _trace: &mut TraceWriter, _runtime: &mut dyn Runtime) -> Result<Outcome> {
    Err(Error::Unsupported("this build cannot record".into()))
}
