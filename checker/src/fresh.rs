//! Finds kernels that use managed or pinned memory which nothing has written, or a copy of it.
//!
//! The host's writes to such memory are not in the trace, unless they change it. So it is *fresh* until the device has
//! used it. Where a launch finds zeros in fresh memory, the host is replayed to see whether it wrote those
//! (`canaries.rs`). If not, the launch is checked again with them unwritten.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;
use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Kind, Knowledge, Ranges};
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::device::Region;
use rewarp_schema::{DeviceAddr, EventIndex, LaunchIndex};

use crate::buffers::Buffers;
use crate::canaries::{self, Word, Zeros};
use crate::contents;
use crate::draft::{Drafts, Place};
use crate::error::Error;
use crate::launch::draft_of;
use crate::options::Options;
use crate::reexecution::check_alone;
use crate::uses::Use;

/// Of what a launch reads from one source, only the longest runs of zeros are looked into.
const MAX_RUNS: usize = 4096;
const WORD_BYTES: u64 = size_of::<Word>() as u64;

/// Where some fresh bytes come from. They are either managed or pinned memory itself, or a copy of it on the device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    /// Adding this to their address, with wrapping, gives the host's address. It is 0 unless they are a copy.
    shift: u64,
    /// The call that allocated the host's memory, or that copied unwritten bytes into it.
    since: EventIndex,
    /// The call in which the host's memory was copied to the device, if it was.
    copied: Option<EventIndex>,
}

/// Zeros in fresh memory that a launch has read. Only a replay can tell whether the host wrote them.
struct Doubtful {
    launch: LaunchIndex,
    shift: u64,
    on_host: Zeros,
}

#[derive(Default)]
pub struct Fresh {
    /// The bytes that are fresh now.
    sources: RangeMap<u64, Source>,
    doubtful: Vec<Doubtful>,
}

fn shifted(bytes: Range<u64>, shift: u64) -> Range<u64> {
    bytes.start.wrapping_add(shift)..bytes.end.wrapping_add(shift)
}

/// Adds to `zeros` the whole words of `bytes` that hold zeros.
fn add_zeros(memory: &DeviceMemory, bytes: Range<u64>, zeros: &mut Ranges) {
    for start in (bytes.start.next_multiple_of(WORD_BYTES)..bytes.end).step_by(PAGE_SIZE) {
        let mut page = [0; PAGE_SIZE];
        let page = &mut page[..(bytes.end - start).min(PAGE_SIZE as u64) as usize];
        if memory.read(DeviceAddr(start), page).is_err() {
            return;
        }
        canaries::add_equal(page.as_chunks().0, start, [0; _], zeros);
    }
}

impl Fresh {
    /// Notes memory that the host can reach, and that holds nothing written just after `event`.
    pub fn add(&mut self, bytes: Range<u64>, event: EventIndex) {
        if !bytes.is_empty() {
            self.sources.insert(bytes, Source { shift: 0, since: event, copied: None });
        }
    }

    pub fn forget(&mut self, bytes: Range<u64>) {
        if !bytes.is_empty() {
            self.sources.remove(bytes);
        }
    }

    /// Gives up on all fresh memory, after a launch whose writes are not all known.
    pub fn forget_all(&mut self) {
        self.sources.clear();
    }

    /// Notes an operation's uses of memory, after which those bytes are no longer fresh.
    pub fn follow(&mut self, uses: &[Use]) {
        if !self.sources.is_empty() {
            uses.iter().flat_map(|it| it.bytes.iter()).for_each(|bytes| self.forget(bytes));
        }
    }

    /// The fresh parts of `bytes`, each with its source.
    fn parts(&self, bytes: Range<u64>) -> impl Iterator<Item = (Range<u64>, Source)> {
        let Range { start, end } = bytes;
        self.sources.overlapping(bytes).map(move |(part, &it)| (part.start.max(start)..part.end.min(end), it))
    }

    /// The parts of a buffer that the device has never used, each with the event since which it is unwritten.
    pub fn unused(&self, buffer: Range<u64>) -> impl Iterator<Item = (Range<u64>, EventIndex)> {
        self.parts(buffer).map(|(bytes, source)| (bytes, source.since))
    }

