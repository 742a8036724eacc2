//! [`Arithmetic`]: what in a kernel may give other bits on another device, or in another run.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arithmetic {
    /// The floating-point formats that the kernel computes in.
    pub formats: BTreeSet<FloatFormat>,
    /// The kernel has atomics on floats, or atomics whose results it uses.
    pub depends_on_order: bool,
}

/// A format of floating-point numbers. The most precise comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FloatFormat {
    F64,
    F32,
    /// Stored as `F32`, and multiplied with ten bits of fraction.
    Tf32,
    F16,
    Bf16,
}

impl FloatFormat {
    pub const ALL: [Self; 5] = [Self::F64, Self::F32, Self::Tf32, Self::F16, Self::Bf16];

    /// The format's name, as both PTX and AMD's assembly spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F64 => "f64",
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    /// The format with this name, which may be that of a pair, such as `f16x2`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name.trim_end_matches("x2"))
    }
}
