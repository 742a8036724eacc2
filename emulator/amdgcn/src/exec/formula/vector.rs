//! The formulas of the common vector instructions that have no modifiers but signs, for compiling hot code. Each must give
//! exactly the interpreter's result.

use rewarp_simt::Operation::*;
use rewarp_simt::{Formula, Operation, Wide, Word};

use crate::decode::{Encoding, Modifiers, code};
use crate::exec::Placed;
use crate::exec::vector::{INDEXED, KEEPS_SUBNORMALS};
use crate::registers::{EXEC, MODE, constant};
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
        ("u" | "o", "f32") => (f.apply(Unordered, a[0], b[0]), relation == "o"),
        ("eq" | "ne" | "lg", "i32" | "u32") => (f.apply(Equal, a[0], b[0]), relation != "eq"),
        ("gt" | "le", "i32" | "u32") => (f.above(a[0], b[0], is_signed), relation == "le"),
        ("lt" | "ge", "i32" | "u32") => (f.above(b[0], a[0], is_signed), relation == "ge"),
        ("eq" | "ne" | "lg", "i64" | "u64") => (f.equal_wide(a, b), relation != "eq"),
        ("gt" | "le", "i64" | "u64") => (f.above_wide(a, b, is_signed), relation == "le"),
        ("lt" | "ge", "i64" | "u64") => (f.above_wide(b, a, is_signed), relation == "ge"),
        _ => return None,
    };
    Some(if is_negated { f.not(holds) } else { holds })
}

/// Shifts by the low five bits of `count`.
pub fn shift(f: &mut Formula, operation: Operation, value: Word, count: Word) -> Word {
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
        "cvt_f32_i32" | "cvt_f32_u32" => return Some(f.float_from_integer(a, name == "cvt_f32_i32")),
        "cvt_i32_f32" => return Some(f.truncate(a)),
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
        "mul_hi_u32" => (MultiplyHigh, a, b),
        "mul_hi_i32" => (MultiplyHighSigned, a, b),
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

/// `a + b`, plus 1 where the mask `carry` is set. Returns the sum and the mask of its carry.
pub fn add_with_carries(f: &mut Formula, a: Word, b: Word, carry: Word) -> [Word; 2] {
    let [partial, first] = f.add_with_carry(a, b);
    let sum = f.apply(Subtract, partial, carry);
    let second = f.above(partial, sum, false);
    [sum, f.apply(Or, first, second)]
}

/// The same for a difference.
pub fn subtract_with_borrows(f: &mut Formula, a: Word, b: Word, borrow: Word) -> [Word; 2] {
    let partial = f.apply(Subtract, a, b);
    let difference = f.apply(Add, partial, borrow);
    let first = f.above(b, a, false);
    let second = f.above(difference, partial, false);
    [difference, f.apply(Or, first, second)]
}

/// The result's words, and its mask if it has one. A source that is a mask is the low word of its value.
fn compute(f: &mut Formula, name: &str, [a, b, c]: [Wide; 3]) -> Option<(Vec<Word>, Option<Word>)> {
    let with_carry = |[word, carry]: [Word; 2]| (vec![word], Some(carry));
    Some(match name {
        "mov_b64" => (a.to_vec(), None),
        "add_co_u32" => with_carry(f.add_with_carry(a[0], b[0])),
        "sub_co_u32" => with_carry([f.apply(Subtract, a[0], b[0]), f.above(b[0], a[0], false)]),
        "addc_co_u32" => with_carry(add_with_carries(f, a[0], b[0], c[0])),
        "subb_co_u32" => with_carry(subtract_with_borrows(f, a[0], b[0], c[0])),
        "mad_u64_u32" => {
            let product = f.product(a[0], b[0], false);
            let sum = f.add_wide(product, c);
            (sum.to_vec(), Some(f.above_wide(c, sum, false)))
        }
        "lshlrev_b64" | "lshrrev_b64" | "ashrrev_i64" => {
            let count = f.apply_constant(And, a[0], 63);
            let shifted = match name {
                "lshlrev_b64" => f.shift_left_wide(b, count),
                _ => f.shift_right_wide(b, count, name == "ashrrev_i64"),
            };
            (shifted.to_vec(), None)
        }
        "lshl_add_u64" => {
            let count = f.apply_constant(And, b[0], 7);
            let shifted = f.shift_left_wide(a, count);
            (f.add_wide(shifted, c).to_vec(), None)
        }
        "add_f64" => (f.apply_to_doubles(AddFloat, a, b)?.to_vec(), None),
        "mul_f64" => (f.apply_to_doubles(MultiplyFloat, a, b)?.to_vec(), None),
        "fma_f64" | "fmac_f64" => (f.multiply_add_doubles([a, b, c]).to_vec(), None),
        _ if let Some(test) = name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_")) => {
            (Vec::new(), Some(compare(f, test, a, b)?))
        }
        _ => (vec![one_word(f, name, [a[0], b[0], c[0]])?], None),
    })
}

