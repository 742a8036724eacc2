//! C's arithmetic, with its conversions.

use std::cmp::Ordering;
use std::fmt;

use crate::symbols::Scalar;

/// The order is that of C's usual arithmetic conversions.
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
pub enum Value {
    Integer(Rank, i128),
    Real(Rank, f64),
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    /// True for these outcomes of a comparison: less, equal, greater, unordered.
    Compare([bool; 4]),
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
        Value::Integer(Rank::Int, truth.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Value::Integer(_, value) => write!(f, "{value}"),
            Value::Real(Rank::Float, value) => write!(f, "{:?}", value as f32),
            Value::Real(_, value) => write!(f, "{value:?}"),
        }
    }
}

impl Value {
    pub fn from_bytes(scalar: Scalar, bytes: &[u8]) -> Option<Self> {
        let (Scalar::Signed(size) | Scalar::Unsigned(size) | Scalar::Float(size)) = scalar;
        let mut word = [0; 8];
        word[..size.into()].copy_from_slice(bytes.get(..size.into())?);
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * u32::from(size));
        Some(match scalar {
            Scalar::Float(4) => Value::Real(Rank::Float, f32::from_bits(bits as u32).into()),
            Scalar::Float(_) => Value::Real(Rank::Double, f64::from_bits(bits)),
            Scalar::Signed(8) => Value::Integer(Rank::Long, (bits as i64).into()),
            Scalar::Signed(_) => Value::Integer(Rank::Int, ((bits << unused) as i64 >> unused).into()),
            Scalar::Unsigned(8) => Value::Integer(Rank::UnsignedLong, bits.into()),
            Scalar::Unsigned(4) => Value::Integer(Rank::Unsigned, bits.into()),
            Scalar::Unsigned(_) => Value::Integer(Rank::Int, bits.into()),
        })
    }

    pub fn is_true(self) -> bool {
        !matches!(self, Value::Integer(_, 0) | Value::Real(_, 0.0))
    }

    pub fn integer(self) -> Option<i128> {
        match self {
            Value::Integer(_, value) => Some(value),
            Value::Real(..) => None,
        }
    }

    fn rank(self) -> Rank {
        let (Value::Integer(rank, _) | Value::Real(rank, _)) = self;
        rank
    }

    pub(super) fn convert(self, rank: Rank) -> Self {
        match (self, rank) {
            (Value::Integer(_, value), Rank::Int) => Value::Integer(rank, (value as i32).into()),
            (Value::Integer(_, value), Rank::Unsigned) => Value::Integer(rank, (value as u32).into()),
            (Value::Integer(_, value), Rank::Long) => Value::Integer(rank, (value as i64).into()),
            (Value::Integer(_, value), Rank::UnsignedLong) => Value::Integer(rank, (value as u64).into()),
            (Value::Integer(_, value), Rank::Float) => Value::Real(rank, (value as f32).into()),
            (Value::Integer(_, value), Rank::Double) => Value::Real(rank, value as f64),
            (Value::Real(_, value), Rank::Float) => Value::Real(rank, (value as f32).into()),
            (Value::Real(_, value), _) => Value::Real(Rank::Double, value),
        }
    }

    pub(super) fn unary(self, operator: Unary) -> Option<Self> {
        Some(match (operator, self) {
            (Unary::Not, _) => (!self.is_true()).into(),
            (Unary::Negate, Value::Real(rank, value)) => Value::Real(rank, -value),
            (Unary::Negate, Value::Integer(rank, value)) => Value::Integer(rank, -value).convert(rank),
            (Unary::Invert, _) => Value::Integer(self.rank(), !self.integer()?).convert(self.rank()),
            (Unary::Cast(rank), Value::Real(_, value)) if rank < Rank::Float => {
                let whole = Value::Integer(rank, value as i128).convert(rank);
                whole.integer().is_some_and(|it| it as f64 == value.trunc()).then_some(whole)?
            }
            (Unary::Cast(rank), _) => self.convert(rank),
            (Unary::IsNan, _) => matches!(self, Value::Real(_, value) if value.is_nan()).into(),
            (Unary::IsInfinite, _) => matches!(self, Value::Real(_, value) if value.is_infinite()).into(),
            (Unary::IsFinite, _) => (!matches!(self, Value::Real(_, value) if !value.is_finite())).into(),
            (Unary::Magnitude(rank), _) => self.convert(rank).unary(Unary::Absolute)?,
            (Unary::Absolute, Value::Real(rank, value)) => Value::Real(rank, value.abs()),
            (Unary::Absolute, Value::Integer(rank, value)) => Value::Integer(rank, value.abs()).convert(rank),
        })
    }

    pub(super) fn binary(self, operator: Binary, other: Self) -> Option<Self> {
        let is_shift = matches!(operator, Binary::ShiftLeft | Binary::ShiftRight);
        let rank = if is_shift { self.rank() } else { self.rank().max(other.rank()) };
        let compare = |outcomes: [bool; 4], order: Option<Ordering>| {
            Some(outcomes[order.map_or(3, |order| (order as isize + 1) as usize)].into())
        };
        let result = match (operator, self.convert(rank), if is_shift { other } else { other.convert(rank) })
        {
            (Binary::Or | Binary::And, ..) => return Some(other.is_true().into()),
            (_, Value::Integer(_, a), Value::Integer(_, b)) => {
                let count = (0..if rank < Rank::Long { 32 } else { 64 }).contains(&b).then_some(b as u32);
                let value = match operator {
                    Binary::Compare(outcomes) => return compare(outcomes, Some(a.cmp(&b))),
                    Binary::BitOr => a | b,
                    Binary::BitXor => a ^ b,
                    Binary::BitAnd => a & b,
                    Binary::ShiftLeft => a << count?,
                    Binary::ShiftRight => a >> count?,
                    Binary::Add => a + b,
                    Binary::Subtract => a - b,
                    Binary::Multiply => a.wrapping_mul(b),
                    Binary::Divide => a.checked_div(b)?,
                    _ => a.checked_rem(b)?,
                };
                Value::Integer(rank, value)
            }
            (Binary::Compare(outcomes), Value::Real(_, a), Value::Real(_, b)) => {
                return compare(outcomes, a.partial_cmp(&b));
            }
            (Binary::Add, Value::Real(_, a), Value::Real(_, b)) => Value::Real(rank, a + b),
            (Binary::Subtract, Value::Real(_, a), Value::Real(_, b)) => Value::Real(rank, a - b),
            (Binary::Multiply, Value::Real(_, a), Value::Real(_, b)) => Value::Real(rank, a * b),
            (Binary::Divide, Value::Real(_, a), Value::Real(_, b)) => Value::Real(rank, a / b),
            _ => return None,
        };
        Some(result.convert(rank))
    }
}
