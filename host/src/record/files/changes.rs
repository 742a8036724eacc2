//! Logs the changes of mapped files.

use std::ops::Range;
use std::time::{Duration, Instant};

use rewarp_schema::host::Cause;

use super::snapshots::Snapshot;
use super::watcher::Timing;
use crate::Result;
use crate::layout::whole_pages;
use crate::record::Recorder;
use crate::record::thread::{State, Thread};
use crate::regions::FileId;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Recorder<'_> {
    /// Logs a change that a syscall of `thread` has made to a mapped file. It has written the offsets `written`, and
    /// may have changed the length.
    pub fn log_own_change(&mut self, thread: &Thread, id: FileId, written: Range<u64>) -> Result<()> {
        // inotify tells of this very change too. That notice is dropped, unless an outside change was pending already.
        let was_pending = self.files.watcher.pending.contains_key(&id);
        self.files.collect_notices(Timing::AtRest);
        if !was_pending {
            self.files.watcher.pending.remove(&id);
        }
        // Most such syscalls wait until no thread runs aside, but not an `open` on the fast path that cuts a file short.
        let shows_file =
            |it: &Thread| it.space().regions.iter().any(|it| it.view.is_some_and(|view| view.id == id));
        let is_seen_early =
            self.threads.values().any(|it| matches!(it.state, State::Aside(_)) && shows_file(it));
        let Some(mapped) = self.files.mapped.get_mut(&id) else { return Ok(()) };
        if is_seen_early {
            mapped.warn_once("was changed by one process beside another that ran");
        }
        mapped.has_outside_writer &= was_pending;
        let old_len = mapped.stamp.len;
        mapped.stamp = mapped.current_stamp();
        let len = mapped.stamp.len;
        if mapped.mirror.is_none() {
            return self.start_mirror(thread, id);
        }
        self.update_mirror(id, written)?;
        // An append goes to the end whatever its offset.
        if len != old_len {
            self.update_mirror(id, len.min(old_len)..whole_pages(len.max(old_len)))?;
        }
        // Cutting a file short drops the private copies of its last pages too.
        if len < old_len { self.log_private_views(thread, id) } else { Ok(()) }
    }

    /// Logs each mapped file whose length has changed. It follows a syscall that names its file by a path.
    pub fn log_resized_files(&mut self, thread: &Thread) -> Result<()> {
        let mut resized = Vec::new();
        for (&id, mapped) in &self.files.mapped {
            if mapped.current_stamp().len != mapped.stamp.len {
                resized.push(id);
            }
        }
        resized.into_iter().try_for_each(|id| self.log_own_change(thread, id, 0..0))
    }

    /// Logs the truncation of a mapped file, if the fast path has just opened one as `fd` and left it empty.
    pub fn log_fast_open(&mut self, thread: &Thread, fd: u64) -> Result<()> {
        let Some(id) = thread.fd_file(fd) else { return Ok(()) };
        if self.files.mapped.get(&id).is_some_and(|mapped| mapped.current_stamp().len == 0) {
            self.files.watcher.pending.remove(&id);
            self.log_own_change(thread, id, 0..0)?;
        }
        Ok(())
    }

    /// Logs the changes that outside processes have made, before `thread` runs. Returns whether there were any.
    pub fn catch_up_with_files(&mut self, thread: &mut Thread) -> Result<bool> {
        self.files.collect_notices(Timing::AtRest);
        self.files.watcher.program_may_have_closed = false;
        if self.files.watcher.pending.is_empty() {
            return Ok(false);
        }
        self.log_outside_changes(thread)?;
        self.log.finish(thread, Cause::Pause)?;
        Ok(true)
    }

    pub(super) fn log_outside_changes(&mut self, thread: &Thread) -> Result<()> {
        while let Some((id, timing)) = self.files.watcher.pending.pop_first() {
            if !self.confirm_change(id, timing)? {
                continue;
            }
            if self.files.mapped.get(&id).is_some_and(|mapped| mapped.mirror.is_some()) {
                self.update_mirror(id, 0..u64::MAX)?;
                self.log_private_views(thread, id)?;
            } else {
                self.start_mirror(thread, id)?;
            }
        }
        Ok(())
    }

    /// Whether the contents may really differ. If so, and a thread may have seen that, the user is told.
    fn confirm_change(&mut self, id: FileId, timing: Timing) -> Result<bool> {
        let Some(mapped) = self.files.mapped.get_mut(&id) else { return Ok(false) };
        mapped.stamp = mapped.current_stamp();
        if timing == Timing::AtRest {
            return Ok(true);
        }
        if let Some(snapshot) = &mapped.snapshot
            && snapshot.matches(self.log.trace, &mapped.file)?
        {
            if let Snapshot::Partial(partial) = snapshot {
                self.touched.restamp(partial.number, mapped.stamp);
            }
            return Ok(false);
        }
        mapped.warn_once("was opened for writing by another process");
        Ok(true)
    }

    /// Logs, for each private mapping of the file, the pages that no longer show it.
    fn log_private_views(&mut self, thread: &Thread, id: FileId) -> Result<()> {
        for view in self.views_of(thread, id).iter().filter(|view| view.region.shared().is_none()) {
            self.log.select(view.tid);
            self.log_copied_pages(view)?;
            self.log.select(thread.tid());
        }
        Ok(())
    }

    /// Finds the changes that inotify does not tell of, and lets go of the files that are no longer mapped.
    pub fn poll_files_if_due(&mut self) -> Result<()> {
        if Instant::now() < self.files.poll_due {
            return Ok(());
        }
        for id in self.files.mapped.keys().copied().collect::<Vec<_>>() {
            self.release_if_unmapped(id)?;
            self.poll_file(id);
        }
        self.files.poll_due = Instant::now() + POLL_INTERVAL;
        Ok(())
    }

    /// Forgets all files but those that are mapped now, so that a segment which stands alone stores the others anew.
    pub fn forget_unmapped_files(&mut self) -> Result<()> {
        self.files.snapshots.forget_all();
        let all: Vec<_> = self.files.mapped.keys().copied().collect();
        all.into_iter().try_for_each(|id| self.release_if_unmapped(id))
    }

    pub(super) fn poll_file(&mut self, id: FileId) {
        if !self.files.mapped.get(&id).is_some_and(|mapped| mapped.looks_changed()) {
            return;
        }
        self.files.collect_notices(Timing::AtRest);
        self.files.watcher.pending.entry(id).or_insert(Timing::WhileRunning);
    }

    pub fn release_if_unmapped(&mut self, id: FileId) -> Result<()> {
        if self.files.mapped.get(&id).is_none_or(|mapped| mapped.is_mapped()) {
            return Ok(());
        }
        self.poll_file(id);
        if let Some(timing) = self.files.watcher.pending.remove(&id) {
            self.confirm_change(id, timing)?;
        }
        let Some(mapped) = self.files.mapped.remove(&id) else { return Ok(()) };
        if let Some(watch) = mapped.watch {
            self.files.watcher.unwatch(watch);
        }
        if let Some(Snapshot::Partial(partial)) = mapped.snapshot {
            self.touched.close(partial.number);
        }
        self.inode_filter.remove(id);
        Ok(())
    }
}
