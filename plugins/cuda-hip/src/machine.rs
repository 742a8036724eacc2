//! What the devices say about themselves: attributes, `cudaDeviceProp` and occupancy.

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_api::plugin::Plain;

use crate::structures::properties::{Name, PropertiesHead};

/// The numbers of `CUdevice_attribute`, which `cudaDeviceAttr` shares.
pub mod attribute {
    pub const MAX_THREADS_PER_BLOCK: usize = 1;
    pub const MAX_BLOCK_DIM_X: usize = 2;
    pub const MAX_GRID_DIM_X: usize = 5;
    pub const MAX_SHARED_MEMORY_PER_BLOCK: usize = 8;
    pub const WARP_SIZE: usize = 10;
    pub const MAX_REGISTERS_PER_BLOCK: usize = 12;
    pub const MULTIPROCESSOR_COUNT: usize = 16;
    pub const PCI_BUS_ID: usize = 33;
    pub const PCI_DEVICE_ID: usize = 34;
    pub const MAX_THREADS_PER_MULTIPROCESSOR: usize = 39;
    pub const PCI_DOMAIN_ID: usize = 50;
    pub const MAX_TEXTURE_1D_LINEAR_WIDTH: usize = 69;
    pub const COMPUTE_CAPABILITY_MAJOR: usize = 75;
    pub const COMPUTE_CAPABILITY_MINOR: usize = 76;
    pub const MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: usize = 81;
    pub const MAX_REGISTERS_PER_MULTIPROCESSOR: usize = 82;
    pub const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: usize = 97;
    pub const MAX_BLOCKS_PER_MULTIPROCESSOR: usize = 106;
    pub const RESERVED_SHARED_MEMORY_PER_BLOCK: usize = 111;
    pub const CLUSTER_LAUNCH: usize = 120;
    pub const TENSOR_MAP_ACCESS: usize = 127;
    pub const COUNT: usize = 148;
}

/// The software device's attributes, each row from its first number on. They are those of compute
/// capability 8.0, with few multiprocessors so that programs that fill the device stay small.
#[rustfmt::skip]
const SOFTWARE: &[(usize, &[i32])] = &[
    (1, &[1024, 1024, 1024, 64, i32::MAX, 65535, 65535, 48 << 10, 64 << 10, 32, i32::MAX, 64 << 10]),
    (13, &[1_000_000, 512, 1, 8, 0, 0, 1, 0]),
    (21, &[131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048, 512, 1]),
    (36, &[1_000_000, 256, 4 << 20, 2048, 2, 1, 32768, 2048]),
    (47, &[8192, 8192, 32768, 0, 32]),
    (55, &[32768, 131072, 65536, 16384, 16384, 16384, 32768, 2048, 32768, 32768, 2048]),
    (69, &[1 << 28, 131072, 65000, 2_097_120, 0, 0, 8, 0, 0, 1, 1, 1, 164 << 10, 64 << 10, 1]),
    (87, &[2, 0, 1, 1, 1, 0, 0, 0, 1, 0, 163 << 10, 0, 1]),
    (102, &[1]),
    (106, &[32, 0, 0, 0, 0, 1 << 10, 0, 1, 0, 1]),
    (122, &[1, 1]),
    (126, &[1]),
    (131, &[-1]),
];

const SOFTWARE_BYTES: u64 = 80 << 30;

