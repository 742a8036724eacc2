//! Stores all of the device's memory, so that the trace can drop what came before.
//!
//! The recorder asks for this when it begins a new segment. The device must first come to *rest*, with no work in
//! flight.

use std::time::Duration;

use rewarp_api::DeviceMemory;
use rewarp_api::plugin::Host;
use rewarp_schema::device::Action;

use crate::cpu::whole_pages;
use crate::journal::{Keeping, log};
use crate::{Device, DeviceError, page_runs};

/// The wait for the device ends when nothing has finished for this long. It doubles each time that it was too short.
const PATIENCE: Duration = Duration::from_secs(1);
const MOST_DOUBLINGS: u32 = 6;

impl Device {
    /// Waits for the work in flight. Returns whether none is left, so that the memory can be read.
    pub(super) fn rest(&mut self, host: &mut dyn Host) -> Result<bool, DeviceError> {
        while !self.flight.is_empty() && !self.flight.is_overdue() {
            let all = self.flight.all();
            self.await_tasks(host, &all, PATIENCE * (1 << self.journal.missed_rests))?;
            if self.flight.tasks.len() == all.len() {
                self.journal.missed_rests = MOST_DOUBLINGS.min(self.journal.missed_rests + 1);
                break;
            }
        }
        if !self.flight.is_empty() || self.flight.paused.is_some() || self.failure.is_some() {
            return Ok(false);
        }
        self.catch_up_if_stale(host)?;
        self.log_written(host)?;
        Ok(true)
    }

    /// Stores all memory. The device must be at rest. If `--snapshots` wants no memory now, the next keyframe gets
    /// all of it.
    pub(super) fn restate(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        let pages = match self.backend.memory() {
            Some(memory) => page_runs(memory.changed_pages(&DeviceMemory::default())),
            None => {
                let backed = self.layout.allocations().iter().filter(|it| it.size > 0 && self.is_backed(it));
                backed.map(|allocation| whole_pages(allocation.range())).collect()
            }
        };
        self.journal.dirty.extend(pages);
        if self.journal.keeping == Keeping::Nothing {
            return Ok(log(host, Action::Keyframe { changes: Vec::new(), is_last: false })?);
        }
        self.keyframe(host)
    }
}
