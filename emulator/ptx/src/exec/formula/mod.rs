//! Describes instructions as formulas, which the software device compiles where code is hot.
//!
//! This is only for speed. An instruction that has no formula is interpreted, and a formula must give exactly the
//! interpreter's result. All is worked out from an instruction's opcode and its [`Note`].

mod floats;
mod integers;
mod memory;
mod usage;

pub use memory::Access;
use rewarp_simt::Operation::*;
use rewarp_simt::{Coordinate, Flow, Formula, Wide, Word};
pub use usage::usage;
use usage::{is_arithmetic, rows_written};

use super::{Note, Used};
use crate::load::Register;
use crate::types::Type;

/// An operand that is the same for a whole launch, block or thread.
#[derive(Clone, Copy, Debug)]
pub enum Given {
    Coordinate(Coordinate),
    /// At this byte of the kernel's arguments.
    Argument(u32),
}

/// An opcode whose last modifier is a type.
#[derive(Clone, Copy)]
struct Form<'a> {
    name: &'a str,
    /// Those before the type, with their dots between them.
    modifiers: &'a str,
    ty: Type,
}

/// A result: how many bits it has, and its words.
type Value = (u32, Wide);

/// Adds the instruction to the formula, if it can.
pub fn describe(f: &mut Formula, opcode: &str, note: &Note) -> Option<()> {
    // An observer wants to know which lanes have executed.
    if note.unsupported.is_some() || note.guard.is_some() && f.is_observed() {
        return None;
    }
    if let Some(guard) = &note.guard {
        let predicate = f.row(note.guard_row()?);
        let is_true = f.nonzero(predicate);
        let lanes = if guard.1 { f.not(is_true) } else { is_true };
        f.narrow_to(lanes);
    }
    let name = opcode.split('.').next()?;
    match (note.flow, &note.access) {
        (Some(Flow::Jump(target)), _) => f.jump(target),
        (Some(Flow::Next), _) if f.is_observed() => return None,
        (Some(Flow::Next), _) => {}
        (Some(flow), _) => f.end(flow)?,
        (_, Some(access)) if name == "st" => access.store(f, note)?,
        (_, Some(access)) => access.load(f, note)?,
        _ if matches!(name, "shfl" | "vote") && f.has_all_lanes() => interpret(f, opcode, note)?,
        _ if is_arithmetic(name) => compute(f, opcode, note).or_else(|| interpret(f, opcode, note))?,
        _ => return None,
    }
    Some(())
}

fn register_value(f: &mut Formula, register: Register) -> Wide {
    [f.row(register.row), if register.rows() > 1 { f.row(register.row + 1) } else { f.constant(0) }]
}

/// The operands that are read, other than addresses.
fn sources(f: &mut Formula, note: &Note) -> Option<Vec<Wide>> {
    let mut variables = note.variable_values.iter();
    let value = |used: &Used| match *used {
        Used::Register(register) => Some(register_value(f, register)),
        Used::Constant(bits) => Some(f.wide_constant(bits)),
        Used::Variable(_) => Some(f.wide_constant(*variables.next()?)),
        Used::Frame(_) => None,
    };
    note.reads.iter().map(value).collect()
}

/// Leaves an instruction that only computes to the interpreter, without ending the region.
fn interpret(f: &mut Formula, opcode: &str, note: &Note) -> Option<()> {
    // One that reads nothing reads a special register, such as a clock.
    if note.reads.is_empty() {
        return None;
    }
    let mut results = Vec::new();
    for register in note.writes.iter().filter(|it| it.row != Register::SINK.row) {
        let rows = rows_written(opcode, note, *register);
        if rows.len() != register.rows() as usize {
            return None;
        }
        results.extend(rows);
    }
    let inputs = note.rows_read().map(|row| (row, f.row(row))).collect();
    f.interpret(inputs, results)
}

