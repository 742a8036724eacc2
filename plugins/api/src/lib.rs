//! The vendor-neutral traits and their types.

pub mod check;
pub mod declarations;
pub mod disguise;
pub mod flow;
pub mod isa;
mod launch;
mod memory;
pub mod plugin;
pub mod texture;
mod windows;

pub use memory::{
    Allocation, AllocationKind, DeviceMemory, GUARD, MAPPING_GRANULE, MemoryError, PAGE_SIZE, PageBytes,
};
