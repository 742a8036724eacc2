//! Chooses which of NVIDIA's architectures the software device poses as.
//!
//! Programs pick their kernels by that, so it must be one that the program was built for.

use crate::code::Image;
use crate::context::Cx;
use crate::machine::Machine;
use crate::machine::attribute::*;

/// The architecture to pose as, unless the program needs a newer one.
const USUAL: u32 = 80;
const HOPPER: u32 = 90;
/// How many images are looked at. A framework registers hundreds, which are all built alike.
const MOST_IMAGES: usize = 4;

/// From each architecture on: a multiprocessor's KiB of shared memory, its threads and its blocks.
const MULTIPROCESSORS: [(u32, [i32; 3]); 6] = [
    (0, [64, 1024, 16]),
    (80, [164, 2048, 32]),
    (86, [100, 1536, 16]),
    (89, [100, 1536, 24]),
    (90, [228, 2048, 32]),
    (120, [100, 1536, 24]),
];

/// The software device with this ordinal. Its architecture is the one that the user has named, or else the oldest from
/// `USUAL` on that all of the program runs on.
pub fn software(c: &Cx<'_, '_>, ordinal: u32) -> Machine {
    let built_for = || {
        let images =
            c.state.kernels.registered().take(MOST_IMAGES).filter_map(|at| Image::read(c.call, at).ok());
        images.filter_map(|image| image.oldest_architecture()).fold(USUAL, u32::max)
    };
    let architecture = c.state.options.compute_capability.unwrap_or_else(built_for);
    let mut machine = Machine::software(ordinal);
    let row =
        MULTIPROCESSORS.iter().rfind(|(first, _)| *first <= architecture).unwrap_or(&MULTIPROCESSORS[0]);
    let [shared_kib, threads, blocks] = row.1;
    let reserved_kib = i32::from(architecture >= USUAL);
    let is_hopper = i32::from(architecture >= HOPPER);
    for (attribute, value) in [
        (COMPUTE_CAPABILITY_MAJOR, (architecture / 10) as i32),
        (COMPUTE_CAPABILITY_MINOR, (architecture % 10) as i32),
        (MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, shared_kib << 10),
        (MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, (shared_kib - reserved_kib) << 10),
        (RESERVED_SHARED_MEMORY_PER_BLOCK, reserved_kib << 10),
        (MAX_THREADS_PER_MULTIPROCESSOR, threads),
        (MAX_BLOCKS_PER_MULTIPROCESSOR, blocks),
        (CLUSTER_LAUNCH, is_hopper),
        (TENSOR_MAP_ACCESS_SUPPORTED, is_hopper),
    ] {
        machine.attributes[attribute] = value;
    }
    machine
}
