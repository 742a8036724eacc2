//! What record and replay share: process control, the translator and the syscall table.

mod error;
pub mod record;
mod registers;
pub mod replay;

pub use error::{Error, Result};
pub use registers::Registers;
