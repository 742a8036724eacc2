//! The device as a recorded process sees it: memory, modules and ordered work, all logged to the trace.
//!
//! The recorder holds all of device memory. Copies and fills act on that; only kernels go to an [`Executor`].

mod allocate;
mod executor;
mod job;
mod journal;
mod mirror;
mod modules;
mod pause;
mod polling;
mod postpone;
mod queue;
mod run;
mod transfer;
pub mod vendor;

use allocate::Addresses;
pub use executor::{DeviceModule, Executor, Loaded, ModuleSource, Ran, Software};
pub use job::Job;
use journal::Journal;
use mirror::Mirror;
use queue::Queue;
use rewarp_schema::device::{Action, DeviceInfo, Span};
pub use transfer::linear;

use rewarp_api::isa::{FaultKind, IsaError, Printed};
use rewarp_api::plugin::{BadPointer, Fatal, Host, Options};
use rewarp_api::{DeviceMemory, MemoryError};

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("the device is out of memory")]
    OutOfMemory,
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error(transparent)]
    Pointer(#[from] BadPointer),
    #[error(transparent)]
    Code(#[from] IsaError),
    #[error(transparent)]
    Fatal(#[from] Fatal),
}

pub struct Device {
    memory: DeviceMemory,
    capacity: u64,
    allocated: u64,
    addresses: Addresses,
    mirror: Mirror,
    modules: Vec<DeviceModule>,
    executor: Box<dyn Executor>,
    queue: Queue,
    paused: Option<pause::Paused>,
    journal: Journal,
    options: Options,

    /// After a fault, no more work runs.
    fault: Option<FaultKind>,
    printed: Printed,
    /// The size of the heaps of modules that are loaded from now on, if the program has chosen one.
    heap_bytes: Option<u64>,
    /// Without it, no kernel is postponed.
    idle_function: Option<&'static str>,
}

impl Device {
    /// `capacity` is the most bytes that the program may allocate.
    pub fn start(
        host: &mut dyn Host,
        info: DeviceInfo,
        capacity: u64,
        executor: Box<dyn Executor>,
        options: &Options,
    ) -> Result<Self, Fatal> {
        journal::log(host, Action::Started(info))?;
        Ok(Self {
            memory: DeviceMemory::default(),
            capacity,
            allocated: 0,
            addresses: Addresses::default(),
            mirror: Mirror::default(),
            modules: Vec::new(),
            executor,
            queue: Queue::default(),
            paused: None,
            journal: Journal::default(),
            options: options.clone(),

            fault: None,
            printed: Printed::default(),
            heap_bytes: None,
            idle_function: None,
        })
    }

    pub fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    /// The executor, if it is an `E`.
    pub fn executor<E: Executor>(&mut self) -> Option<&mut E> {
        (&mut *self.executor as &mut dyn std::any::Any).downcast_mut()
    }

    /// What ended the launch that stopped the device.
    pub fn fault(&self) -> Option<FaultKind> {
        self.fault
    }

    /// Lets work run again after a fault.
    pub fn clear_fault(&mut self) {
        self.fault = None;
    }

    /// Prints what kernels have printed so far.
    pub fn flush_output(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let Printed { stdout, stderr } = std::mem::take(&mut self.printed);
        host.print(&stdout, &stderr)
    }
}

/// Notes in the trace a runtime call that began at this [`Span::now`].
pub fn log_call(host: &mut dyn Host, function: &str, began: u64) -> Result<(), Fatal> {
    journal::log(host, Action::Called { function: function.into(), time: Span::since(began) })
}

/// Notes in the trace that a runtime call returned an error.
pub fn log_failure(host: &mut dyn Host, function: &str, error: &str) -> Result<(), Fatal> {
    journal::log(host, Action::Failed { function: function.into(), error: error.into() })
}
