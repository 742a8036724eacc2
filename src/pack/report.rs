//! What `rewarp pack` tells of the trace that it has made.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use rewarp_analysis::pack::Packing;
use rewarp_analysis::secrets::Secret;
use rewarp_schema::{StoredFile, Trace};

use crate::text::{bytes, printable};

const GITHUB_ATTACHMENT_LIMIT: u64 = 25_000_000;

pub fn warn(packing: &Packing) {
    if packing.cover.keeps_punctuation {
        eprintln!("rewarp: secrets keep their punctuation, such as `-`, since the run depends on that");
    }
    for source in &packing.additions.changed {
        eprintln!("rewarp: {source:?} has changed since the recording, so its lines may not match");
    }
    for (source, error) in &packing.additions.unreadable {
        eprintln!("rewarp: left out {source:?}: {error}");
    }
}

pub fn list_contents(out: &mut impl Write, packing: &Packing, keeps_secrets: bool) -> Result<()> {
    const OPENED: &str = "files that the program opened";
    let trace = &packing.trace;
    let mut attached = paths(&trace.attachments()?);
    attached.extend(packing.additions.files.keys().map(|path| path.display().to_string()));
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
    match &packing.opened {
        Ok(opened) => list(out, OPENED, opened.iter().map(|path| path.display().to_string()).collect())?,
        Err(error) => writeln!(out, "{OPENED}: unknown, since {}", printable(&error.to_string()))?,
    }
    Ok(list_secrets(out, &packing.secrets, keeps_secrets)?)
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

pub fn warn_of_size(packed: &Trace) -> Result<()> {
    let sizes = packed.sizes();
    if sizes.total <= GITHUB_ATTACHMENT_LIMIT {
        return Ok(());
    }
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
