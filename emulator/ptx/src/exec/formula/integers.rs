//! The formulas of the common instructions on integers and bits.

use rewarp_simt::Operation::*;
use rewarp_simt::{Formula, Operation, TRUE, Wide, Word};

use super::{Form, Value};
use crate::types::Type;

pub(super) fn bitwise(name: &str) -> Option<Operation> {
    [("and", And), ("or", Or), ("xor", Xor)].into_iter().find(|it| it.0 == name).map(|it| it.1)
}

fn is_integer(ty: Type) -> bool {
    !ty.is_float() && !matches!(ty, Type::Pred | Type::U16x2 | Type::S16x2 | Type::B128)
}

/// The mask of the lanes in which a `setp` holds.
pub(super) fn compare(
    f: &mut Formula,
    Form { modifiers, ty, .. }: Form<'_>,
    a: Wide,
    b: Wide,
) -> Option<Word> {
    if !is_integer(ty) {
        return None;
    }
    let signed = ty.is_signed();
    let [a, b] = [a, b].map(|[low, high]| [f.extend(low, ty.bits(), signed), high]);
    let (a, b) = if matches!(modifiers, "lt" | "ge") { (b, a) } else { (a, b) };
    let holds = match (modifiers, ty.bits()) {
        ("eq" | "ne", 64) => f.equal_wide(a, b),
        ("eq" | "ne", _) => f.apply(Equal, a[0], b[0]),
        ("lt" | "ge" | "gt" | "le", 64) => f.above_wide(a, b, signed),
        ("lt" | "ge" | "gt" | "le", _) => f.above(a[0], b[0], signed),
        _ => return None,
    };
    Some(if matches!(modifiers, "ne" | "ge" | "le") { f.not(holds) } else { holds })
}

/// A `cvt` between integers that does not saturate.
pub(super) fn convert(f: &mut Formula, Form { modifiers, ty: from, .. }: Form<'_>, a: Wide) -> Option<Value> {
    let to = Type::named(modifiers).filter(|&to| is_integer(to) && is_integer(from))?;
    let low = f.extend(a[0], from.bits(), from.is_signed());
    let low = f.extend(low, to.bits(), to.is_signed());
    Some((to.bits(), if from.bits() == 64 { [low, a[1]] } else { f.widen(low, from.is_signed()) }))
}

pub(super) fn compute(f: &mut Formula, form: Form<'_>, from: &[Wide]) -> Option<Value> {
    let lows: Vec<_> = from.iter().map(|value| value[0]).collect();
    let word = match (form.ty.bits(), form.modifiers, &lows[..]) {
        _ if !is_integer(form.ty) => return None,
        (64, ..) => return Some((64, wide(f, form, from)?)),
        (32, "wide", &[a, b, ..]) => {
            let product = f.product(a, b, form.ty.is_signed());
            return Some((64, from.get(2).map_or(product, |&c| f.add_wide(product, c))));
        }
        (32, ..) => arithmetic(f, form, &lows).or_else(|| bits(f, form, &lows))?,
        (16, "wide", &[a, b]) => {
            let [a, b] = [a, b].map(|word| f.extend(word, 16, form.ty.is_signed()));
            f.apply(Multiply, a, b)
        }
        // The low bits of these results need only the low bits of the operands.
        (16, "" | "lo", _)
            if matches!(form.name, "add" | "sub" | "mul" | "mad" | "and" | "or" | "xor" | "shl") =>
        {
            let word = arithmetic(f, form, &lows)?;
            f.extend(word, 16, false)
        }
        _ => return None,
    };
    Some((32, [word; 2]))
}

