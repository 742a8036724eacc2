//! What a run of blocks does to global memory while other runs go on beside it, and how that is merged.

use std::ops::Range;

use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use crate::{AccessKind, Mask, Pc, Program, Row, each};

#[derive(Clone, Default)]
pub(crate) struct Footprint {
    pages: FxHashMap<u64, Spans>,
    /// Pages that were accessed lately, which are yet to be added to the others.
    recent: [Option<(u64, Spans)>; 32],
    deferred: Vec<Deferred>,
    /// For each lane of those: its place in the page, and its operand.
    offsets: Vec<u16>,
    operands: Vec<u64>,
    /// Once the run has finished: by page, a span around their bytes.
    updated: FxHashMap<u64, Range<u16>>,
    /// It did something else whose outcome depends on the blocks before it.
    pub is_ordered: bool,
}

/// Atomic updates by one instruction in one page. Nothing uses their results, so they wait for the merge.
#[derive(Clone)]
struct Deferred {
    pc: Pc,
    size: u16,
    page: u64,
    lanes: Range<usize>,
}

fn overlap(a: &Range<u16>, b: &Range<u16>) -> bool {
    a.start < b.end && b.start < a.end
}

/// In one page: a span around the bytes that were accessed, and one around those that were written.
type Spans = [Range<u16>; 2];

#[inline(always)]
fn widen(span: &mut Range<u16>, other: &Range<u16>) {
    *span = span.start.min(other.start)..span.end.max(other.end);
}

impl Footprint {
    const NOTHING: Range<u16> = Range { start: u16::MAX, end: 0 };

    fn spans(&mut self, page: u64) -> &mut Spans {
        self.pages.entry(page).or_insert([Self::NOTHING; 2])
    }

    #[inline(always)]
    pub fn add(&mut self, address: u64, len: usize, kind: AccessKind) {
        let start = address as usize % PAGE_SIZE;
        self.is_ordered |= start + len > PAGE_SIZE;
        let (page, bytes) = (address - start as u64, start as u16..(start + len) as u16);
        let slot = (page.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize;
        if self.recent[slot].as_ref().is_none_or(|(held, _)| *held != page) {
            self.replace(slot, Some((page, [Self::NOTHING; 2])));
        }
        if let Some((_, [accessed, written])) = &mut self.recent[slot] {
            widen(accessed, &bytes);
            if kind != AccessKind::Read {
                widen(written, &bytes);
            }
        }
    }

    #[inline(never)]
    fn replace(&mut self, slot: usize, new: Option<(u64, Spans)>) {
        if let Some((page, old)) = std::mem::replace(&mut self.recent[slot], new) {
            self.spans(page).iter_mut().zip(&old).for_each(|(span, old)| widen(span, old));
        }
    }

    /// `lanes` all lie in the page of `address`.
    #[inline(always)]
    pub fn defer<const W: usize>(
        &mut self,
        (pc, size): (Pc, u32),
        address: DeviceAddr,
        lanes: Mask,
        offsets: &Row<W>,
        operands: &[u64; W],
    ) {
        let (start, offsets) =
            (self.offsets.len(), offsets.map(|offset| (offset as usize % PAGE_SIZE) as u16));
        if lanes == Row::<W>::ALL {
            self.offsets.extend_from_slice(&offsets);
            self.operands.extend_from_slice(operands);
        } else {
            self.offsets.extend(each(lanes).map(|lane| offsets[lane]));
            self.operands.extend(each(lanes).map(|lane| operands[lane]));
        }
        let page = address.0 - address.0 % PAGE_SIZE as u64;
        self.deferred.push(Deferred { pc, size: size as u16, page, lanes: start..self.offsets.len() });
    }

    /// `None` if the run has looked at bytes whose updates it deferred.
    pub fn finish(mut self) -> Option<Self> {
        (0..self.recent.len()).for_each(|slot| self.replace(slot, None));
        for Deferred { size, page, lanes, .. } in &self.deferred {
            let ([least, most], offsets) = (&mut [u16::MAX, 0], &self.offsets[lanes.clone()]);
            offsets.iter().for_each(|&offset| (*least, *most) = (offset.min(*least), offset.max(*most)));
            widen(self.updated.entry(*page).or_insert(Self::NOTHING), &(*least..*most + size));
        }
        let is_seen =
            |(page, updated)| self.pages.get(page).is_some_and(|[accessed, _]| overlap(accessed, updated));
        (!self.updated.iter().any(is_seen)).then_some(self)
    }

    fn written(&self, page: u64) -> Option<&Range<u16>> {
        self.pages.get(&page).map(|[_, written]| written).filter(|written| !written.is_empty())
    }

    pub fn depends_on(&self, earlier: &Footprint) -> bool {
        self.pages
            .iter()
            .any(|(&page, [accessed, _])| earlier.written(page).is_some_and(|it| overlap(it, accessed)))
    }

    /// Does to `memory` what the run did to its `own`, and adds that to the `earlier` runs' writes.
    pub fn apply<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        own: &DeviceMemory,
        memory: &mut DeviceMemory,
        earlier: &mut Footprint,
    ) {
        for (&page, [_, written]) in self.pages.iter().filter(|(_, [_, written])| !written.is_empty()) {
            let (at, bytes) = (DeviceAddr(page), usize::from(written.start)..usize::from(written.end));
            if earlier.written(page).is_none() {
                memory.share_page(own, at);
            } else if let (Ok(to), Ok(from)) = (memory.page_mut(at), own.page(at)) {
                to[bytes.clone()].copy_from_slice(&from[bytes]);
            }
            widen(&mut earlier.spans(page)[1], written);
        }
        for Deferred { pc, size, page, lanes } in &self.deferred {
            // The run has loaded the page.
            let Ok(bytes) = memory.page_mut(DeviceAddr(*page)) else { continue };
            let Some(change) = program.change(&program.code().sites[*pc as usize].op) else { continue };
            for (&at, &operand) in self.offsets[lanes.clone()].iter().zip(&self.operands[lanes.clone()]) {
                if *size == 4 {
                    let word = &mut bytes.as_chunks_mut().0[usize::from(at) / 4];
                    *word = (change(u32::from_le_bytes(*word).into(), operand, 0) as u32).to_le_bytes();
                } else {
                    let word = &mut bytes.as_chunks_mut().0[usize::from(at) / 8];
                    *word = change(u64::from_le_bytes(*word), operand, 0).to_le_bytes();
                }
            }
        }
        self.updated.iter().for_each(|(&page, updated)| widen(&mut earlier.spans(page)[1], updated));
    }
}
