//! `rewarp pack`: makes a trace ready to share, and lists what it reveals.
//!
//! It cuts the range that was asked for, overwrites secrets, adds sources and compresses. Those steps are in
//! `rewarp_analysis`, and this file orders them and tells the user of each.

mod range;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rewarp_analysis::pack::{self, Additions};
use rewarp_analysis::secrets::{self, Overwritten, Searcher, Secret, Source};
use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_schema::{EventIndex, LaunchIndex, StoredFile, Trace};

use self::range::RangeOptions;
use crate::device::Recomputing;
use crate::output::Target;
use crate::text::{bytes, printable};
use crate::{input, progress};

const GITHUB_ATTACHMENT_LIMIT: u64 = 25_000_000;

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

/// In order, so that each is recomputed from the one before.
fn find_launches<'a>(
    logs: &'a [DeviceLog],
    ranges: &[RangeInclusive<u64>],
) -> Result<Vec<(&'a DeviceLog, &'a LaunchRecord)>> {
    let mut launches = BTreeMap::new();
    for index in ranges.iter().cloned().flatten().map(LaunchIndex) {
        let (log, launch) = DeviceLog::find_launch(logs, index).ok_or(LogError::NoLaunch(index))?;
        ensure!(launch.snapshots, "launch {index} cannot be stored: {}", LaunchRecord::NO_SNAPSHOTS);
        launches.insert(index, (log, launch));
    }
    Ok(launches.into_values().collect())
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let original = input::open(&args.trace)?;
    let logs = if args.launch.is_empty() { Vec::new() } else { DeviceLog::open_all(&original)? };
    let launches = find_launches(&logs, &args.launch)?;
    let range = args.range.events(&original)?;
    let secrets = secrets::find(&original)?;
    let (trace, attached) = args.target.write(|file| {
        let unwanted = if args.keep_secrets { &[] } else { &secrets[..] };
        let mut trace = without_secrets(&original, unwanted)?;
        let mut additions =
            pack::gather(&trace, rewarp_replayer::python_files_at_opening(&trace)?, args.system)?;
        // Keyframes may hold parts of secrets, which no search finds. A cut has only one, which replay makes.
        if range.is_some() || !unwanted.is_empty() && !trace.segments().is_empty() {
            let events = range.unwrap_or(EventIndex(0)..EventIndex(u64::MAX));
            trace = range::cut_to(&trace, events, &args.target.scratch_folder()?)?;
        }
        warn_of_sources(&additions);
        let searcher = Searcher::new(unwanted);
        for contents in additions.files.values_mut() {
            searcher.overwrite(contents);
        }
        let mut attached = paths(&trace.attachments()?);
        attached.extend(additions.files.keys().map(|path| path.display().to_string()));
        let bar = progress::bar("compressing", trace.raw_bytes());
        pack::write(&trace, additions, &launches, &searcher, file, |bytes| bar.inc(bytes))?;
        Ok((trace, attached))
    })?;

    let path = args.target.path()?;
    if !path.is_file() {
        // The trace went into a pipe, which may be standard output.
        let mut out = io::stderr().lock();
        writeln!(out, "Whoever gets the trace can read all that the program read, and:")?;
        list_contents(&mut out, &trace, attached)?;
        list_secrets(&mut out, &secrets, args.keep_secrets)?;
        return Ok(ExitCode::SUCCESS);
    }
    let packed = Trace::open(&path)?;
    if rewarp_host::is_own_trace(original.file_metadata()) {
        rewarp_host::remember_own_trace(&path);
    }
    let size = bytes(packed.sizes().total);
    let mut out = io::stdout().lock();
    writeln!(out, "The trace takes {size}. Whoever gets it can read all that the program read, and:")?;
    list_contents(&mut out, &trace, attached)?;
    list_secrets(&mut out, &secrets, args.keep_secrets)?;
    if packed.sizes().total > GITHUB_ATTACHMENT_LIMIT {
        warn_of_size(&packed)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn list_contents(out: &mut impl Write, trace: &Arc<Trace>, attached: BTreeSet<String>) -> Result<()> {
    list(out, "sources and debug info", attached)?;
    list(out, "programs and libraries", paths(&trace.files()?))?;
    if trace.opening().is_some() {
        writeln!(out, "all that the program had in memory where the trace begins")?;
    }
    let partial = trace.partial_files()?;
    if !partial.is_empty() {
        let paths = partial.iter().map(|(file, _)| file.path.display().to_string()).collect();
        list(out, "the pages that it touched of these large files", paths)?;
    }
    Ok(list_opened_files(out, trace)?)
}

fn without_secrets(trace: &Arc<Trace>, secrets: &[Secret]) -> Result<Arc<Trace>> {
    match secrets::overwrite(trace, secrets)? {
        Overwritten::Done { trace, cover } => {
            if cover.keeps_punctuation {
                eprintln!(
                    "rewarp: secrets keep their punctuation, such as `-`, since the run depends on that"
                );
            }
            Ok(trace)
        }
        Overwritten::Needed(needed) => bail!(
            "no file was written, since the run depends on what looks like a secret: {}. Record again {}, \
             or pack with --keep-secrets",
            secrets::names(&needed),
            how_to_record_without(&needed)
        ),
        Overwritten::BeginsInMidRun => bail!(
            "no file was written: the trace begins in mid-run, so its memory may hold {} in any form. \
             Record again {}, or pack with --keep-secrets",
            secrets::names(secrets),
            how_to_record_without(secrets)
        ),
        Overwritten::Unproven(error) => bail!(
            "no file was written: only a replay can show that the run does without {}, and {error}. \
             Record again {}, or pack with --keep-secrets",
            secrets::names(secrets),
            how_to_record_without(secrets)
        ),
    }
}

fn how_to_record_without(secrets: &[Secret]) -> String {
    let variables = secrets.iter().filter(|secret| secret.source == Source::Variable);
    let names: Vec<&str> = variables.map(|secret| secret.label.as_str()).collect();
    if names.is_empty() {
        "without it or with a made-up value".into()
    } else {
        format!("with `--unset {}` or with made-up values", names.join(","))
    }
}

fn warn_of_sources(additions: &Additions) {
    for source in &additions.changed {
        eprintln!("rewarp: {source:?} has changed since the recording, so its lines may not match");
    }
    for (source, error) in &additions.unreadable {
        eprintln!("rewarp: left out {source:?}: {error}");
    }
}

fn paths(files: &[StoredFile]) -> BTreeSet<String> {
    files.iter().map(|file| file.path.display().to_string()).collect()
}

fn list(out: &mut impl Write, heading: &str, items: BTreeSet<String>) -> io::Result<()> {
    if items.is_empty() {
        return writeln!(out, "{heading}: none");
    }
    writeln!(out, "{heading}:")?;
    for item in items {
        writeln!(out, "  {}", printable(&item))?;
    }
    Ok(())
}

fn list_opened_files(out: &mut impl Write, trace: &Arc<Trace>) -> io::Result<()> {
    const HEADING: &str = "files that the program opened";
    if trace.event_count() == 0 {
        return list(out, HEADING, BTreeSet::new());
    }
    match rewarp_host::replay::files_opened(trace.clone()) {
        Ok(opened) => list(out, HEADING, opened.iter().map(|path| path.display().to_string()).collect()),
        Err(error) => writeln!(out, "{HEADING}: unknown, since {}", printable(&error.to_string())),
    }
}

fn list_secrets(out: &mut impl Write, secrets: &[Secret], are_kept: bool) -> io::Result<()> {
    if are_kept {
        return list(out, "these secrets, which were kept", secrets.iter().map(Secret::to_string).collect());
    }
    let describe = |secret: &Secret| {
        if secret.is_plain() {
            format!("{secret}, only after its name, since the value could be any other word or number")
        } else {
            secret.to_string()
        }
    };
    let heading = "Secrets that were overwritten, with no change to the run";
    list(out, heading, secrets.iter().map(describe).collect())
}

fn warn_of_size(packed: &Trace) -> Result<()> {
    let sizes = packed.sizes();
    let mut files = packed.files()?;
    files.sort_by_key(|file| Reverse(file.contents.len()));
    let describe = |file: &StoredFile| format!("{:?} {}", file.path, bytes(file.contents.len()));
    let largest: Vec<String> = files.iter().take(3).map(describe).collect();
    eprintln!(
        "rewarp: this is over GitHub's 25 MB limit for attachments. Host events take {}, device records {}, \
         and files and memory {}; before compression the largest files are {}. `rewarp extract` keeps one \
         launch alone",
        bytes(sizes.host_events),
        bytes(sizes.device_records),
        bytes(sizes.chunks),
        largest.join(", ")
    );
    Ok(())
}
