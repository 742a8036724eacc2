//! The formulas of the common vector instructions that have no modifiers, for compiling hot code. Each must give
//! exactly the interpreter's result.

use rewarp_simt::Operation::*;
use rewarp_simt::{Formula, Operation, Wide, Word};

use crate::decode::{Encoding, Modifiers, code};
use crate::exec::Placed;
use crate::exec::vector::{INDEXED, KEEPS_SUBNORMALS};
use crate::registers::{EXEC, MODE};
use crate::table::rounding::Rounding;
use crate::table::{Form, Kernel, Type};

/// All ones where a test such as `lt_u32` holds.
pub fn compare(f: &mut Formula, test: &str, a: Wide, b: Wide) -> Option<Word> {
    let (relation, ty) = test.split_once('_')?;
    let is_signed = ty.starts_with('i');
    let (holds, is_negated) = match (relation, ty) {
        ("eq" | "neq", "f32") => (f.apply(EqualFloat, a[0], b[0]), relation == "neq"),
        ("lt" | "nlt", "f32") => (f.apply(LessFloat, a[0], b[0]), relation == "nlt"),
        ("gt" | "ngt", "f32") => (f.apply(LessFloat, b[0], a[0]), relation == "ngt"),
        ("le" | "nle", "f32") => (f.apply(AtMostFloat, a[0], b[0]), relation == "nle"),
        ("ge" | "nge", "f32") => (f.apply(AtMostFloat, b[0], a[0]), relation == "nge"),
        ("eq" | "ne" | "lg", "i32" | "u32") => (f.apply(Equal, a[0], b[0]), relation != "eq"),
        ("gt" | "le", "i32" | "u32") => (f.above(a[0], b[0], is_signed), relation == "le"),
        ("lt" | "ge", "i32" | "u32") => (f.above(b[0], a[0], is_signed), relation == "ge"),
        ("eq" | "ne" | "lg", "i64" | "u64") => (f.equal_wide(a, b), relation != "eq"),
        ("gt" | "le", "i64" | "u64") => (f.above_wide(a, b, is_signed), relation == "le"),
        ("lt" | "ge", "i64" | "u64") => (f.above_wide(b, a, is_signed), relation == "ge"),
        _ => return None,
    };
    Some(if is_negated { f.apply_constant(Xor, holds, u32::MAX) } else { holds })
}

/// Shifts by the low five bits of `count`.
fn shift(f: &mut Formula, operation: Operation, value: Word, count: Word) -> Word {
    let count = f.apply_constant(And, count, 31);
    f.apply(operation, value, count)
}

/// The formula of an instruction whose result is one word. The host's processor chooses the same NaN as
/// [`crate::table::nan`], except between the factors of an `fma`, where the choice is made explicitly.
fn one_word(f: &mut Formula, name: &str, [a, b, c]: [Word; 3]) -> Option<Word> {
    let low_24_bits = |f: &mut Formula| {
        let [a, b] = [a, b].map(|word| f.apply_constant(And, word, 0xff_ffff));
        f.apply(Multiply, a, b)
    };
    let (operation, left, right) = match name {
        "mov_b32" | "accvgpr_mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" => return Some(a),
        "cndmask_b32" => return Some(f.select(c, b, a)),
        "cvt_f32_i32" => return Some(f.float_from_signed(a)),
        "mul_hi_u32" | "mul_hi_i32" => return Some(f.multiply_high(a, b, name == "mul_hi_i32")),
        "mul_u32_u24" => return Some(low_24_bits(f)),
        "lshlrev_b32" => return Some(shift(f, ShiftLeft, b, a)),
        "lshrrev_b32" => return Some(shift(f, ShiftRight, b, a)),
        "ashrrev_i32" => return Some(shift(f, ShiftRightSigned, b, a)),
        "fma_f32" | "fmac_f32" | "fmaak_f32" | "fmamk_f32" => {
            let has_nan = f.apply(Unordered, a, b);
            let nan = f.apply(AddFloat, a, b);
            let sum = f.multiply_add_floats(a, b, c);
            return Some(f.select(has_nan, nan, sum));
        }
        "add_f32" => (AddFloat, a, b),
        "sub_f32" => (SubtractFloat, a, b),
        "mul_f32" => (MultiplyFloat, a, b),
        "add_u32" => (Add, a, b),
        "sub_u32" => (Subtract, a, b),
        "subrev_u32" => (Subtract, b, a),
        "mul_lo_u32" => (Multiply, a, b),
        "and_b32" => (And, a, b),
        "or_b32" => (Or, a, b),
        "xor_b32" => (Xor, a, b),
        "not_b32" => (Xor, a, f.constant(u32::MAX)),
        "min_u32" => (Least, a, b),
        "max_u32" => (Most, a, b),
        "min_i32" => (LeastSigned, a, b),
        "max_i32" => (MostSigned, a, b),
        "add3_u32" => (Add, f.apply(Add, a, b), c),
        "or3_b32" => (Or, f.apply(Or, a, b), c),
        "xor3_b32" => (Xor, f.apply(Xor, a, b), c),
        "and_or_b32" => (Or, f.apply(And, a, b), c),
        "mad_u32_u24" => (Add, low_24_bits(f), c),
        "lshl_add_u32" => (Add, shift(f, ShiftLeft, a, b), c),
        "lshl_or_b32" => (Or, shift(f, ShiftLeft, a, b), c),
        "add_lshl_u32" => (ShiftLeft, f.apply(Add, a, b), f.apply_constant(And, c, 31)),
        "bfe_u32" => {
            let ones = f.constant(u32::MAX);
            let beyond = shift(f, ShiftLeft, ones, c);
            (And, shift(f, ShiftRight, a, b), f.apply(Xor, beyond, ones))
        }
        _ => return None,
    };
    Some(f.apply(operation, left, right))
}

