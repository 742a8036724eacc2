//! Works out the order that the program asked for, between operations and with the host, as vector clocks.
//!
//! Operations are gathered into *chains*, in which each comes after the one before. An operation's *clock* gives, for
//! each chain, the latest operation that it comes after. What one host thread has waited for counts for all threads,
//! from when `hearsay.rs` says that they may know.
//!
//! A clock leaves out what the host knew to be over at its submission, and shares most of the rest, its *base*, with
//! the clocks before it. So thousands of streams cost little.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use rewarp_schema::device::Operation;
use rewarp_schema::{EventIndex, OperationId, StreamId};

/// A clock that differs from its base in more than this many chains gets a base of its own.
const MAX_RECENT: usize = 16;

/// Operations of which each comes after the last. They need not be of one stream.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Chain(usize);

/// For each chain, the latest operation that is known to be over.
type Marks = BTreeMap<Chain, OperationId>;

/// The marks that many clocks have in common.
#[derive(Default)]
struct Base {
    marks: Marks,
    /// The host has waited for an operation with this base, so another wait need not go through these marks.
    is_awaited: Cell<bool>,
}

/// All that an operation comes after, and itself.
#[derive(Clone)]
pub struct Clock {
    submitted: EventIndex,
    base: Rc<Base>,
    /// The marks that are later than those of the base.
    recent: Marks,
}

impl Clock {
    fn has_mark(&self, chain: Chain, operation: OperationId) -> bool {
        self.recent.get(&chain).or(self.base.marks.get(&chain)).is_some_and(|&latest| operation <= latest)
    }
}

/// A [`Clock`] in less memory, since one is kept for every operation of a run.
struct Kept {
    operation: OperationId,
    base: Rc<Base>,
    recent: Box<[(Chain, OperationId)]>,
}

/// The clock of every operation so far, in groups of neighbouring operations.
#[derive(Default)]
struct Clocks(HashMap<u64, Vec<Kept>>);

impl Clocks {
    const GROUP: u64 = 32;

    fn insert(&mut self, operation: OperationId, clock: &Clock) {
        let recent = clock.recent.iter().map(|(&chain, &latest)| (chain, latest)).collect();
        let group = self.0.entry(operation.0 / Self::GROUP).or_default();
        group.retain(|kept| kept.operation != operation);
        group.push(Kept { operation, base: clock.base.clone(), recent });
    }

    fn get(&self, operation: OperationId) -> Option<&Kept> {
        self.0.get(&(operation.0 / Self::GROUP))?.iter().find(|kept| kept.operation == operation)
    }
}

impl Kept {
    fn marks(&self, with_base: bool) -> impl Iterator<Item = (Chain, OperationId)> {
        let base = if with_base { Some(&self.base.marks) } else { None };
        self.recent.iter().copied().chain(base.into_iter().flatten().map(|(&chain, &latest)| (chain, latest)))
    }
}

/// What is known of one chain.
struct History {
    latest: OperationId,
    /// Each wait of the host that reached further into this chain: its event, and the latest operation then known to
    /// be over.
    awaited: Vec<(EventIndex, OperationId)>,
}

#[derive(Default)]
pub struct Order {
    clocks: Clocks,
    chains: Vec<History>,
    /// The chains that the host has waited for to their ends, and that later operations may continue.
    idle: Vec<Chain>,
    /// The chain of each stream's latest operation.
    streams: HashMap<StreamId, Chain>,
}

impl Order {
    /// Whether `operation`, which is in `chain`, is over by `clock`.
    pub fn includes(&self, clock: &Clock, chain: Chain, operation: OperationId) -> bool {
        let awaited = &self.chains[chain.0].awaited;
        let known = awaited[..awaited.partition_point(|&(since, _)| since <= clock.submitted)].last();
        known.is_some_and(|&(_, latest)| operation <= latest) || clock.has_mark(chain, operation)
    }

    /// Notes that the host has waited for `operations`. Returns the chains of which it now knows more to be over,
    /// each with its latest such operation.
    pub fn awaited(&mut self, operations: &[OperationId], event: EventIndex) -> Vec<(Chain, OperationId)> {
        let mut news = Vec::new();
        for clock in operations.iter().filter_map(|&id| self.clocks.get(id)) {
            let is_base_new = !clock.base.is_awaited.replace(true);
            for (chain, operation) in clock.marks(is_base_new) {
                let history = &mut self.chains[chain.0];
                if history.awaited.last().is_none_or(|&(_, latest)| latest < operation) {
                    history.awaited.push((event, operation));
                    news.push((chain, operation));
                    if operation == history.latest {
                        self.idle.push(chain);
                    }
                }
            }
        }
        news
    }

