//! `rewarp extract`: makes one launch a small trace of its own, with nothing of the host.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rewarp_analysis::{DeviceLog, LogError};
use rewarp_schema::LaunchIndex;

use crate::device::Recomputing;
use crate::input;
use crate::output::Target;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// The launch to keep, as `rewarp info` numbers them
    #[arg(long, value_name = "N")]
    launch: u64,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let trace = input::open(&args.trace)?;
    let logs = DeviceLog::open_all(&trace)?;
    let index = LaunchIndex(args.launch);
    let (log, launch) = DeviceLog::find_launch(&logs, index).ok_or(LogError::NoLaunch(index))?;
    ensure!(launch.snapshots, "launch {index} has no snapshots; record again with `--snapshots all`");
    args.target.write(|file| {
        let unwritten = rewarp_checker::unwritten(log, index)?;
        Ok(rewarp_analysis::extract(log, launch, unwritten, file)?)
    })?;
    Ok(ExitCode::SUCCESS)
}
