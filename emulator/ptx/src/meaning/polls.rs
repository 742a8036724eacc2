//! Tells the volatile loads that may look at a flag from those that only fetch data.
//!
//! A volatile load of a flag is how threads wait for each other, and is no race. One of data is the old way of
//! sharing within a warp, which is safe only where lanes run in lockstep.

use std::collections::HashSet;

use rewarp_simt::{Input, Meaning, Role};

/// Sets [`Meaning::trusts_lockstep`] in those of a function's `volatile` loads whose value cannot decide a branch.
/// A value that is returned or passed on may.
pub fn mark_data_loads(
    instructions: &mut [Meaning],
    volatile: &[usize],
    leaving: impl Iterator<Item = usize>,
) {
    if volatile.is_empty() {
        return;
    }
    let rows = |meaning: &Meaning| -> Vec<u32> {
        meaning
            .inputs
            .iter()
            .filter_map(|it| if let Input::Register(row, _) = *it { Some(row) } else { None })
            .collect()
    };
    let mut deciding: HashSet<u32> = leaving.flat_map(|index| rows(&instructions[index])).collect();
    deciding.extend(instructions.iter().filter(|it| it.results.is_empty()).filter_map(|it| it.guard));
    let decides = |meaning: &Meaning, deciding: &HashSet<u32>| {
        meaning.results.iter().any(|(row, _)| deciding.contains(row))
    };
    loop {
        let before = deciding.len();
        for meaning in instructions.iter().rev() {
            if meaning.role != Role::Load && decides(meaning, &deciding) {
                deciding.extend(rows(meaning));
            }
        }
        if deciding.len() == before {
            break;
        }
    }
    for &index in volatile {
        instructions[index].trusts_lockstep = !decides(&instructions[index], &deciding);
    }
}
