//! Lets the program go on beside work that takes long, since that may be waiting for the host.
//!
//! The runtime's callback thread then keeps looking at the device, and keeps the memory that both sides touch equal.

use std::time::Duration;

use rewarp_api::plugin::{Fatal, Host};
use rewarp_schema::OperationId;
use rewarp_schema::device::{Action, Ending, LaunchEnd};

use crate::Device;
use crate::flight::STILL_RUNNING;
use crate::journal::log;
use crate::postpone::thread_count;

/// The id under which the callback thread looks at overdue work. No operation has this number.
pub(super) const WATCH: OperationId = OperationId(u64::MAX);

/// How long the callback thread waits for the device at a time. No other thread runs meanwhile.
const WATCH_SLICE: Duration = Duration::from_millis(1);
/// How long it waits at a time while the program only waits too. A signal is held up for this long.
const IDLE_WATCH_SLICE: Duration = Duration::from_millis(50);

impl Device {
    /// Marks `operations` as overdue, and has the callback thread watch them.
    pub(super) fn note_overdue(
        &mut self,
        host: &mut dyn Host,
        operations: &[OperationId],
    ) -> Result<(), Fatal> {
        tracing::debug!("the device is slow to finish, so the program goes on beside it");
        self.flight.has_overlapped = true;
        self.flight.overdue.extend(self.flight.among(operations));
        // Whatever `--chaos` holds back may be what they wait for.
        self.queue.want_all();
        if self.flight.is_watched || self.idle_function.is_none() {
            return Ok(());
        }
        self.flight.is_watched = true;
        self.come_back(host, WATCH)
    }

    /// The callback thread's turn: exchanges mirrored and shared memory with the running work, and waits briefly for
    /// it. Asks for another turn while any work is overdue.
    pub(super) fn watch(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.flight.is_overdue() && self.fault.is_none() {
            let result = self.exchange_mirrors(host);
            self.survive(host, result)?;
            self.look_at_shares(host)?;
            self.import(host)?;
            // Two threads are the callback thread and the one that waits.
            let is_alone = !self.mirror.has_exposed() && self.shares.is_empty();
            let is_idle = self.is_blocked() && is_alone && thread_count(host) <= 2;
            let slice = if is_idle { IDLE_WATCH_SLICE } else { WATCH_SLICE };
            self.await_tasks(host, &Vec::from_iter(self.flight.overdue.clone()), slice)?;
        }
        self.flight.is_watched = self.flight.is_overdue();
        if self.flight.is_watched { self.come_back(host, WATCH) } else { Ok(()) }
    }

    /// Logs the launches in flight as beyond recomputation, and asks for a keyframe. They may see what the host writes
    /// now, so running them again would not give their results.
    pub(super) fn disown_running(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.journal.budget.ask_for_keyframe();
        let launches =
            self.flight.tasks.iter().filter(|(_, kernel)| kernel.is_some()).map(|(&id, _)| id).collect();
        let ending = Ending { end: LaunchEnd::Unknown { reason: STILL_RUNNING.into() }, fault: None };
        log(host, Action::Abandoned { launches, ending })
    }
}
