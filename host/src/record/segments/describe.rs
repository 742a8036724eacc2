//! Puts the recorded processes into a keyframe.

use std::collections::HashMap;

use rangemap::RangeSet;
use rewarp_schema::host::Effect;
use rewarp_schema::{Blob, Opening, Pid, Tid, TraceWriter};

use crate::error::Attempt;
use crate::keyframe::{Keyframe, SavedThread};
use crate::layout::span;
use crate::record::Recorder;
use crate::record::thread::{RegionOf, Thread};
use crate::sys::procfs::{self, Fields};
use crate::{Error, Result};

/// Shared memory that has no file can only be read whole, which makes the kernel allocate its untouched pages.
const MOST_SHARED_BYTES: u64 = 8 << 30;

fn save(thread: &Thread) -> Result<SavedThread> {
    Ok(SavedThread {
        tid: Tid(thread.tid()),
        pid: Pid(thread.pid),
        registers: thread.registers,
        vectors: thread.vectors().to("read vector registers")?,
        name: procfs::thread_name(thread.tid()),
        image: thread.image.clone(),
        has_arrived: thread.registers.rip != thread.last_event_pc,
    })
}

/// The threads of each address space, the first process's first.
fn by_space<'a>(threads: impl Iterator<Item = &'a Thread>, first_process: i32) -> Vec<Vec<&'a Thread>> {
    let mut threads: Vec<_> = threads.collect();
    threads.sort_by_key(|thread| (thread.pid != first_process, thread.pid, thread.tid()));
    let mut places = HashMap::new();
    let mut spaces: Vec<Vec<_>> = Vec::new();
    for thread in threads {
        let place = *places.entry(thread.memory.as_ptr()).or_insert(spaces.len());
        spaces.resize_with(spaces.len().max(place + 1), Vec::new);
        spaces[place].push(thread);
    }
    spaces
}

impl Recorder<'_> {
    /// About how much of the host's memory a keyframe has to read.
    pub(super) fn keyframe_bytes(&self, current: &Thread) -> u64 {
        let mut bytes = self.files.mirrored_bytes();
        for threads in by_space(self.living(current), self.first_process) {
            let Ok(status) = Fields::read(threads[0].tid(), "status") else { continue };
            let kilobytes = ["RssAnon", "VmSwap", "VmPTE"].map(|field| status.number(field, 10).unwrap_or(0));
            bytes += kilobytes.iter().sum::<u64>() * 1024;
        }
        bytes + self.shared_without_file(current).iter().map(|part| part.region.len()).sum::<u64>()
    }

    /// The shared memory that has no file, as regions that show each of its bytes once.
    fn shared_without_file(&self, current: &Thread) -> Vec<RegionOf> {
        let mut covered = HashMap::<_, RangeSet<u64>>::new();
        let mut parts = Vec::new();
        for view in self.all_regions(current, |region| region.shared().is_some() && region.view.is_none()) {
            let covered = covered.entry(view.region.shared()).or_default();
            let offsets = span(view.region.offset, view.region.len());
            for gap in covered.gaps(&offsets) {
                let region = view.region.clipped(&view.region.addresses_of(&gap));
                parts.push(RegionOf { tid: view.tid, memory: view.memory.clone(), region });
            }
            covered.insert(offsets);
        }
        parts
    }

    pub(super) fn write_keyframe(&mut self, current: &Thread, opening: Opening) -> Result<()> {
        let shared = self.shared_without_file(current);
        if shared.iter().map(|part| part.region.len()).sum::<u64>() > MOST_SHARED_BYTES {
            return Err(Error::Unsupported(format!(
                "the program has over {} GiB of shared memory with no file",
                MOST_SHARED_BYTES >> 30
            )));
        }
        let mirrors = self.mirror_contents()?;
        let living = [current].into_iter().chain(self.threads.values()).filter(|thread| thread.is_alive());
        let spaces = by_space(living, self.first_process);

        let mut keyframe = Keyframe::new(self.log.trace, opening);
        for effect in self.log.needs_so_far.iter().cloned().chain(mirrors) {
            keyframe.add(effect)?;
        }
        for RegionOf { memory, region, .. } in shared {
            let Some(number) = region.shared() else { continue };
            keyframe.add_memory(&memory.borrow().space, region.range(), |at, bytes| {
                let offset = region.offset + (at - region.start);
                Effect::WriteShared { number, offset, len: bytes.len(), bytes }
            })?;
        }
        let mut keep = |trace: &mut TraceWriter, blob: &Blob| {
            trace.keep(blob);
            Ok(blob.clone())
        };
        for threads in spaces {
            let saved = threads.iter().map(|thread| save(thread)).collect::<Result<Vec<_>>>()?;
            let reader = threads[0];
            reader.attach_memory();
            keyframe.add_space(&reader.space(), reader.tid(), &saved, &mut keep)?;
        }
        keyframe.finish(self.log.ticks)
    }
}
