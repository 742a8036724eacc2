//! `rewarp record`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rewarp_api::plugin::Snapshots;
use rewarp_host::Error::{NotExecutable, NotFound};
use rewarp_host::record::{Command, Cpu, Options};
use rewarp_schema::{Header, Outcome, TraceWriter};

use crate::device::DeviceOptions;
use crate::{output, status};

#[derive(clap::Args)]
pub struct Args {
    /// The trace to write; %p is the process id and %q{NAME} an environment variable [default: PROGRAM.rwt]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the trace if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    device: DeviceOptions,
    /// The kernels whose memory is kept, so that they can be stepped
    #[arg(long, value_name = "all|none|REGEX", default_value = "all", value_parser = snapshots)]
    snapshots: Snapshots,
    /// What cpuid offers the program
    #[arg(long, value_enum, default_value_t = CpuChoice::Portable)]
    cpu: CpuChoice,
    /// Leave a variable out of the program's environment, and so out of the trace
    #[arg(long, value_name = "NAME")]
    unset: Vec<OsString>,
    /// Stop the program at every syscall, the frequent ones too
    #[arg(long, hide = true)]
    no_fast_path: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CpuChoice {
    /// At most x86-64-v3, so that the trace replays on other machines
    Portable,
    /// All that this machine has
    Native,
}

fn snapshots(text: &str) -> Result<Snapshots, regex_lite::Error> {
    Ok(match text {
        "all" => Snapshots::All,
        "none" => Snapshots::None,
        pattern => Snapshots::Matching(pattern.parse()?),
    })
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (path, file) = match &args.output {
        Some(pattern) => {
            let path = output::expand(pattern)?;
            let file = output::create(&path, args.force)?;
            (path, file)
        }
        None => output::create_after(&args.command[0])?,
    };
    let (device, chaos) = args.device.options(args.snapshots);
    let cpu = match args.cpu {
        CpuChoice::Portable => Cpu::Portable,
        CpuChoice::Native => Cpu::Native,
    };
    let command = Command {
        program: args.command[0].clone(),
        args: args.command[1..].to_vec(),
        env: std::env::vars_os().filter(|(name, _)| !args.unset.contains(name)).collect(),
        options: Options { chaos, cpu, no_fast_path: args.no_fast_path },
    };
    let mut trace = TraceWriter::new(file, &Header::new(args.command))?;
    let outcome = match rewarp_recorder::record(command, &device, &mut trace) {
        Ok(outcome) => outcome,
        Err(error @ (NotFound(_) | NotExecutable { .. })) => {
            if path.is_file() {
                std::fs::remove_file(&path)?;
            }
            return Err(error.into());
        }
        Err(error) => Outcome::Failed(error.to_string()),
    };
    trace.finish(&outcome)?;
    if args.output.is_none() {
        eprintln!("rewarp: wrote {}", path.display());
    }
    Ok(status::of_program(&outcome))
}
