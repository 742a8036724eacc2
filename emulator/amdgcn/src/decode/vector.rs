//! The encodings of vector instructions.

use super::{Bits, Dpp, Encoding, Instruction, Modifiers, Operand, Sdwa};
use crate::table::{Action, Family, Form, Lane, SATURATING, Table, Type};

const VCC: u32 = Operand::VCC.code as u32;

/// VOP1, VOP2 and VOPC, with SDWA or DPP.
pub(super) fn short(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let opcode = match bits.at(25, 6) {
        0x3f => Some(0x140 + bits.at(9, 8)).filter(|&opcode| opcode < 0x1c0)?,
        0x3e => bits.at(17, 8),
        opcode => 0x100 + opcode,
    };
    let mut it = Instruction::new(table, Family::Vector, opcode, Encoding::Short)?;
    let (mut sources, mut mask) = ([bits.at(0, 9), 256 + bits.at(9, 8), VCC], VCC);
    let two = |first, second| (bits.at(first, 1) | bits.at(second, 1) << 1) as u8;
    match sources[0] {
        249 => {
            sources[0] = bits.at(32, 8) + if bits.has(55) { 0 } else { 256 };
            sources[1] -= if bits.has(63) { 256 } else { 0 };
            (it.modifiers.neg, it.modifiers.abs) = (two(52, 60), two(53, 61));
            let selected = [48, 56].map(|low| bits.at(low, 3) as u8);
            let mut sdwa =
                Sdwa { sources: selected, signed: [bits.has(51), bits.has(59)], result: 6, unused: 0 };
            // Conversions from 8-bit formats always write the whole result.
            if opcode >= 0x100 && !it.reads_byte_floats() {
                (sdwa.result, sdwa.unused) = (bits.at(40, 3) as u8, bits.at(43, 2) as u8);
                (it.modifiers.clamp, it.modifiers.omod) = (bits.has(45), bits.at(46, 2) as u8);
            } else if opcode < 0x100 && bits.has(47) {
                mask = bits.at(40, 7);
            }
            if selected.contains(&7) || sdwa.result == 7 || sdwa.unused == 3 {
                return None;
            }
            it.encoding = Encoding::Sdwa(sdwa);
        }
        250 => {
            sources[0] = 256 + bits.at(32, 8);
            (it.modifiers.neg, it.modifiers.abs) = (two(52, 54), two(53, 55));
            let (control, rows, banks) = (bits.at(40, 9) as u16, bits.at(60, 4) as u8, bits.at(56, 4) as u8);
            it.encoding = Encoding::Dpp(Dpp { control, rows, banks, zeros: bits.has(51) });
        }
        _ => {}
    }
    it.set_operands(opcode, bits.at(17, 8), mask, sources);
    Some(if it.encoding == Encoding::Short { it.with_literal(bits) } else { it })
}

/// VOP3 and VOP3P.
pub(super) fn long(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let opcode = bits.at(16, 10);
    let encoding = if opcode >= 0x380 { Encoding::Packed } else { Encoding::Long(opcode < 0x1c0) };
    let mut it = Instruction::new(table, Family::Vector, opcode, encoding)?;
    let field = |low, count| bits.at(low, count) as u8;
    let mut modifiers = Modifiers {
        abs: field(8, 3),
        neg: field(61, 3),
        op_sel: field(11, 4),
        clamp: bits.has(15),
        ..it.modifiers
    };
    let (sources, mut mask) = ([32, 41, 50].map(|low| bits.at(low, 9)), bits.at(0, 8));
    match &it.spec.action {
        Action::Matrix(matrix) => {
            let (factor, sum) = matrix.words();
            let moved =
                |code: u32, accumulator: bool| code + if accumulator && code >= 256 { 256 } else { 0 };
            it.results[0] = Operand::vector(bits.at(0, 8), sum, bits.has(15));
            for (index, (bit, words)) in [(59, factor), (60, factor), (15, sum)].into_iter().enumerate() {
                it.sources[index] = Operand::new(moved(sources[index], bits.has(bit)), words);
            }
            it.modifiers = Modifiers { clamp: false, ..modifiers };
            return Some(it);
        }
        _ if opcode >= 0x380 => {
            (modifiers.op_sel, modifiers.op_sel_hi) = (field(11, 3), field(59, 2) | field(14, 1) << 2)
        }
        Action::Vector(_, kernel) if kernel.flag && kernel.result.is_some() => {
            (mask, modifiers.abs, modifiers.op_sel, modifiers.omod) = (bits.at(8, 7), 0, 0, field(59, 2));
        }
        _ => modifiers.omod = field(59, 2),
    }
    it.modifiers = modifiers;
    it.set_operands(opcode, bits.at(0, 8), mask, sources);
    it.sources.iter().all(|source| source.code != Operand::LITERAL).then_some(it)
}

impl Instruction {
    pub(super) fn reads_byte_floats(&self) -> bool {
        ["_fp8", "_bf8"].iter().any(|format| self.spec.name.ends_with(format))
    }

    fn set_operands(&mut self, opcode: u32, result: u32, mask: u32, [a, b, c]: [u32; 3]) {
        if self.modifiers.clamp
            && let Some(spec) = self.table.get(Family::Vector, opcode + SATURATING)
        {
            self.spec = spec;
        }
        let (form, kernel) = match &self.spec.action {
            Action::Vector(form, kernel) => (*form, kernel),
            &Action::Lane(lane) => {
                let is_scalar = matches!(lane, Lane::ReadFirst | Lane::Read);
                self.results[0] = Operand::new(result + if is_scalar { 0 } else { 256 }, 1);
                self.sources[0] = Operand::new(a, 1);
                self.sources[1] = Operand::new(b, (!matches!(lane, Lane::ReadFirst | Lane::Swap)).into());
                return;
            }
            _ => return,
        };
        let words = |ty: Type| match form {
            Form::Packed if ty == Type::F32 => 2,
            Form::PackedMove => 2,
            _ => ty.words(),
        };
        let to_accumulator = matches!(form, Form::Accumulators { to: true, .. });
        self.results[0] = Operand::vector(result, kernel.result.map_or(0, words), to_accumulator);
        self.results[1] = Operand::new(mask, if kernel.flag { 2 } else { 0 });
        let codes = match form {
            Form::Accumulate | Form::PackedAccumulate => [a, b, 256 + result, VCC],
            Form::Literal(1) => [a, 255, b, VCC],
            Form::Literal(_) => [a, b, 255, VCC],
            Form::Accumulators { from: true, .. } => [a % 256 + 512, b, c, VCC],
            _ => [a, b, c, VCC],
        };
        for (index, &ty) in kernel.sources.iter().enumerate() {
            self.sources[index] = Operand::new(codes[index], words(ty));
        }
    }
}
