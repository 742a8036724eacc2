//! Finds where `__shared__` variables lie, which the compiler's DWARF does not say.
//!
//! LLVM packs a kernel's variables by a rule that depends only on their sizes, alignments and names. A variable gets
//! a place here if the rule, for one of the likely sets of variables, gives just the size that the kernel has.

use std::cmp::Reverse;
use std::collections::HashMap;

use gimli::{AttributeValue, UnitOffset, UnitSectionOffset, constants as c};

use super::Unit;
use super::entries::{Entry, name};
use crate::module::Amdgpu;

#[derive(Clone)]
pub struct Variable {
    pub id: UnitSectionOffset,
    pub name: String,
    pub size: u64,
    align: u64,
    /// The index of the function that declares it, if that function has code.
    owner: Option<usize>,
    /// Its DWARF says that it is shared, as older compilers' does. Newer ones give it no location, as if it were
    /// optimised away.
    is_marked: bool,
    is_array: bool,
    /// Its place among its owner's variables of the same size: by declaration in LLVM 15, and by linkage name from 17.
    order: Option<String>,
}

/// Each kernel's function, with its variables and their offsets.
pub type Layouts = Vec<(usize, Vec<(Variable, u64)>)>;

pub(super) fn number(entry: &Entry<'_, '_>, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr_value(attribute).ok()??.udata_value()
}

fn type_of(entry: &Entry<'_, '_>) -> Option<UnitOffset> {
    match entry.attr_value(c::DW_AT_type).ok()?? {
        AttributeValue::UnitRef(offset) => Some(offset),
        _ => None,
    }
}

pub(super) struct Measure {
    pub size: u64,
    pub is_array: bool,
}

/// The size of a variable's type. Returns `None` if that is unknown, or too large for shared or local memory.
pub(super) fn measure(unit: Unit<'_>, variable: &Entry<'_, '_>) -> Option<Measure> {
    const MAX_NESTING: usize = 32;
    const MAX_BYTES: u64 = 1 << 20;
    let mut offset = type_of(variable)?;
    let mut count = None;
    for _ in 0..MAX_NESTING {
        let entry = unit.entry(offset).ok()?;
        let mut element = number(&entry, c::DW_AT_byte_size);
        if entry.tag() == c::DW_TAG_pointer_type {
            element.get_or_insert(8);
        }
        if let Some(element) = element {
            let size =
                element.checked_mul(count.unwrap_or(1)).filter(|size| (1..MAX_BYTES).contains(size))?;
            return Some(Measure { size, is_array: count.is_some() });
        }
        let mut tree = unit.entries_tree(Some(offset)).ok()?;
        let mut ranges = tree.root().ok()?.children();
        while let Some(range) = ranges.next().ok()? {
            count = Some(number(range.entry(), c::DW_AT_count)?.checked_mul(count.unwrap_or(1))?);
        }
        offset = type_of(&entry)?;
    }
    None
}

/// Reads an entry that may be a shared variable. `llvm` is the compiler's major version.
fn variable<'a>(
    unit: Unit<'a>,
    entry: &Entry<'a, '_>,
    owner: Option<usize>,
    llvm: Option<u32>,
) -> Option<Variable> {
    const SHARED_SUFFIX: [u8; 3] = [c::DW_OP_lit2.0, c::DW_OP_swap.0, c::DW_OP_xderef.0];
    let has = |attribute| entry.attr_value(attribute).ok().flatten();
    let is_marked = match has(c::DW_AT_location) {
        Some(location) if location.exprloc_value()?.0.ends_with(&SHARED_SUFFIX) => true,
        Some(_) => return None,
        None if has(c::DW_AT_const_value).or(has(c::DW_AT_declaration)).is_some() => return None,
        None => false,
    };
    let own = name(unit, entry, c::DW_AT_name)?;
    let Measure { size, is_array } = measure(unit, entry)?;
    let id = entry.offset().to_unit_section_offset(&unit);
    let order = match (llvm, owner) {
        (Some(15), _) => Some(format!("{:020}", entry.offset().0)),
        (Some(17..), Some(_)) => Some(format!("{}{own}", own.len())),
        (Some(17..), None) => name(unit, entry, c::DW_AT_linkage_name).or(Some(own.clone())),
        _ => None,
    };
    let align =
        size.next_power_of_two().min(16).max(number(entry, c::DW_AT_alignment).unwrap_or(1).min(1 << 16));
    Some(Variable { id, name: own, size, align, owner, is_marked, is_array, order })
}

