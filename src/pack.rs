//! `rewarp pack`

mod reveals;
pub mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rewarp_analysis::DeviceLog;
use rewarp_schema::{StoredFile, Trace, TraceWriter};
use rewarp_symbols::{debug_file, is_toolkit_file, read_regular};

use crate::output::Target;
use crate::progress;
use crate::text::{bytes, printable};

const GITHUB_ATTACHMENT_LIMIT: u64 = 25_000_000;
const SOURCE_LIMIT: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Also add the sources and debug info of system libraries and toolkits
    #[arg(long)]
    system: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = crate::input::open(&args.trace)?;
    let additions = gather(&trace, args.system)?;
    let reveals = reveals::of(&trace)?;
    args.target.write(|file| {
        let (mut writer, bar) = (
            TraceWriter::dense(file, trace.header(), trace.raw_bytes())?,
            progress::bar("compressing", trace.raw_bytes()),
        );
        writer.copy_from(&trace, |bytes| bar.inc(bytes))?;
        for (path, bytes) in additions {
            let contents = writer.store(&bytes)?;
            writer.attachment(&StoredFile { path, contents })?;
        }
        Ok(match trace.outcome() {
            Some(outcome) => writer.finish(outcome),
            None => writer.flush(),
        }?)
    })?;
    report(&Trace::open(&args.target.path()?)?, &reveals)?;
    Ok(ExitCode::SUCCESS)
}

/// The files to add, by the paths under which the debugger will look for them.
fn gather(trace: &Arc<Trace>, system: bool) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let (mut additions, mut named) = (BTreeMap::new(), BTreeSet::new());
    let present: BTreeSet<_> = trace.attachments()?.into_iter().map(|file| file.path).collect();
    let wanted = |path: &PathBuf| (system || !is_toolkit_file(path)) && !present.contains(path);
    for file in trace.files()?.into_iter().filter(|file| wanted(&file.path)) {
        let elf = trace.read_blob(&file.contents)?;
        let debug = debug_file(&file.path, &elf, read_regular).filter(|(path, _)| !present.contains(path));
        named.extend(sources::of_elf(debug.as_ref().map_or(&elf, |(_, bytes)| bytes)));
        additions.extend(debug);
    }
    for log in DeviceLog::open_all(trace)? {
        named.extend(log.modules().iter().flat_map(|module| sources::of_module(&log, module.id)));
    }
    for path in named.into_iter().filter(wanted) {
        let source = trace.header().directory.join(&path);
        let Some(file) = source.metadata().ok().filter(|it| it.is_file() && it.len() <= SOURCE_LIMIT) else {
            continue;
        };
        if trace.header().started > 0 && file.mtime() > trace.header().started as i64 {
            eprintln!("rewarp: {source:?} has changed since the recording, so its lines may not match");
        }
        match std::fs::read(&source) {
            Ok(bytes) => _ = additions.insert(path, bytes),
            Err(error) => eprintln!("rewarp: left out {source:?}: {error}"),
        }
    }
    Ok(additions)
}

fn report(packed: &Trace, reveals: &reveals::Reveals) -> Result<()> {
    let (mut out, sizes, mut files) = (io::stdout().lock(), packed.sizes(), packed.files()?);
    let paths = |files: &[StoredFile]| {
        files.iter().map(|file| file.path.display().to_string()).collect::<BTreeSet<_>>()
    };
    writeln!(
        out,
        "The trace takes {}. Whoever gets it can read all that the program read, and:",
        bytes(sizes.total)
    )?;
    for (heading, items) in [
        ("sources and debug info", &paths(&packed.attachments()?)),
        ("programs and libraries", &paths(&files)),
        ("files that the program opened", &reveals.opened),
        (
            "environment variables that look like secrets (`record --unset NAME` leaves one out)",
            &reveals.secrets,
        ),
    ] {
        writeln!(out, "{heading}:{}", if items.is_empty() { " none" } else { "" })?;
        items.iter().try_for_each(|item| writeln!(out, "  {}", printable(item)))?;
    }
    if sizes.total > GITHUB_ATTACHMENT_LIMIT {
        files.sort_by_key(|file| std::cmp::Reverse(file.contents.len()));
        let largest: Vec<_> =
            files.iter().take(3).map(|it| format!("{:?} {}", it.path, bytes(it.contents.len()))).collect();
        eprintln!(
            "rewarp: this is over GitHub's 25 MB limit for attachments. Host events take {}, device records {}, and files and \
             memory {}; before compression the largest files are {}. `rewarp extract` keeps one launch alone",
            bytes(sizes.host_events),
            bytes(sizes.device_records),
            bytes(sizes.chunks),
            largest.join(", ")
        );
    }
    Ok(())
}
