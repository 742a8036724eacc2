//! Copies the compiler's DWARF entries into the debug image: types, functions, scopes and variables.
//!
//! On the way it mends what a debugger would stumble over, and has `locations.rs` translate where each variable lies.

use std::collections::HashMap;
use std::ops::Range;

use gimli::write::{AttributeValue as Out, Expression, UnitEntryId};
use gimli::{AttributeValue as In, DwAt, EndianSlice, LittleEndian, UnitRef};
use rewarp_simt::{COORDINATES, Pc};

use super::locations::Variable;
use super::{Builder, MAX_DEPTH};
use crate::load::Linked;

const CLASSES: [gimli::DwTag; 3] =
    [gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type, gimli::DW_TAG_union_type];

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Entry<'a, 'd> = gimli::DebuggingInformationEntry<'a, 'a, Bytes<'d>>;

/// The function that an entry lies in, and the instructions of the innermost scope around it.
#[derive(Clone)]
pub struct Scope {
    pub function: usize,
    pub code: Range<Pc>,
}

struct Copier<'a, 'b> {
    builder: &'a mut Builder<'b>,
    linked: &'a Linked<'a>,
    unit: usize,
    /// The copy of each entry, by the original's offset in `.debug_info`.
    copies: HashMap<usize, UnitEntryId>,
    /// The attributes that refer to other entries, with their targets' offsets. They are set once all entries are
    /// copied.
    references: Vec<(UnitEntryId, DwAt, usize)>,
}

pub fn copy<'a>(
    builder: &'a mut Builder<'_>,
    linked: &'a Linked<'a>,
    unit: usize,
    sections: &HashMap<&str, Vec<u8>>,
) -> gimli::Result<()> {
    let section = |id: gimli::SectionId| {
        EndianSlice::new(sections.get(&id.name()[1..]).map_or(&[][..], |it| it), LittleEndian)
    };
    // The assembler makes the line section, so there is none to read.
    let dwarf = gimli::Dwarf::load(|id| Ok::<_, gimli::Error>(section(id)))?;
    let mut copier = Copier { builder, linked, unit, copies: HashMap::new(), references: Vec::new() };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = gimli::Unit {
            abbreviations: dwarf.abbreviations(&header)?,
            header,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase(0),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase(0),
            rnglists_base: gimli::DebugRngListsBase(0),
            line_program: None,
            dwo_id: None,
        };
        copier.copy_unit(unit.unit_ref(&dwarf))?;
    }
    for (entry, name, target) in copier.references {
        if let Some(&target) = copier.copies.get(&target) {
            copier.builder.image.set(entry, name, Out::UnitRef(target));
        }
    }
    Ok(())
}

fn section_offset(unit: UnitRef<'_, Bytes<'_>>, offset: gimli::UnitOffset) -> usize {
    unit.header.offset().as_debug_info_offset().map_or(0, |start| start.0).wrapping_add(offset.0)
}

/// Whether the entry is the member that holds a lambda's captured `this`. nvcc gives it no name, and LLDB needs that
/// name to find the object's members.
fn is_captured_this<'d>(unit: UnitRef<'_, Bytes<'d>>, entry: &Entry<'_, 'd>) -> gimli::Result<bool> {
    if entry.tag() != gimli::DW_TAG_member {
        return Ok(false);
    }
    if let Some(name) = entry.attr_value(gimli::DW_AT_name)?
        && !unit.attr_string(name)?.is_empty()
    {
        return Ok(false);
    }
    let kind = match entry.attr_value(gimli::DW_AT_type)? {
        Some(In::UnitRef(offset)) => Some(offset),
        Some(In::DebugInfoRef(offset)) => offset.to_unit_offset(&unit.header),
        _ => None,
    };
    let Some(kind) = kind else { return Ok(false) };
    // Other members with no name are unions, structures and the padding of bit fields.
    Ok([gimli::DW_TAG_pointer_type, gimli::DW_TAG_const_type].contains(&unit.entry(kind)?.tag()))
}

impl Copier<'_, '_> {
    fn copy_unit(&mut self, unit: UnitRef<'_, Bytes<'_>>) -> gimli::Result<()> {
        let mut cursor = unit.entries();
        let mut depth = 0_usize;
        cursor.next_dfs()?;
        let mut open = vec![(self.builder.image.dwarf.unit.root(), None::<Scope>)];
        while let Some((change, entry)) = cursor.next_dfs()? {
            depth = depth.saturating_add_signed(change);
            open.truncate(depth.max(1));
            if depth != open.len() || depth > MAX_DEPTH || is_left_out(unit, entry, depth)? {
                continue;
            }
            let (mut parent, mut outer) = open[depth - 1].clone();
            // LLDB evaluates nothing in a method of a class that lies in a block, as a lambda's does.
            if outer.is_some() && CLASSES.contains(&entry.tag()) {
                parent = self.builder.image.dwarf.unit.root();
                outer = None;
            }
            let copy = self.builder.image.add(parent, entry.tag());
            self.copies.insert(section_offset(unit, entry.offset()), copy);
            let scope = self.copy_ranges(unit, entry, copy, outer)?;
            let mut attributes = entry.attrs();
            while let Some(attribute) = attributes.next()? {
                // With a linkage name, LLDB would leave a function's shared variables out of `frame variable`.
                let is_local = entry.tag() == gimli::DW_TAG_variable && scope.is_some();
                if !(is_local
                    && [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name]
                        .contains(&attribute.name()))
                {
                    self.copy_attribute(unit, &attribute, copy);
                }
            }
            if is_captured_this(unit, entry)? {
                self.builder.image.set(copy, gimli::DW_AT_name, Out::String(b"this".into()));
            }
            let variable =
                Variable { builder: self.builder, linked: self.linked, scope: scope.as_ref(), unit, entry };
            if let Some(location) = variable.location()? {
                self.builder.image.set(copy, gimli::DW_AT_location, location);
            }
            open.push((copy, scope));
        }
        Ok(())
    }

