//! Takes an instruction's bits apart.

mod operand;
mod text;
mod vector;

pub use operand::{INLINE_FLOATS, Operand, code};

use crate::table::memory::{INTO_SHARED, Image, Kind, Transfer};
use crate::table::scalar::Control;
use crate::table::{Action, Family, Spec, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Scalar(Family),
    /// VOP1, VOP2 or VOPC.
    Short,
    Sdwa(Sdwa),
    Dpp(Dpp),
    /// VOP3, and whether the instruction has a short form too.
    Long(bool),
    Packed,
    Shared,
    Flat,
    Scratch,
    Global,
    Buffer {
        offset: bool,
        index: bool,
    },
    Image {
        /// A bit for each channel that has a register.
        channels: u8,
        unnormalized: bool,
        layered: bool,
    },
}

/// Which bytes of its operands an instruction uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sdwa {
    pub sources: [u8; 2],
    pub signed: [bool; 2],
    pub result: u8,
    /// What becomes of the result's other bits.
    pub unused: u8,
}

impl Sdwa {
    pub const PAD: u8 = 0;
    pub const SIGN_EXTEND: u8 = 1;
    pub const PRESERVE: u8 = 2;
}

/// Which lane each lane takes its first source from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dpp {
    pub control: u16,
    pub rows: u8,
    pub banks: u8,
    pub zeros: bool,
}

/// Most have a bit for each source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers {
    /// In VOP3P, this negates high halves, except in a mixed instruction.
    pub abs: u8,
    pub neg: u8,
    pub op_sel: u8,
    pub op_sel_hi: u8,
    pub clamp: bool,
    pub omod: u8,
    /// What a memory instruction asks of the caches. gfx942 calls these `sc0`, `nt` and `sc1`.
    pub glc: bool,
    pub slc: bool,
    pub scc: bool,
}

/// A memory instruction's sources are its vector address, its data, more data or a descriptor, and a scalar address
/// or a sampler.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub table: &'static Table,
    pub spec: &'static Spec,
    pub encoding: Encoding,
    pub bytes: usize,
    /// A value, and a mask.
    pub results: [Operand; 2],
    pub sources: [Operand; 4],
    pub literal: u32,
    /// An offset, or the constant of SOPK and SOPP.
    pub immediate: i32,
    pub modifiers: Modifiers,
}

#[derive(Clone, Copy)]
struct Bits(u64);

impl Bits {
    fn at(self, low: u32, count: u32) -> u32 {
        (self.0 >> low & ((1 << count) - 1)) as u32
    }

    fn signed(self, low: u32, count: u32) -> i32 {
        (self.at(low, count) << (32 - count)) as i32 >> (32 - count)
    }

    fn has(self, bit: u32) -> bool {
        self.at(bit, 1) == 1
    }
}

impl Modifiers {
    /// The bit of `op_sel` after those of the sources.
    pub const HIGH_RESULT: u8 = 1 << 3;

    pub fn selects_high_result(self) -> bool {
        self.op_sel & Modifiers::HIGH_RESULT != 0
    }

    /// Reads `glc`, `slc` and `scc` from the bits with these numbers.
    fn read_cache_policy(&mut self, bits: Bits, [glc, slc, scc]: [u32; 3]) {
        self.glc = bits.has(glc);
        self.slc = bits.has(slc);
        self.scc = bits.has(scc);
    }
}

/// Decodes the start of `machine_code`. The error is the length of an instruction that the table lacks.
pub fn decode(table: &'static Table, machine_code: &[u8]) -> Result<Instruction, usize> {
    let mut bytes = [0; 8];
    let length = machine_code.len().min(bytes.len());
    bytes[..length].copy_from_slice(&machine_code[..length]);
    let bits = Bits(u64::from_le_bytes(bytes));
    let decoded = match bits.at(26, 6) {
        0..0x20 => vector::short(table, bits),
        0x20..0x30 => scalar(table, bits),
        0x30 => scalar_memory(table, bits),
        0x34 => vector::long(table, bits),
        0x36 => shared(table, bits),
        0x37 => flat(table, bits),
        0x38 => buffer(table, bits),
        0x3c => image(table, bits),
        _ => None,
    };
    let has_long_encoding = bits.at(26, 6) >= 0x30;
    let is_short_vector = !bits.has(31);
    let is_extended =
        is_short_vector && matches!(bits.at(0, 9) as u16, code::SDWA | code::DPP | code::LITERAL);
    decoded.filter(|it| it.bytes <= length).ok_or(if has_long_encoding || is_extended { 8 } else { 4 })
}

