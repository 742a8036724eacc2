//! Deals quickly with the usual access: a plain load or store of whole words, with no tag and no rival.
//!
//! It has the effect that the general checks would, and leaves to those every lane that is unusual in any way.

use rewarp_api::PAGE_SIZE;

use super::cells::{Cell, Stamp, Strength, WHOLE_WORD};
use super::executed::Executed;
use super::journal::{Journal, Run, Shape};
use super::ordering::Accessor;
use super::shadow::{BlockShadow, WarpShadow};
use super::{Checker, Input, Role};
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Mask, Program, Row, each, first};

/// The most reads of shared memory that wait for a barrier.
const MAX_POSTPONED: usize = 1 << 14;
/// The bits of an address's low word that pick its cell, among those of shared memory and those of a page.
const IN_SHARED: u32 = u32::MAX;
const IN_PAGE: u32 = PAGE_SIZE as u32 - 1;

/// A read of shared memory that is not in the cells yet. The block's next barrier leaves nothing that it could race
/// with, so it has to be entered only if a write comes first.
pub struct PostponedRead<const W: usize> {
    offsets: Row<W>,
    lanes: Mask,
    words: usize,
    accessor: Accessor,
}

/// A plain access of whole words.
struct Plain<'a, const W: usize> {
    accessor: Accessor,
    /// The low words of its addresses.
    offsets: &'a Row<W>,
    /// How many words each lane accesses.
    words: usize,
    /// For a write, its rows.
    stored: Option<&'a [Row<W>]>,
    /// See [`Cell::released`].
    released: bool,
}

impl<const W: usize> Plain<'_, W> {
    /// Enters a lane's word number `word` in its cell. False if it is unusual, and then nothing has changed.
    #[inline(always)]
    fn enter_word(&self, warps: &[WarpShadow<W>], cell: &mut Cell, lane: usize, word: usize) -> bool {
        let is_rival = |earlier: Stamp| earlier.bytes != 0 && !self.accessor.follows(warps, lane, earlier);
        let stamp = self.accessor.stamp_of(lane);
        if let Some(rows) = self.stored {
            if is_rival(cell.write) || is_rival(cell.reads[0]) || is_rival(cell.reads[1]) {
                return false;
            }
            cell.enter_plain_write(stamp, rows[word][lane], self.released);
        } else {
            if !cell.is_clean() || is_rival(cell.write) {
                return false;
            }
            cell.enter_load(WHOLE_WORD);
            cell.enter_read(stamp, is_rival);
        }
        true
    }

    /// Enters `lanes` in `cells`, which the bits `within` of their offsets index. Returns the lanes that are left.
    ///
    /// No write is entered after one that is left, since it could replace that one's rival.
    #[inline(always)]
    fn enter_in_cells(&self, warps: &[WarpShadow<W>], cells: &mut [Cell], within: u32, lanes: Mask) -> Mask {
        let mut left = 0;
        // The remainder tells the compiler that no index is out of bounds.
        for lane in each(lanes).map(|lane| lane % W) {
            let start = (self.offsets[lane] & within) as usize / 4;
            for word in 0..self.words {
                if let Some(cell) = cells.get_mut(start + word)
                    && self.enter_word(warps, cell, lane, word)
                {
                    continue;
                }
                if self.stored.is_some() {
                    return lanes & (Mask::MAX << lane);
                }
                left |= 1 << lane;
                break;
            }
        }
        left
    }

    /// Enters a run in its page's journal. False if it does not belong there.
    #[inline(always)]
    fn enter_in_journal(&self, journal: &mut Journal, run: Run, first_lane: usize) -> bool {
        if !journal.add(run) {
            return false;
        }
        match self.stored {
            None => {}
            Some([row]) => {
                journal.values(run.shape).copy_from_slice(&row[first_lane..][..run.shape.lanes.into()])
            }
            Some(rows) => {
                for (lane, values) in (first_lane..).zip(journal.values(run.shape).chunks_mut(self.words)) {
                    for (value, row) in values.iter_mut().zip(rows) {
                        *value = row[lane];
                    }
                }
            }
        }
        true
    }

    /// Whether it is a read, and all that `lanes` read was written before the step `settled` and has no tag.
    #[inline(always)]
    fn reads_settled(&self, cells: &[Cell], lanes: Mask, settled: u64) -> bool {
        if self.stored.is_some() {
            return false;
        }
        let repeating = self.neighbours(0) & (lanes << 1);
        let mut is_settled = true;
        for word in 0..self.words {
            for lane in each(lanes & !repeating) {
                let Some(cell) = cells.get(self.offsets[lane % W] as usize / 4 + word) else { return false };
                is_settled &= cell.is_clean() & (cell.write.step() < settled);
            }
        }
        is_settled
    }

    /// The lanes whose offset is `distance` after the last lane's, in the same page.
    #[inline(always)]
    fn neighbours(&self, distance: u32) -> Mask {
        let mut previous = *self.offsets;
        previous[1..].copy_from_slice(&self.offsets[..W - 1]);
        let differences = Row::<W>::from_fn(|lane| {
            let other_distance = self.offsets[lane].wrapping_sub(previous[lane]) ^ distance;
            let other_page = (self.offsets[lane] ^ previous[lane]) / PAGE_SIZE as u32;
            other_distance | other_page
        });
        !differences.nonzero() & Row::<W>::ALL
    }
}

