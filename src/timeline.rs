//! `rewarp timeline`

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use rewarp_analysis::DeviceLog;
use rewarp_analysis::timeline::{Finding, Pictures, Run, Timeline};
use rewarp_schema::Trace;

use crate::device::Recomputing;
use crate::input;
use crate::output::Target;
use crate::text::printable;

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
    /// Leave out the launches' stacks and operators, which take a replay of the host
    #[arg(long)]
    no_stacks: bool,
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
            timeline.add(examine(path, trace, &args, as_page)?);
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

fn examine(path: &Path, trace: &Arc<Trace>, args: &Args, as_page: bool) -> Result<Run<'static>> {
    let pictures = match (as_page, args.no_check) {
        (false, _) => Pictures::None,
        (true, true) => Pictures::Stored,
        (true, false) => Pictures::All,
    };
    let mut run = Run {
        name: path.file_name().unwrap_or_default().display().to_string(),
        logs: DeviceLog::open_all(trace)?,
        arguments: &rewarp_replayer::launch_arguments,
        callers: Vec::new(),
        pictures,
        findings: Vec::new(),
        counts: Default::default(),
        is_partly_checked: false,
    };
    if !args.no_stacks {
        for log in &run.logs {
            run.callers.push(rewarp_checker::launch_callers(log).unwrap_or_else(|error| {
                eprintln!("rewarp: the launches' stacks are unavailable: {}", printable(&error.to_string()));
                Default::default()
            }));
        }
    }
    if !args.no_check {
        let report = rewarp_checker::check(trace, &rewarp_checker::Options::default(), &mut |_| ())?;
        run.is_partly_checked = report.has_gaps();
        run.counts = report.counts;
        for finding in report.findings {
            run.findings.push(Finding {
                kind: finding.kind.name(),
                site: finding.chief_site().map(|site| format!("{}:{}", site.file, site.line)),
                message: finding.message,
                position: finding.position.to_string(),
                launch: finding.launch,
            });
        }
    }
    Ok(run)
}
