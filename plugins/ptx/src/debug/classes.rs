//! Restores the classes that nvcc describes as plain structures, so that expressions can use their members.

use gimli::write::{AttributeValue, UnitEntryId};
use rewarp_simt::Image;

use crate::exec::Op;

fn name<'a>(image: &'a Image<'_, Op>, entry: UnitEntryId) -> &'a [u8] {
    match image.dwarf.unit.get(entry).get(gimli::DW_AT_name) {
        Some(&AttributeValue::StringRef(id)) => image.dwarf.strings.get(id),
        _ => b"",
    }
}

fn type_of(image: &Image<'_, Op>, entry: UnitEntryId) -> Option<UnitEntryId> {
    if let Some(&AttributeValue::UnitRef(id)) = image.dwarf.unit.get(entry).get(gimli::DW_AT_type) {
        Some(id)
    } else {
        None
    }
}

fn children(image: &Image<'_, Op>, entry: UnitEntryId, tag: gimli::DwTag) -> Vec<UnitEntryId> {
    image
        .dwarf
        .unit
        .get(entry)
        .children()
        .copied()
        .filter(|&child| image.dwarf.unit.get(child).tag() == tag)
        .collect()
}

fn copy(image: &mut Image<'_, Op>, from: UnitEntryId, to: UnitEntryId, names: &[gimli::DwAt]) {
    for &name in names {
        if let Some(value) = image.dwarf.unit.get(from).get(name).cloned() {
            image.set(to, name, value);
        }
    }
}

pub fn restore(image: &mut Image<'_, Op>) {
    let root = image.dwarf.unit.root();
    for class in [gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type]
        .map(|tag| children(image, root, tag))
        .concat()
    {
        // A base class is a member whose name begins like this.
        for member in children(image, class, gimli::DW_TAG_member) {
            if name(image, member).starts_with(b"__b_") {
                let base = image.add(class, gimli::DW_TAG_inheritance);
                copy(image, member, base, &[gimli::DW_AT_type, gimli::DW_AT_data_member_location]);
                image.set(
                    base,
                    gimli::DW_AT_accessibility,
                    AttributeValue::Accessibility(gimli::DW_ACCESS_public),
                );
                image.dwarf.unit.get_mut(class).delete_child(member);
            }
        }
    }
    name_enumerators(image, root);
    for function in children(image, root, gimli::DW_TAG_subprogram) {
        declare_method(image, function);
    }
}

/// nvcc calls a scoped or nested enumeration, and its values, by their linkage names.
fn name_enumerators(image: &mut Image<'_, Op>, entry: UnitEntryId) {
    if [gimli::DW_TAG_enumeration_type, gimli::DW_TAG_enumerator].contains(&image.dwarf.unit.get(entry).tag())
        && name(image, entry).starts_with(b"_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name(image, entry))
        && let Ok(full) = symbol.demangle(&Default::default())
    {
        image.set_text(entry, gimli::DW_AT_name, full.rsplit("::").next().unwrap_or(&full));
    }
    for child in image.dwarf.unit.get(entry).children().copied().collect::<Vec<_>>() {
        name_enumerators(image, child);
    }
}

/// Declares a function whose first parameter is `this` in that parameter's class.
fn declare_method(image: &mut Image<'_, Op>, function: UnitEntryId) -> Option<()> {
    let parameters = children(image, function, gimli::DW_TAG_formal_parameter);
    let this =
        *parameters.first().filter(|&&it| name(image, it) == b"this" && !name(image, function).is_empty())?;
    let is_class = |&it: &UnitEntryId| {
        matches!(
            image.dwarf.unit.get(it).tag(),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type
        )
    };
    let class = std::iter::successors(Some(this), |&it| type_of(image, it)).take(8).find(is_class)?;
    let declaration = image.add(class, gimli::DW_TAG_subprogram);
    copy(
        image,
        function,
        declaration,
        &[gimli::DW_AT_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_type],
    );
    image.set(declaration, gimli::DW_AT_declaration, AttributeValue::Flag(true));
    image.set(this, gimli::DW_AT_artificial, AttributeValue::Flag(true));
    for parameter in parameters {
        let declared = image.add(declaration, gimli::DW_TAG_formal_parameter);
        copy(image, parameter, declared, &[gimli::DW_AT_type, gimli::DW_AT_artificial]);
    }
    image.set(function, gimli::DW_AT_specification, AttributeValue::UnitRef(declaration));
    image.set(function, gimli::DW_AT_object_pointer, AttributeValue::UnitRef(this));
    Some(())
}
