//! What an instruction set offers: modules that load, launches that run, and a debugger's view of both.
//!
//! Stock LLDB has no GPU architecture, so device code poses as AArch64 in [`Module::debug_image`] and
//! [`Module::registers`].

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_schema::device::Schedule;
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3, Step};

use crate::DeviceMemory;
use crate::check::{Checked, Request};
use crate::flow::DataFlow;

/// Why a module cannot be loaded or a launch cannot begin. The text names the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum IsaError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Unsupported(String),
}

/// One instruction set of the software device.
pub trait Isa: Send + Sync {
    /// The name that traces store with each module.
    fn name(&self) -> &'static str;

    /// The target triple that debuggers are given.
    fn triple(&self) -> &'static str;

    /// Loads `code` with its instructions from `base` upward. `place` gives each variable its address.
    fn load(
        &self,
        code: &[u8],
        base: CodeAddr,
        place: &mut dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError>,
    ) -> Result<Arc<dyn Module>, IsaError>;

    /// The kernels in `code`, if possible even where the software device cannot run them.
    fn kernels_in(&self, code: &[u8]) -> Result<Vec<Kernel>, IsaError> {
        Ok(self.load(code, CodeAddr(0), &mut |_| Ok(DeviceAddr(0)))?.kernels().to_vec())
    }
}

/// The variable that device `malloc` takes from. It may be placed with any size.
pub const HEAP_VARIABLE: &str = "<device heap>";

/// The variable of a module that calls through pointers. It holds zeros unless a driver has loaded the module. Then
/// its first word is 1, and pairs of words follow: a function's address on the GPU, and its own.
pub const FUNCTIONS_VARIABLE: &str = "<functions on the GPU>";

/// A module-level variable in global or constant memory.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Variable {
    pub name: String,
    pub size: u64,
    pub align: u64,
    pub constant: bool,
    /// Its address within a variable that was placed before it, whose memory it shares. Machine code reaches
    /// its data by distances, which placing each variable apart would change.
    pub inside: Option<DeviceAddr>,
}

/// What a runtime must know to launch a kernel.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Kernel {
    /// The linkage name.
    pub name: String,
    pub entry: CodeAddr,
    /// Where each parameter lies in [`Launch::arguments`].
    pub parameters: Vec<Range<usize>>,
    /// The starts of the parameters whose argument is an offset in dynamic shared memory, as OpenCL's `local` ones.
    pub shared_parameters: Vec<usize>,
    pub static_shared_bytes: u32,
    pub max_threads_per_block: Option<u32>,
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

/// A register as a debugger sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    pub name: String,
    pub bits: u32,
    pub dwarf: Option<u32>,
    /// LLDB's generic name: `pc`, `sp`, `fp`, `ra`, `flags` or `arg1`.
    pub generic: Option<&'static str>,
    /// Part of the AArch64 disguise, and not a register of the real instruction set.
    pub stand_in: bool,
}

/// Loaded device code.
pub trait Module: Send + Sync {
    fn kernels(&self) -> &[Kernel];

    /// The addresses of the module's instructions.
    fn code_range(&self) -> Range<CodeAddr>;

    /// The first contents of the variables that do not start as zeros.
    fn initial_data(&self) -> Vec<(DeviceAddr, Vec<u8>)>;

    /// Starts a launch, stopped before its first instruction.
    fn begin(self: Arc<Self>, launch: &Launch, memory: DeviceMemory) -> Result<Box<dyn Execution>, IsaError>;

    /// Runs a launch and looks for mistakes.
    fn check(
        self: Arc<Self>,
        launch: &Launch,
        memory: DeviceMemory,
        request: Request<'_>,
    ) -> Result<Checked, IsaError>;

    /// An ELF file with stand-in text, symbols, CFI and DWARF, linked at the module's own addresses.
    fn debug_image(&self) -> Result<Vec<u8>, IsaError>;

    /// The registers that [`Execution::register`] knows. The stand-ins come first, and never vary.
    fn registers(&self) -> Vec<Register>;

    /// `None` for code that has no types, as machine code.
    fn declarations(&self) -> Option<&dyn crate::declarations::Declarations> {
        None
    }

    /// The line of `pc`, as in the debug image's line table.
    fn line(&self, pc: CodeAddr) -> Option<SourceLine>;

    /// The linkage name and the addresses of the function that holds `pc`.
    fn function(&self, pc: CodeAddr) -> Option<(String, Range<CodeAddr>)>;

    /// The real instructions in `range`.
    fn disassemble(&self, range: Range<CodeAddr>) -> Vec<(CodeAddr, String)>;

    /// If the launch is a call to a library, which has no code to step through: its arguments, by name.
    fn library_arguments(&self, _launch: &Launch) -> Option<String> {
        None
    }
}

/// One kernel launch.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Launch {
    /// The kernel's linkage name.
    pub kernel: String,
    pub grid: Dim3,
    pub block: Dim3,
    /// In blocks.
    pub cluster: Option<Dim3>,
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<u8>,
    /// The seed of a shuffled schedule. A runtime leaves it to the device.
    pub shuffle: Option<NonZeroU64>,
    /// A runtime gives the default. A recorded launch keeps the one that it ran under.
    pub schedule: Schedule,
}

