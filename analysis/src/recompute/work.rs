//! Redoes one device record on a [`Runner`]: an allocation, a copy, a fill or a launch.
//!
//! Records come from the trace, which may be hostile, so each region is checked before it is used.

use rewarp_api::Allocation;
use rewarp_api::isa::Stop;
use rewarp_api::plugin::KernelJob;
use rewarp_device::Failure;
use rewarp_device::backend::Command;
use rewarp_device::cpu::{self, Ran};
use rewarp_device::region::{PIECE, linear, runs};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::{
    Action, Digest, KernelRun, LaunchEnd, LaunchRecipe, Operation, Pages, Recipe, Region, Work,
};
use rewarp_schema::limits::CHANGE_BYTES;
use twox_hash::XxHash3_128;

use super::runner::{Runner, endless, interrupted};
use super::verdicts::Verdicts;
use crate::launch::launch_of;
use crate::{DeviceLog, NoCode, fidelity};

impl Runner {
    /// Does the record at `self.at`.
    pub(super) fn redo(&mut self, log: &DeviceLog, verdicts: &mut Verdicts) -> Result<(), Failure> {
        match &log.records().at(self.at).action {
            &Action::Allocated { start, size, kind, device } => {
                self.allocate(Allocation { start, size, kind: kind.into() }, device)
            }
            Action::Freed(start) => self.free(*start),
            Action::Input(runs) => self.write(log, runs),
            Action::Configured(_) => self.finish().and_then(|()| self.configure(log, self.at + 1)),
            Action::Keyframe { is_last: true, .. } => {
                let difference = fidelity::difference(&log.stored_pages(self.at + 1), &self.memory()?)?;
                verdicts.note(self.at, difference.map(|words| format!("at the next keyframe, {words}")));
                Ok(())
            }
            Action::Handed { bytes, digest } => {
                let regions =
                    bytes.iter().map(|it| linear(false, it.start.0, it.end.0.saturating_sub(it.start.0)));
                let is_same = self.digest(regions)? == *digest;
                let detail =
                    "the host saw other bytes in managed or pinned memory, as atomics or a race can cause";
                verdicts.note(self.at, if is_same { None } else { Some(detail.into()) });
                Ok(())
            }
            Action::Ran(operation) => self.redo_operation(log, operation, verdicts),
            _ => Ok(()),
        }
    }

    fn redo_operation(
        &mut self,
        log: &DeviceLog,
        operation: &Operation,
        verdicts: &mut Verdicts,
    ) -> Result<(), Failure> {
        let Some(recipe) = &operation.recipe else { return Ok(()) };
        match (recipe, &operation.work) {
            (Recipe::Upload(runs), _) => self.write(log, runs),
            (Recipe::Download(recorded), Work::Copy { from, .. }) => {
                self.check(from)?;
                let is_same = self.digest([*from])? == *recorded;
                let event = operation.submitted;
                let detail = format!(
                    "the call at E{event} read other bytes from {:#x}, as atomics or a race can cause",
                    from.start
                );
                verdicts.note(self.at, if is_same { None } else { Some(detail) });
                Ok(())
            }
            (Recipe::Copy, &Work::Copy { from, to })
                if (from.width, from.rows, from.slices) == (to.width, to.rows, to.slices) =>
            {
                self.check(&from)?;
                self.check(&to)?;
                self.submit(Command::Copy { from, to }, operation.time)
            }
            (Recipe::Fill(pattern), &Work::Fill(to)) if !pattern.is_empty() => {
                self.check(&to)?;
                self.submit(Command::Fill { to, pattern: pattern.clone() }, operation.time)
            }
            // As in a stored snapshot, memory after a vendor's fault is what it was before.
            (Recipe::Launch(_), Work::Launch(run)) if run.end.is_abnormal() && run.steps.is_none() => Ok(()),
            (Recipe::Launch(recipe), Work::Launch(run)) if recipe.result.is_none() && self.is_on_vendor() => {
                self.submit(Command::Launch(job_of(run, recipe)), operation.time)
            }
            (Recipe::Launch(recipe), Work::Launch(run)) => self.launch_on_cpu(log, run, recipe, verdicts),
            _ => Err(Failure::driver("the trace is damaged: a recipe does not fit its operation")),
        }
    }

