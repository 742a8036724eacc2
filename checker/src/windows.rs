//! *Windows*: the spans of events in which the device may be using memory that the host can reach.
//!
//! A window opens at the call that submits an operation, and closes once the host has waited for it. `pass.rs`
//! gathers them, and `host.rs` replays the host to see whether it touches that memory in between.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use rewarp_schema::{EventIndex, OperationId, Tid};

use crate::order::Chain;
use crate::uses::OperationUse;

const NEVER: EventIndex = EventIndex(u64::MAX);

pub struct Window {
    /// From the call that submitted the operation to the one from which the host knows that it is over.
    pub events: Range<EventIndex>,
    pub bytes: Range<u64>,
    pub by: Rc<OperationUse>,
}

#[derive(Default)]
pub struct Windows {
    pub all: Vec<Window>,
    /// For each chain of operations, the indices in `all` of the windows that are still open, oldest first.
    open: BTreeMap<Chain, VecDeque<usize>>,
    /// The threads that run the program's callbacks, in stream order.
    pub callback_threads: HashSet<Tid>,
}

impl Windows {
    pub fn open(&mut self, chain: Chain, by: Rc<OperationUse>, bytes: Range<u64>) {
        self.open.entry(chain).or_default().push_back(self.all.len());
        self.all.push(Window { events: by.submitted..NEVER, bytes, by });
    }

    /// Ends the windows of a chain's operations that are over.
    pub fn close_in(&mut self, chain: Chain, event: EventIndex, is_over: impl Fn(OperationId) -> bool) {
        let Some(open) = self.open.get_mut(&chain) else { return };
        while let Some(index) = open.pop_front_if(|index| is_over(self.all[*index].by.operation)) {
            let events = &mut self.all[index].events;
            events.end = events.end.min(event);
        }
        if open.is_empty() {
            self.open.remove(&chain);
        }
    }

    pub fn open_chains(&self) -> Vec<Chain> {
        self.open.keys().copied().collect()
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