impl Placed<'_> {
    /// The source with this index, with its signs applied. A mask is in the low word.
    fn signed_source(&self, f: &mut Formula, index: usize, ty: Type) -> Option<Wide> {
        const SIGN: u32 = 1 << 31;
        let operand = self.it.sources[index];
        if ty == Type::Mask {
            // A constant of another value may be read in more than one way.
            if !matches!(constant(operand.code, self.it.literal, ty), None | Some(0)) {
                return None;
            }
            let bits = self.scalar_value(f, operand)?;
            return Some([f.spread(bits); 2]);
        }
        let mut value = self.value(f, operand, ty)?;
        let sign = |modifier: u8| if modifier >> index & 1 == 1 { SIGN } else { 0 };
        let top = &mut value[usize::from(ty.bits() == 64)];
        *top = f.apply_constant(And, *top, !sign(self.it.modifiers.abs));
        *top = f.apply_constant(Xor, *top, sign(self.it.modifiers.neg));
        Some(value)
    }

    pub(super) fn describe_vector(&self, f: &mut Formula, form: Form, kernel: &Kernel) -> Option<()> {
        let it = &self.it;
        let is_plain = matches!(it.encoding, Encoding::Short | Encoding::Long(_) | Encoding::Dual(_))
            && Modifiers { abs: 0, neg: 0, ..it.modifiers } == Modifiers::default();
        if !is_plain {
            return None;
        }
        let exec = self.narrow_to_exec(f);
        let mut sources = [f.wide_constant(0); 3];
        for (index, &ty) in kernel.sources.iter().enumerate().take(sources.len()) {
            sources[index] = self.signed_source(f, index, ty)?;
        }
        let (words, mask) = compute(f, it.spec.name.strip_prefix("v_")?, sources)?;

        let usual = if self.may_flush(kernel) { KEEPS_SUBNORMALS } else { 0 };
        let watched = INDEXED | usual | Rounding::of(&it.spec.name, kernel.result).field;
        let mode = f.row(MODE as u32);
        let mode = f.apply_constant(And, mode, watched);
        let unusual = f.apply_constant(Xor, mode, usual);
        f.require_zero(unusual)?;

        let row = if words.is_empty() { 0 } else { self.first_row(it.results[0])? };
        (row..).zip(words).for_each(|(row, word)| f.set(row, word));
        let Some(mask) = mask else { return Some(()) };
        let mask = f.apply(And, mask, exec);
        let bits = f.ballot(mask);
        if it.results[1].exists() && it.results[1].code != code::NULL {
            self.set_scalars(f, self.first_row(it.results[1])?, bits, it.results[1].words);
        }
        if form == Form::Masking {
            self.set_scalars(f, EXEC as u32, bits, it.table.mask_words());
        }
        Some(())
    }
}
