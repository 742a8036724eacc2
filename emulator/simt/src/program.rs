//! The [`Program`] trait: what the software device needs from an instruction set.
//!
//! The device knows warps, barriers, memory and the schedule, but no opcode. An instruction set gives it a list of
//! instructions and a way to execute one for a warp. Each execution returns a [`Flow`], which says where the lanes go
//! next.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use rewarp_api::disguise::{INSTRUCTION_BYTES, instruction_address};
use rewarp_api::isa::{FaultKind, LaneId, Launch};
use rewarp_schema::CodeAddr;

use crate::fuse::HotSpot;
use crate::liveness::Liveness;
use crate::{Context, Formula, Mask, Meanings, Row, Stacks, Usage};

/// An instruction's index in its module.
pub type Pc = u32;

/// The value that an atomic update stores, from the old value and two operands.
pub type Change = dyn Fn(u64, u64, u64) -> u64 + Send + Sync;

/// A module of an instruction set whose registers are rows of `W` lanes.
pub trait Program<const W: usize>: Sized + Send + Sync + 'static {
    type Op: Send + Sync;

    /// Set for machine code whose warps are waves. See [`Wave`].
    const WAVE: Option<Wave<Self, W>> = None;

    /// Lets blocks run on all cores. Every instruction that reads [`Context::step`], prints, or uses the contents of
    /// [`Context::global`] directly must then call [`Context::depend_on_order`].
    const TELLS_ORDER: bool = false;

    /// Whether loads and stores of any size may have any address. Atomic updates never may.
    const ALLOWS_UNALIGNED: bool = false;

    /// How many threads a warp has, a power of two. With fewer than `W`, the rest of each row is unused.
    #[inline(always)]
    fn width(&self) -> usize {
        W
    }

    fn code(&self) -> &Code<Self::Op>;

    /// Runs one instruction for the lanes of `context.lanes`. After a fault, nothing has changed.
    fn execute(&self, op: &Self::Op, context: &mut Context<'_, W>) -> Flow;

    /// Adds the instruction at `pc` to a formula, if that can say exactly what it does.
    fn describe(&self, _pc: Pc, _formula: &mut Formula) -> Option<()> {
        None
    }

    /// What the instruction at `pc` does with the rows of its frame, if that is known.
    fn usage(&self, _pc: Pc) -> Option<Usage> {
        None
    }

    /// For an instruction that [`Site::meets`]: whom these lanes wait for, and the value that they bring.
    fn meeting(&self, _op: &Self::Op, _registers: &[Row<W>], lanes: Mask) -> Meeting<W> {
        Meeting { lanes, values: [Row::ZERO; 2] }
    }

    /// Moves the arguments of the call instruction `op` into the new frame, or the results out of it.
    fn pass(&self, _op: &Self::Op, _passing: Passing, _stacks: &mut Stacks<W>) {}

    /// Completes the barrier instruction `op` for lanes that waited at it.
    fn release(&self, _op: &Self::Op, _votes: Votes, _registers: &mut [Row<W>], _lanes: Mask) {}

    /// What an instruction that calls [`Context::defer`] does to memory.
    fn change<'a>(&self, _op: &'a Self::Op) -> Option<&'a Change> {
        None
    }

    /// What the instructions mean, for the checks.
    fn meanings(&self) -> &Meanings;

    /// The rows of a named register of `function`, and its size in bytes.
    fn register(&self, function: usize, name: &str) -> Option<(u32, u32)>;
}

/// How an instruction set whose lanes run in lockstep differs from one whose lanes have paths of their own.
///
/// A wave has one path, and its code masks lanes out. All its calls share the kernel's registers and local memory.
pub struct Wave<P: Program<W>, const W: usize> {
    /// Fills the registers of a wave that starts in function number `kernel`, given its first thread.
    pub start: fn(&P, usize, &Launch, LaneId, &mut [Row<W>]),
    /// Says the same in a formula, for a wave that has all its lanes and starts at a pc.
    pub describe_start: fn(&P, Pc, &mut Formula) -> Option<()>,
    /// The first row of the mask of the lanes that execute. It has a row for each 32 lanes.
    pub mask_row: u32,
    /// The lanes on whose behalf the instruction at a pc runs.
    pub active: fn(&P, Pc, &[Row<W>]) -> Mask,
    /// The frame pointer and the stack pointer at a pc, as offsets in local memory.
    pub frame: fn(&P, Pc, &[Row<W>]) -> [u32; 2],
    /// How far the local memory of function number `kernel` may grow. Its `local_bytes` are only the start.
    pub stack_bytes: fn(&P, usize) -> u32,
    /// Whether a byte of local memory is in a variable of the [`Wave::frame`] at a pc, and no pointer begins there.
    pub holds_number: fn(&P, Pc, [u32; 2], u32) -> bool,
    /// The first row that has a value for each lane, where calls leave their results. Those below it are scalars.
    pub vector_row: fn(&P, Pc) -> u32,
}

/// A module's instructions and functions.
pub struct Code<Op> {
    pub base: CodeAddr,
    pub sites: Vec<Site<Op>>,
    /// In the order of their instructions. None can run past its end.
    pub functions: Vec<Function>,
    /// One for each function.
    pub(crate) livenesses: Vec<OnceLock<Option<Box<Liveness>>>>,
    /// How much machine code has been made of it.
    pub(crate) compiled_bytes: AtomicUsize,
}

