//! Collects the changes that processes outside the recording make to mapped files.

use std::collections::{BTreeMap, HashMap};

use super::{Files, MappedFile};
use crate::regions::FileId;
use crate::sys::inotify::{Inotify, Notice, WatchId};

/// When a change came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    /// No thread ran, so none has seen it yet.
    AtRest,
    /// A thread may have seen it, at a moment that the trace lacks.
    WhileRunning,
}

#[derive(Default)]
pub struct Watcher {
    /// The inotify instance. Closing one takes milliseconds, so it is made only when a file needs it.
    inotify: Option<Inotify>,
    watched: HashMap<WatchId, FileId>,
    /// Since the program last ran, it may itself have closed or unmapped a file.
    pub program_may_have_closed: bool,
    /// Some thread runs aside, so no change counts as having come at rest.
    pub is_running_aside: bool,
    /// The changes that have yet to be logged.
    pub pending: BTreeMap<FileId, Timing>,
}

impl Watcher {
    pub fn watch(&mut self, id: FileId, mapped: &mut MappedFile) {
        let inotify = match self.inotify.take() {
            Some(inotify) => Ok(inotify),
            None => Inotify::new(),
        };
        match inotify.and_then(|inotify| self.inotify.insert(inotify).watch(&mapped.file)) {
            Ok(watch) => {
                self.watched.insert(watch, id);
                mapped.watch = Some(watch);
            }
            Err(error) => {
                tracing::warn!(%error, path = ?mapped.path, "changes of this file will be found late")
            }
        }
    }

    pub fn unwatch(&mut self, watch: WatchId) {
        self.watched.remove(&watch);
        if let Some(inotify) = &self.inotify {
            inotify.unwatch(watch);
        }
    }

    pub fn add(&mut self, id: FileId, timing: Timing) {
        let known = self.pending.entry(id).or_insert(timing);
        *known = timing.max(*known);
    }
}

impl Files {
    /// Notes whether the syscall `number`, which is about to be made, may close or unmap a file.
    pub fn note_syscall(&mut self, number: i64) {
        use libc::*;
        const CLOSING: [i64; 10] = [
            SYS_close,
            SYS_close_range,
            SYS_dup2,
            SYS_dup3,
            SYS_mmap,
            SYS_munmap,
            SYS_mremap,
            SYS_shmat,
            SYS_execve,
            SYS_execveat,
        ];
        self.watcher.program_may_have_closed |= CLOSING.contains(&number);
    }

    /// Collects the changes that came while a thread ran. That thread has just stopped.
    pub fn note_changes_while_running(&mut self) {
        self.collect_notices(Timing::WhileRunning);
    }

    /// Reads inotify's notices into `pending`. `timing` says when all since the last call came.
    pub(super) fn collect_notices(&mut self, timing: Timing) {
        let watcher = &mut self.watcher;
        if watcher.watched.is_empty() {
            return;
        }
        let timing = if watcher.is_running_aside { Timing::WhileRunning } else { timing };
        while let Some(notice) = watcher.inotify.as_ref().and_then(Inotify::next_notice) {
            match notice {
                Notice::Modified(watch) => {
                    let Some(&id) = watcher.watched.get(&watch) else { continue };
                    watcher.add(id, timing);
                    if let Some(mapped) = self.mapped.get_mut(&id) {
                        mapped.has_outside_writer = true;
                    }
                }
                Notice::WriterLeft(watch) => {
                    let Some(&id) = watcher.watched.get(&watch) else { continue };
                    let Some(mapped) = self.mapped.get_mut(&id) else { continue };
                    // A writer that made no syscall may have stored through a mapping, and nothing tells when.
                    let is_explained =
                        std::mem::take(&mut mapped.has_outside_writer) || watcher.program_may_have_closed;
                    if !is_explained && (mapped.is_written_in_place || mapped.looks_changed()) {
                        watcher.add(id, Timing::WhileRunning);
                    }
                }
                // As by `touch`, which is not to look like a change of contents.
                Notice::Attributes(watch) => {
                    if let Some(mapped) = watcher.watched.get(&watch).and_then(|id| self.mapped.get_mut(id)) {
                        mapped.stamp.modified = mapped.current_stamp().modified;
                    }
                }
                Notice::Overflow => {
                    for id in watcher.watched.values().copied().collect::<Vec<_>>() {
                        watcher.add(id, timing);
                    }
                }
            }
        }
    }
}
