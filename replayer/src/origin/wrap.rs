//! Tells from an instruction's operands and result whether its arithmetic wrapped.
//!
//! Instructions do not say whether their integers are signed, so only a later widening, or the type of the
//! user's variable, shows how a result with its top bit set was meant.

use std::ops::Range;

use rewarp_api::flow::{Arithmetic, Assignment, Relation};

use crate::number::{integer, is_like_pointer, is_negative};

/// A result in this range is more likely meant as a small negative number than as a huge unsigned one.
const SMALL_NEGATIVES: Range<i128> = -65536..0;

/// One way in which the operands may have been combined.
struct Formula {
    text: String,
    /// Its result, with no limit on the bits.
    exact: i128,
}

fn shift(value: i128, count: i128) -> Option<Formula> {
    if !(0..64).contains(&count) {
        return None;
    }
    Some(Formula { text: format!("{value} << {count}"), exact: value << count })
}

fn difference(a: i128, b: i128) -> Formula {
    Formula { text: format!("{a} - {b}"), exact: a - b }
}

fn product(a: i128, b: i128) -> Option<Formula> {
    Some(Formula { text: format!("{a} * {b}"), exact: a.checked_mul(b)? })
}

fn product_plus(a: i128, b: i128, c: i128) -> Option<Formula> {
    let product = product(a, b)?;
    Some(Formula { text: format!("{} + {c}", product.text), exact: product.exact.checked_add(c)? })
}

/// The operands as integers. A constant has no width of its own, and takes that of the registers, or else of the
/// result.
fn operands(assignment: &Assignment, signed: bool) -> Vec<i128> {
    let registers = assignment.from.iter().filter(|operand| operand.address.is_some());
    let width = registers.map(|operand| operand.value.len()).min().unwrap_or(assignment.value.len());
    let values = assignment.from.iter().map(|operand| match operand.address {
        Some(_) => integer(&operand.value, signed),
        None => integer(&operand.value[..operand.value.len().min(width)], true),
    });
    values.collect()
}

/// The formulas that give the result's bits, with the operands read as `signed` says.
fn formulas(assignment: &Assignment, signed: bool) -> Vec<Formula> {
    let is_move = matches!(assignment.relation, Relation::Copy | Relation::Rearrangement);
    let mut all: Vec<Formula> = match (assignment.arithmetic, &operands(assignment, signed)[..]) {
        (None, &[a]) if is_move => vec![Formula { text: a.to_string(), exact: a }],
        (Some(Arithmetic::Add), &[a, b]) => vec![Formula { text: format!("{a} + {b}"), exact: a + b }],
        (Some(Arithmetic::Subtract), &[a, b]) => vec![difference(a, b), difference(b, a)],
        (Some(Arithmetic::Multiply), &[a, b]) => Vec::from_iter(product(a, b)),
        (Some(Arithmetic::MultiplyAdd), &[a, b, c]) => Vec::from_iter(product_plus(a, b, c)),
        (Some(Arithmetic::ShiftLeft), &[a, b]) => shift(a, b).into_iter().chain(shift(b, a)).collect(),
        _ => Vec::new(),
    };
    let modulus = 1 << (8 * assignment.value.len().min(8));
    let result = integer(&assignment.value, false);
    all.retain(|formula| formula.exact.wrapping_sub(result) % modulus == 0);
    all
}

/// Describes the overflow, if the exact result does not fit. `signed` is how the result was meant, where that is known.
pub fn wrapped(assignment: &Assignment, signed: Option<bool>) -> Option<String> {
    if assignment.relation == (Relation::Other { carries: true }) {
        return None;
    }
    let value = &assignment.value;
    let fits = |exact: i128| match signed {
        Some(signed) => exact == integer(value, signed),
        None => exact == integer(value, true) || exact == integer(value, false),
    };
    let is_likely_signed = signed != Some(false);
    let mut all = formulas(assignment, is_likely_signed);
    all.extend(formulas(assignment, !is_likely_signed));
    if all.iter().any(|formula| fits(formula.exact)) {
        return None;
    }
    let Formula { text, exact } = all.first()?;
    if assignment.from.len() > 1 {
        return Some(describe(&format!("{text} = {exact}"), value, signed));
    }
    // Offsets into shared and local memory are cut from whole addresses.
    if is_like_pointer(*exact) {
        return None;
    }
    Some(describe(text, value, signed))
}

