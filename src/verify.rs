//! `rewarp verify`: checks the file, replays the host and re-executes every launch, and prints how each compares with
//! the recording.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rewarp_analysis::Unfinished;
use rewarp_analysis::verify::{Launch, Report, verify};
use rewarp_schema::Trace;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::device::Recomputing;
use crate::progress;
use crate::status::{Leniency, Verdict};
use crate::text::{printable, short_name};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    leniency: Leniency,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let trace = Arc::new(Trace::open(&args.trace)?);
    let bar = progress::bar("re-executing launches", 0);
    let report = verify(&trace, &mut |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    drop(bar);
    let verdict = Verdict::of(report.differs(), report.has_gaps());
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer_pretty(&mut out, &Json::of(&report, verdict)).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        print(&mut out, &report)?;
    }
    out.flush()?;
    Ok(args.leniency.status(verdict))
}

#[derive(Serialize)]
struct Json<'a> {
    verdict: Verdict,
    complete: bool,
    unfinished: &'a Option<Unfinished>,
    host: &'a str,
    host_detail: Option<&'a str>,
    #[serde(serialize_with = "serialize_launches")]
    launches: &'a [Launch],
}

impl<'a> Json<'a> {
    fn of(report: &'a Report, verdict: Verdict) -> Self {
        Self {
            verdict,
            complete: report.unfinished != Some(Unfinished::CutShort),
            unfinished: &report.unfinished,
            host: report.host.name(),
            host_detail: report.host.detail(),
            launches: &report.launches,
        }
    }
}

/// Makes the JSON of one launch at a time, since there may be millions.
fn serialize_launches<S: Serializer>(launches: &[Launch], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(launches.iter().map(|launch| {
        json!({
            "index": launch.index.0,
            "kernel": &*launch.kernel,
            "fidelity": launch.fidelity.name(),
            "detail": launch.fidelity.detail(),
        })
    }))
}

fn print(out: &mut impl Write, report: &Report) -> io::Result<()> {
    match &report.unfinished {
        None => writeln!(out, "file: intact")?,
        Some(reason) => writeln!(out, "file: intact but incomplete: {}", printable(&reason.to_string()))?,
    }
    match report.host.detail() {
        None => writeln!(out, "host: {}", report.host.name())?,
        Some(detail) => writeln!(out, "host: {}: {}", report.host.name(), printable(detail))?,
    }
    for alike in report.launches.chunk_by(|a, b| a.kernel == b.kernel && a.fidelity == b.fidelity) {
        let first = &alike[0];
        let which = match alike {
            [_, .., last] => format!("launches {}-{}", first.index, last.index),
            _ => format!("launch {}", first.index),
        };
        writeln!(out, "{which} ({}): {}", short_name(&first.kernel), printable(&first.fidelity.to_string()))?;
    }
    Ok(())
}
