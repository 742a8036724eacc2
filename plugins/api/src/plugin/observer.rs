//! The [`Observer`] trait, by which a device tells a live debugger of modules and launches as they happen.
//!
//! A recording has no observer, since its debugger reads the same things from the trace.

use std::path::Path;
use std::sync::Arc;

use rewarp_schema::device::ModuleRecord;
use rewarp_schema::{DeviceRecord, OperationId};

use super::job::KernelJob;
use crate::DeviceMemory;
use crate::isa::{Execution, Module, Stop};

/// A launch that has run to its end, and how it ended.
pub type Finished = (Box<dyn Execution>, Stop);

pub trait Observer {
    fn logged(&mut self, record: &DeviceRecord);

    /// A module has been loaded. `source` holds the bytes that the record's `code` stands for.
    fn loaded(&mut self, record: &ModuleRecord, source: &[u8], code: Option<Arc<dyn Module>>);

    /// Source text that is in no file, under the path that debug info gives it.
    fn attached(&mut self, path: &Path, text: &[u8]);

    /// This call asks for a launch, which may begin in a later one.
    fn submitted(&mut self, launch: OperationId);

    /// An operation begins. If it is a launch, [`Observer::launching`] follows.
    fn beginning(&mut self, operation: OperationId);

    /// Offers the debugger a launch to run itself, on the software device. `None` leaves it to the device.
    fn launching(&mut self, job: &KernelJob, memory: &DeviceMemory) -> Option<Finished>;
}
