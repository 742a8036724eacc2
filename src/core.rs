//! `rewarp core`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rewarp_schema::{Pid, Trace};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// As `when` prints it; by default the first kernel fault, or else the end
    #[arg(long, value_name = "POSITION")]
    at: Option<String>,
    /// The process to save; by default the first that used a device, or else the first of all
    #[arg(long, value_name = "PID")]
    process: Option<i32>,
    /// The core to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, path) = (Arc::new(Trace::open(&args.trace)?), output::expand(&args.output)?);
    let moment = rewarp_replayer::Moment::find(trace, args.process.map(Pid), args.at.as_deref())?;
    moment.write_core(output::create(&path, args.force)?)?;
    Ok(ExitCode::SUCCESS)
}
