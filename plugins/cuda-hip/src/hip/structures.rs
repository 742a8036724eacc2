//! The structures that HIP lays out in its own way, and how they become CUDA's.

use rewarp_api::plugin::{BadPointer, Call};

use crate::structures::copies::{self, End3D, Location, memory_type};
use crate::structures::{Layouts, graphs, structures};

/// The values of `hipMemoryType` from release 6 on. Before that, each is one less than CUDA's.
pub mod hip_memory_type {
    pub const UNREGISTERED: u32 = 0;
    pub const HOST: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const MANAGED: u32 = 3;
    pub const ARRAY: u32 = 10;
    pub const UNIFIED: u32 = 11;
}

structures! {
    KernelNodeParams = "hipKernelNodeParams" {
        block: [u32; 3] = "blockDim",
        _block_padding: u32,
        extra: u64 = "extra",
        function: u64 = "func",
        grid: [u32; 3] = "gridDim",
        _grid_padding: u32,
        parameters: u64 = "kernelParams",
        shared_bytes: u32 = "sharedMemBytes",
        _padding: u32,
    }

    MemsetParams = "hipMemsetParams" {
        to: u64 = "dst",
        element_bytes: u32 = "elementSize",
        _element_padding: u32,
        height: u64 = "height",
        pitch: u64 = "pitch",
        value: u32 = "value",
        _value_padding: u32,
        width: u64 = "width",
    }

    FuncAttributes = "hipFuncAttributes" {
        binary_version: i32 = "binaryVersion",
        cache_mode: i32 = "cacheModeCA",
        constant_bytes: u64 = "constSizeBytes",
        local_bytes: u64 = "localSizeBytes",
        max_dynamic_shared_bytes: i32 = "maxDynamicSharedSizeBytes",
        max_threads: i32 = "maxThreadsPerBlock",
        registers: i32 = "numRegs",
        preferred_carveout: i32 = "preferredShmemCarveout",
        ptx_version: i32 = "ptxVersion",
        _padding: u32,
        shared_bytes: u64 = "sharedSizeBytes",
    }

    /// The releases have different names for the first member.
    PointerAttributes = "hipPointerAttribute_t" {
        memory_type: u32,
        device: i32 = "device",
        device_pointer: u64 = "devicePointer",
        host_pointer: u64 = "hostPointer",
        is_managed: u32 = "isManaged",
        flags: u32 = "allocationFlags",
    }

    TextureReference = "textureReference" {
        normalized_coordinates: u32 = "normalized",
        read_mode: u32 = "readMode",
        filter_mode: u32 = "filterMode",
        address_modes: [u32; 3] = "addressMode",
        _format: [u32; 5],
        srgb: u32 = "sRGB",
        _mipmaps: [u32; 6],
        object: u64 = "textureObject",
    }
}

pub mod release_5 {
    use crate::structures::copies::Location;

    crate::structures::structures! {
        End3D {
            x_bytes: u32 = "XInBytes",
            y: u32 = "Y",
            z: u32 = "Z",
            _level: u32,
            location: Location = "",
            pitch: u32 = "Pitch",
            height: u32 = "Height",
        }

        Memcpy3D = "HIP_MEMCPY3D" {
            from: End3D = "src",
            to: End3D = "dst",
            width_bytes: u32 = "WidthInBytes",
            height: u32 = "Height",
            depth: u32 = "Depth",
            _padding: u32,
        }
    }
}

pub mod later {
    use crate::structures::copies::Location;
    use crate::structures::properties::Name;

    crate::structures::structures! {
        /// The members before and after this one are numbers, which come from tables of attributes.
        DeviceProperties = "hipDeviceProp_t" {
            _first: [[u64; 29]; 5],
            target: Name = "gcnArchName",
            _last: [u64; 7],
        }

        End3D {
            x_bytes: u64 = "XInBytes",
            y: u64 = "Y",
            z: u64 = "Z",
            _level: u64,
            location: Location = "",
            pitch: u64 = "Pitch",
            height: u64 = "Height",
        }

        Memcpy3D = "HIP_MEMCPY3D" {
            from: End3D = "src",
            to: End3D = "dst",
            width_bytes: u64 = "WidthInBytes",
            height: u64 = "Height",
            depth: u64 = "Depth",
        }

        InstantiateParams = "hipGraphInstantiateParams" {
            error_node: u64 = "errNode_out",
            flags: u64 = "flags",
            result: u32 = "result_out",
            _padding: u32,
        }
    }
}

