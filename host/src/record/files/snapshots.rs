//! Stores a file as it is when it is mapped: whole, or in part if it is large.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use rewarp_schema::host::Backing;
use rewarp_schema::{Blob, FileNumber, PartialFile, StoredFile, TraceWriter};

use super::outline::{self, Outline, Plan};
use crate::cache::version_name;
use crate::error::Attempt;
use crate::regions::FileId;
use crate::{Result, proof};

/// A file that changed more recently may change again without its times showing it.
const SETTLED: Duration = Duration::from_millis(50);
/// The most bytes of partial files that one recording hashes.
const HASH_BUDGET: u64 = 4 << 30;

#[derive(Clone)]
pub enum Snapshot {
    Whole(Blob),
    /// Its pages are stored as they are touched.
    Partial(PartialFile),
}

impl Snapshot {
    pub fn backing(&self) -> Backing {
        match self {
            Snapshot::Whole(contents) => Backing::File(contents.clone()),
            Snapshot::Partial(file) => Backing::Partial(file.number),
        }
    }

    /// Whether `file` still holds the same bytes.
    pub fn matches(&self, trace: &mut TraceWriter, file: &File) -> Result<bool> {
        let about = file.metadata().to("read a mapped file")?;
        Ok(match self {
            Snapshot::Whole(contents) => {
                contents.len() == about.len() && *contents == store_part(trace, file, 0..u64::MAX)?
            }
            Snapshot::Partial(PartialFile { len, proof, .. }) => {
                *len == about.len() && proof.as_ref().is_some_and(|it| proof::holds(it, file, &about))
            }
        })
    }
}

struct Known {
    version: String,
    snapshot: Snapshot,
}

/// The files that the trace has.
pub struct Snapshots {
    known: HashMap<FileId, Known>,
    next_number: FileNumber,
    hash_budget: u64,
}

impl Snapshots {
    pub fn new() -> Self {
        Self { known: HashMap::new(), next_number: FileNumber(0), hash_budget: HASH_BUDGET }
    }

    /// Stores `file` in the trace, unless the trace has this version of it already.
    pub fn take(&mut self, trace: &mut TraceWriter, path: &Path, file: &File) -> Result<Snapshot> {
        let about = file.metadata().to("read a mapped file")?;
        let id = FileId::of(&about);
        let version = version_name(&about);
        if let Some(known) = self.known.get(&id).filter(|known| known.version == version) {
            return Ok(known.snapshot.clone());
        }
        let is_recent = about.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETTLED));
        let snapshot = match outline::plan(path, file, about.len()) {
            Plan::Whole => {
                let contents = store_part(trace, file, 0..u64::MAX)?;
                trace.file(&StoredFile { path: path.to_owned(), contents: contents.clone() })?;
                Snapshot::Whole(contents)
            }
            Plan::Partial(outline) => {
                if let Some(outline) = outline {
                    let contents = store_outline(trace, file, &outline)?;
                    trace.file(&StoredFile { path: path.to_owned(), contents })?;
                }
                Snapshot::Partial(self.list_partial(trace, path, file, &about)?)
            }
        };
        if !is_recent {
            self.known.insert(id, Known { version, snapshot: snapshot.clone() });
        }
        Ok(snapshot)
    }

    fn list_partial(
        &mut self,
        trace: &mut TraceWriter,
        path: &Path,
        file: &File,
        about: &Metadata,
    ) -> Result<PartialFile> {
        let proof = proof::make(file, about, &mut self.hash_budget).unwrap_or_else(|error| {
            tracing::warn!(%error, ?path, "a debugger will get only the touched pages of this file");
            None
        });
        let partial =
            PartialFile { number: self.next_number, path: path.to_owned(), len: about.len(), proof };
        self.next_number.0 += 1;
        trace.page_writer().file(partial.clone())?;
        Ok(partial)
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Has the file stored anew at its next mapping, since a store through a mapping need not change its times.
    pub fn forget(&mut self, id: FileId) {
        self.known.remove(&id);
    }
}

fn store_outline(trace: &mut TraceWriter, file: &File, outline: &Outline) -> Result<Blob> {
    let mut contents = Blob::default();
    for offsets in outline.kept() {
        contents.pad_to(offsets.start);
        trace.store_reader_onto(&mut contents, outline.reader(file, offsets))?;
    }
    Ok(contents)
}

/// Stores the bytes at `offsets`, as far as the file has them.
pub fn store_part(trace: &mut TraceWriter, mut file: &File, offsets: Range<u64>) -> Result<Blob> {
    file.seek(SeekFrom::Start(offsets.start)).to("read a mapped file")?;
    Ok(trace.store_reader(file.take(offsets.end - offsets.start))?)
}
