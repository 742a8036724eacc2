//! Finds kernels that use managed memory which nothing has written.
//!
//! The host's writes to it are not in the trace, unless they change it. So where a launch is the first to read some
//! bytes, and finds zeros, the host is replayed to see whether it wrote those. If not, the launch is checked again with
//! them unwritten.

use std::collections::BTreeMap;
use std::ops::Range;

use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Kind, Knowledge, Ranges};
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::buffers::Buffers;
use crate::draft::{Drafts, Place};
use crate::error::Error;
use crate::launch::draft_of;
use crate::options::Options;
use crate::reexecution::check_alone;
use crate::uses::Use;
use crate::vigil::{self, Fate, Reads, Vigil, WIDEST_ACCESS};

/// Only a launch's longest runs of zeros are looked into.
const MAX_RUNS_OF_A_LAUNCH: usize = 16;
const WORD_BYTES: u64 = 4;
const SAMPLES: u64 = 8;

#[derive(Default)]
pub struct Managed {
    /// The managed memory that the device has neither read nor written since it was allocated.
    fresh: Ranges,
    vigils: Vec<Vigil>,
    /// For each vigil, the launch that reads its bytes.
    readers: Vec<LaunchIndex>,
}

/// Adds to `zeros` the whole words of `bytes` that hold zeros.
fn add_zeros(memory: &DeviceMemory, bytes: Range<u64>, zeros: &mut Ranges) {
    let mut start = bytes.start.next_multiple_of(WORD_BYTES);
    while start < bytes.end {
        let mut page = [0; PAGE_SIZE];
        let page = &mut page[..(bytes.end - start).min(PAGE_SIZE as u64) as usize];
        if memory.read(DeviceAddr(start), page).is_err() {
            return;
        }
        let (words, _) = page.as_chunks::<{ WORD_BYTES as usize }>();
        let mut at = start;
        for run in words.chunk_by(|one, next| (*one == [0; _]) == (*next == [0; _])) {
            let end = at + WORD_BYTES * run.len() as u64;
            if run[0] == [0; _] {
                zeros.insert(at..end);
            }
            at = end;
        }
        start += PAGE_SIZE as u64;
    }
}

/// Picks a few single words of a run that the host has partly written, from its last word back, to be watched again.
/// They lie so far apart that no one access covers two.
fn samples_of(run: &Vigil) -> impl Iterator<Item = Vigil> {
    let length = run.bytes.end - run.bytes.start;
    let distance = (length / SAMPLES).max(2 * WIDEST_ACCESS).next_multiple_of(WORD_BYTES);
    let ends = (run.bytes.start + WORD_BYTES..=run.bytes.end).rev().step_by(distance as usize);
    ends.filter(move |_| length > WORD_BYTES).map(|end| Vigil {
        bytes: end - WORD_BYTES..end,
        events: run.events.clone(),
        reads: Reads::None,
    })
}

impl Managed {
    pub fn allocated(&mut self, bytes: Range<u64>) {
        self.fresh.insert(bytes);
    }

    pub fn forget(&mut self, bytes: Range<u64>) {
        self.fresh.remove(bytes);
    }

    /// Gives up on all fresh memory, after a launch whose writes are not all known.
    pub fn forget_all(&mut self) {
        self.fresh = Ranges::default();
    }

    /// Notes an operation's uses of memory, after which those bytes are no longer fresh.
    pub fn follow(&mut self, uses: &[Use]) {
        if !self.fresh.is_empty() {
            uses.iter().flat_map(|it| it.bytes.iter()).for_each(|bytes| self.fresh.remove(bytes));
        }
    }

    /// Notes the runs of zeros that a launch is the first to read. `inherited` is the memory whose earlier contents
    /// it used.
    pub fn launched(
        &mut self,
        log: &DeviceLog,
        launch: &LaunchRecord,
        inherited: &Ranges,
        buffers: &Buffers,
    ) -> Result<(), LogError> {
        if self.fresh.first_common(inherited).is_none() {
            return Ok(());
        }
        let memory = log.memory_before(launch.index)?;
        let mut zeros = Ranges::default();
        for bytes in inherited.iter().flat_map(|bytes| self.fresh.within(bytes)) {
            add_zeros(&memory, bytes, &mut zeros);
        }
        let mut runs: Vec<_> = zeros.iter().collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
        for bytes in runs.into_iter().take(MAX_RUNS_OF_A_LAUNCH) {
            let Some(buffer) = buffers.holding(bytes.start) else { continue };
            // Watch until the launch runs, since a host function that was queued before it may write long after its
            // call.
            self.vigils.push(Vigil { bytes, events: buffer.allocated..launch.event, reads: Reads::None });
            self.readers.push(launch.index);
        }
        Ok(())
    }

    /// Replays the host to find which of those runs it never wrote, and checks their launches again with them
    /// unwritten.
    pub fn find_unwritten(
        self,
        log: &DeviceLog,
        options: &Options,
        drafts: &mut Drafts,
    ) -> Result<(), Error> {
        let mut unwritten = BTreeMap::<LaunchIndex, Vec<&Vigil>>::new();
        let mut samples = Vec::new();
        let mut sample_readers = Vec::new();
        for ((fate, vigil), &launch) in
            vigil::keep(log, &self.vigils)?.iter().zip(&self.vigils).zip(&self.readers)
        {
            if matches!(fate, Fate::Untouched) {
                unwritten.entry(launch).or_default().push(vigil);
            } else {
                samples.extend(samples_of(vigil));
                sample_readers.resize(samples.len(), launch);
            }
        }
        for ((fate, sample), &launch) in vigil::keep(log, &samples)?.iter().zip(&samples).zip(&sample_readers)
        {
            if matches!(fate, Fate::Untouched) {
                unwritten.entry(launch).or_default().push(sample);
            }
        }
        for (index, vigils) in unwritten {
            let launch = log.launch(index)?;
            let mut known = Knowledge::all_written();
            vigils.iter().for_each(|it| known.written.remove(it.bytes.clone()));
            let Ok(checked) = check_alone(log, launch, options, &mut known)? else { continue };
            for mistake in checked.mistakes.into_iter().filter(|it| it.kind == Kind::Uninitialized) {
                let read = mistake.access.map_or(0, |it| it.address.0);
                let Some(vigil) = vigils.iter().find(|it| it.bytes.contains(&read)) else { continue };
                let mut draft = draft_of(mistake, launch, launch.submitted, &Buffers::default());
                draft
                    .context
                    .push(Place::Call(vigil.events.start).remark("the managed memory was allocated"));
                drafts.add(draft);
            }
        }
        Ok(())
    }
}
