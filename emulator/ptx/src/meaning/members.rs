//! Tells which array of a structure in shared memory an access means, in code that is not optimised.
//!
//! Such code adds a member's offset to the variable's address first, and an index after that.

use std::collections::HashMap;

use rewarp_simt::{Meaning, Member, window};

use super::opcode;
use crate::debug::{Members, base_name};
use crate::exec::Used;
use crate::program::PtxProgram;

#[derive(Clone, Copy)]
struct Pointer<'a> {
    variable: u64,
    /// Its linkage name. Variables of different kernels may have one address.
    name: &'a str,
    offset: u64,
    is_indexed: bool,
}

pub fn mark(module: &PtxProgram, function: usize, members: &Members, instructions: &mut [Meaning]) {
    if members.is_empty() {
        return;
    }
    let code = module.code.functions[function].code.clone();
    let mut writers = HashMap::<u32, u32>::new();
    for register in code.clone().flat_map(|pc| &module.notes[pc as usize].writes) {
        *writers.entry(register.row).or_default() += 1;
    }
    let mut pointers = HashMap::new();
    // A register that is assigned several times is followed only into the next instruction.
    let mut passing = None;
    for pc in code {
        let note = &module.notes[pc as usize];
        let text = &module.text[note.span.clone()];
        let last_word = text.trim_end_matches(';').rsplit([' ', '\t', ',']).next().unwrap_or_default();
        let pointer = |used: &Used| match *used {
            Used::Variable(variable) if window::of(variable) == window::SHARED => {
                Some(Pointer { variable, name: last_word, offset: 0, is_indexed: false })
            }
            Used::Register(register) => pointers.get(&register.row).copied(),
            _ => None,
        };
        if let [address] = &note.addresses[..] {
            instructions[pc as usize].member = pointer(address)
                .filter(|it| it.is_indexed)
                .and_then(|it| member_at(module, function, members, it));
        }
        let result = match (opcode(module, note)[0], &note.reads[..]) {
            ("mov" | "cvt" | "cvta", [only]) => pointer(only),
            ("add", [base, Used::Constant(more)]) => pointer(base).map(|it| {
                if it.is_indexed { it } else { Pointer { offset: it.offset.wrapping_add(*more), ..it } }
            }),
            ("add", [base, _]) => pointer(base).map(|it| Pointer { is_indexed: true, ..it }),
            _ => None,
        };
        if let Some(row) = passing.take() {
            pointers.remove(&row);
        }
        if let (Some(result), [to]) = (result, &note.writes[..]) {
            pointers.insert(to.row, result);
            if writers[&to.row] > 1 {
                passing = Some(to.row);
            }
        }
    }
}

fn member_at(
    module: &PtxProgram,
    function: usize,
    members: &Members,
    pointer: Pointer<'_>,
) -> Option<Box<Member>> {
    let name = base_name(pointer.name).unwrap_or_else(|| pointer.name.into());
    // Several kernels may each have a variable of this name in this place.
    let routines = std::iter::once(&module.routines[function]).chain(&module.routines);
    let mut variables = routines.flat_map(|it| &it.shared);
    let size = variables.find(|it| it.start == pointer.variable as u32 && it.name == name)?.size?;
    let arrays = members.get(&(name, size.into()))?;
    let array = arrays.iter().find(|it| it.bytes.contains(&pointer.offset))?;
    let bytes = pointer.variable + array.bytes.start..pointer.variable.checked_add(array.bytes.end)?;
    Some(Box::new(Member { name: array.name.clone(), bytes }))
}
