//! Tells the volatile loads and the exchanges that may look at a flag from those that only fetch data.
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

/// Whether the results of the instructions `sources` go only through arithmetic into plain stores to global memory.
fn are_only_stored(opcodes: &[Vec<&str>], instructions: &[Meaning], sources: &[usize]) -> bool {
    let results = |meaning: &Meaning| meaning.results.iter().map(|&(row, _)| row).collect::<Vec<_>>();
    let mut derived: HashSet<_> = sources.iter().flat_map(|&index| results(&instructions[index])).collect();
    loop {
        let before = derived.len();
        for (meaning, words) in instructions.iter().zip(opcodes) {
            if meaning.guard.into_iter().chain(meaning.address).any(|row| derived.contains(&row)) {
                return false;
            }
            let is_derived =
                |input: &Input| matches!(input, Input::Register(row, _) if derived.contains(row));
            if !meaning.inputs.iter().any(is_derived) {
                continue;
            }
            match words[..] {
                ["add" | "sub" | "mul" | "mad" | "fma" | "mov" | "cvt" | "shl" | "shr", ..] => {
                    derived.extend(results(meaning))
                }
                ["st", "global", ..] if !meaning.strong => {}
                _ => return false,
            }
        }
        if derived.len() == before {
            return true;
        }
    }
}

/// Marks a function's atomic exchanges as telling their threads nothing, if their results decide nothing and no fence
/// can be near. Such an exchange takes no lock, and waits for no flag.
pub fn mark_unheeded_exchanges(module: &PtxProgram, code: Range<Pc>, instructions: &mut [Meaning]) {
    let notes = &module.notes[code.start as usize..code.end as usize];
    let instructions = &mut instructions[code.start as usize..code.end as usize];
    let is_exchange =
        |&index: &usize| instructions[index].releases && opcode(module, &notes[index])[0] == "atom";
    let exchanges: Vec<_> = (0..notes.len()).filter(is_exchange).collect();
    if exchanges.is_empty() {
        return;
    }
    let opcodes: Vec<_> = notes.iter().map(|note| opcode(module, note)).collect();
    let may_fence =
        |word: &&str| matches!(*word, "call" | "membar" | "fence" | "acquire" | "release" | "acq_rel");
    if !opcodes.iter().flatten().any(may_fence) && are_only_stored(&opcodes, instructions, &exchanges) {
        for index in exchanges {
            instructions[index].handshake.only_tells = true;
        }
    }
}
