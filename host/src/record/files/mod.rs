//! The files that the program has mapped, and how the trace keeps up with them.
//!
//! A file is at first stored once, as a *snapshot*, which for a large file has only the touched pages. If it changes,
//! or is mapped so that the program can change it, it gets a *mirror*: a piece of the trace's shared memory that is
//! kept equal to it. All its mappings then show the mirror, the private ones copy-on-write, so that replay's kernel
//! treats them as the recording's did.
//!
//! The program's own syscalls are seen as they are made. Another process's are heard of through inotify, and replay
//! exactly if no thread was running then. Any other change is found later, by the file's time, and the user is told.

mod changes;
mod mapping;
mod numbers;
mod outline;
mod outsiders;
mod snapshots;
mod watcher;

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Instant, SystemTime};

pub use mapping::Sharing;
pub use outline::SMALL_BYTES;
use rangemap::RangeSet;

use self::snapshots::Snapshot;
use crate::regions::FileId;
use crate::sys::inotify::WatchId;
use crate::sys::shared::BLOCK_BYTES;

/// Package managers replace the files here and never change them, so they are not worth a watch.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr", "/etc"];

/// Names memory that several mappings may share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SharedKey {
    File(FileId),
    SystemV(i32),
}

/// Tells one state of a file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub len: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self { len: file.len(), modified: file.modified().ok() }
    }
}

struct MappedFile {
    /// Each region that shows the file holds this too.
    file: Rc<File>,
    path: PathBuf,
    /// The length and time that the file had when the trace last caught up with it.
    stamp: Stamp,
    /// A file has a snapshot until it gets a mirror.
    snapshot: Option<Snapshot>,
    mirror: Option<Mirror>,
    /// The program can write it through a mapping, so its time of change tells nothing.
    is_written_in_place: bool,
    /// A process outside the recording has changed it by a syscall, and has yet to close it.
    has_outside_writer: bool,
    /// It is neither code nor part of the system.
    is_data: bool,
    watch: Option<WatchId>,
    /// The user has been told that replay may diverge.
    has_warned: bool,
}

struct Mirror {
    number: u32,
    /// The offsets at which the shared memory equals the file.
    logged: RangeSet<u64>,
}

impl MappedFile {
    fn new(file: File, path: &Path, about: &Metadata) -> Self {
        Self {
            is_data: !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) && !is_elf(&file),
            file: Rc::new(file),
            path: path.to_owned(),
            stamp: Stamp::of(about),
            snapshot: None,
            mirror: None,
            is_written_in_place: false,
            has_outside_writer: false,
            watch: None,
            has_warned: false,
        }
    }

    fn is_mapped(&self) -> bool {
        Rc::strong_count(&self.file) > 1
    }

    fn current_stamp(&self) -> Stamp {
        self.file.metadata().map_or(self.stamp, |about| Stamp::of(&about))
    }

    fn looks_changed(&self) -> bool {
        let now = self.current_stamp();
        if self.is_written_in_place { now.len != self.stamp.len } else { now != self.stamp }
    }

    fn warn_once(&mut self, what_happened: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            eprintln!(
                "rewarp: {:?} {what_happened} while the program had it mapped, so replay may diverge from here; \
                 leave the file alone, or start what changes it from the recorded command",
                self.path
            );
        }
    }
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF"
}

pub struct Files {
    mapped: HashMap<FileId, MappedFile>,
    snapshots: snapshots::Snapshots,
    watcher: watcher::Watcher,
    outsiders: outsiders::Outsiders,
    pub numbers: numbers::Numbers,
    /// When to compare the stamps of all files next.
    poll_due: Instant,
}

impl Files {
    pub fn new() -> Self {
        Self {
            mapped: HashMap::new(),
            snapshots: snapshots::Snapshots::new(),
            watcher: Default::default(),
            outsiders: Default::default(),
            numbers: Default::default(),
            poll_due: Instant::now(),
        }
    }

    pub fn is_mapped(&self, id: FileId) -> bool {
        self.mapped.contains_key(&id)
    }

    pub fn is_partial(&self, id: FileId) -> bool {
        self.mapped.get(&id).is_some_and(|mapped| matches!(mapped.snapshot, Some(Snapshot::Partial(_))))
    }

    pub fn has_unlogged_changes(&self) -> bool {
        !self.watcher.pending.is_empty()
    }

    pub fn set_running_aside(&mut self, is_running_aside: bool) {
        self.watcher.is_running_aside = is_running_aside;
    }

    /// The bytes that the mirrors hold.
    pub fn mirrored_bytes(&self) -> u64 {
        let mirrored = self.mapped.values().filter(|mapped| mapped.mirror.is_some());
        mirrored
            .filter_map(|mapped| mapped.file.metadata().ok())
            .map(|about| about.blocks() * BLOCK_BYTES)
            .sum()
    }

    /// A process has gone, and with it perhaps the last mapping of some file.
    pub fn note_process_gone(&mut self) {
        self.watcher.program_may_have_closed = true;
        self.poll_due = Instant::now();
    }
}
