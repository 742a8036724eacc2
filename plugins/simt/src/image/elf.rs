//! Writes the ELF container, the symbols and the stand-in text.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use crate::{Code, Site, Successors};

const PAGE: usize = 0x1000;

/// LLDB runs to the next branch when it steps, so every instruction that can jump must look like one.
fn stand_in<Op>(site: &Site<Op>) -> u32 {
    const NOP: u32 = 0xd503_201f;
    const BLR_X0: u32 = 0xd63f_0000;
    const BR_X0: u32 = 0xd61f_0000;
    const RET: u32 = 0xd65f_03c0;
    match &site.successors {
        Successors::Next | Successors::Barrier => NOP,
        Successors::Call => BLR_X0,
        Successors::Listed(targets) if targets.is_empty() => RET,
        Successors::Listed(_) => BR_X0,
    }
}

pub fn write<Op>(code: &Code<Op>, debug: &[(&'static str, Vec<u8>)]) -> object::write::Result<Vec<u8>> {
    let text: Vec<u8> = code.sites.iter().flat_map(|site| stand_in(site).to_le_bytes()).collect();
    let sections: Vec<_> =
        [(".text", &text)].into_iter().chain(debug.iter().map(|(name, bytes)| (*name, bytes))).collect();
    let alignment = |name: &str| if name == ".text" { PAGE } else { 8 };

    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut file);
    writer.reserve_file_header();
    writer.reserve_program_headers(1);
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
    let names = code.functions.iter().map(|function| {
        writer.reserve_symbol_index(Some(text_index));
        writer.add_string(function.name.as_bytes())
    });
    let names: Vec<_> = names.collect();
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab();
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine: elf::EM_AARCH64,
        e_entry: 0,
        e_flags: 0,
    })?;
    writer.write_align_program_headers();
    writer.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: text_offset,
        p_vaddr: code.base.0,
        p_paddr: code.base.0,
        p_filesz: text.len() as u64,
        p_memsz: text.len() as u64,
        p_align: PAGE as u64,
    });
    for (name, bytes) in &sections {
        writer.write_align(alignment(name));
        writer.write(bytes);
    }
    writer.write_null_symbol();
    for (function, name) in code.functions.iter().zip(names) {
        writer.write_symbol(&Sym {
            name: Some(name),
            section: Some(text_index),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: 0,
            st_value: code.address(function.code.start).0,
            st_size: 4 * function.code.len() as u64,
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
            sh_addr: if is_text { code.base.0 } else { 0 },
            sh_offset: offset,
            sh_size: bytes.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 4,
            sh_entsize: 0,
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(file)
}
