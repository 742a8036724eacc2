//! The memory files behind the mappings of a replay.
//!
//! A replay may not open the program's files. So each mapped file, and each piece of shared memory, is rebuilt from
//! the trace in a file that lives in memory. A `fork` does not copy shared memory, so checkpoints save that here.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use rewarp_schema::{Blob, Trace};

use crate::error::Attempt;
use crate::partial::PartialBacking;
use crate::sys::shared::{BLOCK_BYTES, data_runs, memory_file, punch_hole};
use crate::{Error, Result, file_size_limit};

/// Every memory file is this long, and mostly a hole. Where the program ran off the end of a real file, the trace has
/// the signal.
const FILE_BYTES: u64 = 1 << 46;
/// The most that one mapped file, or one write, may hold.
const DATA_LIMIT: u64 = 32 << 30;

#[derive(Default)]
pub struct Backings {
    files: HashMap<Blob, File>,
    shared: HashMap<u32, Arc<File>>,
}

/// Bytes of one piece of shared memory, between two holes.
struct Run {
    number: u32,
    offset: u64,
    bytes: Vec<u8>,
}

/// The contents of all shared memory.
#[derive(Default)]
pub struct SharedContents {
    runs: Vec<Run>,
    /// The memory files themselves, since a checkpoint's processes map them, and replay may release them meanwhile.
    files: HashMap<u32, Arc<File>>,
}

impl SharedContents {
    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes.len() as u64).sum()
    }
}

fn file_bytes() -> u64 {
    file_size_limit().map_or(FILE_BYTES, |limit| limit.min(FILE_BYTES))
}

/// Fails if `ulimit -f` keeps a memory file from having bytes up to `end`.
pub fn check_file_limit(end: u64) -> Result<()> {
    match file_size_limit() {
        Some(limit) if end > limit => Err(Error::FileSizeLimit { action: "replay a mapped file", limit }),
        _ => Ok(()),
    }
}

pub fn check_size(bytes: u64) -> Result<()> {
    match bytes {
        ..=DATA_LIMIT => Ok(()),
        found => Err(Error::Trace(rewarp_schema::Error::TooLarge {
            what: "the size of a mapped file or a write",
            found,
            limit: DATA_LIMIT,
        })),
    }
}

pub fn partial_file<'a>(trace: &Trace, backing: &'a PartialBacking) -> Result<&'a File> {
    backing.memory(trace, || {
        check_size(backing.pages.iter().fold(0, |sum, run| run.contents.len().saturating_add(sum)))?;
        check_file_limit(backing.about.len)?;
        memory_file(file_bytes()).to("make a memory file")
    })
}

impl Backings {
    pub fn file(&mut self, trace: &Trace, contents: &Blob) -> Result<&File> {
        Ok(match self.files.entry(contents.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                check_size(contents.len())?;
                check_file_limit(contents.len())?;
                let file = memory_file(file_bytes()).to("make a memory file")?;
                trace.copy_blob(contents, &file)?;
                place.insert(file)
            }
        })
    }

    pub fn shared(&mut self, number: u32) -> Result<&File> {
        Ok(match self.shared.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(memory_file(file_bytes()).to("make a memory file")?.into()),
        })
    }

    pub fn all_shared(&self) -> impl Iterator<Item = (u32, &File)> {
        self.shared.iter().map(|(&number, file)| (number, &**file))
    }

    pub fn release_shared(&mut self, number: u32) -> Result<()> {
        let Some(file) = self.shared.remove(&number) else { return Ok(()) };
        punch_hole(&file, 0..FILE_BYTES).to("clear shared memory")
    }

    pub fn shared_bytes(&self) -> u64 {
        self.shared.values().filter_map(|file| file.metadata().ok()).map(|it| it.blocks() * BLOCK_BYTES).sum()
    }

    pub fn save_shared(&self) -> Result<SharedContents> {
        let mut runs = Vec::new();
        for (&number, file) in &self.shared {
            for run in data_runs(file, 0) {
                let mut bytes = vec![0; (run.end - run.start) as usize];
                file.read_exact_at(&mut bytes, run.start).to("copy shared memory")?;
                runs.push(Run { number, offset: run.start, bytes });
            }
        }
        Ok(SharedContents { runs, files: self.shared.clone() })
    }

    pub fn restore_shared(&mut self, contents: &SharedContents) -> Result<()> {
        for file in self.shared.values() {
            punch_hole(file, 0..FILE_BYTES).to("clear shared memory")?;
        }
        // A file that is in `contents` but not in `shared` was cleared when it was let go.
        self.shared.clone_from(&contents.files);
        for run in &contents.runs {
            self.shared(run.number)?.write_all_at(&run.bytes, run.offset).to("restore shared memory")?;
        }
        Ok(())
    }
}
