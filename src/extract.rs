//! `rewarp extract`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rewarp_analysis::{DeviceLog, LogError};
use rewarp_schema::{Header, LaunchIndex, Outcome, TraceWriter};

use crate::output::Target;
use crate::pack::sources;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// The launch to keep, as `rewarp info` numbers them
    #[arg(long, value_name = "N")]
    launch: u64,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (trace, index) = (crate::input::open(&args.trace)?, LaunchIndex(args.launch));
    let logs = DeviceLog::open_all(&trace)?;
    let found = logs.iter().find_map(|log| Some((log, log.launch(index).ok()?)));
    let (log, launch) = found.ok_or(LogError::NoLaunch(index))?;
    ensure!(launch.snapshots, "launch {index} has no snapshots; record again with `--snapshots all`");
    let header = Header {
        recorder: trace.header().recorder.clone(),
        command: vec![launch.name.clone().into()],
        ..Header::default()
    };
    args.target.write(|file| {
        let mut writer = TraceWriter::dense(file, &header, trace.raw_bytes())?;
        log.extract(index, rewarp_checker::unwritten(log, index)?, &mut writer)?;
        // A packed trace keeps the sources of this module, and no others.
        let wanted = sources::of_module(log, launch.module);
        for mut file in trace.attachments()?.into_iter().filter(|file| wanted.contains(&file.path)) {
            file.contents = writer.store(&trace.read_blob(&file.contents)?)?;
            writer.attachment(&file)?;
        }
        Ok(writer.finish(&Outcome::Exited(0))?)
    })?;
    Ok(ExitCode::SUCCESS)
}