/// The result's words, and its mask if it has one. A source that is a mask is the low word of its value.
fn compute(f: &mut Formula, name: &str, [a, b, c]: [Wide; 3]) -> Option<(Vec<Word>, Option<Word>)> {
    Some(match name {
        "mov_b64" => (a.to_vec(), None),
        "add_co_u32" => {
            let sum = f.apply(Add, a[0], b[0]);
            (vec![sum], Some(f.above(a[0], sum, false)))
        }
        "sub_co_u32" => (vec![f.apply(Subtract, a[0], b[0])], Some(f.above(b[0], a[0], false))),
        "addc_co_u32" => {
            let partial = f.apply(Add, a[0], b[0]);
            let sum = f.apply(Subtract, partial, c[0]);
            let first = f.above(a[0], partial, false);
            let second = f.above(partial, sum, false);
            (vec![sum], Some(f.apply(Or, first, second)))
        }
        "mad_u64_u32" => {
            let product = [f.apply(Multiply, a[0], b[0]), f.multiply_high(a[0], b[0], false)];
            let sum = f.add_wide(product, c);
            (sum.to_vec(), Some(f.above_wide(c, sum, false)))
        }
        "lshlrev_b64" | "lshrrev_b64" => {
            let count = f.apply_constant(And, a[0], 63);
            let shifted = if name == "lshlrev_b64" {
                f.shift_left_wide(b, count)
            } else {
                f.shift_right_wide(b, count)
            };
            (shifted.to_vec(), None)
        }
        "lshl_add_u64" => {
            let count = f.apply_constant(And, b[0], 7);
            let shifted = f.shift_left_wide(a, count);
            (f.add_wide(shifted, c).to_vec(), None)
        }
        _ if let Some(test) = name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_")) => {
            (Vec::new(), Some(compare(f, test, a, b)?))
        }
        _ => (vec![one_word(f, name, [a[0], b[0], c[0]])?], None),
    })
}

impl Placed<'_> {
    pub(super) fn describe_vector(&self, f: &mut Formula, form: Form, kernel: &Kernel) -> Option<()> {
        let it = &self.it;
        let is_plain = matches!(it.encoding, Encoding::Short | Encoding::Long(_) | Encoding::Dual(_))
            && it.modifiers == Modifiers::default();
        // A formula's vector results go to the lanes that were active at its start, so `exec` must not have changed.
        if !is_plain || f.has_set(EXEC as u32) || f.has_set(EXEC as u32 + 1) {
            return None;
        }
        let mut sources = [[f.constant(0); 2]; 3];
        for ((source, &ty), operand) in sources.iter_mut().zip(kernel.sources).zip(it.sources) {
            *source =
                if ty == Type::Mask { [self.mask(f, operand)?; 2] } else { self.value(f, operand, ty)? };
        }
        let (words, mask) = compute(f, it.spec.name.strip_prefix("v_")?, sources)?;
        let row = if words.is_empty() { 0 } else { self.first_row(it.results[0])? };
        let keeps_mask = it.results[1].exists() && it.results[1].code != code::NULL;
        let mask_row = if keeps_mask { Some(self.first_row(it.results[1])?) } else { None };
        let active = f.mask(EXEC as u32)?;

        let keeps = if self.may_flush(kernel) { KEEPS_SUBNORMALS } else { 0 };
        f.require(MODE as u32, INDEXED | keeps | Rounding::of(&it.spec.name, kernel.result).field, keeps);
        for (row, word) in (row..).zip(words) {
            f.set(row, word);
        }
        if let Some(mask) = mask {
            let mask = f.apply(And, mask, active);
            if let Some(row) = mask_row {
                f.set_mask(row, mask);
            }
            if form == Form::Masking {
                f.set_mask(EXEC as u32, mask);
            }
        }
        Some(())
    }
}
