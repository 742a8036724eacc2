//! The ELF file through which a debugger sees device code as AArch64 code.
//!
//! This module knows the disguise: frames, coordinates and stand-in text. An instruction set adds its lines,
//! functions and variables.

use std::ops::Range;

use gimli::write::{
    Address, AttributeValue, CallFrameInstruction, CommonInformationEntry, Dwarf, DwarfUnit, EndianVec,
    Expression, FileId, FrameDescriptionEntry, FrameTable, LineProgram, LineString, Location, LocationList,
    Sections, Unit, UnitEntryId, UnitTable,
};
use gimli::{AArch64, DwAt, DwTag, Encoding, Format, LittleEndian};
use rewarp_api::disguise::INSTRUCTION_BYTES;
use rewarp_api::disguise::{self, StandIn};
use rewarp_api::isa::{IsaError, Kernel};

use crate::view::COORDINATES;
use crate::window::{CALL_BYTES, RECORD_BYTES};
use crate::{Code, Pc, Site, Successors};

const ENCODING: Encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };

/// One row of the line table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineRow {
    pub pc: Pc,
    pub file: FileId,
    /// 0 for code that belongs to no line.
    pub line: u32,
    pub column: u32,
    pub ends_prologue: bool,
}

/// A debug image under construction.
pub struct Image<'a, Op> {
    code: &'a Code<Op>,
    /// The unit being written, and the strings of all.
    pub dwarf: DwarfUnit,
    units: UnitTable,
}

/// Where a variable lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// From this row of the frame's registers.
    Row(u32),
    /// At this offset in the frame's local memory.
    Local(u64),
    Generic(u64),
}

impl Home {
    /// Pushes the address.
    pub fn push(self, expression: &mut Expression) {
        match self {
            Home::Row(row) => expression.op_breg(AArch64::X29, 4 * i64::from(row)),
            Home::Local(offset) => {
                expression.op_breg(AArch64::SP, 0);
                expression.op_deref();
                expression.op_plus_uconst(offset);
            }
            // LLDB takes `DW_OP_addr` to lie in one of the file's sections.
            Home::Generic(address) => expression.op_constu(address),
        }
    }
}

/// A variable's location, which holds at the addresses `within` or else everywhere.
pub fn location(unit: &mut Unit, data: Expression, within: Option<Range<u64>>) -> AttributeValue {
    let Some(within) = within else { return AttributeValue::Exprloc(data) };
    let [begin, end] = [within.start, within.end].map(Address::Constant);
    AttributeValue::LocationListRef(unit.locations.add(LocationList(vec![Location::StartEnd {
        begin,
        end,
        data,
    }])))
}

fn text(text: &str) -> Vec<u8> {
    let bytes: Vec<u8> = text.bytes().filter(|&byte| byte != 0).collect();
    if bytes.is_empty() { b"?".into() } else { bytes }
}

impl<'a, Op> Image<'a, Op> {
    pub fn new(code: &'a Code<Op>) -> Self {
        Image { code, dwarf: DwarfUnit::new(ENCODING), units: UnitTable::default() }
    }

