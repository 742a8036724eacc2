//! The formulas of the common floating-point instructions.

use rewarp_simt::Operation::*;
use rewarp_simt::{Formula, Operation, Wide, Word};

use super::{Form, pack};
use crate::types::Type;

const SIGN: u32 = 1 << 31;
/// The one NaN that a result of 32 bits or of 16 may be.
const NAN: u32 = 0x7fff_ffff;
const NARROW_NAN: u32 = 0x7fff;

/// The low words of operands whose NaNs are all alike to their instruction.
fn numbers(f: &Formula, from: &[Wide]) -> Vec<Word> {
    from.iter().map(|value| f.with_any_nan(value[0])).collect()
}

/// The mask of the lanes in which a `setp` holds.
pub(super) fn compare(
    f: &mut Formula,
    Form { modifiers, ty, .. }: Form<'_>,
    a: Wide,
    b: Wide,
) -> Option<Word> {
    let (Type::F32, &[a, b]) = (ty, &numbers(f, &[a, b])[..]) else { return None };
    // The second relation of each pair is the opposite of the first.
    let (test, a, b) = match modifiers {
        "eq" | "neu" => (EqualFloat, a, b),
        "lt" | "geu" => (LessFloat, a, b),
        "gt" | "leu" => (LessFloat, b, a),
        "le" | "gtu" => (AtMostFloat, a, b),
        "ge" | "ltu" => (AtMostFloat, b, a),
        "nan" | "num" => (Unordered, a, b),
        _ => return None,
    };
    let holds = f.apply(test, a, b);
    Some(if modifiers.ends_with('u') || modifiers == "num" { f.not(holds) } else { holds })
}

fn basic(name: &str, modifiers: &str) -> Option<Operation> {
    match (name, modifiers) {
        ("add", "" | "rn") => Some(AddFloat),
        ("sub", "" | "rn") => Some(SubtractFloat),
        ("mul", "" | "rn") => Some(MultiplyFloat),
        ("div", "rn" | "full") => Some(DivideFloat),
        _ => None,
    }
}

pub(super) fn single(f: &mut Formula, Form { name, modifiers, .. }: Form<'_>, from: &[Wide]) -> Option<Word> {
    match (name, modifiers, from) {
        ("neg", "", &[[a, _]]) => return Some(f.apply_constant(Xor, a, SIGN)),
        ("abs", "", &[[a, _]]) => return Some(f.apply_constant(And, a, !SIGN)),
        _ => {}
    }
    let flushes = modifiers.ends_with("ftz");
    let modifiers = modifiers.trim_end_matches("ftz").trim_end_matches('.');
    let flushed = |f: &mut Formula, word: Word| if flushes { f.flush(word) } else { word };
    let from: Vec<_> = numbers(f, from).into_iter().map(|word| flushed(f, word)).collect();
    let result = match (name, modifiers, &from[..]) {
        ("fma", "rn", &[a, b, c]) => f.multiply_add_floats(a, b, c),
        ("sqrt", "rn" | "approx", &[a]) => f.square_root(a),
        ("rcp", "rn" | "approx", &[a]) => {
            let one = f.constant(1_f32.to_bits());
            f.apply(DivideFloat, one, a)
        }
        ("min" | "max", "", &[a, b]) => f.extreme(a, b, name == "min"),
        (_, _, &[a, b]) => f.apply(basic(name, modifiers)?, a, b),
        _ => return None,
    };
    let result = flushed(f, result);
    Some(f.with_nan(result, NAN))
}

pub(super) fn double(f: &mut Formula, Form { name, modifiers, .. }: Form<'_>, from: &[Wide]) -> Option<Wide> {
    match (name, modifiers, from) {
        ("neg", "", &[[low, high]]) => Some([low, f.apply_constant(Xor, high, SIGN)]),
        ("abs", "", &[[low, high]]) => Some([low, f.apply_constant(And, high, !SIGN)]),
        ("fma", "rn", &[a, b, c]) => Some(f.multiply_add_doubles([a, b, c])),
        (_, _, &[a, b]) => f.apply_to_doubles(basic(name, modifiers)?, a, b),
        _ => None,
    }
}

/// A `cvt` to or from `f32`, whose result is one word.
pub(super) fn convert(f: &mut Formula, Form { modifiers, ty, .. }: Form<'_>, from: &[Wide]) -> Option<Word> {
    let (mode, to) = modifiers.rsplit_once('.').unwrap_or(("", modifiers));
    let to = Type::named(to)?;
    let direction = ["rni", "rmi", "rpi", "rzi"].iter().position(|it| *it == mode).map(|it| it as u8);
    let from = if ty == Type::F32 { numbers(f, from) } else { from.iter().map(|value| value[0]).collect() };
    let result = match (mode, to, ty, &from[..]) {
        ("rn", Type::F32, Type::S32 | Type::U32, &[a]) => {
            return Some(f.float_from_integer(a, ty.is_signed()));
        }
        ("rzi", Type::S32, Type::F32, &[a]) => return Some(f.truncate(a)),
        (_, Type::S32, Type::F32, &[a]) => {
            let whole = f.round(a, direction?);
            return Some(f.truncate(whole));
        }
        ("sat", Type::F32, Type::F32, &[a]) => return Some(saturate(f, a)),
        ("rn", Type::F16 | Type::BF16, Type::F32, &[a]) => return Some(narrow(f, a, to == Type::F16)),
        ("rn", Type::F16x2 | Type::BF16x2, Type::F32, &[high, low]) => {
            let halves = [low, high].map(|a| [narrow(f, a, to == Type::F16x2); 2]);
            return pack(f, &halves, 16).pop();
        }
        (_, Type::F32, Type::F32, &[a]) => f.round(a, direction?),
        ("", Type::F32, Type::F16, &[a]) => f.float_from_half(a),
        ("", Type::F32, Type::BF16, &[a]) => f.apply_constant(ShiftLeft, a, 16),
        _ => return None,
    };
    Some(f.with_nan(result, NAN))
}

/// Limits a number to 0..=1. A NaN gives 0.
fn saturate(f: &mut Formula, a: Word) -> Word {
    let [zero, one] = [0.0, 1.0].map(|limit: f32| f.constant(limit.to_bits()));
    let is_too_large = f.apply(LessFloat, one, a);
    let limited = f.select(is_too_large, one, a);
    let is_positive = f.apply(LessFloat, zero, a);
    f.apply(And, limited, is_positive)
}

/// Rounds to the nearest `f16`, or else `bf16`.
fn narrow(f: &mut Formula, a: Word, is_half: bool) -> Word {
    let rounded = if is_half {
        f.half_from_float(a)
    } else {
        // Just under half of the last place is added, and all of it if that place is odd.
        let kept = f.apply_constant(ShiftRight, a, 16);
        let is_odd = f.apply_constant(And, kept, 1);
        let half = f.apply_constant(Add, is_odd, 0x7fff);
        let sum = f.apply(Add, a, half);
        f.apply_constant(ShiftRight, sum, 16)
    };
    let is_nan = f.apply(Unordered, a, a);
    let nan = f.constant(NARROW_NAN);
    f.select(is_nan, nan, rounded)
}
