//! The codes by which instructions name registers and constants.
//!
//! CDNA and RDNA use a few codes differently, so both are turned into one common set when an instruction is decoded.

use std::fmt;

/// Registers or a constant. With no words, there is no operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    pub code: u16,
    pub words: u8,
}

/// Each is the code of one thing, or the first of a range of them.
pub mod code {
    /// The scalar registers are below this.
    pub const VCC: u16 = 106;
    pub const TRAP_TEMPORARY: u16 = 108;
    pub const M0: u16 = 124;
    /// It reads as 0, and drops what is written.
    pub const NULL: u16 = 125;
    pub const EXEC: u16 = 126;
    /// The integers from 0 to 64.
    pub const ZERO: u16 = 128;
    /// The integers from -1 to -16.
    pub const MINUS_ONE: u16 = 193;
    pub const MINUS_SIXTEEN: u16 = 208;
    /// CDNA has these two pairs in the place of RDNA's last scalar registers.
    pub const FLAT_SCRATCH: u16 = 210;
    pub const XNACK_MASK: u16 = 212;
    pub const AFTER_XNACK_MASK: u16 = 214;
    /// As RDNA's first source, these two say that a word of DPP8 follows.
    pub const DPP8: u16 = 233;
    pub const DPP8_FETCHING: u16 = 234;
    pub const SHARED_BASE: u16 = 235;
    pub const SHARED_LIMIT: u16 = 236;
    pub const PRIVATE_BASE: u16 = 237;
    pub const PRIVATE_LIMIT: u16 = 238;
    /// The numbers of [`super::INLINE_FLOATS`].
    pub const HALF: u16 = 240;
    pub const INVERSE_TAU: u16 = 248;
    /// As a first source, these two say that a word of that encoding follows.
    pub const SDWA: u16 = 249;
    pub const DPP: u16 = 250;
    pub const VCC_IS_ZERO: u16 = 251;
    pub const EXEC_IS_ZERO: u16 = 252;
    pub const SCC: u16 = 253;
    pub const LITERAL: u16 = 255;
    pub const VECTOR: u16 = 256;
    /// The accumulation registers. Instructions choose them by a separate bit, but here they follow the vector
    /// registers.
    pub const ACCUMULATOR: u16 = 512;

    /// The codes that the architectures themselves use, where those differ from the ones above.
    pub const CDNA_FLAT_SCRATCH: u16 = 102;
    pub const RDNA_NULL: u16 = 124;
    const RDNA_M0: u16 = 125;

    /// Turns an architecture's own code into one of those above.
    pub fn common(code: u16, is_rdna: bool) -> u16 {
        match (code, is_rdna) {
            (CDNA_FLAT_SCRATCH..VCC, false) => code - CDNA_FLAT_SCRATCH + FLAT_SCRATCH,
            (RDNA_NULL, true) => NULL,
            (RDNA_M0, true) => M0,
            _ => code,
        }
    }
}

pub const INLINE_FLOATS: [f64; 8] = [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0];
/// 1/2π as LLVM writes it for 32 bits.
pub(super) const INVERSE_TAU_TEXT: &str = "0.15915494";

impl Operand {
    pub const SCALARS: u16 = code::VCC;
    pub const NONE: Operand = Operand { code: 0, words: 0 };

    pub(super) fn new(code: u32, words: u8) -> Operand {
        if words == 0 { Operand::NONE } else { Operand { code: code as u16, words } }
    }

    pub(super) fn vector(number: u32, words: u8, accumulator: bool) -> Operand {
        let first = if accumulator { code::ACCUMULATOR } else { code::VECTOR };
        Operand::new(u32::from(first) + number, words)
    }

    pub fn exists(self) -> bool {
        self.words > 0
    }

    pub fn is_inline_integer(self) -> bool {
        (code::ZERO..=code::MINUS_SIXTEEN).contains(&self.code)
    }

    pub fn is_inline_constant(self) -> bool {
        self.is_inline_integer() || (code::HALF..=code::INVERSE_TAU).contains(&self.code)
    }

    fn write_numbered(self, f: &mut fmt::Formatter<'_>, family: &str, first: u16) -> fmt::Result {
        let number = self.code - first;
        match self.words {
            1 => write!(f, "{family}{number}"),
            words => write!(f, "{family}[{number}:{}]", number + u16::from(words) - 1),
        }
    }

    /// Writes a register of 64 bits, or a half of it.
    fn write_pair(self, f: &mut fmt::Formatter<'_>, name: &str) -> fmt::Result {
        match self.words {
            1 if self.code.is_multiple_of(2) => write!(f, "{name}_lo"),
            1 => write!(f, "{name}_hi"),
            _ => write!(f, "{name}"),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use code::*;
        match self.code {
            _ if !self.exists() => write!(f, "off"),
            ..VCC => self.write_numbered(f, "s", 0),
            FLAT_SCRATCH..XNACK_MASK => self.write_pair(f, "flat_scratch"),
            XNACK_MASK..AFTER_XNACK_MASK => self.write_pair(f, "xnack_mask"),
            VCC..TRAP_TEMPORARY => self.write_pair(f, "vcc"),
            TRAP_TEMPORARY..M0 => self.write_numbered(f, "ttmp", TRAP_TEMPORARY),
            M0 => write!(f, "m0"),
            NULL => write!(f, "null"),
            EXEC..ZERO => self.write_pair(f, "exec"),
            ZERO..MINUS_ONE => write!(f, "{}", self.code - ZERO),
            MINUS_ONE..=MINUS_SIXTEEN => write!(f, "-{}", self.code - MINUS_ONE + 1),
            SHARED_BASE => write!(f, "src_shared_base"),
            SHARED_LIMIT => write!(f, "src_shared_limit"),
            PRIVATE_BASE => write!(f, "src_private_base"),
            PRIVATE_LIMIT => write!(f, "src_private_limit"),
            HALF..INVERSE_TAU => write!(f, "{:.1}", INLINE_FLOATS[usize::from(self.code - HALF)]),
            INVERSE_TAU if self.words > 1 => write!(f, "0.15915494309189532"),
            INVERSE_TAU => write!(f, "{INVERSE_TAU_TEXT}"),
            VCC_IS_ZERO => write!(f, "src_vccz"),
            EXEC_IS_ZERO => write!(f, "src_execz"),
            SCC => write!(f, "src_scc"),
            VECTOR..ACCUMULATOR => self.write_numbered(f, "v", VECTOR),
            ACCUMULATOR.. => self.write_numbered(f, "a", ACCUMULATOR),
            other => write!(f, "operand({other})"),
        }
    }
}
