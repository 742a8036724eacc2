//! Atomic updates of memory by a warp. Its lanes take their turns in order, lowest first, so the result never varies.

use rewarp_api::PAGE_SIZE;
use rewarp_schema::DeviceAddr;

use super::span::Place;
use crate::context::Update;
use crate::{AccessKind, Addresses, Context, Flow, Pc, Row, each};

impl<const W: usize> Context<'_, W> {
    /// Replaces `size` bytes, at most 8, in each lane in turn. `change` is given the lane and the old value.
    #[inline(always)]
    pub fn update(
        &mut self,
        addresses: &Addresses<W>,
        size: u32,
        mut change: impl FnMut(usize, u64) -> u64,
    ) -> Result<(), Flow> {
        let span = self.locate(addresses, size, AccessKind::Atomic);
        let is_observed = self.is_observed();
        let mut updates = std::mem::take(&mut self.effects.updates);
        let mut apply = |lane, bytes: &mut [u8]| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            let old = u64::from_le_bytes(word);
            let new = change(lane, old);
            bytes.copy_from_slice(&new.to_le_bytes()[..bytes.len()]);
            if is_observed {
                updates.push(Update { lane, address: addresses.get(lane), old, new });
            }
        };
        let bytes = match span.place {
            Place::Shared => &mut *self.shared,
            Place::Page(page) if let Ok(bytes) = self.global.page_mut(page) => &mut bytes[..],
            _ => {
                self.probe(addresses, size, AccessKind::Atomic)?;
                for lane in each(self.lanes) {
                    let word = &mut [0; 8][..size as usize];
                    self.read_checked(lane, addresses.get(lane), word);
                    apply(lane, word);
                    self.write_checked(lane, addresses.get(lane), word);
                }
                self.effects.updates = updates;
                return Ok(());
            }
        };
        for lane in each(self.lanes).map(|lane| lane % W) {
            let at = span.offsets[lane] as usize;
            apply(lane, &mut bytes[at..at + size as usize]);
        }
        self.effects.updates = updates;
        Ok(())
    }

    /// Like [`Context::update`], for 16 bytes.
    pub fn update_wide(
        &mut self,
        addresses: &Addresses<W>,
        mut change: impl FnMut(usize, u128) -> u128,
    ) -> Result<(), Flow> {
        const SIZE: u32 = u128::BITS / 8;
        if self.is_observed() {
            self.observe(addresses, SIZE, AccessKind::Atomic);
        }
        self.probe(addresses, SIZE, AccessKind::Atomic)?;
        for lane in each(self.lanes) {
            let mut old = [0; SIZE as usize];
            self.read_checked(lane, addresses.get(lane), &mut old);
            self.write_checked(
                lane,
                addresses.get(lane),
                &change(lane, u128::from_le_bytes(old)).to_le_bytes(),
            );
        }
        Ok(())
    }

    /// Puts off an update of 4 or 8 bytes whose result is never used, so that blocks on other cores do not conflict
    /// over it. When the earlier blocks have ended, the instruction at `pc` is asked for its [`crate::Change`].
    /// Returns false if the update has to be made now.
    #[inline(always)]
    pub fn defer(
        &mut self,
        pc: Pc,
        addresses: &Addresses<W>,
        size: u32,
        operands: impl Fn(usize) -> u64,
    ) -> bool {
        let Some(mut footprint) = self.effects.footprint.take() else { return false };
        let is_global =
            matches!(self.locate(addresses, size, AccessKind::Atomic).place, Place::Page(_) | Place::Pages);
        if is_global {
            let mut left = self.lanes;
            let mut values = [0; W];
            for (lane, value) in values.iter_mut().enumerate() {
                *value = operands(lane);
            }
            while let Some(lane) = each(left).next() {
                let page = DeviceAddr(addresses.get(lane));
                let pages = Row::<W>::from_fn(|it| addresses.low[it] / PAGE_SIZE as u32);
                let lanes = pages.equal_to(pages[lane]) & left;
                footprint.is_ordered |= self.global.page(page).is_err();
                footprint.defer(pc, size, page, lanes, &addresses.low, &values);
                left &= !lanes;
            }
        }
        self.effects.footprint = Some(footprint);
        is_global
    }
}
