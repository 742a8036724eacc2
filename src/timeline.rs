//! `rewarp timeline`

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use rewarp_analysis::DeviceLog;
use rewarp_analysis::timeline::{Finding, Run, Timeline};
use rewarp_schema::Trace;

use crate::device::Recomputing;
use crate::input;
use crate::output::Target;

#[derive(clap::Args)]
pub struct Args {
    /// One trace, or several to merge, such as the ranks of a job
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Leave out the findings of `rewarp check`, which re-executes every launch
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let as_page = match args.target.path()?.extension().and_then(|extension| extension.to_str()) {
        Some("html" | "htm") => true,
        Some("json") => false,
        _ => bail!("-o must end in .json, for Perfetto, or in .html"),
    };
    let traces = args.traces.iter().map(|path| input::open(path)).collect::<Result<Vec<_>>>()?;
    args.target.write(|file| {
        let mut timeline = Timeline::spanning(traces.iter().map(Arc::as_ref));
        for (path, trace) in args.traces.iter().zip(&traces) {
            timeline.add(examine(path, trace, !args.no_check)?);
        }
        let mut out = BufWriter::new(file);
        if as_page {
            timeline.write_page(&mut out)?;
        } else {
            timeline.write_perfetto(&mut out)?;
        }
        Ok(out.flush()?)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn examine(path: &Path, trace: &Arc<Trace>, check: bool) -> Result<Run<'static>> {
    let mut run = Run {
        name: path.file_name().unwrap_or_default().display().to_string(),
        logs: DeviceLog::open_all(trace)?,
        arguments: &rewarp_replayer::launch_arguments,
        findings: Vec::new(),
        counts: Default::default(),
        is_partly_checked: false,
    };
    if check {
        let report = rewarp_checker::check(trace, &rewarp_checker::Options::default(), &mut || ())?;
        run.is_partly_checked = report.has_gaps();
        run.counts = report.counts;
        for finding in report.findings {
            run.findings.push(Finding {
                kind: finding.kind.name(),
                message: finding.message,
                position: finding.position.to_string(),
                launch: finding.launch,
            });
        }
    }
    Ok(run)
}
