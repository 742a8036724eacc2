//! The formats in which numbers lie in device memory, and how each is converted to and from the numbers that routines
//! compute with.

use half::{bf16, f16};
use rewarp_api::flow::Float;

use crate::number::{Complex, Number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F64,
    F32,
    F16,
    BF16,
    E4M3,
    E5M2,
    I8,
    U8,
    I32,
    U32,
    I64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub format: Format,
    /// It is two numbers of that format.
    pub is_complex: bool,
}

/// A binary floating-point format of at most 16 bits.
struct Narrow {
    bits: u32,
    fraction: u32,
    /// The bits of the largest finite number.
    largest: u32,
    /// What a larger number becomes.
    overflow: u32,
}

const F16: Narrow = Narrow { bits: 16, fraction: 10, largest: 0x7bff, overflow: 0x7c00 };
const BF16: Narrow = Narrow { bits: 16, fraction: 7, largest: 0x7f7f, overflow: 0x7f80 };
const E4M3: Narrow = Narrow { bits: 8, fraction: 3, largest: 0x7e, overflow: 0x7e };
const E5M2: Narrow = Narrow { bits: 8, fraction: 2, largest: 0x7b, overflow: 0x7b };

/// The NaNs that a GPU makes.
const NAN_F32: u32 = 0x7fff_ffff;
const NAN_F64: u64 = 0xfff8_0000_0000_0000;

impl Narrow {
    /// The exponent of the least normal number.
    fn least_exponent(&self) -> i32 {
        2 - (1 << (self.bits - self.fraction - 2))
    }

    /// Rounds to the nearest, and ties to even.
    fn encode(&self, value: f64) -> u32 {
        let sign_bit = 1 << (self.bits - 1);
        if value.is_nan() {
            return sign_bit - 1;
        }
        let sign = if value.is_sign_negative() { sign_bit } else { 0 };
        if value.is_infinite() {
            return sign | self.overflow;
        }
        let exponent = libm::ilogb(value).max(self.least_exponent());
        let significand = libm::scalbn(value.abs(), self.fraction as i32 - exponent).round_ties_even() as u32;
        // The significand's leading bit carries into the exponent.
        let magnitude = (((exponent - self.least_exponent()) as u32) << self.fraction) + significand;
        sign | if magnitude > self.largest { self.overflow } else { magnitude }
    }
}

fn decode_e4m3(byte: u8) -> f64 {
    const NAN: u8 = 0x7f;
    /// The difference between the biases of `f16` and this format, as a factor.
    const REBIAS: f64 = 256.0;
    if byte & NAN == NAN {
        return f64::NAN;
    }
    let sign = u16::from(byte & !NAN) << 8;
    f16::from_bits(sign | u16::from(byte & NAN) << 7).to_f64_const() * REBIAS
}

fn decode_each<const N: usize, T: Number>(bytes: &[u8], into: &mut Vec<T>, decode: impl Fn([u8; N]) -> f64) {
    into.extend(bytes.as_chunks().0.iter().map(|&chunk| T::from_real(decode(chunk))));
}

fn encode_each<const N: usize, T: Number>(values: &[T], into: &mut [u8], encode: impl Fn(f64) -> [u8; N]) {
    for (chunk, value) in into.as_chunks_mut().0.iter_mut().zip(values) {
        *chunk = encode(value.real());
    }
}

impl Format {
    pub const fn real(self) -> Element {
        Element { format: self, is_complex: false }
    }

