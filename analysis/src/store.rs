//! Adds launches' recomputed snapshots to a copy of their trace, so that they open anywhere.
//!
//! Without them, another machine would have to recompute the launch, which may need the GPU that ran it.

use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_device::page_runs;
use rewarp_schema::device::{Action, Ending, Pages, Snapshot};
use rewarp_schema::{DeviceAddr, DeviceRecord, TraceWriter};

use crate::reach::{damaged, pages_of};
use crate::secrets::Searcher;
use crate::{DeviceLog, LaunchRecord, LogError};

/// If more than this has changed since the keyframe, only what the launch can reach is stored.
const MOST_WHOLE_BYTES: usize = 256 << 20;

/// Appends the snapshots to `writer`, which holds a copy of the log's trace. It refuses memory in which `secrets`
/// finds anything.
pub(crate) fn add_snapshots(
    log: &DeviceLog,
    launch: &LaunchRecord,
    ending: Ending,
    secrets: &Searcher,
    writer: &mut TraceWriter,
) -> Result<(), LogError> {
    let before = log.memory_after_records(launch.record)?;
    // No driver gives out memory after a fault.
    let after = if ending.end.is_abnormal() { before.clone() } else { log.memory_after(launch.index)? };
    let mut inputs = before.changed_pages(&log.stored_pages(launch.record));
    let mut left_out = inputs.extract_if(.., |page| before.page(*page).is_err()).collect::<Vec<_>>();
    let changed = after.changed_pages(&before);
    if inputs.len() > MOST_WHOLE_BYTES / PAGE_SIZE {
        let reach = log.reachable(launch.index, &before)?;
        let is_needed = |it: &&_| reach.contains(it) || !pages_of(&changed, it).is_empty();
        let needed = before.allocations().iter().filter(is_needed).flat_map(|it| pages_of(&inputs, it));
        let needed: Vec<_> = needed.copied().collect();
        left_out.extend(inputs.extract_if(.., |page| needed.binary_search(page).is_err()));
        left_out.sort();
    }
    if secrets.finds_in(&before, &inputs) || secrets.finds_in(&after, &changed) {
        return Err(LogError::HoldsSecret(launch.index));
    }
    let snapshot = Snapshot {
        record: log.records.place(launch.record) as u64,
        before: store_pages(&before, inputs, writer)?,
        after: store_pages(&after, changed, writer)?,
        left_out: page_runs(left_out)
            .into_iter()
            .map(|run| DeviceAddr(run.start)..DeviceAddr(run.end))
            .collect(),
        ending,
        agreement: log.agreement(launch),
    };
    // Each process's records stay in the order of their events.
    let last = log.trace().device_record(log.trace().device_record_count() - 1)?;
    Ok(writer.device_record(&DeviceRecord { action: Action::Recomputed(snapshot), ..last })?)
}

pub(crate) fn store_pages(
    memory: &DeviceMemory,
    pages: impl IntoIterator<Item = DeviceAddr>,
    writer: &mut TraceWriter,
) -> Result<Vec<Pages>, LogError> {
    let mut runs: Vec<Pages> = Vec::new();
    for start in pages {
        writer.store_pages(&mut runs, start, memory.page(start).map_err(damaged)?)?;
    }
    Ok(runs)
}
