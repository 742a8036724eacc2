//! The instructions for integer arithmetic, such as `add`, `mul`, `div` and `dp4a`, in every width.

use super::decoder::wrong_type;
use super::lanewise::{Halves, Value};
use super::{Decoded, Decoder, carry, float};
use crate::types::Type;

/// Evaluates `$body` with `$T` as the Rust type of `$ty`.
macro_rules! for_integer {
    ($ty:expr, $T:ident => $body:expr) => {
        match $ty {
            Type::S16 => { type $T = i16; $body }
            Type::S32 => { type $T = i32; $body }
            Type::S64 => { type $T = i64; $body }
            ty => $crate::exec::integer::for_bits!(ty, $T => $body),
        }
    };
}

/// Like `for_integer`, where the sign makes no difference.
macro_rules! for_bits {
    ($ty:expr, $T:ident => $body:expr) => {
        match $ty {
            Type::B16 | Type::U16 | Type::S16 => {
                type $T = u16;
                $body
            }
            Type::B32 | Type::U32 | Type::S32 => {
                type $T = u32;
                $body
            }
            Type::B64 | Type::U64 | Type::S64 => {
                type $T = u64;
                $body
            }
            ty => $crate::exec::decoder::wrong_type(ty),
        }
    };
}

pub(super) use {for_bits, for_integer};

/// The number that the low bits of `bits` stand for in `ty`.
pub fn number(ty: Type, bits: u64) -> i128 {
    let unused = 64 - ty.bits().min(64);
    if ty.is_signed() {
        ((bits << unused) as i64 >> unused).into()
    } else {
        (bits << unused >> unused).into()
    }
}

/// The bits of the nearest number that `ty` can hold.
pub fn clamp(ty: Type, value: i128) -> u64 {
    let magnitude_bits = ty.bits().min(64) - u32::from(ty.is_signed());
    let most = (1 << magnitude_bits) - 1;
    let least = if ty.is_signed() { -most - 1 } else { 0 };
    value.clamp(least, most) as u64
}

/// A signed or unsigned number of fewer than 32 bits.
#[derive(Clone, Copy)]
pub struct Field {
    unused: u32,
    kept: i32,
}

impl Field {
    pub fn new(bits: u32, is_signed: bool) -> Field {
        Field { unused: 32 - bits, kept: if is_signed { -1 } else { (1 << bits) - 1 } }
    }

    /// Extracts the number that begins at this bit of a word.
    #[inline(always)]
    pub fn at(self, word: u32, bit: u32) -> i32 {
        (word >> bit << self.unused) as i32 >> self.unused & self.kept
    }
}

/// Takes the instruction's type, and decodes it with `integer` unless that is a floating-point type.
fn integer_type(d: &mut Decoder<'_, '_>, integer: fn(&mut Decoder<'_, '_>, Type) -> Decoded) -> Decoded {
    let ty = d.ty()?;
    if ty.is_float() { float::arithmetic(d, ty) } else { integer(d, ty) }
}

/// Applies `f` to both halves of `.s16x2` or `.u16x2`.
fn pairs(d: &mut Decoder<'_, '_>, ty: Type, f: impl Fn(i32, i32) -> i32 + Send + Sync + 'static) -> Decoded {
    let element = Field::new(16, ty.is_signed());
    d.map2(move |a: u32, b: u32| {
        let half = |bit: u32| (f(element.at(a, bit), element.at(b, bit)) as u32 & 0xffff) << bit;
        half(0) | half(16)
    })
}

pub fn add(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| {
        let sign = if d.name.starts_with("sub") { -1 } else { 1 };
        if d.name.ends_with('c') || d.modifiers.contains(&"cc") {
            return carry::add(d, ty, sign < 0);
        }
        match ty {
            Type::S16x2 | Type::U16x2 => pairs(d, ty, move |a, b| a + sign * b),
            Type::S32 if d.has("sat") => {
                if sign < 0 {
                    d.map2(i32::saturating_sub)
                } else {
                    d.map2(i32::saturating_add)
                }
            }
            Type::S64 | Type::U64 if sign < 0 => d.map2(|a: Halves, b: Halves| {
                Halves(a.0.wrapping_sub(b.0), a.1.wrapping_sub(b.1).wrapping_sub((a.0 < b.0).into()))
            }),
            Type::S64 | Type::U64 => d.map2(|a: Halves, b: Halves| {
                Halves(a.0.wrapping_add(b.0), a.1.wrapping_add(b.1).wrapping_add((!a.0 < b.0).into()))
            }),
            _ if sign < 0 => for_bits!(ty, T => d.map2(T::wrapping_sub)),
            _ => for_bits!(ty, T => d.map2(T::wrapping_add)),
        }
    })
}

