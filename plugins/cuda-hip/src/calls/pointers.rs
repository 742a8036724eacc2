//! Questions about pointers, and hints about managed memory.

use rewarp_api::plugin::Out;
use rewarp_api::{Allocation, AllocationKind as Kind};
use rewarp_device::Job;
use rewarp_schema::DeviceAddr;

use super::memory::Origin;
use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::copies::memory_type;
use crate::structures::memory::{MemLocation, ON_DEVICE, PointerAttributes};

/// `cudaInvalidDeviceId`
pub const NO_DEVICE: i32 = -2;
/// `cudaCpuDeviceId`
const CPU: i32 = -1;
/// `cudaMemoryTypeManaged`. The runtime's other types have the driver's numbers.
const MANAGED: u32 = 3;

/// The values of `CUpointer_attribute`.
mod attribute {
    pub const CONTEXT: u32 = 1;
    pub const MEMORY_TYPE: u32 = 2;
    pub const DEVICE_POINTER: u32 = 3;
    pub const HOST_POINTER: u32 = 4;
    pub const SYNC_MEMOPS: u32 = 6;
    pub const BUFFER_ID: u32 = 7;
    pub const IS_MANAGED: u32 = 8;
    pub const DEVICE_ORDINAL: u32 = 9;
    pub const IS_LEGACY_IPC_CAPABLE: u32 = 10;
    pub const RANGE_START: u32 = 11;
    pub const RANGE_SIZE: u32 = 12;
    pub const MAPPED: u32 = 13;
    pub const ALLOWED_HANDLE_TYPES: u32 = 14;
    pub const IS_GPU_DIRECT_RDMA_CAPABLE: u32 = 15;
    pub const MEMPOOL_HANDLE: u32 = 17;
}

calls! { c;
    #[Query] Context cudaHostGetDevicePointer | cuMemHostGetDevicePointer(out: Out<u64>, at: u64) => {
        ensure(c.allocation_at(at).is_some_and(|it| it.is_mirrored()), Code::InvalidValue)?;
        c.put(out, at)
    };
    #[Query] Context cudaHostGetFlags | cuMemHostGetFlags(out: Out<u32>, at: u64) => {
        let pinned = c.allocation_at(at).filter(|it| it.kind == Kind::Pinned).ok_or(Code::InvalidValue)?;
        c.put(out, c.owner(pinned).flags)
    };
    #[Query] Context cuMemGetAddressRange(start: Out<u64>, size: Out<u64>, at: u64) => {
        let allocation = c.allocation_at(at).ok_or(Code::SymbolNotFound)?;
        c.put_optional(start, allocation.start.0)?;
        c.put_optional(size, allocation.size)
    };
    #[Query] Device cudaPointerGetAttributes(out: Out<PointerAttributes>, at: u64) => c.put(out, c.pointer_attributes(at));
    #[Query] Device cuPointerGetAttribute(out: u64, attribute: u32, at: u64) => {
        ensure(c.allocation_at(at).is_some(), Code::InvalidValue)?;
        c.put_pointer_attribute(out, attribute, at)
    };
    #[Query] Device cuPointerGetAttributes(count: u32, attributes: u64, outs: u64, at: u64) => {
        let outs = c.call.array(outs, count.into())?;
        for (out, attribute) in outs.into_iter().zip(c.call.array(attributes, count.into())?) {
            c.put_pointer_attribute(out, attribute, at)?;
        }
    };
    Device cuPointerSetAttribute(value: u64, attribute: u32, at: u64) => {
        let allocation = c.allocation_at(at).ok_or(Code::InvalidValue)?;
        ensure(attribute == attribute::SYNC_MEMOPS, Code::InvalidValue)?;
        let is_set = c.call.get::<u32>(value)? != 0;
        if let Some(owner) = c.state.memory.owned.get_mut(&allocation.start.0) {
            owner.always_synchronizes = is_set;
        }
    };

    // Memory is wherever it is needed. So all that is left of moving it is a place in a stream.
    Context cudaMemAdvise | cuMemAdvise(at: u64, len: u64) => c.check_managed(at, len);
    Context cudaMemPrefetchAsync | cuMemPrefetchAsync(at: u64, len: u64) => c.prefetch(at, len);
    Context cudaStreamAttachMemAsync | cuStreamAttachMemAsync(stream: u64, at: u64) => {
        ensure(c.allocation_at(at).is_some_and(|it| it.is_mirrored()), Code::InvalidValue)?;
        c.mark(stream)
    };
}

