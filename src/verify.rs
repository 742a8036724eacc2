//! `rewarp verify`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rewarp_analysis::{DeviceLog, Fidelity, LaunchRecord, NoCode};
use rewarp_host::replay::{Machine, Options};
use rewarp_schema::Trace;
use serde::Serialize;

use crate::text::printable;
use crate::{progress, status};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    complete: bool,
    /// `exact`, `differs`, or `absent` in an extracted launch.
    host: &'static str,
    host_detail: Option<String>,
    launches: Vec<Launch>,
}

#[derive(Serialize)]
struct Launch {
    index: u64,
    kernel: String,
    fidelity: &'static str,
    detail: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Arc::new(Trace::open(&args.trace)?);
    trace.check_integrity()?;
    let (host, host_detail) = replay_host(&trace)?;
    let mut launches = Vec::new();
    for log in DeviceLog::open_all(&trace)? {
        launches.extend(re_execute(&log)?);
    }
    launches.sort_by_key(|launch| launch.index);
    let report = Report { complete: trace.outcome().is_some(), host, host_detail, launches };
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        print(&report)?;
    }
    Ok(status::of_findings(host == "differs" || report.launches.iter().any(|it| it.fidelity == "differs")))
}

fn replay_host(trace: &Arc<Trace>) -> Result<(&'static str, Option<String>)> {
    if trace.event_count() == 0 {
        return Ok(("absent", None));
    }
    match Machine::start(trace.clone(), Options::default()).and_then(|it| it.finish(&mut |_, _| {})) {
        Ok(_) => Ok(("exact", None)),
        Err(error @ rewarp_host::Error::Diverged { .. }) => Ok(("differs", Some(error.to_string()))),
        Err(error) => Err(error.into()),
    }
}

fn re_execute(log: &DeviceLog) -> Result<Vec<Launch>> {
    let bar = progress::bar("re-executing launches", log.launches().len() as u64);
    let mut last = None::<(&LaunchRecord, Fidelity)>;
    let launches = bar.wrap_iter(log.launches().iter()).map(|launch| {
        let fidelity = match log.code(launch.module) {
            _ if let Some((_, same)) = last.take().filter(|(earlier, _)| log.repeats(earlier, launch)) => {
                same
            }
            Ok(module) => log.verify(launch.index, module)?,
            Err(NoCode::Damaged(error)) => anyhow::bail!("{error}"),
            Err(reason) => Fidelity::BoundaryOnly(reason.to_string()),
        };
        let (kernel, detail) = (launch.name.clone(), fidelity.detail().map(String::from));
        let fidelity = last.insert((launch, fidelity)).1.name();
        Ok(Launch { index: launch.index.0, kernel, fidelity, detail })
    });
    launches.collect()
}

fn print(report: &Report) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let detail = |detail: &Option<String>| {
        detail.as_deref().map(|it| format!(": {}", printable(it))).unwrap_or_default()
    };
    writeln!(
        out,
        "file: {}",
        if report.complete { "intact" } else { "intact but incomplete: it was cut short" }
    )?;
    writeln!(out, "host: {}{}", report.host, detail(&report.host_detail))?;
    for run in report
        .launches
        .chunk_by(|a, b| (&a.kernel, a.fidelity, &a.detail) == (&b.kernel, b.fidelity, &b.detail))
    {
        let (first, last) = (&run[0], run[run.len() - 1].index);
        let which = if run.len() == 1 {
            format!("launch {last}")
        } else {
            format!("launches {}-{last}", first.index)
        };
        writeln!(out, "{which} ({}): {}{}", printable(&first.kernel), first.fidelity, detail(&first.detail))?;
    }
    Ok(())
}
