//! The fastest path of loads and stores, for a *regular* access: one whose lanes share an address or follow each other,
//! as most do. A whole warp is checked at once.
//!
//! A function that returns `None` has changed nothing. The general path in `access/` then makes the access or faults.

use rewarp_api::PAGE_SIZE;
use rewarp_schema::DeviceAddr;

use crate::window::{self, LOCAL_BYTES};
use crate::{AccessKind, Context, Row, first, vector};

/// Where the executing lanes of a regular access lie.
#[derive(Clone, Copy)]
pub struct Pattern {
    /// The first one's address.
    pub lead: u64,
    /// Whether the others have the same. Otherwise each lane's bytes follow the last lane's.
    is_uniform: bool,
}

impl Pattern {
    #[inline(always)]
    pub fn uniform(lead: u64) -> Self {
        Pattern { lead, is_uniform: true }
    }
}

/// The bytes of an access, around its first executing lane.
struct Extent {
    /// How far before that lane's address lane 0 would be, and how far a whole warp would reach from there.
    skipped: usize,
    whole: usize,
    /// From that address to the end of the last executing lane's bytes.
    len: usize,
}

impl<const W: usize> Context<'_, W> {
    /// The pattern of these addresses, for an access of `N` words. Each lane's local memory counts as the same.
    #[inline(always)]
    pub fn pattern<const N: usize>(&self, low: &Row<W>, high: &Row<W>) -> Option<Pattern> {
        let head = first(self.lanes) % W;
        let tail = self.lanes.checked_ilog2()? as usize % W;
        let lead = u64::from(high[head]) << 32 | u64::from(low[head]);
        let span = low[tail].checked_sub(low[head])?;
        let is_local = window::of(lead) == window::LOCAL;
        let steps = if is_local || span == 0 { &Row::ZERO } else { &const { Row::steps(4 * N as u32) } };
        let keep = if is_local { LOCAL_BYTES - 1 } else { u32::MAX };
        if !vector::follows(low, high, head, steps, keep, self.lanes) {
            return None;
        }
        Some(Pattern { lead, is_uniform: is_local || span == 0 })
    }

    #[inline(always)]
    fn extent<const N: usize>(&self, Pattern { lead, is_uniform }: Pattern) -> Option<Extent> {
        let head = first(self.lanes);
        let tail = self.lanes.checked_ilog2()? as usize;
        let stride = if is_uniform { 0 } else { 4 * N };
        let align = if self.allows_unaligned { 4 } else { 4 * N as u64 };
        if self.is_observed() || !lead.is_multiple_of(align) {
            return None;
        }
        Some(Extent {
            skipped: stride * head,
            whole: stride * (W - 1) + 4 * N,
            len: stride * (tail - head) + 4 * N,
        })
    }

    /// `N` words in each lane. Those of lanes that do not execute are arbitrary.
    #[inline(always)]
    pub fn load_regular<const N: usize>(&mut self, pattern: Pattern) -> Option<[Row<W>; N]> {
        // Each kind gets code of its own.
        if pattern.is_uniform {
            self.load_pattern(Pattern { is_uniform: true, ..pattern })
        } else {
            self.load_pattern(Pattern { is_uniform: false, ..pattern })
        }
    }

    #[inline(always)]
    fn load_pattern<const N: usize>(&mut self, pattern: Pattern) -> Option<[Row<W>; N]> {
        let Extent { skipped, whole, len } = self.extent::<N>(pattern)?;
        let lead = pattern.lead;
        let within =
            |space: u64| ((lead % space) as usize).checked_sub(skipped).map(|start| start..start + whole);
        let bytes = match window::of(lead) {
            ..window::SHARED => {
                self.global.check(DeviceAddr(lead), len as u64).ok()?;
                let bytes = self.global.page(DeviceAddr(lead)).ok()?.get(within(PAGE_SIZE as u64)?)?;
                self.effects.touch(lead, len, AccessKind::Read);
                bytes
            }
            window::SHARED => self.shared.get(within(window::BYTES)?)?,
            window::ARGUMENTS => self.launch.arguments.get(within(window::BYTES)?)?,
            window::LOCAL if pattern.is_uniform => {
                return self.locals.get(within(LOCAL_BYTES.into())?.start / 4..)?.first_chunk().copied();
            }
            _ => return None,
        };
        let words = bytes.as_chunks::<4>().0;
        let mut rows = [Row::ZERO; N];
        if pattern.is_uniform {
            for (row, word) in rows.iter_mut().zip(words.first_chunk::<N>()?) {
                *row = Row([u32::from_le_bytes(*word); W]);
            }
            return Some(rows);
        }
        let words = words.get(..N * W)?;
        for lane in 0..W {
            for index in 0..N {
                rows[index][lane] = u32::from_le_bytes(words[N * lane + index]);
            }
        }
        Some(rows)
    }

    /// One word in each lane, `offset` after these places in shared memory. Tiles are read a few neighbours at a time.
    #[inline(always)]
    pub fn load_shared(&self, places: &Row<W>, offset: u32) -> Option<Row<W>> {
        if self.is_observed() { None } else { vector::gather_near(self.shared, places, offset) }
    }

    #[inline(always)]
    pub fn store_regular<const N: usize>(&mut self, pattern: Pattern, from: &[Row<W>; N]) -> Option<()> {
        let Extent { skipped, whole, len } = self.extent::<N>(pattern)?;
        let lead = pattern.lead;
        let lanes = self.lanes;
        let within =
            |space: u64| ((lead % space) as usize).checked_sub(skipped).map(|start| start..start + whole);
        let bytes = match window::of(lead) {
            ..window::SHARED => {
                self.global.check_write(DeviceAddr(lead), len as u64).ok()?;
                let range = within(PAGE_SIZE as u64).filter(|range| range.end <= PAGE_SIZE)?;
                let page = self.global.page_mut(DeviceAddr(lead)).ok()?;
                self.effects.touch(lead, len, AccessKind::Write);
                &mut page[range]
            }
            window::SHARED => self.shared.get_mut(within(window::BYTES)?)?,
            window::LOCAL if pattern.is_uniform => {
                let rows =
                    self.locals.get_mut(within(LOCAL_BYTES.into())?.start / 4..)?.first_chunk_mut::<N>()?;
                for index in 0..N {
                    rows[index].assign(&from[index], lanes);
                }
                return Some(());
            }
            _ => return None,
        };
        let words = bytes.as_chunks_mut::<4>().0;
        if pattern.is_uniform {
            let last = lanes.ilog2() as usize % W;
            words.iter_mut().zip(from).for_each(|(word, row)| *word = row[last].to_le_bytes());
        } else if lanes == Row::<W>::ALL {
            let words = &mut words[..N * W];
            for lane in 0..W {
                for index in 0..N {
                    words[N * lane + index] = from[index][lane].to_le_bytes();
                }
            }
        } else {
            for lane in crate::each(lanes) {
                for index in 0..N {
                    words[N * lane + index] = from[index][lane % W].to_le_bytes();
                }
            }
        }
        Some(())
    }
}
