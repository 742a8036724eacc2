//! Performs one launch, on a vendor's device or on the CPU.
//!
//! It brings device memory up to date beforehand. A launch on the software device runs at once, unless it has to wait
//! for other work. One on a vendor's device is only handed over, and its end is logged later.

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{FaultKind, Goal, Stop};
use rewarp_api::plugin::{Fatal, Host, KernelJob};
use rewarp_schema::Step;
use rewarp_schema::device::{
    Ending, FaultCause, KernelRun, LaunchEnd, LaunchRecipe, LaunchResult, Recipe, Work,
};

use crate::backend::{ALL_ADDRESSES, Command};
use crate::cpu::{self, Ran};
use crate::failure::report;
use crate::flight::{Issued, STILL_RUNNING};
use crate::journal::Keeping;
use crate::run::{Done, Performed, Turn};
use crate::{Device, DeviceError};

/// Knuth's linear congruential generator, which gives each launch a seed of its own.
const SEED_MULTIPLIER: u64 = 6_364_136_223_846_793_005;
const SEED_INCREMENT: u64 = 1_442_695_040_888_963_407;

impl Device {
    pub(super) fn runs_on_cpu(&self, job: &KernelJob) -> bool {
        job.needs_cpu || !self.module(job.module).is_native
    }

    pub(super) fn launch(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        mut job: KernelJob,
    ) -> Result<Performed, DeviceError> {
        if self.flight.paused.is_some() {
            return self.launch_natively(host, turn, job);
        }
        if self.module(job.module).is_unloaded {
            host.warn(&format!("the kernel {} faulted: its module had been unloaded", job.name));
            self.fault = Some(FaultKind::IllegalAddress);
            return Ok(Performed::Done(Box::new(Done::new(Work::Marker, None))));
        }
        self.choose_keeping(host, &job)?;
        if self.fault.is_none() {
            self.prepare(host, &mut job)?;
        }
        if self.fault.is_some() {
            return Ok(Performed::Done(Box::new(Done::new(Work::Marker, None))));
        }
        if host.observer().is_some() {
            let before = self.memory_for_debugger().clone();
            let mut confined = before.clone();
            confined.confine(&job.out_of_reach);
            confined.protect(&job.read_only);
            if let Some((execution, stop)) = host.observer().and_then(|it| it.launching(&job, &confined)) {
                let ran = Ran::of(self.module(job.module).portable.as_ref(), &job, &*execution, stop);
                return self.conclude(host, turn, job, &before, ran);
            }
        }
        if !self.runs_on_cpu(&job) {
            return self.launch_natively(host, turn, job);
        }
        let variables = self.module(job.module).variables.iter().map(|(_, it)| it.start);
        let roots = cpu::pointers(&job.launch.arguments).chain(variables).collect();
        let before = cpu::memory_for(&mut *self.backend, &self.layout, roots)?;
        match self.run_pausably(host, &job, before.clone())? {
            Some(ran) => self.conclude(host, turn, job, &before, ran),
            None => Ok(Performed::Paused(job)),
        }
    }

    /// Gives a launch its seed, and brings device memory and the trace up to date for it.
    fn prepare(&mut self, host: &mut dyn Host, job: &mut KernelJob) -> Result<(), DeviceError> {
        if self.is_software()
            && job.launch.shuffle.is_none()
            && let Some(seed) = &mut self.options.chaos
        {
            *seed = seed.wrapping_mul(SEED_MULTIPLIER).wrapping_add(SEED_INCREMENT);
            job.launch.shuffle = (*seed).try_into().ok();
        }
        for (at, bytes) in &job.preset {
            if self.presets.get(at) != Some(bytes) {
                self.store(host, false, at.0, bytes)?;
                self.presets.insert(*at, bytes.clone());
            }
        }
        self.expose(0, &job.launch.arguments)?;
        self.pull_mirrors(host)?;
        self.log_written(host)
    }

    fn launch_natively(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        job: KernelJob,
    ) -> Result<Performed, DeviceError> {
        let mut ending = Ending { end: LaunchEnd::Finished, fault: None };
        let mut time = None;
        let mut fatal = None;
        match self.issue(host, turn.task(Command::Launch(job.clone())))? {
            Issued::Finished(span) => {
                time = Some(span);
                if self.follows_changes(host) {
                    self.look_for_changes(host, &[ALL_ADDRESSES])?;
                    self.pay_for_changes();
                } else {
                    self.look_at_mirrors(host)?;
                }
                self.flight.has_overlapped = false;
            }
            Issued::Running => ending.end = LaunchEnd::Unknown { reason: STILL_RUNNING.into() },
            Issued::Paused => return Ok(Performed::Paused(job)),
            Issued::Never => return Ok(Performed::Done(Box::new(Done::new(Work::Marker, None)))),
            // Memory stays as it was before the launch, since no driver gives it out after a fault.
            Issued::Failed(failure) => {
                ending = self.stop_for(&failure);
                fatal = report(host, &format!("the kernel {}", job.name), &failure).err();
            }
        }
        Ok(Performed::Done(Box::new(Done { time, fatal, ..self.record_of(job, ending, None, None) })))
    }