/// A thread of a grid, by linear indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub block: u64,
    pub thread: u32,
}

/// The warp instruction that executes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Issue {
    /// The warp's first thread.
    pub warp: LaneId,
    /// The lanes that are at this instruction, whether or not its predicate holds for them.
    pub lanes: u64,
    pub pc: CodeAddr,
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneState {
    NotStarted,
    /// `pc` is the thread's next instruction, and `depth` is 0 in the kernel's own function.
    Live {
        pc: CodeAddr,
        depth: u32,
        waiting: bool,
        /// Its wave runs with the lane masked out.
        inactive: bool,
    },
    Exited,
}

/// Watches accesses to generic addresses. Shared and local addresses mean those of `block`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub range: Range<DeviceAddr>,
    pub block: u64,
    pub reads: bool,
    pub writes: bool,
}

/// When [`Execution::run`] stops before the launch is over.
#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    pub until: Option<Step>,
    pub breakpoints: Option<&'a BTreeSet<CodeAddr>>,
    /// Stops before each instruction of this thread.
    pub lane: Option<LaneId>,
    pub watches: &'a [Watch],
    pub interrupt: Option<&'a AtomicBool>,
}

/// Why [`Execution::run`] returned. Only the first reason that holds is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The instruction just executed, at the step before this one, accessed `Goal::watches[watch]`.
    Watch {
        watch: usize,
        lane: LaneId,
    },
    /// Every thread has exited.
    Finished,
    /// The next instruction cannot execute. Nothing of it has happened, and running again faults again.
    Fault(Fault),
    /// `until`, a breakpoint or the followed lane is reached: the step and the next issue tell which.
    Reached,
    Interrupted,
}

/// What ended a launch early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub lane: LaneId,
    pub pc: CodeAddr,
    /// One line for the user, without the lane or the source line.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    IllegalAddress,
    Misaligned,
    Assert,
    Trap,
    StackOverflow,
    /// No thread can ever run again.
    Deadlock,
    /// The software device lacks this instruction. It is rewarp's failure, not the program's.
    Unsupported,
}

/// Text that device code printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Printed {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A kind of device memory, whose addresses may count from its own start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Constant,
}

/// What to read from each of some lanes.
#[derive(Clone, Copy, Debug)]
pub enum Sample<'a> {
    Register(&'a str),
    /// So many bytes, at most 8, at the address that is the lane's value so far.
    Memory(usize),
}

/// A launch in progress, in the canonical schedule.
pub trait Execution: Send {
    fn step(&self) -> Step;

    /// `None` once the launch has finished.
    fn next_issue(&self) -> Option<Issue>;

    /// Executes at least one instruction, unless `goal.until` is already reached.
    fn run(&mut self, goal: &Goal<'_>) -> Stop;

    /// A checkpoint. It shares unchanged memory with `self`.
    fn fork(&self) -> Box<dyn Execution>;

    /// Global and constant memory now.
    fn memory(&self) -> DeviceMemory;

    fn printed(&self) -> Printed;

    fn warp_size(&self) -> u32;

    fn lane(&self, lane: LaneId) -> LaneState;

    /// Where each of the lane's calls returns to, innermost first.
    fn return_addresses(&self, lane: LaneId) -> Vec<CodeAddr>;

    /// A register of the lane's innermost frame, little-endian. `None` where it holds no value.
    fn register(&self, lane: LaneId, name: &str) -> Option<Vec<u8>>;

    /// The generic address of `address` in `space`. One that is already generic stays as it is.
    fn generic(&self, lane: LaneId, space: Space, address: u64) -> DeviceAddr;

    /// Reads as a debugger does, and returns how many bytes were readable.
    ///
    /// Each thread of a block has generic addresses of its own for its local memory and its frames, so
    /// `block` is enough to tell what an address means.
    fn read(&self, block: u64, address: DeviceAddr, into: &mut [u8]) -> usize;

    /// Writes as a debugger does, and returns how many bytes were writable.
    fn write(&mut self, block: u64, address: DeviceAddr, bytes: &[u8]) -> usize;

    /// Changes one of the instruction set's own registers in the lane's innermost frame, if it can.
    fn set_register(&mut self, lane: LaneId, name: &str, bytes: &[u8]) -> bool;

    /// All that [`Execution::read`] can give of a block under way, other than global memory.
    fn private_memory(&self, block: u64) -> Vec<Range<DeviceAddr>>;

    /// A faster way to read from `lanes` of the next instruction. Returns those that it has done, if any.
    ///
    /// The upper bits of a shorter value mean nothing. Breakpoint conditions use this for millions of lanes.
    fn sample(&self, _what: Sample<'_>, _lanes: u64, _values: &mut [u64; 64]) -> u64 {
        0
    }

    /// Whether the running block has just read global memory in the way of a thread that waits for another.
    fn is_polling(&self) -> bool {
        false
    }

    /// Without this, a value cannot be followed through the launch's registers.
    fn flow(&mut self) -> Option<&mut dyn DataFlow> {
        None
    }
}
