//! Decides when the program may defer its calls, so that the device gets them only at the program's next stop.
//!
//! That is so while an operation is only handed to a vendor's device, and needs nothing more of the host.

use rewarp_api::plugin::{Deferral, Snapshots};

use crate::Device;
use crate::journal::Keeping;

impl Device {
    pub(super) fn terms_of_deferral(&self) -> Option<Deferral> {
        // An idle device gets its next work at once.
        let is_busy = !self.flight.is_empty() && !self.flight.is_overdue() && self.flight.paused.is_none();
        let is_undisturbed = self.fault.is_none() && self.queue.is_empty() && self.shares.is_empty();
        let waits_for_work = match self.options.snapshots {
            Snapshots::Auto => self.journal.keeping == Keeping::Changes,
            Snapshots::None => !self.journal.budget.is_exhausted(),
            Snapshots::All | Snapshots::Matching(_) => true,
        };
        if !is_busy || !is_undisturbed || waits_for_work || self.options.chaos.is_some() {
            return None;
        }
        // While the program lags, the callback thread is there to bring it what the deferred launches write.
        let needs_unwritten = self.mirror.has_exposed();
        if needs_unwritten && !(self.mirror.is_tracked && self.lag.is_behind()) {
            return None;
        }
        Some(Deferral { avoided: self.mirror.hidden_bounds(), needs_unwritten })
    }
}
