//! Decodes one instruction of machine code into an [`Instruction`]: its row of the table, its operands and its
//! modifiers.
//!
//! The first bits tell the encoding, and the other files here each read one family of those. Names such as VOP3 and
//! SDWA are from AMD's manuals.

mod dual;
mod halves;
mod memory;
mod operand;
mod scalar;
mod text;
mod vector;

pub use halves::Half;
pub use operand::{INLINE_FLOATS, Operand, code};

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
    Dual(dual::Dual),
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
        /// Only RDNA's instructions say this.
        coordinates: Option<Coordinates>,
    },
}

/// What an image instruction says of its coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coordinates {
    /// LLVM's name for the image's shape.
    pub shape: &'static str,
    pub count: u8,
    /// The vector registers of the second and the third, if they do not follow the first's.
    pub listed: Option<[u8; 2]>,
}

/// Sub-dword addressing: which byte or half of each operand an instruction uses. A selector of 0 to 3 is a byte, 4 or 5
/// a half, and 6 the whole word.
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

/// Data-parallel primitives: which lane each lane takes its first source from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dpp {
    pub control: u16,
    /// `row_mask` and `bank_mask`: which rows of 16 lanes, and which groups of four within a row, get a result.
    pub rows: u8,
    pub banks: u8,
    /// `bound_ctrl`: a lane that has no source reads 0. Otherwise it is left unchanged.
    pub zeros: bool,
    pub fetches_inactive: bool,
    /// For DPP8, in place of the control: three bits for each lane of a group of eight.
    pub within_eight: Option<u32>,
    /// It extends VOP3.
    pub is_long: bool,
}

/// The fields that change an instruction's sources and result. The first four have a bit for each source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers {
    /// In VOP3P, this negates high halves, except in a mixed instruction.
    pub abs: u8,
    pub neg: u8,
    pub op_sel: u8,
    pub op_sel_hi: u8,
    pub clamp: bool,
    pub omod: u8,
    /// What a memory instruction asks of the caches. gfx942 calls these `sc0`, `nt` and `sc1`, and RDNA calls the last `dlc`.
    pub glc: bool,
    pub slc: bool,
    pub scc: bool,
}

/// A decoded instruction.
///
/// A memory instruction's four sources are its vector address, its data, more data or a descriptor, and a scalar
/// address or a sampler.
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
struct Bits(u128);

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
    let mut bytes = [0; 16];
    let length = machine_code.len().min(bytes.len());
    bytes[..length].copy_from_slice(&machine_code[..length]);
    let bits = Bits(u128::from_le_bytes(bytes));
    let decoded = match (bits.at(26, 6), table.is_rdna()) {
        (0..0x20, _) => vector::short(table, bits),
        (0x20..0x30, _) => scalar::arithmetic(table, bits),
        (0x30, false) | (0x3d, true) => scalar::memory(table, bits),
        (0x32, true) => dual::first(table, bits),
        (0x33, true) => vector::rdna_packed(table, bits),
        (0x34, false) | (0x35, true) => vector::long(table, bits),
        (0x36, _) => memory::shared(table, bits),
        (0x37, false) => memory::flat(table, bits),
        (0x37, true) => memory::rdna_flat(table, bits),
        (0x38, false) => memory::buffer(table, bits),
        (0x38, true) => memory::rdna_buffer(table, bits),
        (0x3c, false) => memory::image(table, bits),
        (0x3c, true) => memory::rdna_image(table, bits),
        _ => None,
    };
    match decoded {
        Some(it) if it.bytes <= length => Ok(it.with_common_codes()),
        _ => Err(length_of_unknown(table, bits)),
    }
}

/// Guesses the bytes of an instruction that the table lacks, from its encoding, so that decoding can go on after it.
fn length_of_unknown(table: &Table, bits: Bits) -> usize {
    let is_literal = |low: u32| bits.at(low, 9) == code::LITERAL.into();
    let is_extended = |low: u32| match bits.at(low, 9) as u16 {
        code::SDWA | code::DPP | code::LITERAL => true,
        code::DPP8 | code::DPP8_FETCHING => table.is_rdna(),
        _ => false,
    };
    let (bytes, has_more) = match (bits.at(26, 6), table.is_rdna()) {
        (0..0x20, _) => (4, is_extended(0)),
        (0x20..0x30, _) => (4, false),
        (0x32, true) => (8, is_literal(0) || is_literal(32)),
        (0x33 | 0x35, true) => (8, is_extended(32) || is_literal(41) || is_literal(50)),
        // An image instruction may list further registers.
        (0x3c, true) => (8, bits.has(0)),
        _ => (8, false),
    };
    if has_more { bytes + 4 } else { bytes }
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

    fn has_literal(&self) -> bool {
        self.sources.iter().any(|source| source.code == code::LITERAL)
    }

    /// Sets the instruction's length to `bytes`, and adds the literal that follows, if a source names one.
    fn with_literal(mut self, bits: Bits, bytes: usize) -> Self {
        self.bytes = bytes;
        if self.has_literal() {
            self.literal = bits.at(8 * bytes as u32, 32);
            self.bytes += 4;
        }
        self
    }

    fn with_common_codes(mut self) -> Self {
        for operand in self.results.iter_mut().chain(&mut self.sources) {
            operand.code = code::common(operand.code, self.table.is_rdna());
        }
        self
    }

    /// The registers of an image instruction's three coordinates. Those that the image's shape lacks are meaningless.
    pub fn coordinates(&self) -> [Operand; 3] {
        let first = Operand { words: 1, ..self.sources[0] };
        match self.encoding {
            Encoding::Image { coordinates: Some(Coordinates { listed: Some(listed), .. }), .. } => {
                let [second, third] = listed.map(|number| Operand::vector(number.into(), 1, false));
                [first, second, third]
            }
            _ => [0, 1, 2].map(|index| Operand { code: first.code + index, ..first }),
        }
    }

    /// `exec` as an operand: one word in a wave of 32 lanes, and two in a wave of 64.
    pub fn exec(&self) -> Operand {
        Operand { code: code::EXEC, words: self.table.mask_words() }
    }

    pub fn control(&self) -> Option<Control> {
        match self.spec.action {
            Action::Control(control) => Some(control),
            _ => None,
        }
    }
}
