//! The [`Engine`] trait: what a session needs of the program that it shows.
//!
//! A recording (`timeline`), a running program (`live`) and a core (`core`) each implement it. The other files here
//! are parts that they share.

mod checkpoints;
mod devices;
mod launch;
mod modules;
pub mod python;
mod range;
mod triggers;

use std::ops::Range;
use std::path::PathBuf;

pub use checkpoints::{Budget, Checkpoints};
pub use devices::Devices;
pub use launch::{LaunchTrack, cause_of, issues, lanes_of};
pub use modules::{MACHINE_CODE_ONLY, Modules};
pub use range::StepRange;
use rewarp_analysis::LaunchRecord;
use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Execution, LaneId};
use rewarp_host::Registers;
use rewarp_host::replay::{Mapping, Thread};
use rewarp_schema::device::ModuleRecord;
use rewarp_schema::{DeviceAddr, HostAddr, LaunchIndex, ModuleId, Pid, Tid};
pub use triggers::{Cause, DeviceWatch, EventKind, EventTrigger, Triggers};

use crate::{Error, Result};

/// The length of the longest x86 instruction.
pub const MOST_INSTRUCTION_BYTES: usize = 15;

/// Receives the program's output, by file descriptor.
pub type Output<'a> = &'a mut dyn FnMut(i32, &[u8]);

/// The host process, stopped.
pub trait Process {
    fn pid(&self) -> Pid;
    fn current_thread(&self) -> Tid;
    fn threads(&self) -> Vec<Thread>;
    fn registers(&self, thread: Tid) -> Option<Registers>;
    /// Returns how many bytes were readable.
    fn read(&self, at: HostAddr, into: &mut [u8]) -> usize;
    fn auxv(&self) -> Vec<u8>;
    fn executable(&self) -> PathBuf;
    fn mappings(&self) -> Vec<Mapping>;

    /// The parts of `range` that a recording has. It lacks the pages of large files that the run did not touch.
    fn recorded_runs(&self, range: Range<HostAddr>) -> Vec<Range<HostAddr>> {
        vec![range]
    }

    /// Whether the instruction at `pc` is the trap that stands for a whole function of a runtime.
    fn is_runtime_call(&self, pc: HostAddr) -> bool {
        let mut code = [0; MOST_INSTRUCTION_BYTES];
        let len = self.read(pc, &mut code);
        rewarp_host::record::trap_at(&code[..len]).is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Motion {
    /// To the next trigger.
    Run,
    /// One instruction.
    StepThread(Tid),
    StepLane(LaneId),
    /// Until this lane leaves [`Triggers::step_range`].
    StepRange(LaneId),
    /// To this lane's next breakpoint.
    RunLane(LaneId),
}

/// A write that a debugger asks for.
pub enum Change<'a> {
    HostMemory(HostAddr, &'a [u8]),
    HostRegisters(Tid, Box<Registers>),
    /// Bytes at an address, as the block with this index sees it.
    DeviceMemory(u64, DeviceAddr, &'a [u8]),
    LaneRegister(LaneId, &'a str, &'a [u8]),
}

pub trait Engine {
    fn process(&self) -> &dyn Process;

    fn modules(&self) -> &Modules;

    /// The code that a module was loaded from.
    fn module_source(&self, record: &ModuleRecord) -> Result<Vec<u8>>;

    /// False for a module that a recording loads only later.
    fn has_loaded(&self, _: ModuleId) -> bool {
        true
    }

    fn launches(&self) -> &[LaunchRecord];

    fn devices(&self) -> Devices;

    /// Of these modules, the one that the program has launched, loaded or copied a variable of most recently.
    fn used_last(&self, modules: &[&ModuleRecord]) -> Option<ModuleId> {
        let mut launched = self.launches().iter().rev().map(|launch| launch.module);
        launched.find(|&id| modules.iter().any(|module| module.id == id))
    }

    /// The host's return addresses at the call that asked for a launch, where there is no going back to it.
    fn launch_callers(&self, _: LaunchIndex) -> &[u64] {
        &[]
    }

    /// Where the Python program's tensors lie, if that was noted while its interpreter could be asked.
    fn saved_tensors(&self) -> &[crate::tensor::NamedTensor] {
        &[]
    }

    /// Source text that is in no file, and has come up since the last time.
    fn take_attachments(&mut self) -> Vec<(PathBuf, Vec<u8>)> {
        Vec::new()
    }

    /// The launch that the program is in, or at either end of.
    fn launch(&self) -> Option<&LaunchRecord>;

    /// Whether the program is at the end of that launch.
    fn has_launch_ended(&self) -> bool {
        false
    }

    fn execution(&self) -> Option<&dyn Execution>;

    /// The launch that can be looked into here, with its state.
    fn running(&self) -> Result<(&LaunchRecord, &dyn Execution)> {
        self.launch().zip(self.execution()).ok_or_else(no_kernel)
    }

    /// Global and constant memory.
    fn device_memory(&self) -> Result<DeviceMemory>;

    /// Device memory with the right allocations, but bytes that may be out of date. It never has to be recomputed.
    fn device_layout(&self) -> DeviceMemory {
        self.device_memory().unwrap_or_default()
    }

    /// Why the program is where it is at first, and the lane to show, unless it is at its start.
    fn first_stop(&self) -> Option<(Cause, LaneId)> {
        None
    }

    /// Fails if no motion is possible.
    fn check_runs(&self) -> Result<()> {
        Ok(())
    }

    fn advance(&mut self, motion: Motion, triggers: &Triggers, output: Output) -> Result<Cause>;

    /// Runs the function call that the debugger has set up in a recording's copy of the process. Returns `None` if
    /// there is no such call, and then the resume is an ordinary motion.
    fn call(&mut self, _single_step: bool, _: &Triggers, _: Output) -> Option<(Tid, Result<Cause>)> {
        None
    }

    /// Gives the debugger host memory with `PROT_*` bits `prot`. With `None`, it must call `mmap` itself.
    fn allocate(&mut self, _len: u64, _prot: i32) -> Option<Result<HostAddr>> {
        None
    }

    fn change(&mut self, _change: Change) -> Result<()> {
        Err(Error::refused("a core cannot be changed"))
    }
}

pub fn no_kernel() -> Error {
    Error::refused("no kernel is running here; `gpu launches` lists them, and `gpu launch N` goes into one")
}
