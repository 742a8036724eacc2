//! Decodes the vector instructions, which compute a value in each lane.
//!
//! Most have a short and a long encoding. A further word may choose bytes of the operands (SDWA), or take a source
//! from another lane (DPP).

use super::{Bits, Dpp, Encoding, Instruction, Modifiers, Operand, Sdwa, code};
use crate::table::{Action, Family, Form, Lane, Matrix, SATURATING, SIGNED, Table, Type};

const VCC: u32 = code::VCC as u32;
const LITERAL: u32 = code::LITERAL as u32;
const VECTOR: u32 = code::VECTOR as u32;
const ACCUMULATOR: u32 = code::ACCUMULATOR as u32;

/// Where each encoding's opcodes begin among those of VOP3. VOPC's begin at 0.
const VOP2: u32 = 0x100;
const VOP3P: u32 = 0x380;

/// Where the opcodes of VOP1 lie among those of VOP3. Higher opcodes have only the long encoding.
fn vop1(table: &Table) -> std::ops::Range<u32> {
    if table.is_rdna() { 0x180..0x200 } else { 0x140..0x1c0 }
}

/// SDWA's selector of a whole word, which is the last.
const WHOLE_WORD: u8 = 6;

/// Two of an instruction's bits, for its first two sources.
fn two(bits: Bits, first: u32, second: u32) -> u8 {
    (bits.at(first, 1) | bits.at(second, 1) << 1) as u8
}

/// Reads the DPP word at bit `at`, if the code of the `first_source` says that there is one.
fn dpp(table: &Table, bits: Bits, first_source: u32, at: u32) -> Option<Dpp> {
    let whole_rows = Dpp {
        control: bits.at(at + 8, 9) as u16,
        rows: bits.at(at + 28, 4) as u8,
        banks: bits.at(at + 24, 4) as u8,
        zeros: bits.has(at + 19),
        fetches_inactive: table.is_rdna() && bits.has(at + 18),
        within_eight: None,
        is_long: at == 64,
    };
    match first_source as u16 {
        code::DPP => Some(whole_rows),
        code @ (code::DPP8 | code::DPP8_FETCHING) if table.is_rdna() => Some(Dpp {
            control: 0,
            rows: 0xf,
            banks: 0xf,
            zeros: true,
            fetches_inactive: code == code::DPP8_FETCHING,
            within_eight: Some(bits.at(at + 8, 24)),
            ..whole_rows
        }),
        _ => None,
    }
}

/// Reads the selectors and modifiers in the second word of SDWA. The caller reads the registers.
fn read_sdwa(it: &mut Instruction, bits: Bits, is_comparison: bool) -> Option<()> {
    it.modifiers.neg = two(bits, 52, 60);
    it.modifiers.abs = two(bits, 53, 61);
    let mut sdwa = Sdwa {
        sources: [48, 56].map(|low| bits.at(low, 3) as u8),
        signed: [bits.has(51), bits.has(59)],
        result: WHOLE_WORD,
        unused: Sdwa::PAD,
    };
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
    Some(())
}

/// VOP1, VOP2 and VOPC, with SDWA or DPP.
pub(super) fn short(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let opcode = match bits.at(25, 6) {
        0x3f => vop1(table).start + bits.at(9, 8),
        0x3e => bits.at(17, 8),
        opcode => VOP2 + opcode,
    };
    if opcode >= vop1(table).end {
        return None;
    }
    let is_comparison = opcode < VOP2;
    let mut it = Instruction::new(table, Family::Vector, opcode, Encoding::Short)?;
    let mut sources = [bits.at(0, 9), VECTOR + bits.at(9, 8), VCC];
    let mut mask = VCC;
    if let Some(dpp) = dpp(table, bits, sources[0], 32) {
        sources[0] = VECTOR + bits.at(32, 8);
        if dpp.within_eight.is_none() {
            it.modifiers.neg = two(bits, 52, 54);
            it.modifiers.abs = two(bits, 53, 55);
        }
        it.encoding = Encoding::Dpp(dpp);
    } else if sources[0] == code::SDWA.into() && !table.is_rdna() {
        let first_code = |is_scalar| if is_scalar { 0 } else { VECTOR };
        sources[0] = first_code(bits.has(55)) + bits.at(32, 8);
        sources[1] = first_code(bits.has(63)) + bits.at(9, 8);
        if is_comparison && bits.has(47) {
            mask = bits.at(40, 7);
        }
        read_sdwa(&mut it, bits, is_comparison)?;
    }
    it.set_operands(opcode, bits.at(17, 8), mask, sources);
    if table.is_rdna() {
        it.take_halves_from_numbers();
    }
    if it.encoding == Encoding::Short { Some(it.with_literal(bits, 4)) } else { it.if_it_can_be_extended() }
}

/// VOP3, and CDNA's VOP3P.
pub(super) fn long(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let opcode = bits.at(16, 10);
    if opcode >= VOP3P && table.is_rdna() { None } else { three_sources(table, bits, opcode) }
}

pub(super) fn rdna_packed(table: &'static Table, bits: Bits) -> Option<Instruction> {
    // Instructions for graphics begin with the same six bits.
    if bits.at(24, 2) != 0 {
        return None;
    }
    let opcode = VOP3P + bits.at(16, 7);
    let with_signs = opcode + SIGNED * bits.at(61, 2);
    three_sources(
        table,
        bits,
        if table.get(Family::Vector, with_signs).is_some() { with_signs } else { opcode },
    )
}

