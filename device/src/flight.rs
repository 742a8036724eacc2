//! Follows the work that a vendor's device has been given and has not finished.
//!
//! Most work is handed over and left to run. Where the host needs a result, the call waits for it, until the work is
//! [overdue](crate::overdue).

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rewarp_api::plugin::{Fatal, Host};
use rewarp_schema::OperationId;
use rewarp_schema::device::{Action, Span};

use crate::backend::{Cause, Command, Failure, Progress, Task};
use crate::journal::{Keeping, log};
use crate::{Device, DeviceError, pause};

/// The reason why a launch in flight is logged with an unknown end. A later record says more, if the program lives to
/// learn it.
pub(super) const STILL_RUNNING: &str = "the program did not wait for it";

/// How long a call waits before work counts as overdue.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a call waits for a launch that is to be stored. It is longer, as a driver may compile the kernel first.
const PATIENCE_FOR_SNAPSHOT: Duration = Duration::from_secs(10);
/// The device is asked for news after this many tasks, so that the list of those in flight stays short.
const TASKS_PER_POLL: u32 = 256;
/// With this many in flight, the program waits for the older half.
const MOST_TASKS: usize = 4096;

/// The tasks *in flight*: those that a vendor's device has been given, and is not known to have finished.
#[derive(Default)]
pub(super) struct Flight {
    /// Each task in flight, with its kernel's name if it is a launch.
    pub tasks: BTreeMap<OperationId, Option<String>>,
    pub overdue: BTreeSet<OperationId>,
    /// Work that needs the results of overdue tasks.
    pub held: Vec<OperationId>,
    /// The program has run beside a kernel, and what that kernel wrote has not all been brought to it yet.
    pub has_overlapped: bool,
    /// The callback thread has been asked to look at the overdue tasks.
    pub is_watched: bool,
    /// A launch has ended, and the memory that both sides touch has not been looked at since.
    pub is_unlooked: bool,
    /// The time left to wait for the last launch, if that wait has paused for a signal. The launch is not in `tasks`.
    pub paused: Option<Duration>,
    /// How many tasks have been handed over since the device was last asked for news.
    unpolled: u32,
}

