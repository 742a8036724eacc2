//! A launch, as a runtime hands it to the device.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_schema::{DeviceAddr, ModuleId, Step};

use crate::isa::Launch;

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct KernelJob {
    pub module: ModuleId,
    /// The kernel's name for people.
    pub name: String,
    pub launch: Launch,
    /// The ordinal of the device that runs it.
    pub device: usize,
    /// Whatever else a vendor's driver needs, in the plugin's own encoding.
    pub native: Vec<u8>,
    /// It runs on the software device, even where there is a vendor's.
    pub needs_cpu: bool,
    /// Device memory to write just before the launch.
    pub preset: Vec<(DeviceAddr, Vec<u8>)>,
    /// Sorted ranges. The kernel cannot access the allocations that start in them, such as those of other devices.
    pub out_of_reach: Vec<Range<DeviceAddr>>,
    /// The memory that the kernel may read and not write.
    pub read_only: Vec<Range<DeviceAddr>>,
    /// In a graph: the parts of buffers that it was captured with, and must stay within.
    pub tensors: Vec<Range<DeviceAddr>>,
    /// From this step on, the launch is stopped if it only waits for memory to change. The device sets it.
    pub patience: Option<Step>,
}

impl KernelJob {
    pub fn new(module: ModuleId, name: String, launch: Launch) -> Self {
        Self {
            module,
            name,
            launch,
            device: 0,
            native: Vec::new(),
            needs_cpu: false,
            preset: Vec::new(),
            out_of_reach: Vec::new(),
            read_only: Vec::new(),
            tensors: Vec::new(),
            patience: None,
        }
    }
}
