//! Addresses and memory. With unified addressing, a GPU's addresses are taken from those of the process.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_schema::DeviceAddr;

use crate::driver::error::*;
use crate::driver::{Driver, Result, Vendor, require};
use crate::settings::{SETTINGS, Switch};

pub const HOST_PAGE: u64 = 4096;
const JUNK: u8 = 0xa5;
const MOST_JUNK_BYTES: u64 = 64 << 20;
/// The releases of ROCm that add up a reservation's mappings from its first, whichever is given access.
const MISCOUNTING_RELEASES: Range<u32> = 700..703;
/// Before this release, ROCm has the virtual memory API only on Windows.
const FIRST_WITH_RESERVATIONS: u32 = 601;

pub struct Region {
    pub end: u64,
    pub kind: Kind,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    /// Peers can reach it once access is enabled.
    Allocated {
        gpu: usize,
    },
    Mapped {
        gpu: usize,
        handle: u64,
        /// The flags of each GPU that has any.
        access: BTreeMap<usize, u32>,
    },
    Managed,
    /// The driver's own host memory, which only copies reach.
    Pinned,
    /// The caller's. Kernels work on a copy of it, which is kept equal.
    Registered,
}

struct Physical {
    gpu: usize,
    size: u64,
    references: u32,
}

#[derive(Default)]
pub struct Memory {
    /// What kernels see.
    pub contents: DeviceMemory,
    pub regions: BTreeMap<u64, Region>,
    reservations: BTreeMap<u64, u64>,
    /// A handle is a place here, plus 1.
    physical: Vec<Physical>,
}

/// Takes addresses from the kernel, at `hint` if that is free.
pub fn take_addresses(hint: u64, len: u64, alignment: u64, protection: i32) -> Result<u64> {
    let map = |hint: u64, len: u64| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: nothing is replaced.
        let start = unsafe { libc::mmap(hint as *mut _, len as usize, protection, flags, -1, 0) };
        require(start != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| start as u64)
    };
    if hint != 0 {
        match map(hint, len)? {
            start if start == hint => return Ok(start),
            elsewhere => give_addresses(elsewhere..elsewhere + len),
        }
    }
    let wide = map(0, len + alignment)?;
    let start = wide.next_multiple_of(alignment);
    give_addresses(wide..start);
    give_addresses(start + len..wide + len + alignment);
    Ok(start)
}

fn give_addresses(range: Range<u64>) {
    // SAFETY: the range is one that `take_addresses` has mapped.
    unsafe { libc::munmap(range.start as *mut _, (range.end - range.start) as usize) };
}

impl Memory {
    pub fn region_at(&self, at: u64) -> Option<(u64, &Region)> {
        self.regions.range(..=at).next_back().filter(|(_, it)| at < it.end).map(|(&start, it)| (start, it))
    }

    fn is_free(&self, range: &Range<u64>) -> bool {
        self.regions.range(..range.end).next_back().is_none_or(|(_, it)| it.end <= range.start)
    }

    pub fn add(&mut self, range: Range<u64>, kind: Kind) {
        let start = DeviceAddr(range.start);
        let size = range.end - range.start;
        if kind != Kind::Pinned {
            self.contents.allocate(Allocation { start, size, kind: AllocationKind::Global }).unwrap();
            self.contents.fill(start, size.min(MOST_JUNK_BYTES), &[JUNK]).unwrap();
        }
        self.regions.insert(range.start, Region { end: range.end, kind });
    }

    fn remove(&mut self, start: u64) -> Option<Region> {
        self.contents.free(DeviceAddr(start));
        self.regions.remove(&start)
    }

    pub fn reservation_at(&self, at: u64) -> Option<Range<u64>> {
        self.reservations
            .range(..=at)
            .next_back()
            .map(|(&start, &end)| start..end)
            .filter(|it| it.contains(&at))
    }
}

impl Driver {
    pub fn granule(&self) -> u64 {
        if self.vendor == Vendor::Nvidia { 2 << 20 } else { HOST_PAGE }
    }

