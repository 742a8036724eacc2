//! *Windows*: the spans of events in which the device may be using memory that the host can reach.
//!
//! A window opens at the call that submits an operation, and closes once the host has waited for it. `pass.rs`
//! gathers them, and `host.rs` replays the host to see whether it touches that memory in between.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rewarp_host::replay::Moment;
use rewarp_schema::{EventIndex, OperationId, Tid};

use crate::hearsay::{Deafness, Tidings};
use crate::order::Chain;
use crate::uses::OperationUse;

/// Stands for the end of the run.
pub const NEVER: EventIndex = EventIndex(u64::MAX);

pub struct Window {
    /// From the call that submitted the operation to the one from which the host knows that it is over.
    pub events: Range<EventIndex>,
    pub bytes: Range<u64>,
    pub by: Arc<OperationUse>,
    /// The event at which the operation ran.
    pub ran: EventIndex,
    /// A thread for which the window stays open longer, since it cannot know yet of the wait that closed it.
    pub deaf: Option<Deafness>,
    chain: Chain,
}

impl Window {
    /// The last event up to which it is open for any thread.
    pub fn last_event(&self) -> EventIndex {
        self.deaf.map_or(self.events.end, |deaf| deaf.until.event)
    }

    /// Whether it may bind a thread at one of `events`, or on the way from one to the next.
    pub fn is_open_in(&self, events: &Range<EventIndex>) -> bool {
        let last = self.last_event();
        self.events.start < last && self.events.start < events.end && last >= events.start
    }

    /// Whether `thread` must keep away from its bytes as it runs from `now` to the next event.
    pub fn binds(&self, thread: Tid, now: Moment, callback_threads: &HashSet<Tid>) -> bool {
        if now.event > self.events.end {
            return self.deaf.is_some_and(|deaf| deaf.thread == thread && now <= deaf.until);
        }
        // A callback may touch the memory of an operation that has not run yet, which may be waiting for it.
        !callback_threads.contains(&thread) || self.ran < now.event
    }

    /// Whether it binds whenever `earlier` does, from `event` on. A race names the later window, so `earlier` need not
    /// be watched then.
    pub fn hides(&self, earlier: &Window, event: EventIndex) -> bool {
        self.bytes == earlier.bytes
            && self.by.used.writes == earlier.by.used.writes
            && self.ran < event
            && self.events.end >= earlier.last_event()
    }
}

#[derive(Default)]
pub struct Windows {
    pub all: Vec<Window>,
    /// For each chain of operations, the indices in `all` of the windows that are still open, oldest first.
    open: BTreeMap<Chain, VecDeque<usize>>,
    /// The indices of the windows that have been closed since the last callback.
    closed: Vec<usize>,
}

impl Windows {
    pub fn open(&mut self, chain: Chain, by: Arc<OperationUse>, bytes: Range<u64>, ran: EventIndex) {
        self.open.entry(chain).or_default().push_back(self.all.len());
        self.all.push(Window { events: by.submitted..NEVER, bytes, by, ran, deaf: None, chain });
    }

    /// Ends the windows of a chain's operations up to `latest`.
    pub fn close_in(&mut self, chain: Chain, latest: OperationId, tidings: Tidings) {
        let Some(open) = self.open.get_mut(&chain) else { return };
        while let Some(index) = open.pop_front_if(|index| self.all[*index].by.operation <= latest) {
            let window = &mut self.all[index];
            if window.events.end == NEVER {
                window.events.end = tidings.since;
                window.deaf = tidings.deaf;
                self.closed.push(index);
            }
        }
        if open.is_empty() {
            self.open.remove(&chain);
        }
    }

    /// A callback's record comes at its return, so a wait may have closed windows while it ran, from `since` on.
    /// Those of the operations before the callback end there.
    pub fn close_earlier(&mut self, since: EventIndex, is_over: impl Fn(Chain, OperationId) -> bool) {
        for index in self.closed.drain(..) {
            let window = &mut self.all[index];
            if window.events.end > since && is_over(window.chain, window.by.operation) {
                window.events.end = since;
                window.deaf = None;
            }
        }
    }

    /// Drops the windows that cannot matter from `event` on: those that are over, and those that later ones hide.
    pub fn forget_before(&mut self, event: EventIndex) {
        let mut kept = Vec::<Window>::new();
        // Of two open windows of one chain, the later ends no sooner.
        let mut latest_open = HashMap::<_, usize>::new();
        for window in std::mem::take(&mut self.all).into_iter().rev().filter(|it| it.last_event() >= event) {
            if window.events.end == NEVER && window.events.start < event {
                let key = (window.chain, window.bytes.clone(), window.by.used.writes);
                if let Some(&place) = latest_open.get(&key) {
                    let later = &kept[place];
                    if later.events.start > window.events.start && later.hides(&window, event) {
                        continue;
                    }
                }
                latest_open.entry(key).or_insert(kept.len());
            }
            kept.push(window);
        }
        *self = Self::default();
        for (index, window) in kept.into_iter().rev().enumerate() {
            if window.events.end == NEVER {
                self.open.entry(window.chain).or_default().push_back(index);
            } else {
                self.closed.push(index);
            }
            self.all.push(window);
        }
    }

    /// Ends the windows on a buffer that has been freed.
    pub fn close_within(&mut self, buffer: &Range<u64>, event: EventIndex) {
        for &index in self.open.values().flatten() {
            let window = &mut self.all[index];
            if buffer.contains(&window.bytes.start) {
                window.events.end = window.events.end.min(event);
            }
        }
    }
}
