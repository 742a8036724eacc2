//! The symbols of a session's files, on the host and on the device.

mod backtrace;
mod cache;

pub use backtrace::{frames_of, host_frames, return_addresses};
pub use cache::SymbolCache;
pub use rewarp_symbols::*;
