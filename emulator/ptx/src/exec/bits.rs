//! The instructions for logic, shifts and bit fields, such as `and`, `shl`, `bfe` and `prmt`.

use super::integer::{for_bits, for_integer, number};
use super::lanewise::Halves;
use super::{Decoded, Decoder};
use crate::syntax::{Number, Operand};
use crate::types::Type;
use crate::types::Type::{B32, B64};

/// `and`, `or`, `xor`, `not` and `cnot`.
pub fn logic(d: &mut Decoder<'_, '_>) -> Decoded {
    match (d.name, d.ty()?) {
        ("and", Type::Pred) => d.map2(|a: bool, b: bool| a & b),
        ("or", Type::Pred) => d.map2(|a: bool, b: bool| a | b),
        ("xor", Type::Pred) => d.map2(|a: bool, b: bool| a ^ b),
        ("not", Type::Pred) => d.map1(|a: bool| !a),
        ("and", ty) => for_bits!(ty, T => d.map2(|a: T, b: T| a & b)),
        ("or", ty) => for_bits!(ty, T => d.map2(|a: T, b: T| a | b)),
        ("xor", ty) => for_bits!(ty, T => d.map2(|a: T, b: T| a ^ b)),
        ("not", ty) => for_bits!(ty, T => d.map1(|a: T| !a)),
        (_, ty) => for_bits!(ty, T => d.map1(|a: T| T::from(a == 0))),
    }
}

pub fn lop3(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["b32"])?;
    d.map4(|a, b, c, table| {
        let choose = |test: u32, set: u32, clear: u32| clear ^ (test & (set ^ clear));
        let entry = |index: u32| ((table << (31 - index)) as i32 >> 31) as u32;
        let by_c = |index: u32| choose(c, entry(index + 1), entry(index));
        choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)))
    })
}

pub fn shl(d: &mut Decoder<'_, '_>) -> Decoded {
    match (d.ty()?, d.operand(2)?) {
        (B64, &Operand::Number(Number::Integer(count @ 1..32))) => {
            let count = count as u32;
            d.map2(move |a: Halves, _: u32| Halves(a.0 << count, a.1 << count | a.0 >> (32 - count)))
        }
        (ty, _) => for_bits!(ty, T => d.map2(T::unbounded_shl)),
    }
}

pub fn shr(d: &mut Decoder<'_, '_>) -> Decoded {
    match (d.ty()?, d.operand(2)?) {
        (B64 | Type::U64, &Operand::Number(Number::Integer(count @ 1..32))) => {
            let count = count as u32;
            d.map2(move |a: Halves, _: u32| Halves(a.0 >> count | a.1 << (32 - count), a.1 >> count))
        }
        (ty, _) => for_integer!(ty, T => d.map2(T::unbounded_shr)),
    }
}

pub fn shf(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["b32"])?;
    let left = d.mode(&["l", "r"])? == "l";
    let clamp = d.mode(&["clamp", "wrap"])? == "clamp";
    d.map3(move |low: u32, high: u32, count: u32| {
        let count = if clamp { count.min(32) } else { count % 32 };
        let right = if left { 32 - count } else { count };
        low.unbounded_shr(right) | high.unbounded_shl(32 - right)
    })
}

/// `popc`, `clz` and `brev`.
pub fn count(d: &mut Decoder<'_, '_>) -> Decoded {
    match (d.name, d.mode(&["b32", "b64"])?) {
        ("popc", "b32") => d.map1(u32::count_ones),
        ("popc", _) => d.map1(u64::count_ones),
        ("clz", "b32") => d.map1(u32::leading_zeros),
        ("clz", _) => d.map1(u64::leading_zeros),
        (_, "b32") => d.map1(u32::reverse_bits),
        _ => d.map1(u64::reverse_bits),
    }
}

