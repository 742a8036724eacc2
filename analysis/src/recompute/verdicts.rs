//! Remembers, for each record that holds some of the real memory, whether recomputed memory agreed with it.
//!
//! The runner notes a verdict whenever it passes such a record, and `agreement.rs` reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Verdicts {
    compared: BTreeSet<usize>,
    differences: BTreeMap<usize, String>,
}

impl Verdicts {
    /// Notes one comparison. A difference is kept even if a later try agrees, since states from the first may still
    /// be in use.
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