/// Describes an arithmetic instruction that has one of the forms in this folder.
fn compute(f: &mut Formula, opcode: &str, note: &Note) -> Option<()> {
    let (name, modifiers) = opcode.split_once('.')?;
    let (modifiers, ty) = modifiers.rsplit_once('.').unwrap_or(("", modifiers));
    let ty = Type::named(ty).filter(|ty| ty.bits() <= 64)?;
    let form = Form { name, modifiers, ty };
    let from = sources(f, note)?;
    let is_move = name == "mov" && modifiers.is_empty();
    if is_move && (from.len() > 1 || note.writes.len() > 1) {
        return repack(f, ty, &from, &note.writes);
    }
    let &[to] = &note.writes[..] else { return None };
    let zero = f.constant(0);
    let (bits, result) = match (note.given, name, &from[..]) {
        (Some(Given::Coordinate(it)), "mov", _) if ty.bits() == 32 => (32, [f.coordinate(it), zero]),
        (Some(_), ..) => return None,
        (_, "setp", &[a, b]) => {
            let holds = if ty.is_float() { floats::compare } else { integers::compare }(f, form, a, b)?;
            (1, [f.apply_constant(And, holds, 1), zero])
        }
        _ if ty == Type::Pred => (1, [logic(f, form, &from)?, zero]),
        (_, "mov", &[a]) if is_move && ty.bits() >= 16 => low_bits(f, ty, a),
        (_, "selp", &[set, clear, [test, _]]) => {
            let is_true = f.nonzero(test);
            let chosen = [0, 1].map(|half| f.select(is_true, set[half], clear[half]));
            low_bits(f, ty, chosen)
        }
        (_, "cvt", &[a]) if let Some(value) = integers::convert(f, form, a) => value,
        (_, "cvt", _) => (32, [floats::convert(f, form, &from)?, zero]),
        _ if ty == Type::F32 => (32, [floats::single(f, form, &from)?, zero]),
        _ if ty == Type::F64 => (64, floats::double(f, form, &from)?),
        _ => integers::compute(f, form, &from)?,
    };
    if to.rows() != bits.div_ceil(32) {
        return None;
    }
    (to.row..to.row + to.rows()).zip(result).for_each(|(row, word)| f.set(row, word));
    Some(())
}

fn low_bits(f: &mut Formula, ty: Type, [low, high]: Wide) -> Value {
    (ty.bits(), [f.extend(low, ty.bits(), false), high])
}

fn logic(f: &mut Formula, form: Form<'_>, from: &[Wide]) -> Option<Word> {
    let masks: Vec<_> = from.iter().map(|it| f.nonzero(it[0])).collect();
    let mask = match (form.name, form.modifiers, &masks[..]) {
        ("mov", "", &[a]) => a,
        ("not", "", &[a]) => f.not(a),
        (name, "", &[a, b]) => f.apply(integers::bitwise(name)?, a, b),
        _ => return None,
    };
    Some(f.apply_constant(And, mask, 1))
}

/// Lays values of so many bits end to end in words, as they would lie in memory.
fn pack(f: &mut Formula, values: &[Wide], bits: u32) -> Vec<Word> {
    if bits >= 32 {
        return values.iter().flat_map(|value| &value[..bits as usize / 32]).copied().collect();
    }
    let join = |fields: &[Wide]| {
        let mut word = f.constant(0);
        for (field, shift) in fields.iter().zip((0..).step_by(bits as usize)) {
            let field = f.extend(field[0], bits, false);
            let field = f.apply_constant(ShiftLeft, field, shift);
            word = f.apply(Or, word, field);
        }
        word
    };
    values.chunks(32 / bits as usize).map(join).collect()
}

/// The value with this index among those that [`pack`] has laid in `words`.
fn unpack(f: &mut Formula, words: &[Word], index: u32, bits: u32, signed: bool) -> Wide {
    let first = (index * bits / 32) as usize;
    if bits == 64 {
        return [words[first], words[first + 1]];
    }
    let field = f.apply_constant(ShiftRight, words[first], index * bits % 32);
    let field = f.extend(field, bits, signed);
    f.widen(field, signed)
}

/// A `mov` that joins or splits its operands.
fn repack(f: &mut Formula, ty: Type, from: &[Wide], to: &[Register]) -> Option<()> {
    let [input, output] = [from.len(), to.len()].map(|count| ty.bits().checked_div(count as u32));
    let (Some(input @ (8 | 16 | 32 | 64)), Some(output @ (8 | 16 | 32 | 64))) = (input, output) else {
        return None;
    };
    let words = pack(f, from, input);
    for (register, index) in to.iter().zip(0..) {
        let value = unpack(f, &words, index, output, false);
        (register.row..register.row + output.div_ceil(32))
            .zip(value)
            .for_each(|(row, word)| f.set(row, word));
    }
    Some(())
}
