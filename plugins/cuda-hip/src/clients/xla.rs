//! XLA, the compiler of JAX. It looks for a GPU's device file before it asks the driver, may have `ptxas` make its cubins,
//! and times many forms of each kernel.
//!
//! Once it has started, the C library's functions through which that can be changed are observed.

use std::path::Path;

use rewarp_api::plugin::{Callback, Reply};

use crate::context::Cx;
use crate::error::{Code, Result};

pub const START: &str = "GetPjrtApi";

const STAT: &str = "stat64";
/// `stat64` before glibc 2.33. Its path is the second argument, after a version.
const OLD_STAT: &str = "__xstat64";
const SPAWN: &str = "posix_spawn";
const SPAWN_FROM_PATH: &str = "posix_spawnp";
const EXECUTE: &str = "execv";
const GET_VARIABLE: &str = "getenv";
pub const ON_REQUEST: [&str; 6] = [STAT, OLD_STAT, SPAWN, SPAWN_FROM_PATH, EXECUTE, GET_VARIABLE];

const FLAGS: &str = "XLA_FLAGS";
/// Turns off XLA's timing of kernels. Times on the software device mean nothing, and taking them costs a billion steps
/// for the smallest model.
const NO_TUNING: &str = "--xla_gpu_autotune_level=0";

const DEVICE_FILE: &str = "/dev/nvidia0";
/// A device that is always there.
const SUBSTITUTE: &str = "/dev/null";

const ASSEMBLER: &str = "ptxas";
/// With this option of `ptxas`, a cubin holds its PTX.
const LINE_NUMBERS: &str = "-lineinfo";
const KEEP_PTX: [&str; 4] = [LINE_NUMBERS, "--generate-line-info", "-g", "--device-debug"];
const WORD: u64 = 8;

impl Cx<'_, '_> {
    pub(super) fn serve_xla(&mut self, symbol: &str, mut arguments: [u64; 6]) -> Result<Reply> {
        match symbol {
            START => self.observe_for_xla()?,
            GET_VARIABLE if self.is_on_software() && self.call.string(arguments[0])? == FLAGS => {
                return self.flags(arguments[0]);
            }
            GET_VARIABLE => {}
            STAT => arguments[0] = self.path_to_look_up(arguments[0])?,
            OLD_STAT => arguments[1] = self.path_to_look_up(arguments[1])?,
            EXECUTE => arguments[1] = self.command_to_run(arguments[0], arguments[1])?,
            _ => arguments[4] = self.command_to_run(arguments[1], arguments[4])?,
        }
        Ok(Reply::Proceed(arguments))
    }

    fn observe_for_xla(&mut self) -> Result {
        for function in ON_REQUEST {
            self.call.host.observe(function, true)?;
        }
        Ok(())
    }

    /// Answers `getenv` for XLA's flags, with tuning turned off. The program's own flags come last, and so win.
    fn flags(&mut self, name: u64) -> Result<Reply> {
        let Some(&value) = self.call.host.results().first() else {
            let function = self.call.host.own_code()?.ok_or(Code::InvalidValue)?;
            return Ok(Reply::Call(Callback { function, arguments: [name, 0, 0, 0] }));
        };
        let own = if value == 0 { String::new() } else { self.call.string(value)? };
        let names_a_file = own.trim_start().starts_with(|first| first != '-');
        if names_a_file {
            return Ok(Reply::Return(value));
        }
        Ok(Reply::Return(self.constant_text(&format!("{NO_TUNING} {own}"))?))
    }

    /// The path that `stat` is to get: a substitute for the GPU's device file, and any other unchanged.
    fn path_to_look_up(&mut self, path: u64) -> Result<u64> {
        if self.call.string(path)? != DEVICE_FILE {
            return Ok(path);
        }
        for function in [STAT, OLD_STAT] {
            self.call.host.observe(function, false)?;
        }
        self.constant_text(SUBSTITUTE)
    }

    /// The argument list that `program` is to get. For `ptxas` it adds the option that keeps the PTX. `words` points to
    /// a list of strings that ends with null.
    fn command_to_run(&mut self, program: u64, words: u64) -> Result<u64> {
        if Path::new(&self.call.string(program)?).file_name() != Some(ASSEMBLER.as_ref()) {
            return Ok(words);
        }
        let mut command = Vec::new();
        while let word @ 1.. = self.call.get::<u64>(words.wrapping_add(WORD * command.len() as u64))? {
            if KEEP_PTX.contains(&self.call.string(word)?.as_str()) {
                return Ok(words);
            }
            command.push(word);
        }
        command.extend([self.constant_text(LINE_NUMBERS)?, 0]);
        let bytes: Vec<u8> = command.into_iter().flat_map(u64::to_le_bytes).collect();
        Ok(self.call.host.constant(&bytes)?.0)
    }
}
