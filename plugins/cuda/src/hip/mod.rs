//! HIP, as the ways in which it differs from CUDA.

pub mod bundle;
mod calls;
#[cfg(test)]
mod conformance;
pub mod errors;
pub mod machine;
pub mod names;
mod structures;

use crate::dialect::Dialect;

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
    error: |code, _| (errors::nearest(code), errors::name(errors::nearest(code))),
    software: machine::software,
    structure: structures::read,
    own_structure: structures::own,
    binding: &crate::vendor::AMD,
    read_image: bundle::read,
    prepare: bundle::prepare,
};
