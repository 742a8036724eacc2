//! The nodes of a formula, and the operations that they apply.
//!
//! A node is a *scalar*, which has one value for the whole warp, or a *vector*, which has a word for each lane. A
//! scalar may stand wherever a vector is wanted.

use iced_x86::Code;

use super::memory::Load;
use crate::Pc;

/// Names a node. To an instruction set, it is a 32-bit word in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Word(pub(in crate::fuse) usize);

/// A 64-bit value as its low and its high word. The high word of a narrower value is 0.
pub type Wide = [Word; 2];

/// What a comparison gives where it holds. Elsewhere it gives 0. Such a word is called a *mask*.
pub const TRUE: u32 = u32::MAX;

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident $(= $code:ident $(/ $immediate:literal)?)? $(=> $value:expr)?;)*) => {
        /// Each takes two words.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Operation { $($(#[$doc])* $name),* }

        impl Operation {
            /// The vector instruction and its immediate, if one instruction does it.
            pub(super) fn encoding(self) -> Option<(Code, Option<u8>)> {
                match self {
                    $(Operation::$name => [$(Some((Code::$code, [$(Some($immediate),)? None][0])),)? None][0]),*
                }
            }

            /// What it computes, if it works on integers. Only those operations make scalars.
            pub(super) fn on_integers(self) -> Option<fn(u32, u32) -> u32> {
                match self { $(Operation::$name => [$(Some($value as fn(u32, u32) -> u32),)? None][0]),* }
            }
        }
    };
}

fn truth(holds: bool) -> u32 {
    if holds { TRUE } else { 0 }
}

operations! {
    Add = VEX_Vpaddd_ymm_ymm_ymmm256 => u32::wrapping_add;
    Subtract = VEX_Vpsubd_ymm_ymm_ymmm256 => u32::wrapping_sub;
    Multiply = VEX_Vpmulld_ymm_ymm_ymmm256 => u32::wrapping_mul;
    /// The high word of the product.
    MultiplyHigh => (|a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32);
    MultiplyHighSigned => (|a, b| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u32);
    And = VEX_Vpand_ymm_ymm_ymmm256 => (|a, b| a & b);
    Or = VEX_Vpor_ymm_ymm_ymmm256 => (|a, b| a | b);
    Xor = VEX_Vpxor_ymm_ymm_ymmm256 => (|a, b| a ^ b);
    /// In all three shifts, a count of 32 or more moves out every bit.
    ShiftLeft = VEX_Vpsllvd_ymm_ymm_ymmm256 => u32::unbounded_shl;
    ShiftRight = VEX_Vpsrlvd_ymm_ymm_ymmm256 => u32::unbounded_shr;
    ShiftRightSigned = VEX_Vpsravd_ymm_ymm_ymmm256 => (|a, b| (a as i32).unbounded_shr(b) as u32);
    Least = VEX_Vpminud_ymm_ymm_ymmm256 => u32::min;
    LeastSigned = VEX_Vpminsd_ymm_ymm_ymmm256 => (|a, b| (a as i32).min(b as i32) as u32);
    Most = VEX_Vpmaxud_ymm_ymm_ymmm256 => u32::max;
    MostSigned = VEX_Vpmaxsd_ymm_ymm_ymmm256 => (|a, b| (a as i32).max(b as i32) as u32);
    Equal = VEX_Vpcmpeqd_ymm_ymm_ymmm256 => (|a, b| truth(a == b));
    Greater => (|a, b| truth(a > b));
    GreaterSigned = VEX_Vpcmpgtd_ymm_ymm_ymmm256 => (|a, b| truth(a as i32 > b as i32));
    AddFloat = VEX_Vaddps_ymm_ymm_ymmm256;
    SubtractFloat = VEX_Vsubps_ymm_ymm_ymmm256;
    MultiplyFloat = VEX_Vmulps_ymm_ymm_ymmm256;
    DivideFloat = VEX_Vdivps_ymm_ymm_ymmm256;
    EqualFloat = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 0;
    LessFloat = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 1;
    AtMostFloat = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 2;
    /// Either is a NaN.
    Unordered = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 3;
}

