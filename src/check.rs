//! `rewarp check`: finds faults in one trace or in those of a job, and prints them as text, JSON or SARIF.
//!
//! The checks themselves are in `rewarp_checker`.

mod progress;
mod sarif;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use regex_lite::Regex;
use rewarp_analysis::DeviceLog;
use rewarp_checker::{JobCheck, Kind, Options, Suppressions};
use rewarp_schema::LaunchIndex;

use crate::device::Recomputing;
use crate::status::{Judged, Leniency, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// One trace, or those of the ranks of a job
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print SARIF, for code-scanning services
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
    /// Report only these kinds of finding
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', value_parser = kind_parser(Kind::ALL))]
    kind: Vec<Kind>,
    /// Report also these kinds, which correct programs often have
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', value_parser = kind_parser(Kind::ON_REQUEST))]
    also: Vec<Kind>,
    /// Check only the kernels whose name matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Check only these launches
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    launch: Vec<u64>,
    /// Leave out the findings that this file lists, one a line: a kind or `*`, then FILE[:LINE] or a function
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// Report also what libraries are known to do on purpose
    #[arg(long)]
    no_builtin_suppressions: bool,
    #[command(flatten)]
    leniency: Leniency,
    #[command(flatten)]
    recomputing: Recomputing,
}

fn kind_parser(kinds: &[Kind]) -> impl TypedValueParser<Value = Kind> {
    let names = PossibleValuesParser::new(kinds.iter().map(|kind| kind.name()));
    names.try_map(|name| Kind::named(&name).ok_or("it is no kind of finding"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let mut suppressions =
        if args.no_builtin_suppressions { Suppressions::default() } else { Suppressions::builtin() };
    if let Some(path) = &args.suppressions {
        suppressions.read(path)?;
    }
    let launches = args.launch.into_iter().map(LaunchIndex).collect();
    let options = Options { kinds: args.kind, also: args.also, kernel: args.kernel, launches, suppressions };

    let mut job = JobCheck::default();
    for path in &args.traces {
        let trace = crate::input::open(path)?;
        let logs = DeviceLog::open_all(&trace)?;
        let launch_count = logs.iter().map(|log| log.launches().len() as u64).sum();
        let mut meter = progress::Meter::new(launch_count);
        let report =
            rewarp_checker::check_logs(&trace, &logs, &options, &mut |progress| meter.tell(progress))?;
        drop(logs);
        job.add(path, &trace, report)?;
    }
    let report = job.finish(&options);

    let verdict = Verdict::of(!report.findings.is_empty(), report.has_gaps());
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&Judged { verdict, report: &report })?)?;
    } else if args.sarif {
        writeln!(out, "{:#}", sarif::log(&report, verdict))?;
    } else {
        text::print(&mut out, &report)?;
    }
    Ok(args.leniency.status(verdict))
}
