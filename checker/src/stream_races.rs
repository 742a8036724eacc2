//! Finds operations that use the same memory with nothing to order them.
//!
//! A new operation is compared with each *chain* of earlier ones (see `order.rs`) that it does not come after. If any
//! use in a chain races with it, so does the chain's last use of those bytes in the same manner. So only that last
//! use has to be kept, however long the host goes without waiting.

use std::collections::BTreeMap;
use std::sync::Arc;

use rangemap::RangeMap;
use rewarp_api::check::Kind;
use rewarp_schema::{EventIndex, OperationId};

use crate::buffers::Buffers;
use crate::draft::Draft;
use crate::order::{Chain, Clock, Order};
use crate::users::Users;
use crate::uses::{OperationUse, Use, User};

/// Most chains never meet another, so uses are indexed only when one does, or when there are this many.
const MAX_UNINDEXED: usize = 1024;

/// How memory is used, as far as that decides whether two uses conflict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Manner {
    writes: bool,
    atomic: bool,
}

impl Manner {
    fn of(used: &Use) -> Self {
        Manner { writes: used.writes, atomic: used.atomic }
    }

    fn conflicts_with(self, other: Manner) -> bool {
        (self.writes || other.writes) && !(self.atomic && other.atomic)
    }
}

/// The last use of some bytes. It is equal only to itself, so that a map joins only the neighbouring bytes of one
/// use.
#[derive(Clone)]
struct Last(Arc<OperationUse>);

impl PartialEq for Last {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Last {}

/// The uses of one chain.
struct History {
    latest: OperationId,
    indexed: BTreeMap<Manner, RangeMap<u64, Last>>,
    unindexed: Vec<Arc<OperationUse>>,
}

impl History {
    fn index(&mut self) {
        for last in self.unindexed.drain(..) {
            let map = self.indexed.entry(Manner::of(&last.used)).or_default();
            for bytes in last.used.bytes.iter() {
                map.insert(bytes, Last(last.clone()));
            }
        }
    }

    /// Calls `found` with each indexed use that conflicts with `used`, and with an address that the two share.
    fn conflicts(&self, used: &Use, mut found: impl FnMut(&OperationUse, u64)) {
        let maps = self.indexed.iter().filter(|(manner, _)| manner.conflicts_with(Manner::of(used)));
        for (_, map) in maps {
            for bytes in used.bytes.iter() {
                for (others, Last(other)) in map.overlapping(&bytes) {
                    found(other, bytes.start.max(others.start));
                }
            }
        }
    }
}

pub struct Race {
    pub draft: Draft,
    pub earlier: (Chain, OperationId),
    /// The call that submitted the later operation.
    pub submitted: EventIndex,
}

#[derive(Default)]
pub struct StreamRaces {
    chains: BTreeMap<Chain, History>,
    users: Users,
}

impl StreamRaces {
    pub fn remember(&mut self, chain: Chain, uses: Vec<Arc<OperationUse>>) {
        let Some(operation) = uses.first().map(|it| it.operation) else { return };
        for it in &uses {
            self.users.add(chain, &it.used, |other| self.chains.contains_key(&other));
        }
        let new = || History { latest: operation, indexed: BTreeMap::new(), unindexed: Vec::new() };
        let history = self.chains.entry(chain).or_insert_with(new);
        history.latest = operation.max(history.latest);
        history.unindexed.extend(uses);
        if history.unindexed.len() > MAX_UNINDEXED {
            history.index();
        }
    }

    /// Drops a chain's uses if the host knows all of them to be over, as it does for the operations up to `latest`.
    pub fn forget(&mut self, chain: Chain, latest: OperationId) {
        if self.chains.get(&chain).is_some_and(|history| history.latest <= latest) {
            self.chains.remove(&chain);
        }
        if self.chains.is_empty() {
            self.users = Users::default();
        }
    }

    /// Finds the races of an operation's `uses` with the operations that are not in its clock `after`. It gives at
    /// most one for each of those.
    pub fn find(
        &mut self,
        order: &Order,
        after: &Clock,
        uses: &[Arc<OperationUse>],
        buffers: &Buffers,
    ) -> Vec<Race> {
        let mut races = BTreeMap::new();
        let rivals = self.users.rivals(uses.iter().map(|it| &it.used));
        for chain in rivals.unwrap_or_else(|| self.chains.keys().copied().collect()) {
            let Some(history) = self.chains.get_mut(&chain) else { continue };
            if order.includes(after, chain, history.latest) {
                continue;
            }
            history.index();
            for later in uses {
                history.conflicts(&later.used, |earlier, address| {
                    // What was submitted before an allocation was meant for an older buffer at the same addresses.
                    let is_of_older_buffer =
                        later.used.user == User::Allocation && earlier.submitted <= later.submitted;
                    if !is_of_older_buffer
                        && !races.contains_key(&earlier.operation)
                        && !order.includes(after, chain, earlier.operation)
                        && earlier.used.meets(&later.used, address)
                    {
                        let draft = race(earlier, later, address, buffers);
                        let race =
                            Race { draft, earlier: (chain, earlier.operation), submitted: later.submitted };
                        races.insert(earlier.operation, race);
                    }
                });
            }
        }
        races.into_values().rev().collect()
    }
}

fn race(earlier: &OperationUse, later: &OperationUse, address: u64, buffers: &Buffers) -> Draft {
    let mut draft = if later.used.user == User::Free {
        let message = format!("nothing orders {} before the buffer's free in another stream", earlier.used);
        Draft::new(Kind::UseAfterFree, message, vec![earlier.used.remark(), later.used.remark()])
    } else {
        let place = if earlier.stream == later.stream {
            "one graph, group of collectives or out-of-order queue"
        } else {
            "different streams"
        };
        let mut message =
            format!("nothing orders {} and {} of the same memory, in {place}", earlier.used, later.used);
        if earlier.used.user == User::Upload {
            message += "; a copy from pageable memory may return before its bytes have arrived";
        }
        Draft::new(Kind::StreamRace, message, vec![later.used.remark(), earlier.used.remark()])
    };
    for side in [later, earlier] {
        draft.mention_launch(&side.used.place, side.submitted);
    }
    if let Some(buffer) = buffers.holding(address) {
        buffer.mention(&mut draft, address);
    }
    draft
}
