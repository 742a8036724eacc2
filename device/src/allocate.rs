//! Allocates and frees device memory for a recorded program.
//!
//! Addresses are the same in every run. Allocations have gaps between them, and a freed address is used again as late
//! as possible, so that overruns and stale pointers fault.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_schema::device::Action;
use rewarp_schema::{DeviceAddr, HostAddr};

use super::journal::log;
use super::{Device, DeviceError};
use crate::backend::{Cause, Failure};
use rewarp_api::plugin::{ALLOCATED_WINDOW, Fatal, Host, MIRRORED_WINDOW};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory, GUARD, MemoryError, PAGE_SIZE};

const PAGE: u64 = PAGE_SIZE as u64;

/// Where the search for a free address goes on, in the window of device memory and in that of mirrored memory.
pub(super) struct Addresses {
    device: u64,
    mirrored: u64,
    /// The mirrored allocations for which rewarp mapped memory in the program. Registered memory is not among them.
    mapped: BTreeSet<DeviceAddr>,
}

impl Default for Addresses {
    fn default() -> Self {
        Self { device: ALLOCATED_WINDOW.start, mirrored: MIRRORED_WINDOW.start, mapped: BTreeSet::new() }
    }
}

impl Addresses {
    /// Whether rewarp mapped the program's memory at `start`. Such memory is private, so no other process writes it.
    pub fn is_mapped(&self, start: DeviceAddr) -> bool {
        self.mapped.contains(&start)
    }

    /// Keeps the next allocation of device memory this far from the last.
    pub fn leave_room(&mut self, bytes: u64) {
        self.device = self.device.saturating_add(bytes).min(ALLOCATED_WINDOW.end);
    }
}

/// Finds the first free place for `size` bytes from `next` on, going round `window` once. Moves `next` past it.
fn find(memory: &DeviceMemory, window: Range<u64>, next: &mut u64, size: u64) -> Option<DeviceAddr> {
    let mut floor = *next;
    let mut wrapped = false;
    loop {
        let start = (floor + GUARD).next_multiple_of(GUARD);
        let end = start.checked_add(size)?;
        if end > window.end - GUARD {
            if wrapped {
                return None;
            }
            wrapped = true;
            floor = window.start;
            continue;
        }
        match memory.allocation_below(DeviceAddr(end + GUARD - 1)) {
            Some(other) if other.start.0 + other.size > floor => floor = other.start.0 + other.size,
            _ => {
                *next = end;
                return Some(DeviceAddr(start));
            }
        }
    }
}

fn mapped_bytes(allocation: &Allocation) -> u64 {
    allocation.size.max(1).next_multiple_of(PAGE)
}

/// How much of the device's own memory an allocation takes.
fn charge(allocation: &Allocation) -> u64 {
    if allocation.is_mirrored() { 0 } else { allocation.size }
}

fn refusal(failure: Failure) -> DeviceError {
    if failure.cause == Cause::OutOfMemory { DeviceError::OutOfMemory } else { failure.into() }
}

