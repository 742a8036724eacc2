//! What HIP's devices say about themselves, in terms of CUDA's attributes.

use rewarp_amdgcn::ARCHITECTURES;
use zerocopy::{FromBytes, IntoBytes};

use super::attributes::*;
use super::bundle;
use super::structures::later::DeviceProperties;
use crate::context::Cx;
use crate::machine::Machine;
use crate::machine::attribute::*;
use crate::structures::properties::{Name, PropertiesHead};

/// Where the software device differs from CUDA's. Its features are all atomics, doubles, votes, shuffles,
/// system fences and 3D grids.
const SOFTWARE: &[(usize, i32)] = &[
    (MAX_BLOCK_DIM_Z, 1024),
    (MAX_GRID_DIM_Y, 65536),
    (MAX_GRID_DIM_Z, 65536),
    (MAX_SHARED_MEMORY_PER_BLOCK, 64 << 10),
    (TOTAL_CONSTANT_MEMORY, i32::MAX),
    (MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 64 << 10),
    (MAX_REGISTERS_PER_MULTIPROCESSOR, 128 << 10),
    (MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 64 << 10),
    (RESERVED_SHARED_MEMORY_PER_BLOCK, 0),
    (INSTRUCTION_CLOCK, 1_000_000),
    (FEATURES, 0b1001_0111_1111_1111),
    (WALL_CLOCK, 100_000),
    (ONE, 1),
];

pub type Properties = &'static [(&'static str, usize, &'static [usize])];

/// `hipDeviceProp_t` of release 5, from `sharedMemPerBlock` to `gcnArchName`, and from there on.
#[rustfmt::skip]
pub const OLD_PROPERTIES: [Properties; 2] = [
    &[
        ("sharedMemPerBlock", 8, &[MAX_SHARED_MEMORY_PER_BLOCK]),
        ("regsPerBlock", 4, &[MAX_REGISTERS_PER_BLOCK]),
        ("warpSize", 4, &[WARP_SIZE]),
        ("maxThreadsPerBlock", 4, &[MAX_THREADS_PER_BLOCK]),
        ("maxThreadsDim", 4, &[MAX_BLOCK_DIM_X, MAX_BLOCK_DIM_Y, MAX_BLOCK_DIM_Z]),
        ("maxGridSize", 4, &[MAX_GRID_DIM_X, MAX_GRID_DIM_Y, MAX_GRID_DIM_Z]),
        ("clockRate", 4, &[CLOCK_RATE]),
        ("memoryClockRate", 4, &[MEMORY_CLOCK_RATE]),
        ("memoryBusWidth", 4, &[GLOBAL_MEMORY_BUS_WIDTH]),
        ("totalConstMem", 8, &[TOTAL_CONSTANT_MEMORY]),
        ("major", 4, &[COMPUTE_CAPABILITY_MAJOR]),
        ("minor", 4, &[COMPUTE_CAPABILITY_MINOR]),
        ("multiProcessorCount", 4, &[MULTIPROCESSOR_COUNT]),
        ("l2CacheSize", 4, &[L2_CACHE_SIZE]),
        ("maxThreadsPerMultiProcessor", 4, &[MAX_THREADS_PER_MULTIPROCESSOR]),
        ("computeMode", 4, &[COMPUTE_MODE]),
        ("clockInstructionRate", 4, &[INSTRUCTION_CLOCK]),
        ("arch", 4, &[FEATURES]),
        ("concurrentKernels", 4, &[CONCURRENT_KERNELS]),
        ("pciDomainID", 4, &[PCI_DOMAIN_ID]),
        ("pciBusID", 4, &[PCI_BUS_ID]),
        ("pciDeviceID", 4, &[PCI_DEVICE_ID]),
        ("maxSharedMemoryPerMultiProcessor", 8, &[MAX_SHARED_MEMORY_PER_MULTIPROCESSOR]),
        ("isMultiGpuBoard", 4, &[MULTI_GPU_BOARD]),
        ("canMapHostMemory", 4, &[CAN_MAP_HOST_MEMORY]),
        ("gcnArch", 4, &[NUMBER]),
    ],
    &[
        ("integrated", 4, &[INTEGRATED]),
        ("cooperativeLaunch", 4, &[COOPERATIVE_LAUNCH]),
        ("cooperativeMultiDeviceLaunch", 4, &[COOPERATIVE_MULTI_DEVICE_LAUNCH]),
        ("maxTexture1DLinear", 4, &[MAXIMUM_TEXTURE1D_LINEAR_WIDTH]),
        ("maxTexture1D", 4, &[MAXIMUM_TEXTURE1D_WIDTH]),
        ("maxTexture2D", 4, &[MAXIMUM_TEXTURE2D_WIDTH, MAXIMUM_TEXTURE2D_HEIGHT]),
        ("maxTexture3D", 4, &[MAXIMUM_TEXTURE3D_WIDTH, MAXIMUM_TEXTURE3D_HEIGHT, MAXIMUM_TEXTURE3D_DEPTH]),
        ("hdpMemFlushCntl", 8, &[ZERO, ZERO]),
        ("memPitch", 8, &[MAX_PITCH]),
        ("textureAlignment", 8, &[TEXTURE_ALIGNMENT]),
        ("texturePitchAlignment", 8, &[TEXTURE_PITCH_ALIGNMENT]),
        ("kernelExecTimeoutEnabled", 4, &[KERNEL_EXEC_TIMEOUT]),
        ("ECCEnabled", 4, &[ECC_ENABLED]),
        ("tccDriver", 4, &[TCC_DRIVER]),
        ("cooperativeMultiDeviceUnmatchedFunc", 4, &[ZERO; 4]),
        ("isLargeBar", 4, &[LARGE_BAR]),
        ("asicRevision", 4, &[REVISION]),
        ("managedMemory", 4, &[MANAGED_MEMORY]),
        ("directManagedMemAccessFromHost", 4, &[DIRECT_MANAGED_MEM_ACCESS_FROM_HOST]),
        ("concurrentManagedAccess", 4, &[CONCURRENT_MANAGED_ACCESS]),
        ("pageableMemoryAccess", 4, &[PAGEABLE_MEMORY_ACCESS]),
        ("pageableMemoryAccessUsesHostPageTables", 4, &[PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES]),
    ],
];
const OLD_BYTES: usize = 792;

