//! Records what a share of a launch's blocks does to global memory, so that shares can run on several cores.
//!
//! `parallel.rs` runs each share on its own copy of memory. A share's [`Footprint`] tells whether it has touched
//! bytes that an earlier share wrote. If not, its writes can be merged, and the result is that of running the blocks
//! in order.

use std::ops::Range;

use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use crate::{AccessKind, Mask, Pc, Program, Row, each};

const RECENT_PAGES: usize = 32;

/// A page's place in a cache of `SLOTS`, a power of two, by Fibonacci hashing.
#[inline(always)]
pub(crate) fn slot_of<const SLOTS: usize>(page: u64) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (page.wrapping_mul(GOLDEN_RATIO) >> const { u64::BITS - SLOTS.ilog2() }) as usize
}

/// From the first to the last of some bytes of a page.
#[derive(Clone, Copy)]
struct Span {
    start: u16,
    end: u16,
}

impl Default for Span {
    /// Empty, and such that widening it by any span gives that span.
    fn default() -> Self {
        Span { start: u16::MAX, end: 0 }
    }
}

impl Span {
    #[inline(always)]
    fn widen(&mut self, other: Span) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
    }

    fn is_empty(self) -> bool {
        self.start >= self.end
    }

    fn overlaps(self, other: Span) -> bool {
        self.start < other.end && other.start < self.end
    }
}

#[derive(Clone, Copy, Default)]
struct PageUse {
    /// Read or written.
    accessed: Span,
    written: Span,
}

/// Atomic updates by one instruction in one page. Nothing uses their results, so they wait for the merge.
#[derive(Clone)]
struct Deferred {
    pc: Pc,
    size: u16,
    page: u64,
    /// Their entries in [`Footprint::offsets`].
    lanes: Range<usize>,
    /// Those in [`Footprint::operands`], where one stands for all if they are equal.
    operands: Range<usize>,
}

#[derive(Clone, Default)]
pub(crate) struct Footprint {
    /// By the page's address.
    pages: FxHashMap<u64, PageUse>,
    /// Pages that were accessed lately, which are yet to be added to the others.
    recent: [Option<(u64, PageUse)>; RECENT_PAGES],
    deferred: Vec<Deferred>,
    /// For each lane of the deferred updates, its offset in the page.
    offsets: Vec<u16>,
    operands: Vec<u64>,
    /// By page, the bytes that the deferred updates change. It is filled once the share has finished.
    updated: FxHashMap<u64, Span>,
    /// The share has done something else whose outcome depends on the blocks before it.
    pub is_ordered: bool,
}

impl Footprint {
    #[inline(always)]
    pub fn add(&mut self, address: u64, len: usize, kind: AccessKind) {
        let start = address as usize % PAGE_SIZE;
        self.is_ordered |= start + len > PAGE_SIZE;
        let page = address - start as u64;
        let slot = slot_of::<RECENT_PAGES>(page);
        if self.recent[slot].is_none_or(|(held, _)| held != page) {
            self.evict(slot);
            self.recent[slot] = Some((page, PageUse::default()));
        }
        if let Some((_, used)) = &mut self.recent[slot] {
            let bytes = Span { start: start as u16, end: (start + len) as u16 };
            used.accessed.widen(bytes);
            if kind != AccessKind::Read {
                used.written.widen(bytes);
            }
        }
    }

    #[inline(never)]
    fn evict(&mut self, slot: usize) {
        if let Some((page, lately)) = self.recent[slot].take() {
            let used = self.pages.entry(page).or_default();
            used.accessed.widen(lately.accessed);
            used.written.widen(lately.written);
        }
    }

