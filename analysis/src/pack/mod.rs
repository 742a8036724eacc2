//! `rewarp pack`: makes a trace ready for another machine.
//!
//! [`prepare`] overwrites the secrets, gathers the sources, and cuts the range that was asked for. [`Packing::write`]
//! then writes all that, and compresses it harder.

mod additions;
mod error;
pub(crate) mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use additions::Additions;
pub use error::Error;
use rewarp_host::replay::Calls;
use rewarp_schema::{EventIndex, LaunchIndex, StoredFile, Trace, TraceWriter};

use crate::cut::cut;
use crate::secrets::{self, Cleaned, Cover, Overwritten, Searcher, Secret};
use crate::store::add_snapshots;
use crate::{DeviceLog, LaunchRecord, LogError};

pub struct Request {
    /// The launches whose snapshots are to be stored.
    pub launches: Vec<RangeInclusive<u64>>,
    /// The events to keep, or `None` for all.
    pub events: Option<Range<EventIndex>>,
    pub keeps_secrets: bool,
    /// Whether the files of the system and of toolkits are added too.
    pub with_system: bool,
    /// Further sources that the caller knows of.
    pub sources: BTreeSet<PathBuf>,
    /// Where a scratch file holds the shortened trace, if a range has to be cut.
    pub scratch_folder: PathBuf,
}

/// All that goes into the packed trace.
pub struct Packing {
    pub trace: Arc<Trace>,
    pub additions: Additions,
    /// The secrets that were found. They are overwritten, unless the request keeps them.
    pub secrets: Vec<Secret>,
    pub cover: Cover,
    /// The files that the program opened, or why they are not known.
    pub opened: Result<BTreeSet<PathBuf>, rewarp_host::Error>,
    searcher: Searcher,
    /// The device logs of the original trace, if launches are to be stored.
    logs: Vec<DeviceLog>,
    launches: Vec<RangeInclusive<u64>>,
}

pub fn prepare(original: &Arc<Trace>, request: Request) -> Result<Packing, Error> {
    let logs = if request.launches.is_empty() { Vec::new() } else { DeviceLog::open_all(original)? };
    // A wrong number is refused before the long work.
    find_launches(&logs, &request.launches)?;
    let secrets = secrets::find(original)?;
    let unwanted = if request.keeps_secrets { &[] } else { &secrets[..] };
    let Cleaned { mut trace, cover, opened } = without_secrets(original, unwanted)?;
    let mut opened = match opened {
        Some(opened) => Ok(opened),
        None => files_opened(&trace),
    };

    let mut sources = request.sources;
    match &opened {
        Ok(opened) => sources.extend(sources::of_python(&trace, opened)?),
        Err(error) => tracing::warn!("Python's sources are left out: {error}"),
    }
    let mut additions = additions::gather(&trace, sources, request.with_system)?;
    let searcher = Searcher::new(unwanted);
    for contents in additions.files.values_mut() {
        searcher.overwrite(contents);
    }

    if let Some(events) = request.events {
        trace = cut_into(&request.scratch_folder, &trace, events)?;
        opened = files_opened(&trace);
    } else if !unwanted.is_empty() && !trace.segments().is_empty() {
        // Keyframes may hold parts of secrets, which no search finds. A cut has only one, which replay makes.
        trace = cut_into(&request.scratch_folder, &trace, EventIndex(0)..EventIndex(u64::MAX))?;
    }
    Ok(Packing { trace, additions, secrets, cover, opened, searcher, logs, launches: request.launches })
}

impl Packing {
    /// Writes the packed trace. `progress` is told of each run of [`Trace::raw_bytes`] that is done.
    pub fn write(&self, file: File, progress: impl FnMut(u64)) -> Result<(), Error> {
        let mut writer = TraceWriter::dense(file, self.trace.header(), self.trace.raw_bytes())?;
        writer.copy_from(&self.trace, progress)?;
        for (path, bytes) in &self.additions.files {
            let contents = writer.store(bytes)?;
            writer.attachment(&StoredFile { path: path.clone(), contents })?;
        }
        for (log, launch) in find_launches(&self.logs, &self.launches)? {
            if !launch.is_stored {
                add_snapshots(log, launch, launch.ending(), &self.searcher, &mut writer)?;
            }
        }
        match self.trace.outcome() {
            Some(outcome) => Ok(writer.finish(outcome)?),
            None => Ok(writer.flush()?),
        }
    }
}

/// Finds the launches with these numbers. They are sorted, so that each can be recomputed from the one before.
fn find_launches<'a>(
    logs: &'a [DeviceLog],
    ranges: &[RangeInclusive<u64>],
) -> Result<Vec<(&'a DeviceLog, &'a LaunchRecord)>, Error> {
    let mut launches = BTreeMap::new();
    for index in ranges.iter().cloned().flatten().map(LaunchIndex) {
        let (log, launch) = DeviceLog::find_launch(logs, index).ok_or(LogError::NoLaunch(index))?;
        if !launch.snapshots {
            return Err(Error::NoSnapshots(index));
        }
        launches.insert(index, (log, launch));
    }
    Ok(launches.into_values().collect())
}

fn without_secrets(trace: &Arc<Trace>, secrets: &[Secret]) -> Result<Cleaned, Error> {
    match secrets::overwrite(trace, secrets)? {
        Overwritten::Done(cleaned) => Ok(cleaned),
        Overwritten::Needed(needed) => Err(Error::needed(&needed)),
        Overwritten::BeginsInMidRun => Err(Error::in_mid_run(secrets)),
        Overwritten::Unproven(error) => Err(Error::unproven(secrets, &error)),
    }
}

fn files_opened(trace: &Arc<Trace>) -> Result<BTreeSet<PathBuf>, rewarp_host::Error> {
    if trace.event_count() == 0 {
        return Ok(BTreeSet::new());
    }
    Calls::start(trace.clone())?.files_opened()
}

fn cut_into(folder: &Path, trace: &Arc<Trace>, events: Range<EventIndex>) -> Result<Arc<Trace>, Error> {
    let failed = |source| Error::Scratch { folder: folder.to_owned(), source };
    let file = tempfile::tempfile_in(folder).map_err(failed)?;
    cut(trace, events, file.try_clone().map_err(failed)?)?;
    Ok(Arc::new(Trace::open(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?))
}
