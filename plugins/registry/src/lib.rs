//! The list of built-in plugins and instruction sets.
//!
//! The rest of rewarp finds them here, by the names that a trace gives, and so depends on none of them directly.

use rewarp_api::isa::Isa;
use rewarp_api::plugin::Plugin;

static ISAS: &[&dyn Isa] = &[
    &rewarp_ptx::Ptx,
    &rewarp_amdgcn::Amdgcn,
    &rewarp_cuda_libraries::LibraryCalls,
    &rewarp_collectives::Deliveries,
    &rewarp_mock::Beads,
];

static PLUGINS: &[&dyn Plugin] = &[
    &rewarp_cuda_hip::Runtime::cuda(&rewarp_ptx::Ptx),
    &rewarp_cuda_hip::Runtime::hip(&rewarp_amdgcn::Amdgcn),
    &rewarp_opencl::OpenCl(&rewarp_ptx::Ptx),
    &rewarp_mock::Abacus,
];

pub fn all() -> &'static [&'static dyn Plugin] {
    PLUGINS
}

/// The plugin of the runtime that a trace names.
pub fn for_runtime(runtime: &str) -> Option<&'static dyn Plugin> {
    PLUGINS.iter().copied().find(|plugin| plugin.name().eq_ignore_ascii_case(runtime))
}

/// The instruction set that a module record names. `None` for machine code that only a GPU can run.
pub fn isa(name: &str) -> Option<&'static dyn Isa> {
    ISAS.iter().copied().find(|isa| isa.name() == name)
}

/// What a debugger is shown where a program has no device code that rewarp can read.
pub fn default_isa() -> &'static dyn Isa {
    &rewarp_ptx::Ptx
}

#[cfg(test)]
mod tests {
    use rewarp_api::plugin::{Failure, Role};

    use super::for_runtime;

    #[test]
    fn plugins_say_what_a_failed_call_means() {
        let cases = [
            ("CUDA", "cudaPointerGetAttributes", "cudaErrorInvalidValue", Failure::Harmless),
            ("CUDA", "cudaGetSymbolAddress", "cudaErrorInvalidSymbol", Failure::Mistake),
            ("CUDA", "cublasGetVector", "cudaErrorInvalidValue", Failure::Mistake),
            ("CUDA", "cuCtxEnablePeerAccess", "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", Failure::Harmless),
            ("CUDA", "cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY", Failure::OutOfMemory),
            ("CUDA", "cudaMemcpy", "cudaErrorIllegalAddress", Failure::StickyFault),
            ("HIP", "hipMalloc", "hipErrorOutOfMemory", Failure::OutOfMemory),
            ("HIP", "hipDeviceGetAttribute", "hipErrorInvalidValue", Failure::Harmless),
            ("OpenCL", "clGetDeviceIDs", "CL_DEVICE_NOT_FOUND", Failure::Harmless),
            ("OpenCL", "clSetKernelArg", "CL_INVALID_ARG_SIZE", Failure::Mistake),
        ];
        for (runtime, function, error, meaning) in cases {
            assert_eq!(for_runtime(runtime).unwrap().failure(function, error), meaning, "{function}");
        }
    }

    #[test]
    fn plugins_say_what_a_function_is_for() {
        assert_eq!(for_runtime("CUDA").unwrap().role("cudaLaunchKernel_ptsz"), Role::Launch);
        assert_eq!(for_runtime("HIP").unwrap().role("hipGetLastError"), Role::ClearsError);
    }
}