    /// Follows a copy that ran during `event`. Neither side is fresh afterward, unless the target `is_device_only`,
    /// which means out of the host's reach. Then the target is fresh wherever the source was.
    pub fn copy(&mut self, from: &Region, to: &Region, event: EventIndex, is_device_only: bool) {
        if self.sources.is_empty() {
            return;
        }
        let mut moved = Vec::new();
        if is_device_only {
            for (row, target) in contents::row_pairs(from, to) {
                let distance = target.start.wrapping_sub(row.start);
                for (bytes, source) in self.parts(row) {
                    let shift = source.shift.wrapping_sub(distance);
                    let copied = source.copied.or(Some(event));
                    moved.push((shifted(bytes, distance), Source { shift, copied, ..source }));
                }
            }
        }
        self.overwrite(from);
        self.overwrite(to);
        self.sources.extend(moved);
    }

    pub fn overwrite(&mut self, region: &Region) {
        contents::bytes_of(region).iter().for_each(|bytes| self.forget(bytes));
    }

    /// Notes the zeros that a launch is the first to read. `inherited` is the memory whose earlier contents it used.
    pub fn launched(
        &mut self,
        log: &DeviceLog,
        launch: &LaunchRecord,
        inherited: &Ranges,
    ) -> Result<(), LogError> {
        let parts: Vec<_> = inherited.iter().flat_map(|bytes| self.parts(bytes)).collect();
        if parts.is_empty() {
            return Ok(());
        }
        let memory = log.memory_before(launch.index)?;
        let mut zeros = BTreeMap::<Source, Ranges>::new();
        for (bytes, source) in parts {
            add_zeros(&memory, bytes, zeros.entry(source).or_default());
        }
        for (source, zeros) in zeros.into_iter().filter(|(_, zeros)| !zeros.is_empty()) {
            let mut runs: Vec<_> = zeros.iter().collect();
            runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
            let bytes = runs.into_iter().take(MAX_RUNS).map(|run| shifted(run, source.shift)).collect();
            // A host function that was queued before the launch may write until it runs.
            let events = source.since..source.copied.unwrap_or(launch.event);
            let on_host = Zeros { bytes, events };
            self.doubtful.push(Doubtful { launch: launch.index, shift: source.shift, on_host });
        }
        Ok(())
    }

    /// Replays the host to find which doubtful zeros it never wrote. Each launch that read any is checked again, with
    /// those bytes marked as unwritten.
    pub fn find_unwritten(
        self,
        log: &DeviceLog,
        options: &Options,
        drafts: &mut Drafts,
    ) -> Result<(), Error> {
        let zeros: Vec<_> = self.doubtful.iter().map(|it| &it.on_host).collect();
        let mut launches = BTreeMap::<LaunchIndex, RangeMap<u64, EventIndex>>::new();
        for (unwritten, it) in canaries::unwritten(log, &zeros)?.iter().zip(&self.doubtful) {
            for bytes in unwritten.iter() {
                let on_device = shifted(bytes, it.shift.wrapping_neg());
                launches.entry(it.launch).or_default().insert(on_device, it.on_host.events.start);
            }
        }
        for (index, unwritten) in launches {
            let launch = log.launch(index)?;
            let mut known = Knowledge::all_written();
            unwritten.iter().for_each(|(bytes, _)| known.written.remove(bytes.clone()));
            let Ok(checked) = check_alone(log, launch, options, &mut known)? else { continue };
            for mistake in checked.mistakes.into_iter().filter(|it| it.kind == Kind::Uninitialized) {
                let Some(&since) = mistake.access.and_then(|it| unwritten.get(&it.address.0)) else {
                    continue;
                };
                let mut draft = draft_of(mistake, launch, launch.submitted, &Buffers::default());
                draft
                    .context
                    .push(Place::Call(since).remark("the host has not written those bytes since this call"));
                drafts.add(draft);
            }
        }
        Ok(())
    }
}
