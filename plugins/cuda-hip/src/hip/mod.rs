//! HIP, as the ways in which it differs from CUDA.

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

use crate::dialect::{Dialect, Texturing};

pub static HIP: Dialect = Dialect {
    plugin: "hip",
    runtime: "HIP",
    maker: "AMD",
    gpu: "AMD GPU",
    libraries: || vec![names::library()],
    separate_driver: false,
    checks_direction: false,
    keeps_errors_from: 7,
    end_of_options: 3,
    priorities: [1, -1],
    resolve: names::resolve,
    row: |name| names::row(name).map(|(_, row)| row),
    error: |code, _| (errors::nearest(code), errors::name(errors::nearest(code))),
    software: machine::software,
    structure: structures::read,
    own_structure: structures::own,
    texturing: Texturing {
        sampling_bytes: 64,
        checks_sampling: false,
        object: rewarp_amdgcn::texture_object,
        opcodes: &["image_", "buffer_load_format"],
        call: "s_swappc",
    },
    binding: &crate::vendor::AMD,
    read_image: bundle::read,
    prepare: bundle::prepare,
};
