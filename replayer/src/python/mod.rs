//! Debugs a Python program by its own lines and values, with no help from the recording.
//!
//! `index.rs` learns which code the program has loaded, `lines/` stops at its lines, and `evaluate.rs` gets values
//! from the program's own interpreter. `rewarp_symbols::python` reads frames and objects from memory.
//! `docs/python.md` says how these work together.

mod condition;
mod evaluate;
mod index;
mod lines;
mod named;
mod step;
pub mod survey;

pub use evaluate::{Answer, Context, Request, evaluate};
pub use index::CodeIndex;
pub use lines::{Halt, run, search_back};
pub use named::{named_tensors, tensors_for_core};
use rewarp_host::replay::Machine;
use rewarp_schema::HostAddr;
pub use rewarp_symbols::python::*;

pub use crate::engine::python::{Breakpoint, Step, Triggers};

/// Calls `look` with a reader of the interpreter's memory, as the replay has it now.
fn with_reader<T>(machine: &Machine, interpreter: &Interpreter, look: impl FnOnce(&Reader) -> T) -> T {
    look(&interpreter.reader(&|at, into| machine.read(HostAddr(at), into)))
}

/// The `fs` base of the thread that runs, by which CPython knows it.
fn thread_pointer(machine: &Machine) -> u64 {
    machine.general_registers(machine.current_thread()).map_or(0, |registers| registers.fs_base)
}