    /// Refuses a region unless its rows lie in one allocation, without covering it many times over.
    fn check(&self, region: &Region) -> Result<(), Failure> {
        let bytes = region.width.checked_mul(region.rows).and_then(|it| it.checked_mul(region.slices));
        match (region.span(), bytes) {
            (_, Some(bytes)) if bytes > CHANGE_BYTES => Err(Failure::driver(format!(
                "a copy or fill of {bytes} bytes is past the limit of {CHANGE_BYTES}"
            ))),
            (Some(span), Some(bytes)) if bytes <= span.end - span.start => {
                Ok(self.known.check(DeviceAddr(span.start), span.end - span.start)?)
            }
            _ => Err(Failure::driver("the trace is damaged: the rows of a copy or fill overlap")),
        }
    }

    fn write(&mut self, log: &DeviceLog, runs: &[Pages]) -> Result<(), Failure> {
        let mut buffer = Vec::new();
        for run in runs {
            self.finish()?;
            let mut done = 0;
            while done < run.contents.len() {
                self.heed_interrupt()?;
                // A run may go on into a neighbouring variable.
                let at = DeviceAddr(run.start.0 + done);
                let room = self.known.allocation_at(at).map_or(1, |it| it.range().end - at.0);
                buffer.resize(PIECE.min(room).min(run.contents.len() - done) as usize, 0);
                self.known.check(at, buffer.len() as u64)?;
                log.trace().read_blob_at(&run.contents, done, &mut buffer).map_err(Failure::driver)?;
                self.backend.write(at, &buffer)?;
                done += buffer.len() as u64;
            }
        }
        Ok(())
    }

    fn digest(&mut self, regions: impl IntoIterator<Item = Region>) -> Result<Digest, Failure> {
        self.finish()?;
        let mut hasher = XxHash3_128::new();
        let mut buffer = Vec::new();
        for (at, len) in regions.into_iter().flat_map(|region| runs(&region)) {
            self.heed_interrupt()?;
            buffer.resize(len as usize, 0);
            self.backend.read(DeviceAddr(at), &mut buffer)?;
            hasher.write(&buffer);
        }
        Ok(Digest(hasher.finish_128()))
    }

    fn launch_on_cpu(
        &mut self,
        log: &DeviceLog,
        run: &KernelRun,
        recipe: &LaunchRecipe,
        verdicts: &mut Verdicts,
    ) -> Result<(), Failure> {
        let code = log.code(run.module).map_err(|why| match why {
            NoCode::MachineCodeOnly => Failure::driver(
                "it has machine code only; use --device vendor where there is such a GPU, or `pack --launch` where it was recorded",
            ),
            other => Failure::driver(other),
        })?;
        self.finish()?;
        let variables =
            log.module(run.module).map_err(Failure::driver)?.variables.iter().map(|&(_, start)| start);
        let roots = cpu::pointers(&run.arguments).chain(variables).collect();
        let before = cpu::memory_for(&mut *self.backend, &self.known, roots)?;
        let mut confined = before.clone();
        confined.confine(&run.out_of_reach);
        confined.protect(&run.read_only);

        let job = job_of(run, recipe);
        let mut execution = cpu::begin(Some(&code), &job, confined).map_err(Failure::driver)?;
        let stop = cpu::run_again(&mut *execution, &run.end, run.steps, &log.interrupt);
        if stop == Some(Stop::Interrupted) {
            return Err(interrupted());
        }
        let ran = Ran::of(Some(&code), &job, &*execution, stop.unwrap_or(Stop::Reached));
        match (&ran.end, ran.fault) {
            _ if run.end.is_abnormal() => {}
            (LaunchEnd::Faulted { message }, Some(fault)) => return Err(Failure::of_fault(fault, message)),
            (LaunchEnd::Finished, _) => {}
            _ => return Err(endless()),
        }
        if let Some(recorded) = &recipe.result {
            let is_same = cpu::result_of(&ran.memory, &before)?.digest == recorded.digest;
            let detail = format!("a launch of {} has another result than it had", run.name);
            verdicts.note(self.at, if is_same { None } else { Some(detail) });
        }
        self.backend.take_over(&ran.memory, &before)
    }
}

fn job_of(run: &KernelRun, recipe: &LaunchRecipe) -> KernelJob {
    KernelJob {
        device: recipe.device as usize,
        native: recipe.native.clone(),
        out_of_reach: run.out_of_reach.clone(),
        read_only: run.read_only.clone(),
        ..KernelJob::new(run.module, run.name.clone(), launch_of(run))
    }
}
