//! Stores a file as it is when it is mapped.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rewarp_schema::{Blob, StoredFile, TraceWriter};

use crate::Result;
use crate::error::Attempt;
use crate::regions::FileId;

/// Of a larger file, only the mapped part is stored, unless it is a program or a library.
const WHOLE_BYTES: u64 = 64 << 20;
/// A file that changed more recently may change again without its times showing it.
const SETTLED: Duration = Duration::from_millis(50);

/// Unlike the time of modification, a program cannot set this.
#[derive(PartialEq, Eq)]
struct Version {
    len: u64,
    ctime: i64,
    ctime_nsec: i64,
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self { len: file.len(), ctime: file.ctime(), ctime_nsec: file.ctime_nsec() }
    }
}

pub enum Snapshot {
    Whole(Blob),
    /// Only the part that was asked for.
    Part(Blob),
}

/// The files that the trace has whole.
#[derive(Default)]
pub struct Snapshots(HashMap<FileId, (Version, Blob)>);

impl Snapshots {
    /// Stores what a mapping of the offsets `wanted` needs.
    pub fn take(
        &mut self,
        trace: &mut TraceWriter,
        path: &Path,
        file: &File,
        wanted: Range<u64>,
    ) -> Result<Snapshot> {
        let about = file.metadata().to("read a mapped file")?;
        let id = FileId::of(&about);
        if let Some((version, contents)) = self.0.get(&id)
            && *version == Version::of(&about)
        {
            return Ok(Snapshot::Whole(contents.clone()));
        }
        if about.len() > WHOLE_BYTES && !super::is_elf(file) {
            return store_part(trace, file, wanted).map(Snapshot::Part);
        }
        let is_recent = about.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETTLED));
        let contents = store_part(trace, file, 0..u64::MAX)?;
        trace.file(&StoredFile { path: path.to_owned(), contents: contents.clone() })?;
        if !is_recent {
            self.0.insert(id, (Version::of(&about), contents.clone()));
        }
        Ok(Snapshot::Whole(contents))
    }

    /// A store through a mapping need not change the file's times.
    pub fn forget(&mut self, id: FileId) {
        self.0.remove(&id);
    }
}

/// Stores the bytes at `offsets`, as far as the file has them.
pub fn store_part(trace: &mut TraceWriter, mut file: &File, offsets: Range<u64>) -> Result<Blob> {
    file.seek(SeekFrom::Start(offsets.start)).to("read a mapped file")?;
    Ok(trace.store_reader(file.take(offsets.end - offsets.start))?)
}
