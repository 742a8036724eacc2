//! The software back end. Long launches run on an optimised twin of the code that is stepped.
//!
//! A kernel without races or undefined behaviour gives the same bits on both, and `verify` tells where not.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_api::isa::{Goal, Isa, IsaError, Module, Stop};
use rewarp_api::plugin::{DEVICE_WINDOW, Fatal, KernelJob};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory, PAGE_SIZE};
use rewarp_device::{DeviceModule, Executor, Loaded, ModuleSource, Ran, Software};
use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{CodeAddr, DeviceAddr, ModuleId, Step};

use crate::compiler::{Compiler, LAUNCH_VARIABLE, Purpose};
use crate::program::Unit;

/// A launch of fewer warp instructions runs on the stepped code, and so re-executes exactly whatever it does.
const SHORT: Step = Step(100_000);
/// How far the stepped code runs after the twin was interrupted, so that the trace shows where the warps spin.
const AFTER_INTERRUPT: std::time::Duration = std::time::Duration::from_millis(500);
/// A twin's constants exist only while it runs, in the middle of the device window.
const CONSTANTS: u64 = DEVICE_WINDOW.start.midpoint(DEVICE_WINDOW.end);

pub struct Twinned {
    ptx: &'static dyn Isa,
    /// The programs that have no twin yet, each with the folder of its includes.
    sources: HashMap<ModuleId, (Vec<Unit>, PathBuf)>,
    twins: HashMap<ModuleId, Twin>,
    /// For each kernel, the fewest threads that made a long launch and the most that made a short one.
    lengths: HashMap<(ModuleId, String), (u64, u64)>,
}

struct Twin {
    code: Arc<dyn Module>,
    constants: Vec<(String, Allocation)>,
}

impl Twinned {
    pub fn new(ptx: &'static dyn Isa) -> Self {
        Self { ptx, sources: HashMap::new(), twins: HashMap::new(), lengths: HashMap::new() }
    }

    pub fn add_source(&mut self, module: ModuleId, units: &[Unit], folder: PathBuf) {
        self.sources.insert(module, (units.into(), folder));
    }

    fn is_long(&mut self, module: &DeviceModule, job: &KernelJob, memory: &DeviceMemory) -> Option<bool> {
        let threads = job.launch.grid.count().saturating_mul(job.launch.block.count());
        let (long, short) = self.lengths.entry((module.id, job.name.clone())).or_insert((u64::MAX, 0));
        if (*short + 1..*long).contains(&threads) {
            let mut trial = module.portable.clone()?.begin(&job.launch, memory.clone()).ok()?;
            let stop = trial.run(&Goal { until: Some(SHORT), ..Goal::default() });
            *if stop == Stop::Reached { &mut *long } else { short } = threads;
        }
        Some(threads >= *long)
    }

    fn build(&self, units: &[Unit], folder: &std::path::Path) -> Option<Twin> {
        let ptx = Compiler::find(Purpose::Speed).ok()?.compile(units, "twin", folder).ok()?.ptx;
        let (mut constants, mut next) = (Vec::new(), CONSTANTS);
        let code = self.ptx.load(&ptx, CodeAddr(0), &mut |variable| {
            let (start, size) = (DeviceAddr(next), variable.size);
            next += (size + 1).next_multiple_of(PAGE_SIZE as u64);
            constants
                .push((variable.name.clone(), Allocation { start, size, kind: AllocationKind::Constant }));
            Ok(start)
        });
        Some(Twin { code: code.ok()?, constants })
    }

    /// `None` unless the twin finishes the launch.
    fn run_twin(
        &mut self,
        module: &DeviceModule,
        job: &KernelJob,
        memory: &DeviceMemory,
        interrupt: &AtomicBool,
    ) -> Option<Ran> {
        (job.launch.shuffle.is_none() && self.is_long(module, job, memory)?).then_some(())?;
        if let Some((units, folder)) = self.sources.remove(&module.id) {
            self.twins.extend(self.build(&units, &folder).map(|twin| (module.id, twin)));
        }
        let (twin, mut memory) = (self.twins.get(&module.id)?, memory.clone());
        twin.constants.iter().try_for_each(|(_, allocation)| memory.allocate(*allocation)).ok()?;
        let launch_variables = twin.constants.iter().filter(|(name, _)| name == LAUNCH_VARIABLE);
        let preset =
            launch_variables.zip(job.preset.first()).map(|((_, it), (_, bytes))| (it.start, bytes.clone()));
        twin.code
            .initial_data()
            .into_iter()
            .chain(preset)
            .try_for_each(|(at, bytes)| memory.write(at, &bytes))
            .ok()?;
        let mut execution = twin.code.clone().begin(&job.launch, memory).ok()?;
        (execution.run(&Goal { interrupt: Some(interrupt), ..Goal::default() }) == Stop::Finished)
            .then_some(())?;
        let mut memory = execution.memory();
        twin.constants.iter().for_each(|(_, allocation)| _ = memory.free(allocation.start));
        Some(Ran { end: LaunchEnd::Finished, fault: None, steps: None, memory, printed: execution.printed() })
    }
}

impl Executor for Twinned {
    fn load(&mut self, source: &ModuleSource) -> Result<Option<Loaded>, IsaError> {
        Software.load(source)
    }

    fn is_software(&self) -> bool {
        true
    }

    fn run(
        &mut self,
        module: &DeviceModule,
        job: &KernelJob,
        memory: &DeviceMemory,
        interrupt: &AtomicBool,
    ) -> Result<Ran, Fatal> {
        use std::sync::atomic::Ordering::Relaxed;
        if let Some(ran) = self.run_twin(module, job, memory, interrupt) {
            return Ok(ran);
        }
        if !interrupt.swap(false, Relaxed) {
            return Software.run(module, job, memory, interrupt);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(AFTER_INTERRUPT);
                interrupt.store(true, Relaxed);
            });
            Software.run(module, job, memory, interrupt)
        })
    }
}
