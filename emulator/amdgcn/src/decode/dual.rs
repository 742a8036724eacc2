//! RDNA's dual instructions, which hold two vector instructions, X and Y. Here each is a step of its own.

use super::{Bits, Encoding, Instruction, Operand, code};
use crate::table::{DUAL, Family, Table};

const VECTOR: u32 = code::VECTOR as u32;

/// One half of a dual instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dual {
    /// The first two words of the whole.
    bits: u64,
    pub is_y: bool,
}

fn half(table: &'static Table, dual: Dual) -> Option<Instruction> {
    let bits = Bits(dual.bits.into());
    let result_of_x = bits.at(56, 8);
    let (opcode, result, sources_at) = if dual.is_y {
        // The two results have numbers of opposite parity.
        (bits.at(17, 5), bits.at(49, 7) << 1 | !result_of_x & 1, 32)
    } else {
        (bits.at(22, 4), result_of_x, 0)
    };
    let opcode = (*DUAL.get(opcode as usize)?)?;
    let mut it = Instruction::new(table, Family::Vector, opcode, Encoding::Dual(dual))?;
    let sources = [bits.at(sources_at, 9), VECTOR + bits.at(sources_at + 9, 8), code::VCC.into()];
    it.set_operands(opcode, result, code::VCC.into(), sources);
    Some(it)
}

/// Decodes the half that runs first. On a GPU both halves read before either writes, so a half whose result the other
/// reads must run second. Returns `None` if each reads the other's result.
pub(super) fn first(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let x = half(table, Dual { bits: bits.0 as u64, is_y: false })?;
    let y = half(table, Dual { bits: bits.0 as u64, is_y: true })?;
    let mut first = if y.reads(x.results[0]) { y } else { x };
    if y.reads(x.results[0]) && x.reads(y.results[0]) {
        return None;
    }
    if x.has_literal() || y.has_literal() {
        first.literal = bits.at(64, 32);
        first.bytes = 12;
    }
    Some(first)
}

impl Instruction {
    fn reads(&self, register: Operand) -> bool {
        self.sources.contains(&register)
    }

    /// The other half, if this is one of a dual instruction's.
    pub fn other_half(&self) -> Option<Instruction> {
        let Encoding::Dual(dual) = self.encoding else { return None };
        let other = half(self.table, Dual { is_y: !dual.is_y, ..dual })?;
        Some(Instruction { literal: self.literal, bytes: self.bytes, ..other }.with_common_codes())
    }
}