impl<Op> Code<Op> {
    pub fn address(&self, pc: Pc) -> CodeAddr {
        instruction_address(self.base, pc)
    }

    pub fn pc(&self, address: CodeAddr) -> Option<Pc> {
        let offset = address.0.checked_sub(self.base.0)?;
        let index = offset / INSTRUCTION_BYTES;
        let is_instruction = offset % INSTRUCTION_BYTES == 0 && index < self.sites.len() as u64;
        if is_instruction { Some(index as Pc) } else { None }
    }

    /// The instruction that has the byte at `address`.
    pub fn pc_around(&self, address: CodeAddr) -> Option<Pc> {
        self.pc(CodeAddr(address.0 - address.0 % INSTRUCTION_BYTES))
    }

    /// The instructions that begin in `range`.
    pub fn pcs_in(&self, range: Range<CodeAddr>) -> Range<Pc> {
        let first_from = |address: CodeAddr| {
            let index = address.0.saturating_sub(self.base.0).div_ceil(INSTRUCTION_BYTES);
            index.min(self.sites.len() as u64) as Pc
        };
        first_from(range.start)..first_from(range.end)
    }

    pub fn function_index(&self, pc: Pc) -> usize {
        self.functions.partition_point(|function| function.code.end <= pc)
    }

    pub fn function_at(&self, pc: Pc) -> &Function {
        &self.functions[self.function_index(pc)]
    }
}

/// An instruction, with what the schedule must know of it.
pub struct Site<Op> {
    pub op: Op,
    pub successors: Successors,
    /// Lanes of other paths must reach such an instruction before it runs.
    pub meets: bool,
    /// It begins a basic block, so other paths may join here.
    pub(crate) joins: bool,
    /// Of the paths in one function, the one with the lowest rank runs first.
    pub(crate) rank: u32,
    /// For the head of a loop, the rank of the loop's last instruction.
    pub(crate) loop_end: u32,
    pub(crate) hot_spot: HotSpot,
}

impl<Op> Site<Op> {
    pub fn new(op: Op, successors: Successors, meets: bool) -> Self {
        Site { op, successors, meets, joins: false, rank: 0, loop_end: 0, hot_spot: HotSpot::default() }
    }
}

/// Where a lane can be after an instruction, within its function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Successors {
    Next,
    /// The next instruction, after a call.
    Call,
    /// The next instruction, after a wait.
    Barrier,
    /// Any of these. None for a return.
    Listed(Box<[Pc]>),
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub code: Range<Pc>,
    /// Row 0 holds the return address, and four rows from [`Function::RESULT_ROW`] the last call's result.
    pub register_rows: u32,
    /// A multiple of [`Function::LOCAL_ALIGNMENT`].
    pub local_bytes: u32,
}

impl Function {
    pub const RESULT_ROW: u32 = 1;
    /// The first row that an instruction set may use as it likes.
    pub const FREE_ROW: u32 = 5;
    pub const LOCAL_ALIGNMENT: u32 = 32;
}

/// Where a frame begins in the two stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub register_row: u32,
    pub local_byte: u32,
    pub depth: u32,
}

impl Frame {
    /// The frame of a function that `caller` calls from this frame.
    pub(crate) fn above(self, caller: &Function) -> Frame {
        Frame {
            register_row: self.register_row + caller.register_rows,
            local_byte: self.local_byte + caller.local_bytes,
            depth: self.depth + 1,
        }
    }

    pub(crate) fn below(self, caller: &Function) -> Frame {
        Frame {
            register_row: self.register_row - caller.register_rows,
            local_byte: self.local_byte - caller.local_bytes,
            depth: self.depth - 1,
        }
    }
}

/// A call or a return, whose arguments or results are to be moved between two frames.
#[derive(Clone, Copy, Debug)]
pub struct Passing {
    pub returning: bool,
    /// The index of the function called.
    pub function: usize,
    pub caller: Frame,
    pub callee: Frame,
    pub lanes: Mask,
}

/// Lanes that exchange a value, which may be at different instructions.
#[derive(Clone, Debug)]
pub struct Meeting<const W: usize> {
    pub lanes: Mask,
    pub values: [Row<W>; 2],
}

/// What the threads at a barrier said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Votes {
    pub yes: u32,
    pub all: u32,
}

/// How an instruction ends. Any but `Next` applies to `Context::lanes`, and the group's other lanes go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(Pc),
    /// Each lane goes to its own entry of `Context::targets`.
    Scatter,
    /// Each lane calls the function that begins at its entry of `Context::targets`.
    Call,
    Return,
    Exit,
    /// Arrives at a barrier for so many warps, or with 0 for all.
    Barrier {
        id: u8,
        warps: u8,
        wait: bool,
        /// `Context::targets` holds the lanes' votes. Otherwise all vote no.
        votes: bool,
    },
    /// Waits for the other three warps of its group of four.
    GroupBarrier,
    /// Arrives at the cluster's barrier, and goes on.
    ClusterArrival,
    /// Waits until the cluster's barrier has opened since the lanes last arrived there.
    ClusterWait,
    /// `Context::fail` has the cause.
    Fault,
}

/// Why an instruction cannot execute in one lane.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub kind: FaultKind,
    pub lane: usize,
    pub message: String,
}
