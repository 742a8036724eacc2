//! A [`Formula`]: what a run of instructions computes, as a graph of operations on one 32-bit word in each lane.
//!
//! An instruction set builds it, one instruction after another, through the methods here. `emit.rs` then compiles it.

use std::collections::{BTreeMap, HashMap};

use iced_x86::Code;

use super::wave::WaveState;
use crate::Coordinate;

/// A word in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Word(pub(super) usize);

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident = $code:ident $(/ $immediate:literal)?,)*) => {
        /// Each takes two words. A comparison gives all ones or 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Operation { $($(#[$doc])* $name),* }

        impl Operation {
            fn encoding(self) -> (Code, Option<u8>) {
                match self { $(Operation::$name => (Code::$code, [$(Some($immediate),)? None][0])),* }
            }
        }
    };
}

operations! {
    Add = VEX_Vpaddd_ymm_ymm_ymmm256,
    Subtract = VEX_Vpsubd_ymm_ymm_ymmm256,
    Multiply = VEX_Vpmulld_ymm_ymm_ymmm256,
    And = VEX_Vpand_ymm_ymm_ymmm256,
    Or = VEX_Vpor_ymm_ymm_ymmm256,
    Xor = VEX_Vpxor_ymm_ymm_ymmm256,
    /// In all three shifts, a count of 32 or more moves out every bit.
    ShiftLeft = VEX_Vpsllvd_ymm_ymm_ymmm256,
    ShiftRight = VEX_Vpsrlvd_ymm_ymm_ymmm256,
    ShiftRightSigned = VEX_Vpsravd_ymm_ymm_ymmm256,
    Least = VEX_Vpminud_ymm_ymm_ymmm256,
    LeastSigned = VEX_Vpminsd_ymm_ymm_ymmm256,
    Most = VEX_Vpmaxud_ymm_ymm_ymmm256,
    MostSigned = VEX_Vpmaxsd_ymm_ymm_ymmm256,
    Equal = VEX_Vpcmpeqd_ymm_ymm_ymmm256,
    GreaterSigned = VEX_Vpcmpgtd_ymm_ymm_ymmm256,
    AddFloat = VEX_Vaddps_ymm_ymm_ymmm256,
    SubtractFloat = VEX_Vsubps_ymm_ymm_ymmm256,
    MultiplyFloat = VEX_Vmulps_ymm_ymm_ymmm256,
    DivideFloat = VEX_Vdivps_ymm_ymm_ymmm256,
    EqualFloat = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 0,
    LessFloat = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 1,
    AtMostFloat = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 2,
    /// Either is a NaN.
    Unordered = VEX_Vcmpps_ymm_ymm_ymmm256_imm8 / 3,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// A register's row, as it is before the run.
    Row(u32),
    Constant(u32),
    /// At this byte of the kernel's arguments.
    Argument(u32),
    Coordinate(Coordinate),
    Compute(Code, Vec<Word>, Option<u8>),
    Store(u32, Word),
    /// The mask in this place among those that the code is given.
    Mask(u32),
    StoreMask(u32, Word),
}

/// Its nodes are in the order in which they were made, and equal nodes are stored once.
#[derive(Default)]
pub struct Formula {
    pub(super) nodes: Vec<Node>,
    known: HashMap<Node, Word>,
    pub(super) rows: BTreeMap<u32, Assigned>,
    pub(super) wave: WaveState,
}

/// What a row was last set to, and the node that does so.
pub(super) struct Assigned {
    word: Word,
    pub store: usize,
    /// It is stored in every lane, and not only in those that execute.
    pub is_scalar: bool,
}

impl Formula {
    pub(super) fn node(&mut self, node: Node) -> Word {
        let nodes = &mut self.nodes;
        *self.known.entry(node).or_insert_with_key(|node| {
            nodes.push(node.clone());
            Word(nodes.len() - 1)
        })
    }

    fn compute(&mut self, code: Code, words: &[Word], immediate: Option<u8>) -> Word {
        self.node(Node::Compute(code, words.into(), immediate))
    }