/// Collects the variables of a unit that may be shared.
fn candidates(module: &Amdgpu, unit: Unit<'_>, into: &mut Vec<Variable>) {
    let mut entries = unit.entries();
    let mut owners = vec![None];
    let mut depth = 0;
    let mut llvm = None;
    while let Ok(Some((step, entry))) = entries.next_dfs() {
        depth += step;
        owners.truncate(depth.max(1) as usize);
        let mut owner = owners.last().copied().flatten();
        if let Some(producer) = name(unit, entry, c::DW_AT_producer) {
            llvm = producer
                .split_once("clang version ")
                .and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        } else if entry.tag() == c::DW_TAG_subprogram {
            let range = unit.die_ranges(entry).ok().and_then(|mut it| module.moved_range(it.next().ok()??));
            let pc = range.and_then(|range| module.code.pc(rewarp_schema::CodeAddr(range.start)));
            owner = pc.map(|pc| module.code.function_index(pc));
        } else if entry.tag() == c::DW_TAG_variable {
            into.extend(variable(unit, entry, owner, llvm));
        }
        owners.push(owner);
    }
}

/// Lays variables out from `start` as LLVM does, and returns their offsets and the end. The best aligned and then the
/// largest come first, and gaps are filled with whatever needs the least padding.
///
/// A variable that could have changed places with another takes up its room, but is not returned.
fn pack(mut variables: Vec<&Variable>, start: u64) -> (Vec<(Variable, u64)>, u64) {
    variables.sort_by_key(|it| (Reverse(it.align), Reverse(it.size), &it.order));
    let start = start.next_multiple_of(variables.first().map_or(1, |it| it.align));
    let all = variables.clone();
    let mut placed = Vec::new();
    let mut end = 0_u64;
    while let Some(best) =
        (0..variables.len()).min_by_key(|&index| end.next_multiple_of(variables[index].align))
    {
        let variable = variables.remove(best);
        end = end.next_multiple_of(variable.align) + variable.size;
        let is_rival = |it: &&Variable| {
            (it.size, it.align) == (variable.size, variable.align)
                && it.id != variable.id
                && (it.owner != variable.owner || it.order == variable.order)
        };
        if !all.iter().any(is_rival) {
            placed.push((variable.clone(), start + end - variable.size));
        }
    }
    (placed, start + end)
}

/// Tries each likely set of variables for each kernel, and keeps the first whose size is the kernel's.
pub fn layouts(module: &Amdgpu, units: &[Unit<'_>]) -> Layouts {
    /// The time for packing grows with the square of the number of variables.
    const MOST_VARIABLES: usize = 64;
    let mut all = Vec::new();
    for &unit in units {
        candidates(module, unit, &mut all);
    }
    let has_marks = all.iter().any(|it| it.is_marked);
    all.retain(|it| it.is_marked == has_marks);
    let is_kernel =
        |it: &Variable| it.owner.is_some_and(|function| module.routines[function].entry.is_some());
    // Variables that no kernel declares: those of called functions, and those of no known function.
    let (called, loose): (Vec<_>, Vec<_>) = all
        .iter()
        .filter(|it| !is_kernel(it) && (it.is_marked || it.is_array))
        .partition(|it| it.owner.is_some());
    let layout = |entry: &crate::dispatch::Entry| {
        let own: Vec<_> = all.iter().filter(|it| it.owner == Some(entry.function)).collect();
        let arrays = own.iter().copied().filter(|it| it.is_marked || it.is_array).collect();
        let mut sets = Vec::new();
        for own in [own, arrays] {
            for loose in [&[][..], &loose] {
                sets.push((Vec::new(), [&own, loose].concat()));
                // Older compilers keep the variables of called functions together, before the kernel's.
                sets.push(if has_marks {
                    (called.clone(), [&own, loose].concat())
                } else {
                    (Vec::new(), [&own, loose, &called].concat())
                });
            }
        }
        sets.retain(|(first, second)| first.len() + second.len() <= MOST_VARIABLES);
        // Dynamic shared memory may have added padding for its own alignment.
        for align in [1, 4, 8, 16] {
            for (first, second) in &sets {
                let (first, middle) = pack(first.clone(), 0);
                let (second, end) = pack(second.clone(), middle);
                if end.next_multiple_of(align) == u64::from(entry.described.shared_bytes) {
                    return Some((entry.function, [first, second].concat()));
                }
            }
        }
        tracing::info!(kernel = entry.described.name, "the places of its shared variables are not known");
        None
    };
    module.entries.iter().filter(|entry| entry.described.shared_bytes > 0).filter_map(layout).collect()
}

/// Each variable's offset, or `None` if kernels differ on it. If some kernel's layout is unknown, only the variables
/// that kernels themselves declare are listed, since that kernel may use any of the others.
pub fn offsets(module: &Amdgpu, layouts: &Layouts) -> HashMap<UnitSectionOffset, Option<u64>> {
    let all_placed =
        module.entries.iter().filter(|entry| entry.described.shared_bytes > 0).count() == layouts.len();
    let mut offsets = HashMap::new();
    for (function, variables) in layouts {
        for (variable, offset) in variables.iter().filter(|(it, _)| all_placed || it.owner == Some(*function))
        {
            let known = offsets.entry(variable.id).or_insert(Some(*offset));
            *known = known.filter(|known| known == offset);
        }
    }
    offsets
}
