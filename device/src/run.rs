//! Performs one job whose turn has come, and returns what is to be logged of it.
//!
//! `queue.rs` calls this. Copies and fills go on to `transfer.rs`, and kernels to `launch.rs`.

use std::time::Duration;

use rewarp_api::isa::FaultKind;
use rewarp_api::plugin::{Fatal, Host, KernelJob};
use rewarp_schema::device::{Recipe, Span, Work};
use rewarp_schema::{OperationId, StreamId};

use crate::backend::{Command, Task};
use crate::flight::Issued;
use crate::{Device, DeviceError, Job};

/// An operation whose turn has come.
pub(super) struct Turn {
    pub id: OperationId,
    pub stream: StreamId,
    pub after: Vec<OperationId>,
    /// How long it has been postponed.
    pub waited: Duration,
}

impl Turn {
    pub fn task(&self, command: Command) -> Task {
        Task { id: self.id, stream: self.stream, after: self.after.clone(), command }
    }
}

pub(super) enum Performed {
    Done(Box<Done>),
    /// The kernel waits for memory to change. Nothing of it has happened.
    Waits(KernelJob),
    /// The kernel has paused, so that the program can take a signal.
    Paused(KernelJob),
}

/// Work that is ready to be logged.
pub(super) struct Done {
    pub work: Work,
    /// It is logged only while recipes are kept.
    pub recipe: Option<Recipe>,
    /// When the work ran, by the back end's clock.
    pub time: Option<Span>,
    /// Ends the recording once the work is logged.
    pub fatal: Option<Fatal>,
}

impl Done {
    pub fn new(work: Work, recipe: Option<Recipe>) -> Self {
        Self { work, recipe, time: None, fatal: None }
    }
}

impl Device {
    /// Whether `job` must wait until the work before it has finished. Other jobs can be handed over while that is
    /// still in flight.
    pub(super) fn needs_results(&self, job: &Job) -> bool {
        match job {
            Job::Marker | Job::Gate | Job::Allocate(_) => false,
            Job::Callback(_) | Job::Free(_) | Job::Exchange(_) => true,
            Job::Copy { from, to } => {
                let is_within = self.is_own(from) && self.is_own(to);
                !is_within && !self.is_small_upload(from, to)
            }
            Job::Upload { from, to, .. } => !self.is_small_upload(from, to),
            Job::Fill { to, .. } => !self.is_own(to),
            Job::Kernel(job) => self.runs_on_cpu(job),
        }
    }

    pub(super) fn perform(&mut self, host: &mut dyn Host, turn: &Turn, job: Job) -> Result<Performed, Fatal> {
        let done = match job {
            Job::Free(start) => {
                self.free(host, start)?;
                Ok(Done::new(Work::Free(start), None))
            }
            _ if self.fault.is_some() => Ok(Done::new(Work::Marker, None)),
            Job::Marker | Job::Gate | Job::Callback(_) | Job::Exchange(_) => {
                self.mark(host, turn, Work::Marker)
            }
            Job::Allocate(start) => self.mark(host, turn, Work::Allocate(start)),
            Job::Copy { from, to } => self.copy(host, turn, from, to),
            Job::Upload { from, to, bytes } => self.upload(host, turn, from, to, bytes),
            Job::Fill { to, pattern } => self.fill(host, turn, to, pattern),
            Job::Kernel(job) => match self.launch(host, turn, job) {
                Ok(performed) => return Ok(performed),
                Err(error) => Err(error),
            },
        };
        match done {
            Ok(done) => return Ok(Performed::Done(Box::new(done))),
            Err(DeviceError::Fatal(fatal)) => return Err(fatal),
            Err(DeviceError::Backend(failure)) => self.abandon(host, failure)?,
            Err(error) => return Err(Fatal(error.to_string())),
        }
        Ok(Performed::Done(Box::new(Done::new(Work::Marker, None))))
    }

    /// Performs work that only takes a place in the order. If earlier work is in flight, the back end gets a marker,
    /// since only it knows when that work ends.
    fn mark(&mut self, host: &mut dyn Host, turn: &Turn, work: Work) -> Result<Done, DeviceError> {
        if self.flight.among(&turn.after).is_empty() {
            return Ok(Done::new(work, None));
        }
        self.delegate(host, turn.task(Command::Marker), Done::new(work, None))
    }

    /// Has the back end do a task that is no launch.
    pub(super) fn delegate(
        &mut self,
        host: &mut dyn Host,
        task: Task,
        mut done: Done,
    ) -> Result<Done, DeviceError> {
        match self.issue(host, task)? {
            Issued::Finished(time) => done.time = Some(time),
            Issued::Running | Issued::Paused => {}
            Issued::Never => done = Done::new(Work::Marker, None),
            Issued::Failed(failure) => return Err(failure.into()),
        }
        Ok(done)
    }

    /// Turns a transfer's bad address into a fault of the device. The memory was there when the transfer was submitted,
    /// so the program has freed it since.
    pub(super) fn note_transfer(
        &mut self,
        host: &mut dyn Host,
        result: Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        if let Err(error @ (DeviceError::Memory(_) | DeviceError::Pointer(_))) = &result {
            host.warn(&format!("a copy or fill faulted: {error}"));
            self.fault = Some(FaultKind::IllegalAddress);
            return Ok(());
        }
        result
    }
}
