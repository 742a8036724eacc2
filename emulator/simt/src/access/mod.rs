//! Loads, stores and atomics of a whole warp, by generic address.

use rewarp_api::PAGE_SIZE;
pub use rewarp_api::check::AccessKind;
use rewarp_schema::DeviceAddr;

use crate::context::Update;
use crate::vector::{gather_near, with_vector_units};
use crate::window::{self, LOCAL_BYTES};
use crate::{Context, Flow, Mask, Pc, Row, each, first};

/// A generic address in each lane.
#[derive(Clone, Copy, Debug)]
pub struct Addresses<const W: usize> {
    pub low: Row<W>,
    pub high: Row<W>,
}

impl<const W: usize> Addresses<W> {
    #[inline(always)]
    pub fn get(&self, lane: usize) -> u64 {
        u64::from(self.high[lane]) << 32 | u64::from(self.low[lane])
    }

    /// The address of the first of `lanes`.
    #[inline(always)]
    pub fn lead(&self, lanes: Mask) -> u64 {
        self.get(first(lanes) % W)
    }

    /// The lanes whose address has the same high word as `address`.
    #[inline(always)]
    pub(crate) fn in_window_of(&self, address: u64) -> Mask {
        self.high.equal_to((address >> 32) as u32)
    }

    pub fn from_fn(address: impl Fn(usize) -> u64) -> Self {
        let low = Row::from_fn(|lane| address(lane) as u32);
        Addresses { low, high: Row::from_fn(|lane| (address(lane) >> 32) as u32) }
    }
}

/// An access that an instruction made or tried.
#[derive(Clone, Debug)]
pub struct Access<const W: usize> {
    pub kind: AccessKind,
    pub lanes: Mask,
    pub addresses: Addresses<W>,
    pub size: u32,
    /// Where a write's rows begin among those that the instruction stored.
    pub(crate) stored: usize,
}

/// Where all lanes of an access lie, when that is one place.
#[derive(Clone, Copy)]
enum Place {
    Shared,
    Local,
    Arguments,
    Page(DeviceAddr),
    /// Several pages of one allocation.
    Pages,
    Scattered,
}

/// A checked access.
struct Span<const W: usize> {
    place: Place,
    /// From the start of the place. Lanes that take no part repeat the first that does.
    offsets: Row<W>,
    uniform: bool,
}

