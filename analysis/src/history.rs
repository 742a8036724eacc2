//! Rebuilds device memory after any number of records.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use rewarp_schema::device::{Action, Pages, Work};
use rewarp_schema::{DeviceAddr, DeviceRecord, Error, Trace, limits};

use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};

/// How many states are kept, evenly spaced. They share the pages that they have in common.
const CHECKPOINTS: usize = 64;
const ADDRESS_LIMIT: u64 = 1 << 48;

pub(super) struct History {
    trace: Arc<Trace>,
    /// By the number of records applied: the checkpoints, and the state last asked for.
    states: Mutex<BTreeMap<usize, State>>,
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub memory: DeviceMemory,
    /// A launch without snapshots has changed the memory since.
    stale: bool,
}

impl State {
    pub fn known(self) -> DeviceMemory {
        if self.stale { DeviceMemory::default() } else { self.memory }
    }
}

impl History {
    pub fn new(trace: Arc<Trace>) -> Self {
        Self { trace, states: Mutex::default() }
    }

    /// The state after the first `count` of `records`.
    pub fn after(&self, records: &[DeviceRecord], count: usize) -> State {
        let spacing = (records.len() / CHECKPOINTS).max(CHECKPOINTS);
        let mut states = self.states.lock().unwrap_or_else(PoisonError::into_inner);
        let nearest = states.range(..=count).next_back();
        let (from, mut state) = nearest.map(|(&from, state)| (from, state.clone())).unwrap_or_default();
        states.retain(|applied, _| applied.is_multiple_of(spacing));
        for (applied, record) in (from + 1..).zip(&records[from..count]) {
            self.apply(&mut state, &record.action);
            if applied == count || applied.is_multiple_of(spacing) {
                states.insert(applied, state.clone());
            }
        }
        states.entry(count).or_insert(state).clone()
    }

    fn apply(&self, state: &mut State, action: &Action) {
        match action {
            Action::Started(_) => *state = State::default(),
            // No recorder writes overlapping allocations. If a file holds one, its bytes stay unreadable.
            &Action::Allocated { start, size, kind, .. } => {
                state.memory.allocate(Allocation { start, size, kind: kind.into() }).unwrap_or_default()
            }
            Action::Freed(start) => _ = state.memory.free(*start),
            Action::Ran(operation) => {
                if let Work::Launch(run) = &operation.work {
                    state.stale = !run.snapshots;
                }
            }
            _ => {}
        }
        for pages in changes(action) {
            let source = Arc::new((self.trace.clone(), pages.contents.clone()));
            for offset in (0..pages.contents.len()).step_by(PAGE_SIZE) {
                let source = source.clone();
                state.memory.defer_page(DeviceAddr(pages.start.0 + offset), move |page| {
                    source.0.read_blob_at(&source.1, offset, page).is_ok()
                });
            }
        }
    }
}

/// Whether device memory, or what is allocated, is otherwise afterwards.
pub(super) fn alters_memory(action: &Action) -> bool {
    matches!(action, Action::Started(_) | Action::Allocated { .. } | Action::Freed(_))
        || !changes(action).is_empty()
}

fn changes(action: &Action) -> &[Pages] {
    match action {
        Action::Written(changes) => changes,
        Action::Ran(operation) => &operation.changes,
        _ => &[],
    }
}

/// Refuses a record whose changes are not whole pages of a plausible device.
pub(super) fn check(record: &DeviceRecord) -> Result<(), Error> {
    let mut total = 0u64;
    for pages in changes(&record.action) {
        let start = pages.start.0;
        let len = pages.contents.len();
        if !(start | len).is_multiple_of(PAGE_SIZE as u64) || start.saturating_add(len) > ADDRESS_LIMIT {
            return Err(Error::Damaged(format!(
                "{len} bytes at {} are not pages of device memory",
                pages.start
            )));
        }
        total = total.saturating_add(len);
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
