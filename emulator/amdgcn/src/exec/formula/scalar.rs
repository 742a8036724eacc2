//! The formulas of the common scalar instructions, for compiling hot code. Each must give exactly the interpreter's
//! result.

use rewarp_simt::Operation::*;
use rewarp_simt::{Formula, Word, window};

use crate::decode::{Encoding, Operand, code};
use crate::exec::Placed;
use crate::registers::{EXEC, SCALARS, SCC};
use crate::table::{Family, Type};

/// A bitwise instruction, by its name without `s_` and its type.
fn logic(f: &mut Formula, name: &str, a: Word, b: Word) -> Option<Word> {
    let (operation, b) = match name {
        "and" => (And, b),
        "or" => (Or, b),
        "xor" => (Xor, b),
        "andn2" | "and_not1" => (And, f.apply_constant(Xor, b, u32::MAX)),
        "orn2" | "or_not1" => (Or, f.apply_constant(Xor, b, u32::MAX)),
        _ => return None,
    };
    Some(f.apply(operation, a, b))
}

/// All ones where a signed sum has overflowed.
fn overflow(f: &mut Formula, a: Word, b: Word, sum: Word) -> Word {
    let [first, second] = [a, b].map(|term| f.apply(Xor, term, sum));
    let both = f.apply(And, first, second);
    f.apply_constant(ShiftRightSigned, both, 31)
}

fn is_nonzero(f: &mut Formula, word: Word) -> Word {
    let is_zero = f.apply_constant(Equal, word, 0);
    f.apply_constant(Xor, is_zero, u32::MAX)
}

impl Placed<'_> {
    /// Describes a bitwise instruction or a move whose operands seem to be masks of lanes.
    pub(super) fn describe_logic(&self, f: &mut Formula) -> Option<()> {
        let [a, b, ..] = self.it.sources;
        let result = self.it.results[0];
        let (name, _) = self.it.spec.name.strip_prefix("s_")?.rsplit_once("_b")?;
        let saved = name.strip_suffix("_saveexec");
        let is_mask = |operand: &Operand| {
            matches!(operand.code, code::EXEC | code::VCC)
                || self.first_row(*operand).is_some_and(|row| f.has_set_mask(row))
        };
        let has_words = |it: &Operand| !it.exists() || it.words == self.it.table.mask_words();
        if !result.exists()
            || ![result, a, b].iter().all(has_words)
            || saved.is_none() && ![result, a, b].iter().any(is_mask)
        {
            return None;
        }
        let row = self.first_row(result)?;
        let a = self.mask(f, a)?;
        if name == "mov" {
            f.set_mask(row, a);
            return Some(());
        }
        let b = if saved.is_some() { f.mask(EXEC as u32)? } else { self.mask(f, b)? };
        let mask = logic(f, saved.unwrap_or(name), a, b)?;
        if saved.is_some() {
            f.set_mask(row, b);
            f.set_mask(EXEC as u32, mask);
        } else {
            f.set_mask(row, mask);
        }
        f.set_to_any(SCC as u32, mask);
        Some(())
    }

    pub(super) fn describe_scalar(&self, f: &mut Formula) -> Option<()> {
        let mut value =
            |operand: Operand| self.value(f, operand, if operand.words == 2 { Type::B64 } else { Type::B32 });
        let wide = value(self.it.sources[0])?;
        let mut other = value(self.it.sources[1])?;
        if self.it.encoding == Encoding::Scalar(Family::Sopk) {
            other[0] = f.constant(self.it.immediate as u32);
        }
        let [a, b] = [wide[0], other[0]];
        let tested = |f: &mut Formula, word: Word| (vec![word], Some(is_nonzero(f, word)));
        let name = self.it.spec.name.strip_prefix("s_")?;
        // The result's words, and all ones or 0 for `scc` if that changes.
        let (words, condition) = match name {
            "mov_b32" => (vec![a], None),
            "mov_b64" => (wide.to_vec(), None),
            "movk_i32" => (vec![b], None),
            "mul_i32" => (vec![f.apply(Multiply, a, b)], None),
            "mul_hi_u32" => (vec![f.multiply_high(a, b, false)], None),
            "add_u32" | "addc_u32" => {
                let zero = f.constant(0);
                let carry = if name == "add_u32" { zero } else { f.register(SCC as u32)? };
                let partial = f.add_wide([a, zero], [b, zero]);
                let [sum, carry] = f.add_wide(partial, [carry, zero]);
                (vec![sum], Some(f.apply(Subtract, zero, carry)))
            }
            "add_i32" | "addk_i32" => {
                let sum = f.apply(Add, a, b);
                (vec![sum], Some(overflow(f, a, b, sum)))
            }
            "lshl_b32" | "lshr_b32" | "ashr_i32" => {
                let count = f.apply_constant(And, b, 31);
                let operation = match name {
                    "lshl_b32" => ShiftLeft,
                    "lshr_b32" => ShiftRight,
                    _ => ShiftRightSigned,
                };
                let word = f.apply(operation, a, count);
                tested(f, word)
            }
            "lshl_b64" => {
                let count = f.apply_constant(And, b, 63);
                let [low, high] = f.shift_left_wide(wide, count);
                let any = f.apply(Or, low, high);
                (vec![low, high], Some(is_nonzero(f, any)))
            }
            _ if let Some(test) = name.strip_prefix("cmp_") => {
                (Vec::new(), Some(super::vector::compare(f, test, wide, other)?))
            }
            _ => {
                let word = logic(f, name.strip_suffix("_b32")?, a, b)?;
                tested(f, word)
            }
        };
        let row = if words.is_empty() { 0 } else { self.first_row(self.it.results[0])? };
        for (row, word) in (row..).zip(words) {
            f.set_scalar(row, word);
        }
        if let Some(condition) = condition {
            let bit = f.apply_constant(And, condition, 1);
            f.set_scalar(SCC as u32, bit);
        }
        Some(())
    }

    /// Describes a scalar load of the kernel's arguments, through the registers in which a wave is given their address.
    pub(super) fn describe_arguments(&self, f: &mut Formula, words: u32) -> Option<()> {
        let entry = &self.module.entries[self.module.routine(self.pc).entry?];
        let base = self.first_row(self.it.sources[0])?;
        let row = self.first_row(self.it.results[0])?;
        let offset = u32::try_from(self.it.immediate).ok()? & !3;
        let is_as_given = base as usize == SCALARS + entry.arguments_register()?
            && !f.has_set(base)
            && !f.has_set(base + 1);
        if !is_as_given || self.it.sources[1].exists() {
            return None;
        }
        f.require(base, u32::MAX, window::ARGUMENTS as u32);
        f.require(base + 1, u32::MAX, (window::ARGUMENTS >> 32) as u32);
        for index in 0..words {
            let word = f.argument(offset + 4 * index);
            f.set_scalar(row + index, word);
        }
        Some(())
    }
}
