//! Transcendental functions of `f32`, by series in `f64` that have no branches.
//!
//! Each gives a NaN where its error could decide the rounding, and outside its range.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

/// Far more than the relative error of any series here, and than the mathematical library's.
const ERROR: f64 = 1.0 / (1_u64 << 38) as f64;
/// The low bits of a sum with this are the nearest whole number.
const SHIFTS_OUT_THE_FRACTION: f64 = (3_u64 << 51) as f64;
/// What `PI` lacks of π.
const REST_OF_PI: f64 = 1.224_646_799_147_353_2e-16;
const LARGEST_ANGLE: f64 = 1e5;

/// Rounds to `f32`, or gives a NaN if the series' error could change the result.
#[inline(always)]
fn rounded(value: f64) -> f32 {
    let low = (value * (1.0 - ERROR)) as f32;
    let high = (value * (1.0 + ERROR)) as f32;
    if low == high { low } else { f32::NAN }
}

/// The coefficients are given from the constant one up.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

/// The inverses of `first`!, of (`first` + `step`)!, and so on.
const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let mut all = [0.0; N];
    let mut factorial = 1.0;
    let mut number = 1;
    while number <= first + step * (N - 1) {
        factorial *= number as f64;
        if number >= first && (number - first).is_multiple_of(step) {
            all[(number - first) / step] = 1.0 / factorial;
        }
        number += 1;
    }
    all
}

/// Limits the magnitude to `most`. A NaN stays a NaN.
#[inline(always)]
fn limited(value: f64, most: f64) -> f64 {
    if value.abs() > most { most.copysign(value) } else { value }
}

/// 2 to the power of `x`, as `scale * (1 + excess)`. Returns those two.
#[inline(always)]
fn power(x: f64) -> (f64, f64) {
    let shifted = x + SHIFTS_OUT_THE_FRACTION;
    let rest = (x - (shifted - SHIFTS_OUT_THE_FRACTION)) * LN_2;
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (scale, rest * polynomial(const { inverse_factorials::<10>(1, 1) }, rest))
}

#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    /// From here on, every result is 0 or infinite.
    const FAR: f64 = 160.0;
    let (scale, excess) = power(limited(x.into(), FAR));
    rounded(scale.mul_add(excess, scale))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    /// From here on, every result is 1.
    const FAR: f64 = 20.0;
    let (scale, excess) = power(limited(x.abs().into(), FAR) * (2.0 * LOG2_E));
    let less_one = scale.mul_add(excess, scale - 1.0);
    rounded(less_one / (less_one + 2.0)).copysign(x)
}

#[inline(always)]
pub fn log2(x: f32) -> f32 {
    const ODD_INVERSES: [f64; 8] =
        [1.0, 1.0 / 3.0, 0.2, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0, 1.0 / 15.0];
    // It is 2 to the power of `exponent`, times a fraction between the roots of a half and of 2.
    let bits = f64::from(x).to_bits();
    let biased = bits.wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let fraction = f64::from_bits(bits.wrapping_sub(biased << 52).wrapping_add(1.0_f64.to_bits()));
    let exponent =
        f64::from_bits(SHIFTS_OUT_THE_FRACTION.to_bits() | biased) - (SHIFTS_OUT_THE_FRACTION + 1023.0);
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let value = (2.0 * LOG2_E * ratio).mul_add(polynomial(ODD_INVERSES, ratio * ratio), exponent);
    if (x > 0.0) & x.is_finite() { rounded(value) } else { f32::NAN }
}

/// The sine of `x + half_turns * π`.
#[inline(always)]
fn sine(x: f64, half_turns: f64) -> f32 {
    let shifted = x.mul_add(1.0 / PI, half_turns) + SHIFTS_OUT_THE_FRACTION;
    let whole = shifted - SHIFTS_OUT_THE_FRACTION - half_turns;
    let rest = whole.mul_add(-REST_OF_PI, whole.mul_add(-PI, x));
    let value = rest * polynomial(const { inverse_factorials::<9>(1, 2) }, -rest * rest);
    let value = f64::from_bits(value.to_bits() ^ shifted.to_bits() << 63);
    if x.abs() < LARGEST_ANGLE { rounded(value) } else { f32::NAN }
}

#[inline(always)]
pub fn sin(x: f32) -> f32 {
    if x == 0.0 { x } else { sine(x.into(), 0.0) }
}

#[inline(always)]
pub fn cos(x: f32) -> f32 {
    sine(x.into(), 0.5)
}

#[test]
fn a_result_is_the_mathematical_librarys_or_none() {
    type Pair = (fn(f32) -> f32, fn(f64) -> f64);
    let pairs: [Pair; _] =
        [(exp2, libm::exp2), (tanh, libm::tanh), (log2, libm::log2), (sin, libm::sin), (cos, libm::cos)];
    for (index, (quick, general)) in pairs.into_iter().enumerate() {
        let mut given = 0;
        for x in (0..=u32::MAX).step_by(21_001).map(f32::from_bits) {
            let result = quick(x);
            if !result.is_nan() {
                assert_eq!(
                    result.to_bits(),
                    (general(x.into()) as f32).to_bits(),
                    "function {index} of {x:e}"
                );
                given += 1;
            }
        }
        assert!(given > 100_000, "function {index} gave {given} results");
    }
}
