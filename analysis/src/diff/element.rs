//! The types as which memory is compared and shown.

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

    /// The type of two words of four bytes.
    pub(super) fn guess(values: [&[u8]; 2]) -> Self {
        let is_small = |bytes: &&[u8]| (little_endian(bytes) as i32).unsigned_abs() < SMALL_INTEGER_LIMIT;
        if values.iter().all(is_small) { Self::I32 } else { Self::F32 }
    }

    pub(super) fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    fn float(self, bytes: &[u8]) -> Option<f64> {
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
    pub(super) fn agree(self, values: [&[u8]; 2], tolerance: f64) -> bool {
        let [Some(left), Some(right)] = values.map(|bytes| self.float(bytes)) else { return false };
        if left.is_nan() && right.is_nan() {
            return true;
        }
        let distance = (left - right).abs();
        let scale = left.abs().max(right.abs()).max(1.0);
        distance.is_finite() && distance <= tolerance * scale
    }

    pub(super) fn show(self, bytes: &[u8]) -> String {
        match (self, self.float(bytes)) {
            (Self::F64, Some(value)) => format!("{value:?}"),
            (_, Some(value)) => format!("{:?}", value as f32),
            (Self::I32, None) => (little_endian(bytes) as i32).to_string(),
            (_, None) => (little_endian(bytes) as i64).to_string(),
        }
    }
}
