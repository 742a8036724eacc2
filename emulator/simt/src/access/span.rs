//! The fast path of a warp's load or store, for when all its lanes lie in one place, such as one page.
//!
//! Bounds and alignment are then checked once, and each lane needs only an offset.

use rewarp_api::PAGE_SIZE;
use rewarp_schema::DeviceAddr;

use crate::vector::gather_near;
use crate::window::{self, LOCAL_BYTES};
use crate::{AccessKind, Addresses, Context, Mask, Row, each};

/// Where all lanes of an access lie, when that is one place.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Shared,
    Local,
    Arguments,
    Page(DeviceAddr),
    /// Several pages of one allocation.
    Pages,
    Scattered,
}

/// An access whose bounds and alignment have been checked, unless its place is `Scattered`.
pub(super) struct Span<const W: usize> {
    pub place: Place,
    /// From the start of the place. Lanes that take no part repeat the first that does.
    pub offsets: Row<W>,
    /// All lanes have the same offset.
    pub uniform: bool,
}

impl<const W: usize> Context<'_, W> {
    /// Finds the place that all executing lanes access, and shows the access to any observers.
    #[inline(always)]
    pub(super) fn locate(&mut self, addresses: &Addresses<W>, size: u32, kind: AccessKind) -> Span<W> {
        if self.effects.accesses.is_some() {
            self.observe(addresses, size, kind);
        }
        let lead = addresses.lead(self.lanes);
        let mut offsets = Row([lead as u32; W]);
        let mut high = Row([(lead >> 32) as u32; W]);
        offsets.assign(&addresses.low, self.lanes);
        high.assign(&addresses.high, self.lanes);
        // Each lane's local memory is a column of the same rows.
        let keep = match window::of(lead) {
            window::LOCAL => LOCAL_BYTES - 1,
            _ => u32::MAX,
        };
        let mut least = u32::MAX;
        let mut most = 0;
        // Not 0 if any lane is misaligned, or in another window.
        let mut odd = 0;
        let align = if self.allows_unaligned && kind != AccessKind::Atomic { size.min(4) } else { size };
        for lane in 0..W {
            offsets[lane] &= keep;
            // `min` and `max` would be calls in the test profile.
            least = if offsets[lane] < least { offsets[lane] } else { least };
            most = if offsets[lane] > most { offsets[lane] } else { most };
            odd |= offsets[lane] & (align - 1) | high[lane] ^ (lead >> 32) as u32;
        }
        let end = most as usize + size as usize;
        let len = end - least as usize;
        let place = match window::of(lead) {
            _ if odd != 0 => Place::Scattered,
            window::SHARED if end <= self.shared.len() => Place::Shared,
            window::LOCAL if end <= 4 * self.locals.len() => Place::Local,
            window::ARGUMENTS if end <= self.launch.arguments.len() && kind == AccessKind::Read => {
                Place::Arguments
            }
            base if self.global.check(DeviceAddr(base + u64::from(least)), len as u64).is_err() => {
                Place::Scattered
            }
            base if kind != AccessKind::Read
                && self.global.is_read_only(DeviceAddr(base + u64::from(least)), len as u64) =>
            {
                Place::Scattered
            }
            _ if (least as usize ^ (end - 1)) >= PAGE_SIZE => {
                if align == size {
                    Place::Pages
                } else {
                    Place::Scattered
                }
            }
            base => {
                self.effects.touch(base + u64::from(least), len, kind);
                offsets = Row::from_fn(|lane| offsets[lane] % PAGE_SIZE as u32);
                Place::Page(DeviceAddr(lead))
            }
        };
        Span { place, offsets, uniform: least == most }
    }
}

impl<const W: usize> Span<W> {
    /// Whether each lane's word follows the last one's.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        (0..W).fold(0, |odd, lane| odd | self.offsets[lane].wrapping_sub(4 * lane as u32) ^ self.offsets[0])
            == 0
    }
}

#[inline(always)]
pub(super) fn gather<const W: usize>(bytes: &[u8], span: &Span<W>, size: u32) -> Row<W> {
    let words = bytes.as_chunks::<4>().0;
    let offsets = &span.offsets;
    match size {
        1 => Row::from_fn(|lane| bytes[offsets[lane] as usize].into()),
        2 => Row::from_fn(|lane| u16::from_le_bytes(bytes.as_chunks().0[offsets[lane] as usize / 2]).into()),
        _ if span.uniform => Row([u32::from_le_bytes(words[offsets[0] as usize / 4]); W]),
        _ if let Some(row) = gather_near(bytes, offsets, 0) => row,
        _ => Row::from_fn(|lane| u32::from_le_bytes(words[offsets[lane] as usize / 4])),
    }
}

#[inline(always)]
pub(super) fn scatter<const W: usize>(
    bytes: &mut [u8],
    span: &Span<W>,
    size: u32,
    row: &Row<W>,
    lanes: Mask,
) {
    let at = |lane: usize| (span.offsets[lane % W] / size) as usize;
    match size {
        1 => each(lanes).for_each(|lane| bytes[at(lane)] = row[lane] as u8),
        2 => {
            each(lanes).for_each(|lane| bytes.as_chunks_mut().0[at(lane)] = (row[lane] as u16).to_le_bytes())
        }
        _ if span.is_contiguous() => {
            let words = &mut bytes.as_chunks_mut().0[at(0)..][..W];
            (0..W).for_each(|lane| words[lane] = row[lane].to_le_bytes());
        }
        _ => each(lanes).for_each(|lane| bytes.as_chunks_mut().0[at(lane)] = row[lane % W].to_le_bytes()),
    }
}
