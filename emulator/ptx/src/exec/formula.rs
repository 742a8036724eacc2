//! Describes the common arithmetic instructions as formulas, which the software device compiles where code is hot.
//!
//! This is only for speed. An instruction that has no formula is interpreted, and a formula must give exactly the
//! interpreter's result.

use rewarp_simt::Operation::*;
use rewarp_simt::{Coordinate, Formula, Operation, Wide, Word};

use super::{Note, Used};
use crate::types::Type;

/// An operand that is the same for a whole launch, block or thread.
#[derive(Clone, Copy, Debug)]
pub enum Given {
    Coordinate(Coordinate),
    /// At this byte of the kernel's arguments.
    Argument(u32),
}

/// Adds the instruction to the formula, if it has one of the forms here.
pub fn describe(f: &mut Formula, opcode: &str, note: &Note) -> Option<()> {
    let (&[to], None, None) = (&note.writes[..], &note.guard, &note.unsupported) else { return None };
    let (name, modifiers) = opcode.split_once('.')?;
    let (modifiers, ty) = modifiers.rsplit_once('.').unwrap_or(("", modifiers));
    let ty = Type::named(ty)?;
    let zero = f.constant(0);
    let mut value = |used: &Used| match *used {
        Used::Register(it) => Some([f.row(it.row), if it.rows() > 1 { f.row(it.row + 1) } else { zero }]),
        Used::Constant(bits) => Some([bits as u32, (bits >> 32) as u32].map(|word| f.constant(word))),
        Used::Variable(_) | Used::Frame(_) => None,
    };
    let from: Vec<_> = note.reads.iter().map(&mut value).collect::<Option<_>>()?;
    let (bits, result) = match (note.given, name, ty) {
        (Some(Given::Coordinate(it)), "mov", Type::U32 | Type::S32 | Type::B32) => {
            (32, [f.coordinate(it), zero])
        }
        (Some(Given::Argument(byte)), "ld", _) => {
            (ty.bits(), [byte, byte.saturating_add(4)].map(|byte| f.argument(byte)))
        }
        (Some(_), ..) => return None,
        (_, "setp", _) => (1, [compare(f, modifiers, ty, from.try_into().ok()?)?, zero]),
        (_, _, Type::Pred) => (1, [logic(f, name, &from)?, zero]),
        (_, "mov", _) if modifiers.is_empty() && ty.bits() >= 32 => {
            (ty.bits(), <[_; 1]>::try_from(from).ok()?[0])
        }
        (_, "selp", _)
            if let [set, clear, [test, _]] = from[..]
                && ty.bits() >= 32 =>
        {
            let is_false = f.apply(Equal, test, zero);
            (ty.bits(), [0, 1].map(|half| f.select(is_false, clear[half], set[half])))
        }
        (_, "cvt", _) => convert(f, modifiers, ty, <[_; 1]>::try_from(from).ok()?[0])?,
        (_, _, Type::F32) => (32, [float(f, name, modifiers, &from)?, zero]),
        (_, _, Type::B32 | Type::U32 | Type::S32) if modifiers == "wide" => (64, widening(f, ty, &from)?),
        (_, _, Type::B32 | Type::U32 | Type::S32) => (32, [narrow(f, name, modifiers, ty, &from)?, zero]),
        (_, _, Type::B64 | Type::U64 | Type::S64) => (64, wide(f, name, modifiers, ty, &from)?),
        _ => return None,
    };
    if to.ty.bits() != bits || bits > 64 {
        return None;
    }
    (to.row..to.row + to.rows()).zip(result).for_each(|(row, word)| f.set(row, word));
    Some(())
}

fn compare(f: &mut Formula, relation: &str, ty: Type, [a, b]: [Wide; 2]) -> Option<Word> {
    let (test, a, b, negated) = match (relation, ty == Type::F32) {
        ("eq", _) => (Equal, a, b, false),
        ("ne", false) | ("neu", true) => (Equal, a, b, true),
        ("lt", _) => (LessFloat, a, b, false),
        ("gt", _) => (LessFloat, b, a, false),
        ("ge", false) | ("geu", true) => (LessFloat, a, b, true),
        ("le", false) | ("leu", true) => (LessFloat, b, a, true),
        ("le" | "gtu", true) => (AtMostFloat, a, b, relation == "gtu"),
        ("ge" | "ltu", true) => (AtMostFloat, b, a, relation == "ltu"),
        _ => return None,
    };
    let holds = match (ty, test) {
        (Type::F32, Equal) => f.apply(EqualFloat, a[0], b[0]),
        (Type::F32, _) => f.apply(test, a[0], b[0]),
        (Type::B32 | Type::U32 | Type::S32, Equal) => f.apply(Equal, a[0], b[0]),
        (Type::U32 | Type::S32, _) => f.above(b[0], a[0], ty.is_signed()),
        (Type::B64 | Type::U64 | Type::S64, Equal) => f.equal_wide(a, b),
        (Type::U64 | Type::S64, _) => f.above_wide(b, a, ty.is_signed()),
        _ => return None,
    };
    // `holds` is all ones or 0. Adding 1 negates it, and masking keeps it, as a predicate of 1 or 0.
    Some(f.apply_constant(if negated { Add } else { And }, holds, 1))
}

fn logic(f: &mut Formula, name: &str, from: &[Wide]) -> Option<Word> {
    let are_false: Vec<_> = from.iter().map(|it| f.apply_constant(Equal, it[0], 0)).collect();
    let (mask, is_falsity) = match (name, &are_false[..]) {
        ("mov", &[a]) => (a, true),
        ("not", &[a]) => (a, false),
        ("and", &[a, b]) => (f.apply(Or, a, b), true),
        ("or", &[a, b]) => (f.apply(And, a, b), true),
        ("xor", &[a, b]) => (f.apply(Xor, a, b), false),
        _ => return None,
    };
    Some(f.apply_constant(if is_falsity { Add } else { And }, mask, 1))
}

