//! Follows the work that a vendor's device has been given and has not finished.
//!
//! Most work is handed over and left to run. Where the host needs a result, the call waits for it. Work that takes too
//! long may itself be waiting for the host, so it becomes *overdue*: the program goes on, and the runtime's callback
//! thread keeps looking at the device, and keeps the memory that both sides touch equal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rewarp_api::plugin::{Fatal, Host};
use rewarp_schema::OperationId;
use rewarp_schema::device::{Action, Ending, LaunchEnd, Span};

use crate::backend::{Cause, Command, Failure, Progress, Task};
use crate::cpu::cause_of;
use crate::journal::{Keeping, log};
use crate::postpone::thread_count;
use crate::{Device, DeviceError};

/// The callback that looks at overdue work. No operation has this number.
pub(super) const WATCH: OperationId = OperationId(u64::MAX);

/// A launch in flight is logged with this. A later record says more, if the program lives to learn it.
pub(super) const STILL_RUNNING: &str = "the program did not wait for it";

/// How long a call waits before work counts as overdue.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for a launch that is to be stored. A driver may compile it first.
const PATIENCE_FOR_SNAPSHOT: Duration = Duration::from_secs(10);
/// How long the callback thread waits for the device at a time. No other thread runs meanwhile.
const WATCH_SLICE: Duration = Duration::from_millis(1);
/// The same while the program only waits. A signal is held up for this long.
const IDLE_WATCH_SLICE: Duration = Duration::from_millis(50);
/// The device is asked for news after this many tasks, so that the list of those in flight stays short.
const TASKS_PER_POLL: u32 = 256;
/// With this many in flight, the program waits for the older half.
const MOST_TASKS: usize = 4096;

static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

/// Whether a vendor's device has faulted for any program that this process records. It saves searching a long trace.
pub fn has_vendor_faulted() -> bool {
    HAS_FAULTED.load(Ordering::Relaxed)
}

#[derive(Default)]
pub(super) struct Flight {
    /// Launches have their kernels' names.
    tasks: BTreeMap<OperationId, Option<String>>,
    overdue: BTreeSet<OperationId>,
    /// Work that needs the results of overdue tasks.
    pub held: Vec<OperationId>,
    /// The program has run beside a kernel, and what that kernel wrote has not all been brought to it yet.
    pub has_overlapped: bool,
    is_watched: bool,
    unpolled: u32,
}

