//! Reads a debug section of a cubin, applies its relocations, and writes it as a `.section` directive for the PTX.

use std::collections::BTreeMap;
use std::fmt::Write;

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

use crate::code::field;

pub type Cubin<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

pub const ADDRESS_BYTES: usize = 8;
/// Each function's machine code is a section that starts at 0. Here its number is the upper half of its addresses.
const SECTION_SHIFT: u32 = 32;

/// The address at which the section that holds `address` starts.
pub fn section_start(address: u64) -> u64 {
    address >> SECTION_SHIFT << SECTION_SHIFT
}

pub struct Section {
    name: &'static str,
    pub bytes: Vec<u8>,
    /// The addresses of machine code in it, by offset.
    pub code_addresses: BTreeMap<usize, u64>,
    /// The offsets of addresses that PTX knows by a name, with that name.
    pub names: BTreeMap<usize, String>,
}

impl Section {
    pub fn read(cubin: &Cubin<'_>, name: &'static str) -> Option<Self> {
        let stored = cubin.section_by_name(name)?;
        let mut section = Self {
            name,
            bytes: stored.data().ok()?.to_vec(),
            code_addresses: BTreeMap::new(),
            names: BTreeMap::new(),
        };
        for (offset, relocation) in stored.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let symbol = cubin.symbol_by_index(index).ok()?;
            if symbol.kind() == SymbolKind::Section {
                continue;
            }
            let offset = offset as usize;
            let in_place: u64 = field(&section.bytes, offset)?;
            let addend = if relocation.has_implicit_addend() { in_place } else { relocation.addend() as u64 };
            if symbol.kind() == SymbolKind::Text {
                let start = (symbol.section_index().map_or(0, |index| index.0) as u64) << SECTION_SHIFT;
                let address = start.wrapping_add(symbol.address()).wrapping_add(addend);
                section.bytes[offset..][..ADDRESS_BYTES].copy_from_slice(&address.to_le_bytes());
                section.code_addresses.insert(offset, address);
            } else if addend == 0
                && let Ok(name) = symbol.name()
            {
                section.set_name(offset, name);
            }
        }
        Some(section)
    }

    /// Has the address at `offset` written as `name`, unless that is no valid name in PTX.
    pub fn set_name(&mut self, offset: usize, name: &str) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
        if name.chars().all(is_allowed) && name.starts_with(|c: char| !c.is_ascii_digit()) {
            self.names.insert(offset, name.into());
        }
    }

    /// The section as a `.section` directive.
    pub fn as_ptx(&self) -> String {
        let mut text = format!(".section {} {{\n", self.name);
        let mut offset = 0;
        while offset < self.bytes.len() {
            if let Some(name) = self.names.get(&offset) {
                let _ = writeln!(text, ".b64 {name}");
                offset += ADDRESS_BYTES;
                continue;
            }
            let end = self.names.range(offset..).next().map_or(self.bytes.len(), |(&next, _)| next);
            let numbers: Vec<_> = self.bytes[offset..end].iter().map(u8::to_string).collect();
            let _ = writeln!(text, ".b8 {}", numbers.join(","));
            offset = end;
        }
        text + "}\n"
    }
}
