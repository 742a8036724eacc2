//! Finds bytes that nothing wrote on the device, that are copied to the host, and that the host then reads.

use std::ops::Range;

use rewarp_analysis::{DeviceLog, LogError};
use rewarp_api::check::{Circumstances, Kind, Knowledge};
use rewarp_api::isa::Space;
use rewarp_schema::device::Region;
use rewarp_schema::host::Effect;
use rewarp_schema::{EventIndex, HostAddr, Trace};

use crate::buffers::Buffers;
use crate::contents;
use crate::draft::{Draft, Drafts, Place};
use crate::error::Error;
use crate::vigil::{self, Fate, Reads, Vigil};

/// A smaller gap may be padding, which the host reads when it copies a structure.
const LEAST_GAP_BYTES: u64 = 32;
/// That is unlikely where it is the only gap in a copy of this size.
const LEAST_ARRAY_BYTES: u64 = 128;
const MAX_GAPS_OF_A_COPY: usize = 16;
const NEVER: EventIndex = EventIndex(u64::MAX);

#[derive(Default)]
pub struct Downloads {
    vigils: Vec<Vigil>,
    /// For each, the finding if the host reads it.
    drafts: Vec<Draft>,
}

impl Downloads {
    /// Notes a copy to host memory, which the host has from the end of `events` on.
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
        let is_alone = gaps.len() == 1;
        let is_no_padding = |gap: &contents::Gap| {
            let size = gap.target.end - gap.target.start;
            size >= LEAST_GAP_BYTES || size == total || is_alone && total >= LEAST_ARRAY_BYTES
        };
        for gap in gaps.into_iter().filter(is_no_padding).take(MAX_GAPS_OF_A_COPY) {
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
            let reads = if size >= LEAST_GAP_BYTES || size == total { Reads::Any } else { Reads::Inside };
            self.vigils.push(Vigil { bytes: gap.target, events: events.end..NEVER, reads });
            self.drafts.push(draft);
        }
    }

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

/// Whether the vigil's addresses get other memory before the event `end`, which is no write.
fn is_remapped(trace: &Trace, vigil: &Vigil, end: EventIndex) -> Result<bool, LogError> {
    let overlaps =
        |at: HostAddr, len: u64| at.0 < vigil.bytes.end && vigil.bytes.start < at.0.saturating_add(len);
    let replaces = |effect: &Effect| match *effect {
        Effect::Map(ref mapping) => overlaps(mapping.at, mapping.len),
        Effect::Unmap { at, len } | Effect::Discard { at, len } => overlaps(at, len),
        Effect::Remap { at, len, to, new_len } => overlaps(at, len) || overlaps(to, new_len),
        _ => false,
    };
    for event in vigil.events.start.0..end.0.min(trace.event_count()) {
        if trace.event(EventIndex(event))?.effects.iter().any(replaces) {
            return Ok(true);
        }
    }
    Ok(false)
}
