//! Integer arithmetic.

use super::decoder::wrong_type;
use super::lanewise::{Halves, Value, scalar_pair};
use super::{Decoded, Decoder, float};
use crate::load::Register;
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

pub fn clamp(ty: Type, value: i128) -> u64 {
    let bits = ty.bits().min(64) - u32::from(ty.is_signed());
    value.clamp(if ty.is_signed() { -1 << bits } else { 0 }, (1 << bits) - 1) as u64
}

/// Sends an opcode that also exists for floating-point types to the right side.
fn integer_type(d: &mut Decoder<'_, '_>, integer: fn(&mut Decoder<'_, '_>, Type) -> Decoded) -> Decoded {
    let ty = d.ty()?;
    if ty.is_float() { float::arithmetic(d, ty) } else { integer(d, ty) }
}

/// Applies `f` to both halves of `.s16x2` or `.u16x2`.
fn pairs(
    d: &mut Decoder<'_, '_>,
    ty: Type,
    f: impl Fn(i128, i128) -> i128 + Send + Sync + 'static,
) -> Decoded {
    let element = if ty.is_signed() { Type::S16 } else { Type::U16 };
    d.scalar(ty, [ty; 2], move |[a, b]| {
        let half = |shift: u32| {
            (f(number(element, a >> shift), number(element, b >> shift)) as u64 & 0xffff) << shift
        };
        half(0) | half(16)
    })
}

pub fn add(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| {
        let sign = if d.name.starts_with("sub") { -1 } else { 1 };
        if d.name.ends_with('c') || d.modifiers.contains(&"cc") {
            let (out, [a, b]) = d.operands(ty, [ty; 2])?;
            // As on hardware, a subtraction adds the complement, and so sets the flag when it does not borrow.
            let (carry_in, carry_out) = carries(d, sign < 0)?;
            return Ok(scalar_pair([out, carry_out], [a, b, carry_in], move |[a, b, carry]| {
                let sum = number(unsigned(ty), a)
                    + number(unsigned(ty), if sign < 0 { !b } else { b })
                    + i128::from(carry);
                [sum as u64, u64::from(sum >> ty.bits().min(64) != 0)]
            }));
        }
        match ty {
            Type::S16x2 | Type::U16x2 => pairs(d, ty, move |a, b| a + sign * b),
            Type::S32 if d.has("sat") => {
                d.scalar(ty, [ty; 2], move |[a, b]| clamp(ty, number(ty, a) + sign * number(ty, b)))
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

fn unsigned(ty: Type) -> Type {
    match ty.bits() {
        16 => Type::U16,
        32 => Type::U32,
        _ => Type::U64,
    }
}

fn carries(d: &mut Decoder<'_, '_>, default: bool) -> Decoded<(super::lanewise::Source, Register)> {
    let carry_in = if d.name.ends_with('c') {
        d.reads(Register::CARRY, Type::Pred)?
    } else {
        d.constant(default.into())
    };
    Ok((carry_in, if d.has("cc") { d.writes(Register::CARRY, Type::Pred)? } else { Register::SINK }))
}

/// The low or the high half of a product, or with `shift` 0 and a narrow type all of it.
fn product(ty: Type, a: u64, b: u64, shift: u32) -> u64 {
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
            let (out, [a, b, c]) = d.operands(ty, [ty; 3])?;
            let (carry_in, carry_out) = carries(d, false)?;
            return Ok(scalar_pair([out, carry_out], [a, b, c, carry_in], move |[a, b, c, carry]| {
                let sum = number(unsigned(ty), product(ty, a, b, shift))
                    + number(unsigned(ty), c)
                    + i128::from(carry);
                [sum as u64, u64::from(sum >> ty.bits().min(64) != 0)]
            }));
        }
        match (mode, ty) {
            ("lo", _) => for_bits!(ty, T => d.map3(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))),
            ("wide", Type::S32) => {
                d.map3(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c))
            }
            ("wide", Type::U32) => {
                d.map3(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c))
            }
            ("hi", Type::S32) if d.has("sat") => d.scalar(ty, [ty; 3], move |[a, b, c]| {
                clamp(ty, number(ty, product(ty, a, b, 32)) + number(ty, c))
            }),
            _ => d.scalar(ty, [ty; 3], move |[a, b, c]| product(ty, a, b, shift).wrapping_add(c)),
        }
    })
}

