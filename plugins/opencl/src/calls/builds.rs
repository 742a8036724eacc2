//! Builds a program: on the vendor's runtime if there is one, and with clang for the code that is stepped.
//!
//! Both builds are loaded as one module. So a kernel that ran on the vendor's device can be re-executed from clang's
//! PTX.

use std::path::{Path, PathBuf};

use rewarp_api::plugin::Fatal;
use rewarp_device::{DeviceError, ModuleSource};
use rewarp_schema::{ModuleId, StoredFile};

use super::Program;
use crate::compiler::{Compiled, Compiler};
use crate::constants::*;
use crate::program::{BuildError, Signature, Unit};
use crate::state::{Cx, Result};
use crate::vendor::{self, Source};

#[derive(Clone)]
pub struct Executable {
    pub module: ModuleId,
    pub signatures: Vec<Signature>,
}

/// One build of a program.
struct Build<'a> {
    program: &'a Program,
    /// The name of its source file, without `.cl`.
    name: String,
    /// Where its relative includes start.
    folder: PathBuf,
    links: bool,
}

impl Build<'_> {
    fn source(&self) -> Source {
        match &self.program.foreign {
            Some(binary) => {
                Source::Binary { binary: binary.clone(), options: Some(self.program.options.clone()) }
            }
            None => Source::text(&self.program.units, self.links, &self.folder),
        }
    }
}

/// A failed build is an answer for the program, not an error of the call.
type Outcome<T> = Result<Result<T, BuildError>>;

impl Cx<'_, '_> {
    pub fn build(&mut self, handle: u64, binary_type: u32) -> Result {
        let number = self.state.programs.number_of(handle);
        let program = self.state.programs.get(handle)?.clone();
        let thread = self.call.host.tid();
        let build = Build {
            program: &program,
            name: self.state.source_names.of(&program.units, thread).unwrap_or(format!("program-{number}")),
            folder: PathBuf::from(format!("/proc/{thread}/cwd")),
            links: binary_type == CL_PROGRAM_BINARY_TYPE_EXECUTABLE,
        };
        let result = self.try_build(build)?;
        let program = self.state.programs.get(handle)?;
        program.succeeded = Some(result.is_ok());
        match result {
            Ok((log, executable)) => {
                program.log = log;
                program.executable = executable;
                program.binary_type = binary_type;
                self.unload_unused()
            }
            Err(BuildError(error, log)) => {
                program.log = log;
                program.executable = None;
                program.binary_type = CL_PROGRAM_BINARY_TYPE_NONE;
                Err(error.into())
            }
        }
    }

    /// Returns the log, and what was linked.
    fn try_build(&mut self, build: Build<'_>) -> Outcome<(String, Option<Executable>)> {
        let compiled = match self.compile(&build)? {
            Ok(compiled) if build.links => compiled,
            Ok(compiled) => return Ok(Ok((compiled.log, None))),
            Err(error) => return Ok(Err(error)),
        };
        let mut attached = Vec::new();
        for (path, source) in &compiled.sources {
            attached.push(self.attach(path, source)?);
        }
        let native = borsh::to_vec(&build.source()).unwrap_or_default();
        let source = ModuleSource {
            name: build.name,
            portable: if compiled.ptx.is_empty() { None } else { Some((self.state.ptx, compiled.ptx)) },
            native,
            managed: Vec::new(),
        };
        match self.state.device.load_module(self.call.host, &source) {
            Ok(module) => {
                self.state.modules.sources.insert(module, attached);
                Ok(Ok((compiled.log, Some(Executable { module, signatures: compiled.signatures }))))
            }
            Err(DeviceError::Code(error)) => {
                attached.iter().for_each(|file| self.call.host.trace().detach(file));
                Ok(Err(BuildError(CL_BUILD_PROGRAM_FAILURE, error.to_string())))
            }
            Err(other) => Err(other.into()),
        }
    }

    /// Compiles with clang, and with the vendor's runtime if there is one. The log and the signatures are then the
    /// vendor's, and a failure of clang only means that the kernels cannot be stepped.
    fn compile(&mut self, build: &Build<'_>) -> Outcome<Compiled> {
        let Program { units, foreign, .. } = build.program;
        let Some(remote) = self.state.device.remote() else {
            let compiler = Compiler::find()
                .map_err(|why| Fatal(format!("the software device cannot run OpenCL C: {why}")))?;
            return Ok(compiler.compile(units, &build.name, &build.folder));
        };
        let (log, signatures) = match vendor::build(remote, &build.source()) {
            Ok(built) => built,
            Err(error) => return Ok(Err(error)),
        };
        let mut stepped = Compiled::default();
        if build.links && foreign.is_some() {
            self.call
                .host
                .warn("kernels from a vendor's program binary cannot be stepped; build them from source");
        } else if build.links {
            match compile_for_stepping(units, build) {
                Ok(compiled) => stepped = compiled,
                Err(why) => self.call.host.warn(&format!("OpenCL kernels cannot be stepped: {why}")),
            }
        }
        Ok(Ok(Compiled { log, signatures, ..stepped }))
    }

    /// Keeps source text that is in no file, for debuggers.
    fn attach(&mut self, path: &Path, source: &[u8]) -> Result<StoredFile, Fatal> {
        if let Some(observer) = self.call.host.observer() {
            observer.attached(path, source);
        }
        let trace = self.call.host.trace();
        let file = StoredFile { path: path.into(), contents: trace.store(source)? };
        trace.attachment(&file)?;
        Ok(file)
    }
}

fn compile_for_stepping(units: &[Unit], build: &Build<'_>) -> Result<Compiled, String> {
    Compiler::find()?.compile(units, &build.name, &build.folder).map_err(|BuildError(_, log)| {
        let first_error = log.lines().find(|line| line.contains("error")).unwrap_or(&log);
        format!("clang says {first_error}")
    })
}
