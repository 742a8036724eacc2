//! Tells the checks where the numbers are, in instructions that choose halves of their operands or mix formats.
//!
//! Without this, a NaN in the upper half of a register would be missed.

use rewarp_simt::{Half, Input, Meaning, Pairs, Part, Role};

use super::{HALF, SINGLE, format};
use crate::decode::{Encoding, Sdwa};
use crate::exec::Placed;
use crate::table::{Form, Kernel, Type};

/// SDWA's selectors.
const HIGH_HALF: u8 = 5;
const WHOLE_WORD: u8 = 6;

fn half(is_high: bool) -> Part {
    Part { format: HALF, shift: if is_high { 16 } else { 0 }, is_pair: false }
}

/// Lets the checks follow what a function loads into halves of registers, as RDNA does with every narrow value.
///
/// A register has one tag. Optimised code that uses high halves may keep an unwritten value beside one that counts, so
/// there these loads are left out.
pub fn follow_loads(function: &mut [Meaning], is_optimised: bool) {
    let result_half = |it: &Meaning| it.halves.as_ref().map_or(Half::Both, |halves| halves.result);
    if is_optimised && function.iter().any(|it| result_half(it) == Half::High) {
        return;
    }
    for meaning in function {
        let is_load = meaning.halves.as_ref().is_some_and(|halves| halves.inputs.is_empty());
        if is_load {
            meaning.role = Role::Load;
        }
    }
}

impl Placed<'_> {
    /// Which part of each source holds its number. Returns `None` unless the instruction chooses halves or mixes
    /// formats.
    pub(super) fn parts(&self, form: Form, kernel: &Kernel) -> Option<Vec<Part>> {
        let modifiers = self.it.modifiers;
        let is_sdwa = matches!(self.it.encoding, Encoding::Sdwa(_));
        let chooses =
            matches!(form, Form::Mixed(_) | Form::Dot) || self.it.has_halves() && modifiers.op_sel != 0;
        if !(chooses || is_sdwa) || !matches!(kernel.result, Some(Type::F16 | Type::F32)) {
            return None;
        }
        let part = |(index, &ty): (usize, &Type)| {
            let has = |bits: u8| bits >> index & 1 == 1;
            Some(match (ty, self.it.encoding) {
                (Type::Pair, _) => Part { is_pair: true, ..half(false) },
                (Type::F16, Encoding::Sdwa(sdwa)) => half(sdwa.sources.get(index) == Some(&HIGH_HALF)),
                (Type::F16, _) => half(has(modifiers.op_sel)),
                (Type::F32, Encoding::Packed) if form != Form::Dot && has(modifiers.op_sel_hi) => {
                    half(has(modifiers.op_sel))
                }
                (Type::F32, Encoding::Sdwa(sdwa)) if sdwa.sources.get(index) != Some(&WHOLE_WORD) => {
                    return None;
                }
                (Type::F32, _) => Part { format: SINGLE, shift: 0, is_pair: false },
                _ => return None,
            })
        };
        kernel.sources.iter().enumerate().map(part).collect()
    }

    /// Adds `parts` to the meaning. A result in a register's high half is treated as a pair, and the low half that
    /// stays is then one more input.
    pub(super) fn mix(&self, meaning: &mut Meaning, mut parts: Vec<Part>, form: Form, kernel: &Kernel) {
        if meaning.role != Role::Compute || parts.len() != meaning.inputs.len() {
            return;
        }
        let (is_high, keeps_low) = match (form, self.it.encoding) {
            (_, Encoding::Sdwa(sdwa)) => (sdwa.result == HIGH_HALF, sdwa.unused == Sdwa::PRESERVE),
            (Form::Mixed(half), _) => (half == Some(1), true),
            _ => (self.it.half_of_result() == Half::High, true),
        };
        if is_high
            && keeps_low
            && let Some((row, _)) = self.rows(self.it.results[0])
        {
            meaning.inputs.push(Input::Register(row, 1));
            parts.push(half(false));
        }
        meaning.floats = kernel.result.and_then(format).map(|to| (parts[0].format, to));
        meaning.pairs = Pairs { inputs: false, result: is_high, are_crossed: true };
        meaning.parts = parts;
    }
}
