//! Restores the classes, namespaces and names that nvcc flattens, so that expressions can use them.

use std::collections::HashMap;

use gimli::write::{AttributeValue, UnitEntryId};
use rewarp_simt::Image;

use crate::exec::Op;

pub fn name<'a>(image: &'a Image<'_, Op>, entry: UnitEntryId) -> &'a [u8] {
    match image.dwarf.unit.get(entry).get(gimli::DW_AT_name) {
        Some(&AttributeValue::StringRef(id)) => image.dwarf.strings.get(id),
        _ => b"",
    }
}

pub fn type_of(image: &Image<'_, Op>, entry: UnitEntryId) -> Option<UnitEntryId> {
    if let Some(&AttributeValue::UnitRef(id)) = image.dwarf.unit.get(entry).get(gimli::DW_AT_type) {
        Some(id)
    } else {
        None
    }
}

pub fn children(image: &Image<'_, Op>, entry: UnitEntryId, tag: gimli::DwTag) -> Vec<UnitEntryId> {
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
    place_variables(image, root);
    for function in children(image, root, gimli::DW_TAG_subprogram) {
        declare_method(image, function);
    }
}

fn demangled(image: &Image<'_, Op>, entry: UnitEntryId) -> Option<String> {
    let name = Some(name(image, entry)).filter(|name| name.starts_with(b"_Z"))?;
    cpp_demangle::Symbol::new(name).ok()?.demangle(&Default::default()).ok()
}

/// Puts variables into their namespaces. nvcc describes no namespace, and calls such a variable by its linkage name.
///
/// The namespace's functions stay outside it. So that they can use the variable's short name, it is also declared
/// outside, unless something else has that name.
fn place_variables(image: &mut Image<'_, Op>, root: UnitEntryId) {
    let all: Vec<_> = image.dwarf.unit.get(root).children().copied().collect();
    let mut taken: HashMap<Vec<u8>, u32> = all.iter().map(|&it| (name(image, it).into(), 1)).collect();
    let variables = children(image, root, gimli::DW_TAG_variable).into_iter();
    let is_plain = |full: &String| full.chars().all(|it| it.is_alphanumeric() || "_:".contains(it));
    let variables = variables.filter_map(|it| {
        let full = demangled(image, it).filter(is_plain)?;
        let (scopes, short) = full.rsplit_once("::")?;
        // The scope of a static member is a class, which has its entry.
        let is_namespace = scopes.split("::").all(|scope| !taken.contains_key(scope.as_bytes()));
        if is_namespace { Some((it, scopes.to_owned(), short.to_owned())) } else { None }
    });
    let variables: Vec<_> = variables.collect();
    variables.iter().for_each(|(.., short)| *taken.entry(short.clone().into()).or_default() += 1);
    for (variable, scopes, short) in variables {
        let namespace = scopes.split("::").fold(root, |outer, scope| {
            let inner = image.add(outer, gimli::DW_TAG_namespace);
            image.set_text(inner, gimli::DW_AT_name, scope);
            inner
        });
        let placed = image.add(namespace, gimli::DW_TAG_variable);
        copy(
            image,
            variable,
            placed,
            &[gimli::DW_AT_type, gimli::DW_AT_location, gimli::DW_AT_MIPS_linkage_name],
        );
        image.set_text(placed, gimli::DW_AT_name, &short);
        if taken[short.as_bytes()] == 1 {
            image.set_text(variable, gimli::DW_AT_name, &short);
        }
    }
}

/// Gives scoped or nested enumerations, and their values, their short names. nvcc calls them by their linkage names.
fn name_enumerators(image: &mut Image<'_, Op>, entry: UnitEntryId) {
    if [gimli::DW_TAG_enumeration_type, gimli::DW_TAG_enumerator].contains(&image.dwarf.unit.get(entry).tag())
        && let Some(full) = demangled(image, entry)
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
