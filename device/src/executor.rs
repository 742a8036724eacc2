//! What runs kernels: the software device, or a vendor's driver.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{DeviceAddr, Step};

use super::DeviceModule;
use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Execution, FaultKind, Goal, Isa, IsaError, Kernel, Printed, Stop, Variable};
use rewarp_api::plugin::{Fatal, KernelJob};

/// Device code as the program gave it.
#[derive(Clone, Default)]
pub struct ModuleSource {
    pub name: String,
    /// Code that the software device runs, if the program has any.
    pub portable: Option<(&'static dyn Isa, Vec<u8>)>,
    /// What the vendor's driver loads.
    pub native: Vec<u8>,
    /// The variables that the program touches directly.
    pub managed: Vec<String>,
}

/// A module as a vendor's driver has loaded it.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub handle: u64,
    pub kernels: Vec<Kernel>,
    /// With the addresses that the driver chose, and their first contents.
    pub variables: Vec<(Variable, DeviceAddr, Vec<u8>)>,
}

/// The result of a launch.
pub struct Ran {
    pub end: LaunchEnd,
    pub fault: Option<FaultKind>,
    pub steps: Option<Step>,
    pub memory: DeviceMemory,
    pub printed: Printed,
}

pub trait Executor: Any {
    /// `None` if this executor runs the portable code.
    fn load(&mut self, source: &ModuleSource) -> Result<Option<Loaded>, IsaError>;

    /// Whether kernels run in the software device's schedule.
    fn is_software(&self) -> bool {
        false
    }

    fn run(
        &mut self,
        module: &DeviceModule,
        job: &KernelJob,
        memory: &DeviceMemory,
        interrupt: &AtomicBool,
    ) -> Result<Ran, Fatal>;
}

/// Runs kernels on the CPU.
pub struct Software;

impl Executor for Software {
    fn load(&mut self, _: &ModuleSource) -> Result<Option<Loaded>, IsaError> {
        Ok(None)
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
        let cannot =
            |why: &dyn std::fmt::Display| Fatal(format!("cannot run the kernel {}: {why}", job.name));
        let code = module.portable.as_ref().ok_or_else(|| cannot(&"it has machine code only"))?;
        let mut execution =
            Arc::clone(code).begin(&job.launch, memory.clone()).map_err(|why| cannot(&why))?;
        let stop = execution.run(&Goal { interrupt: Some(interrupt), ..Goal::default() });
        Ok(Ran::of(module, job, &*execution, stop))
    }
}

impl Ran {
    /// The result of an execution that has ended with `stop`.
    pub(super) fn of(module: &DeviceModule, job: &KernelJob, execution: &dyn Execution, stop: Stop) -> Self {
        let (end, fault) = match stop {
            Stop::Finished => (LaunchEnd::Finished, None),
            Stop::Fault(fault) => {
                let block = job.launch.grid.point_at(fault.lane.block);
                let thread = job.launch.block.point_at(fault.lane.thread.into());
                let line = module
                    .portable
                    .as_ref()
                    .and_then(|code| {
                        let calls = execution
                            .return_addresses(fault.lane)
                            .into_iter()
                            .map(|it| rewarp_schema::CodeAddr(it.0 - 4));
                        std::iter::once(fault.pc).chain(calls).find_map(|pc| code.line(pc))
                    })
                    .map(|it| format!(" at {}:{}", it.file, it.line));
                let place = format!("block{block} thread{thread}{}", line.unwrap_or_default());
                (LaunchEnd::Faulted { message: format!("{}, in {place}", fault.message) }, Some(fault.kind))
            }
            Stop::Interrupted | Stop::Reached | Stop::Watch { .. } => (LaunchEnd::Interrupted, None),
        };
        let (memory, printed) = (execution.memory(), execution.printed());
        Ran { end, fault, steps: Some(execution.step()), memory, printed }
    }
}
