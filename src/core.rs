//! `rewarp core`: replays a trace to one position, and writes a core of the CPU and the GPU there.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rewarp_analysis::secrets;
use rewarp_schema::Pid;

use crate::device::Recomputing;
use crate::input;
use crate::output::Target;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// As `when` prints it; by default the first kernel fault, or else the end
    #[arg(long, value_name = "POSITION")]
    at: Option<String>,
    /// The process to save; by default the first that used a device, or else the first of all
    #[arg(long, value_name = "PID")]
    process: Option<i32>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let trace = input::open(&args.trace)?;
    let secrets = secrets::find(&trace)?;
    let moment = rewarp_replayer::Moment::find(trace, args.process.map(Pid), args.at.as_deref())?;
    args.target.write(|file| Ok(moment.write_core(file)?))?;

    let path = args.target.path()?;
    // What went into a pipe cannot be searched.
    let held = if path.is_file() { secrets::held_by(File::open(&path)?, secrets)? } else { secrets };
    if !held.is_empty() {
        eprintln!(
            "rewarp: the core holds what looks like secrets: {}. A core of a packed trace has them overwritten",
            printable(&secrets::names(&held))
        );
    }
    Ok(ExitCode::SUCCESS)
}
