//! The longer computations that rows of the vector table call, such as the steps of a division. Each is for one lane.

use std::ops::{Div, Mul, Neg, Sub};

/// The first 1,201 bits of 2/π.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9836e4e441529,
    0xfc2757d1f534ddc0,
    0xdb6295993c439041,
    0xfe5163abdebbc561,
    0xb7246e3a424dd2e0,
    0x06492eea09d1921c,
    0xfe1deb1cb129a73e,
    0xe88235f52ebb4484,
    0xe99c7026b45f7e41,
    0x3991d639835339f4,
    0x9c845f8bbdf9283b,
    0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f,
    0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea,
    0x6bfb5fb11f8d5d08,
    0x56033046fc7b0000,
];

pub trait Float:
    Copy
    + PartialOrd
    + Into<f64>
    + Neg<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The power of two by which a division is scaled, and the least exponent of a normal number.
    const SCALE: i32;
    const LEAST: i32;
    const FRACTION: i32;

    fn of(value: f64) -> Self;
    fn fused(self, b: Self, c: Self) -> Self;
    fn toward(self, up: bool) -> Self;

    /// The exponent's field.
    fn exponent(self) -> i32;

    #[inline(always)]
    fn scaled(self, power: i32) -> Self {
        self * Self::of(f64::from_bits(((1023 + power) as u64) << 52))
    }
}

macro_rules! floats {
    ($($ty:ident $scale:literal;)*) => {$(
        impl Float for $ty {
            const SCALE: i32 = $scale;
            const LEAST: i32 = $ty::MIN_EXP - 1;
            const FRACTION: i32 = $ty::MANTISSA_DIGITS as i32 - 1;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $ty
            }

            #[inline(always)]
            fn fused(self, b: Self, c: Self) -> Self {
                self.mul_add(b, c)
            }

            fn toward(self, up: bool) -> Self {
                if up { self.next_up() } else { self.next_down() }
            }

            #[inline(always)]
            fn exponent(self) -> i32 {
                (self.abs().to_bits() >> Self::FRACTION) as i32
            }
        }
    )*};
}

floats! {
    f32 64;
    f64 128;
}

/// A NaN loses to a number, and -0 is less than +0.
#[inline(always)]
pub fn min<T: Float>(a: T, b: T) -> T {
    if a < b || b.into().is_nan() || a == b && a.into().is_sign_negative() { a } else { b }
}

#[inline(always)]
pub fn max<T: Float>(a: T, b: T) -> T {
    -min(-a, -b)
}

#[inline(always)]
pub fn median<T: Float>(a: T, b: T, c: T) -> T {
    let any_nan = a.into().is_nan() || b.into().is_nan() || c.into().is_nan();
    if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
}

#[inline(always)]
pub fn middle<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

/// Scales `value`, which is the numerator or the denominator, so that no step of their division leaves the
/// normal numbers. The flag says that the quotient must be scaled back.
#[inline(always)]
pub fn div_scale<T: Float>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let low = denominator.exponent();
    let high = numerator.exponent();
    let bias = 1 - T::LEAST;
    let tiny_reciprocal = low >= 2 * bias - 1;
    let tiny_quotient = high - low <= T::LEAST;
    let scale_if = |which: T, power| if value == which { value.scaled(power) } else { value };
    if numerator.into() == 0.0 || denominator.into() == 0.0 {
        (T::of(f64::NAN), false)
    } else if high - low >= (bias + 1) / 4 * 3 {
        (scale_if(denominator, T::SCALE), true)
    } else if low == 0 {
        (value.scaled(T::SCALE), false)
    } else if tiny_reciprocal && tiny_quotient {
        (scale_if(denominator, -T::SCALE), true)
    } else if tiny_reciprocal {
        (value.scaled(-T::SCALE), false)
    } else if tiny_quotient {
        (scale_if(numerator, T::SCALE), true)
    } else if high <= T::FRACTION + 1 {
        (value.scaled(T::SCALE), false)
    } else {
        (value, false)
    }
}