/// `mul24` and `mad24`.
pub fn mul24(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let shift = if d.mode(&["lo", "hi"])? == "hi" { 16 } else { 0 };
    let product = move |a: u64, b: u64| {
        number(ty, ((number(ty, a << 8) >> 8).wrapping_mul(number(ty, b << 8) >> 8) >> shift) as u64)
    };
    match (d.name, d.has("sat")) {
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
    integer_type(d, |d, ty| match d.name {
        "div" if ty == Type::U32 => {
            d.map2(|a: u32, b: u32| if b == 0 { !0 } else { quotient(a.into(), b.into()) })
        }
        "div" if ty == Type::S32 => {
            d.map2(|a: i32, b: i32| if b == 0 { !0 } else { quotient(a.into(), b.into()) })
        }
        "rem" if ty == Type::U32 => {
            d.map2(
                |a: u32, b: u32| {
                    if b == 0 { !0 } else { a.wrapping_sub(quotient(a.into(), b.into()).wrapping_mul(b)) }
                },
            )
        }
        "rem" if ty == Type::S32 => d.map2(|a: i32, b: i32| {
            if b == 0 { !0 } else { a.wrapping_sub((quotient(a.into(), b.into()) as i32).wrapping_mul(b)) }
        }),
        "div" => for_integer!(ty, T => d.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })),
        _ => for_integer!(ty, T => d.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })),
    })
}

/// `abs` and `neg`.
pub fn sign(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| match (d.name, ty) {
        ("neg", _) => for_bits!(ty, T => d.map1(T::wrapping_neg)),
        (_, Type::S32) => d.map1(i32::wrapping_abs),
        _ => d.scalar(ty, [ty], move |[a]| number(ty, a).unsigned_abs() as u64),
    })
}

/// `min` and `max`.
pub fn extreme(d: &mut Decoder<'_, '_>) -> Decoded {
    integer_type(d, |d, ty| {
        let floor = if d.has("relu") { 0 } else { i128::MIN };
        let pick = if d.name == "min" { i128::min } else { i128::max };
        match ty {
            Type::S16x2 | Type::U16x2 => pairs(d, ty, move |a, b| pick(a, b).max(floor)),
            _ if floor == 0 => {
                d.scalar(ty, [ty; 2], move |[a, b]| pick(number(ty, a), number(ty, b)).max(0) as u64)
            }
            _ if d.name == "min" => for_integer!(ty, T => d.map2(T::min)),
            _ => for_integer!(ty, T => d.map2(T::max)),
        }
    })
}

pub fn sad(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    d.scalar(ty, [ty; 3], move |[a, b, c]| {
        ((number(ty, a) - number(ty, b)).unsigned_abs() as u64).wrapping_add(c)
    })
}

/// `dp4a` and `dp2a`.
pub fn dot(d: &mut Decoder<'_, '_>) -> Decoded {
    let signed_a = d.ty()?.is_signed();
    let signed_b = d.ty()?.is_signed();
    let (count, skip) =
        if d.name == "dp4a" { (4, 0) } else { (2, if d.mode(&["lo", "hi"])? == "hi" { 16 } else { 0 }) };
    let a_type =
        [[Type::U16, Type::S16], [Type::U8, Type::S8]][usize::from(count == 4)][usize::from(signed_a)];
    let b_type = if signed_b { Type::S8 } else { Type::U8 };
    d.scalar(Type::B32, [Type::B32; 3], move |[a, b, c]| {
        let term = |index: u32| {
            number(a_type, a >> (index * a_type.bits())) * number(b_type, b >> (skip + 8 * index))
        };
        c.wrapping_add((0..count).map(term).sum::<i128>() as u64)
    })
}
