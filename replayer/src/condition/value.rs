//! The values of a breakpoint's condition, and the operators on them.
//!
//! They follow C's rules for conversions, so that the server's answer is the one that the debugger would give.

use std::cmp::Ordering;
use std::fmt;

use rewarp_symbols::Scalar;

/// The type of a value, after C's integer promotions. In an operation on two types, the later one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Int,
    Unsigned,
    Long,
    UnsignedLong,
    Float,
    Double,
}

#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub(super) rank: Rank,
    /// An integer is extended to 64 bits, and any other number has the bits of a double.
    pub(super) bits: u64,
}

/// The outcomes of a comparison for which an operator is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcomes {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
}

impl Outcomes {
    pub const NONE: Self = Self { less: false, equal: false, greater: false, unordered: false };

    #[inline(always)]
    fn include(self, order: Option<Ordering>) -> bool {
        match order {
            Some(Ordering::Less) => self.less,
            Some(Ordering::Equal) => self.equal,
            Some(Ordering::Greater) => self.greater,
            None => self.unordered,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Not,
    Negate,
    Invert,
    Cast(Rank),
    IsNan,
    IsInfinite,
    IsFinite,
    Absolute,
    /// The absolute value, in a floating-point type.
    Magnitude(Rank),
    /// The square root, in this type or else as C++ overloads it.
    Root(Option<Rank>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Compare(Outcomes),
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Value { rank: Rank::Int, bits: truth.into() }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.integer(), self.rank) {
            (Some(value), _) => write!(f, "{value}"),
            (_, Rank::Float) => write!(f, "{:?}", f64::from_bits(self.bits) as f32),
            _ => write!(f, "{:?}", f64::from_bits(self.bits)),
        }
    }
}

impl Value {
    /// An integer, wrapped to the width of `rank`.
    #[inline(always)]
    pub(super) fn whole(rank: Rank, bits: u64) -> Self {
        match rank {
            Rank::Int => Value { rank, bits: bits as i32 as u64 },
            Rank::Unsigned => Value { rank, bits: (bits as u32).into() },
            _ => Value { rank, bits },
        }
    }

    #[inline(always)]
    pub(super) fn real(rank: Rank, value: f64) -> Self {
        let rounded = if rank == Rank::Float { (value as f32).into() } else { value };
        Value { rank, bits: rounded.to_bits() }
    }

    /// The value of type `scalar` in the low bits of `bits`, promoted as in C.
    #[inline(always)]
    pub(super) fn from_bits(scalar: Scalar, bits: u64) -> Self {
        let unused = 64 - 8 * scalar.size() as u32;
        match scalar {
            Scalar::Float(4) => Value::real(Rank::Float, f32::from_bits(bits as u32).into()),
            Scalar::Float(_) => Value { rank: Rank::Double, bits },
            Scalar::Signed(8) => Value { rank: Rank::Long, bits },
            Scalar::Signed(_) => Value { rank: Rank::Int, bits: ((bits << unused) as i64 >> unused) as u64 },
            Scalar::Unsigned(8) => Value { rank: Rank::UnsignedLong, bits },
            Scalar::Unsigned(4) => Value::whole(Rank::Unsigned, bits),
            Scalar::Unsigned(_) => Value { rank: Rank::Int, bits: bits << unused >> unused },
        }
    }

    pub fn from_bytes(scalar: Scalar, bytes: &[u8]) -> Option<Self> {
        let mut word = [0; 8];
        word[..scalar.size()].copy_from_slice(bytes.get(..scalar.size())?);
        Some(Self::from_bits(scalar, u64::from_le_bytes(word)))
    }

    #[inline(always)]
    pub fn is_true(self) -> bool {
        self.fraction().map_or(self.bits != 0, |value| value != 0.0)
    }

    #[inline(always)]
    pub fn integer(self) -> Option<i128> {
        match self.rank {
            Rank::Float | Rank::Double => None,
            Rank::UnsignedLong => Some(self.bits.into()),
            _ => Some((self.bits as i64).into()),
        }
    }

