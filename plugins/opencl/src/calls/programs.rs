//! OpenCL's program objects, and the calls for their sources, binaries and build options. `builds.rs` does the
//! building.

use rewarp_api::plugin::{Out, Plain};
use rewarp_device::Job;

use super::Query;
use super::builds::Executable;
use super::platform::{DEVICE, callback};
use super::queues::NO_QUEUE;
use crate::constants::*;
use crate::description::c_text;
use crate::program::{BuildError, Unit};
use crate::state::{Cx, Result, Stop, ensure};
use crate::vendor::{self, Source};

/// Begins a binary that rewarp gives out. That holds the units' sources, so that a program made from it can be stepped
/// too.
const BINARY_MAGIC: &[u8] = b"rewarp OpenCL program 1\0";

#[derive(Clone, Default)]
pub struct Program {
    pub units: Vec<Unit>,
    from_source: bool,
    /// A binary of the vendor's own, in place of units.
    pub foreign: Option<Vec<u8>>,
    pub options: String,
    pub log: String,
    /// `None` before any build.
    pub succeeded: Option<bool>,
    pub binary_type: u32,
    pub executable: Option<Executable>,
}

calls! { c;
    Handle clCreateProgramWithSource(context: u64, count: u32, strings: u64, lengths: u64) => {
        c.state.contexts.get(context)?;
        ensure(count > 0, CL_INVALID_VALUE)?;
        let mut source = Vec::new();
        for (i, string) in (0..).zip(c.call.array(strings, count.into())?) {
            let len = if lengths == 0 { 0 } else { c.call.get(lengths + 8 * i)? };
            source.extend(if len == 0 { c.call.c_bytes(string)? } else { c.call.bytes(string, len)? });
        }
        source.retain(|&byte| byte != 0);
        c.state.programs.add(context, Program { units: vec![Unit { source, ..Unit::default() }], from_source: true, ..Program::default() })
    };
    Handle clCreateProgramWithBinary(context: u64, count: u32, devices: u64, lengths: u64, binaries: u64, status: Out<i32>) => {
        c.state.contexts.get(context)?;
        ensure(count > 0, CL_INVALID_VALUE).and_then(|()| c.check_devices(count, devices))?;
        let binary = c.call.bytes(c.call.get(binaries)?, c.call.get(lengths)?)?;
        let contents = binary.strip_prefix(BINARY_MAGIC).and_then(|rest| borsh::from_slice(rest).ok());
        let program = match contents {
            Some((binary_type, units)) => Ok(Program { units, binary_type, ..Program::default() }),
            None if binary.is_empty() => Err(CL_INVALID_VALUE),
            None => c.foreign_program(binary),
        };
        c.call.put_optional(status, program.as_ref().err().copied().unwrap_or(CL_SUCCESS))?;
        c.state.programs.add(context, program?)
    };
    Status clRetainProgram(program: u64) => c.state.programs.retain(program);
    Status clReleaseProgram(program: u64) => c.release_program(program);
    Status clBuildProgram(program: u64, count: u32, devices: u64, options: u64, notify: u64, data: u64) => {
        c.begin_build(program, count, devices, options, [notify, data])?;
        let result = c.build(program, CL_PROGRAM_BINARY_TYPE_EXECUTABLE);
        c.notify(program, notify, data, result)
    };
    Status clCompileProgram(program: u64, count: u32, devices: u64, options: u64, header_count: u32, headers: u64, names: u64, notify: u64, data: u64) => {
        c.begin_build(program, count, devices, options, [notify, data])?;
        ensure(c.state.programs.get(program)?.from_source, CL_INVALID_OPERATION)?;
        let mut embedded = Vec::new();
        for (header, name) in c.call.array(headers, header_count.into())?.into_iter().zip(c.call.array(names, header_count.into())?) {
            embedded.push((c.call.string(name)?, c.state.programs.get(header)?.units.iter().flat_map(|it| it.source.clone()).collect()));
        }
        c.state.programs.get(program)?.units[0].headers = embedded;
        let result = c.build(program, CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT);
        c.notify(program, notify, data, result.map_err(|stop| renamed(stop, CL_INVALID_COMPILER_OPTIONS, CL_COMPILE_PROGRAM_FAILURE)))
    };
    Handle clLinkProgram(context: u64, count: u32, devices: u64, options: u64, input_count: u32, inputs: u64, notify: u64, data: u64) => {
        c.state.contexts.get(context)?;
        ensure(input_count > 0, CL_INVALID_VALUE)?;
        let mut units = Vec::new();
        for input in c.call.array(inputs, input_count.into())? {
            let input = c.state.programs.get(input)?;
            ensure([CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT, CL_PROGRAM_BINARY_TYPE_LIBRARY].contains(&input.binary_type), CL_INVALID_OPERATION)?;
            units.extend(input.units.clone());
        }
        let program = c.state.programs.add(context, Program { units, ..Program::default() });
        c.begin_build(program, count, devices, options, [notify, data])?;
        let options = &c.state.programs.get(program)?.options;
        let is_known = |word: &str| word.starts_with("-cl-") || ["-create-library", "-enable-link-options", "-g"].contains(&word);
        let library = ensure(options.split_whitespace().all(is_known), CL_INVALID_LINKER_OPTIONS).map(|()| options.contains("-create-library"))?;
        let result = c.build(program, if library { CL_PROGRAM_BINARY_TYPE_LIBRARY } else { CL_PROGRAM_BINARY_TYPE_EXECUTABLE });
        c.notify(program, notify, data, result.map_err(|stop| renamed(stop, CL_INVALID_LINKER_OPTIONS, CL_LINK_PROGRAM_FAILURE)))
    };
    #[Query] Status clGetProgramBuildInfo(program: u64, device: u64, query: Query) => {
        let it = c.state.programs.get(program)?;
        ensure(device == DEVICE, CL_INVALID_DEVICE)?;
        let answer = info! { query.name;
            CL_PROGRAM_BUILD_STATUS => it.succeeded.map_or(CL_BUILD_NONE, |ok| if ok { CL_SUCCESS } else { CL_BUILD_ERROR }),
            CL_PROGRAM_BUILD_OPTIONS => &*it.options,
            CL_PROGRAM_BUILD_LOG => &*it.log,
            CL_PROGRAM_BINARY_TYPE => it.binary_type,
            CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => 0u64,
        };
        c.answer(&query, answer)
    };
    #[Query] Status clGetProgramInfo(program: u64, query: Query) => {
        let object = c.state.programs.object(program)?;
        let it = &object.value;
        let names = || it.executable.as_ref().map(|it| it.signatures.iter().map(|it| &*it.name).collect::<Vec<_>>()).ok_or(CL_INVALID_PROGRAM_EXECUTABLE);
        let answer = info! { query.name;
            CL_PROGRAM_REFERENCE_COUNT => object.references,
            CL_PROGRAM_CONTEXT => object.context,
            CL_PROGRAM_NUM_DEVICES => 1u32,
            CL_PROGRAM_DEVICES => DEVICE,
            CL_PROGRAM_SOURCE => if it.from_source { [&it.units[0].source[..], &[0]].concat() } else { c_text("") },
            CL_PROGRAM_IL => Vec::new(),
            CL_PROGRAM_BINARY_SIZES => it.binary().len() as u64,
            CL_PROGRAM_BINARIES => {
                let target: u64 = if query.out == 0 { 0 } else { c.call.get(query.out)? };
                if target != 0 {
                    c.call.write(target, &it.binary())?;
                }
                target.to_bytes()
            },
            CL_PROGRAM_NUM_KERNELS => names()?.len() as u64,
            CL_PROGRAM_KERNEL_NAMES => &*names()?.join(";"),
            CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => 0u32,
        };
        c.answer(&query, answer)
    };
}

