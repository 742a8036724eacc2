//! Orders device work: holds each operation until all that it comes after has been done.
//!
//! There is no background thread. An operation runs, or is handed to a vendor's device, inside whichever call of the
//! runtime meets its last dependency.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rewarp_api::plugin::{Callback, Fatal, Host, KernelJob};
use rewarp_schema::device::{Action, Operation, Region, Span};
use rewarp_schema::{EventIndex, OperationId, StreamId};
use rustc_hash::FxHashMap;

use crate::job::Job;
use crate::journal::{Keeping, log};
use crate::run::{Done, Performed, Turn};
use crate::{Device, DeviceError};

/// A try of a kernel that was thrown away, since the kernel only waited.
pub(super) struct Postponed {
    pub ended: Instant,
    pub took: Duration,
    /// It was the kernel's first try.
    pub was_first: bool,
}

/// An operation that has been submitted, and is not logged yet.
pub(super) struct Pending {
    pub stream: StreamId,
    pub submitted: EventIndex,
    pub after: Vec<OperationId>,
    /// `None` once it has begun.
    job: Option<Job>,
    /// How many operations of `after` are still pending, and one more for a gate that is shut.
    unmet: usize,
    dependents: Vec<OperationId>,
    /// It is to run as soon as it can. `--chaos` holds work back by leaving this false until the program waits.
    wanted: bool,
    /// When it was first put back.
    waiting_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Queue {
    next: u64,
    pending: BTreeMap<OperationId, Pending>,
    /// The wanted operations that have nothing left to wait for.
    pub ready: BTreeSet<OperationId>,
    /// A kernel that has paused for a signal. It goes on before anything else runs.
    paused: Option<OperationId>,
    pub callbacks: VecDeque<(OperationId, Callback)>,
    pub postponed: BTreeMap<OperationId, Postponed>,
    /// What the latest call that had to wait waits for.
    pub blocking: Vec<OperationId>,
    /// When each complete operation ran.
    pub times: FxHashMap<OperationId, Span>,
    /// How many entries `times` kept when old ones were last forgotten.
    pub kept_times: usize,
    pub values: crate::values::Values,
    pub exchanges: crate::exchange::Exchanges,
}

impl Device {
    /// Adds work that runs after the operations `after`.
    pub fn submit(
        &mut self,
        host: &mut dyn Host,
        stream: StreamId,
        mut after: Vec<OperationId>,
        mut job: Job,
    ) -> Result<OperationId, Fatal> {
        if let (Job::Kernel(job), Some(_)) = (&mut job, self.idle_function) {
            job.patience = Some(crate::polling::first_patience(&job.launch, self.options.chaos.is_some()));
        }
        let id = OperationId(self.queue.next);
        self.queue.next += 1;
        // Other ranks or the host may wait for it with no call of the runtime, so `--chaos` must not hold it back.
        let is_awaited = matches!(job, Job::Exchange(_) | Job::Callback(_));
        if let Job::Exchange(exchange) = &mut job {
            self.submit_exchange(host, id, exchange)?;
        }
        let queue = &mut self.queue;
        after.sort();
        after.dedup();
        let mut unmet = usize::from(matches!(job, Job::Gate));
        for earlier in &after {
            if let Some(earlier) = queue.pending.get_mut(earlier) {
                earlier.dependents.push(id);
                unmet += 1;
            }
        }
        if let (Job::Kernel(_), Some(observer)) = (&job, host.observer()) {
            observer.submitted(id);
        }
        let pending = Pending {
            stream,
            submitted: host.event(),
            after,
            job: Some(job),
            unmet,
            dependents: Vec::new(),
            wanted: false,
            waiting_since: None,
        };
        queue.pending.insert(id, pending);
        if self.options.chaos.is_none()
            || is_awaited
            || !queue.postponed.is_empty()
            || self.flight.is_overdue()
        {
            self.demand(host, &[id])?;
        }
        self.throttle(host)?;
        Ok(id)
    }

    /// Makes the job for a copy whose source the program may change as soon as the call returns. Unless the copy is
    /// sure to run at once, the source is read now.
    pub fn staged_copy(&mut self, host: &mut dyn Host, from: Region, to: Region) -> Result<Job, DeviceError> {
        let is_next = self.options.chaos.is_none() && self.queue.pending.is_empty();
        if is_next && (self.is_small_upload(&from, &to) || self.settle_all(host)?) {
            return Ok(Job::Copy { from, to });
        }
        Ok(Job::Upload { from, to, bytes: self.gather(host, &from)? })
    }

