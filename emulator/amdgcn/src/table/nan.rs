//! Chooses the bits of a result that is a NaN, which would otherwise depend on the compiler and the processor.
//!
//! It is the first operand that is a NaN, made quiet. With no such operand, it has the sign set and no payload.

use rewarp_simt::{Mask, each};

use super::Type;
use crate::registers::Row;

/// The bits of a floating-point type's sign and of its infinity, and the width of its fraction.
struct Format {
    sign: u64,
    infinity: u64,
    fraction: u32,
}

/// With its sign set and no payload.
const DEFAULT_NAN: (Type, u64) = (Type::F16, 0xfe00);

#[inline(always)]
fn format(ty: Type) -> Format {
    match ty {
        Type::F16 => Format { sign: 1 << 15, infinity: 0x1f << 10, fraction: 10 },
        Type::F32 => Format { sign: 1 << 31, infinity: 0xff << 23, fraction: 23 },
        _ => Format { sign: 1 << 63, infinity: 0x7ff << 52, fraction: 52 },
    }
}

#[inline(always)]
fn is_nan(ty: Type, bits: u64) -> bool {
    let Format { sign, infinity, .. } = format(ty);
    ty.is_float() && bits & (sign - 1) > infinity
}

/// Returns `result`, or if that is a NaN, the NaN that the rule above chooses from `operands`.
#[inline(always)]
pub fn settled(ty: Type, result: u64, operands: impl IntoIterator<Item = (Type, u64)>) -> u64 {
    if !is_nan(ty, result) {
        return result;
    }
    let (from, bits) = operands.into_iter().find(|&(ty, bits)| is_nan(ty, bits)).unwrap_or(DEFAULT_NAN);
    let Format { sign, infinity, fraction } = format(ty);
    let old = format(from);
    let payload = (bits << (64 - old.fraction) | 1 << 63) >> (64 - fraction);
    infinity | payload | if bits & old.sign == 0 { 0 } else { sign }
}

/// The lanes whose `f16` or `f32` is a NaN, or whose `f64` with this high word is not finite.
#[inline(always)]
pub fn suspects(ty: Type, tops: &Row) -> Mask {
    let Format { sign, infinity, .. } = format(ty);
    let (magnitude, most) = match ty {
        Type::F64 => (i32::MAX, (infinity >> 32) as i32 - 1),
        _ => ((sign - 1) as i32, infinity as i32),
    };
    let excess = |lane: usize| (most.wrapping_sub(tops[lane] as i32 & magnitude) >> 31) as u32;
    let mut any = 0;
    for lane in 0..tops.len() {
        any |= excess(lane);
    }
    if any == 0 { 0 } else { Row::from_fn(excess).nonzero() }
}

/// Settles these lanes of a result, which like each operand has a low and a high row.
#[cold]
pub fn settle(ty: Type, lanes: Mask, [low, high]: [&mut Row; 2], operands: &[(Option<Type>, (&Row, &Row))]) {
    for lane in each(lanes) {
        let bits = |(low, high): (&Row, &Row)| u64::from(high[lane]) << 32 | u64::from(low[lane]);
        let result =
            settled(ty, bits((low, high)), operands.iter().filter_map(|&(ty, rows)| Some((ty?, bits(rows)))));
        low[lane] = result as u32;
        high[lane] = (result >> 32) as u32;
    }
}
