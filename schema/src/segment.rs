//! [`Segment`]: a place in a trace at which replay can start.
//!
//! A long recording opens a new one now and then. Replay can so skip ahead, and `record --last` can drop the old
//! ones.

use std::ops::Range;

use crate::generated::host_capnp::segment;
use crate::message::Message;
use crate::{Error, EventIndex, Pid, Ticks, Tid};

/// A segment opens with a keyframe: the state of all processes just before `event`, which is a pause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub event: EventIndex,
    pub ticks: Ticks,
    pub processes: Vec<Pid>,
    /// The threads that are stopped at an event, such as a syscall, and have run no instruction since.
    pub resting: Vec<Tid>,
    /// The keyframe's items in their stream.
    pub(crate) parts: Range<u64>,
    /// The items that repeat those earlier device records which are still in force, such as live allocations.
    pub(crate) standing: Range<u64>,
}

impl Message for Segment {
    type Schema = segment::Owned;

    fn write(&self, mut to: segment::Builder<'_>) {
        to.set_event(self.event.0);
        to.set_ticks(self.ticks.0);
        to.set_first_part(self.parts.start);
        to.set_parts(self.parts.end - self.parts.start);
        to.set_first_standing(self.standing.start);
        to.set_standing(self.standing.end - self.standing.start);
        let mut processes = to.reborrow().init_processes(self.processes.len() as u32);
        for (place, pid) in (0..).zip(&self.processes) {
            processes.set(place, pid.0);
        }
        let mut resting = to.init_resting(self.resting.len() as u32);
        for (place, tid) in (0..).zip(&self.resting) {
            resting.set(place, tid.0);
        }
    }

    fn read(from: segment::Reader<'_>) -> Result<Self, Error> {
        let items = |first: u64, count: u64| first..first.saturating_add(count);
        Ok(Self {
            event: EventIndex(from.get_event()),
            ticks: Ticks(from.get_ticks()),
            processes: from.get_processes()?.iter().map(Pid).collect(),
            resting: from.get_resting()?.iter().map(Tid).collect(),
            parts: items(from.get_first_part(), from.get_parts()),
            standing: items(from.get_first_standing(), from.get_standing()),
        })
    }
}
