//! Tells from an instruction's operands and result whether its arithmetic wrapped.
//!
//! Instructions do not say whether their integers are signed, so only a later widening, or the type of the
//! user's variable, shows how a result with its top bit set was meant.

use rewarp_api::flow::{Assignment, Relation};

use super::number::{integer, is_negative};

/// Each way in which the operands may have been combined, as text and exactly.
fn candidates(assignment: &Assignment, signed: bool) -> Vec<(String, i128)> {
    let width = assignment.from.iter().filter(|it| it.address.is_some()).map(|it| it.value.len()).min();
    let values = assignment.from.iter().map(|it| match it.address {
        Some(_) => integer(&it.value, signed),
        None => integer(&it.value[..it.value.len().min(width.unwrap_or(8))], true),
    });
    let shift = |a: i128, b: i128| (0..64).contains(&b).then(|| (format!("{a} << {b}"), a << b));
    let product = |a: i128, b: i128| Some((format!("{a} * {b}"), a.checked_mul(b)?));
    let all = match (assignment.relation, &values.collect::<Vec<_>>()[..]) {
        (Relation::Copy | Relation::Rearrangement, &[a]) => vec![Some((a.to_string(), a))],
        (Relation::Rearrangement, &[a, b]) => vec![shift(a, b), shift(b, a)],
        (Relation::Other { .. }, &[a, b]) => {
            vec![
                Some((format!("{a} + {b}"), a + b)),
                Some((format!("{a} - {b}"), a - b)),
                product(a, b),
                shift(a, b),
                shift(b, a),
            ]
        }
        (Relation::Other { .. }, &[a, b, c]) => {
            vec![product(a, b).and_then(|(text, it)| Some((format!("{text} + {c}"), it.checked_add(c)?)))]
        }
        _ => Vec::new(),
    };
    let bits = 8 * assignment.value.len().min(8);
    let gives_result =
        |it: &(String, i128)| it.1.wrapping_sub(integer(&assignment.value, false)) % (1 << bits) == 0;
    all.into_iter().flatten().filter(gives_result).collect()
}

/// Says what wrapped. `signed` is how the result was meant, where that is known.
pub fn wrapped(assignment: &Assignment, signed: Option<bool>) -> Option<String> {
    let value =
        Some(&assignment.value).filter(|_| assignment.relation != Relation::Other { carries: true })?;
    let meant =
        |exact: i128| [true, false].iter().any(|&it| signed != Some(!it) && exact == integer(value, it));
    let all =
        [signed != Some(false), signed == Some(false)].map(|signed| candidates(assignment, signed)).concat();
    let (text, exact) = all.first().filter(|_| !all.iter().any(|it| meant(it.1)))?;
    // Offsets into shared and local memory are cut from whole addresses.
    if assignment.from.len() == 1 && super::number::is_like_pointer(*exact) {
        return None;
    }
    let sum = if assignment.from.len() == 1 { text.clone() } else { format!("{text} = {exact}") };
    Some(describe(&sum, value, signed))
}

/// Says what wrapped, if a register that looks like a small negative number was meant as one.
///
/// Such a register may as well hold what has wrapped before, so this counts only where nothing else is found.
pub fn wrapped_below_zero(assignment: &Assignment, signed: Option<bool>) -> Option<String> {
    let is_sum = matches!(assignment.relation, Relation::Other { carries: false }) && signed == Some(false);
    let (text, exact) =
        candidates(assignment, true).into_iter().find(|it| is_sum && (-65536..0).contains(&it.1))?;
    Some(describe(&format!("{text} = {exact}"), &assignment.value, signed))
}

fn describe(sum: &str, result: &[u8], signed: Option<bool>) -> String {
    let (bits, kind) = (8 * result.len(), if signed == Some(false) { " unsigned" } else { "" });
    format!(
        "wraps: {sum} does not fit in {bits}{kind} bits, and becomes {}",
        integer(result, signed != Some(false))
    )
}

/// How the lower `len` bytes of a value were meant, where the rest is their extension.
pub fn extension(value: &[u8], len: usize) -> Option<bool> {
    let (low, high) = value.split_at_checked(len).filter(|it| !it.1.is_empty())?;
    [true, false]
        .into_iter()
        .find(|&signed| is_negative(low) && high.iter().all(|&it| it == 0xff * u8::from(signed)))
}

/// How an operand was meant, given how the result was.
pub fn signedness(assignment: &Assignment, operand: &[u8], signed: Option<bool>) -> Option<bool> {
    let value = &assignment.value;
    match [true, false].map(|signed| !candidates(assignment, signed).is_empty()) {
        _ if !is_negative(operand) => None,
        [as_signed, as_unsigned] if as_signed != as_unsigned => Some(as_signed),
        // The upper half of a widening, where it is an instruction of its own.
        _ if value.iter().all(|&byte| byte == 0xff) && operand != value => Some(true),
        _ => signed.filter(|_| is_negative(value)),
    }
}

#[cfg(test)]
mod tests {
    use rewarp_api::flow::Operand;

    use super::*;

    fn wraps(from: &[i64], result: i64, signed: Option<bool>) -> bool {
        let word = |value: &i64| value.to_le_bytes()[..4].to_vec();
        let from = from.iter().map(|it| Operand { address: Some(0), value: word(it) }).collect();
        let relation = Relation::Other { carries: false };
        wrapped(
            &Assignment { lane: Default::default(), to: 0..4, value: word(&result), from, relation },
            signed,
        )
        .is_some()
    }

    #[test]
    fn only_results_that_do_not_fit_have_wrapped() {
        assert!(wraps(&[50_000, 50_000], 2_500_000_000, Some(true)));
        assert!(!wraps(&[50_000, 50_000], 2_500_000_000, Some(false)));
        assert!(!wraps(&[50_000, 50_000], 2_500_000_000, None));
        assert!(wraps(&[70_000, 70_000, 1], 4_900_000_001, None));
        assert!(wraps(&[0, 1], -1, Some(false)));
        assert!(!wraps(&[0, 1], -1, Some(true)));
        assert!(!wraps(&[-1, 5], 4, None));
        assert!(!wraps(&[12, 10], 6, None));
    }
}
