//! [`Machine`]: what one device says about itself.
//!
//! It is a table of attributes, from which `cudaDeviceProp` and occupancy are worked out. A real GPU's is its
//! driver's, less the features that rewarp cannot record.

pub mod attribute;
mod properties;

use attribute::*;
use borsh::{BorshDeserialize, BorshSerialize};
pub use properties::PROPERTIES;
use rewarp_api::plugin::Plain;

use crate::structures::properties::{Name, PropertiesHead};

const SOFTWARE_BYTES: u64 = 80 << 30;

/// The features of a real GPU that rewarp cannot record, and so hides from the program.
const NOT_CARRIED: &[usize] = &[
    PAGEABLE_MEMORY_ACCESS,
    PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
    GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    SPARSE_CUDA_ARRAY_SUPPORTED,
    TIMELINE_SEMAPHORE_INTEROP_SUPPORTED,
    GPU_DIRECT_RDMA_SUPPORTED,
    MEMPOOL_SUPPORTED_HANDLE_TYPES,
    DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
    DMA_BUF_SUPPORTED,
    HANDLE_TYPE_FABRIC_SUPPORTED,
    UNIFIED_FUNCTION_POINTERS,
    MULTICAST_SUPPORTED,
    MEM_DECOMPRESS_ALGORITHM_MASK,
    MEM_DECOMPRESS_MAXIMUM_LENGTH,
    HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    HOST_NUMA_MEMORY_POOLS_SUPPORTED,
    HOST_NUMA_MULTINODE_IPC_SUPPORTED,
    HOST_MEMORY_POOLS_SUPPORTED,
    HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    HOST_ALLOC_DMA_BUF_SUPPORTED,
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
            attributes: vec![0; ATTRIBUTE_COUNT],
        };
        machine.set(OF_SOFTWARE);
        machine.attributes[PCI_BUS_ID] = ordinal as i32 + 1;
        machine
    }

    pub fn set(&mut self, values: &[(usize, i32)]) {
        for &(attribute, value) in values {
            self.attributes[attribute] = value;
        }
    }

    /// This machine without the features that rewarp cannot record.
    pub fn carried_part(mut self) -> Self {
        for &attribute in NOT_CARRIED {
            self.attributes[attribute] = 0;
        }
        self
    }

    pub fn limit(&self, attribute: usize) -> u64 {
        self.attributes[attribute].max(0) as u64
    }

    /// 80 for compute capability 8.0.
    pub fn architecture(&self) -> i32 {
        10 * self.attributes[COMPUTE_CAPABILITY_MAJOR] + self.attributes[COMPUTE_CAPABILITY_MINOR]
    }

    pub fn bus_id(&self) -> String {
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
