//! `rewarp check`

mod sarif;
mod suppressions;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use regex_lite::Regex;
use rewarp_checker::{Finding, Frame, Kind, Report};

use crate::text::printable;
use crate::{progress, status};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print SARIF, for code-scanning services
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
    /// Report only these kinds of finding
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name())).map(|name| kind(&name)))]
    kind: Vec<Option<Kind>>,
    /// Check only the kernels whose name matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Check only these launches
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    launch: Vec<u64>,
    /// Leave out the findings that this file lists, one a line: a kind or `*`, then FILE[:LINE] or a function
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
}

fn kind(name: &str) -> Option<Kind> {
    Kind::ALL.iter().copied().find(|kind| kind.name() == name)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let suppressions = args.suppressions.as_deref().map(suppressions::read).transpose()?.unwrap_or_default();
    let trace = crate::input::open(&args.trace)?;
    let launches: u64 =
        rewarp_analysis::DeviceLog::open_all(&trace)?.iter().map(|log| log.launches().len() as u64).sum();
    if let Some(missing) = args.launch.iter().find(|&&index| index >= launches) {
        anyhow::bail!("the trace has no launch {missing}; `rewarp info` lists the launches");
    }
    let bar = progress::bar("checking launches", launches);
    let wanted = |launch: &rewarp_analysis::LaunchRecord| {
        (args.launch.is_empty() || args.launch.contains(&launch.index.0))
            && args.kernel.as_ref().is_none_or(|it| it.is_match(&launch.name))
    };
    let mut report = rewarp_checker::check(&trace, &wanted, &mut || bar.inc(1))?;
    drop(bar);
    let (found, by_launch) = (report.findings.len(), args.kernel.is_some() || !args.launch.is_empty());
    report.findings.retain(|finding| {
        let wanted = (args.kind.is_empty() || args.kind.contains(&Some(finding.kind)))
            && (finding.launch.is_some() || !by_launch);
        wanted && !suppressions.iter().any(|it| it.covers(finding))
    });
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else if args.sarif {
        writeln!(out, "{:#}", sarif::log(&report))?;
    } else {
        report.findings.iter().try_for_each(|finding| print_finding(&mut out, finding))?;
        print_summary(&mut out, &report, found - report.findings.len())?;
    }
    Ok(status::of_findings(!report.findings.is_empty()))
}

fn print_finding(out: &mut impl Write, finding: &Finding) -> io::Result<()> {
    let own = finding.sites.iter().find(|site| !site.is_in_library()).or(finding.sites.first());
    let place = own.map(|site| format!("{}:{}: ", site.file, site.line)).unwrap_or_default();
    writeln!(out, "{}", printable(&format!("{place}{}: {}", finding.kind.name(), finding.message)))?;
    if let Some(threads) = &finding.threads {
        writeln!(out, "  {threads}")?;
    }
    for note in &finding.notes {
        writeln!(out, "  {} (goto {})", printable(&note.text), note.position)?;
        // Between the place itself and the user's own lines, libraries' frames are only noise.
        let is_own = |frame: &&Frame| frame.site.as_ref().is_some_and(|site| !site.is_in_library());
        let innermost = note.frames.iter().find(|frame| frame.site.is_some()).or(note.frames.first());
        let is_call = note.position.starts_with('E') && note.frames.iter().any(|frame| is_own(&frame));
        for frame in innermost
            .filter(|frame| !is_own(frame) && !is_call)
            .into_iter()
            .chain(note.frames.iter().filter(is_own))
        {
            let site = frame
                .site
                .as_ref()
                .map(|site| format!(" at {}:{}", site.file, site.line))
                .unwrap_or_default();
            writeln!(out, "      {}", printable(&format!("{}{site}", frame.function)))?;
        }
    }
    if finding.occurrences > 1 {
        writeln!(out, "  found {} times; this is the first", finding.occurrences)?;
    }
    writeln!(out)
}

fn print_summary(out: &mut impl Write, report: &Report, left_out: usize) -> io::Result<()> {
    for run in report.unchecked.chunk_by(|a, b| (&a.kernel, &a.reason) == (&b.kernel, &b.reason)) {
        let more = if run.len() > 1 { format!(" and {} more", run.len() - 1) } else { String::new() };
        let line = format!(
            "launch {}{more} ({}) not checked in full: {}",
            run[0].launch, run[0].kernel, run[0].reason
        );
        writeln!(out, "{}", printable(&line))?;
    }
    if let Some(reason) = &report.host_unchecked {
        writeln!(out, "the host was not checked: {}", printable(reason))?;
    }
    let extras =
        [(left_out, "filtered or suppressed"), (report.unchecked.len(), "launches not checked in full")];
    let extras: String =
        extras.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("; {what}: {count}")).collect();
    writeln!(out, "findings: {}; launches checked: {}{extras}", report.findings.len(), report.checked)
}