/// An instruction that the interpreter executes on behalf of compiled code. It only computes registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::fuse) struct Interpreted {
    pub pc: Pc,
    /// The rows that it reads, and their values.
    pub inputs: Vec<(u32, Word)>,
    pub results: Vec<u32>,
    /// The executing lanes, as a bit for each.
    pub lanes: Word,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::fuse) enum Node {
    Constant(u32),
    /// A wave's scalar register, as it is before the region.
    ScalarRow(u32),
    /// The word at this offset in the `Environment`.
    Given(usize),
    /// So many bytes, at most four, of the kernel's arguments.
    Argument {
        byte: u32,
        size: u32,
    },
    /// The first lane's coordinate on this axis.
    FirstThread(u8),
    Scalar(Operation, [Word; 2]),
    /// The second word if the sign of the first is set, and else the third.
    Choose([Word; 3]),
    /// A scalar of 64 bits, and one of its halves.
    Join(Wide),
    Half(Word, u32),
    /// A *guard*: the region gives up unless the first word is at most the second.
    AtMost([Word; 2]),
    /// A value that is right only if its guard holds.
    Provided {
        value: Word,
        guard: Word,
    },
    /// A bit for each lane of a mask, in 64 bits.
    Ballot(Word),
    /// A vector's first word, and its greatest.
    First(Word),
    Highest(Word),
    /// A pointer to the bytes that a load reads, lane after lane. The region gives up if the load would fault.
    Locate(Load),
    /// So many bytes, at most four, from where a pointer points.
    Fetch {
        pointer: Word,
        byte: u32,
        size: u32,
    },
    Interpret(Interpreted),

    /// A register's row, as it is before the region. This and all that follow are vectors.
    Row(u32),
    Thread(u8),
    /// A scalar, plus this constant times each lane's number.
    Ramp(Word, u32),
    /// The mask that has the bits of a 64-bit scalar.
    Spread(Word),
    /// One vector's worth of what a pointer points to, where each lane has `size` bytes. See `memory.rs`.
    Piece {
        pointer: Word,
        size: u32,
        part: u32,
    },
    /// For each eight lanes, the eight words of shared memory from `offset` after the first one's place.
    Near {
        places: Word,
        offset: u32,
        guards: [Word; 2],
    },
    /// The first lane's word in all lanes, and that of the first of each eight. Both are read from the vector's home. A
    /// register's row will do for that only because the former serves a load, and so never falls in the last loop.
    Leader(Word),
    LeaderOfEight(Word),
    /// This result of an interpreted instruction.
    Result(Word, u32),
    Compute(Code, Vec<Word>, Option<u8>),
}

impl Node {
    pub fn is_scalar(&self) -> bool {
        use Node::*;
        !matches!(
            self,
            Row(_)
                | Thread(_)
                | Ramp(..)
                | Spread(_)
                | Piece { .. }
                | Near { .. }
                | Leader(_)
                | LeaderOfEight(_)
                | Result(..)
                | Compute(..)
        )
    }

    /// Whether it is a vector that lies in memory without any code putting it there.
    pub fn is_in_memory(&self) -> bool {
        matches!(self, Node::Row(_) | Node::Result(..))
    }

    /// How many loops over the lanes must lie between an input and this node: one if a scalar needs a whole vector.
    pub fn delay(&self, input: &Node) -> u32 {
        let needs_loop = matches!(self, Node::Ballot(_)) || !input.is_in_memory();
        u32::from(self.is_scalar() && !input.is_scalar() && needs_loop)
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Word> {
        use Node::*;
        match self {
            Constant(_) | ScalarRow(_) | Given(_) | Argument { .. } | FirstThread(_) | Row(_) | Thread(_) => {
                Vec::new()
            }
            Scalar(_, words) | Join(words) | AtMost(words) => words.iter_mut().collect(),
            Choose(words) => words.iter_mut().collect(),
            Compute(_, words, _) => words.iter_mut().collect(),
            Half(word, _) | Ramp(word, _) | Result(word, _) => vec![word],
            Ballot(word) | First(word) | Highest(word) | Spread(word) | Leader(word)
            | LeaderOfEight(word) => {
                vec![word]
            }
            Fetch { pointer, .. } | Piece { pointer, .. } => vec![pointer],
            Provided { value, guard } => vec![value, guard],
            Near { places, guards: [first, second], .. } => vec![places, first, second],
            Locate(Load { base: [low, high], start, is_irregular, lanes, .. }) => {
                vec![low, high, start, is_irregular, lanes]
            }
            Interpret(Interpreted { inputs, lanes, .. }) => {
                inputs.iter_mut().map(|(_, word)| word).chain([lanes]).collect()
            }
        }
    }

    pub fn inputs(&self) -> Vec<Word> {
        self.clone().inputs_mut().into_iter().map(|word| *word).collect()
    }
}
