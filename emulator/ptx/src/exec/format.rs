//! Floating-point formats narrower than `f64`, and rounding to them.
//!
//! Every value of these formats is an `f64`. A result that is first rounded to odd in `f64`, and then to
//! the format, is rounded correctly in every mode.

use crate::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    /// To the nearest, and a tie away from zero.
    Away,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn named(name: &str) -> Option<Rounding> {
        Some(match name {
            "rn" => Rounding::Nearest,
            "rna" => Rounding::Away,
            "rz" => Rounding::Zero,
            "rm" => Rounding::Down,
            "rp" => Rounding::Up,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Away => value.round(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    fraction: u32,
    /// Zero bits below the fraction.
    padding: u32,
}

const fn format(exponent: u32, fraction: u32, padding: u32) -> Format {
    Format { exponent, fraction, padding }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    pub const F64: Format = format(11, 52, 0);
    pub const F32: Format = format(8, 23, 0);
    pub const F16: Format = format(5, 10, 0);
    /// It has no infinity, and only all ones is NaN.
    const E4M3: Format = format(4, 3, 0);

    /// The format in the form that debuggers read.
    pub fn described(self) -> rewarp_api::flow::Float {
        rewarp_api::flow::Float { bits: self.bits(), fraction: self.fraction + self.padding }
    }

    /// The format of a type's elements, and how many it has.
    pub fn of(ty: Type) -> Option<(Format, u32)> {
        let format = match ty {
            Type::F64 => Format::F64,
            Type::F32 => Format::F32,
            Type::TF32 => format(8, 10, 13),
            Type::F16 | Type::F16x2 => Format::F16,
            Type::BF16 | Type::BF16x2 => format(8, 7, 0),
            Type::E4M3x2 => Format::E4M3,
            Type::E5M2x2 => format(5, 2, 0),
            _ => return None,
        };
        Some((format, ty.bits() / format.bits()))
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        1 + self.exponent + self.fraction + self.padding
    }

    #[inline(always)]
    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline(always)]
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1))
    }

    /// The least code above all finite ones.
    #[inline(always)]
    fn overflow(self) -> u64 {
        if self == Format::E4M3 { 0x7f } else { ((1 << self.exponent) - 1) << self.fraction }
    }

    /// The value of the low bits of `bits`.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Format::F64 => return f64::from_bits(bits),
            Format::F32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let code = (bits & (self.sign() - 1)) >> self.padding;
        let magnitude = if code < self.overflow() {
            let above = (code >> self.fraction).saturating_sub(1);
            let units = code - (above << self.fraction);
            units as f64 * power_of_two(self.least_exponent() + above as i32 - self.fraction as i32)
        } else if code == self.overflow() && self != Format::E4M3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { magnitude } else { -magnitude }
    }

    /// A NaN becomes the format's canonical one, except in `f64`.
    #[inline]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match self {
            Format::F64 => return value.to_bits(),
            _ if value.is_nan() => return (self.sign() - 1) >> self.padding << self.padding,
            Format::F32 if rounding == Rounding::Nearest => return (value as f32).to_bits().into(),
            _ => {}
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(self.least_exponent(), 200);
        // Only a narrowing from `f64` can be too small to scale, and it must not become an exact zero.
        let bounded = if value == 0.0 { value } else { value.abs().clamp(1e-100, 1e60).copysign(value) };
        let units = rounding.to_integer(bounded * power_of_two(self.fraction as i32 - exponent)).abs() as u64;
        let code = (((exponent - self.least_exponent()) as u64) << self.fraction) + units;
        let inward = match rounding {
            Rounding::Nearest | Rounding::Away => false,
            Rounding::Zero => true,
            Rounding::Down => sign == 0,
            Rounding::Up => sign != 0,
        };
        sign | code.min(self.overflow() - u64::from(inward && value.is_finite())) << self.padding
    }

    /// For a format of at most 32 bits: the value of the low bits of `bits`, in a form that the compiler vectorises.
    #[inline(always)]
    pub fn widen(self, bits: u32) -> f32 {
        let code = (bits & (self.sign() as u32 - 1)) >> self.padding;
        let scale = f32::from_bits((253 + self.least_exponent()) as u32 * (1 << 23));
        let finite = f32::from_bits(code << (23 - self.fraction)) * scale;
        let beyond =
            if code == self.overflow() as u32 && self != Format::E4M3 { f32::INFINITY } else { f32::NAN };
        let magnitude = if code < self.overflow() as u32 { finite } else { beyond };
        f32::from_bits(magnitude.to_bits() | bits >> (self.bits() - 1) << 31)
    }

    /// Rounds a number to the nearest value of a format with a shorter fraction than `f32`. It gives the bits that
    /// [`Format::encode`] does, in a form that the compiler vectorises.
    #[inline(always)]
    pub fn narrow(self, value: f32) -> u32 {
        let dropped = 23 - self.fraction;
        let magnitude = value.abs().to_bits();
        let least_normal = (127 + self.least_exponent()) as u32 * (1 << 23);
        let rebased = magnitude.wrapping_sub(least_normal - (1 << 23));
        let normal = rebased.wrapping_add((1 << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
        // A sum with this number keeps just the bits that a subnormal one has.
        let shifter = least_normal + dropped * (1 << 23);
        let subnormal = (value.abs() + f32::from_bits(shifter)).to_bits().wrapping_sub(shifter);
        let code = if magnitude < least_normal { subnormal } else { normal.min(self.overflow() as u32) };
        code << self.padding | value.to_bits() >> 31 << (self.bits() - 1)
    }

    /// Turns a subnormal number into a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if (bits & (self.sign() - 1)) >> (self.fraction + self.padding) == 0 {
            bits & self.sign()
        } else {
            bits
        }
    }

    pub fn largest(self) -> f64 {
        self.decode((self.overflow() - 1) << self.padding)
    }
}

/// `a + b`, rounded to odd. An exact zero has the sign that `rounding` gives it.
#[inline(always)]
pub fn odd_sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    // The error is a NaN if the sum is not finite.
    let is_inexact = error.abs() > 0.0;
    let is_too_large = is_inexact & ((error.to_bits() ^ sum.to_bits()) >> 63 == 1);
    let odd = f64::from_bits((sum.to_bits() - u64::from(is_too_large)) | u64::from(is_inexact));
    if (sum == 0.0) & (rounding == Rounding::Down) { -(-a - b) } else { odd }
}

/// An integer, rounded to odd.
pub fn odd_integer(value: i128) -> f64 {
    let spare = (128 - value.unsigned_abs().leading_zeros()).saturating_sub(53);
    let kept = value.unsigned_abs() >> spare;
    let lost = value.unsigned_abs() & ((1 << spare) - 1);
    (((kept | u128::from(lost != 0)) << spare) as f64).copysign(value as f64)
}

/// Limits a value to 0..=1. NaN gives 0.
pub fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}