    /// Any kind but mapped and registered memory.
    pub fn allocate(&mut self, len: u64, kind: Kind) -> Result<u64> {
        require(len > 0, INVALID_VALUE)?;
        let len = len.checked_next_multiple_of(self.granule()).ok_or(OUT_OF_MEMORY)?;
        if let Kind::Allocated { gpu } = kind {
            self.charge(gpu, len)?;
        }
        let protection =
            if kind == Kind::Pinned { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
        let start = take_addresses(0, len, self.granule(), protection)?;
        self.memory.add(start..start + len, kind);
        Ok(start)
    }

    pub fn free(&mut self, start: u64) -> Result {
        let region = self.memory.regions.get(&start).ok_or(INVALID_VALUE)?;
        let end = region.end;
        match region.kind {
            Kind::Allocated { gpu } => self.gpus[gpu].used -= end - start,
            Kind::Managed => {}
            Kind::Mapped { .. } | Kind::Pinned | Kind::Registered => return Err(INVALID_VALUE),
        }
        self.memory.remove(start);
        give_addresses(start..end);
        Ok(())
    }

    pub fn register(&mut self, start: u64, len: u64) -> Result {
        let pages = start / HOST_PAGE * HOST_PAGE..(start + len).next_multiple_of(HOST_PAGE);
        require(self.memory.is_free(&pages), HOST_MEMORY_ALREADY_REGISTERED)?;
        self.memory.add(pages, Kind::Registered);
        Ok(())
    }

    pub fn unregister(&mut self, start: u64) -> Result {
        let is_registered = self.memory.regions.get(&start).is_some_and(|it| it.kind == Kind::Registered);
        require(is_registered, HOST_MEMORY_NOT_REGISTERED)?;
        self.memory.remove(start);
        Ok(())
    }

    pub fn reserve(&mut self, len: u64, alignment: u64, hint: u64) -> Result<u64> {
        require(self.vendor == Vendor::Nvidia || SETTINGS.rocm >= FIRST_WITH_RESERVATIONS, OUT_OF_MEMORY)?;
        require(len > 0 && (len | hint).is_multiple_of(self.granule()), INVALID_VALUE)?;
        require(alignment == 0 || alignment.is_power_of_two(), INVALID_VALUE)?;
        require(hint == 0 || !Switch::RefuseHints.is_on(), OUT_OF_MEMORY)?;
        let hint = if Switch::IgnoreHints.is_on() { 0 } else { hint };
        let start = take_addresses(hint, len, alignment.max(self.granule()), libc::PROT_NONE)?;
        self.memory.reservations.insert(start, start + len);
        Ok(start)
    }

    pub fn unreserve(&mut self, start: u64, len: u64) -> Result {
        let range = start..start + len;
        require(
            self.memory.reservation_at(start) == Some(range.clone()) && self.memory.is_free(&range),
            INVALID_VALUE,
        )?;
        self.memory.reservations.remove(&start);
        give_addresses(range);
        Ok(())
    }

    pub fn create(&mut self, size: u64, gpu: usize) -> Result<u64> {
        require(size > 0 && size.is_multiple_of(self.granule()), INVALID_VALUE)?;
        self.charge(gpu, size)?;
        self.memory.physical.push(Physical { gpu, size, references: 1 });
        Ok(self.memory.physical.len() as u64)
    }

    fn physical(&mut self, handle: u64) -> Result<&mut Physical> {
        let physical = self.memory.physical.get_mut((handle as usize).wrapping_sub(1));
        physical.filter(|it| it.references > 0).ok_or(INVALID_VALUE)
    }

    pub fn release(&mut self, handle: u64) -> Result {
        let physical = self.physical(handle)?;
        physical.references -= 1;
        if let &mut Physical { gpu, size, references: 0 } = physical {
            self.gpus[gpu].used -= size;
        }
        Ok(())
    }

    pub fn map(&mut self, start: u64, len: u64, handle: u64) -> Result {
        let range = start..start + len;
        let is_reserved = self.memory.reservation_at(start).is_some_and(|it| range.end <= it.end);
        require(
            is_reserved && start.is_multiple_of(self.granule()) && self.memory.is_free(&range),
            INVALID_VALUE,
        )?;
        let physical = self.physical(handle)?;
        require(physical.size == len, INVALID_VALUE)?;
        physical.references += 1;
        let gpu = physical.gpu;
        self.memory.add(range, Kind::Mapped { gpu, handle, access: BTreeMap::new() });
        Ok(())
    }

    pub fn unmap(&mut self, start: u64, len: u64) -> Result {
        let Some(&Region { end, kind: Kind::Mapped { handle, .. } }) = self.memory.regions.get(&start) else {
            return Err(INVALID_VALUE);
        };
        require(end == start + len, INVALID_VALUE)?;
        self.memory.remove(start);
        self.release(handle)
    }

    pub fn set_access(&mut self, start: u64, len: u64, ordinal: usize, flags: u32) -> Result {
        if self.vendor == Vendor::Amd && MISCOUNTING_RELEASES.contains(&SETTINGS.rocm) {
            let reservation = self.memory.reservation_at(start).ok_or(INVALID_VALUE)?;
            let mut sum = 0;
            let mut sizes = self.memory.regions.range(reservation).map(|(start, it)| it.end - start);
            require(
                sizes.any(|size| {
                    sum += size;
                    sum == len
                }),
                INVALID_VALUE,
            )?;
        }
        let mut at = start;
        while at < start + len {
            let Some(&Region { end, kind: Kind::Mapped { gpu, .. } }) = self.memory.regions.get(&at) else {
                return Err(INVALID_VALUE);
            };
            require(gpu == ordinal || self.are_peers(ordinal, gpu)?, INVALID_DEVICE)?;
            if let Some(Region { kind: Kind::Mapped { access, .. }, .. }) = self.memory.regions.get_mut(&at) {
                access.insert(ordinal, flags);
                access.retain(|_, flags| *flags != 0);
            }
            at = end;
        }
        require(at == start + len, INVALID_VALUE)
    }

    pub fn may_only_read(&self, ordinal: usize, kind: &Kind) -> bool {
        const PROT_READ: u32 = 1;
        matches!(kind, Kind::Mapped { access, .. } if access.get(&ordinal) == Some(&PROT_READ))
    }

    pub fn can_reach(&self, ordinal: usize, kind: &Kind) -> bool {
        match kind {
            Kind::Allocated { gpu } => *gpu == ordinal || self.gpus[ordinal].peers.contains(gpu),
            Kind::Mapped { access, .. } => access.contains_key(&ordinal),
            Kind::Registered => !Switch::ShiftHost.is_on(),
            Kind::Managed | Kind::Pinned => true,
        }
    }
}
