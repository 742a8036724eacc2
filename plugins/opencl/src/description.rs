//! What the one platform and its one device say about themselves.
//!
//! A [`Description`] maps each parameter of a query to the bytes of its answer. It is the software device's own, or a
//! vendor's with the features that rewarp cannot record taken out.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_api::plugin::Plain;

use crate::constants::*;

/// The largest work-group that the software device runs, and so the largest that can be stepped.
const LARGEST_GROUP: u64 = 1024;
const LOCAL_BYTES: u64 = 512 << 10;

const VERSION_3: u32 = 3 << 22;

/// The extensions that need nothing of the API, and that the compiler for the software device has.
pub const EXTENSIONS: [&str; 9] = [
    "cl_khr_byte_addressable_store",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_3d_image_writes",
    "cl_khr_fp64",
];

#[rustfmt::skip]
const SOFTWARE_WORDS: &[(&[u32], u32)] = &[
    (&[CL_DEVICE_AVAILABLE, CL_DEVICE_COMPILER_AVAILABLE, CL_DEVICE_LINKER_AVAILABLE, CL_DEVICE_ENDIAN_LITTLE,
       CL_DEVICE_IMAGE_SUPPORT, CL_DEVICE_PREFERRED_INTEROP_USER_SYNC, CL_DEVICE_REFERENCE_COUNT, CL_DEVICE_LOCAL_MEM_TYPE,
       CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR, CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT, CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT,
       CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG, CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT, CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE,
       CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR, CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT, CL_DEVICE_NATIVE_VECTOR_WIDTH_INT,
       CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE], 1),
    (&[CL_DEVICE_VENDOR_ID, CL_DEVICE_ERROR_CORRECTION_SUPPORT, CL_DEVICE_HOST_UNIFIED_MEMORY, CL_DEVICE_GLOBAL_MEM_CACHE_TYPE], 0),
    (&[CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS], 3),
    (&[CL_DEVICE_MAX_COMPUTE_UNITS, CL_DEVICE_MAX_CONSTANT_ARGS], 8),
    (&[CL_DEVICE_MAX_SAMPLERS], 16),
    (&[CL_DEVICE_ADDRESS_BITS, CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE], 64),
    (&[CL_DEVICE_MAX_READ_IMAGE_ARGS, CL_DEVICE_MAX_WRITE_IMAGE_ARGS, CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE], 128),
    (&[CL_DEVICE_MAX_CLOCK_FREQUENCY], 1000),
    (&[CL_DEVICE_MEM_BASE_ADDR_ALIGN], 1024),
];

#[rustfmt::skip]
const SOFTWARE_LONGS: &[(&[u32], u64)] = &[
    (&[CL_DEVICE_TYPE], CL_DEVICE_TYPE_GPU),
    (&[CL_DEVICE_GLOBAL_MEM_CACHE_SIZE], 0),
    (&[CL_DEVICE_PROFILING_TIMER_RESOLUTION], 1),
    (&[CL_DEVICE_SVM_CAPABILITIES], CL_DEVICE_SVM_COARSE_GRAIN_BUFFER),
    (&[CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE], 32),
    // Denormals, infinities, the three roundings and fused multiply-add.
    (&[CL_DEVICE_SINGLE_FP_CONFIG, CL_DEVICE_DOUBLE_FP_CONFIG], 0x3f),
    (&[CL_DEVICE_MAX_WORK_GROUP_SIZE], LARGEST_GROUP),
    (&[CL_DEVICE_IMAGE3D_MAX_WIDTH, CL_DEVICE_IMAGE3D_MAX_HEIGHT, CL_DEVICE_IMAGE3D_MAX_DEPTH, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE], 2048),
    (&[CL_DEVICE_MAX_PARAMETER_SIZE], 4096),
    (&[CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE2D_MAX_HEIGHT], 16384),
    (&[CL_DEVICE_LOCAL_MEM_SIZE, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE], LOCAL_BYTES),
    (&[CL_DEVICE_PRINTF_BUFFER_SIZE, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE], 64 << 20),
    (&[CL_DEVICE_MAX_MEM_ALLOC_SIZE], 8 << 30),
    (&[CL_DEVICE_GLOBAL_MEM_SIZE], 16 << 30),
];

/// The queries for optional features that rewarp never offers. The answer to each is this many zero bytes.
#[rustfmt::skip]
const ABSENT: &[(&[u32], usize)] = &[
    (&[CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION, CL_DEVICE_ILS_WITH_VERSION, CL_DEVICE_PARTITION_TYPE, CL_PLATFORM_EXTENSIONS_WITH_VERSION], 0),
    (&[CL_DEVICE_BUILT_IN_KERNELS, CL_DEVICE_IL_VERSION, CL_PLATFORM_EXTENSIONS], 1),
    (&[CL_DEVICE_PARTITION_MAX_SUB_DEVICES, CL_DEVICE_MAX_NUM_SUB_GROUPS, CL_DEVICE_PIPE_SUPPORT, CL_DEVICE_MAX_PIPE_ARGS,
       CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS, CL_DEVICE_PIPE_MAX_PACKET_SIZE, CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE,
       CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE, CL_DEVICE_MAX_ON_DEVICE_QUEUES, CL_DEVICE_MAX_ON_DEVICE_EVENTS,
       CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT, CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT,
       CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT, CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS,
       CL_DEVICE_IMAGE_PITCH_ALIGNMENT, CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT, CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS,
       CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF, CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF, CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT,
       CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT, CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT], 4),
    (&[CL_DEVICE_PARENT_DEVICE, CL_DEVICE_PARTITION_PROPERTIES, CL_DEVICE_PARTITION_AFFINITY_DOMAIN, CL_DEVICE_HALF_FP_CONFIG,
       CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES, CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE,
       CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE, CL_PLATFORM_HOST_TIMER_RESOLUTION], 8),
];

