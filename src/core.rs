//! `rewarp core`: replays a trace to one position, and writes a core of the CPU and the GPU there.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rewarp_analysis::secrets;
use rewarp_replayer::Moment;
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
    /// Keep the values of variables and arguments that look like secrets
    #[arg(long)]
    keep_secrets: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let trace = input::open(&args.trace)?;
    let secrets = secrets::find(&trace)?;
    let unwanted = if args.keep_secrets { &[] } else { &secrets[..] };
    args.target.write(|file| {
        let moment = Moment::find(&trace, args.process.map(Pid), args.at.as_deref(), unwanted)?;
        Ok(moment.write_core(file)?)
    })?;

    if !secrets.is_empty() {
        let heading = if args.keep_secrets {
            "the core keeps what looks like secrets"
        } else {
            "secrets that were overwritten in the core"
        };
        eprintln!("rewarp: {heading}: {}", printable(&secrets::names(&secrets)));
    }
    Ok(ExitCode::SUCCESS)
}
