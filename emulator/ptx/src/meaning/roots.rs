//! Traces each address back, within its function, to the pointers that it may have been computed from.
//!
//! Those are its *roots*. The bounds check uses them to know which buffer or variable an access is meant for, even if
//! it lands in another. The pointers that calls pass are traced in the same way.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rewarp_simt::{Argument, Meaning, Pc, Root, Successors};

use super::opcode;
use crate::exec::Used;
use crate::program::PtxProgram;

const MAX_ROOTS: usize = 3;
const MAX_ROUNDS: usize = 16;

/// A value is the sum of an index and these roots, one of which may be a pointer. `None` if it may be anything.
type Origin = Option<Vec<Root>>;

struct Tracer<'a> {
    module: &'a PtxProgram,
    locals: &'a [Range<u32>],
    /// How many instructions write each row.
    writers: HashMap<u32, u32>,
    /// What all of a register's values have in common, and what it last got in the current basic block.
    common: HashMap<u32, Origin>,
    latest: HashMap<u32, Origin>,
    /// The rows that hold a pointer as an offset in shared memory, which needs only 32 bits.
    shared_offsets: HashSet<u32>,
}

/// Gives each instruction with one address its roots, and each call its arguments. `locals` are the frame's variables,
/// where they are known.
pub fn mark(module: &PtxProgram, code: Range<Pc>, locals: &[Range<u32>], instructions: &mut [Meaning]) {
    let mut tracer = Tracer {
        module,
        locals,
        writers: HashMap::new(),
        common: HashMap::new(),
        latest: HashMap::new(),
        shared_offsets: HashSet::new(),
    };
    let mut targets = HashSet::<Pc>::new();
    for pc in code.clone() {
        module.notes[pc as usize]
            .writes
            .iter()
            .for_each(|it| *tracer.writers.entry(it.row).or_default() += 1);
        if let Successors::Listed(listed) = &module.code.sites[pc as usize].successors {
            targets.extend(listed);
        }
    }
    for _ in 0..MAX_ROUNDS {
        let mut found = Vec::new();
        let mut calls = Vec::new();
        let mut arguments = Vec::new();
        let mut changed = false;
        for pc in code.clone() {
            if pc == code.start || targets.contains(&pc) {
                tracer.latest.clear();
                arguments.clear();
            }
            if let [address] = &module.notes[pc as usize].addresses[..] {
                found.extend(tracer.origin(address).flatten().map(|roots| (pc, roots)));
            }
            let note = &module.notes[pc as usize];
            let words = opcode(module, note);
            if matches!(words[..], ["st", "param", ..] | ["call", ..]) {
                arguments.extend(note.reads.iter().filter_map(|used| tracer.argument(used)));
            }
            if matches!(words[0], "call" | "ret") {
                calls.push((pc, std::mem::take(&mut arguments)));
            }
            changed |= tracer.trace(pc, &words);
        }
        if !changed {
            for (pc, roots) in found {
                instructions[pc as usize].roots = roots;
            }
            for (pc, arguments) in calls {
                instructions[pc as usize].arguments = arguments;
            }
            return;
        }
    }
}

impl Tracer<'_> {
    /// A call's argument, if it is a 64-bit integer and so may be a pointer. It has no roots if its origin is unknown.
    fn argument(&self, used: &Used) -> Option<Argument> {
        let Used::Register(register) = used else { return None };
        if register.ty.bits() != 64 || register.ty.is_float() {
            return None;
        }
        Some(Argument { row: register.row, roots: self.origin(used).flatten().unwrap_or_default() })
    }

    /// `None` for a register whose writers are still to be seen.
    fn origin(&self, used: &Used) -> Option<Origin> {
        Some(Some(match used {
            Used::Register(register) => {
                return self.latest.get(&register.row).or(self.common.get(&register.row)).cloned();
            }
            Used::Constant(_) => Vec::new(),
            &Used::Variable(address) => vec![Root::Variable(address)],
            Used::Frame(bytes) => vec![Root::Local(bytes.clone())],
        }))
    }

    /// Works out the origin of each register that an instruction writes. Returns whether `common` has changed.
    fn trace(&mut self, pc: Pc, words: &[&str]) -> bool {
        let note = &self.module.notes[pc as usize];
        let inputs: Option<Vec<Origin>> = note.reads.iter().map(|used| self.origin(used)).collect();
        let mut changed = false;
        for register in &note.writes {
            if words.starts_with(&["cvta", "to", "shared"]) {
                self.shared_offsets.insert(register.row);
            }
            let keeps_pointer = register.ty.bits() == 64
                || matches!(&note.reads[..], [Used::Register(from)] if self.shared_offsets.contains(&from.row));
            let is_index = |origin: &Origin| origin.as_ref().is_some_and(Vec::is_empty);
            let origin = match (words[0], inputs.as_deref()) {
                ("ld" | "ldu" | "call" | "atom", _)
                    if register.ty.bits() == 64 && !register.ty.is_float() =>
                {
                    let root = if words.contains(&"param") { Root::Parameter } else { Root::Register };
                    let is_written_once = self.writers[&register.row] == 1;
                    if is_written_once { Some(vec![root(register.row)]) } else { None }
                }
                ("ld" | "ldu" | "call" | "atom" | "shfl", _) => Some(Vec::new()),
                (_, None) => continue,
                ("mov" | "cvta" | "cvt", Some([only])) if note.writes.len() == 1 => {
                    only.clone().map(|mut roots| {
                        roots.retain(|root| {
                            keeps_pointer || !matches!(root, Root::Register(_) | Root::Parameter(_))
                        });
                        roots
                    })
                }
                // Compilers take a local variable's address with this unsigned addition, and index with signed ones.
                ("add", Some([Some(frame), _]))
                    if words.contains(&"u64")
                        && let ([Root::Local(whole)], Used::Constant(offset)) =
                            (&frame[..], &note.reads[1]) =>
                {
                    let variable = self
                        .locals
                        .iter()
                        .filter(|it| u64::from(it.start) == u64::from(whole.start).wrapping_add(*offset))
                        .max_by_key(|it| it.end);
                    Some(vec![Root::Local(variable.unwrap_or(whole).clone())])
                }
                ("add", Some([Some(a), Some(b)])) => {
                    Some([&a[..], b].concat()).filter(|all| all.len() <= MAX_ROOTS)
                }
                ("sub", Some([a, b])) if is_index(b) => a.clone(),
                ("mad", Some([Some(_), Some(_), c])) => c.clone(),
                ("selp", Some([a, b, _])) if a == b => a.clone(),
                ("mul" | "shl", _) if register.ty.bits() == 64 => Some(Vec::new()),
                ("mul" | "shl" | "div" | "rem" | "setp", Some(all)) if all.iter().all(Option::is_some) => {
                    Some(Vec::new())
                }
                (_, Some(all)) if all.iter().all(is_index) || register.ty.bits() < 32 => Some(Vec::new()),
                _ => None,
            };
            let common = match self.common.get(&register.row) {
                Some(before) if *before != origin => None,
                _ => origin.clone(),
            };
            changed |= self.common.insert(register.row, common.clone()).as_ref() != Some(&common);
            self.latest.insert(register.row, if note.guard.is_some() { common } else { origin });
        }
        changed
    }
}
