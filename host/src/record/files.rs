//! Stores mapped files, and numbers shared memory.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use rewarp_schema::host::Mapping;
use rewarp_schema::{Blob, StoredFile, TraceWriter};

use crate::Result;
use crate::error::Attempt;
use crate::regions::Region;

/// Of a larger file, only the mapped part is stored, unless it is a program or a library.
const WHOLE_BYTES: u64 = 64 << 20;
/// A file that changed more recently may change again without its times showing it.
const SETTLED: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SharedKey {
    File { device: u64, inode: u64 },
    SystemV(i32),
}

impl SharedKey {
    pub fn of(file: &Metadata) -> Self {
        SharedKey::File { device: file.dev(), inode: file.ino() }
    }
}

pub struct Files {
    began: SystemTime,
    /// By device, inode, size and time of the last change.
    stored: HashMap<[u64; 5], Blob>,
    shared: HashMap<SharedKey, u32>,
    shared_count: u32,
    lengths: HashMap<SharedKey, u64>,
    /// Private mappings of files that are open for writing, each with its offset in the file.
    followed: Vec<(SharedKey, Weak<Mapping>, u64)>,
}

impl Files {
    pub fn new() -> Self {
        Self {
            began: SystemTime::now(),
            stored: HashMap::new(),
            shared: HashMap::new(),
            shared_count: 0,
            lengths: HashMap::new(),
            followed: Vec::new(),
        }
    }

    /// Stores what a mapping of `len` bytes at `offset` needs. Returns it, and the mapping's offset in it.
    pub fn store(
        &mut self,
        trace: &mut TraceWriter,
        path: &Path,
        mut file: &File,
        offset: u64,
        len: u64,
    ) -> Result<(Blob, u64)> {
        let about = file.metadata().to("read a mapped file")?;
        let key = [about.dev(), about.ino(), about.len(), about.ctime() as u64, about.ctime_nsec() as u64];
        if let Some(blob) = self.stored.get(&key) {
            return Ok((blob.clone(), offset));
        }
        let mut magic = [0; 4];
        if about.len() > WHOLE_BYTES && (file.read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7fELF") {
            file.seek(SeekFrom::Start(offset)).to("read a mapped file")?;
            return Ok((trace.store_reader(file.take(len))?, 0));
        }
        let settled = about.modified().is_ok_and(|time| !time.elapsed().is_ok_and(|age| age < SETTLED));
        let contents = trace.store_reader(file)?;
        trace.file(&StoredFile { path: path.to_owned(), contents: contents.clone() })?;
        if settled {
            self.stored.insert(key, contents.clone());
        }
        Ok((contents, offset))
    }

    /// The number of the shared memory with this key. Anonymous memory has none, and is always new.
    pub fn share(&mut self, key: Option<SharedKey>) -> u32 {
        self.shared_count += 1;
        key.map_or(self.shared_count, |key| *self.shared.entry(key).or_insert(self.shared_count))
    }

    pub fn shared(&self, key: SharedKey) -> Option<u32> {
        self.shared.get(&key).copied()
    }

    pub fn is_shared_inode(&self, number: u64) -> bool {
        self.shared.keys().any(|key| match *key {
            SharedKey::File { inode, .. } => inode == number,
            SharedKey::SystemV(id) => id as u64 == number,
        })
    }

    /// Whether a file has changed since the recording began, and so may again.
    pub fn is_live(&self, file: &Metadata) -> bool {
        file.modified().is_ok_and(|time| time + SETTLED > self.began)
    }

    /// The pages of `mapping` that the program has not written show later changes of the file.
    pub fn follow(&mut self, key: SharedKey, mapping: &Rc<Mapping>, offset: u64) {
        self.followed.retain(|(_, mapping, _)| mapping.strong_count() > 0);
        self.followed.push((key, Rc::downgrade(mapping), offset));
    }

    /// Where in the file `key` a region starts, if it shows changes of that file.
    pub fn offset_of(&self, key: SharedKey, region: &Region) -> Option<u64> {
        if region.shared().is_some() {
            return (region.shared() == self.shared(key)).then_some(region.offset);
        }
        let (.., offset) =
            self.followed.iter().find(|it| it.0 == key && it.1.as_ptr() == Rc::as_ptr(&region.source))?;
        Some(offset + (region.offset - region.source.offset))
    }

    /// Notes the length of a file whose changes show in memory.
    pub fn note_length(&mut self, file: &Metadata) {
        self.lengths.entry(SharedKey::of(file)).or_insert(file.len());
    }

    /// Returns the length that the file had, if its changes show in memory.
    pub fn resize(&mut self, key: SharedKey, len: u64) -> Option<u64> {
        self.lengths.get_mut(&key).map(|old| std::mem::replace(old, len))
    }

    pub fn is_followed(&self, region: &Region) -> bool {
        self.followed.iter().any(|it| it.1.as_ptr() == Rc::as_ptr(&region.source))
    }

    /// Whether a write to some file may change memory.
    pub fn any_show_changes(&self) -> bool {
        !self.shared.is_empty() || self.followed.iter().any(|it| it.1.strong_count() > 0)
    }
}
