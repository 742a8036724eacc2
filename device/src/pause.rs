//! Pauses a long kernel on the software device, so that the program can take a signal.
//!
//! The device does nothing else before the kernel has gone on. If its memory has changed all the same, as when a
//! handler stores to managed memory, the kernel starts again.

use std::sync::atomic::AtomicBool;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::Execution;
use rewarp_api::plugin::{Fatal, Host, KernelJob};
use rewarp_schema::OperationId;
use rewarp_schema::device::LaunchEnd;

use crate::cpu::{Ran, begin, go_on};
use crate::{Device, polling};

pub(super) struct Paused {
    execution: Box<dyn Execution>,
    /// What the kernel began with.
    memory: DeviceMemory,
}

/// [`Host::pausable`], unless pauses are forbidden.
pub(super) fn pausable_unless(
    is_forbidden: bool,
    host: &mut dyn Host,
    work: &mut dyn FnMut(&AtomicBool),
) -> bool {
    if !is_forbidden {
        return host.pausable(work);
    }
    host.interruptible(work);
    false
}

impl Device {
    /// Like [`Device::demand`], for a call that can neither return nor be repeated before the work is done.
    pub fn demand_without_pausing(
        &mut self,
        host: &mut dyn Host,
        operations: &[OperationId],
    ) -> Result<(), Fatal> {
        self.forbids_pauses = true;
        let result = self.demand(host, operations);
        self.forbids_pauses = false;
        result
    }

    /// Runs `job` on `memory`, from where it paused if it did. `None` if it pauses.
    pub(super) fn run_pausably(
        &mut self,
        host: &mut dyn Host,
        job: &KernelJob,
        mut memory: DeviceMemory,
    ) -> Result<Option<Ran>, Fatal> {
        let module = self.modules[job.module.0 as usize].portable.as_ref();
        memory.confine(&job.out_of_reach);
        memory.protect(&job.read_only);
        let is_current = |paused: &Paused| {
            paused.memory.allocations() == memory.allocations()
                && polling::changed_pages(&memory, &paused.memory).next().is_none()
        };
        let mut execution = match self.paused.take().filter(is_current) {
            Some(paused) => paused.execution,
            None => begin(module, job, memory.clone())?,
        };
        let mut ran = None;
        let must_pause = pausable_unless(self.forbids_pauses, host, &mut |interrupt| {
            ran = Some(go_on(module, job, &mut *execution, interrupt))
        });
        let is_over = ran.as_ref().is_some_and(|ran| ran.end != LaunchEnd::Interrupted || ran.is_waiting);
        if must_pause && !is_over {
            tracing::debug!("the kernel {} pauses for a signal", job.name);
            self.paused = Some(Paused { execution, memory });
            return Ok(None);
        }
        Ok(ran)
    }
}