/// The answers of `clGetPlatformInfo` and `clGetDeviceInfo`, whose parameters do not overlap.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Description(pub BTreeMap<u32, Vec<u8>>);

pub fn c_text(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

/// A list of `cl_name_version`.
fn versioned<'a>(names: impl IntoIterator<Item = (&'a str, u32)>) -> Vec<u8> {
    names
        .into_iter()
        .flat_map(|(name, version)| {
            version.to_bytes().into_iter().chain(name.bytes().chain([0; 64]).take(64))
        })
        .collect()
}

impl Description {
    pub fn software() -> Self {
        Self::own_answers().carried_part()
    }

    /// The software device's answers to the questions that each back end answers for itself.
    pub fn own_answers() -> Self {
        let mut it = Self::default();
        SOFTWARE_WORDS.iter().for_each(|(names, value)| it.set(names, value.to_bytes()));
        SOFTWARE_LONGS.iter().for_each(|(names, value)| it.set(names, value.to_bytes()));
        it.set(&[CL_DEVICE_MAX_WORK_ITEM_SIZES], [LARGEST_GROUP; 3].to_bytes());
        it.set(&[CL_PLATFORM_NUMERIC_VERSION, CL_DEVICE_NUMERIC_VERSION], VERSION_3.to_bytes());
        for (names, text) in [
            (&[CL_PLATFORM_NAME, CL_PLATFORM_VENDOR, CL_DEVICE_VENDOR][..], "rewarp"),
            (&[CL_PLATFORM_VERSION, CL_DEVICE_VERSION], "OpenCL 3.0 rewarp"),
            (&[CL_PLATFORM_PROFILE, CL_DEVICE_PROFILE], "FULL_PROFILE"),
            (&[CL_DEVICE_NAME], "rewarp software device"),
            (&[CL_DEVICE_OPENCL_C_VERSION], "OpenCL C 1.2 rewarp"),
            (&[CL_DRIVER_VERSION], env!("CARGO_PKG_VERSION")),
            (&[CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED], "v0000-01-01-00"),
            (&[CL_DEVICE_EXTENSIONS], &EXTENSIONS.join(" ")),
        ] {
            it.set(names, c_text(text));
        }
        it
    }

    /// Takes out the features that rewarp cannot record, and lowers limits to what it can step.
    pub fn carried_part(mut self) -> Self {
        ABSENT.iter().for_each(|&(names, bytes)| self.set(names, vec![0; bytes]));
        let offered = self.text(CL_DEVICE_EXTENSIONS);
        let extensions: Vec<_> =
            EXTENSIONS.into_iter().filter(|name| offered.split(' ').any(|it| it == *name)).collect();
        self.set(&[CL_DEVICE_EXTENSIONS], c_text(&extensions.join(" ")));
        self.set(
            &[CL_DEVICE_EXTENSIONS_WITH_VERSION],
            versioned(extensions.iter().map(|&name| (name, 1 << 22))),
        );
        self.set(
            &[CL_DEVICE_OPENCL_C_ALL_VERSIONS],
            versioned([0, 1, 2].map(|minor| ("OpenCL C", 1 << 22 | minor << 12))),
        );
        self.set(&[CL_DEVICE_OPENCL_C_FEATURES], Vec::new());
        // Programs key their caches of binaries by this, and rewarp's binaries are its own.
        self.set(&[CL_DRIVER_VERSION], c_text(&format!("{} (rewarp)", self.text(CL_DRIVER_VERSION))));
        let sizes = [0, 1, 2].map(|axis| self.group_limit(axis).min(LARGEST_GROUP));
        self.set(&[CL_DEVICE_MAX_WORK_ITEM_SIZES], sizes.to_bytes());
        for (name, value) in [
            (CL_DEVICE_MAX_WORK_GROUP_SIZE, self.number(CL_DEVICE_MAX_WORK_GROUP_SIZE).min(LARGEST_GROUP)),
            (CL_DEVICE_LOCAL_MEM_SIZE, self.number(CL_DEVICE_LOCAL_MEM_SIZE).min(LOCAL_BYTES)),
            (
                CL_DEVICE_SVM_CAPABILITIES,
                self.number(CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER,
            ),
            (CL_DEVICE_EXECUTION_CAPABILITIES, CL_EXEC_KERNEL),
            (
                CL_DEVICE_QUEUE_ON_HOST_PROPERTIES,
                CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE,
            ),
            // The least that OpenCL 3.0 allows.
            (CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES, 0x11),
            (CL_DEVICE_ATOMIC_FENCE_CAPABILITIES, 0x13),
        ] {
            self.set(&[name], value.to_bytes());
        }
        self
    }

    pub fn set(&mut self, names: &[u32], value: Vec<u8>) {
        self.0.extend(names.iter().map(|&name| (name, value.clone())));
    }

    fn word(&self, name: u32, index: usize) -> u64 {
        let bytes = self.0.get(&name).and_then(|bytes| bytes.chunks(8).nth(index)).unwrap_or_default();
        bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    pub fn number(&self, name: u32) -> u64 {
        self.word(name, 0)
    }

    pub fn group_limit(&self, axis: usize) -> u64 {
        self.word(CL_DEVICE_MAX_WORK_ITEM_SIZES, axis)
    }

    fn text(&self, name: u32) -> String {
        String::from_utf8_lossy(self.0.get(&name).map_or(&[][..], Vec::as_slice))
            .trim_end_matches('\0')
            .into()
    }

    pub fn name(&self) -> String {
        self.text(CL_DEVICE_NAME)
    }
}
