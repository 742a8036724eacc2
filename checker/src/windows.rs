//! The times in which the device may be using memory that the host can reach.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use rewarp_schema::{EventIndex, Tid};

use crate::order::{Chain, Clock};
use crate::uses::OperationUse;

const NEVER: EventIndex = EventIndex(u64::MAX);

pub struct Window {
    /// From the call that submitted the operation to the one from which the host knows that it is over.
    pub events: Range<EventIndex>,
    pub bytes: Range<u64>,
    pub by: Rc<OperationUse>,
    chain: Chain,
}

#[derive(Default)]
pub struct Windows {
    pub all: Vec<Window>,
    /// The indices of those that have not ended.
    open: Vec<usize>,
    /// The threads that run the program's callbacks, in stream order.
    pub callback_threads: HashSet<Tid>,
}

impl Windows {
    pub fn open(&mut self, chain: Chain, by: Rc<OperationUse>, bytes: Range<u64>) {
        self.open.push(self.all.len());
        self.all.push(Window { events: by.submitted..NEVER, bytes, by, chain });
    }

    /// Ends the windows of the operations that are `over`.
    pub fn close_over(&mut self, over: &Clock, event: EventIndex) {
        self.close(event, |window| over.includes(window.chain, window.by.operation));
    }

    /// Ends the windows on a buffer that has been freed.
    pub fn close_within(&mut self, buffer: &Range<u64>, event: EventIndex) {
        self.close(event, |window| buffer.contains(&window.bytes.start));
    }

    fn close(&mut self, event: EventIndex, ends: impl Fn(&Window) -> bool) {
        self.open.retain(|&index| {
            let window = &mut self.all[index];
            if ends(window) {
                window.events.end = event;
            }
            window.events.end == NEVER
        });
    }
}
