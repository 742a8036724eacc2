//! Finds bytes that nothing wrote on the device, that are copied to the host, and that the host then reads.
//!
//! Copying unwritten bytes is harmless in itself. So the pass over the device records only notes each such *gap*, and
//! a replay of the host (`vigil.rs`) then finds out whether the program reads it. The same goes for the part of
//! a managed buffer that the device has left alone.

use std::ops::Range;

use rewarp_analysis::{DeviceLog, LogError};
use rewarp_api::check::{Circumstances, Kind, Knowledge};
use rewarp_api::isa::Space;
use rewarp_schema::device::Region;
use rewarp_schema::host::Effect;
use rewarp_schema::{EventIndex, HostAddr, Trace};

use crate::buffers::{Buffer, Buffers};
use crate::contents;
use crate::draft::{Draft, Drafts, Place};
use crate::error::Error;
use crate::fresh::Fresh;
use crate::vigil::{self, Fate, Reads, Vigil};
use crate::windows::NEVER;

/// A smaller gap may be padding, which the host reads when it copies a structure.
const LEAST_GAP_BYTES: u64 = 32;
/// In a copy of at least this size, a small gap that is the only one is unlikely to be padding.
const LEAST_ARRAY_BYTES: u64 = 128;
const MAX_GAPS_OF_A_COPY: usize = 16;

#[derive(Default)]
pub struct Downloads {
    vigils: Vec<Vigil>,
    /// For each vigil, the finding to report if the host reads its bytes.
    drafts: Vec<Draft>,
}

/// Decides which reads of `gap` are mistakes. It is one of `count` gaps in a copy or a buffer of `total` bytes. Returns
/// `None` if it may be padding, and so is not to be watched.
fn reads_that_count(gap: &Range<u64>, count: usize, total: u64) -> Option<Reads> {
    let size = gap.end - gap.start;
    if size >= LEAST_GAP_BYTES || size == total {
        Some(Reads::Any)
    } else if count == 1 && total >= LEAST_ARRAY_BYTES {
        Some(Reads::Inside)
    } else {
        None
    }
}

impl Downloads {
    /// Watches the parts of a managed buffer that the device has never used, up to `end`, the event that frees it.
    pub fn add_managed(&mut self, buffer: &Buffer, fresh: &Fresh, end: EventIndex) {
        let total = buffer.bytes.end - buffer.bytes.start;
        let gaps: Vec<_> = fresh.unused(buffer.bytes.clone()).collect();
        let watched = gaps.iter().filter_map(|gap| Some((reads_that_count(&gap.0, gaps.len(), total)?, gap)));
        for (reads, (bytes, since)) in watched.take(MAX_GAPS_OF_A_COPY) {
            let message = "the host reads managed memory that nothing has written".into();
            let remark = Place::Call(*since).remark("it is unwritten since this call");
            let mut draft = Draft::new(Kind::Uninitialized, message, vec![remark]);
            draft.circumstances.memory = Some(Space::Global);
            self.vigils.push(Vigil { bytes: bytes.clone(), events: *since..end, reads, is_mirrored: true });
            self.drafts.push(draft);
        }
    }

    /// Notes a copy to host memory. `events` runs from the call that submitted it to the call in which it ran.
    pub fn add(
        &mut self,
        from: &Region,
        to: &Region,
        events: Range<EventIndex>,
        known: &Knowledge,
        buffers: &Buffers,
    ) {
        let gaps = contents::gaps(known, from, to);
        let total = contents::bytes_of(to).count();
        let count = gaps.len();
        let watched =
            gaps.into_iter().filter_map(|gap| Some((reads_that_count(&gap.target, count, total)?, gap)));
        for (reads, gap) in watched.take(MAX_GAPS_OF_A_COPY) {
            let size = gap.target.end - gap.target.start;
            let message = format!(
                "the host reads what a copy has brought from {size} bytes of device memory that nothing has written"
            );
            let mut draft =
                Draft::new(Kind::Uninitialized, message, vec![Place::Call(events.start).remark("the copy")]);
            draft.circumstances = Circumstances { memory: Some(Space::Global), ..Circumstances::default() };
            if let Some(buffer) = buffers.holding(gap.source) {
                buffer.mention(&mut draft, gap.source);
            }
            self.vigils.push(Vigil {
                bytes: gap.target,
                events: events.end..NEVER,
                reads,
                is_mirrored: false,
            });
            self.drafts.push(draft);
        }
    }

    /// Replays the host, and adds at most one draft for each copy whose unwritten bytes are read.
    pub fn find_reads(self, log: &DeviceLog, drafts: &mut Drafts) -> Result<(), Error> {
        let mut last_copy = None;
        for ((fate, mut draft), vigil) in
            vigil::keep(log, &self.vigils)?.into_iter().zip(self.drafts).zip(&self.vigils)
        {
            if let Fate::Read { place, before } = fate
                && !is_remapped(log.trace(), vigil, before)?
                && last_copy.replace(vigil.events.start) != Some(vigil.events.start)
            {
                draft.faults.push(place.remark("the host's read"));
                drafts.add(draft);
            }
        }
        Ok(())
    }
}

/// Whether the vigil's addresses are mapped anew before the event `end`. That replaces their contents, and no
/// watchpoint notices it.
fn is_remapped(trace: &Trace, vigil: &Vigil, end: EventIndex) -> Result<bool, LogError> {
    let overlaps =
        |at: HostAddr, len: u64| at.0 < vigil.bytes.end && vigil.bytes.start < at.0.saturating_add(len);
    let replaces = |effect: &Effect| match *effect {
        Effect::Map(ref mapping) => overlaps(mapping.at, mapping.len),
        Effect::Unmap { at, len } | Effect::Discard { at, len } => overlaps(at, len),
        Effect::Remap { at, len, to, new_len } => overlaps(at, len) || overlaps(to, new_len),
        _ => false,
    };
    for event in vigil.events.start.0 + 1..end.0.min(trace.event_count()) {
        if trace.event(EventIndex(event))?.effects.iter().any(replaces) {
            return Ok(true);
        }
    }
    Ok(false)
}