    /// Puts off an atomic update until the merge. All `lanes` lie in the page of `address`, and `addresses` has their
    /// low words.
    #[inline(always)]
    pub fn defer<const W: usize>(
        &mut self,
        pc: Pc,
        size: u32,
        address: DeviceAddr,
        lanes: Mask,
        addresses: &Row<W>,
        operands: &[u64; W],
    ) {
        let start = self.offsets.len();
        let mut offsets = [0; W];
        let mut differences = 0;
        for lane in 0..W {
            offsets[lane] = (addresses[lane] as usize % PAGE_SIZE) as u16;
            differences |= operands[lane] ^ operands[0];
        }
        if lanes == Row::<W>::ALL {
            self.offsets.extend_from_slice(&offsets);
        } else {
            self.offsets.extend(each(lanes).map(|lane| offsets[lane]));
        }
        let first_operand = self.operands.len();
        if differences == 0 {
            self.operands.push(operands[0]);
        } else {
            self.operands.extend(each(lanes).map(|lane| operands[lane]));
        }
        let operands = first_operand..self.operands.len();
        let page = address.0 - address.0 % PAGE_SIZE as u64;
        self.deferred.push(Deferred {
            pc,
            size: size as u16,
            page,
            lanes: start..self.offsets.len(),
            operands,
        });
    }

    /// Completes the record. Returns `None` if the share has accessed bytes whose updates it deferred, and so saw
    /// wrong values.
    pub fn finish(mut self) -> Option<Self> {
        for slot in 0..RECENT_PAGES {
            self.evict(slot);
        }
        for Deferred { size, page, lanes, .. } in &self.deferred {
            let mut span = Span::default();
            for &offset in &self.offsets[lanes.clone()] {
                span.widen(Span { start: offset, end: offset + size });
            }
            self.updated.entry(*page).or_default().widen(span);
        }
        let has_seen_update =
            self.updated.iter().any(|(&page, &span)| self.use_of(page).accessed.overlaps(span));
        if has_seen_update { None } else { Some(self) }
    }

    fn use_of(&self, page: u64) -> PageUse {
        self.pages.get(&page).copied().unwrap_or_default()
    }

    /// Whether this share may have accessed bytes that the `earlier` shares wrote.
    pub fn depends_on(&self, earlier: &Footprint) -> bool {
        self.pages.iter().any(|(&page, used)| earlier.use_of(page).written.overlaps(used.accessed))
    }

    /// Copies the share's writes from its `own` memory to `memory`, and adds them to the writes of the `earlier`
    /// shares.
    pub fn apply<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        own: &DeviceMemory,
        memory: &mut DeviceMemory,
        earlier: &mut Footprint,
    ) {
        for (&page, used) in self.pages.iter().filter(|(_, used)| !used.written.is_empty()) {
            let address = DeviceAddr(page);
            let all_written = &mut earlier.pages.entry(page).or_default().written;
            if all_written.is_empty() {
                memory.share_page(own, address);
            } else if let (Ok(to), Ok(from)) = (memory.page_mut(address), own.page(address)) {
                let bytes = usize::from(used.written.start)..usize::from(used.written.end);
                to[bytes.clone()].copy_from_slice(&from[bytes]);
            }
            all_written.widen(used.written);
        }
        for deferred in &self.deferred {
            self.apply_updates(program, deferred, memory);
        }
        for (&page, &span) in &self.updated {
            earlier.pages.entry(page).or_default().written.widen(span);
        }
    }

    fn apply_updates<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        deferred: &Deferred,
        memory: &mut DeviceMemory,
    ) {
        // The share has loaded the page.
        let Ok(bytes) = memory.page_mut(DeviceAddr(deferred.page)) else { return };
        let Some(change) = program.change(&program.code().sites[deferred.pc as usize].op) else { return };
        let operands = &self.operands[deferred.operands.clone()];
        for (index, &offset) in self.offsets[deferred.lanes.clone()].iter().enumerate() {
            let operand = *operands.get(index).unwrap_or(&operands[0]);
            if deferred.size == 4 {
                let word = &mut bytes.as_chunks_mut().0[usize::from(offset) / 4];
                *word = (change(u32::from_le_bytes(*word).into(), operand, 0) as u32).to_le_bytes();
            } else {
                let word = &mut bytes.as_chunks_mut().0[usize::from(offset) / 8];
                *word = change(u64::from_le_bytes(*word), operand, 0).to_le_bytes();
            }
        }
    }
}