/// The fields of `cudaDeviceProp` after `totalGlobalMem`, in order: name, bytes of an element, the attribute
/// of each element, and the only release that has the field, or 0.
#[rustfmt::skip]
pub const PROPERTIES: &[(&str, usize, &[usize], u32)] = &[
    ("sharedMemPerBlock", 8, &[8], 0), ("regsPerBlock", 4, &[12], 0), ("warpSize", 4, &[10], 0),
    ("memPitch", 8, &[11], 0), ("maxThreadsPerBlock", 4, &[1], 0), ("maxThreadsDim", 4, &[2, 3, 4], 0),
    ("maxGridSize", 4, &[5, 6, 7], 0), ("clockRate", 4, &[13], 12), ("totalConstMem", 8, &[9], 0),
    ("major", 4, &[75], 0), ("minor", 4, &[76], 0), ("textureAlignment", 8, &[14], 0),
    ("texturePitchAlignment", 8, &[51], 0), ("deviceOverlap", 4, &[15], 12),
    ("multiProcessorCount", 4, &[16], 0), ("kernelExecTimeoutEnabled", 4, &[17], 12),
    ("integrated", 4, &[18], 0), ("canMapHostMemory", 4, &[19], 0), ("computeMode", 4, &[20], 12),
    ("maxTexture1D", 4, &[21], 0), ("maxTexture1DMipmap", 4, &[77], 0), ("maxTexture1DLinear", 4, &[69], 12),
    ("maxTexture2D", 4, &[22, 23], 0), ("maxTexture2DMipmap", 4, &[73, 74], 0),
    ("maxTexture2DLinear", 4, &[70, 71, 72], 0), ("maxTexture2DGather", 4, &[45, 46], 0),
    ("maxTexture3D", 4, &[24, 25, 26], 0), ("maxTexture3DAlt", 4, &[47, 48, 49], 0),
    ("maxTextureCubemap", 4, &[52], 0), ("maxTexture1DLayered", 4, &[42, 43], 0),
    ("maxTexture2DLayered", 4, &[27, 28, 29], 0), ("maxTextureCubemapLayered", 4, &[53, 54], 0),
    ("maxSurface1D", 4, &[55], 0), ("maxSurface2D", 4, &[56, 57], 0), ("maxSurface3D", 4, &[58, 59, 60], 0),
    ("maxSurface1DLayered", 4, &[61, 62], 0), ("maxSurface2DLayered", 4, &[63, 64, 65], 0),
    ("maxSurfaceCubemap", 4, &[66], 0), ("maxSurfaceCubemapLayered", 4, &[67, 68], 0),
    ("surfaceAlignment", 8, &[30], 0), ("concurrentKernels", 4, &[31], 0), ("ECCEnabled", 4, &[32], 0),
    ("pciBusID", 4, &[33], 0), ("pciDeviceID", 4, &[34], 0), ("pciDomainID", 4, &[50], 0),
    ("tccDriver", 4, &[35], 0), ("asyncEngineCount", 4, &[40], 0), ("unifiedAddressing", 4, &[41], 0),
    ("memoryClockRate", 4, &[36], 12), ("memoryBusWidth", 4, &[37], 0), ("l2CacheSize", 4, &[38], 0),
    ("persistingL2CacheMaxSize", 4, &[108], 0), ("maxThreadsPerMultiProcessor", 4, &[39], 0),
    ("streamPrioritiesSupported", 4, &[78], 0), ("globalL1CacheSupported", 4, &[79], 0),
    ("localL1CacheSupported", 4, &[80], 0), ("sharedMemPerMultiprocessor", 8, &[81], 0),
    ("regsPerMultiprocessor", 4, &[82], 0), ("managedMemory", 4, &[83], 0), ("isMultiGpuBoard", 4, &[84], 0),
    ("multiGpuBoardGroupID", 4, &[85], 0), ("hostNativeAtomicSupported", 4, &[86], 0),
    ("singleToDoublePrecisionPerfRatio", 4, &[87], 12), ("pageableMemoryAccess", 4, &[88], 0),
    ("concurrentManagedAccess", 4, &[89], 0), ("computePreemptionSupported", 4, &[90], 0),
    ("canUseHostPointerForRegisteredMem", 4, &[91], 0), ("cooperativeLaunch", 4, &[95], 0),
    ("cooperativeMultiDeviceLaunch", 4, &[96], 12), ("sharedMemPerBlockOptin", 8, &[97], 0),
    ("pageableMemoryAccessUsesHostPageTables", 4, &[100], 0), ("directManagedMemAccessFromHost", 4, &[101], 0),
    ("maxBlocksPerMultiProcessor", 4, &[106], 0), ("accessPolicyMaxWindowSize", 4, &[109], 0),
    ("reservedSharedMemPerBlock", 8, &[111], 0), ("hostRegisterSupported", 4, &[99], 0),
    ("sparseCudaArraySupported", 4, &[112], 0), ("hostRegisterReadOnlySupported", 4, &[113], 0),
    ("timelineSemaphoreInteropSupported", 4, &[114], 0), ("memoryPoolsSupported", 4, &[115], 0),
    ("gpuDirectRDMASupported", 4, &[116], 0), ("gpuDirectRDMAFlushWritesOptions", 4, &[117], 0),
    ("gpuDirectRDMAWritesOrdering", 4, &[118], 0), ("memoryPoolSupportedHandleTypes", 4, &[119], 0),
    ("deferredMappingCudaArraySupported", 4, &[121], 0), ("ipcEventSupported", 4, &[125], 0),
    ("clusterLaunch", 4, &[120], 0),
];

/// The sizes of `cudaDeviceProp`.
const PROPERTIES_12_BYTES: usize = 1032;
const PROPERTIES_13_BYTES: usize = 1008;
/// A block's shared memory is a multiple of this.
pub const SHARED_GRANULE: u64 = 128;