pub fn bfind(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let shift_amount = d.has("shiftamt");
    if ty.bits() == 32 {
        let signs = if ty.is_signed() { u32::MAX } else { 0 };
        return d.map1(move |a: u32| match (a ^ (a as i32 >> 31) as u32 & signs).leading_zeros() {
            32 => u32::MAX,
            zeros if shift_amount => zeros,
            zeros => 31 - zeros,
        });
    }
    d.scalar(B32, [ty], move |[a]| {
        let value = number(ty, a);
        let magnitude = if value < 0 { !value } else { value };
        let found = match magnitude.checked_ilog2() {
            None => u32::MAX,
            Some(bit) if shift_amount => ty.bits() - 1 - bit,
            Some(bit) => bit,
        };
        found.into()
    })
}

pub fn fns(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["b32"])?;
    d.scalar(B32, [B32; 3], |[mask, base, offset]| {
        let base = base as u32 % 32;
        let offset = offset as i32;
        let is_set = |bit: &u32| mask >> bit & 1 != 0;
        let skip = (offset.unsigned_abs() as usize).saturating_sub(1);
        let found = match offset {
            0 => Some(base).filter(is_set),
            1.. => (base..32).filter(is_set).nth(skip),
            _ => (0..=base).rev().filter(is_set).nth(skip),
        };
        found.unwrap_or(u32::MAX).into()
    })
}

fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

pub fn bfe(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    if ty == Type::U32 {
        return d.map3(|a: u32, start: u32, length: u32| {
            a.unbounded_shr(start & 0xff) & !u32::MAX.unbounded_shl(length & 0xff)
        });
    }
    if ty == Type::S32 {
        return d.map3(|a: i32, start: u32, length: u32| {
            let unused = 32 - (length & 0xff).min(32);
            (a >> (start & 0xff).min(31)).unbounded_shl(unused) >> unused.min(31)
        });
    }
    d.scalar(ty, [ty, B32, B32], move |[a, start, length]| {
        let shifted = number(ty, a) >> (start & 0xff).min(64);
        let length = (length & 0xff).min(64);
        let negative = ty.is_signed() && length > 0 && shifted >> (length - 1) & 1 != 0;
        if negative { shifted as u64 | !ones(length) } else { shifted as u64 & ones(length) }
    })
}

pub fn bfi(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    if ty == B32 {
        return d.map4(|field, into, start, length| {
            let mask = (!u32::MAX.unbounded_shl(length & 0xff)).unbounded_shl(start & 0xff);
            into & !mask | field.unbounded_shl(start & 0xff) & mask
        });
    }
    d.scalar(ty, [ty, ty, B32, B32], |[field, into, start, length]| {
        let start = start as u32 & 0xff;
        let mask = ones(length & 0xff).unbounded_shl(start);
        into & !mask | field.unbounded_shl(start) & mask
    })
}

/// `bmsk` and `szext`.
pub fn mask(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let clamp = d.mode(&["clamp", "wrap"])? == "clamp";
    let limit = move |count: u32| if clamp { count.min(32) } else { count % 32 };
    let ones = move |count: u32| !u32::MAX.unbounded_shl(limit(count));
    match d.name {
        "bmsk" => d.map2(move |start: u32, length: u32| ones(length).unbounded_shl(limit(start))),
        _ if ty.is_signed() => d.map2(move |a: i32, length: u32| {
            let unused = 32 - limit(length);
            a.unbounded_shl(unused) >> unused.min(31)
        }),
        _ => d.map2(move |a: u32, length: u32| a & ones(length)),
    }
}

/// Each four bits of `selector` choose a byte of `a` and `b`, or its sign.
#[inline(always)]
fn permute(a: u32, b: u32, selector: u32) -> u32 {
    let byte = |index: u32| {
        let choice = selector >> (4 * index);
        let word = if choice & 4 == 0 { a } else { b };
        let at_top = (word << (24 - choice % 4 * 8)) as i32;
        let wants_sign = choice & 8 != 0;
        let chosen = at_top >> if wants_sign { 31 } else { 24 };
        (chosen as u32 & 0xff) << (8 * index)
    };
    byte(0) | byte(1) | byte(2) | byte(3)
}

pub fn prmt(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["b32"])?;
    let selectors: Option<[u32; 4]> = d.take(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    match selectors {
        Some(all) => d.map3(move |a: u32, b: u32, c: u32| permute(a, b, all[c as usize % 4])),
        None => d.map3(permute),
    }
}
