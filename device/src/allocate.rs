//! Hands out device addresses: the same ones in every run, with guard gaps and late reuse.

use std::ops::Range;

use rewarp_schema::device::Action;
use rewarp_schema::{DeviceAddr, HostAddr};

use super::journal::log;
use super::{Device, DeviceError};
use rewarp_api::plugin::{DEVICE_WINDOW, Fatal, Host, MIRRORED_WINDOW};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory, MemoryError, PAGE_SIZE};

const PAGE: u64 = PAGE_SIZE as u64;
const GUARD: u64 = 64 << 10;

pub(super) struct Addresses {
    device: u64,
    mirrored: u64,
}

impl Default for Addresses {
    fn default() -> Self {
        Self { device: DEVICE_WINDOW.start, mirrored: MIRRORED_WINDOW.start }
    }
}

impl Addresses {
    /// Keeps the next allocation of device memory this far from the last.
    pub fn leave_room(&mut self, bytes: u64) {
        self.device = self.device.saturating_add(bytes).min(DEVICE_WINDOW.end);
    }
}

/// The first free place from `next` on, going round `window` once.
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

/// What it takes of the device's own memory.
fn charge(allocation: &Allocation) -> u64 {
    if allocation.is_mirrored() { 0 } else { allocation.size }
}

impl Device {
    pub fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.allocated)
    }

    /// The bytes of the device's own memory that are in use.
    pub fn allocated_bytes(&self) -> u64 {
        self.allocated
    }

    /// The new memory holds zeros.
    pub fn allocate(
        &mut self,
        host: &mut dyn Host,
        size: u64,
        kind: AllocationKind,
    ) -> Result<DeviceAddr, DeviceError> {
        let mut allocation = Allocation { start: DeviceAddr(0), size, kind };
        if size > self.capacity || charge(&allocation) > self.free_bytes() {
            return Err(DeviceError::OutOfMemory);
        }
        let (window, next) = if allocation.is_mirrored() {
            (MIRRORED_WINDOW, &mut self.addresses.mirrored)
        } else {
            (DEVICE_WINDOW, &mut self.addresses.device)
        };
        allocation.start = find(&self.memory, window, next, size).ok_or(DeviceError::OutOfMemory)?;
        if allocation.is_mirrored() {
            let at = HostAddr(allocation.start.0);
            host.map(at, mapped_bytes(&allocation), true).map_err(|_| DeviceError::OutOfMemory)?;
        }
        self.adopt(host, allocation)?;
        Ok(allocation.start)
    }

    /// Adds memory whose address someone else chose: the program's own, or a driver's.
    pub fn adopt(&mut self, host: &mut dyn Host, allocation: Allocation) -> Result<(), DeviceError> {
        self.memory.allocate(allocation)?;
        self.journal.logged.allocate(allocation)?;
        self.allocated += charge(&allocation);
        self.mirror.added(allocation);
        let Allocation { start, size, kind } = allocation;
        Ok(log(host, Action::Allocated { start, size, kind: kind.into() })?)
    }

    /// The allocation that begins exactly at `start`.
    pub fn allocation(&self, start: DeviceAddr) -> Option<Allocation> {
        self.memory.allocation_below(start).filter(|allocation| allocation.start == start)
    }

    pub fn free(&mut self, host: &mut dyn Host, start: DeviceAddr) -> Result<(), Fatal> {
        let Some(allocation) = self.memory.free(start) else {
            return Ok(());
        };
        self.journal.logged.free(start);
        self.allocated -= charge(&allocation);
        self.mirror.removed(start);
        if MIRRORED_WINDOW.contains(&start.0) {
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
        let allocation = self.memory.allocation_at(at);
        allocation.ok_or(MemoryError::Outside { address: at, len: bytes.len() as u64 })?;
        self.store(host, false, at.0, bytes)?;
        Ok(self.log_written(host)?)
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