    pub fn row(&mut self, row: u32) -> Word {
        self.rows.get(&row).map(|it| it.word).unwrap_or_else(|| self.node(Node::Row(row)))
    }

    /// Assigns a row. An instruction must call this only after it has read all its operands, and is sure to have a
    /// formula.
    pub fn set(&mut self, row: u32, word: Word) {
        self.store(row, word, false);
    }

    pub(super) fn store(&mut self, row: u32, word: Word, is_scalar: bool) {
        self.rows.insert(row, Assigned { word, store: self.nodes.len(), is_scalar });
        self.nodes.push(Node::Store(row, word));
    }

    pub fn constant(&mut self, bits: u32) -> Word {
        self.node(Node::Constant(bits))
    }

    pub fn argument(&mut self, byte: u32) -> Word {
        self.node(Node::Argument(byte))
    }

    pub fn coordinate(&mut self, coordinate: Coordinate) -> Word {
        self.node(Node::Coordinate(coordinate))
    }

    pub fn apply(&mut self, operation: Operation, a: Word, b: Word) -> Word {
        use Operation::*;
        let constant =
            |word: Word| if let Node::Constant(bits) = self.nodes[word.0] { Some(bits) } else { None };
        // The halves of 64-bit numbers are often 0, or shifted out.
        match (operation, constant(a), constant(b)) {
            (Subtract, Some(a), Some(b)) => self.constant(a.wrapping_sub(b)),
            (And, Some(a), Some(b)) => self.constant(a & b),
            (Xor, Some(a), Some(b)) => self.constant(a ^ b),
            (Add | Subtract | Or | Xor | ShiftLeft | ShiftRight, _, Some(0)) => a,
            (Add | Or, Some(0), _) => b,
            (Multiply | And | ShiftLeft | ShiftRight, Some(0), _)
            | (Multiply | And, _, Some(0))
            | (ShiftLeft | ShiftRight, _, Some(32..)) => self.constant(0),
            _ => {
                let (code, immediate) = operation.encoding();
                self.compute(code, &[a, b], immediate)
            }
        }
    }

    pub fn apply_constant(&mut self, operation: Operation, a: Word, bits: u32) -> Word {
        let b = self.constant(bits);
        self.apply(operation, a, b)
    }

    /// `set` where the sign of `test` is set, and `clear` elsewhere.
    pub fn select(&mut self, test: Word, set: Word, clear: Word) -> Word {
        self.compute(Code::VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &[clear, set, test], None)
    }

    /// The high word of a product.
    pub fn multiply_high(&mut self, a: Word, b: Word, signed: bool) -> Word {
        // The instructions multiply every other lane.
        let code =
            if signed { Code::VEX_Vpmuldq_ymm_ymm_ymmm256 } else { Code::VEX_Vpmuludq_ymm_ymm_ymmm256 };
        let even = self.compute(code, &[a, b], None);
        let [even, a, b] =
            [even, a, b].map(|it| self.compute(Code::VEX_Vpshufd_ymm_ymmm256_imm8, &[it], Some(0xf5)));
        let odd = self.compute(code, &[a, b], None);
        self.compute(Code::VEX_Vpblendd_ymm_ymm_ymmm256_imm8, &[even, odd], Some(0xaa))
    }

    /// `a * b + c`, rounded once.
    pub fn multiply_add_floats(&mut self, a: Word, b: Word, c: Word) -> Word {
        self.compute(Code::VEX_Vfmadd213ps_ymm_ymm_ymmm256, &[a, b, c], None)
    }

    pub fn square_root(&mut self, a: Word) -> Word {
        self.compute(Code::VEX_Vsqrtps_ymm_ymmm256, &[a], None)
    }

    pub fn float_from_signed(&mut self, a: Word) -> Word {
        self.compute(Code::VEX_Vcvtdq2ps_ymm_ymmm256, &[a], None)
    }
}