/// Compiling and linking have codes of their own for the two ways in which a build fails.
fn renamed(stop: Stop, bad_options: i32, failure: i32) -> Stop {
    match stop {
        Stop::Error(CL_INVALID_BUILD_OPTIONS) => bad_options.into(),
        Stop::Error(CL_BUILD_PROGRAM_FAILURE) => failure.into(),
        other => other,
    }
}

impl Program {
    fn binary(&self) -> Vec<u8> {
        let contents = borsh::to_vec(&(self.binary_type, &self.units)).unwrap_or_default();
        match &self.foreign {
            Some(binary) => binary.clone(),
            None if self.binary_type == CL_PROGRAM_BINARY_TYPE_NONE => Vec::new(),
            None => [BINARY_MAGIC, &contents].concat(),
        }
    }
}

impl Cx<'_, '_> {
    fn foreign_program(&mut self, binary: Vec<u8>) -> Result<Program, i32> {
        let Some(remote) = self.state.device.remote() else {
            self.call.host.warn("the software device cannot load a vendor's program binary; build from source, or use --device vendor");
            return Err(CL_INVALID_BINARY);
        };
        vendor::build(remote, &Source::Binary { binary: binary.clone(), options: None })
            .map_err(|BuildError(error, _)| error)?;
        Ok(Program {
            foreign: Some(binary),
            binary_type: CL_PROGRAM_BINARY_TYPE_EXECUTABLE,
            ..Program::default()
        })
    }

    fn begin_build(
        &mut self,
        program: u64,
        count: u32,
        devices: u64,
        options: u64,
        [notify, data]: [u64; 2],
    ) -> Result {
        self.state.programs.get(program)?;
        ensure(notify != 0 || data == 0, CL_INVALID_VALUE)
            .and_then(|()| self.check_devices(count, devices))?;
        let has_kernels = self
            .state
            .kernels
            .all
            .values()
            .any(|kernel| kernel.references > 0 && kernel.value.program == program);
        ensure(!has_kernels, CL_INVALID_OPERATION)?;
        let it = self.state.programs.get(program)?;
        it.options = if options == 0 { String::new() } else { self.call.string(options)? };
        if it.from_source {
            it.units[0].options = it.options.clone();
        }
        Ok(())
    }

    fn notify(&mut self, program: u64, function: u64, data: u64, result: Result) -> Result<u64> {
        let Ok(callback) = callback(function, [program, data, 0, 0]) else { return result.map(|()| program) };
        let operation =
            self.state.device.submit(self.call.host, NO_QUEUE, Vec::new(), Job::Callback(callback))?;
        self.state.device.demand(self.call.host, &[operation])?;
        result.and_then(|()| self.finish_after(vec![operation], program))
    }
}
