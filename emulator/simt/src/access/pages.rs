//! Loads and stores whose lanes lie in several pages of one allocation.
//!
//! The bounds have been checked for the whole warp, so this only has to look each page up, once for each run of lanes
//! in it.

use rewarp_api::PAGE_SIZE;
use rewarp_schema::DeviceAddr;

use crate::{AccessKind, Addresses, Context, Mask, Row, each, first};

impl<const W: usize> Context<'_, W> {
    /// Loads each lane's bytes. Returns `None` if a page cannot be loaded from the trace.
    #[inline(never)]
    pub(super) fn load_pages(
        &mut self,
        addresses: &Addresses<W>,
        size: u32,
        into: &mut [Row<W>],
    ) -> Option<()> {
        by_page(addresses, self.lanes).try_for_each(|(page, lanes)| {
            self.note_page(addresses, lanes, size, AccessKind::Read);
            let bytes = self.global.page(page).ok()?;
            for (index, row) in into.iter_mut().enumerate() {
                for lane in each(lanes) {
                    let at = addresses.low[lane] as usize % PAGE_SIZE + 4 * index;
                    let word = u32::from_le_bytes(bytes.as_chunks().0[at / 4]) >> (at % 4 * 8);
                    row[lane] = word & u32::MAX >> (32 - 8 * size.min(4));
                }
            }
            Some(())
        })
    }

    #[inline(never)]
    pub(super) fn store_pages(&mut self, addresses: &Addresses<W>, size: u32, from: &[Row<W>]) -> Option<()> {
        by_page(addresses, self.lanes).try_for_each(|(page, lanes)| {
            self.note_page(addresses, lanes, size, AccessKind::Write);
            let bytes = self.global.page_mut(page).ok()?;
            for (index, row) in from.iter().enumerate() {
                for lane in each(lanes) {
                    let at = addresses.low[lane] as usize % PAGE_SIZE + 4 * index;
                    let word = row[lane].to_le_bytes();
                    match size {
                        4.. => bytes.as_chunks_mut().0[at / 4] = word,
                        _ => bytes[at..][..size as usize].copy_from_slice(&word[..size as usize]),
                    }
                }
            }
            Some(())
        })
    }

    #[inline(always)]
    fn note_page(&mut self, addresses: &Addresses<W>, lanes: Mask, size: u32, kind: AccessKind) {
        if let Some(footprint) = &mut self.effects.footprint {
            let all = each(lanes).map(|lane| addresses.get(lane));
            let (least, most) = all.fold((u64::MAX, 0), |(least, most), at| (at.min(least), at.max(most)));
            footprint.add(least, (most - least) as usize + size as usize, kind);
        }
    }
}

/// Cuts `lanes`, whose addresses have one high word, into neighbours that are in the same page.
#[inline(always)]
fn by_page<const W: usize>(
    addresses: &Addresses<W>,
    mut lanes: Mask,
) -> impl Iterator<Item = (DeviceAddr, Mask)> {
    std::iter::from_fn(move || {
        let lead = each(lanes).next()?;
        let before = lanes;
        while lanes != 0 && (addresses.low[first(lanes)] ^ addresses.low[lead]) < PAGE_SIZE as u32 {
            lanes &= lanes - 1;
        }
        Some((DeviceAddr(addresses.get(lead)), before & !lanes))
    })
}
