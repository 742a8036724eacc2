//! The memory files behind the mappings of a replay.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use rewarp_schema::{Blob, Trace};

use crate::error::Attempt;
use crate::sys::shared::{memory_file, next_data};
use crate::{Error, Result};

/// Every file is this long, and mostly a hole. Where the program ran off the end of one, the trace has a signal.
const FILE_BYTES: u64 = 1 << 46;
/// The most that one mapped file, or one write, may hold.
const DATA_LIMIT: u64 = 32 << 30;

#[derive(Default)]
pub struct Backings {
    files: HashMap<Blob, File>,
    shared: HashMap<u32, File>,
}

/// The contents of all shared memory: for each number, runs of bytes and their offsets.
pub struct SharedContents(Vec<(u32, u64, Vec<u8>)>);

impl SharedContents {
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|(.., bytes)| bytes.len() as u64).sum()
    }
}

pub fn check_size(blob: &Blob) -> Result<()> {
    match blob.len() {
        ..=DATA_LIMIT => Ok(()),
        found => Err(Error::Trace(rewarp_schema::Error::TooLarge {
            what: "the size of a mapped file or a write",
            found,
            limit: DATA_LIMIT,
        })),
    }
}

impl Backings {
    pub fn file(&mut self, trace: &Trace, contents: &Blob) -> Result<&File> {
        Ok(match self.files.entry(contents.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                check_size(contents)?;
                let file = memory_file(FILE_BYTES).to("make a memory file")?;
                trace.copy_blob(contents, &file)?;
                place.insert(file)
            }
        })
    }

    pub fn shared(&mut self, number: u32) -> Result<&File> {
        Ok(match self.shared.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(memory_file(FILE_BYTES).to("make a memory file")?),
        })
    }

    pub fn shared_bytes(&self) -> u64 {
        self.shared.values().filter_map(|file| file.metadata().ok()).map(|it| it.blocks() * 512).sum()
    }

    pub fn save_shared(&self) -> Result<SharedContents> {
        let mut runs = Vec::new();
        for (&number, file) in &self.shared {
            for run in std::iter::successors(next_data(file, 0), |last| next_data(file, last.end)) {
                let mut bytes = vec![0; (run.end - run.start) as usize];
                file.read_exact_at(&mut bytes, run.start).to("copy shared memory")?;
                runs.push((number, run.start, bytes));
            }
        }
        Ok(SharedContents(runs))
    }

    pub fn restore_shared(&mut self, contents: &SharedContents) -> Result<()> {
        for file in self.shared.values() {
            file.set_len(0).and_then(|()| file.set_len(FILE_BYTES)).to("clear shared memory")?;
        }
        for (number, offset, bytes) in &contents.0 {
            self.shared(*number)?.write_all_at(bytes, *offset).to("restore shared memory")?;
        }
        Ok(())
    }
}
