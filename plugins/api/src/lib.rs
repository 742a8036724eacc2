//! The vendor-neutral traits, and what every plugin shares.

pub mod check;
pub mod device;
pub mod disguise;
pub mod flow;
pub mod isa;
pub mod log;
mod memory;
pub mod plugin;
pub mod texture;
pub mod vendor;

pub use log::{DeviceLog, Fidelity, LaunchRecord, LogError};
pub use memory::{Allocation, AllocationKind, DeviceMemory, MemoryError, PAGE_SIZE, PageBytes};
