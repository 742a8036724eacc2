//! Serves a trace to debuggers, as a CPU target and a GPU target on one timeline that runs both ways.
//!
//! A packet comes in through `remote`, and is answered by a `session`. That reads the program through `target`, and
//! moves it through an `engine`, which for a recording is the `timeline`. `docs/architecture.md` lists all modules.

mod build_id;
mod commands;
mod condition;
mod core;
mod debugger;
mod differences;
mod engine;
mod error;
mod folder;
mod live;
mod number;
mod origin;
mod outline;
mod position;
mod python;
mod remote;
mod scratch;
mod session;
mod stepping;
mod symbols;
mod target;
mod tensor;
mod timeline;

pub use self::core::Moment;
pub use commands::launch_arguments;
pub use debugger::{Options, Startup, debug, debug_live, find_gdb, find_lldb, serve_dap};
pub use differences::explain_differences;
pub use error::{Error, Result};
pub use position::{Destination, Place};
pub use python::survey::files_at_opening as python_files_at_opening;
#[cfg(any(test, fuzzing))]
pub use remote::fuzzing::fuzz_packets;

/// Spells out control characters, so that text from a trace stays on one line and cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}
