//! Sets of addresses or of threads.

use std::collections::BTreeMap;
use std::ops::Range;

/// A set of numbers, as runs that neither overlap nor touch. The map leads from each run's start to its end.
///
/// The checks mostly add a number just past a run. That grows the run in place, where `rangemap` would replace it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, mut new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        while let Some((&start, end)) = self.0.range_mut(..=new.end).next_back()
            && *end >= new.start
        {
            new.end = new.end.max(*end);
            if start <= new.start {
                *end = new.end;
                return;
            }
            self.0.remove(&start);
        }
        self.0.insert(new.start, new.end);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..range.end).next_back()
            && end > range.start
        {
            self.0.remove(&start);
            if start < range.start {
                self.0.insert(start, range.start);
            }
            if range.end < end {
                self.0.insert(range.end, end);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + ExactSizeIterator {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// The parts that lie in `range`, last first.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let runs = self.0.range(..range.end).rev();
        let parts = runs.map(move |(&start, &end)| start.max(range.start)..end.min(range.end));
        parts.take_while(|part| !part.is_empty())
    }

    /// Whether it holds all of a range that is not empty.
    pub fn covers(&self, range: Range<u64>) -> bool {
        self.within(range.clone()).next() == Some(range)
    }

    /// The least number that both sets hold.
    pub fn first_common(&self, other: &Ranges) -> Option<u64> {
        if self.0.len() > other.0.len() {
            return other.first_common(self);
        }
        let part = self.iter().find_map(|range| other.within(range).last())?;
        Some(part.start)
    }

    pub fn count(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}

impl Extend<Range<u64>> for Ranges {
    fn extend<T: IntoIterator<Item = Range<u64>>>(&mut self, ranges: T) {
        for range in ranges {
            self.insert(range);
        }
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut all = Ranges::default();
        all.extend(ranges);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_a_set_of_bits() {
        let as_bits = |range: Range<u64>| range.fold(0_u128, |all, bit| all | 1 << bit);
        let mut ranges = Ranges::default();
        let mut bits = 0_u128;
        let mut seed = 1_u64;
        for _ in 0..5000 {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            let start = (seed >> 57).min(110);
            let range = start..start + (seed >> 40) % 10;
            let mask = as_bits(range.clone());
            assert_eq!(ranges.within(range.clone()).map(as_bits).sum::<u128>(), bits & mask);
            if seed >> 30 & 1 == 0 {
                bits |= mask;
                ranges.insert(range);
            } else {
                bits &= !mask;
                ranges.remove(range);
            }
            assert_eq!(ranges.iter().map(as_bits).sum::<u128>(), bits);
            let run_starts = bits & !(bits << 1);
            assert_eq!(ranges.iter().len() as u32, run_starts.count_ones());
        }
    }
}
