//! The C structures that describe launches, kernels and the code that a program registers.

use rewarp_schema::Dim3;

pub fn dim3([x, y, z]: [u32; 3]) -> Dim3 {
    Dim3 { x, y, z }
}

structures! {
    /// What a program registers. HIP's has the same first members.
    FatbinWrapper = "__fatBinC_Wrapper_t" {
        _magic: u32 = "magic",
        version: u32 = "version",
        data: u64 = "data",
        parts: u64 = "filename_or_fatbins",
    }

    LaunchConfig = "cudaLaunchConfig_t" {
        grid: [u32; 3] = "gridDim",
        block: [u32; 3] = "blockDim",
        shared_bytes: u64 = "dynamicSmemBytes",
        stream: u64 = "stream",
        attributes: u64 = "attrs",
        attribute_count: u32 = "numAttrs",
        _padding: u32,
    }

    DriverLaunchConfig = "CUlaunchConfig" {
        grid: [u32; 3] = "gridDimX",
        block: [u32; 3] = "blockDimX",
        shared_bytes: u32 = "sharedMemBytes",
        _shared_padding: u32,
        stream: u64 = "hStream",
        attributes: u64 = "attrs",
        attribute_count: u32 = "numAttrs",
        _padding: u32,
    }

    LaunchAttribute = "cudaLaunchAttribute" | "CUlaunchAttribute" {
        id: u32 = "id",
        _padding: u32,
        value: [u32; 16] = "val" | "value",
    }

    FuncAttributes = "cudaFuncAttributes" {
        shared_bytes: u64 = "sharedSizeBytes",
        constant_bytes: u64 = "constSizeBytes",
        local_bytes: u64 = "localSizeBytes",
        max_threads: i32 = "maxThreadsPerBlock",
        registers: i32 = "numRegs",
        ptx_version: i32 = "ptxVersion",
        binary_version: i32 = "binaryVersion",
        cache_mode: i32 = "cacheModeCA",
        max_dynamic_shared_bytes: i32 = "maxDynamicSharedSizeBytes",
        preferred_carveout: i32 = "preferredShmemCarveout",
        cluster_size_must_be_set: i32 = "clusterDimMustBeSet",
        required_cluster_size: [i32; 3] = "requiredClusterWidth",
        _cluster_policy: i32 = "clusterSchedulingPolicyPreference",
        allows_large_clusters: i32 = "nonPortableClusterSizeAllowed",
        _reserved: i32,
    }
}

impl From<DriverLaunchConfig> for LaunchConfig {
    fn from(config: DriverLaunchConfig) -> Self {
        Self {
            grid: config.grid,
            block: config.block,
            shared_bytes: config.shared_bytes.into(),
            stream: config.stream,
            attributes: config.attributes,
            attribute_count: config.attribute_count,
            _padding: 0,
        }
    }
}

impl LaunchAttribute {
    pub fn new(id: u32, words: &[u32]) -> Self {
        let mut attribute = Self { id, ..Self::default() };
        attribute.value[..words.len()].copy_from_slice(words);
        attribute
    }
}
