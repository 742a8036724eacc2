//! What HIP's devices say about themselves, in terms of CUDA's attributes.

use rewarp_amdgcn::ARCHITECTURES;
use zerocopy::{FromBytes, IntoBytes};

use super::bundle;
use crate::context::Cx;
use crate::machine::Machine;
use crate::machine::attribute::{COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR, WARP_SIZE};
use crate::structures::properties::{Name, PropertiesHead};

/// Attributes that only AMD has follow CUDA's. Attribute 0 is always zero.
const INSTRUCTION_CLOCK: usize = 200;
const FEATURES: usize = 201;
const LARGE_BAR: usize = 202;
const REVISION: usize = 203;
const WALL_CLOCK: usize = 204;
const NUMBER: usize = 205;
const ONE: usize = 206;
const VECTOR_REGISTERS: usize = 207;
const TOTAL_BYTES: usize = 208;
const IMAGES: usize = 209;
const COUNT: usize = 210;

/// Where the software device differs from CUDA's. Its features are all atomics, doubles, votes, shuffles,
/// system fences and 3D grids.
#[rustfmt::skip]
const SOFTWARE: &[(usize, &[i32])] = &[
    (4, &[1024, i32::MAX, 65536, 65536, 64 << 10, i32::MAX, 64]),
    (81, &[64 << 10, 128 << 10]),
    (97, &[64 << 10]),
    (111, &[0]),
    (INSTRUCTION_CLOCK, &[1_000_000, 0b1001_0111_1111_1111, 0, 0, 100_000, 910, 1, 512]),
];

/// Each `hipDeviceAttribute_t`, from the row's first number on, with the attribute that answers it.
#[rustfmt::skip]
pub const ATTRIBUTES: &[(u32, &[(&str, usize)])] = &[
    (0, &[
        ("EccEnabled", 32), ("AccessPolicyMaxWindowSize", 109), ("AsyncEngineCount", 40), ("CanMapHostMemory", 19),
        ("CanUseHostPointerForRegisteredMem", 91), ("ClockRate", 13), ("ComputeMode", 20),
        ("ComputePreemptionSupported", 90), ("ConcurrentKernels", 31), ("ConcurrentManagedAccess", 89),
        ("CooperativeLaunch", 95), ("CooperativeMultiDeviceLaunch", 96), ("DeviceOverlap", 15),
        ("DirectManagedMemAccessFromHost", 101), ("GlobalL1CacheSupported", 79), ("HostNativeAtomicSupported", 86),
        ("Integrated", 18), ("IsMultiGpuBoard", 84), ("KernelExecTimeout", 17), ("L2CacheSize", 38),
        ("LocalL1CacheSupported", 80), ("Luid", 0), ("LuidDeviceNodeMask", 0), ("ComputeCapabilityMajor", 75),
        ("ManagedMemory", 83), ("MaxBlocksPerMultiProcessor", 106), ("MaxBlockDimX", 2), ("MaxBlockDimY", 3),
        ("MaxBlockDimZ", 4), ("MaxGridDimX", 5), ("MaxGridDimY", 6), ("MaxGridDimZ", 7), ("MaxSurface1D", 55),
        ("MaxSurface1DLayered", 61), ("MaxSurface2D", 56), ("MaxSurface2DLayered", 63), ("MaxSurface3D", 58),
        ("MaxSurfaceCubemap", 66), ("MaxSurfaceCubemapLayered", 67), ("MaxTexture1DWidth", 21),
        ("MaxTexture1DLayered", 42), ("MaxTexture1DLinear", 69), ("MaxTexture1DMipmap", 77),
        ("MaxTexture2DWidth", 22), ("MaxTexture2DHeight", 23), ("MaxTexture2DGather", 45),
        ("MaxTexture2DLayered", 27), ("MaxTexture2DLinear", 70), ("MaxTexture2DMipmap", 73),
        ("MaxTexture3DWidth", 24), ("MaxTexture3DHeight", 25), ("MaxTexture3DDepth", 26), ("MaxTexture3DAlt", 47),
        ("MaxTextureCubemap", 52), ("MaxTextureCubemapLayered", 53), ("MaxThreadsDim", 2),
        ("MaxThreadsPerBlock", 1), ("MaxThreadsPerMultiProcessor", 39), ("MaxPitch", 11), ("MemoryBusWidth", 37),
        ("MemoryClockRate", 36), ("ComputeCapabilityMinor", 76), ("MultiGpuBoardGroupID", 85),
        ("MultiprocessorCount", 16),
    ]),
    (65, &[
        ("PageableMemoryAccess", 88), ("PageableMemoryAccessUsesHostPageTables", 100), ("PciBusId", 33),
        ("PciDeviceId", 34), ("PciDomainID", 50), ("PersistingL2CacheMaxSize", 108), ("MaxRegistersPerBlock", 12),
        ("MaxRegistersPerMultiprocessor", 82), ("ReservedSharedMemPerBlock", 111), ("MaxSharedMemoryPerBlock", 8),
        ("SharedMemPerBlockOptin", 97), ("SharedMemPerMultiprocessor", 81), ("SingleToDoublePrecisionPerfRatio", 87),
        ("StreamPrioritiesSupported", 78), ("SurfaceAlignment", 30), ("TccDriver", 35), ("TextureAlignment", 14),
        ("TexturePitchAlignment", 51), ("TotalConstantMemory", 9), ("TotalGlobalMem", TOTAL_BYTES),
        ("UnifiedAddressing", 41),
    ]),
    (87, &[
        ("WarpSize", 10), ("MemoryPoolsSupported", 115), ("VirtualMemoryManagementSupported", 102),
        ("HostRegisterSupported", 99), ("MemoryPoolSupportedHandleTypes", 119),
    ]),
    (10000, &[("ClockInstructionRate", INSTRUCTION_CLOCK)]),
    (10002, &[("MaxSharedMemoryPerMultiprocessor", 81)]),
    (10007, &[
        ("CooperativeMultiDeviceUnmatchedFunc", 0), ("CooperativeMultiDeviceUnmatchedGridDim", 0),
        ("CooperativeMultiDeviceUnmatchedBlockDim", 0), ("CooperativeMultiDeviceUnmatchedSharedMem", 0),
        ("IsLargeBar", LARGE_BAR), ("AsicRevision", REVISION), ("CanUseStreamWaitValue", ONE), ("ImageSupport", IMAGES),
        ("PhysicalMultiProcessorCount", 16), ("FineGrainSupport", ONE), ("WallClockRate", WALL_CLOCK),
        ("NumberOfXccs", ONE), ("MaxAvailableVgprsPerThread", VECTOR_REGISTERS), ("PciChipId", 0),
    ]),
];

