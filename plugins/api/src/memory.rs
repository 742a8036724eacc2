//! Global and constant device memory, in copy-on-write pages.
//!
//! Cloning a [`DeviceMemory`] copies no page, so snapshots and checkpoints are cheap. A page may also be *deferred*,
//! and is then read from a trace at its first use.

mod allocation;
mod bounds;
mod pages;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

pub use allocation::{Allocation, AllocationKind, GUARD, MAPPING_GRANULE};
use pages::{Node, Page, Pages};
pub use pages::{PAGE_SIZE, PageBytes};
use rewarp_schema::DeviceAddr;

const PAGE: u64 = PAGE_SIZE as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    #[error("{len} bytes at {address} are not inside one live device allocation")]
    Outside { address: DeviceAddr, len: u64 },
    #[error("the device may only read the memory at {0}")]
    ReadOnly(DeviceAddr),
    #[error("{size} bytes at {start} overlap another allocation or lie beyond 48-bit addresses")]
    Unplaceable { start: DeviceAddr, size: u64 },
    #[error("the device memory at {0} cannot be loaded from the trace")]
    Unavailable(DeviceAddr),
}

/// The device's allocations and their contents. Cloning is cheap, and untouched pages cost nothing.
#[derive(Clone, Default)]
pub struct DeviceMemory {
    /// Sorted by address.
    allocations: Arc<Vec<Allocation>>,
    /// The allocations that [`DeviceMemory::confine`] has put out of reach, such as other devices'. Sorted by address.
    foreign: Arc<Vec<Allocation>>,
    /// What [`DeviceMemory::protect`] has closed to writes.
    read_only: Arc<Vec<Range<DeviceAddr>>>,
    pages: Pages,
}

impl DeviceMemory {
    pub fn read(&self, address: DeviceAddr, into: &mut [u8]) -> Result<(), MemoryError> {
        self.check(address, into.len() as u64)?;
        self.read_pages(address, into)
    }

    /// Like [`DeviceMemory::read`], whether or not the bytes are allocated.
    pub fn read_pages(&self, address: DeviceAddr, into: &mut [u8]) -> Result<(), MemoryError> {
        for (at, within, part) in pieces(address, into.len() as u64) {
            into[part].copy_from_slice(&self.page(at)?[within]);
        }
        Ok(())
    }

    /// Reads as a debugger does, on any device, as far as the end of the allocation, and returns how many bytes that was.
    pub fn read_allocated(&self, address: DeviceAddr, into: &mut [u8]) -> usize {
        let allocation = self.allocation_at(address).or_else(|| self.foreign_at(address));
        let left = allocation.map_or(0, |it| it.size - (address.0 - it.start.0));
        let len = left.min(into.len() as u64) as usize;
        self.read_pages(address, &mut into[..len]).map_or(0, |()| len)
    }

    pub fn write(&mut self, address: DeviceAddr, bytes: &[u8]) -> Result<(), MemoryError> {
        self.check_write(address, bytes.len() as u64)?;
        for (at, within, part) in pieces(address, bytes.len() as u64) {
            match bytes[part.clone()].try_into() {
                Ok(whole) => *self.pages.get_mut(at.0 / PAGE) = Page::holding(whole),
                Err(_) => self.page_mut(at)?[within].copy_from_slice(&bytes[part]),
            }
        }
        Ok(())
    }

    /// Repeats `pattern` over `len` bytes. Whole pages with equal contents are stored once.
    pub fn fill(&mut self, address: DeviceAddr, len: u64, pattern: &[u8]) -> Result<(), MemoryError> {
        self.check(address, len)?;
        if len == 0 {
            return Ok(());
        }
        if pattern.iter().all(|&byte| byte == 0) {
            return self.zero(address.0..address.0 + len);
        }
        let mut whole: Option<Page> = None;
        for (at, within, part) in pieces(address, len) {
            let repeats = within.len() == PAGE_SIZE && PAGE_SIZE.is_multiple_of(pattern.len());
            if repeats && let Some(page) = &whole {
                *self.pages.get_mut(at.0 / PAGE) = page.clone();
                continue;
            }
            let source = pattern.iter().cycle().skip(part.start % pattern.len());
            self.page_mut(at)?[within].iter_mut().zip(source).for_each(|(to, from)| *to = *from);
            if repeats {
                whole = Some(self.pages.get(at.0 / PAGE).clone());
            }
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<(), MemoryError> {
        let head_end = range.start.next_multiple_of(PAGE).min(range.end);
        let tail_start = (range.end / PAGE * PAGE).max(head_end);
        if head_end < tail_start {
            self.pages.clear(head_end / PAGE, tail_start / PAGE - 1);
        }
        for edge in [range.start..head_end, tail_start..range.end] {
            for (at, within, _) in pieces(DeviceAddr(edge.start), edge.end - edge.start) {
                if !matches!(self.pages.get(at.0 / PAGE), Page::Zero) {
                    self.page_mut(at)?[within].fill(0);
                }
            }
        }
        Ok(())
    }

    /// The page that holds `address`, whether or not it is allocated.
    #[inline]
    pub fn page(&self, address: DeviceAddr) -> Result<&PageBytes, MemoryError> {
        self.pages.get(address.0 / PAGE).bytes().ok_or(MemoryError::Unavailable(address))
    }

    /// Like [`DeviceMemory::page`]. The page counts as changed.
    #[inline]
    pub fn page_mut(&mut self, address: DeviceAddr) -> Result<&mut PageBytes, MemoryError> {
        self.pages.get_mut(address.0 / PAGE).bytes_mut().ok_or(MemoryError::Unavailable(address))
    }

    /// Replaces the page that holds `address`, whether or not it is allocated.
    pub fn set_page(&mut self, address: DeviceAddr, bytes: &PageBytes) {
        let is_zero = *bytes == [0; PAGE_SIZE];
        *self.pages.get_mut(address.0 / PAGE) = if is_zero { Page::Zero } else { Page::holding(bytes) };
    }

    /// Replaces the page that holds `address` by one that `load` fills at its first use, or fails to.
    pub fn defer_page(
        &mut self,
        address: DeviceAddr,
        load: impl Fn(&mut PageBytes) -> bool + Send + Sync + 'static,
    ) {
        *self.pages.get_mut(address.0 / PAGE) = Page::deferred(Box::new(load));
    }

    /// Replaces the page that holds `address` by that of `other`.
    pub fn share_page(&mut self, other: &DeviceMemory, address: DeviceAddr) {
        *self.pages.get_mut(address.0 / PAGE) = other.pages.get(address.0 / PAGE).clone();
    }

    /// The starts of the pages written since `earlier` was cloned, in order, though maybe with the same bytes.
    ///
    /// The time taken follows the change, not the size of the memory.
    pub fn changed_pages(&self, earlier: &DeviceMemory) -> Vec<DeviceAddr> {
        let mut numbers = Vec::new();
        if !self.pages.is_same(&earlier.pages) {
            self.pages.differences(&earlier.pages, 0, &mut numbers);
        }
        numbers.into_iter().map(|number| DeviceAddr(number * PAGE)).collect()
    }
}

/// Cuts a range at page boundaries: each piece's address, its place in the page, and its place in the range.
fn pieces(address: DeviceAddr, len: u64) -> impl Iterator<Item = (DeviceAddr, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = DeviceAddr(address.0 + done);
        let from = done as usize;
        let offset = (at.0 % PAGE) as usize;
        let count = (PAGE - offset as u64).min(len - done) as usize;
        done += count as u64;
        if count == 0 { None } else { Some((at, offset..offset + count, from..from + count)) }
    })
}
