//! The symbols of a session's files, on the host and on the device.
//!
//! `rewarp_symbols` parses the files. This module finds the right file for an address of the running session, and
//! makes backtraces with them.

mod backtrace;
mod cache;

pub use backtrace::{
    autograd, caller_in_python, frames_of, host_frames, interpreter, is_backward, operator_of,
    return_addresses,
};
pub use cache::SymbolCache;
pub use rewarp_symbols::*;
