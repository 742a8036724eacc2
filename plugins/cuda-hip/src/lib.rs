//! The CUDA runtime and driver APIs, and HIP, which mirrors them.

mod calls;
mod code;
#[cfg(test)]
mod conformance;
mod context;
mod dialect;
mod error;
mod hip;
mod machine;
mod names;
mod state;
mod structures;
mod vendor;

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

    fn start(&self, options: &Options) -> Box<dyn Session> {
        Box::new(state::State::new(self.dialect, self.isa, options))
    }

    fn diagnose(&self) -> Vec<Diagnosis> {
        let maker = self.dialect.maker;
        let missing =
            |why| format!("{why}; kernels run on the software device unless {maker}'s driver is installed");
        let vendor = vendor::start(self.dialect);
        vec![Diagnosis {
            subject: self.dialect.gpu,
            finding: vendor.map(|(_, machine)| machine.name).map_err(missing),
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
        (self.dialect.row)(name.base).map_or(Role::Other, |row| row.role)
    }

    fn failure(&self, function: &str, error: &str) -> Failure {
        if error.ends_with(OF_ANOTHER_DEVICE) {
            return Failure::WrongDevice;
        }
        let is_named = |code: Code, driver| (self.dialect.error)(code, driver).name == error;
        let code = Code::ALL.iter().find(|&&code| is_named(code, false) || is_named(code, true));
        match code.map_or(Failure::Mistake, |code| code.failure()) {
            Failure::Mistake if self.role(function) == Role::Query => Failure::Harmless,
            failure => failure,
        }
    }
}

/// The PTX that the software device would run for a fat binary, a cubin or PTX text.
pub fn ptx_in(image: &[u8]) -> Option<Vec<u8>> {
    code::Image::from_bytes(image.into())
        .prepare(machine::Machine::software(0).architecture() as u32)?
        .portable
        .ok()
}

/// A `CUdevice_attribute` of the software device.
pub fn software_attribute(attribute: u32) -> i32 {
    machine::Machine::software(0).attributes.get(attribute as usize).copied().unwrap_or(0)
}

/// A `hipDeviceAttribute_t` of the software device.
pub fn hip_software_attribute(attribute: u32) -> Option<i32> {
    hip::machine::attribute(&hip::machine::posing_as(rewarp_amdgcn::ARCHITECTURES[1], 0), attribute)
}

/// The way in for `scripts/fuzz`.
#[cfg(any(test, fuzzing))]
pub fn fuzz_image(bytes: &[u8]) {
    let image = code::Image::from_bytes(bytes.into());
    code::variable_names(bytes);
    hip::bundle::variable_names(bytes);
    image.clone().prepare(80);
    hip::bundle::prepare(image, &hip::machine::posing_as("gfx90a", 0));
}
