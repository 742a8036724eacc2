//! Decodes the scalar instructions, which compute one value for a whole wave, and the scalar loads.

use super::{Bits, Encoding, Instruction, Operand, code};
use crate::table::scalar::{Control, Shown};
use crate::table::{Action, Family, Table};

/// SOP1, SOP2, SOPC, SOPK and SOPP.
pub(super) fn arithmetic(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let (family, opcode) = match bits.at(23, 7) {
        0x7d => (Family::Sop1, bits.at(8, 8)),
        0x7e => (Family::Sopc, bits.at(16, 7)),
        0x7f => (Family::Sopp, bits.at(16, 7)),
        opcode @ 0x60.. => (Family::Sopk, opcode - 0x60),
        opcode => (Family::Sop2, opcode),
    };
    let mut it = Instruction::new(table, family, opcode, Encoding::Scalar(family))?;
    let [result, a, b] = match it.spec.action {
        Action::Scalar(scalar) => scalar.words,
        Action::Control(Control::GetPc) => [2, 0, 0],
        Action::Control(Control::SetPc) => [0, 2, 0],
        Action::Control(Control::SwapPc) => [2, 2, 0],
        Action::Control(Control::GetRegister) => [1, 0, 0],
        Action::Control(Control::SetRegister { .. } | Control::IndexOn) => [0, 1, 0],
        Action::Control(Control::Nothing(Shown::Counter)) => [0, 1, 0],
        Action::Control(Control::Question { words }) => [words, 0, 0],
        Action::Control(Control::Relative { words, .. }) => [words, words, 0],
        _ => [0; 3],
    };
    it.results[0] = Operand::new(bits.at(16, 7), result);
    it.immediate = bits.signed(0, 16);
    it.sources[0] = match family {
        _ if it.control() == Some(Control::SetRegister { literal: true }) => {
            Operand { code: code::LITERAL, words: 1 }
        }
        Family::Sopk => Operand::new(bits.at(16, 7), a),
        _ => Operand::new(bits.at(0, 8), a),
    };
    if family != Family::Sopk {
        it.sources[1] = Operand::new(bits.at(8, 8), b);
    }
    Some(it.with_literal(bits, 4))
}

/// SMEM.
pub(super) fn memory(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let mut it = Instruction::new(table, Family::Smem, bits.at(18, 8), Encoding::Scalar(Family::Smem))?;
    match it.spec.action {
        Action::ScalarLoad(words) => {
            it.results[0] = Operand::new(bits.at(6, 7), words);
            it.sources[0] = Operand::new(2 * bits.at(0, 6), 2);
            if table.is_rdna() {
                read_rdna_offset(&mut it, bits);
            } else {
                read_cdna_offset(&mut it, bits);
            }
        }
        Action::Control(Control::Clock) => it.results[0] = Operand::new(bits.at(6, 7), 2),
        _ => {}
    }
    Some(it)
}

fn read_cdna_offset(it: &mut Instruction, bits: Bits) {
    let has_constant = bits.has(17);
    it.modifiers.glc = bits.has(16);
    if has_constant {
        it.immediate = bits.signed(32, 21);
    }
    if bits.has(14) {
        it.sources[1] = Operand::new(bits.at(57, 7), 1);
    } else if !has_constant {
        it.sources[1] = Operand::new(bits.at(32, 7), 1);
    }
}

fn read_rdna_offset(it: &mut Instruction, bits: Bits) {
    it.modifiers.glc = bits.has(14);
    it.modifiers.scc = bits.has(13);
    it.immediate = bits.signed(32, 21);
    if bits.at(57, 7) != code::RDNA_NULL.into() {
        it.sources[1] = Operand::new(bits.at(57, 7), 1);
    }
}
