//! The symbols of a session's files, on the host and on the device.

mod backtrace;
mod cache;

pub use backtrace::host_frames;
pub use cache::{Loaded, SymbolCache};
pub use rewarp_symbols::*;
