//! The list of built-in plugins.

use rewarp_api::isa::Isa;
use rewarp_api::plugin::Plugin;

static ISAS: &[&dyn Isa] = &[&rewarp_ptx::Ptx, &rewarp_amdgcn::Amdgcn, &rewarp_mock::Beads];

static PLUGINS: &[&dyn Plugin] = &[
    &rewarp_cuda_hip::Runtime::cuda(&rewarp_ptx::Ptx),
    &rewarp_cuda_hip::Runtime::hip(&rewarp_amdgcn::Amdgcn),
    &rewarp_opencl::OpenCl(&rewarp_ptx::Ptx),
    &rewarp_mock::Abacus,
];

pub fn all() -> &'static [&'static dyn Plugin] {
    PLUGINS
}

/// The instruction set that a module record names. `None` for machine code that only a GPU can run.
pub fn isa(name: &str) -> Option<&'static dyn Isa> {
    ISAS.iter().copied().find(|isa| isa.name() == name)
}
