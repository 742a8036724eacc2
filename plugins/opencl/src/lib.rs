//! The OpenCL API. The recorder answers all of it; a vendor's runtime only builds and runs kernels.
//!
//! `calls/` has a row for each function. `compiler/` builds every program to PTX as well, so that its kernels can be
//! stepped. `vendor/` drives an installed runtime in a child process.

mod calls;
mod compiler;
#[cfg(test)]
mod conformance;
mod constants;
mod description;
mod naming;
mod objects;
mod program;
mod state;
mod vendor;

use rewarp_api::isa::Isa;
use rewarp_api::plugin::{
    Diagnosis, Export, Failure, Fatal, Library, MemoryRules, Options, Plugin, Role, Session,
};

const NAME: &str = "opencl";

/// The plugin, with the instruction set that runs PTX.
pub struct OpenCl(pub &'static dyn Isa);

/// Each function, and its symbol version.
fn functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("functions.txt").lines().skip(1).filter_map(|line| line.split_once(' '))
}

impl Plugin for OpenCl {
    fn name(&self) -> &'static str {
        NAME
    }

    fn libraries(&self) -> Vec<Library> {
        vec![Library {
            stand_ins: &["libOpenCL.so.1"],
            export: |_, name| {
                functions().find(|it| it.0 == name).map_or(Export::Plain, |it| Export::Versioned(it.1))
            },
            aliases: &["libOpenCL.so"],
            markers: &["clGetPlatformIDs", "clCreateContext", "clEnqueueNDRangeKernel"],
            stripped: None,
            functions: functions().map(|(name, _)| name.into()).collect(),
        }]
    }

    fn start(&self, options: &Options) -> Box<dyn Session> {
        Box::new(state::Process { ptx: self.0, options: options.clone(), state: None, forked: false })
    }

    fn diagnose(&self) -> Vec<Diagnosis> {
        let missing = |why| {
            format!(
                "{why}; kernels run on the software device unless you install one, such as pocl-opencl-icd"
            )
        };
        let device = vendor::start().map(|(_, description)| description.name()).map_err(missing);
        let compiler = compiler::Compiler::find().map(|compiler| compiler.to_string());
        vec![
            Diagnosis { subject: "OpenCL runtime", finding: device },
            Diagnosis { subject: "OpenCL compiler", finding: compiler },
        ]
    }

    fn serve_vendor(&self) -> Result<(), Fatal> {
        rewarp_device::vendor::serve(vendor::Runtime::open)
    }

    fn memory_rules(&self) -> MemoryRules {
        MemoryRules { buffers_outlive_commands: true, copies_outlive_calls: true }
    }

    fn role(&self, function: &str) -> Role {
        calls::find(function).map_or(Role::Other, |row| row.role)
    }

    fn failure(&self, function: &str, error: &str) -> Failure {
        if self.role(function) == Role::Query {
            return Failure::Harmless;
        }
        match constants::error_named(error) {
            Some(constants::CL_MEM_OBJECT_ALLOCATION_FAILURE) => Failure::OutOfMemory,
            _ => Failure::Mistake,
        }
    }
}
