//! Changes the types of results that a debugger would misread after `finish`.
//!
//! The debugger takes device code for AArch64 code. So it looks for each number of an all-floating-point result in a
//! vector register of its own, and for any other result of up to 16 bytes in `x0` and `x1`. The software device shows
//! only one vector register.

use std::collections::HashMap;

use gimli::write::{AttributeValue, DebuggingInformationEntry as Entry, Unit, UnitEntryId};
use gimli::{DwAt, constants as c};

/// How many entries of one type are looked at.
const MAX_ENTRIES: u32 = 256;
const MAX_BYTES: u64 = 16;

fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    Some(match *entry.get(name)? {
        AttributeValue::Data1(value) => value.into(),
        AttributeValue::Data2(value) => value.into(),
        AttributeValue::Data4(value) => value.into(),
        AttributeValue::Data8(value) | AttributeValue::Udata(value) => value,
        AttributeValue::Sdata(value) => value as u64,
        AttributeValue::Encoding(encoding) => encoding.0.into(),
        _ => return None,
    })
}

fn type_of(entry: &Entry) -> Option<UnitEntryId> {
    if let AttributeValue::UnitRef(ty) = *entry.get(c::DW_AT_type)? { Some(ty) } else { None }
}

#[derive(Clone, Copy)]
struct Scalar {
    size: u64,
    is_float: bool,
}

/// Adds each scalar in a type to `into`, and returns the type's size. `left` counts down the entries that may still be
/// looked at.
fn scalars(unit: &Unit, ty: UnitEntryId, left: &mut u32, into: &mut Vec<Scalar>) -> Option<u64> {
    *left = left.checked_sub(1)?;
    let ty = unit.get(ty);
    let is = |name, value: u8| number(ty, name) == Some(value.into());
    let mut children = ty.children().map(|&child| unit.get(child));
    let scalar = match ty.tag() {
        c::DW_TAG_pointer_type | c::DW_TAG_reference_type | c::DW_TAG_rvalue_reference_type => {
            Scalar { size: 8, is_float: false }
        }
        c::DW_TAG_base_type | c::DW_TAG_enumeration_type => Scalar {
            size: number(ty, c::DW_AT_byte_size)?,
            is_float: is(c::DW_AT_encoding, c::DW_ATE_float.0),
        },
        _ if is(c::DW_AT_calling_convention, c::DW_CC_pass_by_reference.0) => return None,
        c::DW_TAG_structure_type | c::DW_TAG_class_type | c::DW_TAG_union_type => {
            for member in children.filter(|it| it.get(c::DW_AT_data_member_location).is_some()) {
                scalars(unit, type_of(member)?, left, into)?;
            }
            return number(ty, c::DW_AT_byte_size);
        }
        c::DW_TAG_array_type => {
            let length = |it| {
                number(it, c::DW_AT_count)
                    .or(number(it, c::DW_AT_upper_bound).map(|last| last.wrapping_add(1)))
            };
            let count = children.try_fold(1, |count, it| length(it)?.checked_mul(count))?;
            return (0..count)
                .try_fold(0, |size, _| scalars(unit, type_of(ty)?, left, into)?.checked_add(size));
        }
        _ => return scalars(unit, type_of(ty)?, left, into),
    };
    into.push(scalar);
    Some(scalar.size)
}

/// A union of `ty` with an integer, which is looked for in `x0` and `x1`.
fn with_bits(unit: &mut Unit, ty: UnitEntryId, size: u64) -> UnitEntryId {
    let [union, bits] = [c::DW_TAG_union_type, c::DW_TAG_base_type].map(|tag| unit.add(unit.root(), tag));
    unit.get_mut(union).set(c::DW_AT_byte_size, AttributeValue::Udata(size));
    let integer = unit.get_mut(bits);
    integer.set(c::DW_AT_name, AttributeValue::String("unsigned int".into()));
    integer.set(c::DW_AT_byte_size, AttributeValue::Udata(4));
    integer.set(c::DW_AT_encoding, AttributeValue::Encoding(c::DW_ATE_unsigned));
    for (name, ty) in [("value", ty), ("first_word", bits)] {
        let member = unit.add(union, c::DW_TAG_member);
        let member = unit.get_mut(member);
        member.set(c::DW_AT_name, AttributeValue::String(name.into()));
        member.set(c::DW_AT_type, AttributeValue::UnitRef(ty));
        member.set(c::DW_AT_data_member_location, AttributeValue::Udata(0));
    }
    union
}

/// The type that a function which returns `ty` is said to return, or `None` if its result cannot be shown.
///
/// A wave's own `v0` has 32 bits, and LLDB takes it for the stand-in. Beyond eight bytes, each scalar begins a register.
fn stand_in(unit: &mut Unit, ty: UnitEntryId, is_wave: bool) -> Option<UnitEntryId> {
    let mut all = Vec::new();
    let size = scalars(unit, ty, &mut { MAX_ENTRIES }, &mut all).filter(|&size| size <= MAX_BYTES)?;
    let is_dense = all.iter().all(|it| (4..=MAX_BYTES).contains(&it.size))
        && all.iter().map(|it| it.size).sum::<u64>() == size;
    let misses_floats = all.iter().all(|it| it.is_float) && (all.len() > 1 || is_wave && size > 4);
    if is_wave && size > 8 && !is_dense {
        return None;
    }
    Some(if misses_floats { with_bits(unit, ty, size.max(4)) } else { ty })
}

pub(crate) fn adapt(unit: &mut Unit, is_wave: bool) {
    let mut entries = vec![unit.root()];
    let mut known = HashMap::new();
    while let Some(id) = entries.pop() {
        let entry = unit.get(id);
        entries.extend(entry.children());
        if entry.tag() != c::DW_TAG_subprogram {
            continue;
        }
        let Some(ty) = type_of(entry) else { continue };
        match *known.entry(ty).or_insert_with(|| stand_in(unit, ty, is_wave)) {
            Some(ty) => unit.get_mut(id).set(c::DW_AT_type, AttributeValue::UnitRef(ty)),
            None => unit.get_mut(id).delete(c::DW_AT_type),
        }
    }
}