impl Flight {
    pub fn holds(&self, id: OperationId) -> bool {
        self.tasks.contains_key(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn among(&self, operations: &[OperationId]) -> Vec<OperationId> {
        operations.iter().copied().filter(|&id| self.holds(id)).collect()
    }

    pub fn is_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    fn all(&self) -> Vec<OperationId> {
        self.tasks.keys().copied().collect()
    }
}

/// What has become of a task by the time that it is logged.
pub(super) enum Issued {
    Finished(Span),
    Running,
    /// Earlier work has turned out to have faulted.
    Never,
    Failed(Failure),
}

impl Device {
    /// Gives the back end a task. If its changes must be seen, or if that is still cheap, waits for it.
    pub(super) fn issue(&mut self, host: &mut dyn Host, mut task: Task) -> Result<Issued, DeviceError> {
        let id = task.id;
        let kernel = if let Command::Launch(job) = &task.command { Some(job.name.clone()) } else { None };
        let patience = self.patience_for(host, kernel.is_some());
        let waits = patience.is_some() && self.settle_all(host)?;
        if self.fault.is_some() {
            return Ok(Issued::Never);
        }
        task.after = self.flight.among(&task.after);
        self.backend.submit(task);
        if waits && let Some(patience) = patience {
            let progress = self.ask_backend(host, &[id], patience);
            if let Some(failure) = progress.failure {
                return Ok(Issued::Failed(failure));
            }
            if let Some(finished) = progress.finished.first() {
                return Ok(Issued::Finished(finished.time));
            }
        }
        self.flight.tasks.insert(id, kernel);
        self.flight.unpolled += 1;
        if patience.is_some() {
            if self.journal.keeping == Keeping::Changes {
                self.journal.keeping = Keeping::Recipes;
            }
            self.note_overdue(host, &[id])?;
        }
        Ok(Issued::Running)
    }

    fn patience_for(&mut self, host: &mut dyn Host, is_launch: bool) -> Option<Duration> {
        if self.is_software() || host.observer().is_some() {
            Some(Duration::MAX)
        } else if is_launch && self.mirror.has_exposed() && self.journal.keeping != Keeping::Changes {
            Some(PATIENCE)
        } else if self.journal.keeping == Keeping::Changes {
            Some(PATIENCE_FOR_SNAPSHOT)
        } else if self.journal.keeping == Keeping::Nothing && self.journal.budget.wait(self.in_use) {
            // With nothing to recompute from, only waiting tells which launch has faulted.
            Some(PATIENCE_FOR_SNAPSHOT)
        } else {
            None
        }
    }

    fn ask_backend(&mut self, host: &mut dyn Host, operations: &[OperationId], limit: Duration) -> Progress {
        let mut progress = Progress::default();
        host.interruptible(&mut |interrupt| progress = self.backend.wait(operations, limit, interrupt));
        progress
    }

    /// Waits for those of `operations` that are in flight, for at most `limit`. Returns whether they have ended.
    fn await_tasks(
        &mut self,
        host: &mut dyn Host,
        operations: &[OperationId],
        limit: Duration,
    ) -> Result<bool, Fatal> {
        let operations = self.flight.among(operations);
        let Progress { finished, failure } = self.ask_backend(host, &operations, limit);
        self.flight.unpolled = 0;
        let mut has_launched = false;
        for it in &finished {
            has_launched |= self.flight.tasks.remove(&it.operation).flatten().is_some();
            self.flight.overdue.remove(&it.operation);
            self.queue.times.insert(it.operation, it.time);
        }
        if !finished.is_empty() {
            self.queue.ready.extend(std::mem::take(&mut self.flight.held));
            log(host, Action::Finished(finished))?;
        }
        if let Some(failure) = failure {
            self.abandon(host, failure)?;
        } else if has_launched {
            let result = self.look_at_mirrors(host);
            self.survive(host, result)?;
            self.log_handed(host)?;
        }
        self.flight.has_overlapped &= !self.flight.tasks.is_empty();
        Ok(self.flight.among(&operations).is_empty())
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
            return self.poll(host);
        }
        self.settle(host, &self.flight.all()[..MOST_TASKS / 2]).map(drop)
    }

    /// Returns whether `operations` are out of flight. If they take too long, they are overdue.
    pub(super) fn settle(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<bool, Fatal> {
        if self.flight.among(operations).is_empty() {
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

    /// Like [`Device::settle`], for a thread that can do nothing else.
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

    fn note_overdue(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<(), Fatal> {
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

    /// The callback thread's turn.
    pub(super) fn watch(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.flight.is_overdue() && self.fault.is_none() {
            let result = self.exchange_mirrors(host);
            self.survive(host, result)?;
            // One of the two threads is this one.
            let is_idle = self.is_blocked() && !self.mirror.has_exposed() && thread_count(host) <= 2;
            let slice = if is_idle { IDLE_WATCH_SLICE } else { WATCH_SLICE };
            self.await_tasks(host, &Vec::from_iter(self.flight.overdue.clone()), slice)?;
        }
        self.flight.is_watched = self.flight.is_overdue();
        if self.flight.is_watched { self.come_back(host, WATCH) } else { Ok(()) }
    }

    /// The launches in flight may see what the host writes now, so running them again would not give their results.
    pub(super) fn disown_running(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.journal.budget.ask_for_keyframe();
        let launches =
            self.flight.tasks.iter().filter(|(_, kernel)| kernel.is_some()).map(|(&id, _)| id).collect();
        let ending = Ending { end: LaunchEnd::Unknown { reason: STILL_RUNNING.into() }, fault: None };
        log(host, Action::Abandoned { launches, ending })
    }

    /// A failure of the back end stops the device, but not the recording.
    pub(super) fn survive(
        &mut self,
        host: &mut dyn Host,
        result: Result<(), DeviceError>,
    ) -> Result<(), Fatal> {
        match result {
            Ok(()) => Ok(()),
            Err(DeviceError::Backend(failure)) => self.abandon(host, failure),
            Err(other) => Err(Fatal(other.to_string())),
        }
    }

    /// Gives up all work in flight, any of which may be what has failed.
    pub(super) fn abandon(&mut self, host: &mut dyn Host, failure: Failure) -> Result<(), Fatal> {
        let tasks = std::mem::take(&mut self.flight.tasks);
        let launches: BTreeMap<_, _> =
            tasks.into_iter().filter_map(|(id, kernel)| Some((id, kernel?))).collect();
        self.flight.overdue.clear();
        self.queue.ready.extend(std::mem::take(&mut self.flight.held));
        let ending = self.stop_for(&failure);
        if !launches.is_empty() {
            log(host, Action::Abandoned { launches: launches.keys().copied().collect(), ending })?;
        }
        let which = match launches.values().next() {
            None => "the device".into(),
            Some(kernel) if launches.len() == 1 => format!("the kernel {kernel}"),
            Some(_) => format!("one of {} launches", launches.len()),
        };
        report(host, &which, &failure)
    }

    /// Stops the device. Returns how the work that has failed ends.
    pub(super) fn stop_for(&mut self, failure: &Failure) -> Ending {
        let kind = failure.fault().unwrap_or(rewarp_api::isa::FaultKind::Unsupported);
        self.fault = Some(kind);
        self.failure = Some(failure.clone());
        HAS_FAULTED.fetch_or(failure.fault().is_some(), Ordering::Relaxed);
        if failure.cause == Cause::Interrupted {
            return Ending { end: LaunchEnd::Interrupted, fault: None };
        }
        Ending { end: LaunchEnd::Faulted { message: failure.message.clone() }, fault: Some(cause_of(kind)) }
    }
}

/// Warns of a fault of `what`. Any other failure ends the recording.
pub(super) fn report(host: &mut dyn Host, what: &str, failure: &Failure) -> Result<(), Fatal> {
    if failure.cause == Cause::Interrupted {
        return Err(Fatal(format!("interrupted while {what} ran")));
    }
    if failure.fault().is_none() {
        return Err(Fatal(format!("cannot run {what}: {failure}")));
    }
    host.warn(&format!("{what} faulted: {failure}"));
    Ok(())
}