    pub const fn complex(self) -> Element {
        Element { format: self, is_complex: true }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::E4M3 | Self::E5M2 | Self::I8 | Self::U8 => 1,
        }
    }

    /// The format as debuggers read it. Returns `None` for integers and 8-bit floats.
    pub fn float(self) -> Option<Float> {
        let fraction = match self {
            Self::F64 => f64::MANTISSA_DIGITS - 1,
            Self::F32 => f32::MANTISSA_DIGITS - 1,
            Self::F16 => F16.fraction,
            Self::BF16 => BF16.fraction,
            _ => return None,
        };
        Some(Float { bits: self.bytes() as u32 * u8::BITS, fraction })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I32 | Self::U32 | Self::I64)
    }

    pub(crate) fn decode<T: Number>(self, bytes: &[u8], into: &mut Vec<T>) {
        match self {
            Self::F64 => decode_each(bytes, into, f64::from_le_bytes),
            Self::F32 => decode_each(bytes, into, |it| f32::from_le_bytes(it).into()),
            Self::F16 => decode_each(bytes, into, |it| f16::from_le_bytes(it).to_f32().into()),
            Self::BF16 => decode_each(bytes, into, |it| bf16::from_le_bytes(it).to_f32().into()),
            Self::E4M3 => decode_each(bytes, into, |[byte]| decode_e4m3(byte)),
            Self::E5M2 => decode_each(bytes, into, |[byte]| f16::from_le_bytes([0, byte]).to_f32().into()),
            Self::I8 => decode_each(bytes, into, |it| i8::from_le_bytes(it).into()),
            Self::U8 => decode_each(bytes, into, |it| u8::from_le_bytes(it).into()),
            Self::I32 => decode_each(bytes, into, |it| i32::from_le_bytes(it).into()),
            Self::U32 => decode_each(bytes, into, |it| u32::from_le_bytes(it).into()),
            Self::I64 => decode_each(bytes, into, |it| i64::from_le_bytes(it) as f64),
        }
    }

    /// Formats of one byte saturate, and 32-bit integers wrap.
    pub(crate) fn encode<T: Number>(self, values: &[T], into: &mut [u8]) {
        let double = |it: f64| if it.is_nan() { NAN_F64 } else { it.to_bits() };
        let single = |it: f64| if it.is_nan() { NAN_F32 } else { (it as f32).to_bits() };
        match self {
            Self::F64 => encode_each(values, into, |it| double(it).to_le_bytes()),
            Self::F32 => encode_each(values, into, |it| single(it).to_le_bytes()),
            Self::F16 => encode_each(values, into, |it| (F16.encode(it) as u16).to_le_bytes()),
            Self::BF16 => encode_each(values, into, |it| (BF16.encode(it) as u16).to_le_bytes()),
            Self::E4M3 => encode_each(values, into, |it| [E4M3.encode(it) as u8]),
            Self::E5M2 => encode_each(values, into, |it| [E5M2.encode(it) as u8]),
            Self::I8 => encode_each(values, into, |it| (it.round_ties_even() as i8).to_le_bytes()),
            Self::U8 => encode_each(values, into, |it| [it.round_ties_even() as u8]),
            Self::I32 | Self::U32 => encode_each(values, into, |it| (it as i64 as u32).to_le_bytes()),
            Self::I64 => encode_each(values, into, |it| (it as i64).to_le_bytes()),
        }
    }
}

impl Element {
    /// How many numbers of its format it holds.
    pub(crate) fn parts(self) -> usize {
        if self.is_complex { 2 } else { 1 }
    }

    pub fn bytes(self) -> usize {
        self.format.bytes() * self.parts()
    }

    /// Decodes the first element in `bytes`. A part that is missing there is zero.
    pub fn decode(self, bytes: &[u8]) -> Complex {
        let mut parts: Vec<f64> = Vec::new();
        self.format.decode(&bytes[..bytes.len().min(self.bytes())], &mut parts);
        parts.resize(2, 0.0);
        Complex::new(parts[0], parts[1])
    }

    pub fn encode(self, value: Complex) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes()];
        self.format.encode(&[value.re, value.im], &mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_as_the_half_crate_does() {
        for bits in (0..u32::MAX).step_by(4096).flat_map(|bits| [bits, bits + 1]) {
            let value = f32::from_bits(bits);
            if !value.is_nan() {
                assert_eq!(F16.encode(value.into()), f16::from_f32(value).to_bits().into(), "{value}");
                assert_eq!(BF16.encode(value.into()), bf16::from_f32(value).to_bits().into(), "{value}");
            }
        }
    }

    #[test]
    fn bytes_come_back_and_saturate() {
        for (format, largest) in [(Format::E4M3, 448.0), (Format::E5M2, 57344.0)] {
            let element = format.real();
            for byte in 0..=u8::MAX {
                let value = element.decode(&[byte]);
                assert!(!value.re.is_finite() || element.encode(value) == [byte], "{format:?} {byte}");
            }
            assert_eq!(element.decode(&element.encode(Complex::new(-1e9, 0.0))).re, -largest);
        }
    }
}
