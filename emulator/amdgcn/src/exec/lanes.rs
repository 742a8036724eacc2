//! Executes the instructions in which lanes take values from other lanes.
//!
//! These are the explicit ones, such as `v_readlane` and `ds_bpermute`, and DPP, a modifier that shuffles the first
//! source of any vector instruction.

use rewarp_simt::{Flow, Mask, each, first, vectorised};

use super::{Compiled, Placed};
use crate::decode::Dpp;
use crate::registers::{EXEC, LANES, Row, pair, splat};
use crate::table::Lane;
use crate::table::memory::Kind;

/// What DPP does to an instruction's first source.
pub struct Shuffle {
    /// The lane that each reads, or `LANES` for none.
    from: Row,
    enabled: Mask,
    zeros: bool,
    fetches_inactive: bool,
}

/// The lane that `lane` reads under a DPP control, if any. The disassembler has each control's name.
fn source_lane(control: usize, lane: usize, is_rdna: bool) -> Compiled<Option<usize>> {
    let count = control % 16;
    let row = lane / 16 * 16;
    let column = lane % 16;
    Ok(match control {
        ..=0xff => Some(lane / 4 * 4 + (control >> (lane % 4 * 2) & 3)),
        0x101..=0x10f if column + count < 16 => Some(lane + count),
        0x101..=0x10f => None,
        0x111..=0x11f => column.checked_sub(count).map(|column| row + column),
        0x121..=0x12f => Some(row + (column + 16 - count) % 16),
        0x130..=0x13c | 0x142 | 0x143 if is_rdna => return Err("this DPP control".into()),
        0x160..0x170 if is_rdna => Some(lane ^ count),
        0x130 => Some(lane + 1),
        0x134 => Some((lane + 1) % LANES),
        0x138 => lane.checked_sub(1),
        0x13c => Some((lane + LANES - 1) % LANES),
        0x140 => Some(lane ^ 15),
        0x141 => Some(lane ^ 7),
        0x142 => row.checked_sub(1),
        0x143 if lane >= 32 => Some(31),
        0x143 => None,
        0x150..0x160 => Some(row + count),
        _ => return Err("this DPP control".into()),
    })
}

impl Shuffle {
    pub fn new(dpp: Dpp, is_rdna: bool) -> Compiled<Shuffle> {
        let mut shuffle =
            Shuffle { from: Row::ZERO, enabled: 0, zeros: dpp.zeros, fetches_inactive: dpp.fetches_inactive };
        for lane in 0..LANES {
            shuffle.from[lane] = match dpp.within_eight {
                Some(selectors) => lane as u32 / 8 * 8 + (selectors >> (lane % 8 * 3) & 7),
                None => source_lane(dpp.control.into(), lane, is_rdna)?.unwrap_or(LANES) as u32,
            };
            shuffle.enabled |= Mask::from(dpp.rows >> (lane / 16) & dpp.banks >> (lane / 4 % 4) & 1) << lane;
        }
        Ok(shuffle)
    }

    /// Shuffles `rows` in place, and puts in `from` the lane that each lane has read. Returns the lanes that get a
    /// result.
    #[inline(always)]
    pub fn apply(&self, rows: &mut [Row], exec: Mask, from: &mut Row) -> Mask {
        *from = self.from;
        let givers = if self.fetches_inactive { Row::ALL } else { exec };
        for row in rows {
            *row = gather(row, from, givers);
        }
        let fed = Row::from_fn(|lane| givers.checked_shr(from[lane]).unwrap_or(0) as u32 & 1).nonzero();
        exec & self.enabled & if self.zeros { Row::ALL } else { fed }
    }
}

/// Gives each lane the value of the lane that `from` names, or 0 if that lane is not in `exec`.
#[inline(always)]
fn gather(values: &Row, from: &Row, exec: Mask) -> Row {
    let mut given = Row::ZERO;
    given.assign(values, exec);
    Row::from_fn(|lane| given.get(from[lane] as usize).copied().unwrap_or(0))
}

