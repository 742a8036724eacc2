//! What the checks remember of global memory during one launch, a page at a time.
//!
//! A page has one of three forms. It starts as a *journal*, a short list of regular accesses. When a check needs
//! single words, it is expanded to *cells*. If too many pages have cells, the oldest are *packed*. At the end, all
//! pages are summed up as the bytes that each instruction touched, which the search for races between streams needs.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rewarp_api::PAGE_SIZE;
use rewarp_api::check::{Knowledge, Ranges, Spot, Touch};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use super::cells::{Bytes, Cell, SiteId, Stamp, Strength, WHOLE_WORD, WORDS, Word, words};
use super::journal::Journal;
use super::packed::Packed;
use super::report::Report;
use crate::footprint::slot_of;

/// At most this many pages have cells at once, which take 2 GiB. Beyond that, the oldest is packed.
const MAX_UNPACKED: usize = (2 << 30) / (WORDS * size_of::<Cell>());
/// A launch whose pages are unpacked more often than this, on average, is no longer followed in packed pages.
const MAX_UNPACKINGS: usize = 32;
const MAX_INFINITIES: usize = 1 << 20;
const RECENT_PAGES: usize = 64;

enum Page {
    Journal(Box<Journal>),
    Cells(Box<[Cell]>),
    Packed(Packed),
}

/// A page's number, and its index among [`Global::pages`].
#[derive(Clone, Copy)]
struct Recent {
    number: u64,
    index: usize,
}

/// What a launch did with global memory.
pub struct Usage {
    pub touches: Vec<Touch>,
    /// The bytes whose earlier values it used.
    pub inherited: Ranges,
}

pub struct Global<'a> {
    known: &'a mut Knowledge,
    block_threads: u32,
    /// By page number.
    indices: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    /// The pages last used, by a hash of their numbers.
    recent: [Recent; RECENT_PAGES],
    /// The indices of the pages that have cells, oldest first.
    unpacked: VecDeque<usize>,
    unpackings: usize,
    /// Some packed page was not unpacked when it was needed, so the launch is checked only in part.
    pub overflowed: bool,
}

impl<'a> Global<'a> {
    pub fn new(known: &'a mut Knowledge, block_threads: u32) -> Self {
        Global {
            known,
            block_threads,
            indices: FxHashMap::default(),
            pages: Vec::new(),
            recent: [Recent { number: u64::MAX, index: 0 }; RECENT_PAGES],
            unpacked: VecDeque::new(),
            unpackings: 0,
            overflowed: false,
        }
    }

    #[inline(always)]
    fn index(&mut self, address: u64) -> usize {
        let number = address / PAGE_SIZE as u64;
        let slot = slot_of::<RECENT_PAGES>(number);
        if self.recent[slot].number != number {
            self.recent[slot] = Recent { number, index: self.find(number) };
        }
        self.recent[slot].index
    }

    /// The page's journal, unless it has cells.
    #[inline(always)]
    pub fn journal(&mut self, address: u64) -> Option<&mut Journal> {
        let index = self.index(address);
        if let Page::Journal(journal) = &mut self.pages[index] { Some(journal) } else { None }
    }

    /// The page's cells, which take the place of its journal.
    #[inline(always)]
    pub fn cells(&mut self, address: u64) -> Option<&mut [Cell]> {
        let index = self.index(address);
        if !matches!(self.pages[index], Page::Cells(_)) {
            self.expand(index, address / PAGE_SIZE as u64);
        }
        if let Page::Cells(cells) = &mut self.pages[index] { Some(cells) } else { None }
    }

    #[inline(always)]
    pub fn cell(&mut self, address: u64) -> Option<&mut Cell> {
        Some(&mut self.cells(address)?[address as usize % PAGE_SIZE / 4])
    }

    /// The word's cell, after noting that its bytes are loaded.
    #[inline]
    pub fn loaded(&mut self, word: Word) -> Option<&mut Cell> {
        let cell = self.cell(word.address)?;
        cell.enter_load(word.bytes);
        Some(cell)
    }

    /// Makes a block from `malloc` unwritten, and forgets its earlier owner's accesses.
    #[inline(never)]
    pub fn renew(&mut self, block: Range<u64>) {
        for word in words(block.start, (block.end - block.start) as u32) {
            if self.indices.contains_key(&(word.address / PAGE_SIZE as u64))
                && let Some(cell) = self.cell(word.address)
            {
                *cell = Cell { inherited: cell.inherited, stored: WHOLE_WORD, ..Cell::default() };
            }
        }
        self.known.written.remove(block);
    }

    pub fn was_written(&self, bytes: Range<u64>) -> bool {
        self.known.written.covers(bytes)
    }

    /// The bytes of a page that had been written before the launch.
    fn defined(&self, number: u64) -> impl Iterator<Item = Range<u64>> {
        let start = number * PAGE_SIZE as u64;
        let parts = self.known.written.within(start..start + PAGE_SIZE as u64);
        parts.map(move |part| part.start - start..part.end - start)
    }

    #[inline(never)]
    fn find(&mut self, number: u64) -> usize {
        if let Some(&index) = self.indices.get(&number) {
            return index;
        }
        let words = self.defined(number).map(|part| part.start.div_ceil(4) as usize..part.end as usize / 4);
        let journal = Journal::new(words.filter(|words| !words.is_empty()));
        self.indices.insert(number, self.pages.len());
        self.pages.push(Page::Journal(Box::new(journal)));
        self.pages.len() - 1
    }

