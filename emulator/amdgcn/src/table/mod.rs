//! The instructions: one row for each, with its opcode, its name and what it computes.
//!
//! Decoding, disassembly and execution all follow from the row. There is one [`Table`] for each architecture.

mod arithmetic;
pub mod kernel;
mod matrix;
pub mod memory;
pub mod nan;
mod rdna;
pub mod rounding;
pub mod scalar;
mod vector;

use std::collections::HashMap;
use std::sync::OnceLock;

pub use kernel::{Kernel, Type};
pub use matrix::{Element, Matrix, Slot};
pub use rdna::{DUAL, SIGNED};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Gfx90a,
    Gfx942,
    /// RDNA 3, with waves of 32 lanes. The others are CDNA.
    Gfx1100,
}

/// A space of opcodes. Vector instructions go by their opcode in the VOP3 encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Sop1,
    Sop2,
    Sopc,
    Sopk,
    Sopp,
    Smem,
    Vector,
    Ds,
    /// Flat, global, scratch and buffer instructions.
    Memory,
    Image,
}

/// An integer instruction that saturates with `clamp` has a second row, at its opcode plus this.
pub const SATURATING: u32 = 0x400;

pub struct Spec {
    /// The name that this crate's code matches on: CDNA's, if the instruction exists there.
    pub name: String,
    /// Its name on its own architecture.
    pub mnemonic: String,
    pub action: Action,
    pub saturates: bool,
}

pub enum Action {
    Scalar(scalar::Scalar),
    Control(scalar::Control),
    /// Loads so many words.
    ScalarLoad(u8),
    Vector(Form, Kernel),
    Lane(Lane),
    Matrix(Matrix),
    Memory(memory::Transfer),
    Image(memory::Image),
}

/// Where a vector instruction finds its operands, where that is not plain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The third source is the destination.
    Accumulate,
    /// The source with this index is the literal.
    Literal(usize),
    /// It chooses halves with `op_sel`, and keeps the other half of a 16-bit result.
    Halves,
    /// It works on both halves of its operands.
    Packed,
    /// The same, and the third source is the destination.
    PackedAccumulate,
    /// One element of each source makes the result.
    PackedMove,
    /// A dot product of packed elements.
    Dot,
    /// Each source is an `f32` or half of a word. The result is a word, or this half of one.
    Mixed(Option<u32>),
    /// A comparison that also writes `exec`.
    Masking,
    /// Moves from and to accumulation registers.
    Accumulators {
        from: bool,
        to: bool,
    },
}

/// A vector instruction that names lanes or moves whole registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    ReadFirst,
    Read,
    Write,
    /// Counts the bits of a mask's half that lie below the lane.
    CountBelow {
        high: bool,
    },
    Swap,
    SwapHalves,
    /// Each lane reads one of its row of 16, or one of the other row.
    PermuteRow {
        crosses: bool,
    },
    /// Adds `m0` to the number of the register that it reads, or writes, or both.
    Relative {
        reads: bool,
        writes: bool,
    },
}

pub struct Table {
    architecture: Architecture,
    rows: HashMap<(Family, u32), Spec>,
}

impl Table {
    pub fn of(architecture: Architecture) -> &'static Table {
        static TABLES: [OnceLock<Table>; 3] = [const { OnceLock::new() }; 3];
        TABLES[architecture as usize].get_or_init(|| {
            let mut table = Table { architecture, rows: HashMap::new() };
            for rows in [scalar::rows, vector::rows, memory::rows, matrix::rows] {
                rows(&mut table);
            }
            if table.is_rdna() {
                rdna::convert(&mut table);
            }
            table
        })
    }

    pub fn get(&self, family: Family, opcode: u32) -> Option<&Spec> {
        self.rows.get(&(family, opcode))
    }

    /// How many lanes a wave has.
    #[inline(always)]
    pub fn width(&self) -> usize {
        if self.is_rdna() { 32 } else { 64 }
    }

    /// How many scalar registers hold a bit for each lane.
    #[inline(always)]
    pub fn mask_words(&self) -> u8 {
        (self.width() / 32) as u8
    }

    #[inline(always)]
    pub fn is_rdna(&self) -> bool {
        self.architecture == Architecture::Gfx1100
    }

    pub fn is_gfx90a(&self) -> bool {
        self.architecture == Architecture::Gfx90a
    }

    pub fn is_gfx942(&self) -> bool {
        self.architecture == Architecture::Gfx942
    }

    fn add(&mut self, family: Family, opcode: u32, name: &str, action: Action) {
        let spec =
            Spec { name: name.into(), mnemonic: name.into(), action, saturates: opcode & SATURATING != 0 };
        let old = self.rows.insert((family, opcode), spec);
        assert!(old.is_none(), "{name} has another instruction's opcode");
    }
}
