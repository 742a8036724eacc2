//! The parts of the C library that every vendor gives device code.

mod heap;
mod printf;

use rewarp_api::isa::FaultKind;

pub use heap::Heap;
pub(crate) use heap::HeapBlock;
pub use printf::{Arguments, format};

/// The error is the fault that ends the launch.
pub type Outcome<T = u64> = Result<T, (FaultKind, String)>;
