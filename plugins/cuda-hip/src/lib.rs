//! The CUDA runtime and driver APIs, and HIP, which mirrors them.
//!
//! `calls/` has a row for each supported function, and `state.rs` runs it for a trapped call. All of that is written
//! for CUDA, and a `Dialect` lists where HIP differs. `code/` finds the PTX in a program, and `vendor/` drives a real
//! GPU.

mod calls;
mod clients;
mod code;
#[cfg(test)]
mod conformance;
mod context;
mod dialect;
mod error;
mod hip;
mod libraries;
mod machine;
mod management;
mod names;
mod nvtx;
mod posing;
mod state;
mod structures;
mod vendor;

use std::ffi::OsString;

use dialect::Dialect;
use error::{Code, OF_ANOTHER_DEVICE};
use rewarp_api::isa::Isa;
use rewarp_api::plugin::{Diagnosis, Failure, Fatal, Library, Options, Plugin, Role, Session};

/// One of the two APIs, with the instruction set that runs its kernels.
pub struct Runtime {
    dialect: &'static Dialect,
    isa: &'static dyn Isa,
}

impl Runtime {
    pub const fn cuda(ptx: &'static dyn Isa) -> Self {
        Self { dialect: &dialect::CUDA, isa: ptx }
    }

    pub const fn hip(amdgcn: &'static dyn Isa) -> Self {
        Self { dialect: &hip::HIP, isa: amdgcn }
    }
}

impl Plugin for Runtime {
    fn name(&self) -> &'static str {
        self.dialect.plugin
    }

    fn libraries(&self) -> Vec<Library> {
        (self.dialect.libraries)()
    }

    fn observed(&self) -> &'static [&'static str] {
        (self.dialect.observed)()
    }

    fn observed_on_request(&self) -> &'static [&'static str] {
        if self.observed().is_empty() { &[] } else { &clients::ON_REQUEST }
    }

    fn dormant_libraries(&self) -> Vec<&'static str> {
        if self.observed().is_empty() { Vec::new() } else { rewarp_cuda_libraries::dormant() }
    }

    fn variables(&self, environment: &[(OsString, OsString)]) -> Vec<(&'static str, OsString)> {
        if self.observed().is_empty() {
            return Vec::new();
        }
        let mut variables = rewarp_cuda_libraries::variables(environment);
        variables
            .extend(rewarp_cuda_libraries::ATTENTION_VARIABLES.map(|(name, value)| (name, value.into())));
        variables.extend(nvtx::variable(environment));
        variables
    }

    fn start(&self, options: &Options) -> Box<dyn Session> {
        Box::new(state::State::new(self.dialect, self.isa, options))
    }

    fn diagnose(&self) -> Vec<Diagnosis> {
        let maker = self.dialect.maker;
        let missing =
            |why| format!("{why}; kernels run on the software device unless {maker}'s driver is installed");
        let vendor = vendor::start(self.dialect, vendor::environment_of(None));
        vec![Diagnosis {
            subject: self.dialect.gpu,
            finding: vendor
                .map(|(_, machines)| Vec::from_iter(machines.into_iter().map(|it| it.name)).join(", "))
                .map_err(missing),
        }]
    }

    fn serve_vendor(&self) -> Result<(), Fatal> {
        if let Some(served) = vendor::compiler::serve() {
            return served.map_err(|error| Fatal(format!("lost the recorder: {error}")));
        }
        rewarp_device::vendor::serve(|| vendor::Gpu::open(self.dialect.binding))
    }

    fn role(&self, function: &str) -> Role {
        let name = names::Name::parse(function.trim_end_matches("_spt"));
        let role = (self.dialect.row)(name.base).map(|row| row.role);
        role.or_else(|| rewarp_cuda_libraries::role(function)).unwrap_or_default()
    }

    fn failure(&self, function: &str, error: &str) -> Failure {
        if let Some(failure) = rewarp_cuda_libraries::failure(function, error) {
            return failure;
        }
        if error.ends_with(OF_ANOTHER_DEVICE) {
            return Failure::WrongDevice;
        }
        // A remark in brackets may follow the name.
        let error = error.split(' ').next().unwrap_or(error);
        let is_named = |code: Code, driver| (self.dialect.error)(code, driver).name == error;
        let code = Code::ALL.iter().find(|&&code| is_named(code, false) || is_named(code, true));
        match code.map_or(Failure::Mistake, |code| code.failure()) {
            Failure::Mistake if self.role(function) == Role::Query => Failure::Harmless,
            failure => failure,
        }
    }
}

/// The way in for `scripts/fuzz`.
#[cfg(any(test, fuzzing))]
pub fn fuzz_image(bytes: &[u8]) {
    let image = code::Image::from_bytes(bytes.into());
    code::variable_names(bytes);
    hip::bundle::variables(bytes);
    image.clone().prepare(&machine::Machine::software(0));
    image.clone().prepare(&machine::Machine { is_real: true, ..machine::Machine::software(0) });
    hip::bundle::prepare(image, &hip::machine::posing_as("gfx90a", 0));
}
