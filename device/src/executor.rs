//! What runs kernels: the software device, or a vendor's driver.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{CodeAddr, DeviceAddr, ModuleId, Step};

use crate::polling;
use rewarp_api::isa::{
    Execution, Fault, FaultKind, Goal, Isa, IsaError, Kernel, Module, Printed, Stop, Variable,
};
use rewarp_api::plugin::{Fatal, KernelJob};
use rewarp_api::{Allocation, DeviceMemory};

/// The least size of an instruction. This far before a return address lies the call.
const INSTRUCTION_BYTES: u64 = 4;

/// Device code that has been loaded.
pub struct DeviceModule {
    pub id: ModuleId,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<(String, Allocation)>,
    pub portable: Option<Arc<dyn Module>>,
    /// What the vendor's driver calls it.
    pub handle: u64,
}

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
    /// It was stopped because it only waited for memory to change.
    pub is_waiting: bool,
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
        Ok(go_on(module, job, &mut *begin(module, job, memory.clone())?, interrupt))
    }
}

/// Runs a launch on the software device until it ends, is interrupted, or only waits.
pub(super) fn go_on(
    module: &DeviceModule,
    job: &KernelJob,
    execution: &mut dyn Execution,
    interrupt: &AtomicBool,
) -> Ran {
    let stop = match job.patience {
        Some(patience) => polling::run_unless_waiting(execution, patience, interrupt),
        None => Some(execution.run(&Goal { interrupt: Some(interrupt), ..Goal::default() })),
    };
    let is_waiting = stop.is_none();
    Ran { is_waiting, ..Ran::of(module, job, execution, stop.unwrap_or(Stop::Interrupted)) }
}

/// Starts a launch on the software device.
pub(super) fn begin(
    module: &DeviceModule,
    job: &KernelJob,
    memory: DeviceMemory,
) -> Result<Box<dyn Execution>, Fatal> {
    let cannot = |why: &dyn std::fmt::Display| Fatal(format!("cannot run the kernel {}: {why}", job.name));
    let code = module.portable.as_ref().ok_or_else(|| cannot(&"it has machine code only"))?;
    Arc::clone(code).begin(&job.launch, memory).map_err(|why| cannot(&why))
}

impl Ran {
    /// The result of an execution that has ended with `stop`.
    pub(super) fn of(module: &DeviceModule, job: &KernelJob, execution: &dyn Execution, stop: Stop) -> Self {
        let mut ran = Ran {
            end: LaunchEnd::Interrupted,
            fault: None,
            steps: Some(execution.step()),
            memory: execution.memory(),
            printed: execution.printed(),
            is_waiting: false,
        };
        match stop {
            Stop::Finished => ran.end = LaunchEnd::Finished,
            Stop::Fault(fault) => {
                ran.end = LaunchEnd::Faulted { message: describe(&fault, module, job, execution) };
                ran.fault = Some(fault.kind);
            }
            Stop::Interrupted | Stop::Reached | Stop::Watch { .. } => {}
        }
        ran
    }
}

/// The fault's message, with its thread and the innermost source line that is known.
fn describe(fault: &Fault, module: &DeviceModule, job: &KernelJob, execution: &dyn Execution) -> String {
    let block = job.launch.grid.point_at(fault.lane.block);
    let thread = job.launch.block.point_at(fault.lane.thread.into());
    let message = format!("{}, in block{block} thread{thread}", fault.message);
    let returns = execution.return_addresses(fault.lane);
    let calls = returns.iter().map(|address| CodeAddr(address.0 - INSTRUCTION_BYTES));
    let line = std::iter::once(fault.pc).chain(calls).find_map(|pc| module.portable.as_ref()?.line(pc));
    match line {
        Some(line) => format!("{message} at {}:{}", line.file, line.line),
        None => message,
    }
}
