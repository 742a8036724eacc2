//! `rewarp info`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

mod summary;

use crate::text::{bytes, printable};
use summary::{Launch, Summary};

/// The processes and launches that are listed for people. `--json` lists all.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print JSON, with every launch
    #[arg(long)]
    json: bool,
    /// Print Markdown, to paste in a bug report
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let summary = Summary::of(&args.trace)?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    // In an indented block, nothing that the trace says can become markup.
    let indent = if args.markdown { "    " } else { "" };
    if args.markdown {
        writeln!(out, "### rewarp trace\n\nOpen it with `rewarp replay`; that needs no GPU.\n")?;
    }
    for (label, value) in rows(&summary) {
        writeln!(out, "{indent}{label:<10} {}", printable(&value))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn rows(summary: &Summary) -> Vec<(&'static str, String)> {
    let Summary { sizes, launches, .. } = summary;
    let mut rows = vec![
        ("command", summary.command_line.clone()),
        ("folder", summary.directory.clone()),
        ("outcome", summary.outcome.clone()),
        ("needs", "x86-64 Linux; no GPU, driver or other file".into()),
        ("recorder", format!("rewarp {}", summary.recorder)),
        ("host", format!("{} events, {} mapped files", summary.events, summary.files.len())),
        (
            "size",
            format!(
                "{}: host events {}, device records {}, files and memory {}",
                bytes(sizes.total),
                bytes(sizes.host_events),
                bytes(sizes.device_records),
                bytes(sizes.data)
            ),
        ),
    ];
    if !summary.cpu_features.is_empty() {
        rows.push(("cpu", summary.cpu_features.join(" ")));
    }
    rows.push(("processes", summary.processes.len().to_string()));
    let shown = summary.processes.iter().enumerate().filter(|(place, it)| *place < LISTED || it.used_runtime);
    rows.extend(shown.map(|(_, it)| {
        ("", format!("{}: {} ({})", it.pid, it.command, it.outcome.as_deref().unwrap_or("still running")))
    }));
    rows.extend(summary.devices.iter().map(|it| {
        ("device", format!("{} ({}, {} back end) in process {}", it.name, it.runtime, it.backend, it.pid))
    }));
    rows.extend(
        summary
            .errors
            .iter()
            .map(|it| ("error", format!("{} from {}, {}x", it.error, it.function, it.count))),
    );
    rows.push(("launches", launches.len().to_string()));
    let listed = |&(place, launch): &(usize, &Launch)| place < LISTED || launch.end != "finished";
    rows.extend(launches.iter().enumerate().filter(listed).map(|(_, launch)| ("", describe(launch))));
    if launches.len() > LISTED {
        rows.push(("", "... --json lists them all".into()));
    }
    rows
}

fn describe(launch: &Launch) -> String {
    let size = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
    let line =
        format!("{}: {}<<<{}, {}>>>", launch.index, launch.kernel, size(launch.grid), size(launch.block));
    match (launch.end, &launch.fault) {
        (_, Some(fault)) => format!("{line} faulted: {fault}"),
        ("finished", None) => line,
        (end, None) => format!("{line} {end}"),
    }
}
