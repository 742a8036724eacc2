//! Finds the words of frames that the source does not declare as pointers.
//!
//! With the word after it, which may be stale or a saved register, such a word can look like an address.

use std::collections::HashMap;
use std::ops::Range;

use gimli::constants as c;
use rewarp_simt::Pc;

use super::Unit;
use super::arrays::{Owner, in_frames, placed, reference};
use super::entries::Entry;
use super::shared::{measure, number};
use crate::module::Amdgpu;

/// How many entries of its type are looked at for one variable, and how deep they may nest.
const MAX_ENTRIES: u32 = 4096;
const MAX_DEPTH: u32 = 64;

/// The variables in each unoptimised function's frame, by the function's index.
pub struct Numbers(HashMap<usize, Vec<Variable>>);

struct Variable {
    /// Its bytes are counted from the frame pointer (0) or the stack pointer (1).
    base: usize,
    bytes: Range<u32>,
    pointers: Pointers,
}

/// Where a type has pointers.
enum Pointers {
    Here,
    /// In the parts at these offsets.
    Parts(Vec<(u64, Pointers)>),
    /// In each element of this size.
    Elements(u64, Box<Pointers>),
}

impl Pointers {
    /// Returns `None` if the type is not understood, or has more entries than `left` still allows.
    fn of<'a>(unit: Unit<'a>, ty: &Entry<'a, '_>, depth: u32, left: &mut u32) -> Option<Pointers> {
        if depth >= MAX_DEPTH {
            return None;
        }
        *left = left.checked_sub(1)?;
        let mut inner =
            |it: &Entry<'a, '_>| Self::of(unit, &reference(&unit, it, c::DW_AT_type)?, depth + 1, left);
        Some(match ty.tag() {
            c::DW_TAG_pointer_type | c::DW_TAG_reference_type | c::DW_TAG_rvalue_reference_type => Self::Here,
            c::DW_TAG_base_type | c::DW_TAG_enumeration_type => Self::Parts(Vec::new()),
            c::DW_TAG_array_type => Self::Elements(measure(unit, ty)?.size, inner(ty)?.into()),
            c::DW_TAG_structure_type | c::DW_TAG_class_type | c::DW_TAG_union_type => {
                number(ty, c::DW_AT_byte_size)?;
                let mut tree = unit.entries_tree(Some(ty.offset())).ok()?;
                let mut parts = Vec::new();
                let mut children = tree.root().ok()?.children();
                while let Some(child) = children.next().ok()? {
                    let part = child.entry();
                    if [c::DW_TAG_member, c::DW_TAG_inheritance].contains(&part.tag())
                        && part.attr_value(c::DW_AT_data_member_location).ok()?.is_some()
                    {
                        parts.push((number(part, c::DW_AT_data_member_location)?, inner(part)?));
                    }
                }
                Self::Parts(parts)
            }
            _ => inner(ty)?,
        })
    }

    fn has_one_at(&self, byte: u64) -> bool {
        match self {
            Self::Here => byte == 0,
            Self::Parts(parts) => {
                parts.iter().any(|(start, it)| byte.checked_sub(*start).is_some_and(|at| it.has_one_at(at)))
            }
            Self::Elements(size, element) => element.has_one_at(byte % size),
        }
    }
}

impl Numbers {
    fn read(module: &Amdgpu) -> Numbers {
        let mut all = HashMap::<_, Vec<_>>::new();
        in_frames(module, |unit, entry, Owner { function, base }| {
            let variable = placed(&unit, entry).and_then(|(bytes, ty)| {
                Some(Variable { base, bytes, pointers: Pointers::of(unit, &ty, 0, &mut { MAX_ENTRIES })? })
            });
            all.entry(function).or_default().extend(variable);
        });
        Numbers(all)
    }
}

/// See [`rewarp_simt::Wave::holds_number`].
pub fn holds_number(module: &Amdgpu, pc: Pc, frame: [u32; 2], byte: u32) -> bool {
    let Numbers(all) = module.numbers.get_or_init(|| Numbers::read(module));
    all.get(&module.code.function_index(pc)).into_iter().flatten().any(
        |Variable { base, bytes, pointers }| {
            let byte = byte.wrapping_sub(frame[*base]);
            bytes.contains(&byte) && !pointers.has_one_at((byte - bytes.start).into())
        },
    )
}
