//! Performs one job.

use rewarp_schema::device::{KernelRun, LaunchEnd, Work};

use super::{Device, DeviceError, Job, Ran};
use rewarp_api::isa::{FaultKind, Launch};
use rewarp_api::plugin::{Fatal, Host, KernelJob, Snapshots};

impl Device {
    /// Returns what to log, and why the recording must end once that is logged.
    pub(super) fn perform(&mut self, host: &mut dyn Host, job: Job) -> Result<(Work, Option<Fatal>), Fatal> {
        let (result, work) = match job {
            Job::Free(start) => (Ok(self.free(host, start)?), Work::Free(start)),
            _ if self.fault.is_some() => (Ok(()), Work::Marker),
            Job::Marker | Job::Gate | Job::Callback(_) => (Ok(()), Work::Marker),
            Job::Copy { from, to } => (self.copy(host, &from, &to), Work::Copy { from, to }),
            Job::Upload { from, to, bytes } => (self.scatter(host, &to, &bytes), Work::Copy { from, to }),
            Job::Fill { to, pattern } => (self.fill(host, &to, &pattern), Work::Fill(to)),
            Job::Kernel(job) => return self.launch(host, job),
        };
        match result {
            Ok(()) => {}
            Err(DeviceError::Fatal(fatal)) => return Err(fatal),
            // The memory was there when the work was submitted, and the program has freed it since.
            Err(error) => {
                host.warn(&format!("a copy or fill faulted: {error}"));
                self.fault = Some(FaultKind::IllegalAddress);
            }
        }
        Ok((work, None))
    }

    fn launch(&mut self, host: &mut dyn Host, mut job: KernelJob) -> Result<(Work, Option<Fatal>), Fatal> {
        let snapshots = match &self.options.snapshots {
            Snapshots::All => true,
            Snapshots::None => false,
            Snapshots::Matching(pattern) => pattern.is_match(&job.name),
        };
        self.journal.stale = !snapshots;
        if let Some(seed) = self.options.chaos.as_mut().filter(|_| self.executor.is_software()) {
            // Knuth's linear congruential generator gives each launch a seed of its own.
            *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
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
        self.log_written(host)?;

        self.memory.confine(&job.out_of_reach);
        let (module, mut result) = (&self.modules[job.module.0 as usize], None);
        match host.observer().and_then(|observer| observer.launching(&job, &self.memory)) {
            Some((execution, stop)) => result = Some(Ok(Ran::of(module, &job, &*execution, stop))),
            None => host.interruptible(&mut |interrupt| {
                result = Some(self.executor.run(module, &job, &self.memory, interrupt))
            }),
        }
        let ran = result.ok_or_else(|| Fatal(format!("the kernel {} did not start", job.name)))??;
        let before = std::mem::replace(&mut self.memory, ran.memory);
        self.memory.unconfine();
        self.push_mirrors(host, &before)?;
        self.printed.stdout.extend(ran.printed.stdout);
        self.printed.stderr.extend(ran.printed.stderr);
        self.fault = ran.fault;

        let name = job.name;
        let last = match (&ran.end, ran.fault) {
            (LaunchEnd::Finished, _) => None,
            (LaunchEnd::Interrupted, _) => Some(format!("interrupted while the kernel {name} ran")),
            (LaunchEnd::Faulted { message }, Some(FaultKind::Unsupported)) => {
                Some(format!("cannot run the kernel {name}: {message}"))
            }
            (LaunchEnd::Faulted { message }, _) => {
                host.warn(&format!("the kernel {name} faulted: {message}"));
                None
            }
        };
        let Launch { kernel, grid, block, dynamic_shared_bytes, arguments, shuffle } = job.launch;
        let (module, end, steps) = (job.module, ran.end, ran.steps);
        let run = KernelRun {
            module,
            kernel,
            name,
            grid,
            block,
            dynamic_shared_bytes,
            arguments,
            shuffle,
            end,
            steps,
            snapshots,
            out_of_reach: job.out_of_reach,
        };
        Ok((Work::Launch(run), last.map(Fatal)))
    }
}
