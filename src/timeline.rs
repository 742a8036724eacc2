//! `rewarp timeline`: draws one or more traces over time, as a web page or for Perfetto.
//!
//! `rewarp_analysis::timeline` does the drawing. This file gives it what only higher crates know: the checker's
//! findings, and each launch's callers and arguments.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use rewarp_analysis::DeviceLog;
use rewarp_analysis::timeline::{Finding, Format, Pictures, Run, Survey, Timeline};
use rewarp_checker::{JobCheck, Options, Report};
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
    let format = match args.target.path()?.extension().and_then(|extension| extension.to_str()) {
        Some("html" | "htm") => Format::Page,
        Some("json") => Format::Perfetto,
        _ => bail!("-o must end in .json, for Perfetto, or in .html"),
    };
    // A job has very many traces, so only one is open at a time. Each is opened twice: here, to learn
    // the common clock and the faults across ranks, and below, to draw it.
    let mut survey = Survey::default();
    let mut job = JobCheck::default();
    for path in &args.traces {
        let trace = input::open(path)?;
        survey.add(&trace);
        job.add(path, &trace, Report::default())?;
    }
    let mut across = if args.no_check { Vec::new() } else { job.across(&Options::default()).findings };
    let job = job.into_job();
    args.target.write(|file| {
        let mut out = BufWriter::new(file);
        let mut timeline = Timeline::begin(survey, job, format, &mut out)?;
        for path in &args.traces {
            let mut run = examine(path, &Arc::new(Trace::open(path)?), &args, format)?;
            let name = Some(path.display().to_string());
            run.findings.extend(across.extract_if(.., |finding| finding.trace == name).map(shown));
            timeline.add(run)?;
        }
        timeline.end()?;
        Ok(out.flush()?)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn shown(finding: rewarp_checker::Finding) -> Finding {
    Finding {
        kind: finding.kind.name(),
        site: finding.chief_site().map(|site| format!("{}:{}", site.file, site.line)),
        message: finding.message,
        position: finding.position.to_string(),
        launch: finding.launch,
    }
}

fn examine(path: &Path, trace: &Arc<Trace>, args: &Args, format: Format) -> Result<Run> {
    let pictures = match format {
        Format::Perfetto => Pictures::None,
        Format::Page if args.no_check => Pictures::Stored,
        Format::Page => Pictures::All,
    };
    let mut report = Report::default();
    if !args.no_check {
        report = rewarp_checker::check(trace, &Options::default(), &mut |_| ())?;
    }
    let mut run = Run {
        name: path.file_name().unwrap_or_default().display().to_string(),
        logs: DeviceLog::open_all(trace)?,
        describer: rewarp_replayer::launch_arguments,
        callers: Vec::new(),
        pictures,
        is_partly_checked: report.has_gaps(),
        findings: report.findings.into_iter().map(shown).collect(),
        counts: report.counts,
    };
    if !args.no_stacks {
        for log in &run.logs {
            run.callers.push(rewarp_checker::launch_callers(log).unwrap_or_else(|error| {
                eprintln!("rewarp: the launches' stacks are unavailable: {}", printable(&error.to_string()));
                Default::default()
            }));
        }
    }
    Ok(run)
}
