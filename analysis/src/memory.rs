//! Answers what device memory held at any place in a log.
//!
//! It takes the stored pages (`history.rs`) where those are up to date, and otherwise has the memory recomputed
//! (`recompute/`). Callers need not know which it was.

use std::ops::Range;

use rewarp_api::DeviceMemory;
use rewarp_schema::device::{Action, Agreement, Operation, Pages, Recipe, Work};
use rewarp_schema::{DeviceAddr, EventIndex, LaunchIndex};

use crate::history;
use crate::{DeviceLog, LaunchRecord, LogError};

impl DeviceLog {
    /// Device memory just before a launch. Its pages load on demand. If `--snapshots` left the launch out, it has no
    /// allocations.
    pub fn memory_before(&self, index: LaunchIndex) -> Result<DeviceMemory, LogError> {
        let launch = self.launch(index)?;
        if !launch.snapshots {
            return Ok(DeviceMemory::default());
        }
        let mut memory = self.memory_after_records(launch.record)?;
        if let Some(Operation { work: Work::Launch(run), .. }) = self.operation(launch.record) {
            memory.confine(&run.out_of_reach);
            memory.protect(&run.read_only);
        }
        Ok(memory)
    }

    pub fn memory_after(&self, index: LaunchIndex) -> Result<DeviceMemory, LogError> {
        self.memory_after_records(self.launch(index)?.record + 1)
    }

    /// Device memory just before `event` is applied. It has no allocations if it is unknown, or if it was recomputed
    /// and the recording does not confirm it.
    pub fn memory_at(&self, event: EventIndex) -> DeviceMemory {
        self.confirmed_memory(self.records_before(event))
    }

    /// Device memory once the device has done all that was asked of it before `event`.
    pub fn memory_once_done(&self, event: EventIndex) -> DeviceMemory {
        self.confirmed_memory(self.last_pending(event).map_or(self.records_before(event), |last| last + 1))
    }

    /// Like [`DeviceLog::memory_at`], after `count` records.
    pub fn confirmed_memory(&self, count: usize) -> DeviceMemory {
        let memory = self.memory_after_records(count);
        match (memory, self.last_recomputed(count)) {
            (Err(error), _) => tracing::warn!("device memory is unavailable: {error}"),
            (Ok(_), Some(launch)) if self.agreement(launch) != Agreement::Agrees => {
                tracing::warn!(
                    "device memory is unavailable, since the recording does not confirm its recomputation"
                );
            }
            (Ok(memory), _) => return memory,
        }
        DeviceMemory::default()
    }

    /// What is allocated just before `event` is applied. The bytes may be out of date, and nothing is recomputed.
    pub fn layout_at(&self, event: EventIndex) -> DeviceMemory {
        self.stored_pages(self.records_before(event))
    }

    /// The last launch among `count` records, if the memory after them is recomputed from before it.
    pub(crate) fn last_recomputed(&self, count: usize) -> Option<&LaunchRecord> {
        self.launches_among(self.stretches.around(count)?.first..count).last()
    }

    /// How many records are of earlier calls.
    pub fn records_before(&self, event: EventIndex) -> usize {
        self.records.partition_point(|it| it < event)
    }

    /// The allocations after `count` records, with the pages that the trace stores. Those may be out of date.
    pub fn stored_pages(&self, count: usize) -> DeviceMemory {
        self.history.after(&self.records, count)
    }

    pub(crate) fn memory_after_records(&self, count: usize) -> Result<DeviceMemory, LogError> {
        match self.stretches.around(count) {
            None => Ok(self.stored_pages(count)),
            Some(stretch) if stretch.broken_at < count => Ok(DeviceMemory::default()),
            Some(stretch) => self.recomputer().state(self, stretch, count),
        }
    }

    /// The memory before or after a launch whose snapshots were added to the trace.
    pub(crate) fn added_snapshot(&self, record: usize, is_after: bool) -> DeviceMemory {
        let mut memory = self.stored_pages(record);
        let Some(snapshot) = self.added.get(&record) else { return memory };
        history::defer(&self.trace, &mut memory, &snapshot.before);
        for pages in &snapshot.left_out {
            history::make_unavailable(&mut memory, pages);
        }
        if is_after {
            history::defer(&self.trace, &mut memory, &snapshot.after);
        }
        memory
    }

    /// Whether the memory around a launch is the run's. To find out, this may recompute up to what was recorded next.
    pub fn agreement(&self, launch: &LaunchRecord) -> Agreement {
        if let Some(snapshot) = self.added.get(&launch.record) {
            return snapshot.agreement.clone();
        }
        match self.stretches.around(launch.record + 1) {
            Some(stretch) if launch.snapshots => self.recomputer().agreement(self, stretch, launch.record),
            _ => Agreement::Agrees,
        }
    }

    /// The pages that a launch changed, and perhaps more. Returns `None` if the trace does not say.
    pub fn recorded_changes(&self, launch: &LaunchRecord) -> Option<Vec<Range<DeviceAddr>>> {
        let ranges = |changes: &[Pages]| {
            changes.iter().map(|it| it.start..DeviceAddr(it.start.0 + it.contents.len())).collect()
        };
        if let Some(snapshot) = self.added.get(&launch.record) {
            return Some(ranges(&snapshot.after));
        }
        let operation = self.operation(launch.record)?;
        match &operation.recipe {
            Some(Recipe::Launch(recipe)) => Some(recipe.result.as_ref()?.changed.clone()),
            _ if launch.is_stored => Some(ranges(&operation.changes)),
            _ => None,
        }
    }

    /// False if the launch left the pages of `range` as they were. To find out, this may recompute it.
    pub fn may_change(&self, launch: &LaunchRecord, range: &Range<DeviceAddr>) -> bool {
        let mut changes = self.recorded_changes(launch);
        if changes.is_none()
            && launch.snapshots
            && let Some(stretch) = self.stretches.around(launch.record + 1)
        {
            changes = self.recomputer().changes(self, stretch, launch.record).ok();
        }
        changes.is_none_or(|changes| {
            changes.iter().any(|pages| pages.start < range.end && range.start < pages.end)
        })
    }

    pub fn operation(&self, record: usize) -> Option<Operation> {
        match &self.records.get(record)?.action {
            Action::Ran(operation) => Some(operation.clone()),
            _ => None,
        }
    }
}