/// Since release 6, the structure is CUDA 12's, then `gcnArchName`, then these.
#[rustfmt::skip]
pub const LAST_PROPERTIES: Properties = &[
    ("maxSharedMemoryPerMultiProcessor", 8, &[MAX_SHARED_MEMORY_PER_MULTIPROCESSOR]),
    ("clockInstructionRate", 4, &[INSTRUCTION_CLOCK]),
    ("arch", 4, &[FEATURES]),
    ("hdpMemFlushCntl", 8, &[ZERO, ZERO]),
    ("cooperativeMultiDeviceUnmatchedFunc", 4, &[ZERO; 4]),
    ("isLargeBar", 4, &[LARGE_BAR]),
    ("asicRevision", 4, &[REVISION]),
];
pub const BYTES: usize = size_of::<DeviceProperties>();

/// What tells one processor from another.
struct Processor {
    name: &'static str,
    /// What follows the name in its target.
    features: &'static str,
    /// 94 for major 9 and minor 4.
    capability: u32,
    number: i32,
    lanes: i32,
    vector_registers: i32,
}

fn processor(name: &'static str) -> Processor {
    let cdna = Processor {
        name,
        features: ":sramecc+:xnack-",
        capability: 90,
        number: 910,
        lanes: 64,
        vector_registers: 512,
    };
    let number = name.trim_start_matches("gfx").parse().unwrap_or(cdna.number);
    match name {
        "gfx90a" => cdna,
        "gfx942" => Processor { capability: 94, number, ..cdna },
        _ => Processor { name, features: "", capability: 110, number, lanes: 32, vector_registers: 256 },
    }
}

