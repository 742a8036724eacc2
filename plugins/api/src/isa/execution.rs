//! The [`Execution`] trait: a launch in progress, as a debugger drives it and looks at it.
//!
//! It only has to run forward, the same way every time. The debugger goes back by keeping copies from
//! [`Execution::fork`].

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use rewarp_schema::{CodeAddr, DeviceAddr, Step};

use crate::DeviceMemory;
use crate::flow::DataFlow;
use crate::launch::{LaneId, Space, Stop};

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

/// Text that device code printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Printed {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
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

    /// A faster way to read `what` from `lanes` of the next instruction's warp into `values`. Returns the mask of the
    /// lanes that it has read, which may be none.
    ///
    /// The upper bits of a shorter value mean nothing. Breakpoint conditions use this for millions of lanes.
    fn sample(&self, _what: Sample<'_>, _lanes: u64, _values: &mut [u64; 64]) -> u64 {
        0
    }

    /// Whether the running block has just read global memory in the way of a thread that waits for another.
    fn is_polling(&self) -> bool {
        false
    }

    /// The launch as a flow of values. Without it, a value cannot be followed through the launch's registers.
    fn flow(&mut self) -> Option<&mut dyn DataFlow> {
        None
    }
}
