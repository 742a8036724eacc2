//! Reads a trace's segments, and their keyframes.

use std::ops::Range;

use super::Trace;
use super::container::Container;
use crate::frame::Stream;
use crate::{Error, EventIndex, HostEvent, Segment};

/// Reads the segments whose first events the file holds. Their events are renumbered to count from the file's start.
pub(super) fn read(container: &Container) -> Result<Vec<Segment>, Error> {
    let events = container.kept(Stream::Host);
    let mut segments = Vec::<Segment>::new();
    for index in container.kept(Stream::Segments) {
        let mut segment: Segment = container.message(Stream::Segments, index)?;
        if !events.contains(&segment.event.0) {
            continue;
        }
        segment.event.0 -= events.start;
        let is_in_order =
            segments.last().is_none_or(|last| last.event < segment.event && last.ticks <= segment.ticks);
        if !is_in_order || segment.standing.end > container.items(Stream::Standing) {
            return Err(Error::damaged("its list of segments is wrong"));
        }
        segments.push(segment);
    }
    Ok(segments)
}

impl Trace {
    /// The places at which replay can start, in order. The start of the run is not among them.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The first segment, if the file begins in the middle of the run.
    pub fn opening(&self) -> Option<&Segment> {
        self.segments.first().filter(|first| first.event == EventIndex(0))
    }

    /// How many events of the run lie before the file's first.
    pub fn events_dropped(&self) -> u64 {
        self.events.start
    }

    /// The parts of a segment's keyframe. Each has the form of an event, but only its thread and its effects count.
    pub fn keyframe(&self, segment: &Segment) -> impl Iterator<Item = Result<HostEvent, Error>> {
        segment.parts.clone().map(|index| self.container.message(Stream::Keyframes, index))
    }

    /// The items that stand in for the device records before the file's first.
    pub(super) fn standing(&self) -> Range<u64> {
        self.opening().map_or(0..0, |opening| opening.standing.clone())
    }
}
