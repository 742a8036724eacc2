//! `rewarp info`: describes a trace as text, Markdown or JSON. The facts come from `rewarp_analysis::summary`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rewarp_analysis::job::name_ranks;
use rewarp_analysis::secrets::{self, Searcher};
use rewarp_analysis::summary::{End, Launch, Listed, Need, Summary};
use rewarp_schema::Trace;

use crate::text::{bytes, printable, short_name};

/// How many processes and launches are listed for people, apart from notable ones. `--json` lists all.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print JSON, with every launch
    #[arg(long)]
    json: bool,
    /// Print Markdown, to paste in a bug report, with secrets overwritten
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

struct Row {
    label: &'static str,
    text: String,
}

#[derive(Default)]
struct Rows(Vec<Row>);

impl Rows {
    fn add(&mut self, label: &'static str, text: impl ToString) {
        self.0.push(Row { label, text: text.to_string() });
    }
}

/// Adds the framework's operator that made each launch, which takes a replay. If that fails, it only warns.
fn add_operators(summary: &mut Summary, trace: &Arc<Trace>) {
    if summary.launches.listed().is_empty() {
        return;
    }
    match rewarp_checker::launch_operators(trace, summary.launches.logs()) {
        Ok(operators) => summary.launches.operators = operators,
        Err(error) => {
            eprintln!("rewarp: the launches' operators are unavailable: {}", printable(&error.to_string()))
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Arc::new(Trace::open(&args.trace)?);
    let mut summary = if args.markdown {
        let searcher = Searcher::new(&secrets::find(&trace)?);
        Summary::of(&trace, &|command| searcher.overwrite_command(command))?
    } else {
        Summary::of(&trace, &<[OsString]>::to_vec)?
    };
    let mut out = io::stdout().lock();
    if args.json {
        add_operators(&mut summary, &trace);
        let mut out = BufWriter::new(out);
        serde_json::to_writer_pretty(&mut out, &summary).map_err(io::Error::from)?;
        writeln!(out)?;
        out.flush()?;
        return Ok(ExitCode::SUCCESS);
    }
    // In an indented block, nothing that the trace says can become markup.
    let indent = if args.markdown { "    " } else { "" };
    if args.markdown {
        writeln!(out, "### rewarp trace\n\nOpen it with `rewarp replay`; that needs no GPU.\n")?;
    }
    let mut rows = Rows::default();
    describe_recording(&mut rows, &summary);
    describe_processes(&mut rows, &summary);
    describe_devices(&mut rows, &summary);
    for Row { label, text } in rows.0 {
        writeln!(out, "{indent}{label:<10} {}", printable(&text))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe_recording(rows: &mut Rows, summary: &Summary) {
    rows.add("command", &summary.command_line);
    rows.add("folder", &summary.directory);
    rows.add("outcome", &summary.outcome);
    if summary.launches.listed().iter().any(|launch| launch.needs == Some(Need::Vendor)) {
        rows.add("needs", "x86-64 Linux, and for some launches' snapshots a GPU like the recording's");
    } else {
        rows.add("needs", "x86-64 Linux; no GPU, driver or other file");
    }
    rows.add("recorder", format!("rewarp {}", summary.recorder));
    rows.add("host", format!("{} events, {} mapped files", summary.events, summary.files.len()));
    if summary.events_dropped > 0 {
        rows.add(
            "window",
            format!("begins in mid-run, after {} events that are not kept", summary.events_dropped),
        );
    }
    if summary.segments > 1 {
        rows.add("segments", summary.segments);
    }
    let size = format!(
        "{}: host events {}, device records {}, files and memory {}",
        bytes(summary.sizes.total),
        bytes(summary.sizes.host_events),
        bytes(summary.sizes.device_records),
        bytes(summary.sizes.data)
    );
    rows.add("size", size);
    if !summary.cpu_features.is_empty() {
        rows.add("cpu", summary.cpu_features.join(" "));
    }
}

fn describe_processes(rows: &mut Rows, summary: &Summary) {
    rows.add("processes", summary.processes.len());
    for (place, process) in summary.processes.iter().enumerate() {
        if place < LISTED || process.used_runtime {
            let outcome = process.outcome.as_deref().unwrap_or("still running");
            rows.add("", format!("{}: {} ({outcome})", process.pid, process.command));
        }
    }
}

fn describe_devices(rows: &mut Rows, summary: &Summary) {
    for device in &summary.devices {
        let kind = format!("{}, {} back end", device.runtime, device.backend);
        let ranks =
            if device.ranks.is_empty() { String::new() } else { format!(", {}", name_ranks(&device.ranks)) };
        rows.add("device", format!("{} ({kind}) in process {}{ranks}", device.name, device.pid));
    }
    for call in &summary.errors {
        rows.add("error", format!("{} from {}, {}x", call.error, call.function, call.count));
    }
    let launches = summary.launches.listed();
    rows.add("launches", launches.len());
    for (place, listed) in launches.iter().enumerate() {
        if (place < LISTED || listed.is_remarkable)
            && let Some(launch) = summary.launches.describe(listed)
        {
            rows.add("", describe_launch(&launch));
        }
    }
    if launches.len() > LISTED {
        rows.add("", "... --json lists them all");
    }
    describe_snapshots(rows, launches);
}

fn describe_snapshots(rows: &mut Rows, launches: &[Listed]) {
    if launches.iter().all(|launch| launch.is_stored) {
        return;
    }
    let mut label = "snapshots";
    let runs = launches.chunk_by(|a, b| a.is_stored == b.is_stored && a.needs == b.needs);
    for (place, run) in runs.enumerate() {
        if place == LISTED {
            return rows.add("", "... --json tells of each launch");
        }
        let which = match run {
            [first, .., last] => format!("{}-{}", first.index, last.index),
            _ => run[0].index.to_string(),
        };
        let state = match run[0].needs {
            _ if run[0].is_stored => "stored",
            Some(Need::Any) => "recomputed on demand, on any machine",
            Some(Need::Vendor) => {
                "recomputed on demand, on a GPU like the recording's; `pack --launch` stores them"
            }
            None => "left out",
        };
        rows.add(std::mem::take(&mut label), format!("{which}: {state}"));
    }
}

fn describe_launch(launch: &Launch) -> String {
    let size = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
    let line = format!(
        "{}: {}<<<{}, {}>>>",
        launch.index,
        short_name(&launch.kernel),
        size(launch.grid),
        size(launch.block)
    );
    match launch.end {
        End::Finished => line,
        End::Faulted => format!("{line} faulted: {}", launch.fault.as_deref().unwrap_or_default()),
        End::Interrupted => format!("{line} interrupted"),
        End::Unknown => format!("{line} has no known end: {}", launch.fault.as_deref().unwrap_or_default()),
    }
}
