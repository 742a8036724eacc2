//! Which addresses are allocated, and which of those a device can reach.
//!
//! These methods of `DeviceMemory` keep its sorted list of allocations. Every access is checked against that list,
//! which is how a stray one faults.

use std::ops::Range;
use std::sync::Arc;

use rewarp_schema::DeviceAddr;

use super::pages::{Node, Pages};
use super::{Allocation, AllocationKind, DeviceMemory, GUARD, MAPPING_GRANULE, MemoryError, PAGE};
use crate::windows::DRIVER_WINDOW;

const ADDRESS_LIMIT: u64 = PAGE << Pages::BITS;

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

    /// Has a kernel fault if it writes to `read_only`.
    pub fn protect(&mut self, read_only: &[Range<DeviceAddr>]) {
        if *self.read_only != read_only {
            self.read_only = Arc::new(read_only.into());
        }
    }

    /// Undoes [`DeviceMemory::confine`] and [`DeviceMemory::protect`].
    pub fn unconfine(&mut self) {
        self.protect(&[]);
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
        DRIVER_WINDOW.contains(&address.0)
            && self.foreign_at(address).is_none()
            && nearest.is_none_or(|it| it.range().end + GUARD <= address.0)
    }

    /// Whether the range lies inside mappings that touch, and so are one buffer.
    #[cold]
    fn spans_mappings(&self, address: DeviceAddr, len: u64) -> bool {
        self.allocation_at(address).is_some_and(|first| len <= self.buffer_of(&first).end - address.0)
    }

    /// Whether any of the `len` bytes at `address` is closed to writes.
    #[inline]
    pub fn is_read_only(&self, address: DeviceAddr, len: u64) -> bool {
        let end = address.0.saturating_add(len);
        self.read_only.iter().any(|range| range.start.0 < end && address < range.end)
    }

    /// Like [`DeviceMemory::check`], for a write.
    #[inline]
    pub fn check_write(&self, address: DeviceAddr, len: u64) -> Result<(), MemoryError> {
        if self.is_read_only(address, len) {
            return Err(MemoryError::ReadOnly(address));
        }
        self.check(address, len)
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
}
