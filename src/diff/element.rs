//! The types as which `rewarp diff` reads memory.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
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

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Element {
    /// Small integers read as floats too near zero or as NaNs, which real data seldom holds.
    pub fn guess(values: [&[u8]; 2]) -> Self {
        let is_small = |bytes: &&[u8]| (word(bytes) as i32).unsigned_abs() < 1 << 22;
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

    fn float(self, bytes: &[u8]) -> Option<f64> {
        match self {
            Self::F16 => Some(half::f16::from_bits(word(bytes) as u16).into()),
            Self::Bf16 => Some(half::bf16::from_bits(word(bytes) as u16).into()),
            Self::F32 => Some(f32::from_bits(word(bytes) as u32).into()),
            Self::F64 => Some(f64::from_bits(word(bytes))),
            _ => None,
        }
    }

    /// Whether two floats lie within `tolerance`, which is relative above 1 and absolute below.
    pub fn agree(self, [left, right]: [&[u8]; 2], tolerance: f64) -> bool {
        self.float(left).zip(self.float(right)).is_some_and(|(a, b)| {
            (a.is_nan() && b.is_nan())
                || ((a - b).is_finite() && (a - b).abs() <= tolerance * a.abs().max(b.abs()).max(1.0))
        })
    }

    pub fn show(self, bytes: &[u8]) -> String {
        match (self, self.float(bytes)) {
            (Self::F64, Some(value)) => format!("{value:?}"),
            (_, Some(value)) => format!("{:?}", value as f32),
            (Self::I32, None) => (word(bytes) as i32).to_string(),
            (_, None) => (word(bytes) as i64).to_string(),
        }
    }
}