/// Makes a structure from the fields of the same names in another. Its other fields are given, or are zero.
macro_rules! rearranged {
    ($from:expr => $type:ty: $($field:ident),* $(; $($other:ident: $value:expr),*)?) => {{
        let mut to = <$type as zerocopy::FromZeros>::new_zeroed();
        $(to.$field = $from.$field.into();)*
        $($(to.$other = $value;)*)?
        to
    }};
}
pub(super) use rearranged;

/// Both of HIP's forms have the same fields.
macro_rules! memcpy_3d {
    ($own:expr, $release:expr) => {{
        let [from, to] = [$own.from, $own.to].map(|end| {
            rearranged!(end => End3D: x_bytes, y, z, pitch, height; location: cuda_location(end.location, $release))
        });
        rearranged!($own => copies::Memcpy3D: width_bytes, height, depth; from: from, to: to)
    }};
}

pub struct HipLayouts;

impl Layouts for HipLayouts {
    fn kernel_node(&self, call: &Call<'_>, at: u64) -> Result<graphs::KernelNodeParams, BadPointer> {
        let own: KernelNodeParams = call.get(at)?;
        Ok(
            rearranged!(own => graphs::KernelNodeParams: function, grid, block, shared_bytes, parameters, extra),
        )
    }

    fn put_kernel_node(
        &self,
        call: &mut Call<'_>,
        at: u64,
        node: graphs::KernelNodeParams,
    ) -> Result<(), BadPointer> {
        call.set(
            at,
            rearranged!(node => KernelNodeParams: function, grid, block, shared_bytes, parameters, extra),
        )
    }

    fn memset(&self, call: &Call<'_>, at: u64) -> Result<graphs::MemsetParams, BadPointer> {
        let own: MemsetParams = call.get(at)?;
        Ok(rearranged!(own => graphs::MemsetParams: to, pitch, value, element_bytes, width, height))
    }

    fn put_memset(&self, call: &mut Call<'_>, at: u64, fill: graphs::MemsetParams) -> Result<(), BadPointer> {
        call.set(at, rearranged!(fill => MemsetParams: to, pitch, value, element_bytes, width, height))
    }

    fn memcpy_2d(&self, call: &Call<'_>, at: u64, release: u32) -> Result<copies::Memcpy2D, BadPointer> {
        let mut copy: copies::Memcpy2D = call.get(at)?;
        copy.from.location = cuda_location(copy.from.location, release);
        copy.to.location = cuda_location(copy.to.location, release);
        Ok(copy)
    }

    fn memcpy_3d(&self, call: &Call<'_>, at: u64, release: u32) -> Result<copies::Memcpy3D, BadPointer> {
        if release == 5 {
            let own: release_5::Memcpy3D = call.get(at)?;
            return Ok(memcpy_3d!(own, release));
        }
        let own: later::Memcpy3D = call.get(at)?;
        Ok(memcpy_3d!(own, release))
    }

    /// A node's copy is always described as one of unified memory.
    fn put_memcpy_3d(&self, call: &mut Call<'_>, at: u64, copy: copies::Memcpy3D) -> Result<(), BadPointer> {
        let [from, to] = [copy.from, copy.to].map(|end| {
            let location = Location { memory_type: hip_memory_type::UNIFIED, ..end.location };
            rearranged!(end => later::End3D: x_bytes, y, z, pitch, height; location: location)
        });
        call.set(at, rearranged!(copy => later::Memcpy3D: width_bytes, height, depth; from: from, to: to))
    }
}

fn cuda_location(own: Location, release: u32) -> Location {
    let memory_type = match own.memory_type {
        number if release == 5 => number.saturating_add(1),
        hip_memory_type::UNREGISTERED | hip_memory_type::HOST => memory_type::HOST,
        hip_memory_type::DEVICE => memory_type::DEVICE,
        hip_memory_type::ARRAY => memory_type::ARRAY,
        hip_memory_type::MANAGED | hip_memory_type::UNIFIED => memory_type::UNIFIED,
        _ => 0,
    };
    Location { memory_type, ..own }
}
