//! A wave's registers, as rows. A scalar register is a row that has its value in every lane.

use half::f16;
use rewarp_simt::{Mask, window};

use crate::decode::{INLINE_FLOATS, Operand, code};
use crate::table::Type;

/// A wave of 32 lanes uses half of each row.
pub const LANES: usize = 64;
pub type Row = rewarp_simt::Row<LANES>;

pub const EXEC: usize = 0;
pub const VCC: usize = 2;
pub const SCC: usize = 4;
pub const M0: usize = 5;
const FLAT_SCRATCH: usize = 6;
/// Where writes to `null` go. RDNA has no other use for these two rows.
pub const DISCARDED: usize = FLAT_SCRATCH;
pub const MODE: usize = 8;
/// A row that a real wave lacks: the round of the grid's barrier whose end the wave waits for, or 0.
pub const ROUND: usize = 9;
pub const SCALARS: usize = 10;

/// The registers that are not numbered, with their rows and their words.
pub const NAMED: [(&str, usize, u32); 5] =
    [("exec", EXEC, 2), ("vcc", VCC, 2), ("scc", SCC, 1), ("m0", M0, 1), ("mode", MODE, 1)];

/// How many registers of each kind a function's waves have. Their rows are in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub scalars: u16,
    pub vectors: u16,
    pub accumulators: u16,
}

impl Layout {
    pub fn vector_row(self) -> usize {
        SCALARS + usize::from(self.scalars)
    }

    pub fn rows(self) -> usize {
        self.vector_row() + usize::from(self.vectors + self.accumulators)
    }

    pub fn include(&mut self, operand: Operand) {
        let (count, first) = match operand.code {
            _ if operand.words == 0 => return,
            ..Operand::SCALARS => (&mut self.scalars, 0),
            code::VECTOR..code::ACCUMULATOR => (&mut self.vectors, code::VECTOR),
            code::ACCUMULATOR.. => (&mut self.accumulators, code::ACCUMULATOR),
            _ => return,
        };
        *count = (*count).max(operand.code - first + u16::from(operand.words));
    }

    pub fn union(self, other: Layout) -> Layout {
        Layout {
            scalars: self.scalars.max(other.scalars),
            vectors: self.vectors.max(other.vectors),
            accumulators: self.accumulators.max(other.accumulators),
        }
    }

    /// The first row of an operand that is a register here.
    pub fn row(self, operand: Operand) -> Option<usize> {
        let (row, first, count) = match operand.code {
            ..Operand::SCALARS => (SCALARS, 0, self.scalars),
            code::FLAT_SCRATCH..code::XNACK_MASK => (FLAT_SCRATCH, code::FLAT_SCRATCH, 2),
            code::VCC..code::TRAP_TEMPORARY => (VCC, code::VCC, 2),
            code::M0 => (M0, code::M0, 1),
            code::EXEC..code::ZERO => (EXEC, code::EXEC, 2),
            code::SCC => (SCC, code::SCC, 1),
            code::VECTOR..code::ACCUMULATOR => (self.vector_row(), code::VECTOR, self.vectors),
            code::ACCUMULATOR.. => {
                (self.vector_row() + usize::from(self.vectors), code::ACCUMULATOR, self.accumulators)
            }
            _ => return None,
        };
        let fits = operand.words > 0 && operand.code - first + u16::from(operand.words) <= count;
        if fits { Some(row + usize::from(operand.code - first)) } else { None }
    }

    /// The row and the words of a register, by its name.
    pub fn find(self, name: &str) -> Option<(usize, u32)> {
        if let Some(&(_, row, words)) = NAMED.iter().find(|(known, ..)| *known == name) {
            return Some((row, words));
        }
        let (first, count) = match name.get(..1)? {
            "s" => (0, self.scalars),
            "v" => (code::VECTOR, self.vectors),
            "a" => (code::ACCUMULATOR, self.accumulators),
            _ => return None,
        };
        let number = name[1..].parse().ok().filter(|&number: &u16| number < count)?;
        Some((self.row(Operand { code: first + number, words: 1 })?, 1))
    }
}