impl Flight {
    pub fn holds(&self, id: OperationId) -> bool {
        self.tasks.contains_key(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Those of `operations` that are in flight.
    pub fn among(&self, operations: &[OperationId]) -> Vec<OperationId> {
        operations.iter().copied().filter(|&id| self.holds(id)).collect()
    }

    pub fn is_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    pub fn all(&self) -> Vec<OperationId> {
        self.tasks.keys().copied().collect()
    }
}

/// What has become of a task by the time that it is logged.
pub(super) enum Issued {
    Finished(Span),
    Running,
    /// The launch runs, but the wait for it has paused for a signal. Issuing it again goes on with the wait.
    Paused,
    /// The task was not handed over, since earlier work has turned out to have faulted.
    Never,
    Failed(Failure),
}

impl Device {
    /// Gives the back end a task. If its changes must be seen, or if that is still cheap, waits for it.
    pub(super) fn issue(&mut self, host: &mut dyn Host, mut task: Task) -> Result<Issued, DeviceError> {
        let id = task.id;
        let kernel = if let Command::Launch(job) = &task.command { Some(job.name.clone()) } else { None };
        let mut limit = self.flight.paused.take();
        let mut is_awaited = limit.is_some();
        if limit.is_none() {
            let patience = self.patience_for(host, kernel.is_some());
            is_awaited = patience.is_some();
            if is_awaited && self.settle_all(host)? {
                limit = patience;
            }
            if self.fault.is_some() {
                return Ok(Issued::Never);
            }
            task.after = self.flight.among(&task.after);
            if host.is_deferred() {
                self.backend.submit_with_others(task);
            } else {
                self.backend.submit(task);
            }
        }
        if let Some(limit) = limit {
            let progress = match kernel {
                Some(_) => self.await_launch(host, id, limit),
                None => self.ask_backend(host, &[id], limit),
            };
            if let Some(failure) = progress.failure {
                return Ok(Issued::Failed(failure));
            }
            if let Some(finished) = progress.finished.first() {
                return Ok(Issued::Finished(finished.time));
            }
            if self.flight.paused.is_some() {
                return Ok(Issued::Paused);
            }
        }
        if kernel.is_some() && !is_awaited && self.mirror.has_exposed() {
            self.fall_behind(host)?;
        }
        self.flight.tasks.insert(id, kernel);
        self.flight.unpolled += 1;
        if is_awaited {
            if self.journal.keeping == Keeping::Changes {
                self.journal.keeping = Keeping::Recipes;
            }
            self.note_overdue(host, &[id])?;
        }
        Ok(Issued::Running)
    }

    /// How long to wait for a task that is about to be handed over. `None` leaves it to run.
    fn patience_for(&mut self, host: &mut dyn Host, is_launch: bool) -> Option<Duration> {
        if self.is_software() || host.observer().is_some() {
            Some(Duration::MAX)
        } else if is_launch && self.mirror.has_exposed() && self.journal.keeping != Keeping::Changes {
            self.lag.count_launch();
            if self.may_lag() { None } else { Some(PATIENCE) }
        } else if self.journal.keeping == Keeping::Changes {
            Some(PATIENCE_FOR_SNAPSHOT)
        } else if self.journal.keeping == Keeping::Nothing && self.journal.budget.wait(self.in_use) {
            // With nothing to recompute from, only waiting tells which launch has faulted.
            Some(PATIENCE_FOR_SNAPSHOT)
        } else {
            None
        }
    }

    /// Waits for a launch that has just been handed over. The wait pauses if the program has a signal to take.
    fn await_launch(&mut self, host: &mut dyn Host, id: OperationId, limit: Duration) -> Progress {
        let began = Instant::now();
        let mut progress = Progress::default();
        let must_pause = pause::pausable_unless(self.forbids_pauses, host, &mut |interrupt| {
            progress = self.backend.wait(&[id], limit, interrupt)
        });
        if !must_pause {
            return progress;
        }
        if progress.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Interrupted)
            && let Some(remote) = self.remote()
        {
            progress = remote.take_back_interrupt();
        }
        if progress.finished.is_empty() && progress.failure.is_none() {
            self.flight.paused = Some(limit.saturating_sub(began.elapsed()));
            // A handler may write to memory that the kernel writes too.
            self.flight.has_overlapped = true;
        }
        progress
    }

    fn ask_backend(&mut self, host: &mut dyn Host, operations: &[OperationId], limit: Duration) -> Progress {
        let mut progress = Progress::default();
        host.interruptible(&mut |interrupt| progress = self.backend.wait(operations, limit, interrupt));
        progress
    }

    /// Waits for those of `operations` that are in flight, for at most `limit`. Returns whether they have ended.
    pub(super) fn await_tasks(
        &mut self,
        host: &mut dyn Host,
        operations: &[OperationId],
        limit: Duration,
    ) -> Result<bool, Fatal> {
        self.collect(host, &self.flight.among(operations), limit)?;
        if std::mem::take(&mut self.flight.is_unlooked) && self.fault.is_none() {
            self.catch_up(host)?;
        }
        self.flight.has_overlapped &= !self.flight.tasks.is_empty();
        Ok(self.flight.among(operations).is_empty())
    }

    /// Waits for `operations` and logs what has finished, but does not bring the program what launches wrote.
    fn collect(
        &mut self,
        host: &mut dyn Host,
        operations: &[OperationId],
        limit: Duration,
    ) -> Result<(), Fatal> {
        let Progress { finished, failure } = self.ask_backend(host, operations, limit);
        self.flight.unpolled = 0;
        for it in &finished {
            self.flight.is_unlooked |= self.flight.tasks.remove(&it.operation).flatten().is_some();
            self.flight.overdue.remove(&it.operation);
            self.queue.times.insert(it.operation, it.time);
        }
        if !finished.is_empty() {
            self.queue.ready.extend(std::mem::take(&mut self.flight.held));
            log(host, Action::Finished(finished))?;
        }
        failure.map_or(Ok(()), |failure| self.abandon(host, failure))
    }

    /// Learns what has finished, without waiting.
    pub(super) fn poll(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.flight.tasks.is_empty() {
            Ok(())
        } else {
            self.await_tasks(host, &[], Duration::ZERO).map(drop)
        }
    }

    /// Keeps the program from running too far ahead of the device.
    pub(super) fn throttle(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.flight.unpolled < TASKS_PER_POLL {
            return Ok(());
        }
        if self.flight.tasks.len() < MOST_TASKS {
            let may_lag = self.lag.is_behind() && !self.flight.is_overdue();
            return if may_lag { self.collect(host, &[], Duration::ZERO) } else { self.poll(host) };
        }
        self.settle(host, &self.flight.all()[..MOST_TASKS / 2]).map(drop)
    }

    /// Waits a short time for `operations` to leave flight, and returns whether they have. If not, they become overdue.
    pub(super) fn settle(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<bool, Fatal> {
        if self.flight.among(operations).is_empty() {
            self.catch_up_if_stale(host)?;
            return Ok(true);
        }
        let limit = if self.flight.is_overdue() { Duration::ZERO } else { PATIENCE };
        if self.await_tasks(host, operations, limit)? {
            return Ok(true);
        }
        self.note_overdue(host, operations)?;
        Ok(false)
    }

    /// Like [`Device::settle`], for all work, which may be much: the wait goes on for as long as tasks finish.
    pub(super) fn settle_all(&mut self, host: &mut dyn Host) -> Result<bool, Fatal> {
        while !self.flight.tasks.is_empty() && !self.flight.is_overdue() {
            let all = self.flight.all();
            if !self.await_tasks(host, &all, PATIENCE)? && self.flight.tasks.len() == all.len() {
                break;
            }
        }
        self.settle(host, &self.flight.all())
    }

    /// Like [`Device::settle`], for a thread that can do nothing else. It logs the operations that are left in flight.
    pub(super) fn block_on(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<(), Fatal> {
        // Without a callback thread, nobody else would look at the device.
        if self.idle_function.is_none() && !self.flight.among(operations).is_empty() {
            self.await_tasks(host, operations, Duration::MAX)?;
        }
        if self.settle(host, operations)? {
            return Ok(());
        }
        // If the program is killed now, these are what it hung in.
        log(host, Action::Overdue(self.flight.among(operations)))
    }
}
