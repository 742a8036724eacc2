//! Tells the checks what an instruction does with floating-point numbers, so that they can follow NaNs and
//! infinities.

use rewarp_simt::{Float, Input, Meaning, Pairs, Role};

use super::opcode;
use crate::program::PtxProgram;
use crate::types::Type;

/// The NaN that the toolkit's conversions put in the place of any other, as `f32` and as `f64`.
const CANONICAL_NANS: [Input; 2] = [Input::Constant(0x7fff_ffff), Input::Constant(0x7fff_ffff_e000_0000)];

/// Marks the instructions of the toolkit's functions that convert 8-bit numbers, where they have their names.
pub fn mark_conversions(module: &PtxProgram, instructions: &mut [Meaning]) {
    let converts = |name: &str| name.contains("__nv_cvt_") && name.contains("fp8");
    let inlined: Vec<_> = module.lines.inlined.iter().map(|it| converts(&it.name)).collect();
    for function in &module.code.functions {
        let is_converter = converts(&function.name);
        let code = function.code.start as usize..function.code.end as usize;
        for (meaning, point) in instructions[code.clone()].iter_mut().zip(&module.lines.points[code]) {
            meaning.converts = is_converter || point.1.is_some_and(|it| inlined[it]);
            meaning.keeps_numbers |= meaning.converts && meaning.role == Role::Move;
            meaning.narrows =
                meaning.converts && meaning.floats.is_some_and(|(from, to)| (from.bits, to.bits) == (32, 64));
            meaning.replaces_nan = meaning.converts
                && matches!(meaning.role, Role::Move | Role::Select)
                && meaning.inputs.iter().any(|input| CANONICAL_NANS.contains(input));
        }
    }
}

/// Marks as arithmetic each choice of a constant infinity that depends on whether a float is 0, as in a logarithm.
/// Other constant infinities are masks and starting values, which are common and would be slow to follow.
pub fn mark_poles(module: &PtxProgram, instructions: &mut [Meaning]) {
    const INFINITIES: [u64; 4] = [0x7f80_0000, 0xff80_0000, 0x7ff0 << 48, 0xfff0 << 48];
    let is_infinite = |input: &Input| matches!(input, Input::Constant(bits) if INFINITIES.contains(bits));
    for index in 0..instructions.len() {
        if !instructions[index].inputs.iter().any(is_infinite) {
            continue;
        }
        let Some(test) = deciding_test(module, instructions, index) else { continue };
        let is_equality = matches!(
            opcode(module, &module.notes[test])[..],
            ["setp", "eq" | "equ" | "ne" | "neu", .., "f32" | "f64"]
        );
        let chosen = opcode(module, &module.notes[index]).last().and_then(|word| format(Type::named(word)?));
        if is_equality && instructions[test].inputs.contains(&Input::Constant(0)) {
            instructions[index].floats = chosen.map(|(format, _)| (format, format));
        }
    }
}

/// The instruction whose predicate decides whether a constant is chosen. Unoptimised code branches to a `mov` of it.
fn deciding_test(module: &PtxProgram, instructions: &[Meaning], index: usize) -> Option<usize> {
    const MOST_BETWEEN: usize = 32;
    let name = |at: usize| opcode(module, &module.notes[at])[0];
    let earlier = index.saturating_sub(MOST_BETWEEN)..index;
    match (name(index), instructions[index].inputs.get(2)) {
        ("selp", Some(&Input::Register(predicate, _))) => {
            earlier.rev().find(|&at| instructions[at].results.iter().any(|&(row, _)| row == predicate))
        }
        ("mov", _) if name(index.checked_sub(1)?) == "bra" => earlier.rev().find(|&at| name(at) == "setp"),
        _ => None,
    }
}

/// The format of a type's numbers, and whether it has two.
fn format(ty: Type) -> Option<(Float, bool)> {
    let (bits, fraction) = match ty {
        Type::E4M3x2 => (8, 3),
        Type::E5M2x2 => (8, 2),
        Type::F16 | Type::F16x2 => (16, 10),
        Type::BF16 | Type::BF16x2 => (16, 7),
        Type::F32 | Type::TF32 => (32, 23),
        Type::F64 => (64, 52),
        _ => return None,
    };
    Some((Float { bits, fraction }, ty.bits() > bits))
}

/// Fills in what an instruction does with numbers. `words` are its name and its modifiers, and `types` the types among
/// them.
pub fn describe(meaning: &mut Meaning, words: &[&str], types: &[Type]) {
    let has = |word: &str| words[1..].contains(&word);
    let result = types.first().and_then(|&ty| format(ty));
    let result_format = result.map(|(format, _)| format);
    meaning.copies = words[0] == "cp";
    match words[0] {
        "mma" => meaning.product = result_format,
        "wmma" | "wgmma" if has("mma") || has("mma_async") => meaning.product = result_format,
        "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => meaning.carries = true,
        "atom" | "red" | "cp" if has("add") => {
            meaning.sum = result_format;
            meaning.pairs.result = result.is_some_and(|(_, is_pair)| is_pair);
        }
        "cp" => {}
        // These take pairs apart, and put them together.
        "and" | "or" | "mov" | "prmt" => meaning.keeps_numbers = true,
        "set" | "setp" | "testp" | "slct" => {}
        _ => {
            if meaning.role == Role::Compute
                && let Some((to, result)) = result
                && let Some((from, inputs)) = types.last().and_then(|&ty| format(ty))
            {
                meaning.floats = Some((from, to));
                meaning.pairs = Pairs { inputs, result, are_crossed: false };
            }
        }
    }
}
