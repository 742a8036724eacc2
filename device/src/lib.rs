//! The device as a recorded process sees it: memory, modules and ordered work, all logged to the trace.
//!
//! A [`Backend`] owns the bytes and does the work. The rest is the same for all: addresses, the order of the work, the
//! memory that the host sees too, and what goes into the trace.

mod allocate;
pub mod backend;
mod budget;
pub mod cpu;
mod deferral;
mod exchange;
mod failure;
mod flight;
mod heap;
mod job;
mod journal;
mod lag;
mod launch;
mod mirror;
mod modules;
mod overdue;
mod pause;
pub mod peers;
mod polling;
mod postpone;
mod queue;
pub mod region;
mod restate;
mod run;
mod sharing;
mod software;
mod transfer;
mod unrun;
mod values;
pub mod vendor;
mod wait;

use std::any::Any;
use std::collections::HashMap;

use allocate::Addresses;
pub use backend::{Backend, Failure, Task};
pub use failure::has_vendor_faulted;
use flight::Flight;
pub use job::Job;
use journal::Journal;
pub use journal::has_matched_kernel;
use mirror::Mirror;
pub use modules::{DeviceModule, ModuleSource};
use queue::Queue;
use rangemap::RangeSet;
pub use region::linear;
use rewarp_api::isa::{FaultKind, IsaError, Printed};
use rewarp_api::plugin::{BadPointer, Fatal, Host, Options, Snapshots};
use rewarp_api::{DeviceMemory, MemoryError};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::{Action, DeviceInfo, Region, Span};
pub use sharing::ShareId;
pub use software::{Software, page_runs};
use vendor::Remote;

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
    /// If it is a fault, the device has stopped.
    #[error(transparent)]
    Backend(#[from] Failure),
    #[error(transparent)]
    Fatal(#[from] Fatal),
}

/// All the GPUs of one recorded process, which share one space of addresses and one queue of work.
pub struct Device {
    backend: Box<dyn Backend>,
    /// The list of allocations. It holds the bytes only of mirrored memory, which the host sees too, and of a vendor's
    /// device under a live debugger.
    layout: DeviceMemory,
    capacity: u64,
    /// The bytes in use of the device's own memory, which leaves out mirrored memory.
    allocated: u64,
    /// The bytes of all allocations that the back end holds.
    in_use: u64,
    addresses: Addresses,
    mirror: Mirror,
    lag: lag::Lag,
    shares: sharing::Shares,
    modules: Vec<DeviceModule>,
    queue: Queue,
    flight: Flight,
    paused: Option<pause::Paused>,
    forbids_pauses: bool,
    journal: Journal,
    /// What the host has written since changes were last looked for.
    written: RangeSet<u64>,
    /// The bytes that each launch's `preset` last wrote, by address, so that equal ones are not written again.
    presets: HashMap<DeviceAddr, Vec<u8>>,
    options: Options,

    /// The fault that has stopped the device. While there is one, no work runs.
    fault: Option<FaultKind>,
    /// What has stopped a vendor's device, for good.
    failure: Option<Failure>,
    printed: Printed,
    /// Each GPU's heap, by its ordinal.
    heaps: HashMap<u32, heap::Heap>,
    /// The name of a function of the plugin that does nothing. The callback thread calls it to give the device a turn.
    /// Without one, no kernel is postponed, and nothing watches overdue work.
    idle_function: Option<&'static str>,
}

impl Device {
    /// Starts a device, and logs that. `capacity` is the most bytes that the program may allocate.
    pub fn start(
        host: &mut dyn Host,
        info: DeviceInfo,
        capacity: u64,
        backend: Box<dyn Backend>,
        options: &Options,
    ) -> Result<Self, Fatal> {
        journal::log(host, Action::Started(info))?;
        if matches!(options.snapshots, Snapshots::None) {
            // A keyframe that never ends tells readers that they know nothing of device memory.
            journal::log(host, Action::Keyframe { changes: Vec::new(), is_last: false })?;
        }
        Ok(Self {
            backend,
            layout: DeviceMemory::default(),
            capacity,
            allocated: 0,
            in_use: 0,
            addresses: Addresses::default(),
            mirror: Mirror::default(),
            lag: lag::Lag::default(),
            shares: sharing::Shares::default(),
            modules: Vec::new(),
            queue: Queue::default(),
            flight: Flight::default(),
            paused: None,
            forbids_pauses: false,
            journal: Journal::new(&options.snapshots),
            written: RangeSet::new(),
            presets: HashMap::new(),
            options: options.clone(),

            fault: None,
            failure: None,
            printed: Printed::default(),
            heaps: HashMap::new(),
            idle_function: None,
        })
    }

    /// The allocations. Their contents are read with [`Device::gather`].
    pub fn memory(&self) -> &DeviceMemory {
        &self.layout
    }

    fn memory_for_debugger(&self) -> &DeviceMemory {
        self.backend.memory().unwrap_or(&self.layout)
    }

    pub fn is_software(&self) -> bool {
        self.backend.memory().is_some()
    }

    /// Whether there is pinned or managed memory.
    pub fn has_mirrored_memory(&self) -> bool {
        self.mirror.has_exposed() || !self.mirror.hidden_bounds().is_empty()
    }

    /// The driver's process, if the device is a vendor's.
    pub fn remote(&mut self) -> Option<&mut Remote> {
        (&mut *self.backend as &mut dyn Any).downcast_mut()
    }

    /// Changes a [`vendor::Driver::Setting`], now and whenever the trace is recomputed. Returns the driver's answer.
    pub fn configure(
        &mut self,
        host: &mut dyn Host,
        setting: &impl borsh::BorshSerialize,
    ) -> Result<Vec<u8>, DeviceError> {
        let setting = borsh::to_vec(setting).map_err(Failure::driver)?;
        let answer = self.backend.configure(&setting).map_err(|failure| self.notice(host, failure))?;
        journal::log(host, Action::Configured(setting))?;
        Ok(answer)
    }

    /// What ended the launch that stopped the device.
    pub fn fault(&self) -> Option<FaultKind> {
        self.fault
    }

    /// What has stopped a vendor's device, as its driver tells it.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Lets work run again after a fault, unless that was a vendor's device's.
    pub fn clear_fault(&mut self) {
        if self.failure.is_none() {
            self.fault = None;
        }
    }

    /// Notes in the trace that these bytes count as never written. It notes nothing while earlier work has yet to run,
    /// since that may still use what they hold.
    pub fn log_unwritten(&self, host: &mut dyn Host, bytes: std::ops::Range<u64>) -> Result<(), Fatal> {
        if bytes.is_empty() || !self.queue.is_empty() {
            return Ok(());
        }
        journal::log(host, Action::Unwritten(vec![DeviceAddr(bytes.start)..DeviceAddr(bytes.end)]))
    }

    /// Prints what kernels have printed so far.
    pub fn flush_output(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        for Printed { stdout, stderr } in [std::mem::take(&mut self.printed), self.backend.printed()] {
            host.print(&stdout, &stderr)?;
        }
        Ok(())
    }
}

/// Notes in the trace a runtime call, and when it was made.
pub fn log_call(host: &mut dyn Host, function: &str, time: Span) -> Result<(), Fatal> {
    journal::log(host, Action::Called { function: function.into(), time })
}

/// Notes in the trace the calling thread's new current device.
pub fn log_selected(host: &mut dyn Host, ordinal: usize) -> Result<(), Fatal> {
    journal::log(host, Action::Selected(ordinal as u32))
}

/// Notes in the trace that a graph's copy will use these regions, whenever it runs.
pub fn log_borrowed(host: &mut dyn Host, regions: [Region; 2]) -> Result<(), Fatal> {
    let spans = regions.iter().filter_map(Region::span).map(|it| DeviceAddr(it.start)..DeviceAddr(it.end));
    journal::log(host, Action::Borrowed(spans.collect()))
}

/// Notes in the trace the parts of buffers that the launch of this call is given.
pub fn log_confined(host: &mut dyn Host, parts: Vec<std::ops::Range<DeviceAddr>>) -> Result<(), Fatal> {
    journal::log(host, Action::Confined(parts))
}

/// Notes in the trace a mark, or one end of a range.
pub fn log_annotation(
    host: &mut dyn Host,
    annotation: rewarp_schema::device::Annotation,
) -> Result<(), Fatal> {
    journal::log(host, Action::Annotated(annotation))
}

/// Notes in the trace that a runtime call returned an error.
pub fn log_failure(host: &mut dyn Host, function: &str, error: &str) -> Result<(), Fatal> {
    journal::log(host, Action::Failed { function: function.into(), error: error.into() })
}
