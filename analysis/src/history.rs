//! Rebuilds device memory from the stored pages, after any number of records.
//!
//! Each record stores only the pages that changed, so a state is found by applying records in order, from the nearest
//! state that has been kept. Pages are read from the trace only when they are used. Work whose changes were not
//! stored is left to `recompute/`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rewarp_schema::device::{Action, Operation, Pages, Recipe};
use rewarp_schema::{DeviceAddr, DeviceRecord, Error, Trace, limits};

use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};

use crate::Records;

/// How many states are kept, evenly spaced. They share the pages that they have in common.
const CHECKPOINTS: usize = 64;
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 48;

pub(super) struct History {
    trace: Arc<Trace>,
    /// By the number of records applied: the checkpoints, and the state last asked for.
    states: Mutex<BTreeMap<usize, DeviceMemory>>,
}

impl History {
    pub fn new(trace: Arc<Trace>) -> Self {
        Self { trace, states: Mutex::default() }
    }

    /// The state after the first `count` of `records`.
    pub fn after(&self, records: &Records, count: usize) -> DeviceMemory {
        let spacing = (records.len() / CHECKPOINTS).max(CHECKPOINTS);
        let mut states = self.states.lock().unwrap_or_else(PoisonError::into_inner);
        let nearest = states.range(..=count).next_back();
        let (from, mut state) = nearest.map(|(&from, state)| (from, state.clone())).unwrap_or_default();
        states.retain(|applied, _| applied.is_multiple_of(spacing));
        for (applied, record) in (from + 1..).zip(records.range(from..count)) {
            self.apply(&mut state, &record.action);
            if applied == count || applied.is_multiple_of(spacing) {
                states.insert(applied, state.clone());
            }
        }
        states.entry(count).or_insert(state).clone()
    }

    fn apply(&self, memory: &mut DeviceMemory, action: &Action) {
        match action {
            Action::Started(_) => *memory = DeviceMemory::default(),
            // No recorder writes overlapping allocations. If a file holds one, its bytes stay unreadable.
            &Action::Allocated { start, size, kind, .. } => {
                memory.allocate(Allocation { start, size, kind: kind.into() }).unwrap_or_default()
            }
            Action::Freed(start) => _ = memory.free(*start),
            _ => defer(&self.trace, memory, changes(action)),
        }
    }
}

/// Has these pages of `memory` load from the trace when they are first used.
pub(crate) fn defer(trace: &Arc<Trace>, memory: &mut DeviceMemory, changes: &[Pages]) {
    for pages in changes {
        let source = Arc::new((trace.clone(), pages.contents.clone()));
        for offset in (0..pages.contents.len()).step_by(PAGE_SIZE) {
            let source = source.clone();
            memory.defer_page(DeviceAddr(pages.start.0 + offset), move |page| {
                source.0.read_blob_at(&source.1, offset, page).is_ok()
            });
        }
    }
}

pub(crate) fn make_unavailable(memory: &mut DeviceMemory, pages: &Range<DeviceAddr>) {
    for page in (pages.start.0..pages.end.0).step_by(PAGE_SIZE) {
        memory.defer_page(DeviceAddr(page), |_| false);
    }
}

/// Whether the action may change device memory, or what is allocated.
pub(super) fn alters_memory(action: &Action) -> bool {
    match action {
        Action::Started(_) | Action::Allocated { .. } | Action::Freed(_) | Action::Input(_) => true,
        Action::Ran(Operation { recipe: Some(recipe), .. }) => match recipe {
            Recipe::Download(_) => false,
            Recipe::Launch(launch) => launch.result.as_ref().is_none_or(|result| !result.changed.is_empty()),
            Recipe::Upload(_) | Recipe::Copy | Recipe::Fill(_) => true,
        },
        _ => !changes(action).is_empty(),
    }
}

fn changes(action: &Action) -> &[Pages] {
    match action {
        Action::Written(changes) | Action::Keyframe { changes, .. } => changes,
        Action::Ran(operation) => &operation.changes,
        _ => &[],
    }
}

/// What the host has sent to the device, where its pages are not stored.
pub(crate) fn inputs(action: &Action) -> &[Pages] {
    match action {
        Action::Input(runs) | Action::Ran(Operation { recipe: Some(Recipe::Upload(runs)), .. }) => runs,
        _ => &[],
    }
}

/// All the device memory that a record holds.
pub(crate) fn contents(action: &Action) -> impl Iterator<Item = &Pages> {
    stored_runs(action).chain(inputs(action))
}

fn stored_runs(action: &Action) -> impl Iterator<Item = &Pages> {
    let added: [&[Pages]; 2] = match action {
        Action::Recomputed(snapshot) => [&snapshot.before, &snapshot.after],
        _ => [&[], &[]],
    };
    changes(action).iter().chain(added.into_iter().flatten())
}

/// Refuses a record whose changes are not whole pages of a plausible device.
pub(super) fn check(record: &DeviceRecord) -> Result<(), Error> {
    let left_out =
        if let Action::Recomputed(snapshot) = &record.action { &snapshot.left_out[..] } else { &[] };
    let left_out = left_out.iter().map(|pages| (pages.start, pages.end.0.wrapping_sub(pages.start.0)));
    let pages = stored_runs(&record.action).map(|pages| (pages.start, pages.contents.len())).chain(left_out);
    let mut total = 0u64;
    for (start, len) in pages {
        check_run(start, len, PAGE_SIZE as u64)?;
        total = total.saturating_add(len);
    }
    for run in inputs(&record.action) {
        check_run(run.start, run.contents.len(), 1)?;
        total = total.saturating_add(run.contents.len());
    }
    if let Action::Handed { bytes, .. } = &record.action {
        for run in bytes {
            check_run(run.start, run.end.0.wrapping_sub(run.start.0), 1)?;
            total = total.saturating_add(run.end.0 - run.start.0);
        }
    }
    if total > limits::CHANGE_BYTES {
        return Err(Error::TooLarge {
            what: "a change to device memory",
            found: total,
            limit: limits::CHANGE_BYTES,
        });
    }
    Ok(())
}

fn check_run(start: DeviceAddr, len: u64, alignment: u64) -> Result<(), Error> {
    if !(start.0 | len).is_multiple_of(alignment) || start.0.saturating_add(len) > ADDRESS_LIMIT {
        return Err(Error::Damaged(format!("{len} bytes at {start} are not pages of device memory")));
    }
    Ok(())
}