    /// Copies the entry's ranges of code, and returns the scope of what lies inside the entry.
    fn copy_ranges<'d>(
        &mut self,
        unit: UnitRef<'_, Bytes<'d>>,
        entry: &Entry<'_, 'd>,
        copy: UnitEntryId,
        outer: Option<Scope>,
    ) -> gimli::Result<Option<Scope>> {
        let code = &self.builder.module.code;
        let mut given = unit.die_ranges(entry)?;
        let mut ranges = Vec::new();
        while let Some(range) = given.next()? {
            let pcs = code
                .pc(rewarp_schema::CodeAddr(range.begin))
                .zip(code.pc(rewarp_schema::CodeAddr(range.end.wrapping_sub(4))));
            ranges.extend(pcs.map(|(first, last)| first..last + 1).filter(|it| !it.is_empty()));
        }
        let is_function = entry.tag() == gimli::DW_TAG_subprogram;
        let Some(span) = ranges.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
            return Ok(if is_function { None } else { outer });
        };
        let function = code.function_index(span.start);
        let whole = code.functions[function].code.clone();
        if is_function {
            ranges = vec![whole.clone()];
            self.builder.described.insert(function);
            self.builder.image.set_frame(copy);
        }
        let addresses: Vec<_> = ranges.into_iter().map(|range| self.builder.addresses(range)).collect();
        self.builder.image.set_ranges(copy, &addresses);
        Ok(Some(Scope { function, code: span.start..span.end.min(whole.end) }))
    }

    fn copy_attribute<'d>(
        &mut self,
        unit: UnitRef<'_, Bytes<'d>>,
        attribute: &gimli::Attribute<Bytes<'d>>,
        copy: UnitEntryId,
    ) {
        use gimli::{
            DW_AT_address_class, DW_AT_frame_base, DW_AT_high_pc, DW_AT_location, DW_AT_low_pc, DW_AT_ranges,
            DW_AT_sibling,
        };
        let name = attribute.name();
        if [
            DW_AT_low_pc,
            DW_AT_high_pc,
            DW_AT_ranges,
            DW_AT_frame_base,
            DW_AT_location,
            DW_AT_address_class,
            DW_AT_sibling,
        ]
        .contains(&name)
        {
            return;
        }
        let value = match attribute.raw_value() {
            _ if name == gimli::DW_AT_decl_file || name == gimli::DW_AT_call_file => {
                let number = self
                    .builder
                    .module
                    .lines
                    .file(self.unit, attribute.raw_value().udata_value().unwrap_or(0) as u32);
                let Some(file) = self.builder.file(number) else { return };
                Out::FileIndex(Some(file))
            }
            In::UnitRef(offset) => return self.references.push((copy, name, section_offset(unit, offset))),
            In::DebugInfoRef(offset) => return self.references.push((copy, name, offset.0)),
            In::Block(bytes) if name == gimli::DW_AT_const_value => Out::Block(bytes.to_vec()),
            In::Block(bytes)
                if name == gimli::DW_AT_data_member_location
                    && let Some(offset) = plain_offset(bytes) =>
            {
                Out::Udata(offset)
            }
            In::Block(bytes) | In::Exprloc(gimli::Expression(bytes)) => {
                Out::Exprloc(Expression::raw(bytes.to_vec()))
            }
            In::Flag(flag) => Out::Flag(flag),
            In::Sdata(value) => Out::Sdata(value),
            In::Data8(value) if name != gimli::DW_AT_data_member_location => Out::Data8(value),
            value if let Some(number) = value.udata_value() => Out::Udata(number),
            value => {
                let text = unit.attr_string(value).ok().filter(|text| !text.is_empty());
                return text
                    .into_iter()
                    .for_each(|text| self.builder.image.set_text(copy, name, &text.to_string_lossy()));
            }
        };
        self.builder.image.set(copy, name, value);
    }
}

/// What an expression adds to an address, if that is all that it does.
fn plain_offset(mut expression: Bytes<'_>) -> Option<u64> {
    let operation = gimli::Reader::read_u8(&mut expression).ok()?;
    let offset = gimli::leb128::read::unsigned(&mut expression).ok()?;
    if operation == gimli::DW_OP_plus_uconst.0 && expression.is_empty() { Some(offset) } else { None }
}

/// Whether the entry is nvcc's `void`, which debuggers know as no type at all, or a coordinate such as `threadIdx`,
/// which the image declares itself.
fn is_left_out<'d>(unit: UnitRef<'_, Bytes<'d>>, entry: &Entry<'_, 'd>, depth: usize) -> gimli::Result<bool> {
    let names: &[&str] = match entry.tag() {
        gimli::DW_TAG_unspecified_type => &["void"],
        gimli::DW_TAG_variable if depth == 1 => &COORDINATES,
        _ => return Ok(false),
    };
    let name = entry.attr_value(gimli::DW_AT_name)?.and_then(|name| unit.attr_string(name).ok());
    Ok(name.is_some_and(|name| names.iter().any(|it| it.as_bytes() == name.slice())))
}