/// The bits of an operand that is a constant, as a value of type `ty`.
pub fn constant(code: u16, literal: u32, ty: Type) -> Option<u64> {
    /// 1/2π, as the hardware has it.
    const INVERSE_TAU: f64 = f64::from_bits(0x3fc4_5f30_6dc9_c882);
    let integer = |bits: u64| Some(if ty.bits() == 64 { bits } else { bits & u64::from(u32::MAX) });
    let last_byte = u64::from(u32::MAX);
    let number = match code {
        code::NULL => return Some(0),
        code::ZERO..code::MINUS_ONE => return integer((code - code::ZERO).into()),
        code::MINUS_ONE..=code::MINUS_SIXTEEN => {
            return integer(u64::MAX - u64::from(code - code::MINUS_ONE));
        }
        code::SHARED_BASE => return integer(window::SHARED_APERTURE),
        code::SHARED_LIMIT => return integer(window::SHARED_APERTURE + last_byte),
        code::PRIVATE_BASE => return integer(window::LOCAL_APERTURE),
        code::PRIVATE_LIMIT => return integer(window::LOCAL_APERTURE + last_byte),
        code::HALF..code::INVERSE_TAU => INLINE_FLOATS[usize::from(code - code::HALF)],
        code::INVERSE_TAU => INVERSE_TAU,
        code::LITERAL if ty == Type::F64 => return Some(u64::from(literal) << 32),
        code::LITERAL if ty == Type::I64 => return Some(literal as i32 as u64),
        code::LITERAL => return Some(literal.into()),
        _ => return None,
    };
    Some(match ty {
        Type::F16 | Type::Pair => f16::from_f64(number).to_bits().into(),
        _ if ty.bits() == 64 => number.to_bits(),
        _ => (number as f32).to_bits().into(),
    })
}

/// An operand that is read.
#[derive(Clone)]
pub enum Source {
    Row(usize),
    Constant(Box<[Row; 2]>),
}

impl Source {
    pub fn constant(bits: u64) -> Source {
        Source::Constant(Box::new([bits as u32, (bits >> 32) as u32].map(splat)))
    }

    /// Its low row, and its high row if it is `wide`.
    #[inline(always)]
    pub fn rows<'a>(&'a self, registers: &'a [Row], wide: bool) -> (&'a Row, &'a Row) {
        match self {
            Source::Row(row) => (&registers[*row], &registers[row + usize::from(wide)]),
            Source::Constant(rows) => (&rows[0], &rows[1]),
        }
    }

    #[inline(always)]
    pub fn row<'a>(&'a self, registers: &'a [Row]) -> &'a Row {
        self.rows(registers, false).0
    }

    #[inline(always)]
    pub fn lane(&self, registers: &[Row], wide: bool, lane: usize) -> u64 {
        let (low, high) = self.rows(registers, wide);
        u64::from(low[lane]) | if wide { u64::from(high[lane]) << 32 } else { 0 }
    }
}

#[inline(always)]
pub fn splat(word: u32) -> Row {
    rewarp_simt::Row([word; LANES])
}

/// The value of two scalar registers.
#[inline(always)]
pub fn pair(registers: &[Row], row: usize) -> Mask {
    u64::from(registers[row][0]) | u64::from(registers[row + 1][0]) << 32
}

/// Writes a scalar register only if it changes. Masks and flags often stay the same, and a comparison costs less than a
/// row of stores.
#[inline(always)]
pub fn set_scalar(registers: &mut [Row], row: usize, word: u32) {
    if registers[row][0] != word {
        registers[row] = splat(word);
    }
}

#[inline(always)]
pub fn set_pair(registers: &mut [Row], row: usize, value: u64) {
    set_scalar(registers, row, value as u32);
    set_scalar(registers, row + 1, (value >> 32) as u32);
}

/// The value of so many scalar registers, one or two.
#[inline(always)]
pub fn scalar_words(registers: &[Row], row: usize, words: u8) -> u64 {
    if words == 2 { pair(registers, row) } else { registers[row][0].into() }
}

#[inline(always)]
pub fn set_scalar_words(registers: &mut [Row], row: usize, words: u8, value: u64) {
    match words {
        0 => {}
        1 => set_scalar(registers, row, value as u32),
        _ => set_pair(registers, row, value),
    }
}
