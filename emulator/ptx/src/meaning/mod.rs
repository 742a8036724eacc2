//! Fills in the `Meaning` of each instruction, which is all that the checks know of it.
//!
//! It comes from the opcode and its modifiers, and from the registers that decoding saw it read and write.

mod group_copies;
mod handshakes;
mod members;
mod numbers;
mod polls;
mod roots;

use rewarp_api::flow::Arithmetic;
use rewarp_simt::{Completion, Input, Meaning, Meanings, Queue, Role};

use crate::exec::{Given, Note, Used};
use crate::program::PtxProgram;
use crate::types::Type;

pub fn describe(module: &PtxProgram) -> Meanings {
    let mut instructions: Vec<_> = module.notes.iter().map(|note| meaning(module, note)).collect();
    handshakes::mark(module, &mut instructions);
    group_copies::mark(module, &mut instructions);
    numbers::mark_conversions(module, &mut instructions);
    numbers::mark_poles(module, &mut instructions);
    for (meaning, site) in instructions.iter_mut().zip(&module.code.sites) {
        meaning.only_computes &= !site.meets;
        meaning.meets &= site.meets;
    }
    let (locals, members) = crate::debug::bounds(module);
    for (index, function) in module.code.functions.iter().enumerate() {
        let locals = locals.get(&index).map_or(&[][..], |it| it);
        roots::mark(module, function.code.clone(), locals, &mut instructions);
        members::mark(module, index, &members, &mut instructions);
        handshakes::mark_new_operands(module, function.code.clone(), &mut instructions);
        polls::mark_unheeded_exchanges(module, function.code.clone(), &mut instructions);
        if !module.is_for_lockstep {
            polls::mark_data_loads(module, function.code.clone(), &mut instructions);
        }
    }
    rewarp_simt::mark_refusals(&module.code.functions, &["__nv_", "__clc_"], &mut instructions);
    for (index, meaning) in instructions.iter_mut().enumerate() {
        if loads_nan(module, &module.notes[index]) {
            meaning.refuses = !meaning.converts;
            meaning.may_mean_nan &= !ends_power(module, index);
        }
    }
    Meanings {
        has_cluster_barrier: instructions.iter().any(|it| it.handshake.arrives_at_cluster),
        instructions,
        shared: module.routines.iter().map(|routine| routine.shared.clone()).collect(),
        shared_arguments: module
            .routines
            .iter()
            .map(|routine| routine.shared_arguments.clone())
            .enumerate()
            .collect(),
        heap: module.heap,
        ..Meanings::default()
    }
}

/// Whether it may give the NaN that CUDA's maths functions return.
fn loads_nan(module: &PtxProgram, note: &Note) -> bool {
    const NANS: [&str; 2] = ["0f7FFFFFFF", "0dFFF8000000000000"];
    let text = &module.text[note.span.clone()];
    NANS.iter().any(|nan| text.contains(nan)) && matches!(opcode(module, note)[0], "mov" | "selp")
}

/// Whether this instruction ends an inlined `pow`, which rounds the exponent and then selects a NaN if that was no
/// integer.
fn ends_power(module: &PtxProgram, index: usize) -> bool {
    const MOST_BETWEEN: usize = 5;
    let rounds =
        |note| matches!(opcode(module, note)[..], ["cvt", "rmi" | "rzi", .., to, from] if to == from);
    module.notes[index.saturating_sub(MOST_BETWEEN)..index].iter().any(rounds)
}

/// The instruction's name and modifiers.
fn opcode<'a>(module: &'a PtxProgram, note: &Note) -> Vec<&'a str> {
    let mut words = module.text[note.span.clone()].split_whitespace();
    words.find(|word| !word.starts_with(['@', '!', '%'])).unwrap_or_default().split('.').collect()
}

/// When an instruction's accesses to shared memory are over, if not at once.
fn completion(words: &[&str]) -> Option<Completion> {
    let has = |word| words[1..].contains(&word);
    match words[0] {
        "cp" | "st" | "red" if has("mbarrier::complete_tx::bytes") => Some(Completion::Signal),
        "cp" if has("bulk_group") => Some(Completion::Group(Queue::BulkCopies)),
        "cp" if has("ca") || has("cg") => Some(Completion::Group(Queue::Copies)),
        "wgmma" if has("mma_async") => Some(Completion::Group(Queue::Products)),
        _ => None,
    }
}

