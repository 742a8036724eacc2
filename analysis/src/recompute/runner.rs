//! [`Runner`]: a back end that redoes a device log's records in order.
//!
//! This file moves it forward in batches, reads its memory back, and loads another state into a vendor's device.
//! `work.rs` redoes each single record.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rangemap::RangeSet;
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_device::backend::{ALL_ADDRESSES, Cause, Command, copy_pages};
use rewarp_device::cpu::whole_pages;
use rewarp_device::region::PIECE;
use rewarp_device::vendor::Remote;
use rewarp_device::{Backend, Failure, Software, Task, page_runs};
use rewarp_schema::device::{Action, Span};
use rewarp_schema::{DeviceAddr, OperationId, StreamId};

use super::verdicts::Verdicts;
use crate::DeviceLog;

/// A vendor's device is given this many launches before it is waited for.
const BATCH_LAUNCHES: usize = 64;
/// The least time that a batch is given to finish. It also gets a multiple of the time that it took when it was
/// recorded.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_PER_RECORDED: u32 = 20;

pub(super) struct Runner {
    pub backend: Box<dyn Backend>,
    /// The count of records that have been done.
    pub at: usize,
    /// The allocations, with the pages that were last read from a vendor's device.
    pub known: DeviceMemory,
    /// The pages of `known` that are known to be out of date.
    dirty: RangeSet<u64>,
    /// The count of records that are known to have ended well.
    confirmed: usize,
    /// The last task that was submitted, if it may still be running. Each task follows the one before.
    running: Option<OperationId>,
    tasks: u64,
    patience: Duration,
    /// The count of records whose settings the driver has.
    configured: usize,
    interrupt: Arc<AtomicBool>,
}

pub(super) fn endless() -> Failure {
    Failure::driver("it does not end, as when it waits for the host or for another kernel")
}

pub(super) fn interrupted() -> Failure {
    Failure::new(Cause::Interrupted, "interrupted")
}

impl Runner {
    pub fn on_cpu(log: &DeviceLog, at: usize, memory: DeviceMemory) -> Self {
        Self {
            at,
            confirmed: at,
            known: memory.clone(),
            ..Self::new(log, Box::new(Software::holding(memory)))
        }
    }

    /// A runner on a vendor's device. It must be given a state by [`Runner::seek`] before it is used.
    pub fn on_vendor(log: &DeviceLog, remote: Remote) -> Self {
        Self::new(log, Box::new(remote))
    }

