//! Makes device code pose as AArch64, since stock debuggers have no GPU architecture.
//!
//! An instruction set gives a debugger an ELF file in which each real instruction has one AArch64 instruction as its
//! stand-in. Those are never executed. They only give lines their addresses, and show where code can branch.

use std::ops::Range;

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use rewarp_schema::CodeAddr;

use crate::isa::{IsaError, Register};

/// Every instruction of device code takes this many code addresses, whatever its real size.
pub const INSTRUCTION_BYTES: u64 = 4;
const PAGE: usize = 0x1000;

/// The AArch64 instruction that stands for a real one. LLDB runs to the next branch when it steps, so an instruction
/// that can jump must not be `Plain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum StandIn {
    /// `nop`
    Plain = 0xd503_201f,
    /// `blr x0`
    Call = 0xd63f_0000,
    /// `br x0`
    Branch = 0xd61f_0000,
    /// `ret`
    Return = 0xd65f_03c0,
}

/// The address of the instruction with this index, in code that begins at `base`.
pub fn instruction_address(base: CodeAddr, index: u32) -> CodeAddr {
    CodeAddr(base.0 + INSTRUCTION_BYTES * u64::from(index))
}

/// AArch64's core registers, in the order that GDB demands, and `v0` for floating-point results.
pub fn stand_in_registers() -> Vec<Register> {
    let register =
        |name: String, bits, dwarf, generic| Register { name, bits, dwarf, generic, stand_in: true };
    // LLDB's generic names for `x0`, `x29` and `x30`.
    let generic =
        |number| [(0, "arg1"), (29, "fp"), (30, "ra")].iter().find(|it| it.0 == number).map(|it| it.1);
    let general = (0..31).map(|number| register(format!("x{number}"), 64, Some(number), generic(number)));
    // Each has its name, its bits, its DWARF number and its generic name.
    let special = [("sp", 64, Some(31), "sp"), ("pc", 64, Some(32), "pc"), ("cpsr", 32, None, "flags")];
    general
        .chain(special.map(|(name, bits, dwarf, generic)| register(name.into(), bits, dwarf, Some(generic))))
        .chain([register("v0".into(), 128, Some(64), None)])
        .collect()
}

/// An ELF file with `code` from `base` upward, a symbol for each function, and `debug` sections.
pub fn image(
    base: CodeAddr,
    code: impl IntoIterator<Item = StandIn>,
    functions: &[(&str, Range<CodeAddr>)],
    debug: &[(&'static str, Vec<u8>)],
) -> Result<Vec<u8>, IsaError> {
    let text: Vec<u8> = code.into_iter().flat_map(|it| (it as u32).to_le_bytes()).collect();
    let sections: Vec<_> =
        [(".text", &text)].into_iter().chain(debug.iter().map(|(name, bytes)| (*name, bytes))).collect();
    let alignment = |name: &str| if name == ".text" { PAGE } else { 8 };

    // The writer takes two passes, in the same order. The first reserves a place for every part of the file.
    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut file);
    writer.reserve_file_header();
    writer.reserve_program_headers(1);
    // For each section: its index, its name in the string table, and its offset in the file.
    let placed = sections.iter().map(|(name, bytes)| {
        (
            writer.reserve_section_index(),
            writer.add_section_name(name.as_bytes()),
            writer.reserve(bytes.len(), alignment(name)) as u64,
        )
    });
    let placed: Vec<_> = placed.collect();
    let (text_index, _, text_offset) = placed[0];
    writer.reserve_null_symbol_index();
    let names = functions.iter().map(|(name, _)| {
        writer.reserve_symbol_index(Some(text_index));
        writer.add_string(name.as_bytes())
    });
    let names: Vec<_> = names.collect();
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab();
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    // The second pass writes the parts. One segment loads `.text` at `base`.
    let header = FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine: elf::EM_AARCH64,
        e_entry: 0,
        e_flags: 0,
    };
    writer.write_file_header(&header).map_err(|error| IsaError::Malformed(error.to_string()))?;
    writer.write_align_program_headers();
    writer.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: text_offset,
        p_vaddr: base.0,
        p_paddr: base.0,
        p_filesz: text.len() as u64,
        p_memsz: text.len() as u64,
        p_align: PAGE as u64,
    });
    for (name, bytes) in &sections {
        writer.write_align(alignment(name));
        writer.write(bytes);
    }
    writer.write_null_symbol();
    for ((_, range), name) in functions.iter().zip(names) {
        writer.write_symbol(&Sym {
            name: Some(name),
            section: Some(text_index),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: 0,
            st_value: range.start.0,
            st_size: range.end.0 - range.start.0,
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for ((_, bytes), (index, name, offset)) in sections.iter().zip(placed) {
        let is_text = index == text_index;
        writer.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: if is_text { (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into() } else { 0 },
            sh_addr: if is_text { base.0 } else { 0 },
            sh_offset: offset,
            sh_size: bytes.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: INSTRUCTION_BYTES,
            sh_entsize: 0,
        });
    }
    // The argument counts the local symbols. Only the null symbol is one.
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(file)
}
