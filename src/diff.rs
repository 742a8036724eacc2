//! `rewarp diff`: finds the first launch and bytes at which two runs differ.
//!
//! `rewarp_analysis::diff` compares them, and the replayer adds lines and names to the result.

mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use regex_lite::Regex;
use rewarp_analysis::Element;
use rewarp_analysis::diff::{self, Options};
use rewarp_schema::{LaunchIndex, Pid};

use crate::device::Recomputing;
use crate::input;
use crate::status::{Judged, Leniency, Verdict};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    a: PathBuf,
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read memory as this type [default: that of the kernel's pointer; else f32, or i32 where the values look like small integers]
    #[arg(long = "type", value_name = "TYPE", value_parser = element_parser())]
    element: Option<Element>,
    /// Let floats differ by this much: relatively above 1, and absolutely below
    #[arg(long, value_parser = tolerance)]
    tolerance: Option<f64>,
    /// Compare only the kernels whose name matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Begin with this launch of A
    #[arg(long, value_name = "N")]
    from: Option<u64>,
    /// Compare only this process of A with that of B, such as two ranks. A and B may be the same trace
    #[arg(long, num_args = 2, value_names = ["PID", "PID"])]
    processes: Vec<i32>,
    /// Go on past the first difference
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    leniency: Leniency,
    #[command(flatten)]
    recomputing: Recomputing,
}

fn element_parser() -> impl TypedValueParser<Value = Element> {
    PossibleValuesParser::new(Element::NAMED.map(|(name, _)| name)).try_map(|given| {
        let named = Element::NAMED.iter().find(|(name, _)| *name == given);
        named.map(|&(_, element)| element).ok_or("no such type")
    })
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(tolerance) if tolerance.is_finite() && tolerance >= 0.0 => Ok(tolerance),
        _ => Err("give a number that is not negative, such as 1e-5"),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let options = Options {
        element: args.element,
        tolerance: args.tolerance,
        kernel: args.kernel,
        from: args.from.map(LaunchIndex),
        all: args.all,
        processes: args.processes.first_chunk().map(|pids| pids.map(Pid)),
    };
    let traces = [&input::open(&args.a)?, &input::open(&args.b)?];
    let mut report = diff::compare(traces, &options)?;
    // The differences are of use even if the host cannot be replayed here.
    if let Err(error) = rewarp_replayer::explain_differences(traces, &mut report) {
        eprintln!(
            "rewarp: the lines that made the launches are unavailable: {}",
            printable(&error.to_string())
        );
    }
    let verdict = Verdict::of(report.first.is_some(), report.has_gaps());
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&Judged { verdict, report: &report })?)?;
    } else {
        text::print(&mut out, &report, [&args.a, &args.b])?;
    }
    Ok(args.leniency.status(verdict))
}