impl Instruction {
    fn new(table: &'static Table, family: Family, opcode: u32, encoding: Encoding) -> Option<Self> {
        Some(Instruction {
            table,
            spec: table.get(family, opcode)?,
            encoding,
            bytes: 8,
            results: Default::default(),
            sources: Default::default(),
            literal: 0,
            immediate: 0,
            modifiers: Modifiers::default(),
        })
    }

    /// Ends a four-byte instruction, which a literal may follow.
    fn with_literal(mut self, bits: Bits) -> Self {
        if self.sources.iter().any(|source| source.code == code::LITERAL) {
            self.literal = bits.at(32, 32);
        } else {
            self.bytes = 4;
        }
        self
    }

    pub fn control(&self) -> Option<Control> {
        match self.spec.action {
            Action::Control(control) => Some(control),
            _ => None,
        }
    }

    fn transfer(&self) -> Option<Transfer> {
        match self.spec.action {
            Action::Memory(transfer) => Some(transfer),
            _ => None,
        }
    }

    /// Sets the data of a flat or a buffer instruction.
    fn with_data(mut self, result: u32, data: u32, accumulators: bool) -> Option<Self> {
        if let Action::Image(Image::Fetch(words)) = self.spec.action {
            self.results[0] = Operand::vector(result, words, accumulators);
            return Some(self);
        }
        let transfer = self.transfer()?;
        let words = transfer.bytes.div_ceil(4) as u8;
        let (read, written) = match transfer.kind {
            Kind::Load { .. } => (0, words),
            Kind::IntoShared => (0, 0),
            Kind::Atomic { operands, .. } => (words * operands, if self.modifiers.glc { words } else { 0 }),
            _ => (words, 0),
        };
        self.results[0] = Operand::vector(result, written, accumulators);
        self.sources[1] = Operand::vector(data, read, accumulators);
        Some(self)
    }
}

fn scalar(table: &'static Table, bits: Bits) -> Option<Instruction> {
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
    Some(it.with_literal(bits))
}

fn scalar_memory(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let mut it = Instruction::new(table, Family::Smem, bits.at(18, 8), Encoding::Scalar(Family::Smem))?;
    match it.spec.action {
        Action::ScalarLoad(words) => {
            it.results[0] = Operand::new(bits.at(6, 7), words);
            it.sources[0] = Operand::new(2 * bits.at(0, 6), 2);
            it.modifiers.glc = bits.has(16);
            it.immediate = if bits.has(17) { bits.signed(32, 21) } else { 0 };
            if bits.has(14) || !bits.has(17) {
                it.sources[1] = Operand::new(bits.at(if bits.has(14) { 57 } else { 32 }, 7), 1);
            }
        }
        Action::Control(Control::Clock) => it.results[0] = Operand::new(bits.at(6, 7), 2),
        _ => {}
    }
    Some(it)
}

fn shared(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let mut it = Instruction::new(table, Family::Ds, bits.at(17, 8), Encoding::Shared)?;
    let transfer = it.transfer().filter(|it| bits.has(16) == matches!(it.kind, Kind::GridBarrier))?;
    let words = transfer.bytes.div_ceil(4) as u8;
    let pairs = u8::from(transfer.stride.is_some());
    let [result, first, second] = match transfer.kind {
        Kind::Load { .. } => [1 + pairs, 0, 0],
        Kind::Store { .. } => [0, 1, pairs],
        Kind::Atomic { operands, returns, .. } => [returns.into(), 1, operands - 1],
        Kind::Permute { .. } => [1, 1, 0],
        Kind::GridBarrier => [0; 3],
        _ => [1, 0, 0],
    };
    let data = |low, count: u8| Operand::vector(bits.at(low, 8), count * words, bits.has(25));
    it.results[0] = data(56, result);
    it.sources =
        [Operand::vector(bits.at(32, 8), 1, false), data(40, first), data(48, second), Operand::NONE];
    it.immediate = bits.at(0, 16) as i32;
    Some(it)
}

