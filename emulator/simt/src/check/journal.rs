//! A page of global memory in which no thread has met another's write, as a list of its accesses.
//!
//! Most pages stay like that, and a warp's access is then one entry where it would change 32 cells.

use std::ops::Range;

use super::cells::{Cell, SiteId, Stamp, WHOLE_WORD, WORDS};

/// A page with more entries is better kept as cells.
const MAX_RUNS: usize = 256;

/// The first of a word's flags: all its bytes have a value.
const DEFINED: u8 = 1;
/// This launch has read the word. The next flag says that it has written it.
const READ: u8 = 2;
const WRITTEN: u8 = 4;
/// It was read before this launch wrote it.
const INHERITED: u8 = 8;
/// Several threads may have read it. Otherwise all its accesses are one thread's.
const COMMON: u8 = 16;

/// Where neighbouring lanes' words lie in a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub start: u16,
    pub lanes: u8,
    /// How many words each lane has, and how far they are from the last lane's: as many, or 0.
    pub words: u8,
    pub stride: u8,
}

impl Shape {
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        let start = usize::from(self.start);
        start..start + usize::from(self.lanes - 1) * usize::from(self.stride) + usize::from(self.words)
    }

    #[inline(always)]
    pub fn of_lane(self, lane: u8) -> Range<usize> {
        let start = usize::from(self.start) + usize::from(lane) * usize::from(self.stride);
        start..start + usize::from(self.words)
    }

    /// The last lane that accesses a word of the range.
    fn last_lane_at(self, word: usize) -> u8 {
        match self.stride {
            0 => self.lanes - 1,
            stride => ((word - usize::from(self.start)) / usize::from(stride)) as u8,
        }
    }
}

/// Plain accesses of whole words, by neighbouring lanes in one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The stamp of the first lane.
    pub stamp: Stamp,
    pub shape: Shape,
    pub writes: bool,
    /// See [`Cell::released`].
    pub released: bool,
    /// The first thread of the block.
    pub block_start: u32,
    /// When the warp last passed a barrier.
    pub passed: u64,
}

impl Run {
    fn stamp_of(&self, lane: u8) -> Stamp {
        self.stamp.moved_by(lane.into())
    }
}

pub struct Journal {
    runs: Vec<Run>,
    flags: [u8; WORDS],
    /// What each word's last write stored. Empty until there is one.
    values: Vec<u32>,
}

impl Journal {
    /// An empty journal. `defined` gives the ranges of words that were written before the launch.
    pub fn new(defined: impl Iterator<Item = Range<usize>>) -> Journal {
        let mut flags = [0; WORDS];
        for words in defined {
            flags[words].fill(DEFINED);
        }
        Journal { runs: Vec::new(), flags, values: Vec::new() }
    }

    /// Adds a run that needs no check. False for any other, which then changes nothing.
    #[inline(always)]
    pub fn add(&mut self, run: Run) -> bool {
        let words = run.shape.range();
        if self.runs.len() == MAX_RUNS {
            return false;
        }
        let Some(flags) = self.flags.get_mut(words) else { return false };
        let in_any = flags.iter().fold(0, |any, it| any | it);
        let in_all = flags.iter().fold(u8::MAX, |all, it| all & it);
        let lanes_share_words = run.shape.stride == 0;
        if run.writes {
            let is_untouched = in_any & (READ | WRITTEN) == 0;
            if lanes_share_words || in_any & COMMON != 0 || !(is_untouched || repeats_last(&self.runs, run)) {
                return false;
            }
            flags.iter_mut().for_each(|it| *it |= WRITTEN | DEFINED);
        } else if in_all & DEFINED == 0 {
            return false;
        } else if in_any & WRITTEN == 0 {
            let common = |it: u8| if it & READ != 0 || lanes_share_words { COMMON } else { 0 };
            flags.iter_mut().for_each(|it| *it |= READ | INHERITED | common(*it));
        } else if !lanes_share_words && repeats_last(&self.runs, run) {
            flags.iter_mut().for_each(|it| *it |= READ);
        } else {
            return false;
        }
        self.runs.push(run);
        true
    }

    /// Where to put what the run just added has stored.
    #[inline(always)]
    pub fn values(&mut self, shape: Shape) -> &mut [u32] {
        self.values.resize(WORDS, 0);
        &mut self.values[shape.range()]
    }

