//! `rewarp core`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rewarp_schema::Pid;

use crate::output::Target;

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
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = crate::input::open(&args.trace)?;
    let moment = rewarp_replayer::Moment::find(trace, args.process.map(Pid), args.at.as_deref())?;
    args.target.write(|file| Ok(moment.write_core(file)?))?;
    Ok(ExitCode::SUCCESS)
}
