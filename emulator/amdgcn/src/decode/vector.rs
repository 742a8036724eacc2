//! The encodings of vector instructions.

use super::{Bits, Dpp, Encoding, Instruction, Modifiers, Operand, Sdwa, code};
use crate::table::{Action, Family, Form, Lane, SATURATING, Table, Type};

const VCC: u32 = code::VCC as u32;
const LITERAL: u32 = code::LITERAL as u32;
const VECTOR: u32 = code::VECTOR as u32;
const ACCUMULATOR: u32 = code::ACCUMULATOR as u32;

/// Where each encoding's opcodes begin among those of VOP3. VOPC's begin at 0.
const VOP2: u32 = 0x100;
const VOP1: u32 = 0x140;
const ONLY_VOP3: u32 = 0x1c0;
const VOP3P: u32 = 0x380;

/// SDWA's selector of a whole word, which is the last.
const WHOLE_WORD: u8 = 6;

/// VOP1, VOP2 and VOPC, with SDWA or DPP.
pub(super) fn short(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let opcode = match bits.at(25, 6) {
        0x3f => VOP1 + bits.at(9, 8),
        0x3e => bits.at(17, 8),
        opcode => VOP2 + opcode,
    };
    if opcode >= ONLY_VOP3 {
        return None;
    }
    let is_comparison = opcode < VOP2;
    let mut it = Instruction::new(table, Family::Vector, opcode, Encoding::Short)?;
    let mut sources = [bits.at(0, 9), VECTOR + bits.at(9, 8), VCC];
    let mut mask = VCC;
    let two = |first, second| (bits.at(first, 1) | bits.at(second, 1) << 1) as u8;
    match sources[0] as u16 {
        code::SDWA => {
            let first_code = |is_scalar| if is_scalar { 0 } else { VECTOR };
            sources[0] = first_code(bits.has(55)) + bits.at(32, 8);
            sources[1] = first_code(bits.has(63)) + bits.at(9, 8);
            it.modifiers.neg = two(52, 60);
            it.modifiers.abs = two(53, 61);
            let mut sdwa = Sdwa {
                sources: [48, 56].map(|low| bits.at(low, 3) as u8),
                signed: [bits.has(51), bits.has(59)],
                result: WHOLE_WORD,
                unused: Sdwa::PAD,
            };
            if is_comparison && bits.has(47) {
                mask = bits.at(40, 7);
            }
            // Conversions from 8-bit formats always write the whole result.
            if !is_comparison && !it.reads_byte_floats() {
                sdwa.result = bits.at(40, 3) as u8;
                sdwa.unused = bits.at(43, 2) as u8;
                it.modifiers.clamp = bits.has(45);
                it.modifiers.omod = bits.at(46, 2) as u8;
            }
            let selectors = [sdwa.sources[0], sdwa.sources[1], sdwa.result];
            if selectors.iter().any(|&it| it > WHOLE_WORD) || sdwa.unused > Sdwa::PRESERVE {
                return None;
            }
            it.encoding = Encoding::Sdwa(sdwa);
        }
        code::DPP => {
            sources[0] = VECTOR + bits.at(32, 8);
            it.modifiers.neg = two(52, 54);
            it.modifiers.abs = two(53, 55);
            it.encoding = Encoding::Dpp(Dpp {
                control: bits.at(40, 9) as u16,
                rows: bits.at(60, 4) as u8,
                banks: bits.at(56, 4) as u8,
                zeros: bits.has(51),
            });
        }
        _ => {}
    }
    it.set_operands(opcode, bits.at(17, 8), mask, sources);
    Some(if it.encoding == Encoding::Short { it.with_literal(bits) } else { it })
}

/// VOP3 and VOP3P.
pub(super) fn long(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let opcode = bits.at(16, 10);
    let encoding = if opcode >= VOP3P { Encoding::Packed } else { Encoding::Long(opcode < ONLY_VOP3) };
    let mut it = Instruction::new(table, Family::Vector, opcode, encoding)?;
    let field = |low, count| bits.at(low, count) as u8;
    let mut modifiers = Modifiers {
        abs: field(8, 3),
        neg: field(61, 3),
        op_sel: field(11, 4),
        clamp: bits.has(15),
        ..it.modifiers
    };
    let sources = [32, 41, 50].map(|low| bits.at(low, 9));
    let mut mask = bits.at(0, 8);
    match &it.spec.action {
        Action::Matrix(matrix) => {
            let (factor, sum) = matrix.words();
            let moved = |code: u32, accumulator: bool| {
                if accumulator && code >= VECTOR { code - VECTOR + ACCUMULATOR } else { code }
            };
            it.results[0] = Operand::vector(bits.at(0, 8), sum, bits.has(15));
            for (index, (bit, words)) in [(59, factor), (60, factor), (15, sum)].into_iter().enumerate() {
                it.sources[index] = Operand::new(moved(sources[index], bits.has(bit)), words);
            }
            it.modifiers = Modifiers { clamp: false, ..modifiers };
            return Some(it);
        }
        _ if opcode >= VOP3P => {
            modifiers.op_sel = field(11, 3);
            modifiers.op_sel_hi = field(59, 2) | field(14, 1) << 2;
        }
        Action::Vector(_, kernel) if kernel.flag && kernel.result.is_some() => {
            mask = bits.at(8, 7);
            modifiers.abs = 0;
            modifiers.op_sel = 0;
            modifiers.omod = field(59, 2);
        }
        _ => modifiers.omod = field(59, 2),
    }
    it.modifiers = modifiers;
    it.set_operands(opcode, bits.at(0, 8), mask, sources);
    let has_literal = it.sources.iter().any(|source| source.code == code::LITERAL);
    if has_literal { None } else { Some(it) }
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
                self.results[0] = Operand::new(result + if is_scalar { 0 } else { VECTOR }, 1);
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
            Form::Accumulate | Form::PackedAccumulate => [a, b, VECTOR + result, VCC],
            Form::Literal(1) => [a, LITERAL, b, VCC],
            Form::Literal(_) => [a, b, LITERAL, VCC],
            Form::Accumulators { from: true, .. } => [ACCUMULATOR + a % VECTOR, b, c, VCC],
            _ => [a, b, c, VCC],
        };
        for (index, &ty) in kernel.sources.iter().enumerate() {
            self.sources[index] = Operand::new(codes[index], words(ty));
        }
    }
}