/// The formula of a `cvt`, with the bits of its result.
fn convert(f: &mut Formula, to: &str, from: Type, [low, _]: Wide) -> Option<(u32, Wide)> {
    Some(match (to, from) {
        ("u32" | "s32", Type::U64 | Type::S64) => (32, [low; 2]),
        ("u64" | "s64", Type::U32) => (64, [low, f.constant(0)]),
        ("u64" | "s64", Type::S32) => (64, [low, f.apply_constant(ShiftRightSigned, low, 31)]),
        ("rn.f32", Type::S32) => (32, [f.float_from_signed(low); 2]),
        _ => return None,
    })
}

fn float(f: &mut Formula, name: &str, modifiers: &str, from: &[Wide]) -> Option<Word> {
    let result = match (name, modifiers, from) {
        ("neg", "", &[[a, _]]) => return Some(f.apply_constant(Xor, a, 1 << 31)),
        ("abs", "", &[[a, _]]) => return Some(f.apply_constant(And, a, u32::MAX >> 1)),
        ("add", "" | "rn", &[[a, _], [b, _]]) => f.apply(AddFloat, a, b),
        ("sub", "" | "rn", &[[a, _], [b, _]]) => f.apply(SubtractFloat, a, b),
        ("mul", "" | "rn", &[[a, _], [b, _]]) => f.apply(MultiplyFloat, a, b),
        ("div", "rn" | "full", &[[a, _], [b, _]]) => f.apply(DivideFloat, a, b),
        ("fma", "rn", &[[a, _], [b, _], [c, _]]) => f.multiply_add_floats(a, b, c),
        ("sqrt", "rn" | "approx", &[[a, _]]) => f.square_root(a),
        _ => return None,
    };
    let is_nan = f.apply(Unordered, result, result);
    let nan = f.constant(super::float::single(f32::NAN).to_bits());
    Some(f.select(is_nan, nan, result))
}

fn bitwise(name: &str) -> Option<Operation> {
    [("and", And), ("or", Or), ("xor", Xor)].into_iter().find(|it| it.0 == name).map(|it| it.1)
}

fn narrow(f: &mut Formula, name: &str, modifiers: &str, ty: Type, from: &[Wide]) -> Option<Word> {
    let by_sign = |signed, unsigned| if ty.is_signed() { signed } else { unsigned };
    let (operation, a, b) = match (name, modifiers, from) {
        ("not", "", &[[a, _]]) => (Xor, a, f.constant(u32::MAX)),
        ("neg", "", &[[a, _]]) => (Subtract, f.constant(0), a),
        ("add", "", &[[a, _], [b, _]]) => (Add, a, b),
        ("sub", "", &[[a, _], [b, _]]) => (Subtract, a, b),
        ("mul", "lo", &[[a, _], [b, _]]) => (Multiply, a, b),
        ("mul", "hi", &[[a, _], [b, _]]) => return Some(f.multiply_high(a, b, ty.is_signed())),
        ("mad", "lo", &[[a, _], [b, _], [c, _]]) => (Add, f.apply(Multiply, a, b), c),
        ("shl", "", &[[a, _], [b, _]]) => (ShiftLeft, a, b),
        ("shr", "", &[[a, _], [b, _]]) => (by_sign(ShiftRightSigned, ShiftRight), a, b),
        ("min", "", &[[a, _], [b, _]]) => (by_sign(LeastSigned, Least), a, b),
        ("max", "", &[[a, _], [b, _]]) => (by_sign(MostSigned, Most), a, b),
        (_, "", &[[a, _], [b, _]]) => (bitwise(name)?, a, b),
        _ => return None,
    };
    Some(f.apply(operation, a, b))
}

/// `mul.wide` and `mad.wide`.
fn widening(f: &mut Formula, ty: Type, from: &[Wide]) -> Option<Wide> {
    let (&[[a, _], [b, _]], rest) = from.split_first_chunk()?;
    let product = [f.apply(Multiply, a, b), f.multiply_high(a, b, ty.is_signed())];
    Some(rest.first().map_or(product, |&c| f.add_wide(product, c)))
}

fn wide(f: &mut Formula, name: &str, modifiers: &str, ty: Type, from: &[Wide]) -> Option<Wide> {
    Some(match (name, modifiers, from) {
        ("cvta", "to.global" | "global", &[a]) => a,
        ("not", "", &[a]) => a.map(|half| f.apply_constant(Xor, half, u32::MAX)),
        ("add", "", &[a, b]) => f.add_wide(a, b),
        ("sub", "", &[a, b]) => {
            let [low, high] = [0, 1].map(|half| f.apply(Subtract, a[half], b[half]));
            let borrows = f.above(b[0], a[0], false);
            [low, f.apply(Add, high, borrows)]
        }
        ("mul", "lo", &[a, b]) => {
            let crossed = [f.apply(Multiply, a[0], b[1]), f.apply(Multiply, a[1], b[0])];
            let crossed = f.apply(Add, crossed[0], crossed[1]);
            let high = f.multiply_high(a[0], b[0], false);
            [f.apply(Multiply, a[0], b[0]), f.apply(Add, high, crossed)]
        }
        ("shl", "", &[a, [count, _]]) => f.shift_left_wide(a, count),
        ("shr", "", &[a, [count, _]]) if !ty.is_signed() => f.shift_right_wide(a, count),
        (_, "", &[a, b]) if let Some(operation) = bitwise(name) => {
            [0, 1].map(|half| f.apply(operation, a[half], b[half]))
        }
        _ => return None,
    })
}
