//! `rewarp diff`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rewarp_analysis::diff::{self, Divergence, Element, Kind, Options, Report};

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
    /// Read memory as this type [default: f32, or i32 where the values look like small integers]
    #[arg(long = "type", value_name = "TYPE", value_parser = element_parser())]
    element: Option<Element>,
    /// Let floats differ by this much: relatively above 1, and absolutely below
    #[arg(long, value_parser = tolerance)]
    tolerance: Option<f64>,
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
    let options = Options { element: args.element, tolerance: args.tolerance };
    let report = diff::compare([&input::open(&args.a)?, &input::open(&args.b)?], options)?;
    let verdict = Verdict::of(report.first.is_some(), report.has_gaps());
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&Judged { verdict, report: &report })?)?;
    } else {
        print(&mut out, &report, [&args.a, &args.b])?;
    }
    Ok(args.leniency.status(verdict))
}

fn print(out: &mut impl Write, report: &Report, paths: [&PathBuf; 2]) -> io::Result<()> {
    if report.unchecked > 0 {
        writeln!(out, "{} launches have no snapshots, so their memory was not compared", report.unchecked)?;
    }
    if let Some(first) = &report.first {
        return print_divergence(out, first);
    }
    for (path, unfinished) in paths.iter().zip(&report.unfinished) {
        if let Some(reason) = unfinished {
            writeln!(out, "the end of {path:?} was not compared: {}", printable(&reason.to_string()))?;
        }
    }
    writeln!(out, "no launch differs; launches compared: {}", report.compared)
}

fn print_divergence(out: &mut impl Write, first: &Divergence) -> io::Result<()> {
    let [a, b] = first.kernels.each_ref().map(|kernel| printable(kernel.as_deref().unwrap_or("none")));
    let elements = match first.differences.count {
        1 => "1 element".into(),
        count => format!("{count} elements"),
    };
    let what = match first.kind {
        Kind::Launch if a == b => "the other run gives it another amount of dynamic shared memory".into(),
        Kind::Launch => format!("the other run has {b}"),
        Kind::End => "it ends in another way in each run; `rewarp info` says how".into(),
        Kind::Inputs => format!("its inputs differ in {elements}"),
        Kind::Outputs if first.arguments_differ => {
            format!("its arguments differ, and its outputs in {elements}")
        }
        Kind::Outputs => format!("its inputs agree, and its outputs differ in {elements}"),
    };
    writeln!(out, "launch {}, {a}: {what}", first.launch)?;
    for example in &first.differences.elements {
        let [a, b] = &example.values;
        writeln!(out, "  {}[{}]: {a} and {b}", example.buffer, example.index)?;
    }
    Ok(())
}
