//! The order that the program asked for, between operations and with the host.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use rewarp_api::check::{Kind, Ranges};
use rewarp_schema::device::{MemoryKind, Operation, Work};
use rewarp_schema::{EventIndex, OperationId, StreamId, Tid};

use crate::buffers::Buffers;
use crate::finding::{Draft, Place};

/// An operation is compared with so many of each other stream's latest.
const MAX_UNORDERED: usize = 256;

/// Memory that one copy, or one instruction of a kernel, read or wrote.
pub struct Use {
    pub place: Place,
    pub what: &'static str,
    pub writes: bool,
    pub atomic: bool,
    pub bytes: Ranges,
}

impl Use {
    pub fn describe(&self) -> String {
        format!("a {}'s {}", self.what, if self.writes { "write" } else { "read" })
    }
}

/// A time in which the device may be using memory that the host can reach.
pub struct Window {
    /// From the call that submitted the operation to the one from which the host knows that it is over.
    pub events: Range<EventIndex>,
    pub bytes: Range<u64>,
    pub by: Rc<Use>,
}

/// For each stream, the latest operation that is known to be over.
type Clock = BTreeMap<StreamId, OperationId>;

fn join(clock: &mut Clock, other: &Clock) {
    for (&stream, &operation) in other {
        clock.entry(stream).and_modify(|own| *own = operation.max(*own)).or_insert(operation);
    }
}

#[derive(Default)]
pub struct Windows {
    pub all: Vec<Window>,
    /// The threads that run the program's callbacks, in stream order.
    pub callback_threads: HashSet<Tid>,
}

struct Unawaited {
    id: OperationId,
    submitted: EventIndex,
    uses: Vec<Rc<Use>>,
}

/// What one host thread has waited for counts for all, since how they tell each other is not known.
#[derive(Default)]
pub struct Order {
    clocks: HashMap<OperationId, Rc<Clock>>,
    /// What the host knows from each event on.
    host: Vec<(EventIndex, Clock)>,
    unawaited: BTreeMap<StreamId, VecDeque<Unawaited>>,
    pub windows: Windows,
    open: Vec<(StreamId, OperationId, usize)>,
}

impl Order {
    pub fn awaited(&mut self, operations: &[OperationId], event: EventIndex) {
        let mut clock = self.host.last().map(|(_, clock)| clock.clone()).unwrap_or_default();
        operations.iter().filter_map(|id| self.clocks.get(id)).for_each(|other| join(&mut clock, other));
        for (stream, waiting) in &mut self.unawaited {
            waiting.retain(|it| clock.get(stream).is_none_or(|&over| over < it.id));
        }
        self.close(event, |stream, id, _| clock.get(&stream).is_some_and(|&over| id <= over));
        self.host.push((event, clock));
    }

    pub fn release(&mut self, bytes: &Range<u64>, event: EventIndex) {
        self.close(event, |_, _, window| bytes.contains(&window.bytes.start));
    }

    fn close(&mut self, event: EventIndex, is_over: impl Fn(StreamId, OperationId, &Window) -> bool) {
        self.open.retain(|&(stream, id, index)| {
            let window = &mut self.windows.all[index];
            let over = is_over(stream, id, window);
            window.events.end = if over { event } else { window.events.end };
            !over
        });
    }

    /// Returns the operation's races with those of other streams.
    pub fn ran(&mut self, operation: &Operation, tid: Tid, uses: Vec<Use>, buffers: &Buffers) -> Vec<Draft> {
        let known = self.host[..self.host.partition_point(|(event, _)| *event <= operation.submitted)].last();
        let mut clock = known.map(|(_, clock)| clock.clone()).unwrap_or_default();
        operation.after.iter().filter_map(|id| self.clocks.get(id)).for_each(|other| join(&mut clock, other));
        join(&mut clock, &Clock::from([(operation.stream, operation.id)]));
        if operation.work == Work::Callback {
            // A callback may tell the rest of the program, in ways that are not followed.
            self.windows.callback_threads.insert(tid);
            self.close(operation.submitted, |stream, id, _| {
                clock.get(&stream).is_some_and(|&over| id <= over)
            });
        }
        let this = Unawaited {
            id: operation.id,
            submitted: operation.submitted,
            uses: uses.into_iter().map(Rc::new).collect(),
        };
        let unordered = self.unawaited.iter().flat_map(|(stream, waiting)| {
            let over = clock.get(stream).copied();
            waiting.iter().rev().take_while(move |it| over.is_none_or(|over| over < it.id))
        });
        let races = unordered.filter_map(|earlier| race(earlier, &this, buffers)).collect();
        for it in this.uses.iter().filter(|it| !it.atomic) {
            let shared = |bytes: &Range<u64>| {
                buffers
                    .holding(bytes.start)
                    .is_some_and(|it| matches!(it.kind, MemoryKind::Pinned | MemoryKind::Managed))
            };
            for bytes in it.bytes.iter().filter(shared) {
                self.open.push((operation.stream, operation.id, self.windows.all.len()));
                self.windows.all.push(Window {
                    events: operation.submitted..EventIndex(u64::MAX),
                    bytes,
                    by: it.clone(),
                });
            }
        }
        if !this.uses.is_empty() {
            let waiting = self.unawaited.entry(operation.stream).or_default();
            waiting.drain(..waiting.len().saturating_sub(MAX_UNORDERED));
            waiting.push_back(this);
        }
        self.clocks.insert(operation.id, Rc::new(clock));
        races
    }
}

fn race(earlier: &Unawaited, later: &Unawaited, buffers: &Buffers) -> Option<Draft> {
    let pairs = earlier.uses.iter().flat_map(|first| later.uses.iter().map(move |second| (first, second)));
    let mut rivals =
        pairs.filter(|(first, second)| (first.writes || second.writes) && !(first.atomic && second.atomic));
    let (first, second, address) =
        rivals.find_map(|(first, second)| Some((first, second, first.bytes.first_common(&second.bytes)?)))?;
    let message = format!(
        "nothing orders {} and {} of the same memory, in different streams",
        first.describe(),
        second.describe()
    );
    let mut draft = Draft::new(
        Kind::StreamRace,
        message,
        [second, first].map(|it| (it.place.clone(), it.describe())).into(),
    );
    for (it, operation) in [(second, later), (first, earlier)] {
        if let Place::Device(spot) = &it.place {
            draft.launch = draft.launch.or(Some(spot.launch));
            draft
                .context
                .push((Place::Call(operation.submitted), format!("launch {} was submitted", spot.launch)));
        }
    }
    buffers.explain(&mut draft, address, None);
    Some(draft)
}