pub type Properties = &'static [(&'static str, usize, &'static [usize])];

/// `hipDeviceProp_t` of release 5, from `sharedMemPerBlock` to `gcnArchName`, and from there on.
#[rustfmt::skip]
pub const OLD_PROPERTIES: [Properties; 2] = [
    &[
        ("sharedMemPerBlock", 8, &[8]), ("regsPerBlock", 4, &[12]), ("warpSize", 4, &[10]),
        ("maxThreadsPerBlock", 4, &[1]), ("maxThreadsDim", 4, &[2, 3, 4]), ("maxGridSize", 4, &[5, 6, 7]),
        ("clockRate", 4, &[13]), ("memoryClockRate", 4, &[36]), ("memoryBusWidth", 4, &[37]),
        ("totalConstMem", 8, &[9]), ("major", 4, &[75]), ("minor", 4, &[76]), ("multiProcessorCount", 4, &[16]),
        ("l2CacheSize", 4, &[38]), ("maxThreadsPerMultiProcessor", 4, &[39]), ("computeMode", 4, &[20]),
        ("clockInstructionRate", 4, &[INSTRUCTION_CLOCK]), ("arch", 4, &[FEATURES]), ("concurrentKernels", 4, &[31]),
        ("pciDomainID", 4, &[50]), ("pciBusID", 4, &[33]), ("pciDeviceID", 4, &[34]),
        ("maxSharedMemoryPerMultiProcessor", 8, &[81]), ("isMultiGpuBoard", 4, &[84]), ("canMapHostMemory", 4, &[19]),
        ("gcnArch", 4, &[NUMBER]),
    ],
    &[
        ("integrated", 4, &[18]), ("cooperativeLaunch", 4, &[95]), ("cooperativeMultiDeviceLaunch", 4, &[96]),
        ("maxTexture1DLinear", 4, &[69]), ("maxTexture1D", 4, &[21]), ("maxTexture2D", 4, &[22, 23]),
        ("maxTexture3D", 4, &[24, 25, 26]), ("hdpMemFlushCntl", 8, &[0, 0]), ("memPitch", 8, &[11]),
        ("textureAlignment", 8, &[14]), ("texturePitchAlignment", 8, &[51]), ("kernelExecTimeoutEnabled", 4, &[17]),
        ("ECCEnabled", 4, &[32]), ("tccDriver", 4, &[35]), ("cooperativeMultiDeviceUnmatchedFunc", 4, &[0; 4]),
        ("isLargeBar", 4, &[LARGE_BAR]), ("asicRevision", 4, &[REVISION]), ("managedMemory", 4, &[83]),
        ("directManagedMemAccessFromHost", 4, &[101]), ("concurrentManagedAccess", 4, &[89]),
        ("pageableMemoryAccess", 4, &[88]), ("pageableMemoryAccessUsesHostPageTables", 4, &[100]),
    ],
];
const OLD_BYTES: usize = 792;

/// Since release 6, the structure is CUDA 12's, then `gcnArchName`, then these.
#[rustfmt::skip]
pub const LAST_PROPERTIES: Properties = &[
    ("maxSharedMemoryPerMultiProcessor", 8, &[81]), ("clockInstructionRate", 4, &[INSTRUCTION_CLOCK]),
    ("arch", 4, &[FEATURES]), ("hdpMemFlushCntl", 8, &[0, 0]), ("cooperativeMultiDeviceUnmatchedFunc", 4, &[0; 4]),
    ("isLargeBar", 4, &[LARGE_BAR]), ("asicRevision", 4, &[REVISION]),
];
/// Where `gcnArchName` begins.
const TARGET: usize = 1160;
pub const BYTES: usize = 1472;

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

/// It poses as an architecture that the program has code for, since libraries tune themselves by it. If the user has
/// named a capability that one of them has, that comes first.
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
        (IMAGES, (name == "gfx90a").into()),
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
    let (target, _) = Name::read_from_prefix(&properties[TARGET..]).unwrap_or_default();
    let target = target.text();
    let mut machine = posing_as(ARCHITECTURES[0], 0);
    for (number, own) in attributes() {
        if own != 0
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
    bytes.resize(TARGET, 0);
    bytes.extend(Name::new(&machine.target).as_bytes());
    append(&mut bytes, machine, LAST_PROPERTIES);
    bytes.resize(BYTES, 0);
    bytes
}