/// One device.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Machine {
    pub name: String,
    /// AMD's name for the architecture and its features. Empty for NVIDIA.
    pub target: String,
    pub uuid: [u8; 16],
    pub bytes: u64,
    pub attributes: Vec<i32>,
    /// It is a vendor's GPU.
    pub is_real: bool,
}

impl Machine {
    pub fn software(ordinal: u32) -> Self {
        let mut uuid = *b"rewarp software ";
        uuid[15] = ordinal as u8;
        let mut machine = Self {
            name: "rewarp software device".into(),
            target: String::new(),
            uuid,
            bytes: SOFTWARE_BYTES,
            is_real: false,
            attributes: vec![0; attribute::COUNT],
        };
        machine.set(SOFTWARE);
        machine.attributes[attribute::PCI_BUS_ID] = ordinal as i32 + 1;
        machine
    }

    /// Sets attributes, each row from its first number on.
    pub fn set(&mut self, rows: &[(usize, &[i32])]) {
        for &(first, values) in rows {
            self.attributes[first..first + values.len()].copy_from_slice(values);
        }
    }

    /// A real device, without the features that rewarp does not carry.
    pub fn carried_part(mut self) -> Self {
        // Access to pageable memory, sparse arrays, sharing with other processes and devices, multicast,
        // decompression, and pools or mappings of host memory.
        const NOT_CARRIED: [usize; 22] = [
            88, 100, 103, 110, 112, 114, 116, 119, 121, 124, 125, 128, 129, 132, 136, 137, 141, 142, 143,
            144, 145, 146,
        ];
        NOT_CARRIED.into_iter().for_each(|attribute| self.attributes[attribute] = 0);
        self
    }

    pub fn limit(&self, attribute: usize) -> u64 {
        self.attributes[attribute].max(0) as u64
    }

    /// 80 for compute capability 8.0.
    pub fn architecture(&self) -> i32 {
        10 * self.attributes[attribute::COMPUTE_CAPABILITY_MAJOR]
            + self.attributes[attribute::COMPUTE_CAPABILITY_MINOR]
    }

    pub fn bus_id(&self) -> String {
        use attribute::*;
        let [domain, bus, device] = [PCI_DOMAIN_ID, PCI_BUS_ID, PCI_DEVICE_ID].map(|it| self.limit(it));
        format!("{domain:04x}:{bus:02x}:{device:02x}.0")
    }

    /// A `cudaDeviceProp` of release 12 or 13.
    pub fn properties(&self, release: u32) -> Vec<u8> {
        let head =
            PropertiesHead { name: Name::new(&self.name), uuid: self.uuid, _luid: [0; 4], bytes: self.bytes };
        let mut bytes = head.to_bytes();
        for &(_, element_bytes, attributes, only) in PROPERTIES {
            if only == 0 || only == release {
                self.append(&mut bytes, element_bytes, attributes);
            }
        }
        bytes.resize(if release == 12 { PROPERTIES_12_BYTES } else { PROPERTIES_13_BYTES }, 0);
        bytes
    }

    /// Adds a member to a structure: an aligned array with the values of `attributes`.
    pub fn append(&self, structure: &mut Vec<u8>, element_bytes: usize, attributes: &[usize]) {
        structure.resize(structure.len().next_multiple_of(element_bytes), 0);
        for &attribute in attributes {
            structure.extend(&i64::from(self.attributes[attribute]).to_le_bytes()[..element_bytes]);
        }
    }

    /// How many blocks fit on one multiprocessor.
    pub fn resident_blocks(&self, threads: u64, registers: u64, shared_bytes: u64) -> u64 {
        use attribute::*;
        if threads > self.limit(MAX_THREADS_PER_BLOCK)
            || shared_bytes > self.limit(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        {
            return 0;
        }
        let threads = threads.max(1).next_multiple_of(self.limit(WARP_SIZE).max(1));
        let shared = (shared_bytes + self.limit(RESERVED_SHARED_MEMORY_PER_BLOCK))
            .max(1)
            .next_multiple_of(SHARED_GRANULE);
        let by_registers =
            self.limit(MAX_REGISTERS_PER_MULTIPROCESSOR) / (registers.max(1).next_multiple_of(8) * threads);
        let by_threads = self.limit(MAX_THREADS_PER_MULTIPROCESSOR) / threads;
        let by_shared = self.limit(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / shared;
        self.limit(MAX_BLOCKS_PER_MULTIPROCESSOR).min(by_registers).min(by_threads).min(by_shared)
    }
}
