//! What has come of comparing recomputed memory with the records that hold a part of the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Verdicts {
    compared: BTreeSet<usize>,
    differences: BTreeMap<usize, String>,
}

impl Verdicts {
    /// A difference stands, even if another try agrees: states that came of it may still be in use.
    pub fn note(&mut self, record: usize, difference: Option<String>) {
        self.compared.insert(record);
        if let Some(detail) = difference {
            self.differences.entry(record).or_insert(detail);
        }
    }

    pub fn covers(&self, record: usize) -> bool {
        self.compared.contains(&record)
    }

    pub fn first_from(&self, record: usize) -> Option<usize> {
        self.compared.range(record..).next().copied()
    }

    pub fn first_difference(&self, records: Range<usize>) -> Option<String> {
        self.differences.range(records).next().map(|(_, detail)| detail.clone())
    }
}
