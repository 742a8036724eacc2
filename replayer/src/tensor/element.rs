//! The types of a tensor's elements, such as `float16`, and how each is decoded, shown and saved.

use crate::number::Reading;

pub struct Element {
    /// As numpy and PyTorch name it.
    pub name: &'static str,
    pub bytes: usize,
    encoding: Encoding,
}

#[derive(Clone, Copy)]
enum Encoding {
    Bool,
    Signed,
    Unsigned,
    Float { fraction_bits: u32, specials: Specials },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Specials {
    Ieee,
    /// No infinity, and a NaN only where all bits but the sign are set.
    Finite,
    /// No infinity, and a NaN in the place of minus zero. The exponent's bias is one more.
    UnsignedZero,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Bool(bool),
    Integer(i128),
    Float(f64),
}

const fn integer(name: &'static str, bytes: usize, encoding: Encoding) -> Element {
    Element { name, bytes, encoding }
}

const fn float(name: &'static str, bytes: usize, fraction_bits: u32, specials: Specials) -> Element {
    Element { name, bytes, encoding: Encoding::Float { fraction_bits, specials } }
}

pub static ELEMENTS: [Element; 17] = [
    integer("bool", 1, Encoding::Bool),
    integer("int8", 1, Encoding::Signed),
    integer("int16", 2, Encoding::Signed),
    integer("int32", 4, Encoding::Signed),
    integer("int64", 8, Encoding::Signed),
    integer("uint8", 1, Encoding::Unsigned),
    integer("uint16", 2, Encoding::Unsigned),
    integer("uint32", 4, Encoding::Unsigned),
    integer("uint64", 8, Encoding::Unsigned),
    float("float16", 2, 10, Specials::Ieee),
    float("float32", 4, 23, Specials::Ieee),
    float("float64", 8, 52, Specials::Ieee),
    float("bfloat16", 2, 7, Specials::Ieee),
    float("float8_e5m2", 1, 2, Specials::Ieee),
    float("float8_e4m3fn", 1, 3, Specials::Finite),
    float("float8_e5m2fnuz", 1, 2, Specials::UnsignedZero),
    float("float8_e4m3fnuz", 1, 3, Specials::UnsignedZero),
];

fn decode_float(raw: u64, bits: u32, fraction_bits: u32, specials: Specials) -> f64 {
    let sign = 1 << (bits - 1);
    let fraction = raw % (1 << fraction_bits);
    let exponent = ((raw % sign) >> fraction_bits) as i32;
    let top_exponent = ((sign - 1) >> fraction_bits) as i32;
    let bias = top_exponent / 2 + i32::from(specials == Specials::UnsignedZero);
    let share = fraction as f64 / (1u64 << fraction_bits) as f64;
    let magnitude = match specials {
        Specials::Ieee if exponent == top_exponent && fraction == 0 => f64::INFINITY,
        Specials::Ieee if exponent == top_exponent => f64::NAN,
        Specials::Finite if raw % sign == sign - 1 => f64::NAN,
        Specials::UnsignedZero if raw == sign => f64::NAN,
        _ if exponent == 0 => share * 2f64.powi(1 - bias),
        _ => (1.0 + share) * 2f64.powi(exponent - bias),
    };
    if raw < sign { magnitude } else { -magnitude }
}

impl Element {
    pub fn named(name: &str) -> Option<&'static Element> {
        ELEMENTS.iter().find(|element| element.name == name)
    }

    /// `bytes` are one element.
    pub fn decode(&self, bytes: &[u8]) -> Number {
        let mut word = [0; 8];
        word[..self.bytes].copy_from_slice(bytes);
        let raw = u64::from_le_bytes(word);
        let bits = 8 * self.bytes as u32;
        let spare_bits = u64::BITS - bits;
        match self.encoding {
            Encoding::Bool => Number::Bool(raw != 0),
            Encoding::Unsigned => Number::Integer(raw.into()),
            Encoding::Signed => Number::Integer(((raw << spare_bits) as i64 >> spare_bits).into()),
            Encoding::Float { fraction_bits, specials } => {
                Number::Float(decode_float(raw, bits, fraction_bits, specials))
            }
        }
    }

    pub fn show(&self, number: Number) -> String {
        match number {
            Number::Bool(true) => "True".into(),
            Number::Bool(false) => "False".into(),
            Number::Integer(value) => value.to_string(),
            Number::Float(value) if value.is_nan() => "nan".into(),
            Number::Float(value) if self.bytes == size_of::<f64>() => format!("{value:?}"),
            Number::Float(value) => format!("{:?}", value as f32),
        }
    }

    /// How `origin` is to read it.
    pub fn reading(&self) -> Reading {
        match self.encoding {
            Encoding::Signed => Reading::Signed,
            Encoding::Float { .. } if self.name == "bfloat16" => Reading::Bfloat,
            Encoding::Float { .. } => Reading::Float,
            Encoding::Bool | Encoding::Unsigned => Reading::Unsigned,
        }
    }

    /// Its type in a `.npy` file, if numpy has one.
    pub fn npy_type(&self) -> Option<String> {
        let letter = match self.encoding {
            Encoding::Bool => 'b',
            Encoding::Signed => 'i',
            Encoding::Unsigned => 'u',
            Encoding::Float { .. } if self.bytes == 1 || self.name == "bfloat16" => return None,
            Encoding::Float { .. } => 'f',
        };
        Some(format!("<{letter}{}", self.bytes))
    }
}

impl Number {
    pub fn as_float(self) -> f64 {
        match self {
            Number::Bool(value) => value.into(),
            Number::Integer(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    pub fn is_less_than(self, other: Number) -> bool {
        match (self, other) {
            (Number::Integer(own), Number::Integer(other)) => own < other,
            _ => self.as_float() < other.as_float(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those that PyTorch gives.
    #[test]
    fn small_floats_have_their_limits_and_their_special_values() {
        for (name, bytes, text) in [
            ("float8_e4m3fn", &[0x7e][..], "448.0"),
            ("float8_e4m3fn", &[0xff], "nan"),
            ("float8_e4m3fn", &[0x01], "0.001953125"),
            ("float8_e5m2", &[0xfb], "-57344.0"),
            ("float8_e5m2", &[0x7c], "inf"),
            ("float8_e4m3fnuz", &[0x7f], "240.0"),
            ("float8_e5m2fnuz", &[0x80], "nan"),
            ("bfloat16", &[0xc0, 0xbf], "-1.5"),
        ] {
            let element = Element::named(name).unwrap();
            assert_eq!(element.show(element.decode(bytes)), text, "{name}");
        }
    }
}