/// The product, shifted right by `shift` and cut to 64 bits.
pub fn product(ty: Type, a: u64, b: u64, shift: u32) -> u64 {
    (number(ty, a).wrapping_mul(number(ty, b)) >> shift) as u64
}

pub fn mul(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| match (d.mode(&["lo", "hi", "wide"])?, ty) {
        ("lo", _) => for_bits!(ty, T => d.map2(T::wrapping_mul)),
        ("wide", Type::S32) => {
            d.map2(|a: i32, b: i32| Halves(a.wrapping_mul(b) as u32, (i64::from(a) * i64::from(b)).split().1))
        }
        ("wide", Type::U32) => {
            d.map2(|a: u32, b: u32| Halves(a.wrapping_mul(b), (u64::from(a) * u64::from(b)).split().1))
        }
        ("wide", Type::S16) => d.map2(|a: i16, b: i16| i32::from(a) * i32::from(b)),
        ("wide", Type::U16) => d.map2(|a: u16, b: u16| u32::from(a) * u32::from(b)),
        ("hi", Type::S32) => d.map2(|a: i32, b: i32| (i64::from(a) * i64::from(b)).split().1),
        ("hi", Type::U32) => d.map2(|a: u32, b: u32| (u64::from(a) * u64::from(b)).split().1),
        ("hi", Type::U64) => d.map2(|a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        ("hi", Type::S64) => d.map2(|a: i64, b: i64| ((i128::from(a) * i128::from(b)) >> 64) as i64),
        ("hi", _) => d.scalar(ty, [ty; 2], move |[a, b]| product(ty, a, b, ty.bits().min(64))),
        _ => wrong_type(ty),
    })
}

pub fn mad(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| {
        let mode = d.one_of(&["lo", "hi", "wide"]).unwrap_or("lo");
        let shift = if mode == "hi" { ty.bits().min(64) } else { 0 };
        if d.name == "madc" || d.modifiers.contains(&"cc") {
            if mode == "wide" {
                return Err("a wide product has no carry".into());
            }
            return carry::multiply_add(d, ty, mode == "hi");
        }
        match (mode, ty) {
            ("lo", _) => for_bits!(ty, T => d.map3(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))),
            ("wide", Type::S32) => {
                d.map3(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c))
            }
            ("wide", Type::U32) => {
                d.map3(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c))
            }
            ("wide", Type::S16) => {
                d.map3(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c))
            }
            ("wide", Type::U16) => {
                d.map3(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c))
            }
            ("wide", _) => wrong_type(ty),
            ("hi", Type::S32) if d.has("sat") => d.scalar(ty, [ty; 3], move |[a, b, c]| {
                clamp(ty, number(ty, product(ty, a, b, 32)) + number(ty, c))
            }),
            ("hi", Type::S32 | Type::U32) => {
                let signs = if ty.is_signed() { u32::MAX } else { 0 };
                d.map3(move |a: u32, b: u32, c: u32| carry::high_word(a, b, signs).wrapping_add(c))
            }
            _ => d.scalar(ty, [ty; 3], move |[a, b, c]| product(ty, a, b, shift).wrapping_add(c)),
        }
    })
}

/// `mul24` and `mad24`.
pub fn mul24(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let shift = if d.mode(&["lo", "hi"])? == "hi" { 16 } else { 0 };
    let product = move |a: u64, b: u64| {
        let low_24_bits = |bits: u64| number(ty, bits << 8) >> 8;
        let whole = low_24_bits(a) * low_24_bits(b);
        number(ty, (whole >> shift) as u64)
    };
    let factor = Field::new(24, ty.is_signed());
    let low_word = move |a: u32, b: u32| factor.at(a, 0).wrapping_mul(factor.at(b, 0));
    match (d.name, d.has("sat")) {
        ("mul24", _) if shift == 0 => d.map2(low_word),
        (_, false) if shift == 0 => d.map3(move |a: u32, b: u32, c: i32| low_word(a, b).wrapping_add(c)),
        ("mul24", _) => d.scalar(ty, [ty; 2], move |[a, b]| product(a, b) as u64),
        (_, true) => d.scalar(ty, [ty; 3], move |[a, b, c]| clamp(ty, product(a, b) + number(ty, c))),
        _ => d.scalar(ty, [ty; 3], move |[a, b, c]| (product(a, b) as u64).wrapping_add(c)),
    }
}

