//! What a live debugger hears of a device.

use std::sync::Arc;

use rewarp_schema::DeviceRecord;
use rewarp_schema::device::ModuleRecord;

use super::KernelJob;
use crate::DeviceMemory;
use crate::isa::{Execution, Module, Stop};

/// A launch that has run to its end, and how it ended.
pub type Finished = (Box<dyn Execution>, Stop);

pub trait Observer {
    fn logged(&mut self, record: &DeviceRecord);

    /// `source` is what the record's `code` stands for.
    fn loaded(&mut self, record: &ModuleRecord, source: &[u8], code: Option<Arc<dyn Module>>);

    /// The debugger may run the launch itself, on the software device. Otherwise the executor does.
    fn launching(&mut self, job: &KernelJob, memory: &DeviceMemory) -> Option<Finished>;
}
