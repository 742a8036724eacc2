//! Reads bytes as integers and floats of any width, and formats them. `origin` and tensors both use it.

use rewarp_api::flow::Float;

pub const SINGLE: Float = Float { bits: 32, fraction: 23 };
pub const DOUBLE: Float = Float { bits: 64, fraction: 52 };
pub const HALF: Float = Float { bits: 16, fraction: 10 };
pub const BFLOAT: Float = Float { bits: 16, fraction: 7 };

/// How the bytes of a value are to be read, as its type says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Reading {
    Signed,
    Unsigned,
    Float,
    Bfloat,
}

impl Reading {
    pub fn format(self, bytes: usize) -> Option<Float> {
        match (self, bytes) {
            (Reading::Float, 2) => Some(HALF),
            (Reading::Float, 4) => Some(SINGLE),
            (Reading::Float, 8) => Some(DOUBLE),
            (Reading::Bfloat, 2) => Some(BFLOAT),
            _ => None,
        }
    }
}

/// The integer in the first eight bytes at most.
pub fn integer(bytes: &[u8], signed: bool) -> i128 {
    let bytes = &bytes[..bytes.len().min(8)];
    let fill = -i128::from(signed && is_negative(bytes));
    bytes.iter().rev().fold(fill, |value, &byte| value << 8 | i128::from(byte))
}

pub fn is_negative(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(|&top| top >= 0x80)
}

/// The number at the start of `bytes`.
pub fn float(bytes: &[u8], Float { bits, fraction }: Float) -> Option<f64> {
    let raw = integer(bytes.get(..bits as usize / 8)?, false) as u64;
    // The highest exponent. It marks infinities and NaNs, except in E4M3, where only all ones is a NaN.
    let top = (1 << (bits - 1 - fraction)) - 1;
    let bias = top / 2;
    let exponent = (raw >> fraction) as i32 & top;
    let digits = raw & ((1 << fraction) - 1);
    let share = digits as f64 / (1u64 << fraction) as f64;
    let magnitude = match exponent {
        0 => share * 2f64.powi(1 - bias),
        _ if exponent < top || (Float { bits, fraction }) == Float::E4M3 && digits + 1 < 1 << fraction => {
            (1.0 + share) * 2f64.powi(exponent - bias)
        }
        _ if digits == 0 => f64::INFINITY,
        _ => f64::NAN,
    };
    Some(if raw >> (bits - 1) == 0 { magnitude } else { -magnitude })
}

pub fn show_float(value: f64, format: Float) -> String {
    let text = if format.bits > 32 { format!("{value:?}") } else { format!("{:?}", value as f32) };
    text.trim_end_matches(".0").into()
}

/// Whether a number lies where the device's and the host's memory do.
pub fn is_like_pointer(value: i128) -> bool {
    (1 << 40..1 << 47).contains(&value)
}

pub fn show_integer(bytes: &[u8], signed: bool) -> String {
    match integer(bytes, signed) {
        value if is_like_pointer(value) => format!("{value:#x}"),
        value => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn numbers_are_read_as_the_processor_does(
            double in prop::num::f64::ANY,
            single in prop::num::f32::ANY,
        ) {
            let read = |bytes: &[u8], format| format!("{:?}", float(bytes, format).unwrap());
            prop_assert_eq!(read(&double.to_le_bytes(), DOUBLE), format!("{double:?}"));
            prop_assert_eq!(read(&single.to_le_bytes(), SINGLE), format!("{:?}", f64::from(single)));
            prop_assert_eq!(integer(&single.to_le_bytes(), true), (single.to_bits() as i32).into());
        }
    }
}
