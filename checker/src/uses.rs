//! A *use*: some bytes that one operation has read or written.
//!
//! Launches, copies, fills, allocations and frees are all reduced to uses. The searches for races, between streams
//! and with the host, then need only compare those.

use std::fmt;
use std::sync::Arc;

use rewarp_api::check::{Ranges, Touch};
use rewarp_schema::device::Operation;
use rewarp_schema::{EventIndex, OperationId, StreamId};

use crate::draft::{Place, Remark};

/// A buffer counts as covered if at most its size divided by this is left out.
const UNCOVERED_SHARE: u64 = 8;

/// What kind of operation has made a use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    Kernel,
    /// A launch that cannot be re-executed. The use is the bytes that it has changed.
    Boundary,
    /// A launch that cannot be re-executed. The use is a buffer that it was given and left unchanged, of which it is
    /// taken to have read some part.
    Recipient,
    Copy,
    /// A copy from pageable memory, which the runtime stages.
    Upload,
    Fill,
    Allocation,
    Free,
}

/// Memory that one copy, or one instruction of a kernel, read or wrote.
pub struct Use {
    pub place: Place,
    pub user: User,
    pub writes: bool,
    pub atomic: bool,
    pub bytes: Ranges,
}

/// A use, with the operation that made it.
pub struct OperationUse {
    pub used: Use,
    pub operation: OperationId,
    pub stream: StreamId,
    pub submitted: EventIndex,
}

impl Use {
    pub fn by(self, operation: &Operation) -> Arc<OperationUse> {
        Arc::new(OperationUse {
            used: self,
            operation: operation.id,
            stream: operation.stream,
            submitted: operation.submitted,
        })
    }

    /// Whether two uses that share `address` really touch the same bytes. A [`User::Recipient`] is only a guess, so
    /// it counts only if the other use covers nearly all of its buffer.
    pub fn meets(&self, other: &Use, address: u64) -> bool {
        match (self.user, other.user) {
            (User::Recipient, _) => other.nearly_covers(self, address),
            (_, User::Recipient) => self.nearly_covers(other, address),
            _ => true,
        }
    }

    /// Whether this use covers nearly all of the buffer of `guess` that holds `address`.
    fn nearly_covers(&self, guess: &Use, address: u64) -> bool {
        let Some(buffer) = guess.bytes.iter().find(|bytes| bytes.contains(&address)) else { return false };
        let runs: Vec<_> = self.bytes.within(buffer.clone()).collect();
        let covered = match (self.user, runs.first(), runs.last()) {
            // These have only one instruction's share of what a kernel wrote, or only what it changed.
            (User::Kernel | User::Boundary, Some(first), Some(last)) => last.end - first.start,
            _ => runs.iter().map(|run| run.end - run.start).sum(),
        };
        let size = buffer.end - buffer.start;
        covered >= size - size / UNCOVERED_SHARE
    }

    pub fn remark(&self) -> Remark {
        self.place.clone().remark(self.to_string())
    }
}

impl From<Touch> for Use {
    fn from(Touch { spot, writes, atomic, bytes }: Touch) -> Self {
        Use { place: Place::Device(spot), user: User::Kernel, writes, atomic, bytes }
    }
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = if self.writes { "write" } else { "read" };
        match self.user {
            User::Kernel => write!(f, "a kernel's {access}"),
            User::Boundary => write!(f, "a boundary-only launch's write"),
            User::Recipient => write!(f, "a boundary-only launch's likely read"),
            User::Copy | User::Upload => write!(f, "a copy's {access}"),
            User::Fill => write!(f, "a fill's {access}"),
            User::Allocation => write!(f, "the allocation"),
            User::Free => write!(f, "the free"),
        }
    }
}