    /// Runs as much as it can of `operations` and of the work that they depend on.
    pub fn demand(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<(), Fatal> {
        self.queue.want(operations.to_vec());
        self.pump(host)
    }

    /// Runs the work that `--chaos` has held back, since the program is about to end or may be polling for it.
    pub fn demand_all(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.options.chaos.is_none() {
            return Ok(());
        }
        self.queue.want_all();
        self.pump(host)
    }

    pub fn open_gate(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        self.queue.open(id);
        self.pump(host)
    }

    /// Turns work that has not begun into a marker.
    pub fn cancel(&mut self, id: OperationId) {
        if let Some(job) = self.queue.pending.get_mut(&id).and_then(|pending| pending.job.as_mut()) {
            *job = Job::Marker;
        }
    }

    /// Runs the ready operations, oldest first, until none is left or a kernel pauses.
    pub(super) fn pump(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        while let Some(id) = self.queue.paused.take().or_else(|| self.queue.ready.pop_first()) {
            self.import(host)?;
            let Some(pending) = self.queue.pending.get_mut(&id) else { continue };
            let Some(job) = pending.job.take() else { continue };
            let waited = pending.waiting_since.map(|since| since.elapsed()).unwrap_or_default();
            let turn = Turn { id, stream: pending.stream, after: pending.after.clone(), waited };
            if self.needs_results(&job) && !self.settle(host, &turn.after)? {
                self.queue.put_back(id, job);
                self.flight.held.push(id);
            } else if let Job::Callback(callback) = job {
                // The callback may tell another process that the work before it is done, so publish that work.
                self.look_at_shares(host)?;
                self.queue.callbacks.push_back((id, callback));
            } else if let (Job::Exchange(exchange), None) = (&job, self.fault) {
                self.begin_exchange(host, id, exchange.clone())?;
            } else {
                self.begin(host, &turn, job)?;
            }
            if self.queue.paused.is_some() {
                break;
            }
            self.catch_values(host)?;
        }
        Ok(())
    }

    fn begin(&mut self, host: &mut dyn Host, turn: &Turn, job: Job) -> Result<(), Fatal> {
        if let Some(observer) = host.observer() {
            observer.beginning(turn.id);
        }
        let began = Span::now();
        let clock = Instant::now();
        match self.perform(host, turn, job)? {
            Performed::Waits(job) => self.postpone(host, turn, job, clock.elapsed()),
            Performed::Paused(job) => {
                self.queue.put_back(turn.id, Job::Kernel(job));
                self.queue.paused = Some(turn.id);
                Ok(())
            }
            Performed::Done(done) => {
                // A paused kernel may have been cancelled.
                self.paused = None;
                self.flight.paused = None;
                self.complete(host, turn.id, began, *done)
            }
        }
    }

    /// Logs an operation, and lets those that come after it begin.
    pub(super) fn complete(
        &mut self,
        host: &mut dyn Host,
        id: OperationId,
        began: u64,
        done: Done,
    ) -> Result<(), Fatal> {
        let Some(Pending { stream, submitted, after, dependents, .. }) = self.queue.pending.remove(&id)
        else {
            return Ok(());
        };
        let time = done.time.unwrap_or_else(|| Span::since(began));
        if !self.flight.holds(id) {
            self.queue.times.insert(id, time);
        }
        self.queue.values.latest.insert(stream, id);
        dependents.into_iter().for_each(|dependent| self.queue.meet_one(dependent));
        let changes =
            self.store_changes(host).map_err(|error| Fatal(format!("cannot take a snapshot: {error}")))?;
        let recipe = if self.journal.keeping == Keeping::Recipes { done.recipe } else { None };
        log(
            host,
            Action::Ran(Operation { id, stream, submitted, after, work: done.work, time, changes, recipe }),
        )?;
        self.log_handed(host)?;
        if self.is_software() {
            self.look_at_shares(host)?;
        }
        done.fatal.map_or(Ok(()), Err)
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_pending(&self, id: OperationId) -> bool {
        self.pending.contains_key(&id)
    }

    /// Lets `operations`, and all that they come after, run as soon as they can.
    fn want(&mut self, mut operations: Vec<OperationId>) {
        while let Some(id) = operations.pop() {
            if let Some(pending) = self.pending.get_mut(&id).filter(|pending| !pending.wanted) {
                pending.wanted = true;
                operations.extend(&pending.after);
                if pending.unmet == 0 {
                    self.ready.insert(id);
                }
            }
        }
    }

    /// The operations that a pending one comes after.
    pub fn order_of(&self, id: OperationId) -> &[OperationId] {
        self.pending.get(&id).map_or(&[], |pending| &pending.after)
    }

    /// Has a pending operation come after these complete ones too.
    pub fn add_order(&mut self, id: OperationId, complete: Vec<OperationId>) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.after.extend(complete);
            pending.after.sort();
            pending.after.dedup();
        }
    }

    /// Opens a gate, which then completes as a marker does. It does nothing to any other operation.
    pub fn open(&mut self, id: OperationId) {
        if let Some(gate) = self.pending.get_mut(&id).filter(|it| matches!(it.job, Some(Job::Gate))) {
            gate.job = Some(Job::Marker);
            self.meet_one(id);
        }
    }

    pub fn want_all(&mut self) {
        self.want(self.pending.keys().copied().collect());
    }

    /// Gives an operation its job again, without making it ready.
    pub fn put_back(&mut self, id: OperationId, job: Job) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.job = Some(job);
            pending.waiting_since.get_or_insert_with(Instant::now);
        }
    }

    pub fn has_kernels(&self) -> bool {
        self.pending.values().any(|pending| matches!(pending.job, Some(Job::Kernel(_))))
    }

    /// The oldest operation, and its job unless that has begun.
    pub fn take_first(&mut self) -> Option<(OperationId, Option<Job>)> {
        let (&id, pending) = self.pending.iter_mut().next()?;
        Some((id, pending.job.take()))
    }

    pub fn kernel_of(&mut self, id: OperationId) -> Option<&mut KernelJob> {
        match &mut self.pending.get_mut(&id)?.job {
            Some(Job::Kernel(job)) => Some(job),
            _ => None,
        }
    }

    /// Notes that one more of the things that `id` waits for is done.
    fn meet_one(&mut self, id: OperationId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.unmet -= 1;
            if pending.unmet == 0 && pending.wanted {
                self.ready.insert(id);
            }
        }
    }
}
