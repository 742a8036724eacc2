//! Deals quickly with the usual access: a plain load or store of whole words, with no tag and no rival.
//!
//! It has the effect that the general checks would, and leaves to those every lane that is unusual in any way.

use rewarp_api::PAGE_SIZE;

use super::cells::{Cell, Stamp, Strength};
use super::journal::{Run, Shape};
use super::races::{is_ordered, keep_read};
use super::{BlockShadow, Checker, Input, Now, Role, WarpShadow};
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Mask, Program, Row, each, first};

/// The most reads of shared memory that wait for a barrier.
const MAX_POSTPONED: usize = 1 << 14;

/// Who makes an access.
#[derive(Clone, Copy)]
struct Actor {
    /// Lane 0's.
    stamp: Stamp,
    warp: usize,
    /// The block's first thread, and how many it has.
    block: u32,
    threads: u32,
}

/// A read of shared memory that is not in the cells yet. The block's next barrier leaves nothing that it could race
/// with, so it has to be entered only if a write comes first.
pub struct Postponed<const W: usize> {
    offsets: Row<W>,
    lanes: Mask,
    words: usize,
    actor: Actor,
}

impl Actor {
    #[inline(always)]
    fn stamp_of(self, lane: usize) -> Stamp {
        let mut stamp = self.stamp;
        stamp.thread = stamp.thread.wrapping_add(lane as u32);
        stamp
    }

    #[inline(always)]
    fn is_rival<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, earlier: Stamp) -> bool {
        let threads = self.block..self.block.wrapping_add(self.threads);
        earlier.bytes != 0 && !is_ordered(warps, threads, self.warp, lane, earlier)
    }

    /// False if the word is unusual.
    #[inline(always)]
    fn read<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, cell: &mut Cell) -> bool {
        let is_usual = cell.defined == 0xf && cell.tag == 0 && !self.is_rival(warps, lane, cell.write);
        if is_usual {
            cell.inherited |= 0xf & !cell.stored;
            keep_read(cell, self.stamp_of(lane), |it| self.is_rival(warps, lane, it));
        }
        is_usual
    }

    #[inline(always)]
    fn may_write<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, cell: &Cell) -> bool {
        let is_rival = |it| self.is_rival(warps, lane, it);
        !(is_rival(cell.write) || is_rival(cell.reads[0]) || is_rival(cell.reads[1]))
    }
}

/// A usual access, for some of its lanes to be taken.
struct Usual<'a, const W: usize> {
    actor: Actor,
    offsets: &'a Row<W>,
    words: usize,
    /// For a write, its rows, and whether it publishes what came before it.
    stored: Option<&'a [Row<W>]>,
    released: bool,
}

impl<const W: usize> Usual<'_, W> {
    /// Takes lanes whose words are in `cells`, at the bits `keep` of their offsets. Returns the others.
    ///
    /// No write is taken after one that is left, since it could replace that one's rival.
    #[inline(always)]
    fn take_cells(&self, warps: &[WarpShadow<W>], cells: &mut [Cell], keep: u32, lanes: Mask) -> Mask {
        let mut left = 0;
        for lane in each(lanes).map(|lane| lane % W) {
            let start = (self.offsets[lane] & keep) as usize / 4;
            for word in 0..self.words {
                let is_usual = match (cells.get_mut(start + word), self.stored) {
                    (Some(cell), None) => self.actor.read(warps, lane, cell),
                    (Some(cell), Some(rows)) if self.actor.may_write(warps, lane, cell) => {
                        cell.store(self.actor.stamp_of(lane), rows[word][lane], self.released);
                        true
                    }
                    _ => false,
                };
                if !is_usual && self.stored.is_some() {
                    return lanes >> lane << lane;
                } else if !is_usual {
                    left |= 1 << lane;
                    break;
                }
            }
        }
        left
    }

    /// Whether all that `lanes` read was written before the step `settled`, and has no tag.
    #[inline(always)]
    fn reads_settled(&self, cells: &[Cell], lanes: Mask, settled: u64) -> bool {
        let mut is_settled = self.stored.is_none();
        let fresh = lanes & !(self.neighbours(0) & lanes << 1);
        for word in 0..self.words {
            for lane in each(if is_settled { fresh } else { 0 }) {
                let Some(cell) = cells.get(self.offsets[lane % W] as usize / 4 + word) else { return false };
                is_settled &= (cell.defined == 0xf) & (cell.tag == 0) & (cell.write.step() < settled);
            }
        }
        is_settled
    }

    /// The lanes whose offset is `distance` after the last lane's, in the same page.
    #[inline(always)]
    fn neighbours(&self, distance: u32) -> Mask {
        let mut previous = *self.offsets;
        previous[1..].copy_from_slice(&self.offsets[..W - 1]);
        let apart =
            |own: u32, last: u32| (own.wrapping_sub(last) ^ distance) | ((own ^ last) / PAGE_SIZE as u32);
        !Row::<W>::from_fn(|lane| apart(self.offsets[lane], previous[lane])).nonzero() & Row::<W>::ALL
    }
}

