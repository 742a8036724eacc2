//! The C structures that describe copies, in the runtime API and in the driver API.

/// The values of `CUmemorytype`.
pub mod memory_type {
    pub const HOST: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const UNIFIED: u32 = 4;
}

structures! {
    /// The memory at one end of a copy of the driver API. `memory_type` says which member counts.
    Location {
        memory_type: u32 = "MemoryType",
        _padding: u32,
        host: u64 = "Host",
        device: u64 = "Device",
        array: u64 = "Array",
    }

    End2D {
        x_bytes: u64 = "XInBytes",
        y: u64 = "Y",
        location: Location = "",
        pitch: u64 = "Pitch",
    }

    Memcpy2D = "CUDA_MEMCPY2D" {
        from: End2D = "src",
        to: End2D = "dst",
        width_bytes: u64 = "WidthInBytes",
        height: u64 = "Height",
    }

    End3D {
        x_bytes: u64 = "XInBytes",
        y: u64 = "Y",
        z: u64 = "Z",
        _level: u64,
        location: Location = "",
        _context: u64,
        pitch: u64 = "Pitch",
        height: u64 = "Height",
    }

    Memcpy3D = "CUDA_MEMCPY3D" | "CUDA_MEMCPY3D_PEER" {
        from: End3D = "src",
        to: End3D = "dst",
        width_bytes: u64 = "WidthInBytes",
        height: u64 = "Height",
        depth: u64 = "Depth",
    }

    PitchedPtr = "cudaPitchedPtr" {
        start: u64 = "ptr",
        pitch: u64 = "pitch",
        width: u64 = "xsize",
        height: u64 = "ysize",
    }

    /// One end of a copy of the runtime API: an array, or else pitched memory.
    RuntimeEnd {
        array: u64 = "Array",
        position: [u64; 3] = "Pos",
        memory: PitchedPtr = "Ptr.",
    }

    Memcpy3DParms = "cudaMemcpy3DParms" {
        from: RuntimeEnd = "src",
        to: RuntimeEnd = "dst",
        extent: [u64; 3] = "extent",
        kind: u32 = "kind",
        _padding: u32,
    }

    Memcpy3DPeerParms = "cudaMemcpy3DPeerParms" {
        from: RuntimeEnd = "src",
        from_device: i32 = "srcDevice",
        _from_padding: u32,
        to: RuntimeEnd = "dst",
        to_device: i32 = "dstDevice",
        _to_padding: u32,
        extent: [u64; 3] = "extent",
    }

    MemcpyAttributes = "cudaMemcpyAttributes" | "CUmemcpyAttributes" {
        source_access_order: u32 = "srcAccessOrder",
        _location_hints: [u32; 4],
        _flags: u32 = "flags",
    }
}