impl<const W: usize> BlockShadow<W> {
    /// Enters the postponed reads in their cells. This must come before any other access to shared memory is entered.
    #[inline(always)]
    pub(super) fn enter_postponed(&mut self) {
        for PostponedRead { offsets, lanes, words, accessor } in self.postponed.drain(..) {
            let read = Plain { accessor, offsets: &offsets, words, stored: None, released: false };
            read.enter_in_cells(&self.warps, &mut self.shared, IN_SHARED, lanes);
        }
    }

    /// Returns the lanes that are left.
    #[inline(always)]
    fn enter_shared(&mut self, plain: &Plain<'_, W>, lanes: Mask) -> Mask {
        if self.postponed.len() < MAX_POSTPONED && plain.reads_settled(&self.shared, lanes, self.settled) {
            let offsets = *plain.offsets;
            self.postponed.push(PostponedRead {
                offsets,
                lanes,
                words: plain.words,
                accessor: plain.accessor,
            });
            return 0;
        }
        self.enter_postponed();
        plain.enter_in_cells(&self.warps, &mut self.shared, IN_SHARED, lanes)
    }
}

impl<const W: usize> WarpShadow<W> {
    /// Takes those of `lanes` that use the same place in their local memory as the first. Returns the others.
    #[inline(always)]
    fn enter_local(&mut self, access: &Access<W>, lanes: Mask) -> Mask {
        let offsets = Row::<W>::from_fn(|lane| access.addresses.low[lane] % LOCAL_BYTES);
        let offset = offsets[first(access.lanes) % W];
        let mut taken = lanes & offsets.equal_to(offset);
        for tags in self.tags.locals.iter_mut().skip(offset as usize / 4).take(access.size as usize / 4) {
            if access.kind == AccessKind::Write {
                tags.assign(&Row::ZERO, taken);
            } else {
                taken &= !tags.nonzero();
            }
        }
        lanes & !taken
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Returns the lanes that are left for the general checks. The others' loads have no tags.
    #[inline(always)]
    pub(super) fn take_fast_path<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        inputs: &[Input],
    ) -> Mask {
        if instruction.meaning.strong || !access.size.is_multiple_of(4) {
            return access.lanes;
        }
        let writes = match (instruction.meaning.role, access.kind) {
            (Role::Load, AccessKind::Read) => false,
            (Role::Store, AccessKind::Write) => true,
            _ => return access.lanes,
        };
        let offsets = &access.addresses.low;
        let space = window::of(access.addresses.lead(access.lanes));
        let misaligned = Row::<W>::from_fn(|lane| offsets[lane] % 4).nonzero();
        let mut lanes = access.lanes & access.addresses.in_window_of(space) & !misaligned;
        let warp = &mut shadow.warps[instruction.at.warp];
        if writes && warp.tagged {
            for input in inputs {
                lanes &= !warp.tags_of(instruction.at.frame, Some(input)).nonzero();
            }
        }
        let unusual = access.lanes & !lanes;
        match space {
            window::ARGUMENTS => return unusual,
            window::LOCAL => return unusual | warp.enter_local(access, lanes),
            _ => {}
        }
        let words = access.size as usize / 4;
        let plain = Plain {
            accessor: Accessor::new(instruction, self.report.site_of(instruction), Strength::Plain),
            offsets,
            words,
            stored: if writes {
                Some(&instruction.grid.effects.stored[access.stored..][..words])
            } else {
                None
            },
            released: P::WAVE.is_some() && shadow.fences.block != 0,
        };
        if space == window::SHARED {
            unusual | shadow.enter_shared(&plain, lanes)
        } else {
            unusual | self.enter_global(&plain, &shadow.warps, space, lanes)
        }
    }

