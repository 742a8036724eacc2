//! Divides the questions to the host among a long trace's segments, whose replays run side by side.
//!
//! A *part* is as much as one replay must see for its answers to be those of a single pass. So whatever lasts from one
//! segment into the next joins the two.

use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Gathered, side_by_side, start_of};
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
    trace.segments().iter().map(|segment| start_of(segment).event)
}

/// The start of the segment before that of `event`.
pub fn previous_segment(trace: &Trace, event: EventIndex) -> EventIndex {
    match keyframes_before(trace, event).checked_sub(2) {
        Some(previous) => start_of(&trace.segments()[previous]).event,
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

/// Runs `work` on each part. Its replay is at the last keyframe before the part's `first_event`, or has come past that
/// keyframe in the part before.
pub fn replay<Part: Sync, T: Send, E: From<Error> + Send>(
    log: &DeviceLog,
    parts: &[Part],
    first_event: impl Fn(&Part) -> EventIndex + Sync,
    work: impl Fn(&mut Replay<'_>, &Part, &mut Vec<T>) -> Result<(), E> + Sync,
) -> Gathered<T, E> {
    let trace = log.trace();
    let process = log.pid();
    // The trace of an extracted launch has no host.
    let parts = if trace.event_count() == 0 { &[] } else { parts };
    let start = |part: &Part| Ok(Replay::towards(trace, process, first_event(part))?);
    side_by_side(trace, rayon::current_num_threads().min(MAX_REPLAYS), parts, start, |host, part, found| {
        // Even a keyframe that is next is worth the jump, which undoes what the part before did to memory.
        if let Some(segment) = host.machine.latest_segment(|start| start.event <= first_event(part))
            && segment.event >= host.machine.now().event
        {
            host.machine.jump(&segment).map_err(Error::from)?;
        }
        work(host, part, found)
    })
}