fn arithmetic(f: &mut Formula, Form { name, modifiers, ty }: Form<'_>, from: &[Word]) -> Option<Word> {
    let by_sign = |signed, unsigned| if ty.is_signed() { signed } else { unsigned };
    let (operation, a, b) = match (name, modifiers, from) {
        ("not", "", &[a]) => (Xor, a, f.constant(TRUE)),
        ("neg", "", &[a]) => (Subtract, f.constant(0), a),
        ("abs", "", &[a]) if ty.is_signed() => {
            let signs = f.apply_constant(ShiftRightSigned, a, 31);
            (Subtract, f.apply(Xor, a, signs), signs)
        }
        ("add", "", &[a, b]) => (Add, a, b),
        ("sub", "", &[a, b]) => (Subtract, a, b),
        ("mul", "lo", &[a, b]) => (Multiply, a, b),
        ("mul", "hi", &[a, b]) => (by_sign(MultiplyHighSigned, MultiplyHigh), a, b),
        ("mad", "lo", &[a, b, c]) => (Add, f.apply(Multiply, a, b), c),
        ("dp4a", "u32" | "s32", &[a, b, c]) => {
            (Add, f.dot_of_bytes([(a, modifiers == "s32"), (b, ty.is_signed())]), c)
        }
        ("shl", "", &[a, b]) => (ShiftLeft, a, b),
        ("shr", "", &[a, b]) => (by_sign(ShiftRightSigned, ShiftRight), a, b),
        ("min", "", &[a, b]) => (by_sign(LeastSigned, Least), a, b),
        ("max", "", &[a, b]) => (by_sign(MostSigned, Most), a, b),
        (_, "", &[a, b]) => (bitwise(name)?, a, b),
        _ => return None,
    };
    Some(f.apply(operation, a, b))
}

/// The instructions on the bits of a word.
fn bits(f: &mut Formula, Form { name, modifiers, ty }: Form<'_>, from: &[Word]) -> Option<Word> {
    Some(match (name, modifiers, from) {
        ("bfe", "", &[a, start, length]) if ty == Type::U32 => {
            let [start, length] = [start, length].map(|word| f.extend(word, 8, false));
            let ones = f.constant(TRUE);
            let beyond = f.apply(ShiftLeft, ones, length);
            let field = f.not(beyond);
            let shifted = f.apply(ShiftRight, a, start);
            f.apply(And, shifted, field)
        }
        ("shf", "l.wrap" | "r.wrap", &[low, high, count]) => {
            let whole = f.constant(32);
            let count = f.extend(count, 5, false);
            let rest = f.apply(Subtract, whole, count);
            let [down, up] = if modifiers == "l.wrap" { [rest, count] } else { [count, rest] };
            let parts = [f.apply(ShiftRight, low, down), f.apply(ShiftLeft, high, up)];
            f.apply(Or, parts[0], parts[1])
        }
        ("lop3", "", &[a, b, c, table]) => look_up(f, &[a, b, c], f.as_constant(table)?),
        _ => return None,
    })
}

/// Each bit of the result is the bit of `table` whose index is those bits of `words`, the first word's on top.
fn look_up(f: &mut Formula, words: &[Word], table: u32) -> Word {
    let Some((&first, rest)) = words.split_first() else { return f.constant((table & 1).wrapping_neg()) };
    let clear = look_up(f, rest, table);
    let set = look_up(f, rest, table >> (1 << rest.len()));
    let difference = f.apply(Xor, set, clear);
    let change = f.apply(And, first, difference);
    f.apply(Xor, clear, change)
}

fn wide(f: &mut Formula, Form { name, modifiers, ty }: Form<'_>, from: &[Wide]) -> Option<Wide> {
    Some(match (name, modifiers, from) {
        ("cvta", "to.global" | "global", &[a]) => a,
        ("not", "", &[a]) => a.map(|half| f.not(half)),
        ("neg", "", &[a]) => {
            let zero = f.wide_constant(0);
            f.subtract_wide(zero, a)
        }
        ("add", "", &[a, b]) => f.add_wide(a, b),
        ("sub", "", &[a, b]) => f.subtract_wide(a, b),
        ("mul", "lo", &[a, b]) => f.multiply_wide(a, b),
        ("mul", "hi", &[a, b]) if !ty.is_signed() => f.multiply_wide_high(a, b),
        ("mad", "lo", &[a, b, c]) => {
            let product = f.multiply_wide(a, b);
            f.add_wide(product, c)
        }
        ("min" | "max", "", &[a, b]) => {
            let a_is_greater = f.above_wide(a, b, ty.is_signed());
            let (greater, lesser) = if name == "max" { (a, b) } else { (b, a) };
            [0, 1].map(|half| f.select(a_is_greater, greater[half], lesser[half]))
        }
        ("shl", "", &[a, [count, _]]) => f.shift_left_wide(a, count),
        ("shr", "", &[a, [count, _]]) => f.shift_right_wide(a, count, ty.is_signed()),
        (_, "", &[a, b]) => {
            let operation = bitwise(name)?;
            [0, 1].map(|half| f.apply(operation, a[half], b[half]))
        }
        _ => return None,
    })
}
