//! HIP, described as the ways in which it differs from CUDA.
//!
//! Most HIP functions are served by the row of the CUDA function that they mirror. This file is HIP's `Dialect`, and
//! the others have the calls, numbers and structures that are its own.

mod attributes;
pub mod bundle;
mod calls;
#[cfg(test)]
mod conformance;
pub mod errors;
pub mod machine;
pub mod names;
mod references;
pub mod rtc;
mod structures;

use crate::calls::nccl::RCCL;
use crate::dialect::{Dialect, Texturing};
use crate::error::Named;

pub static HIP: Dialect = Dialect {
    plugin: "hip",
    runtime: "HIP",
    maker: "AMD",
    gpu: "AMD GPU",
    libraries: || vec![names::library(), crate::management::tools::hsa_library(), RCCL.library()],
    observed: || &[],
    collectives: &RCCL,
    separate_driver: false,
    checks_direction: false,
    keeps_errors_from: 7,
    maps_memory_from: 6,
    end_of_options: 3,
    stages_copies: false,
    waits_to_free_pooled: true,
    launches_follow_streams: true,
    least_priority: 1,
    greatest_priority: -1,
    idle_function: "hipProfilerStop",
    resolve: names::resolve,
    row: |name| names::row(name).map(|(_, row)| row),
    error: |code, _| Named { code: errors::nearest(code), name: errors::name(errors::nearest(code)) },
    software: machine::software,
    layouts: &structures::HipLayouts,
    texturing: Texturing {
        sampling_bytes: 64,
        has_seamless_cubemaps: false,
        checks_sampling: false,
        object: rewarp_amdgcn::texture_object,
        opcodes: &["image_", "buffer_load_format"],
        call: "s_swappc",
    },
    binding: &crate::vendor::AMD,
    read_image: bundle::read,
    prepare: bundle::prepare,
};
