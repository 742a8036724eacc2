//! Pairs the launches of two runs, either of which may have some that the other lacks.
//!
//! It works like a diff of two texts, with each launch as a line. The result lists both runs in order, and a launch
//! with no partner stands alone.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

use crate::LaunchRecord;

/// After a mismatch, each place to go on from is scored by how many launches match from there, up to this many, less
/// the launches that it skips.
const LOOKAHEAD: usize = 8;

/// The index of a launch in each run, or `None` where that run lacks it.
pub(super) type Pair = [Option<usize>; 2];

/// Launches match by kernel and shape, then among the rest by kernel, and then by order.
pub(super) fn pair(runs: [&[&LaunchRecord]; 2]) -> Vec<Pair> {
    let shapes = runs.map(|run| run.iter().map(|launch| shape(launch)).collect::<Vec<_>>());
    let names = runs.map(|run| run.iter().map(|launch| &*launch.name).collect::<Vec<_>>());
    let mut pairs = Vec::new();
    align(&shapes, runs.map(|run| 0..run.len()), &mut pairs, &|rest, pairs| {
        align(&names, rest, pairs, &in_order);
    });
    pairs
}

pub(super) fn shape(record: &LaunchRecord) -> impl Eq + Hash {
    let launch = &record.launch;
    let sizes = [launch.grid, launch.block].map(|size| [size.x, size.y, size.z]);
    (&*record.name, sizes, launch.dynamic_shared_bytes)
}

fn in_order([mut left, mut right]: [Range<usize>; 2], pairs: &mut Vec<Pair>) {
    while !left.is_empty() || !right.is_empty() {
        pairs.push([left.next(), right.next()]);
    }
}

/// Pairs the launches that lie between matches.
type Fallback<'a> = &'a dyn Fn([Range<usize>; 2], &mut Vec<Pair>);

/// Pairs the launches in `ranges` whose keys match, and leaves those between matches to `between`. Runs repeat
/// themselves, so the nearest match is taken, and not the one that leaves the fewest unpaired at the end.
fn align<K: Eq + Hash>(
    keys: &[Vec<K>; 2],
    ranges: [Range<usize>; 2],
    pairs: &mut Vec<Pair>,
    between: Fallback,
) {
    let [mut left, mut right] = ranges;
    let mut places = HashMap::<&K, Vec<usize>>::new();
    for place in right.clone() {
        places.entry(&keys[1][place]).or_default().push(place);
    }
    while let Some([one, other]) = next_match(keys, &places, &left, &right) {
        if one > left.start || other > right.start {
            between([left.start..one, right.start..other], pairs);
        }
        pairs.push([Some(one), Some(other)]);
        left.start = one + 1;
        right.start = other + 1;
    }
    between([left, right], pairs);
}

/// The best next pair of launches with equal keys. `places` lists where each key occurs in the right run.
fn next_match<K: Eq + Hash>(
    keys: &[Vec<K>; 2],
    places: &HashMap<&K, Vec<usize>>,
    left: &Range<usize>,
    right: &Range<usize>,
) -> Option<[usize; 2]> {
    let mut best = None;
    let mut least_cost = usize::MAX;
    for one in left.clone() {
        if one - left.start >= least_cost {
            break;
        }
        let others = places.get(&keys[0][one]).map_or(&[][..], Vec::as_slice);
        for &other in others[others.partition_point(|&place| place < right.start)..].iter().take(LOOKAHEAD) {
            let skipped = one - left.start + other - right.start;
            if skipped == 0 {
                return Some([one, other]);
            }
            let onward = keys[0][one..left.end].iter().zip(&keys[1][other..right.end]).take(LOOKAHEAD);
            let cost = skipped + LOOKAHEAD - onward.take_while(|(one, other)| one == other).count();
            if cost < least_cost {
                least_cost = cost;
                best = Some([one, other]);
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run with a dash where it lacks a launch.
    fn aligned(runs: [&str; 2]) -> [String; 2] {
        let keys = runs.map(|run| run.chars().collect::<Vec<_>>());
        let mut pairs = Vec::new();
        align(&keys, runs.map(|run| 0..run.len()), &mut pairs, &in_order);
        [0, 1].map(|run| pairs.iter().map(|pair| pair[run].map_or('-', |place| keys[run][place])).collect())
    }

    #[test]
    fn extra_launches_are_left_unpaired() {
        for wanted in [
            ["-abc", "xabc"],
            ["a-bcabc", "acbcabc"],
            ["ab-ab-ab", "abxabxab"],
            ["abcabcabcabc", "abca-c------"],
            ["a-bcabc------", "axbcabcabcabc"],
            ["axc", "ayc"],
            ["--", "ab"],
        ] {
            let runs = wanted.map(|run| run.replace('-', ""));
            assert_eq!(aligned([&runs[0], &runs[1]]), wanted);
        }
    }
}
