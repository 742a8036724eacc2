//! `rewarp replay`: opens a trace or a core in a debugger, or with `--run` replays it and shows its output.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rewarp_analysis::{DeviceLog, Fidelity, LaunchRecord};
use rewarp_api::isa::{Goal, Stop};
use rewarp_host::replay::{Machine, Options};
use rewarp_schema::{Pid, Trace};

use crate::debugger::DebuggerOptions;
use crate::device::Recomputing;
use crate::status;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A trace or a core; by default, the newest trace in this folder
    trace: Option<PathBuf>,
    /// The process to debug; by default the first that used a device, or else the first of all
    #[arg(long, value_name = "PID")]
    process: Option<i32>,
    /// How many saved states to keep; fewer take less memory, and make going back slower [default: 48]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..))]
    checkpoints: Option<u16>,
    /// The most memory that the host's saved states may take, such as 500M [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    checkpoint_memory: Option<u64>,
    /// Start no debugger: run to the end, and show the program's output
    #[arg(long, conflicts_with_all = ["DebuggerOptions", "process"])]
    pub run: bool,
    #[command(flatten)]
    debugger: DebuggerOptions,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let path = args.trace.map_or_else(newest_trace, Ok)?;
    if args.run {
        return run_to_end(Arc::new(Trace::open(&path)?));
    }
    let mut options = args.debugger.options()?;
    options.checkpoints.count = args.checkpoints.map_or(options.checkpoints.count, usize::from);
    options.checkpoints.bytes = args.checkpoint_memory.unwrap_or(options.checkpoints.bytes);
    options.process = args.process.map(Pid);
    Ok(status::of_debugger(rewarp_replayer::debug(&path, &options)?))
}

fn size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|it| *it == unit.trim_end_matches(['I', 'B']));
    let size = number.trim().parse::<f64>().ok().filter(|it| *it >= 0.0).zip(power);
    let (number, power) = size.context("expected a number with K, M, G or T, such as 500M")?;
    Ok((number * 1024f64.powi(power as i32)) as u64)
}

fn newest_trace() -> Result<PathBuf> {
    let entries = std::fs::read_dir(".").context("cannot list this folder")?.flatten();
    let traces = entries.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "rwt"));
    let newest = traces.max_by_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    Ok(newest.context("this folder has no .rwt file; name a trace, or make one with `rewarp record`")?.path())
}

/// Re-executes an extracted launch, and shows what it prints.
fn run_launch(log: &DeviceLog, launch: &LaunchRecord) -> Result<ExitCode> {
    let module = log.code(launch.module).context("cannot run the launch")?;
    let mut execution = module.begin(&launch.launch, log.memory_before(launch.index)?)?;
    let stop = execution.run(&Goal { until: Some(launch.step_limit()), ..Goal::default() });
    let printed = execution.printed();
    io::stdout().write_all(&printed.stdout)?;
    io::stderr().write_all(&printed.stderr)?;
    match log.compare(launch.index, &*execution, &stop)? {
        Fidelity::Exact | Fidelity::Rounded(_) => {}
        other => bail!("the launch is not as it was recorded: {}", printable(&other.to_string())),
    }
    match stop {
        Stop::Finished => return Ok(ExitCode::SUCCESS),
        Stop::Fault(fault) => eprintln!("rewarp: the launch faulted: {}", printable(&fault.message)),
        _ => eprintln!("rewarp: the launch was interrupted"),
    }
    Ok(ExitCode::FAILURE)
}

fn run_to_end(trace: Arc<Trace>) -> Result<ExitCode> {
    if trace.event_count() == 0 && trace.outcome().is_some() {
        let log = DeviceLog::open(trace.clone(), None)?;
        if let [launch] = log.launches() {
            return run_launch(&log, launch);
        }
    }
    let machine = Machine::start(trace.clone(), Options::default())?;
    // The replay goes on even if nobody reads its output.
    let mut show = |fd: i32, bytes: &[u8]| {
        let _ = match fd {
            2 => io::stderr().write_all(bytes),
            _ => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
    };
    machine.finish(&mut show)?;
    match trace.outcome() {
        Some(outcome) => Ok(status::of_program(outcome)),
        None => bail!("the trace is incomplete: it was replayed up to where it was cut short"),
    }
}
