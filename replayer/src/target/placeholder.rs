//! A tiny device library whose function names say why a GPU thread has no code to show.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

/// Below all device code.
const BASE: u64 = 0xffff_0000;
const FUNCTION_BYTES: u64 = 16;
const NOP: u32 = 0xd503_201f;

#[derive(Clone, Copy)]
pub enum Placeholder {
    NoKernel,
    Exited,
    NotStarted,
}

const NAMES: [&str; 3] = ["no_kernel_running", "thread_exited", "thread_not_started"];
const TEXT_OFFSET: u64 = 128;

impl Placeholder {
    pub fn pc(self) -> u64 {
        BASE + TEXT_OFFSET + FUNCTION_BYTES * self as u64
    }
}

pub fn image() -> object::write::Result<Vec<u8>> {
    let text = NOP.to_le_bytes().repeat(NAMES.len() * FUNCTION_BYTES as usize / 4);
    let mut bytes = Vec::new();
    let mut file = Writer::new(Endianness::Little, true, &mut bytes);
    file.reserve_file_header();
    file.reserve_program_headers(1);
    file.reserve_until(TEXT_OFFSET as usize);
    file.reserve(text.len(), 1);
    let (text_name, text_index) = (file.add_section_name(b".text"), file.reserve_section_index());
    let names = NAMES.map(|name| {
        file.reserve_symbol_index(Some(text_index));
        file.add_string(name.as_bytes())
    });
    file.reserve_symtab_section_index();
    file.reserve_symtab();
    file.reserve_strtab_section_index();
    file.reserve_strtab();
    file.reserve_shstrtab_section_index();
    file.reserve_shstrtab();
    file.reserve_section_headers();

    let (e_type, e_machine) = (elf::ET_DYN, elf::EM_AARCH64);
    file.write_file_header(&FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type,
        e_machine,
        e_entry: 0,
        e_flags: 0,
    })?;
    let size = TEXT_OFFSET + text.len() as u64;
    file.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: 0,
        p_vaddr: BASE,
        p_paddr: BASE,
        p_filesz: size,
        p_memsz: size,
        p_align: 4,
    });
    file.pad_until(TEXT_OFFSET as usize);
    file.write(&text);
    file.write_null_symbol();
    for (name, number) in names.into_iter().zip(0..) {
        file.write_symbol(&Sym {
            name: Some(name),
            section: Some(text_index),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: 0,
            st_value: BASE + TEXT_OFFSET + FUNCTION_BYTES * number,
            st_size: FUNCTION_BYTES,
        });
    }
    file.write_strtab();
    file.write_shstrtab();
    file.write_null_section_header();
    file.write_section_header(&SectionHeader {
        name: Some(text_name),
        sh_type: elf::SHT_PROGBITS,
        sh_flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
        sh_addr: BASE + TEXT_OFFSET,
        sh_offset: TEXT_OFFSET,
        sh_size: text.len() as u64,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 4,
        sh_entsize: 0,
    });
    file.write_symtab_section_header(1);
    file.write_strtab_section_header();
    file.write_shstrtab_section_header();
    Ok(bytes)
}