    /// The value, if its type is floating-point.
    #[inline(always)]
    fn fraction(self) -> Option<f64> {
        if self.rank >= Rank::Float { Some(f64::from_bits(self.bits)) } else { None }
    }

    /// Converts as C does. It must not be asked to turn a floating-point number into an integer.
    #[inline(always)]
    pub(super) fn convert(self, rank: Rank) -> Self {
        match (self.integer(), rank) {
            (Some(value), Rank::Float) => Value::real(rank, (value as f32).into()),
            (Some(value), Rank::Double) => Value::real(rank, value as f64),
            (Some(_), _) => Value::whole(rank, self.bits),
            (None, _) => Value::real(rank, f64::from_bits(self.bits)),
        }
    }

    #[inline(always)]
    pub(super) fn unary(self, operator: Unary) -> Option<Self> {
        let Value { rank, bits } = self;
        Some(match (operator, self.fraction()) {
            (Unary::Not, _) => (!self.is_true()).into(),
            (Unary::Negate, Some(value)) => Value::real(rank, -value),
            (Unary::Negate, None) => Value::whole(rank, bits.wrapping_neg()),
            (Unary::Invert, _) => Value::whole(rank, !self.integer()? as u64),
            (Unary::Cast(rank), Some(value)) if rank < Rank::Float => {
                Some(Value::whole(rank, value as i128 as u64))
                    .filter(|it| it.integer().is_some_and(|it| it as f64 == value.trunc()))?
            }
            (Unary::Cast(rank), _) => self.convert(rank),
            (Unary::IsNan, value) => value.is_some_and(f64::is_nan).into(),
            (Unary::IsInfinite, value) => value.is_some_and(f64::is_infinite).into(),
            (Unary::IsFinite, value) => value.is_none_or(f64::is_finite).into(),
            (Unary::Magnitude(rank), _) => Value::real(rank, self.convert(rank).fraction()?.abs()),
            (Unary::Root(wanted), value) => {
                let rank = wanted.or(value.map(|_| rank)).unwrap_or(Rank::Double);
                Value::real(rank, self.convert(rank).fraction()?.sqrt())
            }
            (Unary::Absolute, Some(value)) => Value::real(rank, value.abs()),
            (Unary::Absolute, None) => Value::whole(rank, self.integer()?.unsigned_abs() as u64),
        })
    }

    #[inline(always)]
    pub(super) fn binary(self, operator: Binary, other: Self) -> Option<Self> {
        let is_shift = matches!(operator, Binary::ShiftLeft | Binary::ShiftRight);
        let rank = if is_shift { self.rank } else { self.rank.max(other.rank) };
        let left = self.convert(rank);
        let right = if is_shift { other } else { other.convert(rank) };
        if let Some((a, b)) = left.fraction().zip(right.fraction()) {
            let value = match operator {
                Binary::Compare(outcomes) => return Some(outcomes.include(a.partial_cmp(&b)).into()),
                Binary::Add => a + b,
                Binary::Subtract => a - b,
                Binary::Multiply => a * b,
                Binary::Divide => a / b,
                _ => return None,
            };
            return Some(Value::real(rank, value));
        }
        let (a, b) = left.integer().zip(right.integer())?;
        let width = if rank < Rank::Long { 32 } else { 64 };
        let count = if (0..width).contains(&b) { Some(b as u32) } else { None };
        let value = match operator {
            Binary::Compare(outcomes) => return Some(outcomes.include(Some(a.cmp(&b))).into()),
            Binary::BitOr => a | b,
            Binary::BitXor => a ^ b,
            Binary::BitAnd => a & b,
            Binary::ShiftLeft => a << count?,
            Binary::ShiftRight => a >> count?,
            Binary::Add => a + b,
            Binary::Subtract => a - b,
            Binary::Multiply => a.wrapping_mul(b),
            Binary::Divide => a.checked_div(b)?,
            Binary::Remainder => a.checked_rem(b)?,
            Binary::Or | Binary::And => return None,
        };
        Some(Value::whole(rank, value as u64))
    }
}