impl<const W: usize> BlockShadow<W> {
    /// Must come before any other access to shared memory is entered.
    #[inline(always)]
    pub(super) fn enter_postponed(&mut self) {
        for Postponed { offsets, lanes, words, actor } in self.postponed.drain(..) {
            let read = Usual { actor, offsets: &offsets, words, stored: None, released: false };
            read.take_cells(&self.warps, &mut self.shared, u32::MAX, lanes);
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Returns the lanes that are left. The others' loads have no tags.
    #[inline(always)]
    pub(super) fn take_usual<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        inputs: &[Input],
    ) -> Mask {
        let writes = match (now.meaning.role, access.kind) {
            _ if now.meaning.strong || !access.size.is_multiple_of(4) => return access.lanes,
            (Role::Load, AccessKind::Read) => false,
            (Role::Store, AccessKind::Write) => true,
            _ => return access.lanes,
        };
        let (low, lead) = (&access.addresses.low, access.addresses.get(first(access.lanes) % W));
        let (warp, space, words) = (now.at.warp, window::of(lead), access.size as usize / 4);
        let mut lanes = access.lanes & access.addresses.high.equal_to((lead >> 32) as u32);
        lanes &= !Row::<W>::from_fn(|lane| low[lane] % 4).nonzero();
        for input in inputs.iter().filter(|_| writes && shadow.warps[warp].tagged) {
            lanes &= !shadow.warps[warp].tags_of(now.at.frame, Some(input)).nonzero();
        }
        match space {
            window::ARGUMENTS => return access.lanes & !lanes,
            window::LOCAL => {
                let offset = lead as u32 % LOCAL_BYTES;
                lanes &= Row::<W>::from_fn(|lane| low[lane] % LOCAL_BYTES).equal_to(offset);
                for row in shadow.warps[warp].tags.locals.iter_mut().skip(offset as usize / 4).take(words) {
                    if writes { row.assign(&Row::ZERO, lanes) } else { lanes &= !row.nonzero() }
                }
                return access.lanes & !lanes;
            }
            _ => {}
        }
        let mut stamp = Stamp::new(now.at.step, self.report.here(now), Strength::Plain);
        (stamp.thread, stamp.bytes) = (now.thread(0) as u32, 0xf);
        let (block, threads) = (stamp.thread.wrapping_sub((warp * W) as u32), now.grid.launch.block.count());
        let usual = Usual {
            actor: Actor { stamp, warp, block, threads: threads as u32 },
            offsets: low,
            words,
            stored: writes.then(|| &now.grid.effects.stored[access.stored..][..words]),
            released: P::WAVE.is_some() && shadow.fenced,
        };
        let left = if space != window::SHARED {
            self.take_global(&usual, &shadow.warps, lead >> 32 << 32, lanes)
        } else if shadow.postponed.len() < MAX_POSTPONED
            && usual.reads_settled(&shadow.shared, lanes, shadow.settled)
        {
            shadow.postponed.push(Postponed { offsets: *low, lanes, words, actor: usual.actor });
            0
        } else {
            shadow.enter_postponed();
            usual.take_cells(&shadow.warps, &mut shadow.shared, u32::MAX, lanes)
        };
        access.lanes & !lanes | left
    }

    /// Takes `lanes` a run at a time, and returns those that are unusual.
    #[inline(always)]
    fn take_global(
        &mut self,
        usual: &Usual<'_, W>,
        warps: &[WarpShadow<W>],
        high: u64,
        mut lanes: Mask,
    ) -> Mask {
        let (&Usual { actor, offsets, words, released, .. }, pairs) = (usual, lanes & lanes << 1);
        let (follow, repeat) = (usual.neighbours(4 * words as u32) & pairs, usual.neighbours(0) & pairs);
        let mut left = 0;
        while let Some(head) = each(lanes).next().filter(|_| left == 0 || usual.stored.is_none()) {
            let [following, repeating] = [follow, repeat].map(|it| (it >> head >> 1).trailing_ones());
            let count = 1 + following.max(repeating);
            let (mut own, address) = (Mask::MAX >> (64 - count) << head, high + u64::from(offsets[head]));
            lanes &= !own;
            let (start, stride) = (address as usize % PAGE_SIZE / 4, if repeating > 0 { 0 } else { words });
            let shape =
                Shape { start: start as u16, lanes: count as u8, words: words as u8, stride: stride as u8 };
            if self.global.has_infinity(address..address + 4 * shape.range().len() as u64) {
                left |= own;
                continue;
            }
            let (stamp, writes) = (actor.stamp_of(head), usual.stored.is_some());
            let run =
                Run { stamp, shape, writes, released, block: actor.block, passed: warps[actor.warp].passed };
            if let Some(journal) = self.global.journal(address)
                && journal.add(run)
            {
                match usual.stored {
                    None => {}
                    Some([row]) => journal.values(shape).copy_from_slice(&row[head..][..count as usize]),
                    Some(rows) => {
                        for (lane, values) in (head..).zip(journal.values(shape).chunks_mut(words)) {
                            values.iter_mut().zip(rows).for_each(|(value, row)| *value = row[lane]);
                        }
                    }
                }
                continue;
            }
            let Some(cells) = self.global.cells(address) else {
                left |= own;
                continue;
            };
            // Of lanes in a row that read words which nothing has written yet, only the first and the last are kept.
            let is_untouched = |cell: &Cell| cell.defined == 0xf && cell.write.bytes == 0;
            if !writes
                && stride == 0
                && cells.get(shape.range()).is_some_and(|all| all.iter().all(is_untouched))
            {
                own &= !(own << 1 & own >> 1);
            }
            left |= usual.take_cells(warps, cells, PAGE_SIZE as u32 - 1, own);
        }
        left | lanes
    }
}