fn flat(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let encoding = *[Encoding::Flat, Encoding::Scratch, Encoding::Global].get(bits.at(14, 2) as usize)?;
    let into_shared = bits.has(13) && !table.is_gfx942();
    let opcode = bits.at(18, 7) + if into_shared { INTO_SHARED } else { 0 };
    let mut it = Instruction::new(table, Family::Memory, opcode, encoding)?;
    const NO_BASE: u32 = 0x7f;
    let has_base = bits.at(48, 7) != NO_BASE;
    let (vector, scalar) = match encoding {
        _ if it.transfer()?.bytes == 0 => return None,
        Encoding::Scratch if table.is_gfx942() => (bits.has(13).into(), has_base.into()),
        _ if bits.has(13) && !into_shared => return None,
        Encoding::Scratch => ((!has_base).into(), has_base.into()),
        Encoding::Global if has_base => (1, 2),
        _ => (2, 0),
    };
    it.sources[0] = Operand::vector(bits.at(32, 8), vector, false);
    it.sources[3] = Operand::new(bits.at(48, 7), scalar);
    it.immediate = if encoding == Encoding::Flat { bits.at(0, 12) as i32 } else { bits.signed(0, 13) };
    it.modifiers.read_cache_policy(bits, [16, 17, 25]);
    it.with_data(bits.at(56, 8), bits.at(40, 8), bits.has(55))
}

fn buffer(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let offset = bits.has(12);
    let index = bits.has(13);
    let opcode = bits.at(18, 7) + if bits.has(16) { INTO_SHARED } else { 0 };
    let mut it = Instruction::new(table, Family::Memory, opcode, Encoding::Buffer { offset, index })?;
    let moves = it.transfer().is_none_or(|it| it.bytes > 0);
    if moves || table.is_gfx942() {
        it.modifiers.read_cache_policy(bits, [14, 17, 15]);
    }
    if moves {
        it.sources[0] = Operand::vector(bits.at(32, 8), u8::from(offset) + u8::from(index), false);
        it.sources[2] = Operand::new(4 * bits.at(48, 5), 4);
        it.sources[3] = Operand::new(bits.at(56, 8), 1);
        it.immediate = bits.at(0, 12) as i32;
    }
    it.with_data(bits.at(40, 8), bits.at(40, 8), bits.has(55))
}

/// The descriptor says how many coordinates follow the first.
fn image(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let channels = bits.at(8, 4) as u8;
    let encoding = Encoding::Image { channels, unnormalized: bits.has(12), layered: bits.has(14) };
    let mut it = Instruction::new(table, Family::Image, bits.at(18, 7), encoding)?;
    // These ask for 16-bit coordinates, warnings about levels, and 16-bit data.
    if channels == 0 || [15, 17, 63].into_iter().any(|bit| bits.has(bit)) {
        return None;
    }
    let data = Operand::vector(bits.at(40, 8), channels.count_ones() as u8, bits.has(16));
    it.sources[0] = Operand::vector(bits.at(32, 8), 1, false);
    it.sources[2] = Operand::new(4 * bits.at(48, 5), 8);
    match it.spec.action {
        Action::Image(Image::Store) => it.sources[1] = data,
        Action::Image(Image::Sample) => {
            it.results[0] = data;
            it.sources[3] = Operand::new(4 * bits.at(53, 5), 4);
        }
        _ => it.results[0] = data,
    }
    it.modifiers.read_cache_policy(bits, [13, 25, 7]);
    Some(it)
}
