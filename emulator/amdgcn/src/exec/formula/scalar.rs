//! The formulas of the common scalar instructions, for compiling hot code. Each must give exactly the interpreter's
//! result.

use rewarp_simt::Operation::*;
use rewarp_simt::{Formula, Wide, Word};

use super::vector::compare;
use crate::decode::Encoding;
use crate::exec::Placed;
use crate::registers::{EXEC, SCC};
use crate::table::Family;

/// A bitwise instruction, by its name without `s_` and its type.
fn logic(f: &mut Formula, name: &str, a: Wide, b: Wide) -> Option<Wide> {
    let (operation, b) = match name {
        "and" => (And, b),
        "or" => (Or, b),
        "xor" => (Xor, b),
        "andn2" | "and_not1" => (And, b.map(|word| f.not(word))),
        "orn2" | "or_not1" => (Or, b.map(|word| f.not(word))),
        _ => return None,
    };
    Some([0, 1].map(|half| f.apply(operation, a[half], b[half])))
}

/// All ones where a signed sum has overflowed.
fn overflow(f: &mut Formula, a: Word, b: Word, sum: Word) -> Word {
    let [first, second] = [a, b].map(|term| f.apply(Xor, term, sum));
    let both = f.apply(And, first, second);
    f.apply_constant(ShiftRightSigned, both, 31)
}

/// What becomes of `scc`.
enum Flag {
    Kept,
    /// It says whether the result is not 0.
    Tested,
    Mask(Word),
}

/// The result of an instruction that gives one word. `scc` is a mask.
fn one_word(f: &mut Formula, name: &str, a: Word, b: Word, scc: Word) -> Option<(Word, Flag)> {
    Some(match name {
        "movk_i32" => (b, Flag::Kept),
        "mul_i32" | "mulk_i32" => (f.apply(Multiply, a, b), Flag::Kept),
        "mul_hi_u32" => (f.apply(MultiplyHigh, a, b), Flag::Kept),
        "mul_hi_i32" => (f.apply(MultiplyHighSigned, a, b), Flag::Kept),
        "add_u32" => {
            let [sum, carry] = f.add_with_carry(a, b);
            (sum, Flag::Mask(carry))
        }
        "addc_u32" => {
            let [sum, carry] = super::vector::add_with_carries(f, a, b, scc);
            (sum, Flag::Mask(carry))
        }
        "sub_u32" => (f.apply(Subtract, a, b), Flag::Mask(f.above(b, a, false))),
        "subb_u32" => {
            let [difference, borrow] = super::vector::subtract_with_borrows(f, a, b, scc);
            (difference, Flag::Mask(borrow))
        }
        "add_i32" | "addk_i32" => {
            let sum = f.apply(Add, a, b);
            (sum, Flag::Mask(overflow(f, a, b, sum)))
        }
        "sub_i32" => {
            let difference = f.apply(Subtract, a, b);
            (difference, Flag::Mask(overflow(f, difference, b, a)))
        }
        "min_i32" | "min_u32" | "max_i32" | "max_u32" => {
            let [greater, lesser] = if name.starts_with("max") { [a, b] } else { [b, a] };
            let takes_a = f.above(greater, lesser, name.ends_with("i32"));
            (f.select(takes_a, a, b), Flag::Mask(takes_a))
        }
        "lshl_b32" => (super::vector::shift(f, ShiftLeft, a, b), Flag::Tested),
        "lshr_b32" => (super::vector::shift(f, ShiftRight, a, b), Flag::Tested),
        "ashr_i32" => (super::vector::shift(f, ShiftRightSigned, a, b), Flag::Tested),
        _ => return None,
    })
}

fn compute(f: &mut Formula, name: &str, a: Wide, b: Wide, scc: Word) -> Option<(Wide, Flag)> {
    let count = f.extend(b[0], 6, false);
    Some(match name {
        "mov_b32" | "mov_b64" => (a, Flag::Kept),
        "cselect_b32" | "cselect_b64" => ([0, 1].map(|half| f.select(scc, a[half], b[half])), Flag::Kept),
        "not_b32" | "not_b64" => (a.map(|word| f.not(word)), Flag::Tested),
        "lshl_b64" => (f.shift_left_wide(a, count), Flag::Tested),
        "lshr_b64" | "ashr_i64" => (f.shift_right_wide(a, count, name == "ashr_i64"), Flag::Tested),
        _ if let Some(test) = name.strip_prefix("cmp_") => (a, Flag::Mask(compare(f, test, a, b)?)),
        _ if let Some(test) = name.strip_prefix("cmpk_") => {
            let constant = if test.ends_with("u32") { f.extend(b[0], 16, false) } else { b[0] };
            (a, Flag::Mask(compare(f, test, a, [constant; 2])?))
        }
        _ if let Some((word, flag)) = one_word(f, name, a[0], b[0], scc) => ([word; 2], flag),
        _ => (logic(f, name.rsplit_once("_b")?.0, a, b)?, Flag::Tested),
    })
}

impl Placed<'_> {
    pub(super) fn describe_scalar(&self, f: &mut Formula) -> Option<()> {
        let a = self.scalar_value(f, self.it.sources[0])?;
        let mut b = self.scalar_value(f, self.it.sources[1])?;
        if self.it.encoding == Encoding::Scalar(Family::Sopk) {
            b[0] = f.constant(self.it.immediate as u32);
        }
        let name = self.it.spec.name.strip_prefix("s_")?;
        // Comparisons of floating-point numbers would not make scalars.
        if name.ends_with("f32") {
            return None;
        }
        let words = self.it.results[0].words;
        let row = if words == 0 { 0 } else { self.first_row(self.it.results[0])? };
        let (value, flag) = match name.split_once("_saveexec") {
            Some((name, _)) if words == self.it.table.mask_words() && row > EXEC as u32 + 1 => {
                let saved = self.mask_bits(f, EXEC as u32);
                let exec = logic(f, name, a, saved)?;
                self.set_scalars(f, row, saved, words);
                self.set_scalars(f, EXEC as u32, exec, words);
                (exec, Flag::Tested)
            }
            Some(_) => return None,
            None => {
                let scc = f.row(SCC as u32);
                let scc = f.nonzero(scc);
                let (value, flag) = compute(f, name, a, b, scc)?;
                self.set_scalars(f, row, value, words);
                (value, flag)
            }
        };
        let scc = match flag {
            Flag::Kept => return Some(()),
            Flag::Tested => {
                let bits = if words == 2 { f.apply(Or, value[0], value[1]) } else { value[0] };
                f.nonzero(bits)
            }
            Flag::Mask(mask) => mask,
        };
        let bit = f.apply_constant(And, scc, 1);
        f.set(SCC as u32, bit);
        Some(())
    }
}
