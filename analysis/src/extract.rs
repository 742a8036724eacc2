//! Copies one launch, with only what it needs, into another trace.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_schema::device::{Action, ModuleRecord, Operation, Pages, Span};
use rewarp_schema::{
    DeviceAddr, DeviceRecord, EventIndex, LaunchIndex, OperationId, Pid, StreamId, Tid, TraceWriter,
};

use super::reach::{damaged, pages_of};
use super::{DeviceLog, LogError};
use rewarp_api::{Allocation, DeviceMemory};

fn store(
    memory: &DeviceMemory,
    pages: impl IntoIterator<Item = DeviceAddr>,
    to: &mut TraceWriter,
) -> Result<Vec<Pages>, LogError> {
    let mut runs: Vec<Pages> = Vec::new();
    for start in pages {
        to.store_pages(&mut runs, start, memory.page(start).map_err(damaged)?)?;
    }
    Ok(runs)
}

impl DeviceLog {
    /// The new trace has no host events, and its launch is number 0.
    pub fn extract(
        &self,
        index: LaunchIndex,
        unwritten: Vec<Range<DeviceAddr>>,
        to: &mut TraceWriter,
    ) -> Result<(), LogError> {
        let launch = self.launch(index)?;
        let Action::Ran(operation) = &self.records[launch.record].action else {
            return Err(LogError::NoLaunch(index));
        };
        let (before, after) = (self.memory_before(index)?, self.memory_after(index)?);
        let (written, changed) =
            (before.changed_pages(&DeviceMemory::default()), after.changed_pages(&before));
        // A kernel may compute a pointer that it was never given, and what it wrote there shows that.
        let reachable = self.reachable(index, &before)?;
        let needed = |it: &&Allocation| {
            reachable.binary_search_by_key(&it.start, |it| it.start).is_ok()
                || !pages_of(&changed, it).is_empty()
        };
        let allocations: Vec<_> = before.allocations().iter().filter(needed).collect();
        let inputs: BTreeSet<_> = allocations.iter().flat_map(|it| pages_of(&written, it)).copied().collect();

        let module = self.module(launch.module)?;
        let code = to.store(&self.trace.read_blob(&module.code)?)?;
        let mut actions = Vec::from_iter(self.device().cloned().map(Action::Started));
        actions.extend(allocations.iter().map(|it| Action::Allocated {
            start: it.start,
            size: it.size,
            kind: it.kind.into(),
        }));
        actions.push(Action::Loaded(ModuleRecord { code, ..module.clone() }));
        actions.push(Action::Written(store(&before, inputs, to)?));
        actions.push(Action::Unwritten(unwritten));
        actions.push(Action::Ran(Operation {
            id: OperationId(0),
            stream: StreamId(0),
            submitted: EventIndex(0),
            after: Vec::new(),
            work: operation.work.clone(),
            time: Span { began: 0, ..operation.time },
            changes: store(&after, changed, to)?,
        }));
        let record = |action| DeviceRecord { event: EventIndex(0), pid: Pid(1), tid: Tid(1), action };
        Ok(actions.into_iter().try_for_each(|action| to.device_record(&record(action)))?)
    }
}