    #[inline(never)]
    fn expand(&mut self, index: usize, number: u64) {
        let cells = match &self.pages[index] {
            Page::Journal(journal) => self.cells_of(journal, number),
            Page::Packed(packed) if self.unpackings < MAX_UNPACKINGS * self.pages.len() => {
                self.unpackings += 1;
                packed.unpack()
            }
            _ => {
                if !std::mem::replace(&mut self.overflowed, true) {
                    tracing::warn!("the launch's global memory is no longer followed in full");
                }
                return;
            }
        };
        self.pages[index] = Page::Cells(cells);
        if self.unpacked.len() == MAX_UNPACKED
            && let Some(oldest) = self.unpacked.pop_front()
            && let Page::Cells(cells) = &self.pages[oldest]
        {
            self.pages[oldest] = Page::Packed(Packed::new(cells));
        }
        self.unpacked.push_back(index);
    }

    fn cells_of(&self, journal: &Journal, number: u64) -> Box<[Cell]> {
        let is_whole = self.defined(number).next() == Some(0..PAGE_SIZE as u64);
        let mut cells =
            vec![Cell { defined: if is_whole { WHOLE_WORD } else { 0 }, ..Cell::default() }; WORDS];
        if !is_whole {
            for word in
                self.defined(number).flat_map(|part| words(part.start, (part.end - part.start) as u32))
            {
                cells[word.index_in_window()].defined |= word.bytes;
            }
        }
        journal.replay(&mut cells, self.block_threads);
        cells.into()
    }

    /// Adds the launch's writes to what is known, and says what each instruction touched.
    pub fn finish(self, report: &Report) -> Usage {
        let mut touches = BTreeMap::<(SiteId, bool), Touch>::new();
        let mut inherited = Ranges::default();
        let mut add_touch = |stamp: Stamp, writes: bool, bytes: Range<u64>| {
            let new = || Touch {
                spot: report.spot_at(stamp),
                writes,
                atomic: stamp.strength != Strength::Plain,
                bytes: Ranges::default(),
            };
            touches.entry((stamp.site, writes)).or_insert_with(new).bytes.insert(bytes);
        };
        for (number, index) in BTreeMap::from_iter(self.indices) {
            let start = number * PAGE_SIZE as u64;
            let unpacked;
            let cells = match &self.pages[index] {
                Page::Journal(journal) => {
                    let bytes =
                        |words: Range<usize>| start + 4 * words.start as u64..start + 4 * words.end as u64;
                    for writes in [false, true] {
                        journal.last_accesses(writes, |stamp, words| add_touch(stamp, writes, bytes(words)));
                    }
                    journal.inherited(|words| inherited.insert(bytes(words)));
                    continue;
                }
                Page::Cells(cells) => cells,
                Page::Packed(packed) => {
                    unpacked = packed.unpack();
                    &unpacked
                }
            };
            let reads = |cell: &Cell| Marks { bytes: cell.read, site: cell.reads[0].site };
            for_each_run(cells, start, reads, |cell, run| add_touch(cell.reads[0], false, run));
            let writes = |cell: &Cell| Marks { bytes: cell.written, site: cell.write.site };
            for_each_run(cells, start, writes, |cell, run| add_touch(cell.write, true, run));
            let loads = |cell: &Cell| Marks { bytes: cell.inherited, site: 0 };
            for_each_run(cells, start, loads, |_, run| inherited.insert(run));
        }
        for touch in touches.values().filter(|touch| touch.writes) {
            self.known.written.extend(touch.bytes.iter());
        }
        Usage { touches: touches.into_values().collect(), inherited }
    }

    #[inline(always)]
    pub fn has_infinity(&self, bytes: Range<u64>) -> bool {
        !self.known.infinities.is_empty() && self.known.infinities_in(bytes).next().is_some()
    }

    /// Where an infinity in the word that holds `address` was made.
    #[inline(always)]
    pub fn infinity_at(&self, address: u64) -> Option<&Spot> {
        if self.known.infinities.is_empty() {
            return None;
        }
        let word = address - address % 4;
        self.known.infinities_in(word..word + 4).next().map(|(_, spot)| spot)
    }

    /// Notes where an infinity in memory was made. Past `MAX_INFINITIES`, a NaN that comes from it is still found,
    /// but no longer names the overflow.
    pub fn remember_infinity(&mut self, address: u64, made_at: &Spot) {
        if self.known.infinities.len() < MAX_INFINITIES {
            self.known.infinities.insert(DeviceAddr(address), made_at.clone());
        }
    }

    pub fn forget_infinity(&mut self, address: u64) {
        if !self.known.infinities.is_empty() {
            self.known.infinities.remove(&DeviceAddr(address));
        }
    }
}

/// The bytes of a word that one site has accessed.
#[derive(PartialEq, Eq)]
struct Marks {
    bytes: Bytes,
    site: SiteId,
}

/// Calls `each` with every run of bytes that have the same marks, and with the run's first cell.
#[inline(always)]
fn for_each_run(
    cells: &[Cell],
    page_start: u64,
    marks: impl Fn(&Cell) -> Marks,
    mut each: impl FnMut(&Cell, Range<u64>),
) {
    let mut start = page_start;
    for group in cells.chunk_by(|one, next| marks(one) == marks(next)) {
        let end = start + 4 * group.len() as u64;
        match marks(&group[0]).bytes {
            0 => {}
            WHOLE_WORD => each(&group[0], start..end),
            bytes => {
                for address in (start..end).filter(|address| bytes >> (address % 4) & 1 != 0) {
                    each(&group[0], address..address + 1);
                }
            }
        }
        start = end;
    }
}
