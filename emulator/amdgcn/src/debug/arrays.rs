//! Finds the arrays in the frames of functions that were built without optimisation.
//!
//! The bounds check uses them to find overruns of a local array. Their places come from the DWARF.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{AttributeValue, Operation, constants as c};

use super::entries::Entry;
use super::shared::measure;
use super::{FRAME_POINTER, Reader, STACK_POINTER, Sections, Unit};
use crate::module::Amdgpu;

/// An array's bytes, counted from the frame pointer (0) or the stack pointer (1).
type Array = (usize, Range<u32>);

/// The operation of an attribute whose expression has only one, not counting a suffix that names the address space.
fn only_operation<'a>(
    unit: Unit<'a>,
    entry: &Entry<'a, '_>,
    attribute: gimli::DwAt,
) -> Option<Operation<Reader<'a>>> {
    let mut operations = entry.attr_value(attribute).ok()??.exprloc_value()?.operations(unit.encoding());
    let first = operations.next().ok()??;
    match operations.next().ok()? {
        None | Some(Operation::UnsignedConstant { .. }) => Some(first),
        Some(_) => None,
    }
}

/// The entry of the same unit that an attribute refers to.
pub(super) fn reference<'a, 'u>(
    unit: &'u Unit<'a>,
    entry: &Entry<'a, '_>,
    attribute: gimli::DwAt,
) -> Option<Entry<'a, 'u>> {
    let AttributeValue::UnitRef(offset) = entry.attr_value(attribute).ok()?? else { return None };
    unit.entry(offset).ok()
}

/// A variable's bytes in its frame, and its type.
pub(super) fn placed<'a, 'u>(
    unit: &'u Unit<'a>,
    variable: &Entry<'a, '_>,
) -> Option<(Range<u32>, Entry<'a, 'u>)> {
    let Operation::FrameOffset { offset } = only_operation(*unit, variable, c::DW_AT_location)? else {
        return None;
    };
    let origin = reference(unit, variable, c::DW_AT_abstract_origin);
    let declared = origin.as_ref().unwrap_or(variable);
    let start = u32::try_from(offset).ok()?;
    let size = measure(*unit, declared)?.size;
    Some((start..start.checked_add(size as u32)?, reference(unit, declared, c::DW_AT_type)?))
}

/// A function that was built without optimisation.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    /// The function's index in the module.
    pub function: usize,
    /// Its frame is counted from the frame pointer (0) or the stack pointer (1).
    pub base: usize,
}

/// Returns `None` if the function was optimised, has no code, or has a frame base that is not understood.
fn unoptimised<'a>(module: &Amdgpu, unit: Unit<'a>, function: &Entry<'a, '_>) -> Option<Owner> {
    // Compilers describe the calls of optimised functions, and of no others.
    if [c::DW_AT_call_all_calls, c::DW_AT_GNU_all_call_sites]
        .into_iter()
        .any(|it| matches!(function.attr_value(it), Ok(Some(_))))
    {
        return None;
    }
    let range = module.moved_range(unit.die_ranges(function).ok()?.next().ok()??)?;
    let index = module.code.function_index(module.code.pc(rewarp_schema::CodeAddr(range.start))?);
    let base = match only_operation(unit, function, c::DW_AT_frame_base) {
        _ if module.routines[index].entry.is_some() => 0,
        Some(Operation::Register { register: FRAME_POINTER }) => 0,
        Some(Operation::Register { register: STACK_POINTER }) => 1,
        _ => return None,
    };
    Some(Owner { function: index, base })
}

/// Visits each variable and parameter that lies in the frame of an unoptimised function.
pub(super) fn in_frames(module: &Amdgpu, mut visit: impl for<'a> FnMut(Unit<'a>, &Entry<'a, '_>, Owner)) {
    Sections::read(module).with_units(|units| {
        for &unit in units {
            let mut entries = unit.entries();
            let mut owners = vec![None];
            let mut depth = 0;
            while let Ok(Some((step, entry))) = entries.next_dfs() {
                depth += step;
                owners.truncate(depth.max(1) as usize);
                let owner = match entry.tag() {
                    c::DW_TAG_subprogram => unoptimised(module, unit, entry),
                    _ => owners.last().copied().flatten(),
                };
                owners.push(owner);
                if let Some(owner) = owner
                    && let Some(Operation::FrameOffset { .. }) =
                        only_operation(unit, entry, c::DW_AT_location)
                {
                    visit(unit, entry, owner);
                }
            }
        }
    });
}

/// The local arrays, by function index. Every unoptimised function with variables in its frame has an entry, even if
/// none is an array.
pub fn arrays(module: &Amdgpu) -> HashMap<usize, Vec<Array>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    in_frames(module, |unit, entry, Owner { function, base }| {
        let arrays = all.entry(function).or_default();
        if entry.tag() == c::DW_TAG_variable
            && let Some((bytes, ty)) = placed(&unit, entry)
            && ty.tag() == c::DW_TAG_array_type
        {
            arrays.push((base, bytes));
        }
    });
    all
}
