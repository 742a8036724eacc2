//! The memory files behind a replay's mappings of *partial* files: large ones, of which the trace has only the touched
//! pages.
//!
//! Each holds the trace's pages, and has holes for the rest. The replayed program never touches a hole. Whatever else
//! reads its memory asks first, and a hole is then filled from a local file that is proved to be the recorded one.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use rangemap::RangeSet;
use rewarp_schema::{FileNumber, FilePages, PartialFile, Trace};

use crate::cache::version_name;
use crate::error::Attempt;
use crate::layout::{page_of, span, whole_pages};
use crate::proof;

/// The most that is read from a local file at once.
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct PartialFiles {
    files: HashMap<FileNumber, PartialBacking>,
    /// Whether the debugger is calling the program's functions. Only then may code run from a local file's pages, since
    /// a trace's own code could copy them into a core.
    pub is_on_detour: Cell<bool>,
}

#[derive(Debug)]
pub struct PartialBacking {
    pub about: PartialFile,
    pub pages: Vec<FilePages>,
    /// Made at the first mapping.
    memory: OnceCell<File>,
    /// The offsets of `memory` that are no holes.
    present: RefCell<RangeSet<u64>>,
    /// The offsets that were filled from the trace, and not from a local file.
    recorded: RefCell<RangeSet<u64>>,
    local: OnceCell<Option<LocalFile>>,
}

#[derive(Debug)]
struct LocalFile {
    file: File,
    /// The file's `version_name` when it was proved, by which a later change shows.
    version: String,
}

impl LocalFile {
    fn open(recorded: &PartialFile) -> Option<Self> {
        let is_alike = |about: &std::fs::Metadata| about.is_file() && about.len() == recorded.len;
        // Merely opening a device may do something.
        recorded.path.metadata().ok().filter(is_alike)?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&recorded.path).ok()?;
        let about = file.metadata().ok().filter(is_alike)?;
        if !proof::holds(recorded.proof.as_ref()?, &file, &about) {
            return None;
        }
        Some(Self { file, version: version_name(&about) })
    }

    fn read(&self, offsets: Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (offsets.end - offsets.start) as usize];
        self.file.read_exact_at(&mut bytes, offsets.start).ok()?;
        if version_name(&self.file.metadata().ok()?) == self.version { Some(bytes) } else { None }
    }
}

impl PartialFiles {
    pub fn of(trace: &Trace) -> crate::Result<Self> {
        let mut files = HashMap::new();
        for (about, pages) in trace.partial_files()? {
            let backing = PartialBacking {
                about,
                pages,
                memory: OnceCell::new(),
                present: RefCell::default(),
                recorded: RefCell::default(),
                local: OnceCell::new(),
            };
            files.insert(backing.about.number, backing);
        }
        Ok(Self { files, is_on_detour: Cell::new(false) })
    }

    pub fn get(&self, number: FileNumber) -> Option<&PartialBacking> {
        self.files.get(&number)
    }
}

impl PartialBacking {
    /// The memory file, which `create` makes the first time.
    pub fn memory(
        &self,
        trace: &Trace,
        create: impl FnOnce() -> crate::Result<File>,
    ) -> crate::Result<&File> {
        if let Some(memory) = self.memory.get() {
            return Ok(memory);
        }
        let memory = create()?;
        let mut present = self.present.borrow_mut();
        for run in self.pages.iter().filter(|run| !run.contents.is_empty() && run.offset < self.about.len) {
            let mut bytes = vec![0; run.contents.len().min(PIECE_BYTES) as usize];
            for data in run.contents.data_runs() {
                for start in data.clone().step_by(PIECE_BYTES as usize) {
                    let piece = &mut bytes[..(data.end - start).min(PIECE_BYTES) as usize];
                    trace.read_blob_at(&run.contents, start, piece)?;
                    memory.write_all_at(piece, run.offset.saturating_add(start)).to("fill a memory file")?;
                }
            }
            present.insert(span(run.offset, run.contents.len()));
        }
        if self.about.len < u64::MAX {
            present.insert(self.about.len..u64::MAX);
        }
        self.recorded.replace(present.clone());
        Ok(self.memory.get_or_init(|| memory))
    }

    /// Fills what it can of the holes at `offsets`. Returns how many bytes at their start can then be read.
    pub fn fetch(&self, offsets: Range<u64>) -> u64 {
        let pages = page_of(offsets.start)..whole_pages(offsets.end);
        for hole in self.holes(&pages) {
            for start in hole.clone().step_by(PIECE_BYTES as usize) {
                if self.fill(start..hole.end.min(start.saturating_add(PIECE_BYTES))).is_none() {
                    return start.min(offsets.end).saturating_sub(offsets.start);
                }
            }
        }
        offsets.end - offsets.start
    }

    pub fn unrecorded(&self, offsets: &Range<u64>) -> Vec<Range<u64>> {
        self.recorded.borrow().gaps(offsets).collect()
    }

    fn holes(&self, offsets: &Range<u64>) -> Vec<Range<u64>> {
        self.present.borrow().gaps(offsets).collect()
    }

    /// The run of offsets around `offset` that has no hole.
    pub fn run_at(&self, offset: u64) -> Option<Range<u64>> {
        self.present.borrow().get(&offset).cloned()
    }

    fn fill(&self, hole: Range<u64>) -> Option<()> {
        let local = self.local.get_or_init(|| {
            let local = LocalFile::open(&self.about);
            if local.is_none() {
                tracing::info!(path = ?self.about.path, "this machine lacks the file, so its untouched pages are unavailable");
            }
            local
        });
        let bytes = local.as_ref()?.read(hole.clone())?;
        self.memory.get()?.write_all_at(&bytes, hole.start).ok()?;
        self.present.borrow_mut().insert(hole);
        Some(())
    }
}
