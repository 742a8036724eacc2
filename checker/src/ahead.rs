//! Checks several launches at once, on a guess about what earlier ones have left in memory.
//!
//! The guess is that every byte has been written, and that none holds an infinity that a kernel made. A result
//! stands if that turns out to be true of all that the launch used, so findings do not depend on the cores.

use std::sync::Arc;

use rewarp_analysis::LaunchRecord;
use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Knowledge, Request};
use rewarp_api::isa::Module;
use rewarp_schema::Step;
use rewarp_schema::device::LaunchEnd;

/// A launch with all that its check needs.
pub struct Ready<'a> {
    pub launch: &'a LaunchRecord,
    pub module: Arc<dyn Module>,
    pub memory: DeviceMemory,
}

pub struct Guessed {
    checked: Checked,
    known: Knowledge,
}

impl Ready<'_> {
    pub fn check(self, known: &mut Knowledge) -> Result<Checked, String> {
        let request = Request { launch: self.launch.index, until: Some(step_limit(self.launch)), known };
        self.module.check(&self.launch.launch, self.memory, request).map_err(|error| error.to_string())
    }

    pub fn guess(self) -> Option<Guessed> {
        let mut known = Knowledge::default();
        known.written.insert(0..u64::MAX);
        Some(Guessed { checked: self.check(&mut known).ok()?, known })
    }
}

impl Guessed {
    /// If the guess was right, brings `known` up to the end of the launch.
    pub fn confirm(self, known: &mut Knowledge) -> Option<Checked> {
        let Checked { inherited, touches, partial, .. } = &self.checked;
        let is_written =
            |range: std::ops::Range<u64>| known.written.within(range.clone()).next() == Some(range);
        let meets_infinity = touches
            .iter()
            .flat_map(|it| it.bytes.iter())
            .any(|bytes| known.infinities_in(bytes).next().is_some());
        if *partial || meets_infinity || !inherited.iter().all(is_written) {
            return None;
        }
        let writes = touches.iter().filter(|it| it.writes).flat_map(|it| it.bytes.iter());
        writes.for_each(|range| known.written.insert(range));
        known.infinities.extend(self.known.infinities);
        Some(self.checked)
    }
}

/// A launch that ran on a GPU has no count of steps, and may never end in the canonical schedule.
fn step_limit(launch: &LaunchRecord) -> Step {
    const INTERRUPTED: u64 = 1 << 22;
    const UNKNOWN: u64 = 1 << 34;
    match (&launch.end, launch.steps) {
        (LaunchEnd::Interrupted, steps) => Step(steps.map_or(INTERRUPTED, |steps| steps.0)),
        (_, steps) => Step(steps.map_or(UNKNOWN, |steps| steps.0.saturating_add(1))),
    }
}