    /// Applies the result of a launch that ran on the CPU from the memory `before`, or postpones the launch if it
    /// only waited.
    fn conclude(
        &mut self,
        host: &mut dyn Host,
        turn: &Turn,
        mut job: KernelJob,
        before: &DeviceMemory,
        mut ran: Ran,
    ) -> Result<Performed, DeviceError> {
        let refusal = if ran.is_waiting { self.refusal(&job, &ran, before, turn.waited) } else { None };
        if ran.is_waiting && refusal.is_none() {
            job.patience = Some(Step(ran.steps.0.saturating_mul(2)));
            return Ok(Performed::Waits(job));
        }
        let mut fault = ran.fault.map(cpu::cause_of);
        if ran.fault == Some(FaultKind::IllegalAddress)
            && self.passes_with_peer_access(&job, before, ran.steps)
            && let LaunchEnd::Faulted { message } = &mut ran.end
        {
            fault = Some(FaultCause::WrongDevice);
            *message += &format!(
                "; the memory is another device's, to which device {} has no access, or a mapping's that it has not been given access to, or a graph's that is not allocated now",
                job.device
            );
        }
        // A launch that goes wrong is the one that the trace is opened for.
        let must_be_stored = ran.end != LaunchEnd::Finished;
        if must_be_stored && self.journal.keeping == Keeping::Recipes && self.settle_all(host)? {
            self.keyframe(host)?;
            self.journal.keeping = Keeping::Changes;
        }

        self.backend.take_over(&ran.memory, before)?;
        if self.is_software() || self.follows_changes(host) {
            self.look_for_changes(host, &[ALL_ADDRESSES])?;
        } else {
            self.look_at_mirrors(host)?;
        }
        if !must_be_stored {
            self.pay_for_changes();
        }
        self.printed.stdout.extend(ran.printed.stdout);
        self.printed.stderr.extend(ran.printed.stderr);
        self.fault = ran.fault;

        let mut result = None;
        if self.journal.keeping == Keeping::Recipes {
            result = Some(cpu::result_of(&ran.memory, before).map_err(Fatal::from)?);
        }
        let fatal = refusal.or_else(|| tell(host, &job.name, &ran.end, ran.fault)).map(Fatal);
        let done = self.record_of(job, Ending { end: ran.end, fault }, Some(ran.steps), result);
        Ok(Performed::Done(Box::new(Done { fatal, ..done })))
    }

    /// The record of a launch that has ended with `ending`, with its recipe.
    pub(super) fn record_of(
        &self,
        job: KernelJob,
        ending: Ending,
        steps: Option<Step>,
        result: Option<LaunchResult>,
    ) -> Done {
        let run = KernelRun {
            module: job.module,
            kernel: job.launch.kernel,
            name: job.name,
            grid: job.launch.grid,
            block: job.launch.block,
            cluster: job.launch.cluster,
            dynamic_shared_bytes: job.launch.dynamic_shared_bytes,
            arguments: job.launch.arguments,
            shuffle: job.launch.shuffle,
            schedule: job.launch.schedule,
            end: ending.end,
            fault: ending.fault,
            steps,
            snapshots: self.journal.keeping == Keeping::Changes,
            out_of_reach: job.out_of_reach,
            read_only: job.read_only,
            tensors: job.tensors,
        };
        let native = if result.is_some() { Vec::new() } else { job.native };
        Done::new(
            Work::Launch(run),
            Some(Recipe::Launch(LaunchRecipe { device: job.device as u32, native, result })),
        )
    }

    /// Whether the instruction that faulted at `step` would succeed if the launch could reach all devices' memory.
    fn passes_with_peer_access(&self, job: &KernelJob, memory: &DeviceMemory, step: Step) -> bool {
        if job.out_of_reach.is_empty() {
            return false;
        }
        let goal = Goal { until: Some(Step(step.0 + 1)), ..Goal::default() };
        let mut memory = memory.clone();
        memory.protect(&job.read_only);
        let execution = cpu::begin(self.module(job.module).portable.as_ref(), job, memory);
        execution.is_ok_and(|mut execution| !matches!(execution.run(&goal), Stop::Fault(_)))
    }
}

/// Warns of a fault. Returns why the recording must end, if it must.
fn tell(host: &mut dyn Host, kernel: &str, end: &LaunchEnd, fault: Option<FaultKind>) -> Option<String> {
    match end {
        LaunchEnd::Finished | LaunchEnd::Unknown { .. } => None,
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
