//! The C structures that describe pointers, pools and the places where memory can lie.

/// `cudaMemLocationTypeDevice`
pub const ON_DEVICE: u32 = 1;
/// `cudaMemAllocationTypePinned`, which here means memory that does not migrate.
pub const PINNED: u32 = 1;
/// `cudaMemAccessFlagsProtReadWrite`
pub const READ_AND_WRITE: u32 = 3;
/// The other values of `CUmemAccess_flags`.
pub const NO_ACCESS: u32 = 0;
pub const READ_ONLY: u32 = 1;

structures! {
    PointerAttributes = "cudaPointerAttributes" {
        memory_type: u32 = "type",
        device: i32 = "device",
        device_pointer: u64 = "devicePointer",
        host_pointer: u64 = "hostPointer",
    }

    MemLocation = "cudaMemLocation" | "CUmemLocation" {
        kind: u32 = "type",
        id: i32 = "id",
    }

    MemAccessDesc = "cudaMemAccessDesc" | "CUmemAccessDesc" {
        location: MemLocation = "location.",
        flags: u32 = "flags",
    }

    MemPoolProps = "cudaMemPoolProps" | "CUmemPoolProps" {
        allocation_type: u32 = "allocType",
        _handle_types: u32,
        location: MemLocation = "location.",
        _security: u64,
        max_size: u64 = "maxSize",
        _reserved: [u64; 7],
    }

    StreamMemOp = "CUstreamBatchMemOpParams" {
        operation: u32 = "operation",
        _padding: u32,
        at: u64 = "waitValue.address",
        value: u64 = "waitValue.value64",
        flags: u32 = "waitValue.flags",
        _rest: [u32; 5],
    }

    MemAllocationProp = "CUmemAllocationProp" {
        allocation_type: u32 = "type",
        handle_types: u32 = "requestedHandleTypes",
        location: MemLocation = "location.",
        _rest: [u64; 2],
    }
}

impl MemLocation {
    pub fn device(ordinal: usize) -> Self {
        Self { kind: ON_DEVICE, id: ordinal as i32 }
    }
}
