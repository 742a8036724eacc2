//! What is remembered of global memory during one launch, a page at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_api::PAGE_SIZE;
use rewarp_api::check::{Knowledge, Ranges, Touch};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use super::cells::{Cell, Stamp, Strength, WORDS, byte_mask};
use super::journal::Journal;
use super::report::{Report, SiteId};

/// The memory that one launch's pages may take. It is enough for 128 MiB as cells, or 512 MiB as journals.
const ROOM: usize = 2 << 30;
const CELLS_BYTES: usize = WORDS * size_of::<Cell>();
const JOURNAL_BYTES: usize = CELLS_BYTES / 4;

enum Page {
    Journal(Box<Journal>),
    Cells(Box<[Cell]>),
}

pub struct Global<'a> {
    pub known: &'a mut Knowledge,
    block_threads: u32,
    numbers: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    /// The pages last used, by a hash of their numbers.
    recent: [(u64, usize); 64],
    room: usize,
    pub overflowed: bool,
}

impl<'a> Global<'a> {
    pub fn new(known: &'a mut Knowledge, block_threads: u32) -> Self {
        Global {
            known,
            block_threads,
            numbers: FxHashMap::default(),
            pages: Vec::new(),
            recent: [(u64::MAX, 0); 64],
            room: ROOM,
            overflowed: false,
        }
    }

    #[inline(always)]
    fn index(&mut self, address: u64) -> Option<usize> {
        let number = address / PAGE_SIZE as u64;
        let slot = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        if self.recent[slot].0 != number {
            self.recent[slot] = (number, self.find(number)?);
        }
        Some(self.recent[slot].1)
    }

    /// The page's journal, unless it has cells.
    #[inline(always)]
    pub fn journal(&mut self, address: u64) -> Option<&mut Journal> {
        let index = self.index(address)?;
        if let Page::Journal(journal) = &mut self.pages[index] { Some(journal) } else { None }
    }

    /// The page's cells, which take the place of its journal.
    #[inline(always)]
    pub fn cells(&mut self, address: u64) -> Option<&mut [Cell]> {
        let index = self.index(address)?;
        if matches!(self.pages[index], Page::Journal(_)) {
            self.expand(index, address / PAGE_SIZE as u64);
        }
        if let Page::Cells(cells) = &mut self.pages[index] { Some(cells) } else { None }
    }

    #[inline(always)]
    pub fn cell(&mut self, address: u64) -> Option<&mut Cell> {
        Some(&mut self.cells(address)?[address as usize % PAGE_SIZE / 4])
    }

    /// The cell, after noting that these of its bytes are loaded.
    #[inline]
    pub fn loaded(&mut self, address: u64, bytes: u8) -> Option<&mut Cell> {
        let cell = self.cell(address)?;
        cell.inherited |= bytes & !cell.stored;
        Some(cell)
    }

    fn reserve(&mut self, bytes: usize) -> Option<()> {
        self.overflowed |= bytes > self.room;
        self.room = self.room.checked_sub(bytes)?;
        Some(())
    }

    /// The bytes of a page that had been written before the launch.
    fn defined(&self, number: u64) -> impl Iterator<Item = Range<u64>> {
        let start = number * PAGE_SIZE as u64;
        let parts = self.known.written.within(start..start + PAGE_SIZE as u64);
        parts.map(move |part| part.start - start..part.end - start)
    }

    #[inline(never)]
    fn find(&mut self, number: u64) -> Option<usize> {
        if let Some(&index) = self.numbers.get(&number) {
            return Some(index);
        }
        self.reserve(JOURNAL_BYTES)?;
        let words = self.defined(number).map(|part| part.start.div_ceil(4) as usize..part.end as usize / 4);
        let journal = Journal::new(words.filter(|words| !words.is_empty()));
        self.numbers.insert(number, self.pages.len());
        self.pages.push(Page::Journal(Box::new(journal)));
        Some(self.pages.len() - 1)
    }

    #[inline(never)]
    fn expand(&mut self, index: usize, number: u64) {
        let (Some(()), Page::Journal(journal)) =
            (self.reserve(CELLS_BYTES - JOURNAL_BYTES), &self.pages[index])
        else {
            return;
        };
        let is_whole = self.defined(number).next() == Some(0..PAGE_SIZE as u64);
        let mut cells = vec![Cell { defined: if is_whole { 0xf } else { 0 }, ..Cell::default() }; WORDS];
        for part in self.defined(number).filter(|_| !is_whole) {
            for word in part.start / 4..part.end.div_ceil(4) {
                cells[word as usize].defined |=
                    byte_mask(part.start.saturating_sub(4 * word)..(part.end - 4 * word).min(4));
            }
        }
        journal.replay(&mut cells, self.block_threads);
        self.pages[index] = Page::Cells(cells.into());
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
            let start = number * PAGE_SIZE as u64;
            let bytes = |words: Range<usize>| start + 4 * words.start as u64..start + 4 * words.end as u64;
            let cells = match &self.pages[index] {
                Page::Cells(cells) => cells,
                Page::Journal(journal) => {
                    for writes in [false, true] {
                        journal.last_accesses(writes, |stamp, words| flush(stamp, writes, bytes(words)));
                    }
                    journal.inherited(|words| inherited.insert(bytes(words)));
                    continue;
                }
            };
            runs(cells, start, |it| (it.read, it.reads[0].site), |it, run| flush(it.reads[0], false, run));
            runs(cells, start, |it| (it.written, it.write.site), |it, run| flush(it.write, true, run));
            runs(cells, start, |it| (it.inherited, 0), |_, run| inherited.insert(run));
        }
        let written = touches.values().filter(|touch| touch.writes).flat_map(|touch| touch.bytes.iter());
        written.for_each(|range| self.known.written.insert(range));
        (touches.into_values().collect(), inherited)
    }

    #[inline(always)]
    pub fn has_infinity(&self, bytes: Range<u64>) -> bool {
        !self.known.infinities.is_empty() && self.known.infinities_in(bytes).next().is_some()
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
