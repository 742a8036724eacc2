//! The types, such as `f32` or `i64`, in which device memory is compared and shown.
//!
//! A trace holds only bytes. Where no type is known, this file guesses one from how plausible the values look.

use rewarp_symbols::{Numeric, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
    U8,
    I32,
    U32,
    I64,
}

/// Smaller integers read as floats too near zero or as NaNs, which real data seldom holds.
const SMALL_INTEGER_LIMIT: u32 = 1 << 22;

/// In an array of floats, at most one number in this many has an unusual magnitude.
const UNUSUAL_SHARE: usize = 8;

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Element {
    pub const NAMED: [(&str, Self); 8] = [
        ("f16", Self::F16),
        ("bf16", Self::Bf16),
        ("f32", Self::F32),
        ("f64", Self::F64),
        ("u8", Self::U8),
        ("i32", Self::I32),
        ("u32", Self::U32),
        ("i64", Self::I64),
    ];

    pub(crate) const FLOATS: [Self; 4] = [Self::F32, Self::F64, Self::F16, Self::Bf16];

    pub fn of(numeric: Numeric) -> Option<Self> {
        match numeric {
            Numeric::Bfloat => Some(Self::Bf16),
            Numeric::Scalar(Scalar::Float(2)) => Some(Self::F16),
            Numeric::Scalar(Scalar::Float(4)) => Some(Self::F32),
            Numeric::Scalar(Scalar::Float(8)) => Some(Self::F64),
            Numeric::Scalar(Scalar::Signed(4)) => Some(Self::I32),
            Numeric::Scalar(Scalar::Unsigned(4)) => Some(Self::U32),
            Numeric::Scalar(Scalar::Signed(8) | Scalar::Unsigned(8)) => Some(Self::I64),
            Numeric::Scalar(_) => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, element)| *element == self).map_or("", |(name, _)| name)
    }

    /// The NaNs that devices and the host make. Most other patterns of a NaN are negative integers, or noise.
    fn usual_nans(self) -> &'static [u64] {
        match self {
            Self::F16 => &[0x7fff, 0x7e00, 0xfe00],
            Self::Bf16 => &[0x7fff, 0x7fc0, 0xffc0],
            Self::F32 => &[0x7fff_ffff, 0x7fc0_0000, 0xffc0_0000],
            Self::F64 => &[0x7ff8 << 48, 0xfff8 << 48, 0x7fff_ffff_e000_0000],
            Self::U8 | Self::I32 | Self::U32 | Self::I64 => &[],
        }
    }

    /// If these bytes could well be floats of this type, returns how many of them are ordinary numbers.
    pub(crate) fn ordinary_floats(self, bytes: &[u8]) -> Option<usize> {
        let usual_sizes = if self == Self::Bf16 { 1e-20..1e20 } else { 1e-30..1e30 };
        let mut ordinary = 0;
        let mut unusual = 0;
        for element in bytes.chunks_exact(self.bytes()) {
            let value = self.float(element)?;
            if value.is_nan() && !self.usual_nans().contains(&little_endian(element)) {
                return None;
            }
            if usual_sizes.contains(&value.abs()) {
                ordinary += 1;
            } else if value.is_finite() && value != 0.0 {
                unusual += 1;
            }
        }
        if unusual * UNUSUAL_SHARE <= ordinary { Some(ordinary) } else { None }
    }

    pub(crate) fn number(self, bytes: &[u8]) -> f64 {
        match (self, self.float(bytes)) {
            (_, Some(value)) => value,
            (Self::I32, None) => (little_endian(bytes) as i32).into(),
            (_, None) => little_endian(bytes) as i64 as f64,
        }
    }

    /// Guesses the type of a word of four bytes, from its value in each of two runs.
    pub(crate) fn guess(values: [&[u8]; 2]) -> Self {
        let is_small = |bytes: &&[u8]| (little_endian(bytes) as i32).unsigned_abs() < SMALL_INTEGER_LIMIT;
        if values.iter().all(is_small) { Self::I32 } else { Self::F32 }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    pub fn float(self, bytes: &[u8]) -> Option<f64> {
        let bits = little_endian(bytes);
        match self {
            Self::F16 => Some(half::f16::from_bits(bits as u16).into()),
            Self::Bf16 => Some(half::bf16::from_bits(bits as u16).into()),
            Self::F32 => Some(f32::from_bits(bits as u32).into()),
            Self::F64 => Some(f64::from_bits(bits)),
            Self::U8 | Self::I32 | Self::U32 | Self::I64 => None,
        }
    }

    /// Whether two floats lie within `tolerance`, which is relative above 1 and absolute below.
    pub(crate) fn agree(self, values: [&[u8]; 2], tolerance: f64) -> bool {
        let [Some(left), Some(right)] = values.map(|bytes| self.float(bytes)) else { return false };
        if left.is_nan() && right.is_nan() {
            return true;
        }
        let distance = (left - right).abs();
        let scale = left.abs().max(right.abs()).max(1.0);
        distance.is_finite() && distance <= tolerance * scale
    }

    pub fn show(self, bytes: &[u8]) -> String {
        match (self, self.float(bytes)) {
            (Self::F64, Some(value)) => format!("{value:?}"),
            (_, Some(value)) => format!("{:?}", value as f32),
            (Self::I32, None) => (little_endian(bytes) as i32).to_string(),
            (_, None) => (little_endian(bytes) as i64).to_string(),
        }
    }
}
