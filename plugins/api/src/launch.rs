//! The types that describe a launch, its threads, and the ways in which it stops.
//!
//! They are in a file of their own because instruction sets, checks and data flow all use them.

use std::num::NonZeroU64;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_schema::device::Schedule;
use rewarp_schema::{CodeAddr, Dim3};

/// One kernel launch.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Launch {
    /// The kernel's linkage name.
    pub kernel: String,
    pub grid: Dim3,
    pub block: Dim3,
    /// The size of a cluster, in blocks.
    pub cluster: Option<Dim3>,
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<u8>,
    /// The seed of a shuffled schedule. A runtime leaves it to the device.
    pub shuffle: Option<NonZeroU64>,
    /// The version of the schedule's rules. A runtime gives the default, and a recorded launch keeps the one that it
    /// ran under.
    pub schedule: Schedule,
}

/// A thread of a grid, by linear indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub block: u64,
    pub thread: u32,
}

/// A kind of device memory, whose addresses may count from its own start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Constant,
}

/// Why [`crate::isa::Execution::run`] returned. Only the first reason that holds is given.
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
