//! `rewarp pack`: makes a trace ready to share, and lists what it reveals.

mod range;
mod report;

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use rewarp_analysis::pack::{self, Request};
use rewarp_schema::Trace;

use self::range::RangeOptions;
use crate::device::Recomputing;
use crate::output::Target;
use crate::text::bytes;
use crate::{input, progress};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Also add the sources and debug info of system libraries and toolkits
    #[arg(long)]
    system: bool,
    /// Keep the values of variables and arguments that look like secrets
    #[arg(long)]
    keep_secrets: bool,
    /// Store these launches' snapshots, so that they open anywhere at once
    #[arg(long, value_name = "N[-M],...", value_delimiter = ',', value_parser = launch_range)]
    launch: Vec<RangeInclusive<u64>>,
    #[command(flatten)]
    range: RangeOptions,
    #[command(flatten)]
    recomputing: Recomputing,
}

fn launch_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give launches as `rewarp info` numbers them, such as `7` or `7-12`"),
    }
}

fn is_stdout(path: &Path) -> bool {
    Path::new("/dev/stdout").canonicalize().is_ok_and(|stdout| stdout == path)
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let original = input::open(&args.trace)?;
    let events = args.range.events(&original)?;
    let path = args.target.path()?;
    // `/dev/stdout` may lead to a file, and no longer does once that has been replaced.
    let path = path.canonicalize().unwrap_or(path);
    let is_stdout = is_stdout(&path);
    let packing = args.target.write(|file| {
        let request = Request {
            launches: args.launch,
            events,
            keeps_secrets: args.keep_secrets,
            with_system: args.system,
            sources: rewarp_replayer::python_files_at_opening(&original)?,
            scratch_folder: args.target.scratch_folder()?,
        };
        let packing = pack::prepare(&original, request)?;
        report::warn(&packing);
        let bar = progress::bar("compressing", packing.trace.raw_bytes());
        packing.write(file, |bytes| bar.inc(bytes))?;
        Ok(packing)
    })?;

    if is_stdout || !path.is_file() {
        let mut out = io::stderr().lock();
        writeln!(out, "Whoever gets the trace can read all that the program read, and:")?;
        report::list_contents(&mut out, &packing, args.keep_secrets)?;
        return Ok(ExitCode::SUCCESS);
    }
    let packed = Trace::open(&path)?;
    if rewarp_host::is_own_trace(original.file_metadata()) {
        rewarp_host::remember_own_trace(&path);
    }
    let size = bytes(packed.sizes().total);
    let mut out = io::stdout().lock();
    writeln!(out, "The trace takes {size}. Whoever gets it can read all that the program read, and:")?;
    report::list_contents(&mut out, &packing, args.keep_secrets)?;
    report::warn_of_size(&packed)?;
    Ok(ExitCode::SUCCESS)
}
