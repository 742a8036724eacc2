//! HIP's attributes of a device, each with the one of CUDA's that answers it.

use crate::machine::attribute::*;

/// Answers an attribute that is always zero. CUDA has no attribute with this number.
pub const ZERO: usize = 0;
// Attributes that only AMD has follow CUDA's.
pub const INSTRUCTION_CLOCK: usize = 200;
pub const FEATURES: usize = 201;
pub const LARGE_BAR: usize = 202;
pub const REVISION: usize = 203;
pub const WALL_CLOCK: usize = 204;
pub const NUMBER: usize = 205;
pub const ONE: usize = 206;
pub const VECTOR_REGISTERS: usize = 207;
pub const TOTAL_BYTES: usize = 208;
pub const IMAGES: usize = 209;
pub const COUNT: usize = 210;

/// Each `hipDeviceAttribute_t`, from the row's first number on, with the attribute that answers it.
#[rustfmt::skip]
pub const ATTRIBUTES: &[(u32, &[(&str, usize)])] = &[
    (0, &[
        ("EccEnabled", ECC_ENABLED),
        ("AccessPolicyMaxWindowSize", MAX_ACCESS_POLICY_WINDOW_SIZE),
        ("AsyncEngineCount", ASYNC_ENGINE_COUNT),
        ("CanMapHostMemory", CAN_MAP_HOST_MEMORY),
        ("CanUseHostPointerForRegisteredMem", CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
        ("ClockRate", CLOCK_RATE),
        ("ComputeMode", COMPUTE_MODE),
        ("ComputePreemptionSupported", COMPUTE_PREEMPTION_SUPPORTED),
        ("ConcurrentKernels", CONCURRENT_KERNELS),
        ("ConcurrentManagedAccess", CONCURRENT_MANAGED_ACCESS),
        ("CooperativeLaunch", COOPERATIVE_LAUNCH),
        ("CooperativeMultiDeviceLaunch", COOPERATIVE_MULTI_DEVICE_LAUNCH),
        ("DeviceOverlap", GPU_OVERLAP),
        ("DirectManagedMemAccessFromHost", DIRECT_MANAGED_MEM_ACCESS_FROM_HOST),
        ("GlobalL1CacheSupported", GLOBAL_L1_CACHE_SUPPORTED),
        ("HostNativeAtomicSupported", HOST_NATIVE_ATOMIC_SUPPORTED),
        ("Integrated", INTEGRATED),
        ("IsMultiGpuBoard", MULTI_GPU_BOARD),
        ("KernelExecTimeout", KERNEL_EXEC_TIMEOUT),
        ("L2CacheSize", L2_CACHE_SIZE),
        ("LocalL1CacheSupported", LOCAL_L1_CACHE_SUPPORTED),
        ("Luid", ZERO),
        ("LuidDeviceNodeMask", ZERO),
        ("ComputeCapabilityMajor", COMPUTE_CAPABILITY_MAJOR),
        ("ManagedMemory", MANAGED_MEMORY),
        ("MaxBlocksPerMultiProcessor", MAX_BLOCKS_PER_MULTIPROCESSOR),
        ("MaxBlockDimX", MAX_BLOCK_DIM_X),
        ("MaxBlockDimY", MAX_BLOCK_DIM_Y),
        ("MaxBlockDimZ", MAX_BLOCK_DIM_Z),
        ("MaxGridDimX", MAX_GRID_DIM_X),
        ("MaxGridDimY", MAX_GRID_DIM_Y),
        ("MaxGridDimZ", MAX_GRID_DIM_Z),
        ("MaxSurface1D", MAXIMUM_SURFACE1D_WIDTH),
        ("MaxSurface1DLayered", MAXIMUM_SURFACE1D_LAYERED_WIDTH),
        ("MaxSurface2D", MAXIMUM_SURFACE2D_WIDTH),
        ("MaxSurface2DLayered", MAXIMUM_SURFACE2D_LAYERED_WIDTH),
        ("MaxSurface3D", MAXIMUM_SURFACE3D_WIDTH),
        ("MaxSurfaceCubemap", MAXIMUM_SURFACECUBEMAP_WIDTH),
        ("MaxSurfaceCubemapLayered", MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH),
        ("MaxTexture1DWidth", MAXIMUM_TEXTURE1D_WIDTH),
        ("MaxTexture1DLayered", MAXIMUM_TEXTURE1D_LAYERED_WIDTH),
        ("MaxTexture1DLinear", MAXIMUM_TEXTURE1D_LINEAR_WIDTH),
        ("MaxTexture1DMipmap", MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH),
        ("MaxTexture2DWidth", MAXIMUM_TEXTURE2D_WIDTH),
        ("MaxTexture2DHeight", MAXIMUM_TEXTURE2D_HEIGHT),
        ("MaxTexture2DGather", MAXIMUM_TEXTURE2D_GATHER_WIDTH),
        ("MaxTexture2DLayered", MAXIMUM_TEXTURE2D_LAYERED_WIDTH),
        ("MaxTexture2DLinear", MAXIMUM_TEXTURE2D_LINEAR_WIDTH),
        ("MaxTexture2DMipmap", MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH),
        ("MaxTexture3DWidth", MAXIMUM_TEXTURE3D_WIDTH),
        ("MaxTexture3DHeight", MAXIMUM_TEXTURE3D_HEIGHT),
        ("MaxTexture3DDepth", MAXIMUM_TEXTURE3D_DEPTH),
        ("MaxTexture3DAlt", MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE),
        ("MaxTextureCubemap", MAXIMUM_TEXTURECUBEMAP_WIDTH),
        ("MaxTextureCubemapLayered", MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH),
        ("MaxThreadsDim", MAX_BLOCK_DIM_X),
        ("MaxThreadsPerBlock", MAX_THREADS_PER_BLOCK),
        ("MaxThreadsPerMultiProcessor", MAX_THREADS_PER_MULTIPROCESSOR),
        ("MaxPitch", MAX_PITCH),
        ("MemoryBusWidth", GLOBAL_MEMORY_BUS_WIDTH),
        ("MemoryClockRate", MEMORY_CLOCK_RATE),
        ("ComputeCapabilityMinor", COMPUTE_CAPABILITY_MINOR),
        ("MultiGpuBoardGroupID", MULTI_GPU_BOARD_GROUP_ID),
        ("MultiprocessorCount", MULTIPROCESSOR_COUNT),
    ]),
    (65, &[
        ("PageableMemoryAccess", PAGEABLE_MEMORY_ACCESS),
        ("PageableMemoryAccessUsesHostPageTables", PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES),
        ("PciBusId", PCI_BUS_ID),
        ("PciDeviceId", PCI_DEVICE_ID),
        ("PciDomainID", PCI_DOMAIN_ID),
        ("PersistingL2CacheMaxSize", MAX_PERSISTING_L2_CACHE_SIZE),
        ("MaxRegistersPerBlock", MAX_REGISTERS_PER_BLOCK),
        ("MaxRegistersPerMultiprocessor", MAX_REGISTERS_PER_MULTIPROCESSOR),
        ("ReservedSharedMemPerBlock", RESERVED_SHARED_MEMORY_PER_BLOCK),
        ("MaxSharedMemoryPerBlock", MAX_SHARED_MEMORY_PER_BLOCK),
        ("SharedMemPerBlockOptin", MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        ("SharedMemPerMultiprocessor", MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        ("SingleToDoublePrecisionPerfRatio", SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
        ("StreamPrioritiesSupported", STREAM_PRIORITIES_SUPPORTED),
        ("SurfaceAlignment", SURFACE_ALIGNMENT),
        ("TccDriver", TCC_DRIVER),
        ("TextureAlignment", TEXTURE_ALIGNMENT),
        ("TexturePitchAlignment", TEXTURE_PITCH_ALIGNMENT),
        ("TotalConstantMemory", TOTAL_CONSTANT_MEMORY),
        ("TotalGlobalMem", TOTAL_BYTES),
        ("UnifiedAddressing", UNIFIED_ADDRESSING),
    ]),
    (87, &[
        ("WarpSize", WARP_SIZE),
        ("MemoryPoolsSupported", MEMORY_POOLS_SUPPORTED),
        ("VirtualMemoryManagementSupported", VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
        ("HostRegisterSupported", HOST_REGISTER_SUPPORTED),
        ("MemoryPoolSupportedHandleTypes", MEMPOOL_SUPPORTED_HANDLE_TYPES),
    ]),
    (10000, &[
        ("ClockInstructionRate", INSTRUCTION_CLOCK),
    ]),
    (10002, &[
        ("MaxSharedMemoryPerMultiprocessor", MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    ]),
    (10007, &[
        ("CooperativeMultiDeviceUnmatchedFunc", ZERO),
        ("CooperativeMultiDeviceUnmatchedGridDim", ZERO),
        ("CooperativeMultiDeviceUnmatchedBlockDim", ZERO),
        ("CooperativeMultiDeviceUnmatchedSharedMem", ZERO),
        ("IsLargeBar", LARGE_BAR),
        ("AsicRevision", REVISION),
        ("CanUseStreamWaitValue", ONE),
        ("ImageSupport", IMAGES),
        ("PhysicalMultiProcessorCount", MULTIPROCESSOR_COUNT),
        ("FineGrainSupport", ONE),
        ("WallClockRate", WALL_CLOCK),
        ("NumberOfXccs", ONE),
        ("MaxAvailableVgprsPerThread", VECTOR_REGISTERS),
        ("PciChipId", ZERO),
    ]),
];
