//! The vendor-neutral traits, and what every plugin shares.

pub mod isa;
mod memory;

pub use memory::{Allocation, AllocationKind, DeviceMemory, MemoryError, PAGE_SIZE, PageBytes};
