//! `rewarp diff`

mod element;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use element::Element;
use rewarp_analysis::{DeviceLog, Divergence, DivergenceKind, first_divergence};
use serde::Serialize;

use crate::status;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    a: PathBuf,
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read memory as this type [default: f32, or i32 where the values look like small integers]
    #[arg(long = "type", value_enum, value_name = "TYPE")]
    element: Option<Element>,
    /// Let floats differ by this much: relatively above 1, and absolutely below
    #[arg(long)]
    tolerance: Option<f64>,
}

#[derive(Serialize)]
struct Report {
    first: Option<First>,
    /// Launches whose memory could not be compared, for lack of snapshots.
    unchecked: u64,
}

#[derive(Serialize)]
struct First {
    launch: u64,
    kind: &'static str,
    kernels: [Option<String>; 2],
    arguments_differ: bool,
    count: u64,
    elements: Vec<Example>,
}

#[derive(Serialize)]
struct Example {
    buffer: String,
    offset: u64,
    index: u64,
    values: [String; 2],
}

pub fn run(args: Args) -> Result<ExitCode> {
    let open = |path| -> Result<_> { Ok(DeviceLog::open_all(&crate::input::open(path)?)?) };
    let (runs, type_of) = ([open(&args.a)?, open(&args.b)?], |values: [&[u8]; 2]| {
        args.element.unwrap_or_else(|| Element::guess(values))
    });
    let agree =
        |a: &[u8], b: &[u8]| args.tolerance.is_some_and(|tolerance| type_of([a, b]).agree([a, b], tolerance));
    let (first, unchecked) =
        first_divergence([&runs[0], &runs[1]], args.element.map_or(4, Element::bytes), &agree)?;
    let report = Report { first: first.map(|first| describe(first, type_of)), unchecked };
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        print(&report)?;
    }
    Ok(status::of_findings(report.first.is_some()))
}

fn describe(divergence: Divergence, type_of: impl Fn([&[u8]; 2]) -> Element) -> First {
    let Divergence { index, kind, launches, count, examples } = divergence;
    let elements = examples.into_iter().map(|(allocation, offset, [a, b])| {
        let element = type_of([&a, &b]);
        Example {
            buffer: allocation.start.to_string(),
            offset,
            index: offset / a.len() as u64,
            values: [a, b].map(|it| element.show(&it)),
        }
    });
    First {
        launch: index.0,
        kind: match kind {
            DivergenceKind::Launch => "launch",
            DivergenceKind::Inputs => "inputs",
            DivergenceKind::Outputs => "outputs",
            DivergenceKind::End => "end",
        },
        arguments_differ: matches!(&launches, [Some(a), Some(b)] if a.launch.arguments != b.launch.arguments),
        kernels: launches
            .map(|it| it.map(|it| format!("{}<<<{}, {}>>>", it.name, it.launch.grid, it.launch.block))),
        count,
        elements: elements.collect(),
    }
}

fn print(report: &Report) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if report.unchecked > 0 {
        writeln!(out, "{} launches have no snapshots, so their memory was not compared", report.unchecked)?;
    }
    let Some(first) = &report.first else { return writeln!(out, "no launch differs") };
    let [a, b] = first.kernels.each_ref().map(|it| printable(it.as_deref().unwrap_or("none")));
    let elements = format!("{} element{}", first.count, if first.count == 1 { "" } else { "s" });
    let what = match first.kind {
        "launch" => format!("the other run has {b}"),
        "end" => "it finishes in only one run".into(),
        "inputs" => format!("its inputs differ in {elements}"),
        _ if first.arguments_differ => {
            format!("its arguments differ, and its outputs in {elements}")
        }
        _ => format!("its inputs agree, and its outputs differ in {elements}"),
    };
    writeln!(out, "launch {}, {a}: {what}", first.launch)?;
    first.elements.iter().try_for_each(|it| {
        writeln!(out, "  {}[{}]: {} and {}", it.buffer, it.index, it.values[0], it.values[1])
    })
}
