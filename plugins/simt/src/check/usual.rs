//! Deals quickly with the usual access: a plain load or store of whole words, with no tag and no rival.
//!
//! It leaves the shadows as the general checks would, and leaves to those every lane that is unusual in any way.

use super::cells::{Cell, Stamp, Strength};
use super::races::{is_ordered, keep_read};
use super::{BlockShadow, Checker, Input, Now, Role};
use crate::window::{self, LOCAL_BYTES};
use crate::{Access, AccessKind, Mask, Program, Row, each, first};

impl<const W: usize> Checker<'_, W> {
    /// Returns the lanes that are left. The others' loads have no tags.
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
            window::SHARED => {}
            _ if self.global.known.infinities.is_empty() => {}
            _ => return access.lanes,
        }
        let start = (now.thread(0) as u32).wrapping_sub((warp * W) as u32);
        let threads = start..start.wrapping_add(now.grid.launch.block.count() as u32);
        let mut stamp = Stamp::new(now.at.step, self.report.here(now), Strength::Plain);
        let (warps, released) = (&shadow.warps[..], P::WAVE.is_some() && shadow.fenced);
        // Of lanes in a row that read a word which nothing has written yet, only the first and the last are kept.
        let repeated =
            !Row::<W>::from_fn(|lane| low[lane] ^ low[lane.saturating_sub(1)]).nonzero() & lanes & lanes << 1;
        let (inner, mut is_untouched) = (if writes { 0 } else { repeated & repeated >> 1 }, false);
        stamp.bytes = 0xf;
        for lane in each(lanes) {
            if is_untouched && inner >> lane & 1 != 0 {
                continue;
            }
            stamp.thread = start.wrapping_add((warp * W + lane) as u32);
            let unordered = |it: Stamp| it.bytes != 0 && !is_ordered(warps, threads.clone(), warp, lane, it);
            is_untouched = true;
            for word in 0..words {
                let address = space + u64::from(low[lane]) + 4 * word as u64;
                let cell: Option<&mut Cell> = match space {
                    window::SHARED => shadow.shared.get_mut(address as u32 as usize / 4),
                    _ => self.global.cell(address),
                };
                match cell {
                    Some(cell)
                        if writes
                            && ![cell.write, cell.reads[0], cell.reads[1]].into_iter().any(unordered) =>
                    {
                        (cell.write, cell.value) =
                            (stamp, now.grid.effects.stored[access.stored + word][lane]);
                        (cell.defined, cell.written, cell.stored) = (0xf, 0xf, 0xf);
                        (cell.tag, cell.released) = (0, released);
                    }
                    Some(cell)
                        if !writes && cell.defined == 0xf && cell.tag == 0 && !unordered(cell.write) =>
                    {
                        is_untouched &= cell.write.bytes == 0;
                        cell.inherited |= 0xf & !cell.stored;
                        keep_read(cell, stamp, unordered);
                    }
                    _ => {
                        (lanes, is_untouched) = (lanes & !(1 << lane), false);
                        break;
                    }
                }
            }
        }
        access.lanes & !lanes
    }
}
