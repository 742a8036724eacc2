//! Orders device work. An operation runs inside the call that meets its last dependency.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use rewarp_schema::device::{Action, Operation, Region, Span, Work};
use rewarp_schema::{DeviceAddr, EventIndex, OperationId, StreamId};

use super::journal::log;
use super::{Device, DeviceError};
use rewarp_api::DeviceMemory;
use rewarp_api::plugin::{Callback, DeviceControl, Fatal, Host, KernelJob};

#[derive(Clone, Debug)]
pub enum Job {
    Marker,
    /// Stays incomplete until [`Device::open_gate`].
    Gate,
    Callback(Callback),
    Copy {
        from: Region,
        to: Region,
    },
    /// A copy whose source was read when it was submitted.
    Upload {
        from: Region,
        to: Region,
        bytes: Vec<u8>,
    },
    Fill {
        to: Region,
        pattern: Vec<u8>,
    },
    Kernel(KernelJob),
    Free(DeviceAddr),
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
}

#[derive(Default)]
pub(super) struct Queue {
    next: u64,
    pending: BTreeMap<OperationId, Pending>,
    ready: BTreeSet<OperationId>,
    callbacks: VecDeque<(OperationId, Callback)>,
    times: HashMap<OperationId, Span>,
}

impl Device {
    /// Adds work that runs after the operations `after`.
    pub fn submit(
        &mut self,
        host: &mut dyn Host,
        stream: StreamId,
        mut after: Vec<OperationId>,
        job: Job,
    ) -> Result<OperationId, Fatal> {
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
        let (submitted, job, dependents) = (host.event(), Some(job), Vec::new());
        queue.pending.insert(id, Pending { stream, submitted, after, job, unmet, dependents, wanted: false });
        if self.options.chaos.is_none() {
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
        let mut stack = operations.to_vec();
        while let Some(id) = stack.pop() {
            if let Some(pending) = self.queue.pending.get_mut(&id).filter(|pending| !pending.wanted) {
                pending.wanted = true;
                stack.extend(&pending.after);
                if pending.unmet == 0 {
                    self.queue.ready.insert(id);
                }
            }
        }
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
        while let Some(id) = self.queue.ready.pop_first() {
            match self.queue.pending.get_mut(&id).and_then(|pending| pending.job.take()) {
                Some(Job::Callback(callback)) => self.queue.callbacks.push_back((id, callback)),
                Some(job) => {
                    if let Some(observer) = host.observer() {
                        observer.beginning(id);
                    }
                    let began = Span::now();
                    let (work, last) = self.perform(host, job)?;
                    self.complete(host, id, began, work)?;
                    last.map_or(Ok(()), Err)?;
                }
                None => {}
            }
        }
        Ok(())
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

    fn has_callbacks(&self) -> bool {
        !self.queue.callbacks.is_empty()
    }

    fn take_callback(&mut self) -> Option<(OperationId, Callback)> {
        self.queue.callbacks.pop_front()
    }

    fn callback_returned(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal> {
        self.complete(host, id, Span::now(), Work::Callback)?;
        self.pump(host)
    }
}

impl Queue {
    fn meet_one(&mut self, id: OperationId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.unmet -= 1;
            if pending.unmet == 0 && pending.wanted {
                self.ready.insert(id);
            }
        }
    }
}
