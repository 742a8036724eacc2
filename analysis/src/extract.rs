//! `rewarp extract`: copies one launch into a small trace of its own.
//!
//! The new trace has no host. It holds the launch's module and the memory that it can reach, which is enough to step
//! through it or to check it.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;

use rewarp_api::{Allocation, DeviceMemory};
use rewarp_schema::device::{Action, Agreement, ModuleRecord, Operation, Snapshot, Span, Work};
use rewarp_schema::{
    Blob, DeviceAddr, DeviceRecord, EventIndex, Header, OperationId, Outcome, Pid, StoredFile, StreamId, Tid,
    TraceWriter,
};

use crate::pack::sources;
use crate::reach::pages_of;
use crate::store::store_pages;
use crate::{DeviceLog, LaunchRecord, LogError};

/// Writes a trace with no host events, whose launch is number 0. `unwritten` is what the launch reads although
/// nothing had written it.
pub fn extract(
    log: &DeviceLog,
    launch: &LaunchRecord,
    unwritten: Vec<Range<DeviceAddr>>,
    file: File,
) -> Result<(), LogError> {
    let trace = log.trace();
    let header = Header {
        recorder: trace.header().recorder.clone(),
        command: vec![launch.name.to_string().into()],
        ..Header::default()
    };
    let mut writer = TraceWriter::dense(file, &header, trace.raw_bytes())?;
    for action in actions(log, launch, unwritten, &mut writer)? {
        writer.device_record(&DeviceRecord { event: EventIndex(0), pid: Pid(1), tid: Tid(1), action })?;
    }
    // A packed trace keeps the sources of this module, and no others.
    let wanted = sources::of_module(log, launch.module);
    for source in trace.attachments()?.into_iter().filter(|source| wanted.contains(&source.path)) {
        let contents = writer.store(&trace.read_blob(&source.contents)?)?;
        writer.attachment(&StoredFile { contents, ..source })?;
    }
    Ok(writer.finish(&Outcome::Exited(0))?)
}

/// What the new trace's device does. The code and the memory go into `writer`.
fn actions(
    log: &DeviceLog,
    launch: &LaunchRecord,
    unwritten: Vec<Range<DeviceAddr>>,
    writer: &mut TraceWriter,
) -> Result<Vec<Action>, LogError> {
    let operation = log.operation(launch.record).ok_or(LogError::NoLaunch(launch.index))?;
    let before = log.memory_before(launch.index)?;
    let after = log.memory_after(launch.index)?;
    let written = before.changed_pages(&DeviceMemory::default());
    let changed = after.changed_pages(&before);

    // A kernel may compute a pointer that it was never given, and what it wrote there shows that.
    let reachable = log.reachable(launch.index, &before)?;
    let is_needed = |allocation: &&Allocation| {
        let is_reachable = reachable.binary_search_by_key(&allocation.start, |other| other.start).is_ok();
        is_reachable || !pages_of(&changed, allocation).is_empty()
    };
    let mut actions = Vec::from_iter(log.device().cloned().map(Action::Started));
    let mut inputs = BTreeSet::new();
    for allocation in before.allocations().iter().filter(is_needed) {
        let Allocation { start, size, kind } = *allocation;
        actions.push(Action::Allocated { start, size, kind: kind.into(), device: 0 });
        inputs.extend(pages_of(&written, allocation));
    }

    let module = log.module(launch.module)?;
    let code = writer.store(&log.trace().read_blob(&module.code)?)?;
    actions.push(Action::Loaded(ModuleRecord { code, native: Blob::default(), ..module.clone() }));
    actions.push(Action::Written(store_pages(&before, inputs, writer)?));
    actions.push(Action::Unwritten(unwritten));
    let mut work = operation.work.clone();
    if let Work::Launch(run) = &mut work {
        run.snapshots = true;
    }
    let changes = store_pages(&after, changed, writer)?;
    actions.push(Action::Ran(Operation {
        id: OperationId(0),
        stream: StreamId(0),
        submitted: EventIndex(0),
        after: Vec::new(),
        work,
        time: Span { began: 0, ..operation.time },
        changes: changes.clone(),
        recipe: None,
    }));
    // A doubt about recomputed memory goes along with it.
    let agreement = log.agreement(launch);
    if agreement != Agreement::Agrees {
        actions.push(Action::Recomputed(Snapshot {
            record: actions.len() as u64 - 1,
            before: Vec::new(),
            after: changes,
            left_out: Vec::new(),
            ending: launch.ending(),
            agreement,
        }));
    }
    Ok(actions)
}
