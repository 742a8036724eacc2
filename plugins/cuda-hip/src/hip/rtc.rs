//! `hiprtc`, which `libamdhip64` exports too. AMD's own compiler does the work, in a child process.

use std::collections::HashMap;

use rewarp_api::plugin::Out;

use crate::calls::{Needs, Value, calls};
use crate::context::Cx;
use crate::error::Result;
use crate::vendor::compiler::{self, Compiled, Source};

/// The names of `hiprtcResult`, after its prefix.
#[rustfmt::skip]
pub const RESULTS: [&str; 12] = [
    "SUCCESS", "ERROR_OUT_OF_MEMORY", "ERROR_PROGRAM_CREATION_FAILURE", "ERROR_INVALID_INPUT", "ERROR_INVALID_PROGRAM",
    "ERROR_INVALID_OPTION", "ERROR_COMPILATION", "ERROR_BUILTIN_OPERATION_FAILURE",
    "ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION", "ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION",
    "ERROR_NAME_EXPRESSION_NOT_VALID", "ERROR_INTERNAL_ERROR",
];
const INVALID_INPUT: u64 = 3;
const INVALID_PROGRAM: u64 = 4;
const NAME_EXPRESSION_NOT_VALID: u64 = 10;
const INTERNAL_ERROR: u32 = 11;

pub type Programs = HashMap<u64, Program>;

pub struct Program {
    source: Source,
    compiled: Compiled,
}

calls! { c;
    Nothing hiprtcVersion(major: Out<u32>, minor: Out<u32>) => c.put(major, 9).and(c.put(minor, 0));
    #[Query] Nothing hiprtcGetErrorString(result: u32) => {
        let name = RESULTS.get(result as usize).map(|name| format!("HIPRTC_{name}"));
        c.constant_text(name.as_deref().unwrap_or("Invalid HIPRTC error code")).map(Value)
    };
    Nothing hiprtcCreateProgram(out: Out<u64>, text: u64, name: u64, count: i32, headers: u64, names: u64) => {
        if out.is_null() || text == 0 || count < 0 {
            return Ok(INVALID_INPUT);
        }
        let source = Source {
            text: c.call.c_bytes(text)?,
            name: if name == 0 { b"default_program".into() } else { c.call.c_bytes(name)? },
            headers: c.texts(headers, count)?,
            header_names: c.texts(names, count)?,
            ..Source::default()
        };
        let handle = c.state.handle();
        c.state.programs.insert(handle, Program { source, compiled: Compiled::default() });
        c.put(out, handle)
    };
    Nothing hiprtcDestroyProgram(at: u64) =>
        Value(c.call.get(at).map_or(INVALID_INPUT, |it| c.state.programs.remove(&it).map_or(INVALID_PROGRAM, |_| 0)));
    Nothing hiprtcAddNameExpression(program: u64, expression: u64) => c.with_program(program, |c, it| {
        it.source.expressions.push(c.call.c_bytes(expression)?);
        Ok(0)
    });
    Nothing hiprtcCompileProgram(program: u64, count: i32, options: u64) =>
        c.with_program(program, |c, it| c.compile(it, c.texts(options, count)?));
    #[Query] Nothing hiprtcGetLoweredName(program: u64, expression: u64, out: Out<u64>) => c.with_program(program, |c, it| {
        let expression = c.call.c_bytes(expression)?;
        match it.source.expressions.iter().zip(&it.compiled.lowered).find(|it| *it.0 == expression) {
            Some((_, name)) => c.constant_text(name).and_then(|name| c.put(out, name)).map(|()| 0),
            None => Ok(NAME_EXPRESSION_NOT_VALID),
        }
    });
    #[Query] Nothing hiprtcGetCodeSize(program: u64, out: Out<u64>) =>
        c.with_program(program, |c, it| c.put(out, it.compiled.code.len() as u64).map(|()| 0));
    #[Query] Nothing hiprtcGetProgramLogSize(program: u64, out: Out<u64>) =>
        c.with_program(program, |c, it| c.put(out, it.compiled.log.len() as u64).map(|()| 0));
    #[Query] Nothing hiprtcGetCode(program: u64, out: u64) =>
        c.with_program(program, |c, it| Ok(c.call.write(out, &it.compiled.code).map_or(INVALID_INPUT, |()| 0)));
    #[Query] Nothing hiprtcGetProgramLog(program: u64, out: u64) =>
        c.with_program(program, |c, it| Ok(c.call.write(out, &it.compiled.log).map_or(INVALID_INPUT, |()| 0)));
}

impl Cx<'_, '_> {
    fn texts(&self, list: u64, count: i32) -> Result<Vec<Vec<u8>>> {
        let pointers: Vec<u64> = self.call.array(list, count.max(0) as u64)?;
        Ok(pointers.into_iter().map(|at| self.call.c_bytes(at)).collect::<std::result::Result<_, _>>()?)
    }

    fn with_program(
        &mut self,
        handle: u64,
        act: impl FnOnce(&mut Self, &mut Program) -> Result<u64>,
    ) -> Result<Value> {
        let Some(mut program) = self.state.programs.remove(&handle) else {
            return Ok(Value(INVALID_PROGRAM));
        };
        let result = act(self, &mut program);
        self.state.programs.insert(handle, program);
        result.map(Value)
    }

    fn compile(&mut self, program: &mut Program, mut options: Vec<Vec<u8>>) -> Result<u64> {
        let spellings = ["--gpu-architecture=", "--offload-arch="];
        // With no architecture named, the compiler would ask the GPU for one.
        if !options.iter().any(|it| spellings.iter().any(|start| it.starts_with(start.as_bytes()))) {
            self.enter(Needs::Device)?;
            options.push(format!("{}{}", spellings[0], self.state.machines[self.ordinal()].target).into());
        }
        program.source.options = options;
        let folder = format!("/proc/{}/cwd", self.call.host.tid());
        program.compiled =
            compiler::run(&program.source, self.release, folder.as_ref()).unwrap_or_else(|why| {
                self.call.host.warn(&format!("hiprtcCompileProgram failed: {why}"));
                Compiled { result: INTERNAL_ERROR, log: format!("{why}\0").into(), ..Compiled::default() }
            });
        Ok(program.compiled.result.into())
    }
}
