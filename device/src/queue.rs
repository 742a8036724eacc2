//! Orders device work. An operation runs inside the call that meets its last dependency.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use rewarp_schema::device::{Action, Operation, Region, Span, Work};
use rewarp_schema::{DeviceAddr, EventIndex, OperationId, Step, StreamId};

use super::job::Job;
use super::journal::log;
use super::run::Performed;
use super::{Device, DeviceError};
use rewarp_api::DeviceMemory;
use rewarp_api::plugin::{Callback, DeviceControl, Fatal, Host, KernelJob};

/// The patience of a kernel's first try.
const FIRST_PATIENCE: Step = Step(1 << 20);

/// A try of a kernel that was thrown away, since the kernel only waited.
pub(super) struct Postponed {
    pub ended: Instant,
    pub took: Duration,
}

pub(super) struct Pending {
    pub stream: StreamId,
    pub submitted: EventIndex,
    pub after: Vec<OperationId>,
    /// `None` once it has begun, or for a gate.
    job: Option<Job>,
    unmet: usize,
    dependents: Vec<OperationId>,
    wanted: bool,
    /// When it was first put back.
    waiting_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Queue {
    next: u64,
    pending: BTreeMap<OperationId, Pending>,
    pub ready: BTreeSet<OperationId>,
    /// A kernel that goes on before anything else runs.
    paused: Option<OperationId>,
    pub callbacks: VecDeque<(OperationId, Callback)>,
    pub postponed: BTreeMap<OperationId, Postponed>,
    /// What the latest call that had to wait waits for.
    pub blocking: Vec<OperationId>,
    times: HashMap<OperationId, Span>,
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
            job.patience = Some(FIRST_PATIENCE);
        }
        let queue = &mut self.queue;
        let id = OperationId(queue.next);
        queue.next += 1;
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
        if self.options.chaos.is_none() || !queue.postponed.is_empty() {
            self.demand(host, &[id])?;
        }
        Ok(id)
    }

    /// A copy out of memory that the program may change as soon as the call returns.
    pub fn staged_copy(&self, host: &dyn Host, from: Region, to: Region) -> Result<Job, DeviceError> {
        if self.options.chaos.is_none() && self.queue.pending.is_empty() {
            return Ok(Job::Copy { from, to });
        }
        Ok(Job::Upload { from, to, bytes: self.gather(host, &from)? })
    }

    pub fn is_complete(&self, id: OperationId) -> bool {
        !self.queue.pending.contains_key(&id)
    }

    /// When a complete operation ran.
    pub fn times(&self, id: OperationId) -> Option<Span> {
        self.queue.times.get(&id).copied()
    }

    /// Runs as much as it can of `operations` and of what they come after.
    pub fn demand(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<(), Fatal> {
        self.queue.want(operations.to_vec());
        self.pump(host)
    }

    /// Whether `operations` are complete. If so, the trace notes that this thread knows it.
    pub fn await_all(&mut self, host: &mut dyn Host, operations: &[OperationId]) -> Result<bool, Fatal> {
        self.demand(host, operations)?;
        let complete = operations.iter().all(|&id| self.is_complete(id));
        if complete && !operations.is_empty() {
            log(host, Action::Awaited(operations.to_vec()))?;
        }
        Ok(complete)
    }

    pub fn open_gate(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        if let Some(gate) = self.queue.pending.get_mut(&id).filter(|it| matches!(it.job, Some(Job::Gate))) {
            gate.job = Some(Job::Marker);
            self.queue.meet_one(id);
        }
        self.pump(host)
    }

    /// Turns work that has not begun into a marker.
    pub fn cancel(&mut self, id: OperationId) {
        if let Some(job) = self.queue.pending.get_mut(&id).and_then(|pending| pending.job.as_mut()) {
            *job = Job::Marker;
        }
    }

    fn pump(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        while let Some(id) = self.queue.paused.take().or_else(|| self.queue.ready.pop_first()) {
            match self.queue.pending.get_mut(&id).and_then(|pending| pending.job.take()) {
                Some(Job::Callback(callback)) => self.queue.callbacks.push_back((id, callback)),
                Some(job) => self.begin(host, id, job)?,
                None => {}
            }
            if self.queue.paused.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn begin(&mut self, host: &mut dyn Host, id: OperationId, job: Job) -> Result<(), Fatal> {
        if let Some(observer) = host.observer() {
            observer.beginning(id);
        }
        let began = Span::now();
        let clock = Instant::now();
        let since = self.queue.pending.get(&id).and_then(|pending| pending.waiting_since);
        match self.perform(host, job, clock - since.unwrap_or(clock))? {
            Performed::Waits(job) => self.postpone(host, id, job, clock.elapsed()),
            Performed::Paused(job) => {
                self.queue.put_back(id, Job::Kernel(job));
                self.queue.paused = Some(id);
                Ok(())
            }
            Performed::Done { work, fatal } => {
                // A paused kernel may have been cancelled.
                self.paused = None;
                self.complete(host, id, began, work)?;
                fatal.map_or(Ok(()), Err)
            }
        }
    }

    fn complete(
        &mut self,
        host: &mut dyn Host,
        id: OperationId,
        began: u64,
        work: Work,
    ) -> Result<(), Fatal> {
        let Some(Pending { stream, submitted, after, dependents, .. }) = self.queue.pending.remove(&id)
        else {
            return Ok(());
        };
        let time = Span::since(began);
        self.queue.times.insert(id, time);
        dependents.into_iter().for_each(|dependent| self.queue.meet_one(dependent));
        let changes = self.changes(host)?;
        log(host, Action::Ran(Operation { id, stream, submitted, after, work, time, changes }))
    }
}

impl DeviceControl for Device {
    fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    fn poke(&mut self, at: DeviceAddr, bytes: &[u8]) -> bool {
        let is_device_only = self.memory.allocation_at(at).is_some_and(|it| !it.is_mirrored());
        is_device_only && self.memory.write(at, bytes).is_ok()
    }

    fn is_complete(&self, id: OperationId) -> bool {
        Device::is_complete(self, id)
    }

    fn resume(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        self.pump(host)
    }

    fn has_callbacks(&self) -> bool {
        !self.queue.callbacks.is_empty()
    }

    fn take_callback(&mut self) -> Option<(OperationId, Callback)> {
        self.queue.callbacks.pop_front()
    }

    fn callback_returned(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        if self.queue.postponed.contains_key(&id) {
            self.try_again(host, id)?;
        } else {
            self.complete(host, id, Span::now(), Work::Callback)?;
        }
        self.pump(host)
    }
}

impl Queue {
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

    pub fn kernel_of(&mut self, id: OperationId) -> Option<&mut KernelJob> {
        match &mut self.pending.get_mut(&id)?.job {
            Some(Job::Kernel(job)) => Some(job),
            _ => None,
        }
    }

    fn meet_one(&mut self, id: OperationId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.unmet -= 1;
            if pending.unmet == 0 && pending.wanted {
                self.ready.insert(id);
            }
        }
    }
}
