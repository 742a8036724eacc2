//! Divides the questions to the host among a long trace's segments, whose replays run side by side.
//!
//! A *part* is as much as one replay must see for its answers to be those of a single pass. So whatever lasts from one
//! segment into the next joins the two.

use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Gathered, side_by_side};
use rewarp_schema::{EventIndex, Trace};

use crate::backtrace::Replay;
use crate::error::Error;

/// Each replay has its own symbols and translated code, which take memory beside the program's.
const MAX_REPLAYS: usize = 16;

/// How many keyframes a replay could start from on its way to `event`.
fn keyframes_before(trace: &Trace, event: EventIndex) -> usize {
    trace.segments().partition_point(|segment| segment.event < event)
}

/// The first event that a replay can stop before, when it starts from each keyframe.
pub fn segment_starts(trace: &Trace) -> impl Iterator<Item = EventIndex> {
    trace.segments().iter().map(|segment| EventIndex(segment.event.0 + 1))
}

/// The start of the segment before that of `event`.
pub fn previous_segment(trace: &Trace, event: EventIndex) -> EventIndex {
    match keyframes_before(trace, event).checked_sub(2) {
        Some(previous) => EventIndex(trace.segments()[previous].event.0 + 1),
        None => EventIndex(0),
    }
}

/// Cuts `questions` wherever a keyframe lies between two of them. `span` gives the first and the last event of each,
/// and they are sorted by the first.
pub fn split<'a, Q>(
    trace: &Trace,
    questions: &'a [Q],
    span: impl Fn(&Q) -> Range<EventIndex>,
) -> Vec<&'a [Q]> {
    let mut last_event = EventIndex(0);
    let parts = questions.chunk_by(|question, next| {
        last_event = last_event.max(span(question).end);
        keyframes_before(trace, span(next).start) <= keyframes_before(trace, last_event)
    });
    parts.collect()
}

/// Runs `work` on each part. The replay that it gets stands no later than where the part before has left it.
pub fn replay<Part: Sync, T: Send, E: From<Error> + Send>(
    log: &DeviceLog,
    parts: &[Part],
    work: impl Fn(&mut Replay<'_>, &Part, &mut Vec<T>) -> Result<(), E> + Sync,
) -> Gathered<T, E> {
    let trace = log.trace();
    let process = log.pid();
    // The trace of an extracted launch has no host.
    let parts = if trace.event_count() == 0 { &[] } else { parts };
    let start = || Ok(Replay::of_process(trace, process)?);
    side_by_side(trace, rayon::current_num_threads().min(MAX_REPLAYS), parts, start, work)
}
