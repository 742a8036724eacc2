//! Performs one job.

use std::time::Duration;

use rewarp_api::isa::{FaultKind, Goal, Stop};
use rewarp_api::plugin::{Fatal, Host, KernelJob, Snapshots};
use rewarp_schema::Step;
use rewarp_schema::device::{FaultCause, KernelRun, LaunchEnd, Work};

use crate::executor::begin;
use crate::{Device, DeviceError, Job, Ran, Software};

/// Knuth's linear congruential generator, which gives each launch a seed of its own.
const SEED_MULTIPLIER: u64 = 6_364_136_223_846_793_005;
const SEED_INCREMENT: u64 = 1_442_695_040_888_963_407;

pub(super) enum Performed {
    /// `fatal` ends the recording once `work` is logged.
    Done { work: Work, fatal: Option<Fatal> },
    /// The kernel waits for memory to change. Nothing of it has happened.
    Waits(KernelJob),
    /// The kernel has paused, so that the program can take a signal.
    Paused(KernelJob),
}

impl Device {
    /// `waited` is how long the job has been postponed.
    pub(super) fn perform(
        &mut self,
        host: &mut dyn Host,
        job: Job,
        waited: Duration,
    ) -> Result<Performed, Fatal> {
        let work = match job {
            Job::Free(start) => {
                self.free(host, start)?;
                Work::Free(start)
            }
            _ if self.fault.is_some() => Work::Marker,
            Job::Marker | Job::Gate | Job::Callback(_) => Work::Marker,
            Job::Allocate(start) => Work::Allocate(start),
            Job::Copy { from, to } => {
                let result = self.copy(host, &from, &to);
                self.note_transfer(host, result)?;
                Work::Copy { from, to }
            }
            Job::Upload { from, to, bytes } => {
                let result = self.scatter(host, &to, &bytes);
                self.note_transfer(host, result)?;
                Work::Copy { from, to }
            }
            Job::Fill { to, pattern } => {
                let result = self.fill(host, &to, &pattern);
                self.note_transfer(host, result)?;
                Work::Fill(to)
            }
            Job::Kernel(job) => return self.launch(host, job, waited),
        };
        Ok(Performed::Done { work, fatal: None })
    }

    fn note_transfer(&mut self, host: &mut dyn Host, result: Result<(), DeviceError>) -> Result<(), Fatal> {
        match result {
            Ok(()) => {}
            Err(DeviceError::Fatal(fatal)) => return Err(fatal),
            // The memory was there when the work was submitted, and the program has freed it since.
            Err(error) => {
                host.warn(&format!("a copy or fill faulted: {error}"));
                self.fault = Some(FaultKind::IllegalAddress);
            }
        }
        Ok(())
    }

    fn launch(
        &mut self,
        host: &mut dyn Host,
        mut job: KernelJob,
        waited: Duration,
    ) -> Result<Performed, Fatal> {
        let snapshots = match &self.options.snapshots {
            Snapshots::All => true,
            Snapshots::None => false,
            Snapshots::Matching(pattern) => pattern.is_match(&job.name),
        };
        self.journal.stale = !snapshots;
        self.prepare(host, &mut job)?;
        let Some(mut ran) = self.execute(host, &job)? else { return Ok(Performed::Paused(job)) };
        let refusal = if ran.is_waiting { self.refusal(&job, &ran, waited) } else { None };
        if ran.is_waiting && refusal.is_none() {
            job.patience = ran.steps.map(|steps| Step(steps.0.saturating_mul(2)));
            return Ok(Performed::Waits(job));
        }
        let cause = ran.fault.map(|kind| self.cause(kind, &job, ran.steps));
        if let (Some(FaultCause::WrongDevice), LaunchEnd::Faulted { message }) = (cause, &mut ran.end) {
            *message +=
                &format!("; the memory is another device's, and device {} has no access to it", job.device);
        }

        ran.memory.unconfine();
        let before = std::mem::replace(&mut self.memory, ran.memory);
        self.push_mirrors(host, &before)?;
        self.printed.stdout.extend(ran.printed.stdout);
        self.printed.stderr.extend(ran.printed.stderr);
        self.fault = ran.fault;

        let fatal = refusal.or_else(|| report(host, &job.name, &ran.end, ran.fault));
        let run = KernelRun {
            module: job.module,
            kernel: job.launch.kernel,
            name: job.name,
            grid: job.launch.grid,
            block: job.launch.block,
            dynamic_shared_bytes: job.launch.dynamic_shared_bytes,
            arguments: job.launch.arguments,
            shuffle: job.launch.shuffle,
            schedule: job.launch.schedule,
            end: ran.end,
            fault: cause,
            steps: ran.steps,
            snapshots,
            out_of_reach: job.out_of_reach,
        };
        Ok(Performed::Done { work: Work::Launch(run), fatal: fatal.map(Fatal) })
    }

