//! Decides which differences count where a buffer has several partners in the other run.
//!
//! An old pointer in an argument's unused bytes pairs two buffers that have nothing to do with each other. So does
//! working in place in only one run. Such a *mismatch* is known by this: each of its buffers that the launch uses is
//! also in another pair, which agrees or is used in both runs.

use rewarp_api::Allocation;

use super::Differences;
use super::memory::EXAMPLES;

/// A buffer of each run, and how the two differ.
pub(super) struct Compared {
    pub buffers: [Allocation; 2],
    pub found: Differences,
}

/// Whether the launch of a run, 0 or 1, uses a buffer in the way that is being compared.
type IsUsed<'a> = &'a dyn Fn(usize, Allocation) -> bool;

/// Sums the differences of the pairs that are no mismatch.
pub(super) fn without_mismatches(mut all: Vec<Compared>, is_used: IsUsed<'_>) -> Differences {
    // A pair that has been dropped must not excuse another.
    for index in (0..all.len()).rev() {
        if all[index].found.count > 0 && is_mismatch(&all, index, is_used) {
            all.remove(index);
        }
    }
    let mut sum = Differences::default();
    for Compared { found, .. } in all {
        sum.count += found.count;
        sum.elements.extend(found.elements);
        sum.elements.truncate(EXAMPLES);
    }
    sum
}

fn is_mismatch(all: &[Compared], index: usize, is_used: IsUsed<'_>) -> bool {
    let is_sound =
        |pair: &Compared| pair.found.count == 0 || (0..2).all(|run| is_used(run, pair.buffers[run]));
    (0..2).all(|run| {
        let buffer = all[index].buffers[run];
        // An old pointer may mean an old tensor, within which the present one lies.
        let is_within = |other: &Compared| buffer.holds(other.buffers[run].start, other.buffers[run].size);
        let mut others = all[..index].iter().chain(&all[index + 1..]);
        others.any(|other| is_within(other) && is_sound(other)) || !is_used(run, buffer)
    })
}
