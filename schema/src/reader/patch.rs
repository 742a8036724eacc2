//! Changes that a reader lays over a trace, whose file stays as it is.
//!
//! `rewarp pack` overwrites secrets in this way, and can so try a replay before it writes anything.

use std::collections::BTreeMap;

use crate::{EventIndex, Header, HostEvent, Outcome, StoreOffset};

/// What [`crate::Trace::patched`] gives in place of the file's own contents.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    pub header: Option<Header>,
    pub outcome: Option<Outcome>,
    pub events: BTreeMap<EventIndex, HostEvent>,
    /// Bytes of the chunk store. Each changes in every blob that holds it.
    pub stored: BTreeMap<StoreOffset, u8>,
}

impl Patch {
    /// Patches `bytes`, which were read from the chunk store at `start`.
    pub(super) fn apply(&self, start: u64, bytes: &mut [u8]) {
        let end = start.saturating_add(bytes.len() as u64);
        for (offset, &byte) in self.stored.range(StoreOffset(start)..StoreOffset(end)) {
            bytes[(offset.0 - start) as usize] = byte;
        }
    }
}
