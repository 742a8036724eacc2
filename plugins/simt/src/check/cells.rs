//! What is remembered of each word of shared and global memory.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rewarp_api::PAGE_SIZE;
use rewarp_api::check::{Knowledge, Ranges, Touch};
use rewarp_schema::DeviceAddr;

use super::report::{Report, SiteId};

const WORDS: usize = PAGE_SIZE / 4;
/// A launch's first 128 MiB of global memory are followed, which takes 2 GiB.
const MAX_PAGES: usize = 1 << 15;

/// How an access relates to other threads' accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strength {
    #[default]
    Plain,
    /// Volatile, or an atomic load or store.
    Strong,
    /// An atomic update that threads may look at in passing, such as a maximum or an exchange.
    Update,
    /// An atomic sum or count.
    Tally,
    /// A plain write that sums have followed. It is kept among the reads, since it may still race with later sums.
    Start,
}

/// One thread's access to one word.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    step: u32,
    step_high: u16,
    /// Its index in the grid, less any multiple of 2^32.
    pub thread: u32,
    pub site: SiteId,
    /// One bit for each byte. 0 if there was no access.
    pub bytes: u8,
    pub strength: Strength,
}

impl Stamp {
    pub fn new(step: u64, site: SiteId, strength: Strength) -> Stamp {
        Stamp { step: step as u32, step_high: (step >> 32) as u16, thread: 0, site, bytes: 0, strength }
    }

    #[inline(always)]
    pub fn step(self) -> u64 {
        u64::from(self.step_high) << 32 | u64::from(self.step)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub write: Stamp,
    /// The last read, and an earlier one by another thread.
    pub reads: [Stamp; 2],
    /// What the last write stored, and that value's tag.
    pub value: u32,
    pub tag: u32,
    /// One bit for each byte: those that have ever been written, and those that this launch wrote and read.
    pub defined: u8,
    pub written: u8,
    pub read: u8,
    /// The bytes that this launch has stored so far, and those that it loaded before that.
    pub stored: u8,
    pub inherited: u8,
    /// Whether the last write published what came before it.
    pub released: bool,
}

/// Global memory, for one launch.
pub struct Global<'a> {
    pub known: &'a mut Knowledge,
    numbers: HashMap<u64, usize>,
    pages: Vec<Box<[Cell]>>,
    /// The pages last used, by the low bits of their numbers.
    recent: [(u64, usize); 64],
    pub overflowed: bool,
}

impl<'a> Global<'a> {
    pub fn new(known: &'a mut Knowledge) -> Self {
        Global {
            known,
            numbers: HashMap::new(),
            pages: Vec::new(),
            recent: [(u64::MAX, 0); 64],
            overflowed: false,
        }
    }

    #[inline(always)]
    pub fn cell(&mut self, address: u64) -> Option<&mut Cell> {
        let number = address / PAGE_SIZE as u64;
        let slot = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        if self.recent[slot].0 != number {
            self.recent[slot] = (number, self.page(number)?);
        }
        Some(&mut self.pages[self.recent[slot].1][address as usize % PAGE_SIZE / 4])
    }

    /// The cell, after noting that these of its bytes are loaded.
    #[inline]
    pub fn loaded(&mut self, address: u64, bytes: u8) -> Option<&mut Cell> {
        let cell = self.cell(address)?;
        cell.inherited |= bytes & !cell.stored;
        Some(cell)
    }

    #[inline(never)]
    fn page(&mut self, number: u64) -> Option<usize> {
        if let Some(&index) = self.numbers.get(&number) {
            return Some(index);
        }
        if self.pages.len() == MAX_PAGES {
            self.overflowed = true;
            return None;
        }
        let (start, end) = (number * PAGE_SIZE as u64, (number + 1) * PAGE_SIZE as u64);
        let is_whole = self.known.written.within(start..end).next() == Some(start..end);
        let mut cells = vec![Cell { defined: if is_whole { 0xf } else { 0 }, ..Cell::default() }; WORDS];
        for part in self.known.written.within(start..end).filter(|_| !is_whole) {
            for word in part.start / 4..part.end.div_ceil(4) {
                cells[word as usize % WORDS].defined |=
                    byte_mask(part.start.saturating_sub(4 * word)..(part.end - 4 * word).min(4));
            }
        }
        self.numbers.insert(number, self.pages.len());
        self.pages.push(cells.into());
        Some(self.pages.len() - 1)
    }

    /// Adds the launch's writes to what is known. Says what each instruction touched, and whose earlier values were used.
    pub fn finish(self, report: &Report) -> (Vec<Touch>, Ranges) {
        let (mut touches, mut inherited) = (BTreeMap::<(SiteId, bool), Touch>::new(), Ranges::default());
        let mut flush = |stamp: Stamp, writes: bool, range: Range<u64>| {
            let spot = || report.spot(stamp.site, stamp.step(), stamp.thread.into());
            let new = || Touch {
                spot: spot(),
                writes,
                atomic: stamp.strength != Strength::Plain,
                bytes: Default::default(),
            };
            touches.entry((stamp.site, writes)).or_insert_with(new).bytes.insert(range);
        };
        for (number, index) in self.numbers.into_iter().collect::<BTreeMap<_, _>>() {
            let (cells, start) = (&self.pages[index], number * PAGE_SIZE as u64);
            runs(cells, start, |it| (it.read, it.reads[0].site), |it, run| flush(it.reads[0], false, run));
            runs(cells, start, |it| (it.written, it.write.site), |it, run| flush(it.write, true, run));
            runs(cells, start, |it| (it.inherited, 0), |_, run| inherited.insert(run));
        }
        let written = touches.values().filter(|touch| touch.writes).flat_map(|touch| touch.bytes.iter());
        written.for_each(|range| self.known.written.insert(range));
        (touches.into_values().collect(), inherited)
    }

    pub fn forget_infinity(&mut self, address: u64) {
        if !self.known.infinities.is_empty() {
            self.known.infinities.remove(&DeviceAddr(address));
        }
    }
}

/// Calls `each` with every run of the bytes that `marks` gives for one site, and with the run's first cell.
#[inline(always)]
fn runs(
    cells: &[Cell],
    start: u64,
    marks: impl Fn(&Cell) -> (u8, SiteId),
    mut each: impl FnMut(&Cell, Range<u64>),
) {
    let mut word = start;
    for group in cells.chunk_by(|a, b| marks(a) == marks(b)) {
        let (bytes, end) = (marks(&group[0]).0, word + 4 * group.len() as u64);
        match bytes {
            0 => {}
            0xf => each(&group[0], word..end),
            _ => {
                (word..end).filter(|at| bytes >> (at % 4) & 1 != 0).for_each(|at| each(&group[0], at..at + 1))
            }
        }
        word = end;
    }
}

pub fn byte_mask(bytes: Range<u64>) -> u8 {
    ((1_u32 << bytes.end) - (1 << bytes.start)) as u8
}

/// The words of an access, each with its address and the bytes of it that are accessed.
#[inline]
pub fn words(address: u64, size: u32) -> impl Iterator<Item = (u64, u8)> {
    let end = address + u64::from(size);
    let bytes = move |word: u64| byte_mask(address.saturating_sub(word)..(end - word).min(4));
    (address / 4..end.div_ceil(4)).map(move |index| (4 * index, bytes(4 * index)))
}
