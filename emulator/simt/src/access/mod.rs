//! Loads, stores and atomics of a whole warp, by generic address.
//!
//! A *generic* address can name any kind of memory (see `window.rs`). Usually all lanes lie in one place, which
//! `span.rs` checks once for the whole warp. Next best is several pages of one allocation. All else, and every fault,
//! goes lane by lane through `scattered.rs`.

mod atomic;
mod pages;
mod span;

pub use rewarp_api::check::AccessKind;
use span::{Place, gather, scatter};

use crate::vector::with_vector_units;
use crate::{Context, Flow, Mask, Row, first, window};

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
}
