//! `rewarp record`: runs a program under the recorder, writes its trace, and exits with the program's own status.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use rewarp_api::plugin::Snapshots;
use rewarp_host::record::{Command, Cpu, Options};
use rewarp_schema::{Header, Outcome, TraceWriter};

use crate::device::DeviceOptions;
use crate::output::{self, Name, Pending, Place};
use crate::window::{self, WindowOptions};
use crate::{reproduce, status};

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
    /// The kernels whose memory is stored; auto stores all while that is cheap, and recomputes the rest on demand
    #[arg(long, value_name = "auto|all|none|REGEX", default_value = "auto", value_parser = snapshots)]
    snapshots: Snapshots,
    #[command(flatten)]
    window: WindowOptions,
    /// What cpuid offers the program
    #[arg(long, value_enum, default_value_t = CpuChoice::Portable)]
    cpu: CpuChoice,
    /// Leave variables out of the program's environment, and so out of the trace
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = variable_name)]
    unset: Vec<OsString>,
    /// Stop the program at every syscall, the frequent ones too
    #[arg(long, hide = true)]
    no_fast_path: bool,
    /// Open segments this often, whatever they cost
    #[arg(long, hide = true, value_parser = window::duration)]
    segment_length: Option<Duration>,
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

fn variable_name(text: &str) -> Result<OsString, &'static str> {
    let name = text.trim();
    if name.is_empty() || name.contains(['=', '$', '*', ' ']) {
        return Err("give the names of variables alone, as in `--unset HF_TOKEN,GH_PAT`");
    }
    Ok(name.into())
}

fn snapshots(text: &str) -> Result<Snapshots, regex_lite::Error> {
    Ok(match text {
        "auto" => Snapshots::Auto,
        "all" => Snapshots::All,
        "none" => Snapshots::None,
        pattern => Snapshots::Matching(pattern.parse()?),
    })
}

fn report_broken(error: &std::io::Error) {
    eprintln!(
        "rewarp: cannot write the trace: {error}; it replays up to here, and the program goes on unrecorded"
    );
}

pub fn run(args: Args) -> Result<ExitCode> {
    let place = match &args.output {
        Some(pattern) => Place::Given { path: output::expand(pattern)?, force: args.force },
        None => Place::NamedAfter(args.command[0].clone()),
    };
    let (file, pending) = Pending::create(place)?;
    ensure!(
        !args.window.needs_file() || file.metadata()?.is_file(),
        "--last and --save-on read the trace back, so it cannot go into a pipe or a device; give -o a file"
    );
    for name in args.unset.iter().filter(|name| std::env::var_os(name).is_none()) {
        tracing::info!("--unset names {name:?}, which is not set");
    }
    let has_pattern = matches!(args.snapshots, Snapshots::Matching(_));
    let (device, chaos) = args.device.options(args.snapshots);
    let cpu = match args.cpu {
        CpuChoice::Portable => Cpu::Portable,
        CpuChoice::Native => Cpu::Native,
    };
    let command = Command {
        program: args.command[0].clone(),
        args: args.command[1..].to_vec(),
        env: std::env::vars_os().filter(|(name, _)| !args.unset.contains(name)).collect(),
        options: Options { chaos, cpu, no_fast_path: args.no_fast_path, segment_length: args.segment_length },
    };
    let secret_variables = args.window.secret_variables(&command);
    let mut trace = TraceWriter::new(file, &Header { secret_variables, ..Header::new(args.command) })?;
    trace.go_on_when_broken(report_broken);
    let name = Name::default();
    let saver = args.window.apply(&mut trace, &name)?;
    let published = name.clone();
    trace.when_started(move || pending.publish().map(|path| _ = published.set(path)));
    let result = rewarp_recorder::record(command, &device, &mut trace);
    let Some(path) = name.get() else {
        // The program never started, so there is no trace, and an older one stays.
        return Ok(status::of_program(&result?));
    };
    let outcome = result.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
    trace.finish(&outcome)?;
    drop(saver);
    rewarp_host::remember_own_trace(path);
    if rewarp_device::has_vendor_faulted() && path.is_file() {
        reproduce::explain_faults(path);
    }
    if has_pattern && !rewarp_device::has_matched_kernel() {
        eprintln!(
            "rewarp: --snapshots matched no kernel, so none can be stepped; `rewarp info` lists their names"
        );
    }
    if args.output.is_none() {
        eprintln!("rewarp: wrote {}", path.display());
    }
    Ok(status::of_program(&outcome))
}
