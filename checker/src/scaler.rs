//! Recognises the overflows that a gradient scaler causes on purpose, so that they are not reported.
//!
//! In mixed-precision training, the scaler raises the scale of the loss until a backward pass overflows. It finds
//! that out with a kernel that checks the gradients, and then skips the step.

use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_schema::{LaunchIndex, Tid};
use rewarp_symbols::checks_scaled_gradients;

pub struct Scaler<'a> {
    log: &'a DeviceLog,
    /// The launches with which the scaler checks the gradients, in order.
    checks: Vec<&'a LaunchRecord>,
}

impl<'a> Scaler<'a> {
    pub fn new(log: &'a DeviceLog) -> Self {
        let checks = log.launches().iter().filter(|it| checks_scaled_gradients(&it.symbol));
        Self { log, checks: checks.collect() }
    }

    /// Whether this launch belongs to a backward pass whose gradients are checked afterwards. A backward pass is
    /// known by being submitted from another thread than the check.
    pub fn expects(&self, index: LaunchIndex) -> bool {
        let next = self.checks.get(self.checks.partition_point(|check| check.index < index));
        let (Some(check), Ok(launch)) = (next, self.log.launch(index)) else { return false };
        // Unscaling by a scale below 1 may overflow too.
        check.index == index || self.submitter(launch) != self.submitter(check)
    }

    fn submitter(&self, launch: &LaunchRecord) -> Tid {
        let first_of_call = self.log.records().get(self.log.records_before(launch.submitted));
        first_of_call.map_or(launch.tid, |record| record.tid)
    }
}