    /// Gives a launch its seed, and brings device memory and the trace up to date for it.
    fn prepare(&mut self, host: &mut dyn Host, job: &mut KernelJob) -> Result<(), Fatal> {
        if let Some(seed) = &mut self.options.chaos
            && self.executor.is_software()
            && job.launch.shuffle.is_none()
        {
            *seed = seed.wrapping_mul(SEED_MULTIPLIER).wrapping_add(SEED_INCREMENT);
            job.launch.shuffle = (*seed).try_into().ok();
        }
        for (at, bytes) in &job.preset {
            let mut old = vec![0; bytes.len()];
            if self.memory.read(*at, &mut old).is_err() || old != *bytes {
                self.memory.write(*at, bytes)?;
            }
        }
        self.mirror.scan(0, &job.launch.arguments);
        self.pull_mirrors(host)?;
        self.log_written(host)
    }

    /// Has a live debugger run the launch, or else the executor. `None` if it pauses.
    fn execute(&mut self, host: &mut dyn Host, job: &KernelJob) -> Result<Option<Ran>, Fatal> {
        let is_pausable = self.executor::<Software>().is_some();
        let module = &self.modules[job.module.0 as usize];
        let mut memory = self.memory.clone();
        memory.confine(&job.out_of_reach);
        if let Some((execution, stop)) = host.observer().and_then(|observer| observer.launching(job, &memory))
        {
            return Ok(Some(Ran::of(module, job, &*execution, stop)));
        }
        if is_pausable {
            return self.run_pausably(host, job, memory);
        }
        let mut result = Err(Fatal(format!("the kernel {} did not start", job.name)));
        host.interruptible(&mut |interrupt| result = self.executor.run(module, job, &memory, interrupt));
        result.map(Some)
    }

    fn cause(&self, kind: FaultKind, job: &KernelJob, step: Option<Step>) -> FaultCause {
        match kind {
            FaultKind::IllegalAddress if self.passes_with_peer_access(job, step) => FaultCause::WrongDevice,
            FaultKind::IllegalAddress => FaultCause::IllegalAddress,
            FaultKind::Misaligned => FaultCause::Misaligned,
            FaultKind::Assert => FaultCause::Assert,
            FaultKind::Trap => FaultCause::Trap,
            FaultKind::StackOverflow => FaultCause::StackOverflow,
            FaultKind::Deadlock => FaultCause::Deadlock,
            FaultKind::Unsupported => FaultCause::Unsupported,
        }
    }

    /// Whether the instruction that faulted at `step` executes if the launch can reach all devices' memory.
    fn passes_with_peer_access(&self, job: &KernelJob, step: Option<Step>) -> bool {
        let Some(step) = step else { return false };
        if job.out_of_reach.is_empty() {
            return false;
        }
        let goal = Goal { until: Some(Step(step.0 + 1)), ..Goal::default() };
        let execution = begin(self.module(job.module), job, self.memory.clone());
        execution.is_ok_and(|mut execution| !matches!(execution.run(&goal), Stop::Fault(_)))
    }
}

/// Warns of a fault. Returns why the recording must end, if it must.
fn report(host: &mut dyn Host, kernel: &str, end: &LaunchEnd, fault: Option<FaultKind>) -> Option<String> {
    match end {
        LaunchEnd::Finished => None,
        LaunchEnd::Interrupted => Some(format!("interrupted while the kernel {kernel} ran")),
        LaunchEnd::Faulted { message } if fault == Some(FaultKind::Unsupported) => {
            Some(format!("cannot run the kernel {kernel}: {message}"))
        }
        LaunchEnd::Faulted { message } => {
            host.warn(&format!("the kernel {kernel} faulted: {message}"));
            None
        }
    }
}
