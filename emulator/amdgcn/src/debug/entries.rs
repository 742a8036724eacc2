//! Copies the DWARF entries of a code object into the debug image: types, functions, scopes and variables.
//!
//! Addresses are moved to the image's on the way, and `locations.rs` translates where each variable lies.

use std::collections::HashMap;
use std::ops::Range;

use gimli::write::{AttributeValue as Out, Expression, FileId, UnitEntryId};
use gimli::{AttributeValue as In, UnitSectionOffset, constants as c};
use rewarp_simt::{COORDINATES, Home, Image, window};

use super::locations::Locations;
use super::{Reader, Unit, lines, shared};
use crate::module::{Amdgpu, Op};

pub type Entry<'a, 'b> = gimli::DebuggingInformationEntry<'b, 'b, Reader<'a>>;

/// Entries deeper than this are left out, since writing them recurses.
const MAX_DEPTH: usize = 200;

struct Copier<'a, 'b> {
    module: &'a Amdgpu,
    image: &'a mut Image<'b, Op>,
    /// The copy of each entry, by the original's offset.
    ids: HashMap<UnitSectionOffset, UnitEntryId>,
    /// The image's file for each file number of the current unit.
    files: HashMap<u64, Option<FileId>>,
}

pub fn copy(module: &Amdgpu, units: &[Unit<'_>], image: &mut Image<'_, Op>) {
    let mut copier = Copier { module, image, ids: HashMap::new(), files: HashMap::new() };
    for &unit in units {
        copier.create(unit);
    }
    for (variable, offset) in shared::offsets(module, &shared::layouts(module, units)) {
        if let Some((&id, offset)) = copier.ids.get(&variable).zip(offset) {
            let mut location = Expression::new();
            Home::Generic(window::SHARED + offset).push(&mut location);
            copier.image.set(id, c::DW_AT_location, Out::Exprloc(location));
        }
    }
    for &unit in units {
        copier.files.clear();
        let mut entries = unit.entries();
        let mut locations = Locations::new(module, unit);
        while let Ok(Some((_, entry))) = entries.next_dfs() {
            if let Some(&id) = copier.ids.get(&entry.offset().to_unit_section_offset(&unit)) {
                copier.fill(unit, entry, id, &mut locations);
            }
        }
    }
}

pub fn name<'a>(unit: Unit<'a>, entry: &Entry<'a, '_>, attribute: gimli::DwAt) -> Option<String> {
    Some(unit.attr_string(entry.attr_value(attribute).ok()??).ok()?.to_string_lossy().into_owned())
}

impl Amdgpu {
    /// Translates a range of code addresses in the file to the debug image's. Returns `None` for code that the linker
    /// dropped.
    pub(super) fn moved_range(&self, range: gimli::Range) -> Option<Range<u64>> {
        let [start, end] = [range.begin, range.end].map(|address| self.code.address(self.pc_from(address)).0);
        if range.begin >= self.text.start && start < end { Some(start..end) } else { None }
    }
}

impl Copier<'_, '_> {
    /// The first pass: adds an empty copy of each wanted entry, so that attributes can refer to later entries.
    fn create(&mut self, unit: Unit<'_>) {
        let mut entries = unit.entries();
        let mut parents = vec![Some(self.image.dwarf.unit.root())];
        let mut depth = 0;
        while let Ok(Some((step, entry))) = entries.next_dfs() {
            depth += step;
            let Ok(depth @ 1..) = usize::try_from(depth) else { continue };
            parents.truncate(depth);
            // The image has `threadIdx` and its kin with their values. HIP's own are empty objects.
            let is_coordinate = depth == 1
                && entry.tag() == c::DW_TAG_variable
                && name(unit, entry, c::DW_AT_name).is_some_and(|name| COORDINATES.contains(&&name[..]));
            let is_wanted = !is_coordinate
                && depth < MAX_DEPTH
                && ![c::DW_TAG_call_site, c::DW_TAG_GNU_call_site, c::DW_TAG_label].contains(&entry.tag());
            let id = match parents.last() {
                Some(&Some(parent)) if is_wanted => Some(self.image.add(parent, entry.tag())),
                _ => None,
            };
            if let Some(id) = id {
                self.ids.insert(entry.offset().to_unit_section_offset(&unit), id);
            }
            parents.push(id);
        }
    }

    /// The second pass: copies the attributes of `entry` to its copy, `id`.
    fn fill<'a>(
        &mut self,
        unit: Unit<'a>,
        entry: &Entry<'a, '_>,
        id: UnitEntryId,
        locations: &mut Locations<'_, 'a>,
    ) {
        let mut ranges = unit.die_ranges(entry).ok();
        let ranges = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
        let ranges: Vec<_> = ranges.filter_map(|range| self.module.moved_range(range)).collect();
        self.image.set_ranges(id, &ranges);
        if entry.tag() == c::DW_TAG_subprogram {
            locations.enter(entry, ranges.first());
        }
        if let Some(location) = locations.of(entry, &mut self.image.dwarf.unit) {
            self.image.set(id, c::DW_AT_location, location);
            // Without a linkage name, LLDB would take a global for a local, and out of scope between launches.
            let is_global = self.image.dwarf.unit.get(id).parent() == Some(self.image.dwarf.unit.root());
            if is_global && let Some(name) = name(unit, entry, c::DW_AT_name) {
                self.image.set_text(id, c::DW_AT_linkage_name, &name);
            }
        }
        let mut attributes = entry.attrs();
        while let Ok(Some(attribute)) = attributes.next() {
            let value = match (attribute.name(), attribute.raw_value()) {
                (
                    c::DW_AT_sibling
                    | c::DW_AT_low_pc
                    | c::DW_AT_high_pc
                    | c::DW_AT_ranges
                    | c::DW_AT_entry_pc,
                    _,
                ) => None,
                (
                    c::DW_AT_location
                    | c::DW_AT_frame_base
                    | c::DW_AT_address_class
                    | c::DW_AT_call_all_calls,
                    _,
                ) => None,
                (c::DW_AT_decl_file | c::DW_AT_call_file, value) => value.udata_value().and_then(|index| {
                    let file = self
                        .files
                        .entry(index)
                        .or_insert_with(|| Some(self.image.file(&lines::path(unit, index)?)));
                    file.map(|file| Out::FileIndex(Some(file)))
                }),
                (_, In::UnitRef(offset)) => {
                    self.ids.get(&offset.to_unit_section_offset(&unit)).copied().map(Out::UnitRef)
                }
                (_, In::DebugInfoRef(offset)) => self.ids.get(&offset.into()).copied().map(Out::UnitRef),
                (_, In::Data1(value)) => Some(Out::Data1(value)),
                (_, In::Data2(value)) => Some(Out::Data2(value)),
                (_, In::Data4(value)) => Some(Out::Data4(value)),
                (_, In::Data8(value)) => Some(Out::Data8(value)),
                (_, In::Udata(value)) => Some(Out::Udata(value)),
                (_, In::Sdata(value)) => Some(Out::Sdata(value)),
                (_, In::Flag(value)) => Some(Out::Flag(value)),
                (_, In::Block(bytes)) => Some(Out::Block(bytes.to_vec())),
                (_, In::Exprloc(bytes)) => Some(Out::Exprloc(Expression::raw(bytes.0.to_vec()))),
                (name, value) => {
                    if let Ok(text) = unit.attr_string(value) {
                        self.image.set_text(id, name, &text.to_string_lossy());
                    }
                    None
                }
            };
            if let Some(value) = value {
                self.image.set(id, attribute.name(), value);
            }
        }
    }
}