    fn new(log: &DeviceLog, backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            at: 0,
            known: DeviceMemory::default(),
            dirty: RangeSet::new(),
            confirmed: 0,
            running: None,
            tasks: 0,
            patience: LEAST_PATIENCE,
            configured: 0,
            interrupt: log.interrupt.clone(),
        }
    }

    pub fn is_on_vendor(&self) -> bool {
        self.backend.memory().is_none()
    }

    pub fn batch_launches(&self) -> usize {
        if self.is_on_vendor() { BATCH_LAUNCHES } else { 1 }
    }

    /// After a failure, the records that may have caused it.
    pub fn unconfirmed(&self) -> Range<usize> {
        self.confirmed..self.at + 1
    }

    pub fn heed_interrupt(&self) -> Result<(), Failure> {
        if self.interrupt.load(Ordering::Relaxed) { Err(interrupted()) } else { Ok(()) }
    }

    /// Does the records up to `count`, and waits for them.
    pub fn advance(&mut self, log: &DeviceLog, count: usize, verdicts: &mut Verdicts) -> Result<(), Failure> {
        while self.at < count {
            self.heed_interrupt()?;
            self.redo(log, verdicts)?;
            if self.at + 1 == count {
                self.finish()?;
            }
            self.at += 1;
            if self.running.is_none() {
                self.confirmed = self.at;
            }
        }
        Ok(())
    }

    /// Gives the back end one task, to run after the last. `took` is the work's time in the recording.
    pub fn submit(&mut self, command: Command, took: Span) -> Result<(), Failure> {
        self.tasks += 1;
        let id = OperationId(self.tasks);
        let after = Vec::from_iter(self.running.replace(id));
        self.patience = self
            .patience
            .saturating_add(Duration::from_nanos(took.nanoseconds).saturating_mul(PATIENCE_PER_RECORDED));
        self.backend.submit(Task { id, stream: StreamId(1), after, command });
        if self.is_on_vendor() { Ok(()) } else { self.finish() }
    }

    /// Waits for the tasks that have been submitted.
    pub fn finish(&mut self) -> Result<(), Failure> {
        let Some(last) = self.running.take() else { return Ok(()) };
        let patience = std::mem::replace(&mut self.patience, LEAST_PATIENCE);
        let progress = self.backend.wait(&[last], patience, &self.interrupt);
        // What kernels print was printed when they were recorded.
        self.backend.printed();
        match progress.failure {
            Some(failure) => Err(failure),
            None if progress.finished.iter().any(|it| it.operation == last) => Ok(()),
            None => Err(endless()),
        }
    }

    /// The pages that have changed since this was last asked.
    pub fn look(&mut self) -> Result<Vec<Range<u64>>, Failure> {
        self.finish()?;
        let changes = self.backend.changes(&[ALL_ADDRESSES])?;
        self.dirty.extend(changes.iter().cloned());
        Ok(changes)
    }

    pub fn memory(&mut self) -> Result<DeviceMemory, Failure> {
        if let Some(memory) = self.backend.memory() {
            return Ok(memory.clone());
        }
        self.look()?;
        for pages in std::mem::take(&mut self.dirty) {
            copy_pages(&mut *self.backend, pages, &mut self.known)?;
        }
        Ok(self.known.clone())
    }

    pub fn allocate(&mut self, allocation: Allocation, device: u32) -> Result<(), Failure> {
        self.known.allocate(allocation)?;
        match self.backend.allocate(allocation, device) {
            Ok(start) if start == allocation.start => return Ok(()),
            Ok(start) => self.backend.free(start),
            Err(failure) if allocation.kind != AllocationKind::Pinned => return Err(failure),
            Err(_) => {}
        }
        // The recording needed pinned memory on the device only if a kernel could reach it.
        if allocation.kind == AllocationKind::Pinned {
            return Ok(());
        }
        Err(Failure::driver(format!(
            "the driver does not place memory at {} again; try --device soft",
            allocation.start
        )))
    }

    pub fn free(&mut self, start: DeviceAddr) -> Result<(), Failure> {
        self.finish()?;
        self.known.free(start);
        self.backend.free(start);
        Ok(())
    }

    /// Gives the driver the settings of the records before `count` that it lacks.
    pub fn configure(&mut self, log: &DeviceLog, count: usize) -> Result<(), Failure> {
        for (_, record) in log.records().landmarks(self.configured..count) {
            if let Action::Configured(setting) = &record.action {
                self.backend.configure(setting)?;
            }
        }
        self.configured = self.configured.max(count);
        Ok(())
    }

    /// Makes a vendor's device hold `memory`, the state after `count` records.
    pub fn seek(&mut self, log: &DeviceLog, count: usize, memory: DeviceMemory) -> Result<(), Failure> {
        self.look()?;
        let holds = |memory: &DeviceMemory, it: &Allocation| memory.allocation_below(it.start) == Some(*it);
        for gone in self.known.clone().allocations().iter().filter(|it| !holds(&memory, it)) {
            self.free(gone.start)?;
        }
        for new in memory.allocations() {
            if !holds(&self.known, new) {
                self.allocate(*new, log.device_of(new.start))?;
                // A module's variable keeps what it held.
                if new.kind != AllocationKind::Global && new.kind != AllocationKind::Pinned && new.size > 0 {
                    self.dirty.insert(whole_pages(new.range()));
                }
            }
        }
        self.configure(log, count)?;
        self.dirty.extend(page_runs(memory.changed_pages(&self.known)));
        let mut buffer = Vec::new();
        for pages in std::mem::take(&mut self.dirty) {
            for at in pages.clone().step_by(PIECE as usize) {
                buffer.resize(PIECE.min(pages.end - at) as usize, 0);
                memory.read_pages(DeviceAddr(at), &mut buffer)?;
                self.backend.write(DeviceAddr(at), &buffer)?;
            }
        }
        self.backend.changes(&[ALL_ADDRESSES])?;
        self.known = memory;
        self.at = count;
        self.confirmed = count;
        Ok(())
    }
}