/// The low word of the quotient of two 32-bit integers. Vector units divide only in floating point, which is exact here.
#[inline(always)]
fn quotient(a: f64, b: f64) -> u32 {
    const SHIFTS_OUT_THE_FRACTION: f64 = (3_u64 << 51) as f64;
    ((a / b).trunc() + SHIFTS_OUT_THE_FRACTION).to_bits() as u32
}

#[test]
fn quotients_are_those_of_integers() {
    let edges = (0..32).flat_map(|bit| [-1, 0, 1, 3].map(|more| (1_u32 << bit).wrapping_add_signed(more)));
    let edges = edges.flat_map(|it| [it, it.wrapping_neg()]);
    for (a, b) in edges.clone().flat_map(|a| edges.clone().filter(|&b| b != 0).map(move |b| (a, b))) {
        assert_eq!(quotient(a.into(), b.into()), a / b);
        assert_eq!(quotient((a as i32).into(), (b as i32).into()), (a as i32).wrapping_div(b as i32) as u32);
    }
}

/// `div` and `rem`. Division by zero does not fault, and gives all ones.
pub fn div(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| match (d.name, ty) {
        ("div", Type::U32) => d.map2(|a: u32, b: u32| if b == 0 { !0 } else { quotient(a.into(), b.into()) }),
        ("div", Type::S32) => d.map2(|a: i32, b: i32| if b == 0 { !0 } else { quotient(a.into(), b.into()) }),
        ("div", _) => for_integer!(ty, T => d.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })),
        (_, Type::U32) => d.map2(|a: u32, b: u32| remainder(a, b, quotient(a.into(), b.into()))),
        (_, Type::S32) => {
            d.map2(|a: i32, b: i32| remainder(a as u32, b as u32, quotient(a.into(), b.into())))
        }
        _ => for_integer!(ty, T => d.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })),
    })
}

#[inline(always)]
fn remainder(a: u32, b: u32, quotient: u32) -> u32 {
    if b == 0 { !0 } else { a.wrapping_sub(quotient.wrapping_mul(b)) }
}

/// `abs` and `neg`.
pub fn sign(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| match (d.name, ty) {
        ("neg", _) => for_bits!(ty, T => d.map1(T::wrapping_neg)),
        (_, Type::S32) => d.map1(i32::wrapping_abs),
        (_, Type::S64) => d.map1(i64::wrapping_abs),
        _ => d.scalar(ty, [ty], move |[a]| number(ty, a).unsigned_abs() as u64),
    })
}

/// `min` and `max`.
pub fn extreme(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| {
        let floor = if d.has("relu") { 0 } else { i32::MIN };
        let is_least = d.name == "min";
        let pick = move |a: i32, b: i32| if is_least { a.min(b) } else { a.max(b) }.max(floor);
        match ty {
            Type::S16x2 | Type::U16x2 => pairs(d, ty, pick),
            Type::S32 if floor == 0 => d.map2(pick),
            _ if floor == 0 => wrong_type(ty),
            _ if d.name == "min" => for_integer!(ty, T => d.map2(T::min)),
            _ => for_integer!(ty, T => d.map2(T::max)),
        }
    })
}

pub fn sad(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    match ty {
        Type::U32 => d.map3(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        Type::S32 => d.map3(|a: i32, b: i32, c: u32| a.abs_diff(b).wrapping_add(c)),
        _ => d.scalar(ty, [ty; 3], move |[a, b, c]| {
            ((number(ty, a) - number(ty, b)).unsigned_abs() as u64).wrapping_add(c)
        }),
    }
}

/// `dp4a` and `dp2a`.
pub fn dot(d: &mut Decoder<'_, '_>) -> Decoded {
    let is_signed = d.ty()?.is_signed();
    let byte = Field::new(8, d.ty()?.is_signed());
    if d.name == "dp4a" {
        let first = Field::new(8, is_signed);
        return d.map3(move |a: u32, b: u32, c: i32| {
            let term = |bit: u32| first.at(a, bit).wrapping_mul(byte.at(b, bit));
            c.wrapping_add(term(0) + term(8) + term(16) + term(24))
        });
    }
    let half = Field::new(16, is_signed);
    let skipped = if d.mode(&["lo", "hi"])? == "hi" { 16 } else { 0 };
    d.map3(move |a: u32, b: u32, c: i32| {
        c.wrapping_add(half.at(a, 0) * byte.at(b, skipped) + half.at(a, 16) * byte.at(b, skipped + 8))
    })
}
