//! The virtual memory API: the program reserves addresses, creates memory, and maps the one to the other.
//!
//! Each mapping is an allocation of the device, and those that touch are one buffer. Memory exists only from its first
//! mapping on. When it is unmapped it is mostly released next, so its bytes are moved aside only if another call comes first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rewarp_api::plugin::{Out, RESERVED_WINDOW};
use rewarp_api::{Allocation, AllocationKind as Kind, MAPPING_GRANULE, PAGE_SIZE};
use rewarp_device::linear;
use rewarp_device::region::runs;
use rewarp_schema::DeviceAddr;

use super::memory::{Origin, Owner};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::memory::{MemAllocationProp, ON_DEVICE, PINNED};
use crate::vendor::protocol::{Query, Setting};

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`. Programs ask for it whether or not they will share the memory.
const FILE_DESCRIPTOR: u32 = 1;

#[derive(Default)]
pub struct Mappings {
    /// The end of each reservation, by its start.
    reservations: BTreeMap<u64, u64>,
    handles: HashMap<u64, Physical>,
    /// The handle of each mapping's memory, by the mapping's start.
    mapped: BTreeMap<u64, u64>,
    /// The handles that have been unmapped, but whose bytes still lie where they were mapped.
    unmapped: BTreeSet<u64>,
}

/// Memory from `cuMemCreate`, which the program knows by a handle.
struct Physical {
    properties: MemAllocationProp,
    size: u64,
    /// The program's references to the handle, and one more while it is mapped.
    references: u32,
    /// The start of the allocation that holds its bytes. `None` until it is first mapped.
    start: Option<u64>,
}

calls! { c;
    #[Query] Device cuMemGetAllocationGranularity(out: Out<u64>, properties: u64) => {
        c.physical_properties(properties)?;
        c.put(out, MAPPING_GRANULE)
    };
    Device cuMemAddressReserve(out: Out<u64>, len: u64, alignment: u64, hint: u64, flags: u64) => {
        ensure(flags == 0 && len > 0 && (len | hint).is_multiple_of(PAGE_SIZE as u64), Code::InvalidValue)?;
        ensure(alignment == 0 || alignment.is_power_of_two(), Code::InvalidValue)?;
        c.reserve(len, alignment.max(MAPPING_GRANULE), hint).and_then(|start| c.put(out, start))
    };
    Device cuMemAddressFree(at: u64, len: u64) => c.unreserve(at, len);
    // Programs learn what can be shared, and what fits, by trying.
    #[Query] Device cuMemCreate(out: Out<u64>, size: u64, properties: u64, flags: u64) => {
        ensure(flags == 0 && size > 0 && size.is_multiple_of(MAPPING_GRANULE), Code::InvalidValue)?;
        c.create_physical(size, properties).and_then(|handle| c.put(out, handle))
    };
    Device cuMemRelease(handle: u64) => c.release_physical(handle);
    Device cuMemMap(at: u64, len: u64, offset: u64, handle: u64, flags: u64) => {
        ensure(offset == 0 && flags == 0 && at.is_multiple_of(MAPPING_GRANULE), Code::InvalidValue)?;
        c.map(at, len, handle)
    };
    Device cuMemUnmap(at: u64, len: u64) => c.unmap(at, len);
    Device cuMemSetAccess(at: u64, len: u64, list: u64, count: u64) => for start in c.state.mappings.covering(at, len)? {
        for access in c.call.array(list, count)? {
            c.set_access(start, access)?;
        }
    };
    #[Query] Device cuMemGetAccess(out: Out<u64>, location: u64, at: u64) => {
        let (start, _) = c.state.mappings.at(at).ok_or(Code::InvalidValue)?;
        c.put(out, c.access(start, c.device_at(c.call.get(location)?)?).into())
    };
    #[Query] Device cuMemRetainAllocationHandle(out: Out<u64>, at: u64) => {
        let (_, handle) = c.state.mappings.at(at).ok_or(Code::InvalidValue)?;
        c.put(out, handle)?;
        c.state.mappings.physical(handle)?.references += 1
    };
    #[Query] Device cuMemGetAllocationPropertiesFromHandle(out: Out<MemAllocationProp>, handle: u64) => {
        let properties = c.state.mappings.physical(handle)?.properties;
        c.put(out, properties)
    };
}

impl Mappings {
    fn physical(&mut self, handle: u64) -> Result<&mut Physical> {
        Ok(self.handles.get_mut(&handle).ok_or(Code::InvalidValue)?)
    }

    /// The bytes on a device that `cuMemCreate` has promised, and that have no allocation yet.
    pub fn promised_bytes(&self, device: usize) -> u64 {
        let promised = self.handles.values().filter(|it| it.start.is_none());
        promised.filter(|it| it.properties.location.id as usize == device).map(|it| it.size).sum()
    }

    /// The start and the handle of the mapping that holds `at`.
    fn at(&self, at: u64) -> Option<(u64, u64)> {
        let (&start, &handle) = self.mapped.range(..=at).next_back()?;
        if at - start < self.handles.get(&handle)?.size { Some((start, handle)) } else { None }
    }

    fn is_unmapped(&self, at: u64, end: u64) -> bool {
        self.at(at).is_none() && self.mapped.range(at..end).next().is_none()
    }

    /// The starts of the whole mappings that the range consists of.
    fn covering(&self, at: u64, len: u64) -> Result<Vec<u64>> {
        let mut starts = Vec::new();
        let mut covered = 0;
        while covered < len {
            let handle = self.mapped.get(&(at + covered)).ok_or(Code::InvalidValue)?;
            starts.push(at + covered);
            covered += self.handles[handle].size;
        }
        ensure(covered == len && len > 0, Code::InvalidValue).map(|()| starts)
    }

    /// Finds addresses to reserve: at `hint` if that is free, or else in the first gap that leaves a granule on both
    /// sides.
    fn find_room(&self, len: u64, alignment: u64, hint: u64) -> Option<u64> {
        let is_free = |start: u64, end: u64| {
            let below = self.reservations.range(..end).next_back();
            RESERVED_WINDOW.start <= start
                && end <= RESERVED_WINDOW.end
                && below.is_none_or(|(_, &it)| it <= start)
        };
        if hint.is_multiple_of(alignment) && is_free(hint, hint.checked_add(len)?) {
            return Some(hint);
        }
        let floors = [RESERVED_WINDOW.start].into_iter().chain(self.reservations.values().copied());
        let mut starts =
            floors.filter_map(|floor| (floor + MAPPING_GRANULE).checked_next_multiple_of(alignment));
        starts.find(|&start| is_free(start, start.saturating_add(len).saturating_add(MAPPING_GRANULE)))
    }
}

impl Cx<'_, '_> {
    fn physical_properties(&self, at: u64) -> Result<MemAllocationProp> {
        if self.release < self.state.dialect.maps_memory_from {
            return unsupported("in this release, whose structures were still changing,");
        }
        let properties: MemAllocationProp = self.call.get(at)?;
        ensure(properties.allocation_type == PINNED, Code::InvalidValue)?;
        if properties.location.kind != ON_DEVICE {
            return unsupported("for host memory");
        }
        self.valid_ordinal(properties.location.id).map(|_| properties)
    }

    fn reserve(&mut self, len: u64, alignment: u64, hint: u64) -> Result<u64> {
        let mut start = self.state.mappings.find_room(len, alignment, hint).ok_or(Code::MemoryAllocation)?;
        if self.is_on_gpu() {
            let wanted = start..start + len.next_multiple_of(MAPPING_GRANULE);
            let serial = self.call.host.event().0;
            start =
                self.configure(&Setting::Reserve { device: self.ordinal(), wanted, alignment, serial })?;
        }
        self.state.mappings.reservations.insert(start, start + len);
        Ok(start)
    }

    fn unreserve(&mut self, start: u64, len: u64) -> Result {
        let end = start.saturating_add(len);
        let mappings = &self.state.mappings;
        ensure(
            mappings.reservations.get(&start) == Some(&end) && mappings.is_unmapped(start, end),
            Code::InvalidValue,
        )?;
        self.move_unmapped_aside()?;
        self.state.mappings.reservations.remove(&start);
        self.give_back(&Query::Unreserve { start })
    }

    fn create_physical(&mut self, size: u64, properties: u64) -> Result<u64> {
        let properties = self.physical_properties(properties)?;
        // Programs try other kinds of sharing first, and expect to be refused.
        ensure(properties.handle_types <= FILE_DESCRIPTOR, Code::NotSupported)?;
        ensure(size <= self.free_bytes(properties.location.id as usize)?, Code::MemoryAllocation)?;
        let handle = self.state.handle();
        self.state.mappings.handles.insert(handle, Physical { properties, size, references: 1, start: None });
        Ok(handle)
    }

    fn release_physical(&mut self, handle: u64) -> Result {
        let physical = self.state.mappings.physical(handle)?;
        let start = physical.start;
        let references = physical.references;
        let is_mapped = start.is_some_and(|start| self.state.mappings.mapped.contains_key(&start));
        ensure(references > is_mapped.into(), Code::InvalidValue)?;
        self.state.mappings.physical(handle)?.references -= 1;
        if references > 1 {
            return Ok(());
        }
        self.state.mappings.handles.remove(&handle);
        self.state.mappings.unmapped.remove(&handle);
        start.map_or(Ok(()), |start| self.release(start))
    }

    fn map(&mut self, at: u64, len: u64, handle: u64) -> Result {
        let mappings = &mut self.state.mappings;
        let end = at.saturating_add(len);
        let is_reserved =
            mappings.reservations.range(..=at).next_back().is_some_and(|(_, &last)| end <= last);
        ensure(is_reserved && len > 0 && mappings.is_unmapped(at, end), Code::InvalidValue)?;
        let &mut Physical { size, start, .. } = mappings.physical(handle)?;
        if len != size {
            return unsupported("for a part of the memory");
        }
        if start.is_some_and(|start| mappings.mapped.contains_key(&start)) {
            return unsupported("for memory that is mapped elsewhere too");
        }
        self.move_unmapped_aside()?;
        let device = self.state.mappings.physical(handle)?.properties.location.id as usize;
        let allocation = Allocation { start: DeviceAddr(at), size, kind: Kind::Global };
        let owner = Owner { device, origin: Origin::Mapped { access: BTreeMap::new() }, ..Owner::default() };
        self.move_physical(handle, |c| c.adopt_for(owner, allocation).map(|()| at))?;
        self.state.mappings.physical(handle)?.references += 1;
        self.state.mappings.mapped.insert(at, handle);
        self.state.memory.limited.insert(at);
        Ok(())
    }

    fn unmap(&mut self, at: u64, len: u64) -> Result {
        let starts = self.state.mappings.covering(at, len)?;
        self.wait(
            (0..self.state.machines.len())
                .flat_map(|device| self.state.streams.outstanding(device))
                .collect(),
        )?;
        for start in starts {
            if let Some(handle) = self.state.mappings.mapped.remove(&start) {
                self.state.mappings.unmapped.insert(handle);
                self.release_physical(handle)?;
            }
        }
        Ok(())
    }

    /// Frees the addresses that have been unmapped, and keeps their bytes for a later mapping.
    pub fn move_unmapped_aside(&mut self) -> Result {
        while let Some(handle) = self.state.mappings.unmapped.pop_first() {
            let &mut Physical { size, properties, .. } = self.state.mappings.physical(handle)?;
            let origin = Origin::Mapped { access: BTreeMap::new() };
            let owner = Owner { device: properties.location.id as usize, origin, ..Owner::default() };
            self.move_physical(handle, |c| c.allocate_for(owner, size, Kind::Global))?;
        }
        Ok(())
    }

    /// Moves the memory to what `allocate` makes. Its old place is freed first, since both may not fit the device.
    fn move_physical(&mut self, handle: u64, allocate: impl FnOnce(&mut Self) -> Result<u64>) -> Result {
        let &mut Physical { size, start, .. } = self.state.mappings.physical(handle)?;
        let mut pieces = Vec::new();
        if let Some(from) = start {
            let (device, host) = self.device()?;
            for (at, len) in runs(&linear(false, from, size)) {
                let bytes = device.gather(host, &linear(false, at, len))?;
                let is_zero = bytes.iter().all(|&byte| byte == 0);
                pieces.push((at - from, len, (!is_zero).then_some(bytes)));
            }
            self.state.mappings.physical(handle)?.start = None;
            self.release(from)?;
        }
        let to = allocate(self)?;
        self.state.mappings.physical(handle)?.start = Some(to);
        let (device, host) = self.device()?;
        for (offset, len, bytes) in pieces {
            let bytes = bytes.unwrap_or_else(|| vec![0; len as usize]);
            device.initialize(host, DeviceAddr(to + offset), &bytes)?;
        }
        Ok(())
    }
}
