//! `rewarp live`: runs a program under a debugger with the same plugins as a recording, and writes no trace.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use rewarp_api::plugin::Snapshots;
use rewarp_host::record::Command;
use rewarp_recorder::LiveProgram;

use crate::debugger::DebuggerOptions;
use crate::device::DeviceOptions;
use crate::status;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceOptions,
    /// Start no debugger: run to the end
    #[arg(long, conflicts_with = "DebuggerOptions")]
    pub run: bool,
    #[command(flatten)]
    debugger: DebuggerOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let program = args.command.remove(0);
    let command =
        Command { program, args: args.command, env: std::env::vars_os().collect(), ..Command::default() };
    let (device, _) = args.device.options(Snapshots::None);
    if args.run {
        return Ok(status::of_program(&LiveProgram::run(command, device)?));
    }
    Ok(status::of_debugger(rewarp_replayer::debug_live(command, device, &args.debugger.options()?)?))
}
