//! Global and constant device memory, in copy-on-write pages.

mod pages;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::MemoryKind;

use crate::plugin::DRIVER_WINDOW;
use pages::{Node, Page, Pages};
pub use pages::{PAGE_SIZE, PageBytes};

const PAGE: u64 = PAGE_SIZE as u64;
const ADDRESS_LIMIT: u64 = PAGE << Pages::BITS;

/// The least gap between the allocations that rewarp places.
pub const GUARD: u64 = 64 << 10;
/// What a program maps itself begins and ends at multiples of this. Mappings that touch are one buffer.
pub const MAPPING_GRANULE: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum AllocationKind {
    Global,
    /// A module's variable in global memory.
    Variable,
    /// A module's variable in constant memory.
    Constant,
    /// Host memory that the device can reach, pinned or registered.
    Pinned,
    Managed,
}

impl From<MemoryKind> for AllocationKind {
    fn from(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Global => Self::Global,
            MemoryKind::Variable => Self::Variable,
            MemoryKind::Constant => Self::Constant,
            MemoryKind::Pinned => Self::Pinned,
            MemoryKind::Managed => Self::Managed,
        }
    }
}

impl From<AllocationKind> for MemoryKind {
    fn from(kind: AllocationKind) -> Self {
        match kind {
            AllocationKind::Global => Self::Global,
            AllocationKind::Variable => Self::Variable,
            AllocationKind::Constant => Self::Constant,
            AllocationKind::Pinned => Self::Pinned,
            AllocationKind::Managed => Self::Managed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Allocation {
    pub start: DeviceAddr,
    pub size: u64,
    pub kind: AllocationKind,
}

impl Allocation {
    /// Whether the program can touch it too.
    pub fn is_mirrored(&self) -> bool {
        matches!(self.kind, AllocationKind::Pinned | AllocationKind::Managed)
    }

    pub fn range(&self) -> Range<u64> {
        self.start.0..self.start.0 + self.size
    }

    /// Whether all `len` bytes at `address` lie inside.
    #[inline]
    pub fn holds(&self, address: DeviceAddr, len: u64) -> bool {
        let offset = address.0.wrapping_sub(self.start.0);
        offset <= self.size && len <= self.size - offset
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    #[error("{len} bytes at {address} are not inside one live device allocation")]
    Outside { address: DeviceAddr, len: u64 },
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
    /// Those of other devices, which [`DeviceMemory::confine`] has set aside. Sorted by address.
    foreign: Arc<Vec<Allocation>>,
    pages: Pages,
}

impl DeviceMemory {
    pub fn allocate(&mut self, allocation: Allocation) -> Result<(), MemoryError> {
        let Allocation { start, size, .. } = allocation;
        let index = self.allocations.partition_point(|other| other.start < start);
        let floor = self.allocations[..index].last().map_or(0, |before| before.start.0 + before.size);
        let ceiling = self.allocations.get(index).map_or(ADDRESS_LIMIT, |after| after.start.0);
        if start.0 < floor || start.0 >= ceiling || size > ceiling - start.0 {
            return Err(MemoryError::Unplaceable { start, size });
        }
        Arc::make_mut(&mut self.allocations).insert(index, allocation);
        Ok(())
    }

    /// Ends the allocation that begins at `start`. Its bytes become zeros.
    pub fn free(&mut self, start: DeviceAddr) -> Option<Allocation> {
        let index = self.allocations.binary_search_by_key(&start, |allocation| allocation.start).ok()?;
        // Only a page that cannot be loaded fails, and it stays unreadable.
        let _ = self.fill(start, self.allocations[index].size, &[0]);
        Some(Arc::make_mut(&mut self.allocations).remove(index))
    }

    /// Sets aside the allocations that start in the sorted ranges `out_of_reach`, so that a kernel faults on them.
    pub fn confine(&mut self, out_of_reach: &[Range<DeviceAddr>]) {
        if out_of_reach.is_empty() {
            return;
        }
        let is_foreign = |allocation: &Allocation| {
            let index = out_of_reach.partition_point(|range| range.end <= allocation.start);
            out_of_reach.get(index).is_some_and(|range| range.contains(&allocation.start))
        };
        let (foreign, own) = self.allocations.iter().copied().partition(is_foreign);
        self.foreign = Arc::new(foreign);
        self.allocations = Arc::new(own);
    }

    /// Undoes [`DeviceMemory::confine`].
    pub fn unconfine(&mut self) {
        if self.foreign.is_empty() {
            return;
        }
        let allocations = Arc::make_mut(&mut self.allocations);
        allocations.extend(std::mem::take(&mut self.foreign).iter());
        allocations.sort_by_key(|allocation| allocation.start);
    }

    /// The allocation of another device that holds the byte at `address`, and that this one cannot access.
    pub fn foreign_at(&self, address: DeviceAddr) -> Option<Allocation> {
        let index = self.foreign.partition_point(|allocation| allocation.start <= address);
        self.foreign[..index].last().copied().filter(|allocation| allocation.holds(address, 1))
    }

    /// In address order.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    /// The allocation that holds the byte at `address`.
    #[inline]
    pub fn allocation_at(&self, address: DeviceAddr) -> Option<Allocation> {
        self.allocation_below(address).filter(|allocation| allocation.holds(address, 1))
    }

    /// The last allocation that starts at or below `address`.
    #[inline]
    pub fn allocation_below(&self, address: DeviceAddr) -> Option<Allocation> {
        let index = self.allocations.partition_point(|allocation| allocation.start <= address);
        self.allocations[..index].last().copied()
    }

    /// The mappings that touch `allocation`: the one below it and the one above.
    pub fn neighbours(&self, allocation: &Allocation) -> [Option<Allocation>; 2] {
        let Range { start, end } = allocation.range();
        let across = |border: u64, beyond: u64| {
            if allocation.kind != AllocationKind::Global || !border.is_multiple_of(MAPPING_GRANULE) {
                return None;
            }
            self.allocation_at(DeviceAddr(beyond)).filter(|other| other.kind == AllocationKind::Global)
        };
        [across(start, start.wrapping_sub(1)), across(end, end)]
    }

    /// The addresses of `allocation`, and of all mappings that it is joined to.
    pub fn buffer_of(&self, allocation: &Allocation) -> Range<u64> {
        let Range { start, end } = allocation.range();
        if self.neighbours(allocation) == [None; 2] {
            return start..end;
        }
        let index = self.allocations.partition_point(|other| other.start < allocation.start);
        let touch = |pair: &&[Allocation]| pair[0].range().end == pair[1].start.0;
        let below =
            self.allocations[..=index.min(self.allocations.len() - 1)].windows(2).rev().take_while(touch);
        let above = self.allocations[index..].windows(2).take_while(touch);
        below.last().map_or(start, |pair| pair[0].start.0)
            ..above.last().map_or(end, |pair| pair[1].range().end)
    }

    /// Whether a vendor's driver may have memory of its own at `address`, which no trace holds.
    pub fn may_be_drivers(&self, address: DeviceAddr) -> bool {
        let nearest = self.allocation_below(DeviceAddr(address.0.saturating_add(GUARD)));
        DRIVER_WINDOW.contains(&address.0) && nearest.is_none_or(|it| it.range().end + GUARD <= address.0)
    }

    #[cold]
    fn spans_mappings(&self, address: DeviceAddr, len: u64) -> bool {
        self.allocation_at(address).is_some_and(|first| len <= self.buffer_of(&first).end - address.0)
    }

    /// Succeeds if the range is empty or lies inside one buffer.
    #[inline]
    pub fn check(&self, address: DeviceAddr, len: u64) -> Result<(), MemoryError> {
        let inside = len == 0 || self.allocation_below(address).is_some_and(|it| it.holds(address, len));
        if inside || self.spans_mappings(address, len) {
            Ok(())
        } else {
            Err(MemoryError::Outside { address, len })
        }
    }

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
        self.check(address, bytes.len() as u64)?;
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