/// The last step of a division, which undoes [`div_scale`] and rounds once.
#[inline(always)]
pub fn div_fmas<T: Float>(a: T, b: T, c: T, scale: bool) -> T {
    let sum = a.fused(b, c);
    match scale {
        false => sum,
        true if c.into().abs() >= 1.0 => sum.scaled(T::SCALE),
        true => {
            let lost = sum - sum.scaled(-T::SCALE).scaled(T::SCALE);
            let error = a.fused(b, c - sum).into();
            let is_tie = lost.into().abs() == libm::scalbn(1.0, T::LEAST - T::FRACTION - 1 + T::SCALE);
            if is_tie && error != 0.0 { sum.toward(error > 0.0) } else { sum }.scaled(-T::SCALE)
        }
    }
}

/// Gives a quotient its sign, and the right value where the iteration cannot.
#[inline(always)]
pub fn div_fixup<T: Float>(quotient: T, denominator: T, numerator: T) -> T {
    let exact = numerator / denominator;
    let is_plain = |it: T| it.into().is_finite() && it.into() != 0.0;
    if is_plain(exact) && !quotient.into().is_nan() {
        T::of(quotient.into().copysign(exact.into()))
    } else {
        exact
    }
}

/// `v_trig_preop_f64`: 53 bits of 2/π, for reducing the argument of a sine.
pub fn trig_preop(argument: f64, segment: u32) -> f64 {
    let shift = 53 * (segment % 32) as i32 + (argument.exponent() - 1077).max(0);
    let word = |at: i32| u128::from(TWO_OVER_PI.get(at as usize).copied().unwrap_or(0));
    let bits = (word(shift / 64) << 64 | word(shift / 64 + 1)) << (shift % 64) >> 75;
    libm::scalbn(bits as f64, -53 - shift + if argument.exponent() >= 1968 { 128 } else { 0 })
}

/// The bit that `v_cmp_class` tests, for a number whose format has `bits` bits, `fraction` of them its fraction.
#[inline(always)]
pub fn class(value: u64, bits: u32, fraction: u32) -> u32 {
    let magnitude = value & ((1 << (bits - 1)) - 1);
    let normal = 1_u64 << fraction;
    let infinity = (1 << (bits - 1)) - normal;
    let size = u32::from(magnitude > 0) + u32::from(magnitude >= normal) + u32::from(magnitude >= infinity);
    // From bit 0: signalling and quiet NaNs, then from -∞ up to -0, then from +0 up to +∞.
    const NEGATIVE_ZERO: u32 = 1 << 5;
    const POSITIVE_ZERO: u32 = 1 << 6;
    if magnitude > infinity {
        let is_quiet = magnitude & (normal / 2) != 0;
        1 << u32::from(is_quiet)
    } else if magnitude == value {
        POSITIVE_ZERO << size
    } else {
        NEGATIVE_ZERO >> size
    }
}

/// The part above the floor, which never reaches 1.
#[inline(always)]
pub fn fract(value: f64, below_one: f64) -> f64 {
    let part = value - value.floor();
    if part > below_one { below_one } else { part }
}

pub fn frexp(value: f64) -> (f64, i32) {
    if value.is_finite() { libm::frexp(value) } else { (value, 0) }
}

/// The sine of an angle of `turns` whole turns plus `quarters` quarter turns. One quarter gives the cosine.
pub fn sine(turns: f64, quarters: f64) -> f64 {
    let part = turns - (turns + quarters / 4.0).round() + quarters / 4.0;
    let folded = if part.abs() > 0.25 { 0.5_f64.copysign(part) - part } else { part };
    if turns == 0.0 && quarters == 0.0 { turns } else { libm::sin(std::f64::consts::TAU * folded) }
}