    /// Adds an operation, and returns its chain and its clock.
    pub fn ran(&mut self, operation: &Operation) -> (Chain, Clock) {
        let mut clock = self.before(operation);
        let chain = self.chain_to_continue(operation, &clock).unwrap_or_else(|| {
            self.chains.push(History { latest: operation.id, awaited: Vec::new() });
            Chain(self.chains.len() - 1)
        });
        self.chains[chain.0].latest = operation.id;
        self.streams.insert(operation.stream, chain);
        clock.recent.insert(chain, operation.id);
        self.clocks.insert(operation.id, &clock);
        (chain, clock)
    }

    /// Adds an operation that no later one is compared with, and that so needs no chain.
    pub fn ran_without_chain(&mut self, operation: &Operation) -> Clock {
        let clock = self.before(operation);
        self.clocks.insert(operation.id, &clock);
        clock
    }

    /// The clock of all that `operation` comes after, without itself.
    fn before(&self, operation: &Operation) -> Clock {
        let earlier = || operation.after.iter().filter_map(|&id| self.clocks.get(id));
        let base = earlier().map(|it| &it.base).max_by_key(|it| it.marks.len()).cloned().unwrap_or_default();
        let mut clock = Clock { submitted: operation.submitted, base, recent: Marks::new() };
        for other in earlier() {
            for (chain, latest) in other.marks(!Rc::ptr_eq(&other.base, &clock.base)) {
                if !self.includes(&clock, chain, latest) {
                    clock.recent.insert(chain, latest);
                }
            }
        }
        if clock.recent.len() > MAX_RECENT {
            let mut marks = clock.base.marks.clone();
            marks.append(&mut clock.recent);
            clock.base = Rc::new(Base { marks, is_awaited: Cell::new(false) });
        }
        clock
    }

    /// A chain whose latest operation is over by `clock`, if one is at hand.
    fn chain_to_continue(&mut self, operation: &Operation, clock: &Clock) -> Option<Chain> {
        let is_over = |order: &Order, chain: Chain| {
            let latest = order.chains[chain.0].latest;
            latest < operation.id && order.includes(clock, chain, latest)
        };
        let mut near = self.streams.get(&operation.stream).into_iter().chain(clock.recent.keys()).copied();
        if let Some(chain) = near.find(|&chain| is_over(self, chain)) {
            return Some(chain);
        }
        while let Some(chain) = self.idle.pop() {
            if is_over(self, chain) {
                return Some(chain);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use rewarp_schema::device::Work;

    use super::*;

    fn operation(id: u64, stream: u64, after: Vec<OperationId>) -> Operation {
        Operation {
            id: OperationId(id),
            stream: StreamId(stream),
            submitted: EventIndex(2 * id),
            after,
            work: Work::Marker,
            time: Default::default(),
            changes: Vec::new(),
            recipe: None,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        /// Each operation's set of ancestors is the oracle.
        #[test]
        fn clocks_include_exactly_the_ancestors(
            steps in prop::collection::vec((0..40_u64, prop::collection::vec(0..999_u64, 0..4), 0..25_u8), 1..120),
        ) {
            let mut order = Order::default();
            let mut ancestors = Vec::<BTreeSet<u64>>::new();
            let mut chains = Vec::new();
            let mut known = BTreeSet::new();
            for (id, (stream, picks, waits)) in (0..).zip(steps) {
                let after: Vec<_> = picks.iter().filter_map(|pick| pick.checked_rem(id)).collect();
                let mut own = known.clone();
                own.insert(id);
                own.extend(after.iter().flat_map(|&it| &ancestors[it as usize]));
                let (chain, clock) = order.ran(&operation(id, stream, after.into_iter().map(OperationId).collect()));
                chains.push(chain);
                for (other, &chain) in (0..).zip(&chains) {
                    prop_assert_eq!(order.includes(&clock, chain, OperationId(other)), own.contains(&other));
                }
                if waits == 0 {
                    order.awaited(&[OperationId(id)], EventIndex(2 * id + 1));
                    known.extend(&own);
                }
                ancestors.push(own);
            }
        }
    }

    #[test]
    fn streams_that_are_used_in_turn_share_a_chain() {
        let mut order = Order::default();
        for id in 0..1000_u64 {
            let follows_last = id % 2 == 1;
            let after = if follows_last { vec![OperationId(id - 1)] } else { Vec::new() };
            order.ran(&operation(id, id, after));
            if follows_last {
                order.awaited(&[OperationId(id)], EventIndex(2 * id + 1));
            }
        }
        assert_eq!(order.chains.len(), 1);
    }
}
