//! Tells the checks the finer points of fences and barriers: their scope, and which way they order accesses.

use std::collections::HashSet;
use std::ops::Range;

use rewarp_simt::{Completion, Handshake, Input, Meaning, Pc, Queue, Role, Successors};

use super::opcode;
use crate::program::PtxProgram;

/// Only OpenCL's modules have this word, in their target.
const OPENCL_TARGET: &str = "texmode_independent";

pub fn mark(module: &PtxProgram, instructions: &mut [Meaning]) {
    // OpenCL's only fence becomes one for the block, and programs use it between blocks too.
    let trusts_scopes = !module.text.contains(OPENCL_TARGET);
    for (meaning, note) in instructions.iter_mut().zip(&module.notes) {
        let words = opcode(module, note);
        let name = words[0];
        let has = |word: &str| words[1..].contains(&word);
        let is_relaxed_exchange = name == "atom" && !has("release") && !has("acq_rel");
        let is_narrow = has("cta")
            || has("proxy")
            || is_relaxed_exchange
            || !matches!(name, "membar" | "fence" | "atom" | "red" | "st");
        let waits = name == "mbarrier" && (has("test_wait") || has("try_wait"));
        meaning.handshake = Handshake {
            stays_in_block: is_narrow && trusts_scopes,
            only_waits: waits,
            only_tells: matches!(name, "red" | "cp" | "mbarrier") && !waits,
            arrives_at_cluster: name == "barrier" && has("cluster") && has("arrive"),
            awaits_only_sources: name == "cp" && has("read"),
            ends_copies: false,
            fences_proxy: name == "fence" && has("proxy") && (has("async") || has("async::generic")),
            fences_products: name == "wgmma" && has("fence"),
            has_new_operands: false,
        };
    }
}

/// Marks each `wgmma` of a function that reads a register which floating-point arithmetic has just written: since the
/// last `wait_group`, product or head of a loop.
pub fn mark_new_operands(module: &PtxProgram, code: Range<Pc>, instructions: &mut [Meaning]) {
    let is_product = |it: &Meaning| it.completion == Some(Completion::Group(Queue::Products));
    if !code.clone().any(|pc| is_product(&instructions[pc as usize])) {
        return;
    }
    let mut heads = HashSet::<Pc>::new();
    for pc in code.clone() {
        if let Successors::Listed(targets) = &module.code.sites[pc as usize].successors {
            heads.extend(targets.iter().filter(|&&target| target <= pc));
        }
    }
    let mut computed = HashSet::new();
    for pc in code {
        let meaning = &mut instructions[pc as usize];
        if heads.contains(&pc)
            || opcode(module, &module.notes[pc as usize]).starts_with(&["wgmma", "wait_group"])
        {
            computed.clear();
        }
        let is_computed = |input: &Input| matches!(input, Input::Register(row, _) if computed.contains(row));
        let takes_computed = meaning.inputs.iter().any(is_computed);
        if is_product(meaning) {
            meaning.handshake.has_new_operands = takes_computed;
            computed.clear();
        } else if meaning.floats.is_some() || meaning.role == Role::Move && takes_computed {
            computed.extend(meaning.results.iter().map(|&(row, _)| row));
        }
    }
}
