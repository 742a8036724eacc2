//! The CPU side of a program: recording it, replaying it, and running it live.
//!
//! `record`, `replay` and `live` are the three ways to run a program. The first two rest on `space` and
//! `translate`, which run it from a code cache. `live` runs it natively. All use `sys`, which talks to the kernel.

mod cache;
mod command;
mod cpu;
mod error;
mod keyframe;
mod layout;
pub mod live;
mod partial;
mod permit;
mod proof;
pub mod record;
mod regions;
mod registers;
pub mod replay;
mod runtime;
mod space;
mod sys;
mod syscalls;
mod translate;
mod trap;

pub use cache::cache_folder;
pub use error::{Error, Result};
pub use registers::Registers;
pub use sys::affinity::on_all_cores;
pub use sys::allocator::keep_freed_memory;
pub use sys::limits::{file_size_limit, survive_file_size_limit};
pub use sys::signal_state::{Disposition, SignalState};
pub use sys::signals::{Diverted, Forwarded, forwarded, spawn_without_signals};
pub use translate::saved::{is_own_trace, remember_own_trace};