impl<const W: usize> Context<'_, W> {
    /// Reads `size` bytes in each lane into rows of words, zero-extended.
    #[inline(always)]
    pub fn load(&mut self, addresses: &Addresses<W>, size: u32, into: &mut [Row<W>]) -> Result<(), Flow> {
        with_vector_units(
            #[inline(always)]
            || self.load_any(addresses, size, into),
        )
    }

    #[inline(always)]
    fn load_any(&mut self, addresses: &Addresses<W>, size: u32, into: &mut [Row<W>]) -> Result<(), Flow> {
        if size == 4
            && let Some([row]) =
                self.pattern::<1>(&addresses.low, &addresses.high).and_then(|it| self.load_regular(it))
        {
            into[0] = row;
            return Ok(());
        }
        let span = self.locate(addresses, size, AccessKind::Read);
        let bytes = match span.place {
            Place::Shared => &*self.shared,
            Place::Arguments => &self.launch.arguments[..],
            Place::Local if span.uniform && size >= 4 => {
                into.copy_from_slice(&self.locals[span.offsets[0] as usize / 4..][..into.len()]);
                return Ok(());
            }
            Place::Page(page) if let Ok(bytes) = self.global.page(page) => &bytes[..],
            Place::Pages if self.load_pages(addresses, size, into).is_some() => return Ok(()),
            _ => return self.load_scattered(addresses, size, into),
        };
        for (index, row) in into.iter_mut().enumerate() {
            *row = gather(&bytes[4 * index..], &span, size.min(4));
        }
        Ok(())
    }

    /// Writes `size` bytes in each lane, lowest lane first.
    #[inline(always)]
    pub fn store(&mut self, addresses: &Addresses<W>, size: u32, from: &[Row<W>]) -> Result<(), Flow> {
        with_vector_units(
            #[inline(always)]
            || self.store_any(addresses, size, from),
        )
    }

    #[inline(always)]
    fn store_any(&mut self, addresses: &Addresses<W>, size: u32, from: &[Row<W>]) -> Result<(), Flow> {
        if size == 4
            && let Some(from) = from.first_chunk::<1>()
            && self
                .pattern::<1>(&addresses.low, &addresses.high)
                .and_then(|it| self.store_regular(it, from))
                .is_some()
        {
            return Ok(());
        }
        let span = self.locate(addresses, size, AccessKind::Write);
        if self.effects.accesses.is_some() {
            self.effects.stored.extend_from_slice(from);
        }
        let bytes = match span.place {
            Place::Shared => &mut *self.shared,
            Place::Local if span.uniform && size >= 4 => {
                let rows = &mut self.locals[span.offsets[0] as usize / 4..];
                rows.iter_mut().zip(from).for_each(|(to, from)| to.assign(from, self.lanes));
                return Ok(());
            }
            Place::Page(page) if let Ok(bytes) = self.global.page_mut(page) => &mut bytes[..],
            Place::Pages if self.store_pages(addresses, size, from).is_some() => return Ok(()),
            _ => return self.store_scattered(addresses, size, from),
        };
        for (index, row) in from.iter().enumerate() {
            scatter(&mut bytes[4 * index..], &span, size.min(4), row, self.lanes);
        }
        Ok(())
    }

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

    /// Leaves an update of 4 or 8 bytes, whose result is never used, until the blocks ahead of this one have ended.
    /// Then the instruction at `pc` gives the [`crate::Change`]. False if it has to be made now.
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
            let operands = std::array::from_fn(operands);
            while let Some(lane) = each(left).next() {
                let page = DeviceAddr(addresses.get(lane));
                let pages = Row::<W>::from_fn(|it| addresses.low[it] / PAGE_SIZE as u32);
                let lanes = pages.equal_to(pages[lane]) & left;
                footprint.is_ordered |= self.global.page(page).is_err();
                footprint.defer(pc, size, page, lanes, &addresses.low, &operands);
                left &= !lanes;
            }
        }
        self.effects.footprint = Some(footprint);
        is_global
    }

    #[inline(always)]
    fn locate(&mut self, addresses: &Addresses<W>, size: u32, kind: AccessKind) -> Span<W> {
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

    #[cold]
    pub(crate) fn observe(&mut self, addresses: &Addresses<W>, size: u32, kind: AccessKind) {
        let addresses = Addresses::from_fn(|lane| match window::of(addresses.get(lane)) {
            window::LOCAL => window::local(self.first_thread + lane as u32, addresses.low[lane]),
            _ => addresses.get(lane),
        });
        if let Some(all) = &mut self.effects.accesses {
            all.push(Access { kind, lanes: self.lanes, addresses, size, stored: self.effects.stored.len() });
        }
    }

    /// `None` if a page cannot be loaded.
    #[inline(never)]
    fn load_pages(&mut self, addresses: &Addresses<W>, size: u32, into: &mut [Row<W>]) -> Option<()> {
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
    fn store_pages(&mut self, addresses: &Addresses<W>, size: u32, from: &[Row<W>]) -> Option<()> {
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

impl<const W: usize> Span<W> {
    /// Whether each lane's word follows the last one's.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        (0..W).fold(0, |odd, lane| odd | self.offsets[lane].wrapping_sub(4 * lane as u32) ^ self.offsets[0])
            == 0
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

#[inline(always)]
fn gather<const W: usize>(bytes: &[u8], span: &Span<W>, size: u32) -> Row<W> {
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
fn scatter<const W: usize>(bytes: &mut [u8], span: &Span<W>, size: u32, row: &Row<W>, lanes: Mask) {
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
