//! Finds the loops that add floating-point numbers by compare-and-swap.
//!
//! Such a loop is an atomic sum in all but name, so its result depends on the order of threads in the same way.

use rewarp_simt::{Float, Input, Meaning, Role};

/// How many instructions before the swap its sum may be.
const REACH: usize = 64;

/// The format of the sum that the last of `instructions` stores, if it comes from one by moves alone.
///
/// `adds` says whether the instruction with some index is an addition.
pub fn swapped_sum(instructions: &[Meaning], adds: impl Fn(usize) -> bool) -> Option<Float> {
    let (swap, before) = instructions.split_last()?;
    let mut wanted = *swap.inputs.last()?;
    for (index, meaning) in before.iter().enumerate().rev().take(REACH) {
        if !meaning.results.iter().any(|&(row, rows)| wanted == Input::Register(row, rows)) {
            continue;
        }
        match (meaning.role, &meaning.inputs[..], meaning.floats) {
            (Role::Move, &[input], _) => wanted = input,
            (Role::Compute, _, Some((_, format))) if format.bits >= 32 && adds(index) => return Some(format),
            _ => return None,
        }
    }
    None
}
