//! Tells the volatile loads that may look at a flag from those that only fetch data.
//!
//! A volatile load of a flag is how threads wait for each other, and is no race. One of data is the old way of
//! sharing within a warp, which is safe only where lanes run in lockstep.

use std::collections::HashSet;
use std::ops::Range;

use rewarp_simt::{Input, Meaning, Pc, Role, Successors};

use super::opcode;
use crate::exec::Note;
use crate::program::PtxProgram;

/// Whether a guarded instruction is a volatile store, or a branch around one that can end no loop. A maximum is taken
/// like that, and nothing is waited for.
fn only_decides_a_store(module: &PtxProgram, pc: Pc) -> bool {
    let targets = |pc: Pc| match &module.code.sites[pc as usize].successors {
        Successors::Listed(targets) => Some(targets),
        _ => None,
    };
    let stores = |pc: Pc| opcode(module, &module.notes[pc as usize]).starts_with(&["st", "volatile"]);
    if module.notes[pc as usize].guard.is_none() {
        return false;
    }
    let Some(&end) = targets(pc).and_then(|it| it.last()) else { return stores(pc) };
    let stays = |from: Pc| {
        targets(from).is_none_or(|it| !it.is_empty() && it.iter().all(|&to| from < to && to <= end))
    };
    (pc..end).all(stays) && (pc..end).any(stores)
}

/// Sets [`Meaning::trusts_lockstep`] in those of a function's `volatile` loads whose value cannot decide a branch.
/// A value that is returned may, and so may the argument of a call whose result does.
pub fn mark_data_loads(module: &PtxProgram, code: Range<Pc>, instructions: &mut [Meaning]) {
    let notes = &module.notes[code.start as usize..code.end as usize];
    let instructions = &mut instructions[code.start as usize..code.end as usize];
    let is = |note: &Note, name: &str, modifier: &str| {
        let words = opcode(module, note);
        words[0] == name && words.contains(&modifier)
    };
    let volatile: Vec<_> = (0..notes.len()).filter(|&index| is(&notes[index], "ld", "volatile")).collect();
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
    let mut deciding = HashSet::<u32>::new();
    for (pc, meaning) in code.zip(&*instructions) {
        if meaning.results.is_empty() && !only_decides_a_store(module, pc) {
            deciding.extend(meaning.guard);
        }
    }
    let decides = |meaning: &Meaning, deciding: &HashSet<u32>| {
        meaning.results.iter().any(|(row, _)| deciding.contains(row))
    };
    loop {
        let before = deciding.len();
        // Whether what is stored in parameters here decides: it is returned, or goes to a call whose result does.
        let mut passing_decides = true;
        let mut result_decides = false;
        for (meaning, note) in instructions.iter().zip(notes).rev() {
            let mut is_deciding = meaning.role != Role::Load && decides(meaning, &deciding);
            match opcode(module, note)[..] {
                ["ret", ..] => passing_decides = true,
                ["call", ..] => passing_decides = std::mem::take(&mut result_decides) || is_deciding,
                ["ld", "param", ..] => result_decides |= decides(meaning, &deciding),
                ["st", "param", ..] => is_deciding = passing_decides,
                _ => {}
            }
            if is_deciding {
                deciding.extend(rows(meaning));
            }
        }
        if deciding.len() == before {
            break;
        }
    }
    for index in volatile {
        instructions[index].trusts_lockstep = !decides(&instructions[index], &deciding);
    }
}
