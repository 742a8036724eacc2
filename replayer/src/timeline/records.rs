//! Places device records on the timeline.
//!
//! One call may run copies, fills and launches in turn, as a graph does. Only its launches have positions. So a
//! copy lies between the end of the launch before it, or else the call, and the start of the launch after it, or
//! else the call's return.

use rewarp_analysis::LaunchRecord;
use rewarp_api::DeviceMemory;
use rewarp_schema::{EventIndex, LaunchIndex};

use super::Timeline;
use crate::Result;
use crate::engine::Cause;
use crate::position::{AFTER_LAUNCH, Position};

/// A time that can be finer than a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub position: Position,
    /// How many device records lie in the past, if that is more than at the position itself.
    pub records: Option<usize>,
}

impl From<Position> for Time {
    fn from(position: Position) -> Self {
        Self { position, records: None }
    }
}

impl Timeline {
    /// How many device records lie in the past at `position`.
    pub(super) fn records_before(&self, position: Position) -> usize {
        if let Position::Device { launch, step, .. } = position
            && let Ok(launch) = self.log.launch(launch)
        {
            return if step == AFTER_LAUNCH { launch.record + 1 } else { launch.record };
        }
        self.log.records_before(position.event())
    }

    /// How many device records lie in the past at `time`.
    pub fn records_at(&self, time: Time) -> usize {
        time.records.unwrap_or_else(|| self.records_before(time.position))
    }

    /// The last launch of the call `event` that comes before the record.
    fn launch_before(&self, event: EventIndex, record: usize) -> Option<&LaunchRecord> {
        let launches = self.log.launches();
        let earlier = &launches[..launches.partition_point(|launch| launch.record < record)];
        earlier.last().filter(|launch| launch.event == event)
    }

    /// The first launch of the call `event` that comes after the record.
    pub(super) fn launch_after(&self, event: EventIndex, record: usize) -> Option<LaunchIndex> {
        let launches = self.log.launches();
        let next = launches.get(launches.partition_point(|launch| launch.record <= record))?;
        if next.event == event { Some(next.index) } else { None }
    }

    /// Goes to the last position in the call `event` before the record, and returns the exact time of that record.
    pub fn go_before_record(&mut self, event: EventIndex, record: usize) -> Result<Time> {
        match self.launch_before(event, record).map(|launch| launch.index) {
            Some(launch) => _ = self.enter(launch, AFTER_LAUNCH)?,
            None => {
                self.entered = None;
                self.go_to_call(event)?;
            }
        }
        Ok(Time { position: self.position(), records: Some(record) })
    }

    /// The time at `position`. If the last stop was at this position, among the copies of one call, the time also
    /// counts the copies that were done.
    pub fn time_at(&self, position: Position) -> Time {
        self.among_records.filter(|time| time.position == position).unwrap_or(position.into())
    }

    /// Like [`Timeline::go`], for a time that may lie between two positions.
    pub fn go_to_time(&mut self, time: Time) -> Result<Cause> {
        let cause = self.go(time.position.into())?;
        self.among_records = Some(time);
        Ok(cause)
    }

    /// Remembers how many device records lie before a stop at a copy or a fill. Going forward the stop is just after
    /// that record, and going backward just before. Call this when any motion has ended.
    pub fn note_stop(&mut self, cause: &Cause, is_backward: bool) {
        self.among_records = None;
        let &Cause::CopyWatch { record: Some(record), .. } = cause else { return };
        let position = self.position();
        let count = if is_backward { record } else { record + 1 };
        if count > self.records_before(position) {
            self.among_records = Some(Time { position, records: Some(count) });
        }
    }

    /// Device memory just before and just after the record of a copy or a fill.
    pub fn memory_around(&self, record: usize) -> [DeviceMemory; 2] {
        [record, record + 1].map(|count| self.log.confirmed_memory(count))
    }
}
