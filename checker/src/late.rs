//! Finds the stretches of a run in which some work had been submitted and had not run yet, as under `--chaos`.
//!
//! A wait of the host in such a stretch does not order that work, though its record comes after the wait's.

use rangemap::RangeSet;
use rewarp_analysis::DeviceLog;
use rewarp_schema::EventIndex;

pub struct Late(RangeSet<u64>);

impl Late {
    pub fn of(log: &DeviceLog) -> Self {
        Self(log.delayed().iter().map(|work| work.events.start.0..work.events.end.0).collect())
    }

    pub fn has_work_at(&self, event: EventIndex) -> bool {
        self.0.contains(&event.0)
    }
}
