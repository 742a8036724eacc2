//! The vendor-neutral traits that plugins implement, and their types.
//!
//! `plugin` is for a runtime API, such as CUDA's, and `isa` for an instruction set, such as PTX. The rest of rewarp
//! knows both only through this crate. `docs/plugins.md` shows how to write one.

pub mod arithmetic;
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
