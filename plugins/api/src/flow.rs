//! Where each instruction of a launch takes its values from, so that a debugger can follow one back.
//!
//! An execution that implements [`DataFlow`] describes each instruction as [`Assignment`]s. `origin` follows those
//! from result to operand, and so knows no instruction set.

use std::ops::Range;

use rewarp_schema::DeviceAddr;

use crate::launch::LaneId;

/// The format of a floating-point operand: its width, and that of its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Float {
    pub bits: u32,
    pub fraction: u32,
}

impl Float {
    /// The 8-bit format that has numbers where others have infinities, and a NaN only with all bits set.
    pub const E4M3: Float = Float { bits: 8, fraction: 3 };
}

/// Whose memory a generic address lies in. Registers have such addresses too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Global,
    Block,
    /// Only this thread can write it.
    Thread(LaneId),
    /// This offset in the launch's arguments.
    Argument(usize),
    /// What the device tells a thread, such as its coordinates.
    Builtin,
}

/// A value that an instruction reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    /// `None` for a constant.
    pub address: Option<u64>,
    pub value: Vec<u8>,
}

/// How a result depends on its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// The result is its first operand, cut or extended. A selection has its condition as a second operand.
    Copy,
    /// The result is made of its operands' bits.
    Rearrangement,
    /// Arithmetic on operands of the first format, with a result of the second.
    Float(Float, Float),
    /// An element of a matrix product. Its operands are the two factors of its chief term, and what it is added to, if anything.
    Product { factors: [Float; 2], sum: Float },
    /// Other arithmetic. With `carries`, it keeps what does not fit for another instruction.
    Other { carries: bool },
    /// It cannot be followed.
    Unknown,
    /// The memory is new, and has no value yet.
    Unset,
}

/// Integer arithmetic whose exact result may not fit in its register. The operands may come in either order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// The first operand times the second, plus the third.
    MultiplyAdd,
    ShiftLeft,
}

/// One result of one instruction in one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub lane: LaneId,
    pub to: Range<u64>,
    /// The bytes that are assigned. Empty where they are not known.
    pub value: Vec<u8>,
    pub from: Vec<Operand>,
    pub relation: Relation,
    /// The integer operation, if the instruction has one that can overflow.
    pub arithmetic: Option<Arithmetic>,
}

/// A launch in progress, as a flow of values.
pub trait DataFlow {
    /// Executes the next instruction, and says what it assigned in `lanes` of its warp. Where two assignments
    /// overlap, the later one holds.
    fn explain(&mut self, lanes: u64) -> Vec<Assignment>;

    fn home(&self, block: u64, address: DeviceAddr) -> Home;

    /// The register from which the lane's next instruction takes the address that it accesses.
    fn address_operand(&self, lane: LaneId) -> Option<Range<DeviceAddr>>;
}
