//! Logs a new mapping of a file, and moves a file's mappings to its mirror.

use std::fs::File;
use std::ops::Range;

use rewarp_schema::HostAddr;
use rewarp_schema::host::{Backing, Effect, Mapping};

use super::snapshots::{Snapshot, store_part};
use super::{MappedFile, Mirror, SharedKey};
use crate::Result;
use crate::error::Attempt;
use crate::layout::{PAGE, span};
use crate::record::Recorder;
use crate::record::thread::{RegionOf, Thread};
use crate::regions::{FileId, FileView, Region};
use crate::sys::pagemap::Pagemap;
use crate::sys::shared::data_runs;

/// How a file is mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Private,
    /// `MAP_SHARED`, and it cannot be written before an `mprotect`, if at all.
    SharedReadOnly,
    /// `MAP_SHARED`, and it is writable or can be made so.
    SharedWritable,
}

fn mirror_backing(number: u32, shared: bool) -> Backing {
    if shared { Backing::Shared(number) } else { Backing::CopyOnWrite(number) }
}

/// The offsets of its file that a region shows.
fn file_offsets(region: &Region) -> Range<u64> {
    span(region.offset, region.len())
}

impl Recorder<'_> {
    /// Logs a new mapping of `file`, backed by the file's mirror if it has one, and else by a snapshot.
    pub fn map_file(
        &mut self,
        thread: &Thread,
        mut mapping: Mapping,
        file: &File,
        sharing: Sharing,
    ) -> Result<()> {
        let id = self.track(thread, file, &mapping)?;
        let shared = sharing != Sharing::Private;
        if sharing == Sharing::SharedWritable {
            self.start_mirror(thread, id)?;
        }
        let Some(mapped) = self.files.mapped.get_mut(&id) else { return Ok(()) };
        mapped.is_written_in_place |= sharing == Sharing::SharedWritable;
        let view = FileView { id, file: mapped.file.clone(), shared };
        let offsets = span(mapping.offset, mapping.len.max(PAGE));
        if let Some(mirror) = &mapped.mirror {
            mapping.backing = mirror_backing(mirror.number, shared);
            if !shared && super::is_elf(&mapped.file) {
                // A debugger reads symbols from the snapshot.
                self.files.snapshots.take(self.log.trace, &mapping.path, &mapped.file)?;
                self.files.snapshots.forget(id);
            }
            self.extend_mirror(id, offsets)?;
        } else {
            let snapshot = match mapped.snapshot.take() {
                // All mappings of a partial file share its pages.
                Some(partial @ Snapshot::Partial(_)) => partial,
                _ => self.files.snapshots.take(self.log.trace, &mapping.path, &mapped.file)?,
            };
            if let Snapshot::Partial(partial) = &snapshot {
                self.touched.open(partial, &mapped.file, mapped.is_data)?;
            }
            mapping.backing = snapshot.backing();
            mapped.snapshot = Some(snapshot);
        }
        self.log.map(&thread.memory, mapping, Some(view));
        self.suspect_outsiders(thread, id, sharing)
    }

    /// Adds `file` to those that are mapped, or else brings the trace up to date with it.
    fn track(&mut self, thread: &Thread, file: &File, mapping: &Mapping) -> Result<FileId> {
        let about = file.metadata().to("read a mapped file")?;
        let id = FileId::of(&about);
        self.release_if_unmapped(id)?;
        if self.files.is_mapped(id) {
            self.poll_file(id);
            self.log_outside_changes(thread)?;
            return Ok(id);
        }
        let mut mapped = MappedFile::new(file.try_clone().to("open a mapped file")?, &mapping.path, &about);
        if mapped.is_data {
            self.files.watcher.watch(id, &mut mapped);
        }
        self.files.mapped.insert(id, mapped);
        self.stop_at_writes_to(thread, id);
        Ok(id)
    }

    /// Has the trace cover `added`, the part by which `mremap` has grown a mapping of a file.
    pub fn log_grown_view(&mut self, thread: &Thread, added: &Region) -> Result<()> {
        let Some(view) = &added.view else { return Ok(()) };
        if self.files.mapped.get(&view.id).is_some_and(|mapped| mapped.snapshot.is_some()) {
            return Ok(());
        }
        self.start_mirror(thread, view.id)?;
        self.extend_mirror(view.id, file_offsets(added))
    }

    /// Gives a mirror to each file whose shared mapping in `range` has been made writable by `mprotect`.
    pub fn log_writable_views(&mut self, thread: &Thread, range: Range<u64>) -> Result<()> {
        let views = thread.regions_within(range).into_iter().filter_map(|region| region.view);
        for view in views.filter(|view| view.shared) {
            let Some(mapped) = self.files.mapped.get_mut(&view.id) else { continue };
            if !std::mem::replace(&mut mapped.is_written_in_place, true) {
                self.start_mirror(thread, view.id)?;
                self.suspect_outsiders(thread, view.id, Sharing::SharedWritable)?;
            }
        }
        Ok(())
    }

    /// Gives the file a mirror, unless it has one, and has all its mappings show that.
    pub(super) fn start_mirror(&mut self, thread: &Thread, id: FileId) -> Result<()> {
        let number = self.files.numbers.of(SharedKey::File(id));
        let Some(mapped) = self.files.mapped.get_mut(&id).filter(|mapped| mapped.mirror.is_none()) else {
            return Ok(());
        };
        tracing::debug!(path = ?mapped.path, "a snapshot no longer serves for this file");
        mapped.mirror = Some(Mirror { number, logged: Default::default() });
        if let Some(Snapshot::Partial(partial)) = mapped.snapshot.take() {
            self.touched.scan_all();
            if self.touched.close(partial.number) {
                mapped.warn_once("changed just after it was read");
            }
        }
        self.files.snapshots.forget(id);
        for RegionOf { tid, memory, region } in self.views_of(thread, id) {
            let Some(view) = region.view.clone() else { continue };
            let offsets = file_offsets(&region);
            self.extend_mirror(id, offsets.clone())?;
            let mapping = Mapping {
                at: HostAddr(region.start),
                len: region.len(),
                prot: region.prot,
                offset: offsets.start,
                path: region.source.path.clone(),
                backing: mirror_backing(number, view.shared),
            };
            self.log.select(tid);
            self.log.map(&memory, mapping, Some(view.clone()));
            if !view.shared {
                self.log_copied_pages(&RegionOf { tid, memory, region })?;
            }
            self.log.select(thread.tid());
        }
        Ok(())
    }

    /// Every region, in any process, that shows the file.
    pub(super) fn views_of(&self, thread: &Thread, id: FileId) -> Vec<RegionOf> {
        self.all_regions(thread, |region| region.view.as_ref().is_some_and(|view| view.id == id))
    }

    /// Makes the mirror cover `offsets` too.
    fn extend_mirror(&mut self, id: FileId, offsets: Range<u64>) -> Result<()> {
        let Some(MappedFile { mirror: Some(mirror), .. }) = self.files.mapped.get_mut(&id) else {
            return Ok(());
        };
        let gaps: Vec<_> = mirror.logged.gaps(&offsets).collect();
        mirror.logged.insert(offsets);
        gaps.into_iter().try_for_each(|gap| self.update_mirror(id, gap))
    }

    /// Logs what the file now holds at `offsets`, as far as its mirror covers them.
    pub fn update_mirror(&mut self, id: FileId, offsets: Range<u64>) -> Result<()> {
        let Some(MappedFile { file, mirror: Some(mirror), .. }) = self.files.mapped.get(&id) else {
            return Ok(());
        };
        for covered in mirror.logged.overlapping(&offsets) {
            let mut offset = covered.start.max(offsets.start);
            let end = covered.end.min(offsets.end);
            let mut runs = data_runs(file, offset).take_while(|run| run.start < end).peekable();
            // Each effect takes one run of data, and the hole after it.
            while offset < end {
                let bytes = match runs.next_if(|run| run.start == offset) {
                    Some(run) => store_part(self.log.trace, file, offset..run.end.min(end))?,
                    None => Default::default(),
                };
                let next = runs.peek().map_or(end, |run| run.start);
                let len = next - offset;
                self.log.effects.push(Effect::WriteShared { number: mirror.number, offset, len, bytes });
                offset = next;
            }
        }
        Ok(())
    }

    /// The effects that fill all mirrors. No event is under way.
    pub fn mirror_contents(&mut self) -> Result<Vec<Effect>> {
        let all: Vec<_> = self.files.mapped.keys().copied().collect();
        let result = all.into_iter().try_for_each(|id| self.update_mirror(id, 0..u64::MAX));
        let effects = std::mem::take(&mut self.log.effects);
        result.map(|()| effects)
    }

    /// Logs which pages of a private mapping have stopped showing the file, and what they hold.
    pub fn log_copied_pages(&mut self, RegionOf { tid, memory, region }: &RegionOf) -> Result<()> {
        let copied = Pagemap::open(*tid).copied(region.range()).unwrap_or_else(|error| {
            tracing::warn!(%error, "without pagemap, every page of a private mapping counts as written");
            [region.range()].into()
        });
        self.log.effect(memory, Effect::Discard { at: HostAddr(region.start), len: region.len() });
        copied.into_iter().try_for_each(|pages| self.log.memory(memory, pages))
    }
}
