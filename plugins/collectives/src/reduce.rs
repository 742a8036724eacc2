//! The arithmetic of collectives that reduce: sums, products, minima, maxima and averages.
//!
//! It goes through the ranks in order, and rounds each step to the type, so the result's bits never vary.

use rewarp_routines::{Complex, Format};
use rewarp_schema::device::{Datatype, Reduction, Signature};

/// The routines' format for a datatype. They lack `U64`, so `I64` stands for it.
pub fn format_of(datatype: Datatype) -> Format {
    match datatype {
        Datatype::I8 => Format::I8,
        Datatype::U8 => Format::U8,
        Datatype::I32 => Format::I32,
        Datatype::U32 => Format::U32,
        Datatype::I64 | Datatype::U64 => Format::I64,
        Datatype::F16 => Format::F16,
        Datatype::F32 => Format::F32,
        Datatype::F64 => Format::F64,
        Datatype::Bf16 => Format::BF16,
        Datatype::E4m3 => Format::E4M3,
        Datatype::E5m2 => Format::E5M2,
    }
}

fn integer(datatype: Datatype, bytes: &[u8]) -> i128 {
    let is_signed = matches!(datatype, Datatype::I8 | Datatype::I32 | Datatype::I64);
    let is_negative = is_signed && bytes.last().is_some_and(|top| top.cast_signed() < 0);
    let mut wide = [if is_negative { u8::MAX } else { 0 }; size_of::<i128>()];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide)
}

fn combine_integers<'a>(
    datatype: Datatype,
    into: &mut [u8],
    operands: impl Iterator<Item = &'a [u8]>,
    operation: impl Fn(i128, i128) -> i128,
) {
    for (element, operand) in into.chunks_mut(datatype.bytes() as usize).zip(operands) {
        let result = operation(integer(datatype, element), integer(datatype, operand));
        element.copy_from_slice(&result.to_le_bytes()[..element.len()]);
    }
}

/// Combines each element of `other` into `into`. Integers wrap. A maximum or a minimum passes over a NaN.
fn combine(datatype: Datatype, reduction: Reduction, into: &mut [u8], other: &[u8]) {
    type Operations = (fn(i128, i128) -> i128, fn(f64, f64) -> f64);
    let (on_integers, on_floats): Operations = match reduction {
        Reduction::Product => (i128::wrapping_mul, |left, right| left * right),
        Reduction::Maximum => {
            (i128::max, |left, right| if right > left || left.is_nan() { right } else { left })
        }
        Reduction::Minimum => {
            (i128::min, |left, right| if right < left || left.is_nan() { right } else { left })
        }
        _ => (i128::wrapping_add, |left, right| left + right),
    };
    let format = format_of(datatype);
    if format.is_integer() {
        combine_integers(datatype, into, other.chunks(format.bytes()), on_integers);
    } else {
        format.combine(into, other, on_floats);
    }
}

/// Multiplies each of `values` by `factor`, which is one element.
pub fn scale(datatype: Datatype, values: &mut [u8], factor: &[u8]) {
    combine(datatype, Reduction::Product, values, &factor.repeat(values.len() / factor.len()));
}

/// Combines all ranks' contributions into one. An average divides floats before they are summed, and integers after.
pub fn reduce(signature: &Signature, mut contributions: Vec<Vec<u8>>) -> Vec<u8> {
    let Signature { datatype, reduction, .. } = *signature;
    let format = format_of(datatype);
    let ranks = contributions.len();
    if reduction == Reduction::Average && !format.is_integer() {
        let fraction = format.real().encode(Complex::new(1.0 / ranks as f64, 0.0));
        contributions.iter_mut().for_each(|values| scale(datatype, values, &fraction));
    }
    let mut contributions = contributions.into_iter();
    let mut result = contributions.next().unwrap_or_default();
    for values in contributions {
        combine(datatype, reduction, &mut result, &values);
    }
    if reduction == Reduction::Average && format.is_integer() {
        combine_integers(datatype, &mut result, std::iter::repeat(&[][..]), |sum, _| sum / ranks as i128);
    }
    result
}
