//! Logs the launches that had not run when their process ended, so that no report takes them for checked.

use rewarp_api::plugin::{Fatal, Host};
use rewarp_schema::device::{Ending, LaunchEnd, Span, Work};

use crate::journal::Keeping;
use crate::run::Done;
use crate::{Device, Job};

impl Device {
    pub(super) fn log_unrun(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        // After a fault nothing was going to run, and an exchange that hangs has records of its own.
        if self.fault.is_some() || self.queue.exchanges.is_waiting() || !self.queue.has_kernels() {
            return Ok(());
        }
        self.journal.keeping = Keeping::Nothing;
        while let Some((id, job)) = self.queue.take_first() {
            let mut done = Done::new(Work::Marker, None);
            if let Some(Job::Kernel(job)) = job {
                let end = LaunchEnd::Unknown { reason: "its process ended first".into() };
                done = self.record_of(job, Ending { end, fault: None }, None, None);
            }
            self.complete(host, id, Span::now(), done)?;
        }
        Ok(())
    }
}
