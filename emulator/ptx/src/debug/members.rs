//! Finds, from the DWARF, the arrays inside shared variables that are structures.
//!
//! The bounds check can then find an index that runs from one member into the next.

use std::collections::HashMap;
use std::ops::Range;

use gimli::write::{AttributeValue, UnitEntryId};
use rewarp_simt::Image;

use super::classes::{children, name, type_of};
use crate::exec::Op;

/// Structures that are nested deeper are left out. Damaged debug info may nest without end.
const MAX_DEPTH: usize = 4;
const MAX_ARRAYS: usize = 256;

/// An array in a structure, with any padding that follows it.
#[derive(Clone, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub bytes: Range<u64>,
}

/// The arrays of each shared structure, by the variable's name and size. The list is empty if several variables share
/// that key and differ in their arrays.
pub type Members = HashMap<(String, u64), Vec<Member>>;

fn number(image: &Image<'_, Op>, entry: UnitEntryId, attribute: gimli::DwAt) -> Option<u64> {
    match image.dwarf.unit.get(entry).get(attribute)? {
        &AttributeValue::Udata(number) => Some(number),

        _ => None,
    }
}

/// An entry's type, under any other names and qualifiers.
fn bare_type(image: &Image<'_, Op>, entry: UnitEntryId) -> Option<(UnitEntryId, gimli::DwTag)> {
    const WRAPPERS: [gimli::DwTag; 3] =
        [gimli::DW_TAG_typedef, gimli::DW_TAG_volatile_type, gimli::DW_TAG_const_type];
    let types = std::iter::successors(type_of(image, entry), |&it| type_of(image, it)).take(2 * MAX_DEPTH);
    types.map(|it| (it, image.dwarf.unit.get(it).tag())).find(|(_, tag)| !WRAPPERS.contains(tag))
}

fn is_structure(tag: gimli::DwTag) -> bool {
    tag == gimli::DW_TAG_structure_type || tag == gimli::DW_TAG_class_type
}

fn add_arrays(
    image: &Image<'_, Op>,
    structure: UnitEntryId,
    bytes: Range<u64>,
    depth: usize,
    all: &mut Vec<Member>,
) {
    let members = children(image, structure, gimli::DW_TAG_member).into_iter();
    let placed =
        |it| Some((it, bytes.start.checked_add(number(image, it, gimli::DW_AT_data_member_location)?)?));
    let members: Vec<_> = members.filter_map(placed).take(MAX_ARRAYS).collect();
    for &(member, start) in &members {
        let end = members.iter().map(|it| it.1).filter(|&next| next > start).min().unwrap_or(bytes.end);
        match bare_type(image, member) {
            _ if all.len() == MAX_ARRAYS => return,
            Some((_, gimli::DW_TAG_array_type)) => all.push(Member {
                name: String::from_utf8_lossy(name(image, member)).into(),
                bytes: start..end,
            }),
            Some((inner, tag)) if is_structure(tag) && depth + 1 < MAX_DEPTH && inner != structure => {
                add_arrays(image, inner, start..end, depth + 1, all)
            }
            _ => {}
        }
    }
}

/// Adds to `members` the arrays of each structure variable in the image's present unit whose name `is_wanted`.
pub fn collect(image: &Image<'_, Op>, is_wanted: impl Fn(&str) -> bool, members: &mut Members) {
    let mut open = vec![image.dwarf.unit.root()];
    while let Some(entry) = open.pop() {
        open.extend(image.dwarf.unit.get(entry).children());
        if image.dwarf.unit.get(entry).tag() == gimli::DW_TAG_variable
            && let Ok(name) = str::from_utf8(name(image, entry))
            && is_wanted(name)
            && let Some((structure, tag)) = bare_type(image, entry)
            && is_structure(tag)
            && let Some(size) = number(image, structure, gimli::DW_AT_byte_size)
        {
            let mut arrays = Vec::new();
            add_arrays(image, structure, 0..size, 0, &mut arrays);
            let known = members.entry((name.into(), size)).or_insert_with(|| arrays.clone());
            if *known != arrays {
                known.clear();
            }
        }
    }
}
