//! The order that the program asked for, between operations and with the host, as vector clocks.
//!
//! What one host thread has waited for counts for all, since how they tell each other is not known.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use rewarp_schema::device::Operation;
use rewarp_schema::{EventIndex, OperationId, StreamId};

/// A stream's further branches count as ordered after its last. Each operation's clock may name every chain.
pub const MAX_CHAINS: usize = 128;

/// Operations of which each comes after the last. A stream is one, unless it runs a graph or is out of order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    stream: StreamId,
    branch: usize,
}

/// For each chain, the latest operation that is known to be over.
#[derive(Clone, Default)]
pub struct Clock(BTreeMap<Chain, OperationId>);

impl Clock {
    pub fn includes(&self, chain: Chain, operation: OperationId) -> bool {
        self.0.get(&chain).is_some_and(|&latest| operation <= latest)
    }

    fn add(&mut self, chain: Chain, operation: OperationId) {
        let latest = self.0.entry(chain).or_insert(operation);
        *latest = operation.max(*latest);
    }

    fn join(&mut self, other: &Clock) {
        for (&chain, &operation) in &other.0 {
            self.add(chain, operation);
        }
    }
}

/// An operation's place in the order.
pub struct Placed {
    pub chain: Chain,
    /// All that it comes after, and itself.
    pub after: Rc<Clock>,
}

/// What the host knows from one event on.
struct HostKnowledge {
    since: EventIndex,
    over: Clock,
}

#[derive(Default)]
pub struct Order {
    clocks: HashMap<OperationId, Rc<Clock>>,
    host: Vec<HostKnowledge>,
    /// The latest operation of each branch of a stream.
    latest: HashMap<StreamId, Vec<OperationId>>,
    /// Whether a stream has had more than [`MAX_CHAINS`] branches.
    pub has_merged_chains: bool,
}

impl Order {
    /// Returns all that the host now knows to be over.
    pub fn awaited(&mut self, operations: &[OperationId], event: EventIndex) -> &Clock {
        let mut over = self.host.last().map(|it| it.over.clone()).unwrap_or_default();
        self.join_operations(&mut over, operations);
        &self.host.push_mut(HostKnowledge { since: event, over }).over
    }

    pub fn ran(&mut self, operation: &Operation) -> Placed {
        let mut clock = self.before(operation);
        let chain = self.extend_chain(operation, &mut clock);
        clock.add(chain, operation.id);
        let after = Rc::new(clock);
        self.clocks.insert(operation.id, after.clone());
        Placed { chain, after }
    }

    /// For an operation that no later one is compared with, and that so needs no chain. Returns all that it comes after.
    pub fn ran_without_chain(&mut self, operation: &Operation) -> Rc<Clock> {
        let after = Rc::new(self.before(operation));
        self.clocks.insert(operation.id, after.clone());
        after
    }

    fn before(&self, operation: &Operation) -> Clock {
        let before_submission = &self.host[..self.host.partition_point(|it| it.since <= operation.submitted)];
        let mut clock = before_submission.last().map(|it| it.over.clone()).unwrap_or_default();
        self.join_operations(&mut clock, &operation.after);
        clock
    }

    fn join_operations(&self, clock: &mut Clock, operations: &[OperationId]) {
        for other in operations.iter().filter_map(|id| self.clocks.get(id)) {
            clock.join(other);
        }
    }

    /// Adds the operation to a chain of its stream whose latest it comes after by `clock`, or else to a new one.
    fn extend_chain(&mut self, operation: &Operation, clock: &mut Clock) -> Chain {
        let chain = |branch| Chain { stream: operation.stream, branch };
        let latest = self.latest.entry(operation.stream).or_default();
        let branch = match (0..latest.len()).find(|&branch| clock.includes(chain(branch), latest[branch])) {
            Some(branch) => branch,
            None if latest.len() < MAX_CHAINS => {
                latest.push(operation.id);
                return chain(latest.len() - 1);
            }
            None => {
                self.has_merged_chains = true;
                MAX_CHAINS - 1
            }
        };
        if let Some(previous) = self.clocks.get(&latest[branch]) {
            clock.join(previous);
        }
        latest[branch] = operation.id.max(latest[branch]);
        chain(branch)
    }
}