/// Describes an unsigned result that has wrapped below zero, if reading the operands as signed gives a small negative
/// number.
///
/// Those operands may themselves have wrapped earlier, so the caller uses this only where it finds nothing else.
pub fn wrapped_below_zero(assignment: &Assignment, signed: Option<bool>) -> Option<String> {
    if assignment.relation != (Relation::Other { carries: false }) || signed != Some(false) {
        return None;
    }
    let mut all = formulas(assignment, true).into_iter();
    let Formula { text, exact } = all.find(|formula| SMALL_NEGATIVES.contains(&formula.exact))?;
    Some(describe(&format!("{text} = {exact}"), &assignment.value, signed))
}

fn describe(formula: &str, result: &[u8], signed: Option<bool>) -> String {
    let is_unsigned = signed == Some(false);
    let bits = 8 * result.len();
    let kind = if is_unsigned { " unsigned" } else { "" };
    let becomes = integer(result, !is_unsigned);
    format!("wraps: {formula} does not fit in {bits}{kind} bits, and becomes {becomes}")
}

/// Whether the lower `len` bytes of a value were meant as signed, where the rest is their extension.
pub fn extension(value: &[u8], len: usize) -> Option<bool> {
    let (low, high) = value.split_at_checked(len)?;
    if high.is_empty() || !is_negative(low) {
        None
    } else if high.iter().all(|&byte| byte == 0xff) {
        Some(true)
    } else if high.iter().all(|&byte| byte == 0) {
        Some(false)
    } else {
        None
    }
}

/// Whether an operand was meant as signed, given how the result was.
pub fn signedness(assignment: &Assignment, operand: &[u8], signed: Option<bool>) -> Option<bool> {
    if !is_negative(operand) {
        return None;
    }
    let works_signed = !formulas(assignment, true).is_empty();
    let works_unsigned = !formulas(assignment, false).is_empty();
    if works_signed != works_unsigned {
        return Some(works_signed);
    }
    let value = &assignment.value;
    // All ones from a negative operand is the upper half of a sign extension, made by an instruction of its own.
    if value.iter().all(|&byte| byte == 0xff) && operand != value {
        return Some(true);
    }
    if is_negative(value) { signed } else { None }
}

#[cfg(test)]
mod tests {
    use rewarp_api::flow::Arithmetic::{Add, Multiply, MultiplyAdd, ShiftLeft, Subtract};
    use rewarp_api::flow::Operand;

    use super::*;

    fn wraps(arithmetic: Option<Arithmetic>, from: &[i64], result: i64, signed: Option<bool>) -> bool {
        let word = |value: &i64| value.to_le_bytes()[..4].to_vec();
        let assignment = Assignment {
            lane: Default::default(),
            to: 0..4,
            value: word(&result),
            from: from.iter().map(|value| Operand { address: Some(0), value: word(value) }).collect(),
            relation: Relation::Other { carries: false },
            arithmetic,
        };
        wrapped(&assignment, signed).is_some()
    }

    #[test]
    fn only_results_that_do_not_fit_have_wrapped() {
        assert!(wraps(Some(Multiply), &[50_000, 50_000], 2_500_000_000, Some(true)));
        assert!(!wraps(Some(Multiply), &[50_000, 50_000], 2_500_000_000, Some(false)));
        assert!(!wraps(Some(Multiply), &[50_000, 50_000], 2_500_000_000, None));
        assert!(wraps(Some(MultiplyAdd), &[70_000, 70_000, 1], 4_900_000_001, None));
        assert!(wraps(Some(Subtract), &[0, 1], -1, Some(false)));
        assert!(!wraps(Some(Subtract), &[0, 1], -1, Some(true)));
        assert!(!wraps(Some(Add), &[-1, 5], 4, None));
    }

    #[test]
    fn a_negative_constant_has_not_wrapped() {
        let assignment = Assignment {
            lane: Default::default(),
            to: 0..4,
            value: (-1234_i32).to_le_bytes().into(),
            from: vec![Operand { address: None, value: 0xffff_fb2e_u64.to_le_bytes().into() }],
            relation: Relation::Copy,
            arithmetic: None,
        };
        assert_eq!(wrapped(&assignment, Some(true)), None);
    }

    /// `64 >> 31`, `64 / (1 << 26)` and `64 & (1 << 26)` have the bits of a shift or a product that overflows.
    #[test]
    fn the_same_bits_from_another_operation_have_not_wrapped() {
        assert!(wraps(Some(ShiftLeft), &[64, 31], 0, None));
        assert!(!wraps(None, &[64, 31], 0, None));
        assert!(!wraps(None, &[64, 1 << 26], 0, None));
    }
}
