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
/// A stream's further branches count as ordered after its last.
const MAX_CHAINS: usize = 16;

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

/// Operations of which each comes after the last. A stream is one, unless it runs a graph or is out of order.
type Chain = (StreamId, usize);

/// For each chain, the latest operation that is known to be over.
type Clock = BTreeMap<Chain, OperationId>;

fn join(clock: &mut Clock, other: &Clock) {
    for (&chain, &operation) in other {
        clock.entry(chain).and_modify(|own| *own = operation.max(*own)).or_insert(operation);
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
    stream: StreamId,
    submitted: EventIndex,
    uses: Vec<Rc<Use>>,
}

/// What one host thread has waited for counts for all, since how they tell each other is not known.
#[derive(Default)]
pub struct Order {
    clocks: HashMap<OperationId, Rc<Clock>>,
    /// What the host knows from each event on.
    host: Vec<(EventIndex, Clock)>,
    unawaited: BTreeMap<Chain, VecDeque<Unawaited>>,
    /// The latest operation of each chain of a stream.
    latest: HashMap<StreamId, Vec<OperationId>>,
    pub windows: Windows,
    open: Vec<(Chain, OperationId, usize)>,
}

impl Order {
    pub fn awaited(&mut self, operations: &[OperationId], event: EventIndex) {
        let mut clock = self.host.last().map(|(_, clock)| clock.clone()).unwrap_or_default();
        operations.iter().filter_map(|id| self.clocks.get(id)).for_each(|other| join(&mut clock, other));
        for (chain, waiting) in &mut self.unawaited {
            waiting.retain(|it| clock.get(chain).is_none_or(|&over| over < it.id));
        }
        self.close(event, |chain, id, _| clock.get(&chain).is_some_and(|&over| id <= over));
        self.host.push((event, clock));
    }

    pub fn release(&mut self, bytes: &Range<u64>, event: EventIndex) {
        self.close(event, |_, _, window| bytes.contains(&window.bytes.start));
    }

    fn close(&mut self, event: EventIndex, is_over: impl Fn(Chain, OperationId, &Window) -> bool) {
        self.open.retain(|&(chain, id, index)| {
            let window = &mut self.windows.all[index];
            let over = is_over(chain, id, window);
            window.events.end = if over { event } else { window.events.end };
            !over
        });
    }

    /// Adds the operation to a chain of its stream whose latest it comes after, by `clock`.
    fn extend_chain(&mut self, operation: &Operation, clock: &mut Clock) -> Chain {
        let latest = self.latest.entry(operation.stream).or_default();
        let follows =
            |&index: &usize| clock.get(&(operation.stream, index)).is_some_and(|&it| it >= latest[index]);
        let index = (0..latest.len()).find(follows).unwrap_or(latest.len().min(MAX_CHAINS - 1));
        match latest.get_mut(index) {
            Some(last) => {
                self.clocks.get(last).into_iter().for_each(|other| join(clock, other));
                *last = operation.id.max(*last);
            }
            None => latest.push(operation.id),
        }
        join(clock, &Clock::from([((operation.stream, index), operation.id)]));
        (operation.stream, index)
    }

    /// Returns the operation's races with those of other streams.
    pub fn ran(&mut self, operation: &Operation, tid: Tid, uses: Vec<Use>, buffers: &Buffers) -> Vec<Draft> {
        let known = self.host[..self.host.partition_point(|(event, _)| *event <= operation.submitted)].last();
        let mut clock = known.map(|(_, clock)| clock.clone()).unwrap_or_default();
        operation.after.iter().filter_map(|id| self.clocks.get(id)).for_each(|other| join(&mut clock, other));
        let chain = self.extend_chain(operation, &mut clock);
        if operation.work == Work::Callback {
            // A callback may tell the rest of the program, in ways that are not followed.
            self.windows.callback_threads.insert(tid);
            self.close(operation.submitted, |chain, id, _| clock.get(&chain).is_some_and(|&over| id <= over));
        }
        let mut this = Unawaited {
            id: operation.id,
            stream: operation.stream,
            submitted: operation.submitted,
            uses: uses.into_iter().map(Rc::new).collect(),
        };
        let unordered = self.unawaited.iter().flat_map(|(chain, waiting)| {
            let over = clock.get(chain).copied();
            waiting.iter().rev().take_while(move |it| over.is_none_or(|over| over < it.id))
        });
        let mut races: Vec<_> = unordered.filter_map(|earlier| race(earlier, &this, buffers)).collect();
        // Later uses of a freed buffer fault, unless its addresses have become another's.
        if let Work::Free(_) = operation.work {
            races.iter_mut().for_each(blame_free);
            this.uses.clear();
        }
        for it in this.uses.iter().filter(|it| !it.atomic) {
            let shared = |bytes: &Range<u64>| {
                buffers
                    .holding(bytes.start)
                    .is_none_or(|it| matches!(it.kind, MemoryKind::Pinned | MemoryKind::Managed))
            };
            for bytes in it.bytes.iter().filter(shared) {
                self.open.push((chain, operation.id, self.windows.all.len()));
                self.windows.all.push(Window {
                    events: operation.submitted..EventIndex(u64::MAX),
                    bytes,
                    by: it.clone(),
                });
            }
        }
        if !this.uses.is_empty() {
            let waiting = self.unawaited.entry(chain).or_default();
            waiting.drain(..waiting.len().saturating_sub(MAX_UNORDERED));
            waiting.push_back(this);
        }
        self.clocks.insert(operation.id, Rc::new(clock));
        races
    }
}

/// Rewords a race whose later side is a free.
fn blame_free(race: &mut Draft) {
    race.faults.reverse();
    race.faults[1].1 = "the free".into();
    race.kind = Kind::UseAfterFree;
    race.message = format!("nothing orders {} before the buffer's free in another stream", race.faults[0].1);
}

fn race(earlier: &Unawaited, later: &Unawaited, buffers: &Buffers) -> Option<Draft> {
    let pairs = earlier.uses.iter().flat_map(|first| later.uses.iter().map(move |second| (first, second)));
    let mut rivals =
        pairs.filter(|(first, second)| (first.writes || second.writes) && !(first.atomic && second.atomic));
    let (first, second, address) =
        rivals.find_map(|(first, second)| Some((first, second, first.bytes.first_common(&second.bytes)?)))?;
    let message = format!(
        "nothing orders {} and {} of the same memory, in {}",
        first.describe(),
        second.describe(),
        if earlier.stream == later.stream { "one graph or out-of-order queue" } else { "different streams" }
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