fn meaning(module: &PtxProgram, note: &Note) -> Meaning {
    let words = opcode(module, note);
    let has = |choices: &[&str]| words[1..].iter().any(|word| choices.contains(word));
    let types: Vec<_> = words[1..].iter().filter_map(|word| Type::named(word)).collect();
    let is_atomic = matches!(words[0], "atom" | "red" | "mbarrier");
    let role = match words[0] {
        "mov" | "cvta" | "prmt" | "bfi" => Role::Move,
        "cvt" if !types.iter().any(|ty| ty.is_float()) => Role::Move,
        "selp" => Role::Select,
        "and" => Role::Absorb(0),
        "or" if has(&["pred"]) => Role::Absorb(1),
        // It multiplies, since no member of a structure lies there.
        "shl" if matches!(note.reads[..], [_, Used::Constant(bits)] if !bits.is_multiple_of(8)) => {
            Role::Compute
        }
        // Compilers take small structures apart and put them together with these.
        "or" | "shl" | "shr" | "bfe" => Role::Move,
        "shfl" => Role::Shuffle,
        "brx" => Role::Branch,
        "ld" | "ldu" => Role::Load,
        "st" => Role::Store,
        "atom" | "red" if has(&["add", "inc", "dec"]) => Role::Tally,
        "bar" | "barrier"
            if has(&["warp", "arrive"]) || note.reads.len() > 1 + usize::from(has(&["red"])) =>
        {
            Role::Opaque
        }
        "bar" => Role::AlignedBarrier,
        "barrier" if has(&["aligned"]) => Role::AlignedBarrier,
        "call" | "barrier" | "vote" | "match" | "redux" | "mma" | "wmma" | "wgmma" | "movmatrix" | "tex" => {
            Role::Opaque
        }
        _ => Role::Compute,
    };
    let arithmetic = match words[0] {
        _ if has(&["hi", "sat"]) || types.iter().any(|ty| ty.is_float()) => None,
        "add" => Some(Arithmetic::Add),
        "atom" | "red" if has(&["add"]) => Some(Arithmetic::Add),
        "sub" => Some(Arithmetic::Subtract),
        "mul" | "mul24" => Some(Arithmetic::Multiply),
        "mad" | "mad24" => Some(Arithmetic::MultiplyAdd),
        "shl" => Some(Arithmetic::ShiftLeft),
        _ => None,
    };
    // These exchange values, and order no accesses.
    let exchanges = matches!(words[0], "shfl" | "vote" | "match" | "redux" | "elect");
    let names_members = (exchanges || has(&["warp"])) && has(&["sync"]);
    let input = |used: &Used| match *used {
        Used::Register(register) => Input::Register(register.row, register.rows()),
        Used::Constant(bits) | Used::Variable(bits) => Input::Constant(bits),
        Used::Frame(_) => Input::Constant(0),
    };
    let mut meaning = Meaning {
        role,
        members: if names_members { note.reads.last().map(input) } else { None },
        needs_source: role == Role::Shuffle,
        may_shift: has(&["up", "down"]),
        meets: !exchanges,
        completion: completion(&words),
        inputs: note.reads.iter().map(input).collect(),
        // Whatever accesses memory names its address in brackets.
        only_computes: matches!(note.given, Some(Given::Argument(_)))
            || matches!(role, Role::Compute | Role::Move | Role::Select | Role::Absorb(_))
                && !note.writes.is_empty()
                && !module.text[note.span.clone()].contains('['),
        results: note.writes.iter().map(|register| (register.row, register.rows())).collect(),
        filled: note.filled.clone(),
        guard: note.guard_row(),
        address: note
            .addresses
            .iter()
            .find_map(|used| if let Input::Register(row, _) = input(used) { Some(row) } else { None }),
        roots: Vec::new(),

        arithmetic,
        adds: matches!(words[0], "add" | "sub" | "fma"),
        strong: is_atomic || has(&["volatile", "relaxed", "acquire", "release", "mmio", "mbarrier"]),
        releases: matches!(words[0], "membar" | "fence" | "mbarrier")
            || has(&["release", "acq_rel", "exch", "cas", "mbarrier", "mbarrier::complete_tx::bytes"]),
        ..Meaning::default()
    };
    numbers::describe(&mut meaning, &words, &types);
    meaning
}
