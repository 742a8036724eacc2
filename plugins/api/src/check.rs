//! What a checked re-execution of one launch finds, and what it carries on to the next.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_schema::{CodeAddr, DeviceAddr, LaunchIndex, Step};

use crate::isa::{LaneId, Stop};

macro_rules! kinds {
    ($($variant:ident = $name:literal,)*) => {
        /// A kind of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($variant),* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Kind::$variant => $name),* }
            }
        }
    };
}

kinds! {
    OutOfBounds = "out-of-bounds",
    UseAfterFree = "use-after-free",
    Misaligned = "misaligned",
    HostPointer = "host-pointer",
    Uninitialized = "uninitialized",
    SharedRace = "shared-race",
    GlobalRace = "global-race",
    StreamRace = "stream-race",
    HostRace = "host-race",
    BarrierDivergence = "barrier-divergence",
    Nan = "nan",
    Assert = "assert",
    Hang = "hang",
    ApiError = "api-error",
}

/// One thread's execution of one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    pub launch: LaunchIndex,
    pub step: Step,
    pub lane: LaneId,
    /// The instruction, then each call that led to it.
    pub stack: Vec<CodeAddr>,
}

/// One mistake in a launch, however many threads made it.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub kind: Kind,
    pub message: String,
    /// Where it first showed, then what else takes part, each with a few words on what happened there.
    pub spots: Vec<(Spot, String)>,
    /// The first address at fault.
    pub address: Option<DeviceAddr>,
    /// The pointer that the address was computed from, where that is known.
    pub base: Option<DeviceAddr>,
    /// It is a race between lanes of one wave, unless the source has a barrier for them that leaves no instruction.
    pub in_lockstep: bool,
    /// Threads by their index in the grid.
    pub threads: Ranges,
}

/// Global memory that one instruction read or wrote.
#[derive(Clone, Debug)]
pub struct Touch {
    pub spot: Spot,
    pub writes: bool,
    pub atomic: bool,
    pub bytes: Ranges,
}

/// What is known of global memory between launches.
#[derive(Default)]
pub struct Knowledge {
    pub written: Ranges,
    /// Where the infinity at an address was made.
    pub infinities: BTreeMap<DeviceAddr, Spot>,
}

impl Knowledge {
    /// The infinities that begin in these bytes.
    pub fn infinities_in(&self, bytes: Range<u64>) -> impl Iterator<Item = (&DeviceAddr, &Spot)> {
        self.infinities.range(DeviceAddr(bytes.start)..DeviceAddr(bytes.end.max(bytes.start)))
    }
}

pub struct Request<'a> {
    pub launch: LaunchIndex,
    /// Where to stop, if the launch has not ended by then.
    pub until: Option<Step>,
    pub known: &'a mut Knowledge,
}

/// What launches did, in numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The warp instructions that ran without some of the warp's live threads.
    pub divergent: u64,
    /// Bytes of global memory, summed over all threads' accesses.
    pub loaded: u64,
    pub stored: u64,
}

pub struct Checked {
    pub counts: Counts,
    pub stop: Stop,
    pub mistakes: Vec<Mistake>,
    pub touches: Vec<Touch>,
    /// The global memory whose earlier contents it used.
    pub inherited: Ranges,
    /// Whether it touched more global memory than can be followed.
    pub partial: bool,
}

/// A set of numbers, as runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&from, to)) = self.0.range_mut(..=end).next_back().filter(|(_, to)| **to >= start) {
            if from <= start {
                *to = end.max(*to);
                return;
            }
            (start, end) = (start.min(from), end.max(*to));
            self.0.remove(&from);
        }
        self.0.insert(start, end);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        let overlapping = self.0.range(..range.end).rev().take_while(|(_, end)| **end > range.start);
        for (start, end) in overlapping.map(|(&start, &end)| (start, end)).collect::<Vec<_>>() {
            self.0.remove(&start);
            self.0.extend(
                [(start, range.start), (range.end, end)].into_iter().filter(|(start, end)| start < end),
            );
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + ExactSizeIterator {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// The parts that lie in `range`, last first.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let parts = self
            .0
            .range(..range.end)
            .rev()
            .map(move |(&start, &end)| start.max(range.start)..end.min(range.end));
        parts.take_while(|part| !part.is_empty())
    }

    /// The least number that both sets hold.
    pub fn first_common(&self, other: &Ranges) -> Option<u64> {
        let (few, many) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        few.iter().find_map(|range| many.within(range).last()).map(|part| part.start)
    }

    pub fn count(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_a_set_of_bits() {
        let (mut ranges, mut bits, mut seed) = (Ranges::default(), 0_u128, 1_u64);
        for _ in 0..5000 {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            let range = (seed >> 57).min(110)..(seed >> 57).min(110) + (seed >> 40) % 9 + 1;
            let mask = range.clone().fold(0, |all, bit| all | 1_u128 << bit);
            let inside: u64 = ranges.within(range.clone()).map(|part| part.end - part.start).sum();
            assert_eq!(inside, u64::from((bits & mask).count_ones()));
            bits = if seed >> 30 & 1 == 0 { bits | mask } else { bits & !mask };
            if seed >> 30 & 1 == 0 {
                ranges.insert(range)
            } else {
                ranges.remove(range)
            }
            assert_eq!(ranges.iter().flatten().fold(0, |all, bit| all | 1 << bit), bits);
            assert_eq!(ranges.iter().len() as u32, (bits & !(bits << 1)).count_ones());
        }
    }
}
