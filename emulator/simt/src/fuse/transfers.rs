//! Moves bytes between memory and compiled code, for the accesses that the code cannot make itself.
//!
//! An access must lie in the space that its instruction names, since loads and stores of different spaces may have
//! changed places. Nothing here faults: what is not plainly valid is refused, and left to the interpreter.

use rewarp_api::PAGE_SIZE;
use rewarp_schema::DeviceAddr;

use super::Space;
use super::services::LoadSite;
use crate::{AccessKind, Addresses, Context, Row, each, window};

#[inline(always)]
const fn high_word(address: u64) -> u32 {
    (address >> 32) as u32
}

impl Space {
    /// Whether the address is in global memory, and that is part of this space.
    #[inline(always)]
    pub(super) fn has_global(self, address: u64) -> bool {
        matches!(self, Space::Global | Space::Generic) && !(window::SHARED..window::END).contains(&address)
    }

    #[inline(always)]
    fn has_shared(self) -> bool {
        matches!(self, Space::Shared | Space::Generic)
    }
}

impl<const W: usize> Context<'_, W> {
    /// The `len` bytes at `address`, if they lie in one piece.
    #[inline(always)]
    pub(super) fn readable(&mut self, space: Space, address: u64, len: u32) -> Option<&[u8]> {
        let within = address as u32 as usize..address as u32 as usize + len as usize;
        match window::of(address) {
            _ if space.has_global(address) => self.global.map(DeviceAddr(address), len),
            window::SHARED if space.has_shared() => self.shared.get(within),
            window::ARGUMENTS => self.launch.arguments.get(within),
            _ => None,
        }
    }

    /// The same, for bytes that are then all written.
    #[inline(always)]
    pub(super) fn writable(&mut self, space: Space, address: u64, len: u32) -> Option<&mut [u8]> {
        if window::of(address) == window::SHARED && space.has_shared() {
            return self.shared.get_mut(address as u32 as usize..)?.get_mut(..len as usize);
        }
        let start = address as usize % PAGE_SIZE;
        let end = start + len as usize;
        if !space.has_global(address) || end > PAGE_SIZE {
            return None;
        }
        self.global.check_write(DeviceAddr(address), len.into()).ok()?;
        let page = self.global.page_mut(DeviceAddr(address)).ok()?;
        self.effects.touch(address, len as usize, AccessKind::Write);
        Some(&mut page[start..end])
    }

    /// Whether all executing lanes store to their space. An instruction set may have its own way with an overrun of
    /// shared memory, so that counts as leaving it.
    #[inline(always)]
    pub(super) fn stays_in(&self, space: Space, addresses: &Addresses<W>, size: u32) -> bool {
        let shared_end =
            if space.has_shared() { (self.shared.len() as u32).saturating_sub(size - 1) } else { 0 };
        let global_end = if space.has_global(0) { high_word(window::SHARED) } else { 0 };
        let mut is_inside = Row::<W>::ZERO;
        for lane in 0..W {
            let high = addresses.high[lane];
            let is_shared = (high == high_word(window::SHARED)) & (addresses.low[lane] < shared_end);
            let is_above = (high >= high_word(window::END)) & (global_end != 0);
            is_inside[lane] = u32::from(is_shared | is_above | (high < global_end));
        }
        self.lanes & !is_inside.nonzero() == 0
    }
}

/// Copies each executing lane's `SIZE` bytes to its place in `buffer`.
#[inline(always)]
pub(super) fn gather<const SIZE: usize, const W: usize>(
    context: &mut Context<'_, W>,
    site: &LoadSite,
    addresses: Addresses<W>,
    buffer: &mut [u8],
) -> Option<()> {
    let elements = &mut buffer.as_chunks_mut::<SIZE>().0[..W];
    // The other lanes repeat the first that executes.
    let lead = addresses.lead(context.lanes);
    let mut low = Row([lead as u32; W]);
    let mut high = Row([high_word(lead); W]);
    low.assign(&addresses.low, context.lanes);
    high.assign(&addresses.high, context.lanes);
    let mut least = u32::MAX;
    let mut most = 0;
    let mut misaligned = 0;
    let mut other_windows = 0;
    for lane in 0..W {
        // `min` and `max` would be calls in the test profile.
        least = if low[lane] < least { low[lane] } else { least };
        most = if low[lane] > most { low[lane] } else { most };
        misaligned |= low[lane] & (site.alignment - 1);
        other_windows |= high[lane] ^ high_word(lead);
    }
    if misaligned != 0 {
        return None;
    }
    let is_near = window::of(lead) == window::SHARED || (least ^ most) < PAGE_SIZE as u32;
    if other_windows == 0
        && is_near
        && let Some(len) = (most - least).checked_add(SIZE as u32)
        && let Some(bytes) = context.readable(site.space, window::of(lead) + u64::from(least), len)
    {
        for lane in 0..W {
            elements[lane] = *bytes.get((low[lane] - least) as usize..)?.first_chunk()?;
        }
        return Some(());
    }
    for lane in each(context.lanes).map(|lane| lane % W) {
        elements[lane] = *context.readable(site.space, addresses.get(lane), SIZE as u32)?.first_chunk()?;
    }
    Some(())
}

/// Fills `bytes` as memory has them: `size` bytes of each lane's `rows` after the last lane's.
#[inline(always)]
pub(super) fn lay_out<const W: usize>(rows: &[Row<W>], size: u32, bytes: &mut [u8]) {
    match size {
        1 => lay_out_parts::<1, 1, W>(rows, bytes),
        2 => lay_out_parts::<1, 2, W>(rows, bytes),
        4 => lay_out_parts::<1, 4, W>(rows, bytes),
        8 => lay_out_parts::<2, 4, W>(rows, bytes),
        _ => lay_out_parts::<4, 4, W>(rows, bytes),
    }
}

/// A lane has `BYTES` from each of `N` rows.
#[inline(always)]
fn lay_out_parts<const N: usize, const BYTES: usize, const W: usize>(rows: &[Row<W>], bytes: &mut [u8]) {
    /// The lanes of the narrowest warp.
    const GROUP: usize = 32;
    let rows = &rows[..N];
    for (group, bytes) in bytes.chunks_exact_mut(GROUP * N * BYTES).take(W / GROUP).enumerate() {
        // The compiler vectorises only what it knows not to overlap the rows.
        let mut parts = [[[0; BYTES]; N]; GROUP];
        for (lane, parts) in parts.iter_mut().enumerate() {
            for index in 0..N {
                parts[index]
                    .copy_from_slice(&rows[index].as_chunks::<GROUP>().0[group][lane].to_le_bytes()[..BYTES]);
            }
        }
        bytes.copy_from_slice(parts.as_flattened().as_flattened());
    }
}