/// The lane that `lane` reads under a pattern of `ds_swizzle`.
fn swizzled(pattern: u32, lane: u32) -> u32 {
    match pattern {
        0x8000.. => lane / 4 * 4 + (pattern >> (lane % 4 * 2) & 3),
        _ => lane & 32 | ((lane & pattern | pattern >> 5) ^ pattern >> 10) & 31,
    }
}

impl Placed<'_> {
    pub(super) fn lane(&self, action: Lane) -> Compiled {
        match action {
            Lane::SwapHalves => self.swap_halves(),
            Lane::PermuteRow { crosses } => self.permute_row(crosses),
            Lane::Relative { reads, writes } => self.relative_move(reads, writes),
            _ => self.common_lane(action),
        }
    }

    /// Compiles the lane instructions that both CDNA and RDNA have.
    fn common_lane(&self, action: Lane) -> Compiled {
        let width = self.it.table.width();
        let d = self.row(self.it.results[0])?;
        let a = self.integer(self.it.sources[0])?;
        let b = self.integer(self.it.sources[1])?;
        let other = if action == Lane::Swap { self.row(self.it.sources[0])? } else { 0 };
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let rows = &mut *context.registers;
                let exec = pair(rows, EXEC);
                let named = b.row(rows)[0] as usize % width;
                match action {
                    Lane::ReadFirst | Lane::Read => {
                        let lane = if action == Lane::Read { named } else { first(exec) % LANES };
                        rows[d] = splat(a.row(rows)[lane]);
                        *context.targets = splat(lane as u32);
                    }
                    Lane::Write => {
                        rows[d][named] = a.row(rows)[0];
                        context.lanes = 1 << named;
                    }
                    Lane::CountBelow { high } => {
                        let a = a.row(rows);
                        let b = b.row(rows);
                        let below = |lane: usize| (((1_u64 << lane) - 1) >> (32 * u32::from(high))) as u32;
                        let counts =
                            Row::from_fn(|lane| (a[lane] & below(lane)).count_ones().wrapping_add(b[lane]));
                        rows[d].assign(&counts, exec);
                        context.lanes = exec;
                    }
                    Lane::SwapHalves | Lane::PermuteRow { .. } | Lane::Relative { .. } => {}
                    Lane::Swap => {
                        let first = rows[d];
                        let second = rows[other];
                        rows[d].assign(&second, exec);
                        rows[other].assign(&first, exec);
                        context.lanes = exec;
                    }
                }
                Flow::Next
            },
        ))
    }

    /// `ds_swizzle`, `ds_permute` and `ds_bpermute`, which use no memory.
    pub(super) fn permute(&self, kind: Kind) -> Compiled {
        let d = self.row(self.it.results[0])?;
        let address = self.row(self.it.sources[0])?;
        let data = self.row(self.it.sources[1])?;
        let offset = self.it.immediate as u32;
        let width = self.it.table.width() as u32;
        if matches!(kind, Kind::Swizzle) && offset >= 0xc000 {
            return Err("this swizzle".into());
        }
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let rows = &mut *context.registers;
                let from = &mut *context.targets;
                context.lanes = pair(rows, EXEC);
                let named = Row::from_fn(|lane| rows[address][lane].wrapping_add(offset) / 4 % width);
                match kind {
                    Kind::Permute { backward: true } => *from = named,
                    Kind::Permute { backward: false } => {
                        *from = splat(LANES as u32);
                        each(context.lanes).for_each(|lane| from[named[lane] as usize] = lane as u32);
                    }
                    _ => *from = Row::from_fn(|lane| swizzled(offset, lane as u32)),
                }
                let values = gather(
                    &rows[if matches!(kind, Kind::Swizzle) { address } else { data }],
                    from,
                    context.lanes,
                );
                rows[d].assign(&values, context.lanes);
                Flow::Next
            },
        ))
    }
}
