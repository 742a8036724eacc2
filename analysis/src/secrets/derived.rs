//! Finds what a program has made of a secret, such as its base 64.
//!
//! The program may send that through a pipe or a file, and the trace then holds it where it was read back. No search for
//! the secret finds it. But where two replays send different bytes, one with the secret and one without, those bytes
//! come from the secret. Samples of them are looked for in the trace.

use std::collections::BTreeSet;

use rewarp_schema::{Error, Trace};

use super::locate::locate;
use super::secret::{Secret, Source, Value};

/// Bytes as many as these are not found again by chance.
const SAMPLE_BYTES: usize = 12;
/// A send that is shorter than this could be found anywhere.
const SHORTEST_SAMPLE: usize = 6;
const SAMPLES_OF_ONE_SEND: usize = 16;
const SAMPLE_LIMIT: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Samples(BTreeSet<Value>);

impl Samples {
    /// Takes samples of `original` where it differs from `other`. `original` is what one syscall sent, with the secrets
    /// themselves overwritten. `other` is what it sent in the run without them.
    pub fn add(&mut self, original: &[u8], other: &[u8]) {
        if original.len() < SHORTEST_SAMPLE || original == other {
            return;
        }
        let len = SAMPLE_BYTES.min(original.len());
        let mut from = 0;
        for _ in 0..SAMPLES_OF_ONE_SEND {
            let differs = |&at: &usize| other.get(at) != Some(&original[at]);
            let Some(first) = (from..original.len()).find(differs) else { return };
            let start = first.min(original.len() - len);
            from = start + len;
            if self.0.len() < SAMPLE_LIMIT {
                self.0.insert(Value { context: Vec::new(), bytes: original[start..from].to_vec() });
            }
        }
    }

    pub fn are_in(self, trace: &Trace) -> Result<bool, Error> {
        if self.0.is_empty() {
            return Ok(false);
        }
        let derived = Secret { source: Source::Variable, label: String::new(), values: self.0 };
        Ok(locate(trace, &[derived])?.iter().any(|found| found.is_used || !found.places.is_empty()))
    }
}