impl Device {
    pub fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.allocated)
    }

    /// The bytes of the device's own memory that are in use.
    pub fn allocated_bytes(&self) -> u64 {
        self.allocated
    }

    /// Allocates on the first GPU. The new memory holds zeros.
    pub fn allocate(
        &mut self,
        host: &mut dyn Host,
        size: u64,
        kind: AllocationKind,
    ) -> Result<DeviceAddr, DeviceError> {
        self.allocate_on(host, 0, size, kind)
    }

    /// Allocates on the GPU with the ordinal `device`.
    pub fn allocate_on(
        &mut self,
        host: &mut dyn Host,
        device: u32,
        size: u64,
        kind: AllocationKind,
    ) -> Result<DeviceAddr, DeviceError> {
        let mut allocation = Allocation { start: DeviceAddr(0), size, kind };
        // A vendor's driver knows for itself what fits.
        if self.is_software() && (size > self.capacity || charge(&allocation) > self.free_bytes()) {
            return Err(DeviceError::OutOfMemory);
        }
        let (window, next) = if allocation.is_mirrored() {
            (MIRRORED_WINDOW, &mut self.addresses.mirrored)
        } else {
            (ALLOCATED_WINDOW, &mut self.addresses.device)
        };
        allocation.start = find(&self.layout, window, next, size).ok_or(DeviceError::OutOfMemory)?;
        if self.is_backed(&allocation) {
            allocation.start = self.backend.allocate(allocation, device).map_err(refusal)?;
        }
        if allocation.is_mirrored() {
            if host.map(HostAddr(allocation.start.0), mapped_bytes(&allocation), true).is_err() {
                self.backend.free(allocation.start);
                return Err(DeviceError::OutOfMemory);
            }
            self.addresses.mapped.insert(allocation.start);
        }
        self.layout.allocate(allocation)?;
        if self.is_backed(&allocation) {
            self.in_use += size;
        }
        self.announce(host, allocation, device)?;
        Ok(allocation.start)
    }

    /// Adds memory of the first GPU whose address someone else chose: the program, or a driver.
    pub fn adopt(&mut self, host: &mut dyn Host, allocation: Allocation) -> Result<(), DeviceError> {
        self.adopt_on(host, 0, allocation)
    }

    pub fn adopt_on(
        &mut self,
        host: &mut dyn Host,
        device: u32,
        allocation: Allocation,
    ) -> Result<(), DeviceError> {
        self.layout.allocate(allocation)?;
        if self.is_backed(&allocation)
            && let Err(error) = self.back_in_place(allocation, device)
        {
            self.layout.free(allocation.start);
            return Err(error);
        }
        self.announce(host, allocation, device)
    }

    /// Whether the back end holds memory for `allocation`. A vendor's device gets pinned memory only once a kernel may
    /// reach it.
    pub(super) fn is_backed(&self, allocation: &Allocation) -> bool {
        self.is_software()
            || allocation.kind != AllocationKind::Pinned
            || self.mirror.is_exposed(allocation.start)
    }

    /// Has the back end allocate at exactly `allocation.start`, and fails if it chooses another address.
    pub(super) fn back_in_place(&mut self, allocation: Allocation, device: u32) -> Result<(), DeviceError> {
        let start = self.backend.allocate(allocation, device).map_err(refusal)?;
        if start != allocation.start {
            self.backend.free(start);
            return Err(
                Failure::driver("the driver cannot place memory at that address; use --device soft").into()
            );
        }
        self.in_use += allocation.size;
        Ok(())
    }

    /// Counts and logs a new allocation.
    fn announce(
        &mut self,
        host: &mut dyn Host,
        allocation: Allocation,
        device: u32,
    ) -> Result<(), DeviceError> {
        self.allocated += charge(&allocation);
        self.mirror.added(allocation);
        if allocation.is_mirrored() {
            // A plugin may have given permits only because there was no such memory.
            host.withdraw_permits();
        }
        let Allocation { start, size, kind } = allocation;
        log(host, Action::Allocated { start, size, kind: kind.into(), device })?;
        self.review_budget(host)
    }

    /// The allocation that begins exactly at `start`.
    pub fn allocation(&self, start: DeviceAddr) -> Option<Allocation> {
        self.layout.allocation_below(start).filter(|allocation| allocation.start == start)
    }

    pub fn free(&mut self, host: &mut dyn Host, start: DeviceAddr) -> Result<(), Fatal> {
        let Some(allocation) = self.layout.free(start) else {
            return Ok(());
        };
        if self.is_backed(&allocation) {
            self.backend.free(start);
            self.in_use -= allocation.size;
        }
        // A permit may be for a copy or a fill of this memory.
        host.withdraw_permits();
        self.presets.remove(&start);
        self.allocated -= charge(&allocation);
        self.mirror.removed(start);
        self.shares.remove(start);
        if self.addresses.mapped.remove(&start) {
            host.unmap(HostAddr(start.0), mapped_bytes(&allocation))?;
        }
        log(host, Action::Freed(start))
    }

    /// Writes device memory outside any stream.
    pub fn initialize(
        &mut self,
        host: &mut dyn Host,
        at: DeviceAddr,
        bytes: &[u8],
    ) -> Result<(), DeviceError> {
        let allocation = self.layout.allocation_at(at);
        allocation.ok_or(MemoryError::Outside { address: at, len: bytes.len() as u64 })?;
        self.store(host, false, at.0, bytes)?;
        self.log_written(host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_reused_only_after_the_window_is_spent() {
        let window = 0..16 * GUARD;
        let mut next = 0;
        let mut memory = DeviceMemory::default();
        let mut take = |memory: &mut DeviceMemory| {
            let start = find(memory, window.clone(), &mut next, 3 * GUARD)?;
            memory.allocate(Allocation { start, size: 3 * GUARD, kind: AllocationKind::Global }).unwrap();
            Some(start.0 / GUARD)
        };
        assert_eq!([take(&mut memory), take(&mut memory)], [Some(1), Some(5)]);
        memory.free(DeviceAddr(5 * GUARD));
        assert_eq!([take(&mut memory), take(&mut memory), take(&mut memory)], [Some(9), Some(5), None]);
    }
}