/// `v_perm_b32`: each byte of `selectors` picks one of eight bytes, a half's sign, all zeros or all ones.
#[inline(always)]
pub fn permute(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = u64::from(high) << 32 | u64::from(low);
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match u32::from(selector) {
        at @ 0..8 => (bytes >> (8 * at)) as u8,
        at @ 8..12 => ((bytes >> (16 * (at - 8) + 15)) as u8 & 1) * 0xff,
        12 => 0,
        _ => 0xff,
    }))
}

/// The pairs of elements of two words, each of `bits` bits.
#[inline(always)]
pub fn elements(a: u32, b: u32, bits: u32, signed: bool) -> impl Iterator<Item = (i64, i64)> {
    let element = move |word: u32, at: u32| match word << (32 - bits * (at + 1)) {
        top if signed => i64::from(top as i32 >> (32 - bits)),
        top => i64::from(top >> (32 - bits)),
    };
    (0..32 / bits).map(move |at| (element(a, at), element(b, at)))
}

#[inline(always)]
pub fn dot(a: u32, b: u32, bits: u32, signed: bool) -> i64 {
    elements(a, b, bits, signed).map(|(a, b)| a * b).sum()
}

/// The sum of the absolute differences between the elements of two words.
#[inline(always)]
pub fn distance(a: u32, b: u32, bits: u32) -> u32 {
    elements(a, b, bits, false).map(|(a, b)| a.abs_diff(b) as u32).sum()
}

/// The distance between the bytes of two words, where those of `reference` are not 0.
#[inline(always)]
pub fn masked_distance(a: u32, reference: u32) -> u32 {
    elements(a, reference, 8, false).filter(|&(_, byte)| byte != 0).map(|(a, b)| a.abs_diff(b) as u32).sum()
}

/// Adds to the nth of four 16-bit `sums` the `measure` of the word that begins at the nth of `bytes`.
pub fn sliding(bytes: u64, sums: u64, measure: impl Fn(u32) -> u32) -> u64 {
    let sum = |at: u32| ((sums >> (16 * at)) as u16).wrapping_add(measure((bytes >> (8 * at)) as u32) as u16);
    (0..4).map(|at| u64::from(sum(at)) << (16 * at)).sum()
}

/// The face of a cube that a direction meets, the two coordinates along it, and twice the one toward it.
pub fn on_cube(x: f32, y: f32, z: f32) -> [f32; 4] {
    let toward = |major: f32, value: f32| if major < 0.0 { -value } else { value };
    let (face, major, s, t) = if z.abs() >= x.abs() && z.abs() >= y.abs() {
        (4.0, z, toward(z, x), -y)
    } else if y.abs() >= x.abs() {
        (2.0, y, x, toward(y, z))
    } else {
        (0.0, x, toward(x, -z), -y)
    };
    [face + f32::from(major < 0.0), s, t, 2.0 * major]
}

pub fn half_toward_zero(value: f32) -> u32 {
    let near = super::kernel::to_half(value.into()).into();
    near - u32::from(super::kernel::from_half(near).abs() > value.abs())
}

/// Reads one of gfx942's 8-bit floats, with `fraction` bits of fraction. These formats have one zero, no infinity, and
/// one NaN in the place of -0.
pub fn from_byte(byte: u32, fraction: u32) -> f32 {
    let magnitude = byte & 0x7f;
    let bias = 1 << (6 - fraction);
    let above = (magnitude >> fraction).saturating_sub(1);
    let value =
        libm::scalbnf((magnitude - (above << fraction)) as f32, above as i32 + 1 - bias - fraction as i32);
    match byte & 0xff {
        0x80 => f32::NAN,
        0x81.. => -value,
        _ => value,
    }
}

pub fn to_byte(value: f32, fraction: u32) -> u32 {
    let least = 1 - (1 << (6 - fraction));
    let exponent = (value.exponent() - 127).max(least);
    let units = libm::scalbnf(value.abs(), fraction as i32 - exponent).round_ties_even() as u32;
    match (((exponent - least) as u32) << fraction).saturating_add(units) {
        0 => 0,
        code @ ..0x80 => code | u32::from(value < 0.0) << 7,
        _ => 0x80,
    }
}
