//! Places a code object's data in device memory.
//!
//! A file's constants and variables move to addresses that the device chooses, so each pointer within them is changed
//! to match.

use std::ops::Range;

use object::ObjectSymbolTable;
use object::{
    Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags, SymbolKind, elf,
};
use rewarp_api::isa::{IsaError, Variable};
use rewarp_schema::DeviceAddr;

use super::metadata::File;
use super::{Place, malformed};

const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;
const MAX_BYTES: u64 = 1 << 40;
/// A block keeps its alignment up to this.
const ALIGNMENT: u64 = 256;

/// Where the addresses in the file have gone.
#[derive(Default)]
pub struct Data {
    /// The constants and the variables, each as one block.
    blocks: Vec<(Range<u64>, DeviceAddr)>,
    /// The variables that the runtime keeps elsewhere.
    apart: Vec<(Range<u64>, DeviceAddr)>,
}

/// The sections that hold data, writable or not.
fn sections<'a, 'b>(
    file: &'b File<'a>,
    writable: bool,
) -> impl Iterator<Item = object::read::elf::ElfSection64<'a, 'b, object::LittleEndian>> {
    file.sections().filter(move |section| {
        let SectionFlags::Elf { sh_flags } = section.flags() else { return false };
        let kind = section.elf_section_header().sh_type.get(object::LittleEndian);
        let flags = sh_flags as u32 & (elf::SHF_ALLOC | elf::SHF_WRITE | elf::SHF_EXECINSTR);
        [elf::SHT_PROGBITS, elf::SHT_NOBITS].contains(&kind)
            && flags == elf::SHF_ALLOC | if writable { elf::SHF_WRITE } else { 0 }
            && section.address().saturating_add(section.size()) < MAX_BYTES
    })
}

/// A pointer in the data.
pub struct Pointer {
    pub at: u64,
    pub target: u64,
}

pub fn pointers(file: &File<'_>) -> Result<Vec<Pointer>, IsaError> {
    let pointer = |(at, relocation): (u64, object::Relocation)| {
        let base = match (relocation.flags(), relocation.target(), file.dynamic_symbol_table()) {
            (RelocationFlags::Elf { r_type: R_AMDGPU_RELATIVE64 }, ..) => 0,
            (
                RelocationFlags::Elf { r_type: R_AMDGPU_ABS64 },
                RelocationTarget::Symbol(index),
                Some(symbols),
            ) => {
                let symbol = symbols.symbol_by_index(index).map_err(malformed)?;
                if symbol.is_undefined() && !symbol.is_weak() {
                    let name = symbol.name().unwrap_or_default();
                    return Err(IsaError::Unsupported(format!(
                        "the code object does not define {name}; link it with -fgpu-rdc"
                    )));
                }
                symbol.address()
            }
            (flags, ..) => {
                return Err(IsaError::Unsupported(format!("the code object has the relocation {flags:?}")));
            }
        };
        Ok(Pointer { at, target: base.wrapping_add_signed(relocation.addend()) })
    };
    file.dynamic_relocations().into_iter().flatten().map(pointer).collect()
}

impl Data {
    pub fn place(file: &File<'_>, place: Place<'_>) -> Result<Data, IsaError> {
        let mut data = Data::default();
        for (name, constant) in [("<constants>", true), ("<data>", false)] {
            let ranges = || sections(file, !constant).map(|it| it.address()..it.address() + it.size());
            let Some(start) = ranges().map(|it| it.start).min() else { continue };
            let end = ranges().map(|it| it.end).max().unwrap_or(start);
            let range = start / ALIGNMENT * ALIGNMENT..end.next_multiple_of(4).max(start + 4);
            let size = range.end - range.start;
            let block =
                place(&Variable { name: name.into(), size, align: ALIGNMENT, constant, inside: None })?;
            for symbol in file.dynamic_symbols().filter(|it| it.kind() == SymbolKind::Data && it.size() > 0) {
                let name = symbol.name().map_err(malformed)?;
                let start = symbol.address();
                let size = symbol.size();
                if range.contains(&start) && size <= range.end - start && !name.ends_with(".kd") {
                    let inside = Some(DeviceAddr(block.0.wrapping_add(start - range.start)));
                    let placed = place(&Variable { name: name.into(), size, align: 1, constant, inside })?;
                    if inside != Some(placed) {
                        data.apart.push((start..start + size, placed));
                    }
                }
            }
            data.blocks.push((range, block));
        }
        Ok(data)
    }

    /// The device address of an address in the file's data. The compiler may compute one just outside the data, from an
    /// array and an offset. That moves with the nearest block.
    pub fn address(&self, address: u64) -> Option<u64> {
        let distance =
            |range: &Range<u64>| range.start.saturating_sub(address).max(address.saturating_sub(range.end));
        let apart = self.apart.iter().find(|(range, _)| range.contains(&address));
        let (range, placed) =
            apart.or_else(|| self.blocks.iter().min_by_key(|(range, _)| distance(range)))?;
        Some(placed.0.wrapping_add(address.wrapping_sub(range.start)))
    }

    /// The initial bytes of the data, with their device addresses. The targets of `pointers` must have been moved
    /// already.
    pub fn contents(
        &self,
        file: &File<'_>,
        pointers: &[Pointer],
    ) -> Result<Vec<(DeviceAddr, Vec<u8>)>, IsaError> {
        let mut all = Vec::new();
        for section in sections(file, false).chain(sections(file, true)) {
            let start = section.address();
            let mut bytes = section.data().map_err(malformed)?.to_vec();
            let within = |address: u64| address.wrapping_sub(start) as usize;
            for &Pointer { at, target } in pointers {
                if let Some(word) = bytes.get_mut(within(at)..).and_then(|rest| rest.first_chunk_mut()) {
                    *word = target.to_le_bytes();
                }
            }
            for (range, placed) in &self.apart {
                all.extend(
                    bytes.get(within(range.start)..within(range.end)).map(|part| (*placed, part.to_vec())),
                );
            }
            let block = self
                .blocks
                .iter()
                .find(|(range, _)| range.contains(&start) && start + bytes.len() as u64 <= range.end);
            if let Some((range, placed)) = block
                && !bytes.is_empty()
            {
                all.push((DeviceAddr(placed.0.wrapping_add(start - range.start)), bytes));
            }
        }
        Ok(all)
    }
}
