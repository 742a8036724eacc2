//! Finds the stretches of a run in which some work had been submitted and had not run yet, as under `--chaos`.
//!
//! A wait of the host in such a stretch does not order that work, though its record comes after the wait's.

use rangemap::RangeSet;
use rewarp_analysis::DeviceLog;
use rewarp_schema::EventIndex;
use rewarp_schema::device::Action;

pub struct Late(RangeSet<u64>);

impl Late {
    pub fn of(log: &DeviceLog) -> Self {
        let mut events = RangeSet::new();
        for record in log.records().iter() {
            if let Action::Ran(operation) = &record.action
                && operation.submitted < record.event
            {
                events.insert(operation.submitted.0..record.event.0);
            }
        }
        Self(events)
    }

    pub fn has_work_at(&self, event: EventIndex) -> bool {
        self.0.contains(&event.0)
    }
}
