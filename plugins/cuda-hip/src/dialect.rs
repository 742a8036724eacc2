//! [`Dialect`]: the list of the ways in which CUDA and HIP differ.
//!
//! Both are served by the same code, in CUDA's numbers and layouts. That code looks here wherever the two behave
//! differently.

use rewarp_amdgcn::Shape;
use rewarp_api::plugin::{BadPointer, Call, Host, Library};
use rewarp_api::texture::Texture;
use rewarp_schema::DeviceAddr;

use crate::calls::{Row, nccl};
use crate::code::Image;
use crate::context::Cx;
use crate::error::{Code, Named};
use crate::machine::Machine;
use crate::structures::textures::WholeTextureDesc;
use crate::structures::{CudaLayouts, Layouts};
use crate::vendor::Binding;

pub struct Dialect {
    pub plugin: &'static str,
    pub runtime: &'static str,
    pub maker: &'static str,
    pub gpu: &'static str,
    pub libraries: fn() -> Vec<Library>,
    /// The program's own functions whose calls are seen.
    pub observed: fn() -> &'static [&'static str],
    pub collectives: &'static nccl::Flavour,
    /// The driver API has error codes of its own, needs a context, and sets no last error.
    pub separate_driver: bool,
    /// A copy fails if its direction does not fit its pointers.
    pub checks_direction: bool,
    /// Before this release, a call that succeeds clears the last error.
    pub keeps_errors_from: u32,
    /// The first release whose virtual memory API is supported.
    pub maps_memory_from: u32,
    /// The word that ends a launch's list of options.
    pub end_of_options: u64,
    /// An upload from ordinary memory returns once its source is read, and any copy within the host is synchronous.
    pub stages_copies: bool,
    /// A synchronous free waits for the device even if the memory is from a pool.
    pub waits_to_free_pooled: bool,
    /// A kernel runs on the device of its stream, which need not be the current one.
    pub launches_follow_streams: bool,
    /// The range of streams' priorities. Lower numbers are greater.
    pub least_priority: i32,
    pub greatest_priority: i32,
    /// A function that does nothing, which the callback thread calls to give the device a turn.
    pub idle_function: &'static str,
    pub resolve: for<'a> fn(symbol: &'a str, &dyn Host) -> Resolved<'a>,
    /// The row of a function, by its name without suffixes.
    pub row: fn(&str) -> Option<&'static Row>,
    /// The nearest code that the API has, and its name.
    pub error: fn(Code, driver: bool) -> Named,
    /// The software device with this ordinal.
    pub software: fn(&Cx<'_, '_>, u32) -> Machine,
    pub layouts: &'static dyn Layouts,
    pub texturing: Texturing,
    pub binding: &'static Binding,
    pub read_image: fn(&Call<'_>, at: u64) -> Result<Image, BadPointer>,
    /// Finds an image's code for a machine. `None` if the image is malformed.
    pub prepare: fn(Image, &Machine) -> Option<Prepared>,
}

/// How the API describes textures, and how its kernels reach them.
pub struct Texturing {
    /// The bytes of a description of sampling that are kept, to give back when the program asks. Both the runtime's
    /// structure and the driver's have this many.
    pub sampling_bytes: u64,
    /// The runtime's description of sampling can ask for filtering across the faces of a cube.
    pub has_seamless_cubemaps: bool,
    /// Sampling that does not suit the format is an error.
    pub checks_sampling: bool,
    /// The bytes of a texture or surface object that lies at this address.
    pub object: fn(&Texture, Shape, DeviceAddr) -> Vec<u8>,
    /// The prefixes of the instructions that use an object. `call` is the prefix of a call instruction.
    pub opcodes: &'static [&'static str],
    pub call: &'static str,
}

/// A symbol, taken apart.
pub struct Resolved<'a> {
    pub name: &'a str,
    pub row: Option<&'static Row>,
    pub driver: bool,
    pub per_thread: bool,
    pub revision: u8,
    pub release: u32,
}

/// An image's code for one machine.
pub struct Prepared {
    /// What the software device runs, or why there is nothing, with the way round.
    pub portable: Result<Vec<u8>, String>,
    /// What the vendor's driver loads.
    pub native: Vec<u8>,
    /// The variables that the code itself declares as managed.
    pub managed: Vec<String>,
    /// What the portable code lacks of the debug info that the program was built with.
    pub losses: Vec<String>,
}

pub static CUDA: Dialect = Dialect {
    plugin: "cuda",
    runtime: "CUDA",
    maker: "NVIDIA",
    gpu: "NVIDIA GPU",
    libraries: || {
        [
            crate::names::runtime(),
            crate::names::driver(),
            crate::management::library(),
            crate::nvtx::library(),
            nccl::NCCL.library(),
        ]
        .into_iter()
        .chain(rewarp_cuda_libraries::libraries())
        .collect()
    },
    observed: crate::clients::observed,
    collectives: &nccl::NCCL,
    separate_driver: true,
    checks_direction: true,
    keeps_errors_from: 0,
    maps_memory_from: 0,
    end_of_options: 0,
    stages_copies: true,
    waits_to_free_pooled: false,
    launches_follow_streams: false,
    least_priority: 0,
    greatest_priority: -5,
    idle_function: "cuProfilerStop",
    resolve: crate::names::resolve,
    row: crate::calls::find,
    error: |code, driver| Named {
        code: if driver { code.for_driver() } else { code },
        name: code.name(driver),
    },
    software: crate::posing::software,
    layouts: &CudaLayouts,
    texturing: Texturing {
        sampling_bytes: size_of::<WholeTextureDesc>() as u64,
        has_seamless_cubemaps: true,
        checks_sampling: true,
        object: |texture, _, _| texture.descriptor(),
        opcodes: &["tex", "tld4", "txq", "suld", "sust", "sured", "suq"],
        call: "call",
    },
    binding: &crate::vendor::NVIDIA,
    read_image: Image::read,
    prepare: Image::prepare,
};