    /// Makes the same accesses in the cells of an untouched page.
    pub fn replay(&self, cells: &mut [Cell], block_threads: u32) {
        for run in &self.runs {
            for lane in 0..run.shape.lanes {
                let stamp = run.stamp_of(lane);
                let is_unordered = |read: Stamp| {
                    let is_of_block = read.thread.wrapping_sub(run.block_start) < block_threads;
                    read.bytes != 0 && !(is_of_block && read.step() < run.passed)
                };
                for word in run.shape.of_lane(lane) {
                    let cell = &mut cells[word];
                    if run.writes {
                        cell.enter_plain_write(stamp, self.values[word], run.released);
                    } else {
                        cell.enter_load(WHOLE_WORD);
                        cell.enter_read(stamp, is_unordered);
                    }
                }
            }
        }
    }

    /// Gives each range of words that one instruction was the last to write, or to read, with its first word's stamp.
    pub fn last_accesses(&self, writes: bool, mut each: impl FnMut(Stamp, Range<usize>)) {
        let runs = || self.runs.iter().filter(|run| run.writes == writes);
        if runs().next().is_none() {
            return;
        }
        const UNTOUCHED: SiteId = SiteId::MAX;
        let mut sites = [UNTOUCHED; WORDS];
        for run in runs() {
            sites[run.shape.range()].fill(run.stamp.site);
        }
        for (site, words) in groups(&sites).filter(|(site, _)| *site != UNTOUCHED) {
            let is_last = |run: &&Run| run.stamp.site == site && run.shape.range().contains(&words.start);
            if let Some(run) = runs().rfind(is_last) {
                each(run.stamp_of(run.shape.last_lane_at(words.start)), words);
            }
        }
    }

    pub fn inherited(&self, each: impl FnMut(Range<usize>)) {
        let marks = self.flags.map(|it| it & INHERITED);
        groups(&marks).filter(|(mark, _)| *mark != 0).map(|(_, words)| words).for_each(each);
    }
}

/// Whether the last run to touch any of a run's words had the same threads at the same words.
#[inline(always)]
fn repeats_last(runs: &[Run], run: Run) -> bool {
    let words = run.shape.range();
    let overlaps = |other: Range<usize>| other.start < words.end && words.start < other.end;
    let last = runs.iter().rfind(|it| overlaps(it.shape.range()));
    last.is_some_and(|it| it.shape == run.shape && it.stamp.thread == run.stamp.thread)
}

/// Cuts `all` into runs of equal values, and gives each value with its range.
fn groups<T: Copy + Eq>(all: &[T; WORDS]) -> impl Iterator<Item = (T, Range<usize>)> {
    // Most pages have only one value. Without an early exit, this test takes a few vector instructions.
    let is_uniform = all.iter().fold(true, |same, it| same & (*it == all[0]));
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let value = *all.get(start)?;
        end += if is_uniform { WORDS } else { all[start..].iter().take_while(|it| **it == value).count() };
        Some((value, start..end))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::cells::Strength;
    use super::*;

    fn run() -> impl Strategy<Value = Run> {
        let place = (0..12_u16, 1..4_u8, 1..3_u8, prop::bool::weighted(0.8));
        (place, 0..2_u32, any::<bool>(), 0..3_u32).prop_map(
            |((start, lanes, words, spread), thread, writes, site)| {
                let stamp = Stamp::new(0, thread, site, Strength::Plain);
                let shape = Shape { start, lanes, words, stride: if spread { words } else { 0 } };
                Run { stamp, shape, writes, released: false, block_start: 0, passed: 0 }
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        /// Each word's list of accesses is the oracle.
        #[test]
        fn a_journal_takes_no_race_and_forgets_nothing(runs in prop::collection::vec(run(), 1..24)) {
            let mut journal = Journal::new(std::iter::once(0..14));
            let mut lists = vec![Vec::<(u32, SiteId, bool)>::new(); 20];
            for run in runs.into_iter().filter(|&run| journal.add(run)) {
                for lane in 0..run.shape.lanes {
                    let access = (run.stamp_of(lane).thread, run.stamp.site, run.writes);
                    run.shape.of_lane(lane).for_each(|word| lists[word].push(access));
                }
            }
            let mut last = [[None; 20]; 2];
            let mut inherited = [false; 20];
            for (writes, sites) in [false, true].into_iter().zip(&mut last) {
                journal.last_accesses(writes, |stamp, words| sites[words].fill(Some(stamp.site)));
            }
            journal.inherited(|words| inherited[words].fill(true));
            for (word, list) in lists.iter().enumerate() {
                prop_assert!(list.iter().all(|it| !it.2) || list.iter().all(|it| it.0 == list[0].0));
                prop_assert_eq!(inherited[word], list.first().is_some_and(|it| !it.2));
                prop_assert!(word < 14 || !inherited[word]);
                for writes in [false, true] {
                    let site = list.iter().rfind(|it| it.2 == writes).map(|it| it.1);
                    prop_assert_eq!(last[usize::from(writes)][word], site);
                }
            }
        }
    }
}
