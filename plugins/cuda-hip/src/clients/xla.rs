//! XLA, the compiler of JAX. It looks for a GPU's device file before it asks the driver, and has `ptxas` make cubins.
//!
//! Once it has started, the C library's functions for both are observed.

use std::path::Path;

use rewarp_api::plugin::Reply;

use crate::context::Cx;
use crate::error::Result;

pub const START: &str = "GetPjrtApi";

const STAT: &str = "stat64";
/// Before glibc 2.33. Its path comes after a version.
const OLD_STAT: &str = "__xstat64";
const SPAWN: &str = "posix_spawn";
const SPAWN_FROM_PATH: &str = "posix_spawnp";
const EXECUTE: &str = "execv";
pub const ON_REQUEST: [&str; 5] = [STAT, OLD_STAT, SPAWN, SPAWN_FROM_PATH, EXECUTE];

const DEVICE_FILE: &str = "/dev/nvidia0";
/// A device that is always there.
const SUBSTITUTE: &str = "/dev/null";

const ASSEMBLER: &str = "ptxas";
/// With it, a cubin holds its PTX.
const LINE_NUMBERS: &str = "-lineinfo";
const KEEP_PTX: [&str; 4] = [LINE_NUMBERS, "--generate-line-info", "-g", "--device-debug"];
const WORD: u64 = 8;

impl Cx<'_, '_> {
    pub(super) fn serve_xla(&mut self, symbol: &str, mut arguments: [u64; 6]) -> Result<Reply> {
        match symbol {
            START => self.observe_for_xla()?,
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

    fn path_to_look_up(&mut self, path: u64) -> Result<u64> {
        if self.call.string(path)? != DEVICE_FILE {
            return Ok(path);
        }
        for function in [STAT, OLD_STAT] {
            self.call.host.observe(function, false)?;
        }
        self.constant_text(SUBSTITUTE)
    }

    /// `words` is a list of strings that ends with null.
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