    /// Begins the compilation unit of the source file `name`, whose instructions are `code`.
    pub fn begin_unit(&mut self, name: &str, code: Range<Pc>) {
        let [folder, file] = [".", name].map(|it| LineString::String(text(it)));
        self.dwarf.unit.line_program =
            LineProgram::new(ENCODING, Default::default(), folder, None, file, None);
        let root = self.dwarf.unit.root();
        self.set_text(root, gimli::DW_AT_name, name);
        self.set(root, gimli::DW_AT_language, AttributeValue::Language(gimli::DW_LANG_C_plus_plus_14));
        self.set(root, gimli::DW_AT_stmt_list, AttributeValue::LineProgramRef);
        // With no base address, the addresses in lists are absolute.
        self.set(root, gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
        self.set_ranges(
            root,
            std::slice::from_ref(&(self.code.address(code.start).0..self.code.address(code.end).0)),
        );
        self.add_coordinates();
    }

    /// `is_wave` says that results lie in a wave's vector registers.
    pub fn end_unit(&mut self, is_wave: bool) {
        crate::results::adapt(&mut self.dwarf.unit, is_wave);
        self.units.add(std::mem::replace(&mut self.dwarf.unit, Unit::new(ENCODING, LineProgram::none())));
    }

    pub fn add(&mut self, parent: UnitEntryId, tag: DwTag) -> UnitEntryId {
        self.dwarf.unit.add(parent, tag)
    }

    pub fn set(&mut self, entry: UnitEntryId, name: DwAt, value: AttributeValue) {
        self.dwarf.unit.get_mut(entry).set(name, value);
    }

    pub fn set_text(&mut self, entry: UnitEntryId, name: DwAt, value: &str) {
        let string = self.dwarf.strings.add(text(value));
        self.set(entry, name, AttributeValue::StringRef(string));
    }

    /// Says which addresses an entry covers.
    pub fn set_ranges(&mut self, entry: UnitEntryId, ranges: &[Range<u64>]) {
        let ranges: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).collect();
        match ranges[..] {
            [] => {}
            [only] if entry != self.dwarf.unit.root() => {
                self.set(entry, gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(only.start)));
                self.set(entry, gimli::DW_AT_high_pc, AttributeValue::Udata(only.end - only.start));
            }
            _ => {
                let list = ranges.iter().map(|range| gimli::write::Range::StartEnd {
                    begin: Address::Constant(range.start),
                    end: Address::Constant(range.end),
                });
                let list = self.dwarf.unit.ranges.add(gimli::write::RangeList(list.collect()));
                self.set(entry, gimli::DW_AT_ranges, AttributeValue::RangeListRef(list));
            }
        }
    }

    /// Marks `entry` as a function with a frame.
    pub fn set_frame(&mut self, entry: UnitEntryId) {
        let mut base = Expression::new();
        Home::Row(0).push(&mut base);
        self.set(entry, gimli::DW_AT_frame_base, AttributeValue::Exprloc(base));
    }

    pub fn file(&mut self, path: &str) -> FileId {
        let lines = &mut self.dwarf.unit.line_program;
        let (folder, name) = match path.rsplit_once('/') {
            Some((folder, name)) => (
                lines.add_directory(LineString::String(text(if folder.is_empty() { "/" } else { folder }))),
                name,
            ),
            None => (lines.default_directory(), path),
        };
        lines.add_file(LineString::String(text(name)), folder, None)
    }

    /// Adds the rows of one function, in order.
    pub fn add_lines(&mut self, code: Range<Pc>, rows: &[LineRow]) {
        let lines = &mut self.dwarf.unit.line_program;
        lines.begin_sequence(Some(Address::Constant(self.code.address(code.start).0)));
        for it in rows {
            let row = lines.row();
            row.address_offset = 4 * u64::from(it.pc - code.start);
            row.file = it.file;
            row.line = it.line.into();
            row.column = it.column.into();
            row.prologue_end = it.ends_prologue;
            lines.generate_row();
        }
        lines.end_sequence(INSTRUCTION_BYTES * u64::from(code.end - code.start));
    }

    /// `threadIdx` and its kin, which lie at the start of the window that `sp` points into.
    fn add_coordinates(&mut self) {
        let root = self.dwarf.unit.root();
        let [word, triple] = [
            (gimli::DW_TAG_base_type, "unsigned int", 4),
            (gimli::DW_TAG_structure_type, "__coordinates", 12),
        ]
        .map(|(tag, name, size)| {
            let entry = self.add(root, tag);
            self.set_text(entry, gimli::DW_AT_name, name);
            self.set(entry, gimli::DW_AT_byte_size, AttributeValue::Udata(size));
            entry
        });
        self.set(word, gimli::DW_AT_encoding, AttributeValue::Encoding(gimli::DW_ATE_unsigned));
        for (name, offset) in [("x", 0), ("y", 4), ("z", 8)] {
            let member = self.add(triple, gimli::DW_TAG_member);
            self.set_text(member, gimli::DW_AT_name, name);
            self.set(member, gimli::DW_AT_type, AttributeValue::UnitRef(word));
            self.set(member, gimli::DW_AT_data_member_location, AttributeValue::Udata(offset));
        }
        for (name, offset) in COORDINATES.into_iter().zip((0..).step_by(16)) {
            let mut location = Expression::new();
            location.op_breg(AArch64::SP, 0);
            location.op_constu(!(CALL_BYTES - 1));
            location.op(gimli::DW_OP_and);
            location.op_plus_uconst(offset);
            let variable = self.add(root, gimli::DW_TAG_variable);
            self.set_text(variable, gimli::DW_AT_name, name);
            self.set(variable, gimli::DW_AT_type, AttributeValue::UnitRef(triple));
            self.set(variable, gimli::DW_AT_external, AttributeValue::Flag(true));
            self.set(variable, gimli::DW_AT_location, AttributeValue::Exprloc(location));
        }
    }

    /// One rule holds at every instruction, since a call pushes its record in one step.
    fn frames(&self, kernels: &[Kernel]) -> FrameTable {
        let mut rule = CommonInformationEntry::new(ENCODING, 4, -8, AArch64::X30);
        rule.add_instruction(CallFrameInstruction::Cfa(AArch64::SP, RECORD_BYTES as i32));
        rule.add_instruction(CallFrameInstruction::Offset(AArch64::X30, -8));
        rule.add_instruction(CallFrameInstruction::Offset(AArch64::X29, -16));
        rule.add_instruction(CallFrameInstruction::ValOffset(AArch64::SP, 0));
        let mut table = FrameTable::default();
        let rule = table.add_cie(rule);
        for function in &self.code.functions {
            let start = self.code.address(function.code.start);
            let mut entry =
                FrameDescriptionEntry::new(Address::Constant(start.0), 4 * function.code.len() as u32);
            if kernels.iter().any(|kernel| kernel.entry == start) {
                entry.add_instruction(0, CallFrameInstruction::Undefined(AArch64::X30));
            }
            table.add_fde(rule, entry);
        }
        table
    }

    pub fn finish(mut self, kernels: &[Kernel]) -> Result<Vec<u8>, IsaError> {
        let failed = |error: &dyn std::fmt::Display| {
            IsaError::Malformed(format!("cannot convert the device code's debug info: {error}"))
        };
        let mut sections = Sections::new(EndianVec::new(LittleEndian));
        let units = std::mem::take(&mut self.units);
        let strings = std::mem::take(&mut self.dwarf.strings);
        Dwarf { units, strings, ..Dwarf::new() }.write(&mut sections).map_err(|error| failed(&error))?;
        self.frames(kernels).write_debug_frame(&mut sections.debug_frame).map_err(|error| failed(&error))?;
        let mut named = Vec::new();
        let Ok(()) = sections.for_each_mut(|id, data| {
            if !data.slice().is_empty() {
                named.push((id.name(), data.take()));
            }
            Ok::<_, std::convert::Infallible>(())
        });
        let code = self.code;
        let functions = code
            .functions
            .iter()
            .map(|it| (&*it.name, code.address(it.code.start)..code.address(it.code.end)));
        let stand_in = |site: &Site<Op>| match &site.successors {
            Successors::Next | Successors::Barrier => StandIn::Plain,
            Successors::Call => StandIn::Call,
            Successors::Listed(targets) if targets.is_empty() => StandIn::Return,
            Successors::Listed(_) => StandIn::Branch,
        };
        disguise::image(code.base, code.sites.iter().map(stand_in), &functions.collect::<Vec<_>>(), &named)
    }
}