impl Cx<'_, '_> {
    fn check_managed(&self, at: u64, len: u64) -> Result {
        let managed = self.allocation_at(at).filter(|it| it.kind == Kind::Managed);
        ensure(managed.is_some_and(|it| it.holds(DeviceAddr(at), len)), Code::InvalidValue)
    }

    /// Checks a prefetch, and gives it a place in its stream. The call's next arguments are a device and the stream.
    /// The second revision has a `cudaMemLocation` and flags in place of the device.
    fn prefetch(&mut self, at: u64, len: u64) -> Result {
        self.check_managed(at, len)?;
        let device = if self.revision == 1 {
            self.call.argument()?
        } else {
            let location: MemLocation = self.call.by_value()?;
            ensure(self.call.argument::<u32>()? == 0, Code::InvalidValue)?;
            if location.kind == ON_DEVICE { location.id } else { CPU }
        };
        if device != CPU {
            self.valid_ordinal(device)?;
        }
        let stream = self.call.argument()?;
        self.mark(stream)
    }

    /// Takes a place in a stream, which orders other streams if it is the legacy one.
    pub fn mark(&mut self, stream: u64) -> Result {
        let stream = self.stream(stream)?;
        if !self.is_capturing(stream) {
            self.submit(stream, Job::Marker, Vec::new())?;
        }
        Ok(())
    }

    fn pointer_attributes(&self, at: u64) -> PointerAttributes {
        let Some(allocation) = self.allocation_at(at) else {
            return PointerAttributes {
                memory_type: 0,
                device: NO_DEVICE,
                device_pointer: 0,
                host_pointer: at,
            };
        };
        PointerAttributes {
            memory_type: if allocation.kind == Kind::Managed {
                MANAGED
            } else {
                driver_memory_type(allocation)
            },
            device: self.owner(allocation).device as i32,
            device_pointer: at,
            host_pointer: if allocation.is_mirrored() { at } else { 0 },
        }
    }

    /// Writes one attribute of the pointer `at` to `out`. A pointer that CUDA does not know has zeros for attributes.
    fn put_pointer_attribute(&mut self, out: u64, number: u32, at: u64) -> Result {
        use attribute::*;
        let known = self.allocation_at(at);
        let allocation = known.unwrap_or(Allocation { start: DeviceAddr(0), size: 0, kind: Kind::Global });
        let owner = self.owner(allocation);
        let long = |value: u64| value.to_le_bytes().to_vec();
        let int = |value: u32| value.to_le_bytes().to_vec();
        let mut bytes = match number {
            CONTEXT => long(primary_context(owner.device)),
            MEMORY_TYPE => int(driver_memory_type(allocation)),
            DEVICE_POINTER => long(at),
            HOST_POINTER => long(if allocation.is_mirrored() { at } else { 0 }),
            SYNC_MEMOPS => int(owner.always_synchronizes.into()),
            MAPPED => int(1),
            BUFFER_ID | RANGE_START => long(allocation.start.0),
            IS_MANAGED => int((allocation.kind == Kind::Managed).into()),
            DEVICE_ORDINAL => int(owner.device as u32),
            IS_LEGACY_IPC_CAPABLE => int(self.can_export(&allocation).into()),
            IS_GPU_DIRECT_RDMA_CAPABLE => int(0),
            RANGE_SIZE => long(allocation.size),
            MEMPOOL_HANDLE if let Origin::Pool { pool, .. } = owner.origin => long(pool),
            ALLOWED_HANDLE_TYPES | MEMPOOL_HANDLE => long(0),
            _ => return unsupported(&format!("with attribute {number}")),
        };
        if known.is_none() {
            bytes.fill(0);
        }
        Ok(self.call.write(out, &bytes)?)
    }
}

fn driver_memory_type(allocation: Allocation) -> u32 {
    if allocation.kind == Kind::Pinned { memory_type::HOST } else { memory_type::DEVICE }
}