    /// Takes `lanes` a run at a time: neighbours whose words follow each other, or are the same. Returns those left.
    #[inline(always)]
    fn enter_global(
        &mut self,
        plain: &Plain<'_, W>,
        warps: &[WarpShadow<W>],
        window: u64,
        mut lanes: Mask,
    ) -> Mask {
        let writes = plain.stored.is_some();
        let has_neighbour = lanes & (lanes << 1);
        let following = plain.neighbours(4 * plain.words as u32) & has_neighbour;
        let repeating = plain.neighbours(0) & has_neighbour;
        let mut left = 0;
        // As in the cells, no write is entered after one that is left.
        while lanes != 0 && !(writes && left != 0) {
            let head = first(lanes);
            let followers = (following >> head >> 1).trailing_ones();
            let repeaters = (repeating >> head >> 1).trailing_ones();
            let count = 1 + followers.max(repeaters);
            let members = Mask::MAX >> (Mask::BITS - count) << head;
            lanes &= !members;

            let address = window + u64::from(plain.offsets[head]);
            let shape = Shape {
                start: (address as usize % PAGE_SIZE / 4) as u16,
                lanes: count as u8,
                words: plain.words as u8,
                stride: if repeaters > 0 { 0 } else { plain.words as u8 },
            };
            let run = Run {
                stamp: plain.accessor.stamp_of(head),
                shape,
                writes,
                released: plain.released,
                block_start: plain.accessor.block_start,
                passed: warps[plain.accessor.warp].clock.passed,
            };
            left |= self.enter_run(plain, warps, address, run, members);
        }
        left | lanes
    }

    /// Returns those of the run's `lanes` that are left.
    #[inline(always)]
    fn enter_run(
        &mut self,
        plain: &Plain<'_, W>,
        warps: &[WarpShadow<W>],
        address: u64,
        run: Run,
        mut lanes: Mask,
    ) -> Mask {
        let words = run.shape.range();
        if self.global.has_infinity(address..address + 4 * words.len() as u64) {
            return lanes;
        }
        if let Some(journal) = self.global.journal(address)
            && plain.enter_in_journal(journal, run, first(lanes))
        {
            return 0;
        }
        let Some(cells) = self.global.cells(address) else { return lanes };
        // Of lanes in a row that read words which nothing has written yet, only the first and the last are kept.
        let is_untouched = |cell: &Cell| cell.defined == WHOLE_WORD && cell.write.bytes == 0;
        if !run.writes
            && run.shape.stride == 0
            && cells.get(words).is_some_and(|all| all.iter().all(is_untouched))
        {
            let inner = (lanes << 1) & (lanes >> 1);
            lanes &= !inner;
        }
        plain.enter_in_cells(warps, cells, IN_PAGE, lanes)
    }
}