fn three_sources(table: &'static Table, bits: Bits, opcode: u32) -> Option<Instruction> {
    let encoding = if opcode >= VOP3P { Encoding::Packed } else { Encoding::Long(opcode < vop1(table).end) };
    let mut it = Instruction::new(table, Family::Vector, opcode, encoding)?;
    let field = |low, count| bits.at(low, count) as u8;
    it.modifiers = Modifiers {
        abs: field(8, 3),
        neg: field(61, 3),
        op_sel: field(11, 4),
        clamp: bits.has(15),
        ..it.modifiers
    };
    let mut sources = [32, 41, 50].map(|low| bits.at(low, 9));
    let mut mask = bits.at(0, 8);
    match &it.spec.action {
        Action::Matrix(matrix) => return Some(it.with_matrices(matrix, bits, sources)),
        _ if opcode >= VOP3P => {
            it.modifiers.op_sel = field(11, 3);
            it.modifiers.op_sel_hi = field(59, 2) | field(14, 1) << 2;
        }
        Action::Vector(_, kernel) if kernel.flag && kernel.result.is_some() => {
            mask = bits.at(8, 7);
            it.modifiers.abs = 0;
            it.modifiers.op_sel = 0;
            it.modifiers.omod = field(59, 2);
        }
        _ => it.modifiers.omod = field(59, 2),
    }
    if table.is_rdna()
        && let Some(dpp) = dpp(table, bits, sources[0], 64)
    {
        if encoding == Encoding::Packed {
            return None;
        }
        sources[0] = VECTOR + bits.at(64, 8);
        it.encoding = Encoding::Dpp(dpp);
        it.bytes = 12;
        it.set_operands(opcode, bits.at(0, 8), mask, sources);
        return it.if_it_can_be_extended();
    }
    it.set_operands(opcode, bits.at(0, 8), mask, sources);
    if it.has_literal() && !table.is_rdna() { None } else { Some(it.with_literal(bits, 8)) }
}

impl Instruction {
    pub(super) fn reads_byte_floats(&self) -> bool {
        ["_fp8", "_bf8"].iter().any(|format| self.spec.name.ends_with(format))
    }

    /// Refuses RDNA's DPP on an instruction that has a literal, for which there is no room, or that is not arithmetic.
    fn if_it_can_be_extended(self) -> Option<Self> {
        let is_arithmetic = matches!(self.spec.action, Action::Vector(..));
        if self.table.is_rdna() && (self.has_literal() || !is_arithmetic) { None } else { Some(self) }
    }

    fn with_matrices(mut self, matrix: &Matrix, bits: Bits, sources: [u32; 3]) -> Self {
        let (factor, sum) = matrix.words();
        // MFMA has bits that choose accumulation registers, of which one is where others have `clamp`.
        let is_accumulator = |bit: u32| !matrix.is_wmma && bits.has(bit);
        self.modifiers.clamp &= matrix.is_wmma;
        self.results[0] = Operand::vector(bits.at(0, 8), sum, is_accumulator(15));
        for (index, (bit, words)) in [(59, factor), (60, factor), (15, sum)].into_iter().enumerate() {
            let mut code = sources[index];
            if is_accumulator(bit) && code >= VECTOR {
                code += ACCUMULATOR - VECTOR;
            }
            self.sources[index] = Operand::new(code, words);
        }
        self
    }

    fn set_lane_operands(&mut self, lane: Lane, result: u32, codes: [u32; 3]) {
        let is_scalar = matches!(lane, Lane::ReadFirst | Lane::Read);
        self.results[0] = Operand::new(result + if is_scalar { 0 } else { VECTOR }, 1);
        let count = match lane {
            Lane::ReadFirst | Lane::Swap | Lane::SwapHalves | Lane::Relative { .. } => 1,
            Lane::Read | Lane::Write | Lane::CountBelow { .. } => 2,
            Lane::PermuteRow { .. } => 3,
        };
        for (source, &code) in self.sources.iter_mut().zip(&codes[..count]) {
            *source = Operand::new(code, 1);
        }
    }

    /// Sets a vector instruction's operands from its fields. `result` is a register's number, and `mask` and the
    /// sources are operand codes. With `clamp`, it also switches to the saturating row, if there is one.
    pub(super) fn set_operands(&mut self, opcode: u32, result: u32, mask: u32, [a, b, c]: [u32; 3]) {
        if self.modifiers.clamp
            && let Some(spec) = self.table.get(Family::Vector, opcode + SATURATING)
        {
            self.spec = spec;
        }
        let (form, kernel) = match &self.spec.action {
            Action::Vector(form, kernel) => (*form, kernel),
            &Action::Lane(lane) => return self.set_lane_operands(lane, result, [a, b, c]),
            _ => return,
        };
        let mask_words = self.table.mask_words();
        let words = |ty: Type| match form {
            _ if ty == Type::Mask => mask_words,
            Form::Packed if ty == Type::F32 => 2,
            Form::PackedMove => 2,
            _ => ty.words(),
        };
        let to_accumulator = matches!(form, Form::Accumulators { to: true, .. });
        self.results[0] = Operand::vector(result, kernel.result.map_or(0, words), to_accumulator);
        self.results[1] = Operand::new(mask, if kernel.flag { mask_words } else { 0 });
        if self.table.is_rdna() && form == Form::Masking {
            self.results[1] = self.exec();
        }
        // A sum of halves reads the half that it writes.
        if self.table.is_rdna() && form == Form::Accumulate {
            const THIRD_SOURCE: u8 = 1 << 2;
            self.modifiers.op_sel &= !THIRD_SOURCE;
            if self.modifiers.selects_high_result() {
                self.modifiers.op_sel |= THIRD_SOURCE;
            }
        }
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
