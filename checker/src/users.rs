//! An index from memory to the chains that have used it, which keeps the search for races between streams fast.
//!
//! A chain is a sequence of operations that run in order (see `order.rs`). A new operation is compared only with the
//! chains that this index names. It may name too many, but never too few.

use std::collections::BTreeSet;
use std::ops::Range;

use rangemap::RangeMap;

use crate::order::Chain;
use crate::uses::Use;

/// Memory that more chains than this have used counts as used by any chain.
const MAX_LISTED: usize = 8;

#[derive(Clone, PartialEq, Eq)]
enum Chains {
    Listed(Vec<Chain>),
    Any,
}

#[derive(Default)]
pub struct Users {
    readers: RangeMap<u64, Chains>,
    writers: RangeMap<u64, Chains>,
}

/// The range from a use's first byte to its last, gaps included.
fn extent(used: &Use) -> Option<Range<u64>> {
    let mut ranges = used.bytes.iter();
    let first = ranges.next()?;
    Some(first.start..ranges.last().map_or(first.end, |it| it.end))
}

impl Users {
    /// Notes that `chain` has made a use. Chains for which `is_open` is false are dropped from the entries that
    /// change.
    pub fn add(&mut self, chain: Chain, used: &Use, is_open: impl Fn(Chain) -> bool) {
        let Some(bytes) = extent(used) else { return };
        let map = if used.writes { &mut self.writers } else { &mut self.readers };
        let mut changes: Vec<_> = map.gaps(&bytes).map(|gap| (gap, Chains::Listed(vec![chain]))).collect();
        for (part, chains) in map.overlapping(&bytes) {
            if let Chains::Listed(listed) = chains
                && !listed.contains(&chain)
            {
                let listed: Vec<_> =
                    listed.iter().copied().filter(|&it| is_open(it)).chain([chain]).collect();
                let chains = if listed.len() > MAX_LISTED { Chains::Any } else { Chains::Listed(listed) };
                changes.push((part.start.max(bytes.start)..part.end.min(bytes.end), chains));
            }
        }
        map.extend(changes);
    }

    /// The chains whose uses may conflict with these. `None` means that any chain may.
    pub fn rivals<'a>(&self, uses: impl Iterator<Item = &'a Use>) -> Option<BTreeSet<Chain>> {
        let mut rivals = BTreeSet::new();
        for used in uses {
            let Some(bytes) = extent(used) else { continue };
            let readers = if used.writes { Some(self.readers.overlapping(&bytes)) } else { None };
            for (_, chains) in self.writers.overlapping(&bytes).chain(readers.into_iter().flatten()) {
                let Chains::Listed(listed) = chains else { return None };
                rivals.extend(listed);
            }
        }
        Some(rivals)
    }
}
