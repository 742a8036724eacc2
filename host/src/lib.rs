//! What record and replay share: process control, the translator and the syscall table.

mod context;
mod cpu;
mod error;
pub mod live;
pub mod record;
mod regions;
mod registers;
pub mod replay;
mod space;
mod sys;
mod syscalls;
mod translate;

pub use error::{Error, Result};
pub use registers::Registers;
pub use sys::affinity::on_all_cores;
pub use sys::allocator::keep_freed_memory;