/// The software device with this ordinal. It poses as an architecture that the program has code for, since libraries
/// tune themselves by that. A compute capability that the user has named comes first, if a supported architecture has
/// it.
pub fn software(c: &Cx<'_, '_>, ordinal: u32) -> Machine {
    let asked = c.state.options.compute_capability;
    let named = ARCHITECTURES.into_iter().find(|name| Some(processor(name).capability) == asked);
    let images = c.state.kernels.registered().filter_map(|at| bundle::read(c.call, at).ok());
    let built_for = || images.filter_map(bundle::runnable_architecture).next();
    posing_as(named.or_else(built_for).unwrap_or(ARCHITECTURES[0]), ordinal)
}

pub fn posing_as(architecture: &'static str, ordinal: u32) -> Machine {
    let Processor { name, features, capability, number, lanes, vector_registers } = processor(architecture);
    let mut machine = Machine::software(ordinal);
    machine.attributes.resize(COUNT, 0);
    machine.set(SOFTWARE);
    for (attribute, value) in [
        (TOTAL_BYTES, i32::MAX),
        (IMAGES, (name != "gfx942").into()),
        (COMPUTE_CAPABILITY_MAJOR, capability as i32 / 10),
        (COMPUTE_CAPABILITY_MINOR, capability as i32 % 10),
        (NUMBER, number),
        (WARP_SIZE, lanes),
        (VECTOR_REGISTERS, vector_registers),
    ] {
        machine.attributes[attribute] = value;
    }
    Machine { target: format!("{name}{features}"), ..machine }
}

fn attributes() -> impl Iterator<Item = (u32, usize)> {
    ATTRIBUTES.iter().flat_map(|&(first, row)| (first..).zip(row.iter().map(|it| it.1)))
}

pub fn attribute(machine: &Machine, number: u32) -> Option<i32> {
    attributes().find(|it| it.0 == number).map(|(_, own)| machine.attributes[own])
}

/// A real device, from its `hipDeviceProp_tR0600` and its attributes.
pub fn described(properties: &[u8; BYTES], ask: impl Fn(u32) -> Option<i32>) -> Machine {
    let (head, _) = PropertiesHead::read_from_prefix(properties).unwrap_or_default();
    let target = DeviceProperties::read_from_bytes(properties).unwrap_or_default().target.text();
    let mut machine = posing_as(ARCHITECTURES[0], 0);
    for (number, own) in attributes() {
        if own != ZERO
            && own != ONE
            && let Some(value) = ask(number)
        {
            machine.attributes[own] = value;
        }
    }
    let processor = target.split(':').next().unwrap_or_default();
    if let Ok(number) = processor.trim_start_matches("gfx").parse() {
        machine.attributes[NUMBER] = number;
    }
    Machine { name: head.name.text(), target, uuid: head.uuid, bytes: head.bytes, is_real: true, ..machine }
}

fn append(structure: &mut Vec<u8>, machine: &Machine, members: Properties) {
    for &(_, element_bytes, attributes) in members {
        machine.append(structure, element_bytes, attributes);
    }
}

pub fn old_properties(machine: &Machine) -> Vec<u8> {
    let [before_target, after_target] = OLD_PROPERTIES;
    let mut bytes = Name::new(&machine.name).as_bytes().to_vec();
    bytes.extend(machine.bytes.as_bytes());
    append(&mut bytes, machine, before_target);
    bytes.extend(Name::new(&machine.target).as_bytes());
    append(&mut bytes, machine, after_target);
    bytes.resize(OLD_BYTES, 0);
    bytes
}

pub fn properties(machine: &Machine) -> Vec<u8> {
    let mut bytes = machine.properties(12);
    bytes.resize(std::mem::offset_of!(DeviceProperties, target), 0);
    bytes.extend(Name::new(&machine.target).as_bytes());
    append(&mut bytes, machine, LAST_PROPERTIES);
    bytes.resize(BYTES, 0);
    bytes
}
