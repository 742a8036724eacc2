//! Generates a shared library whose every function is a trap.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Verdef, Writer};
use object::{Endianness, elf};
use rewarp_api::plugin::Export;
use rewarp_host::record::{TrapId, trap_code};

/// A trap, and a `ret` that is never reached but tells a disassembler where the function ends.
const FUNCTION_BYTES: usize = 8;
const RET: u8 = 0xc3;
const PAGE: usize = 4096;
const DYNAMIC_ENTRIES: usize = 10;
const SYMBOL_BYTES: u64 = 24;

/// Says that throughout `text_len` bytes at `text`, the return address is on top of the stack.
fn eh_frame(at: usize, text: usize, text_len: usize) -> Vec<u8> {
    // Version 1, "zR", alignments 1 and -8, return address in 16, pc-relative 32-bit addresses;
    // then DW_CFA_def_cfa rsp+8 and DW_CFA_offset 16 at cfa-8.
    const CIE: [u8; 24] =
        [20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0];
    let mut bytes = CIE.to_vec();
    for start in (text..text + text_len).step_by(FUNCTION_BYTES) {
        let cie_pointer = bytes.len() + 4;
        let relative = start.wrapping_sub(at + cie_pointer + 4);
        bytes.extend(
            [16, cie_pointer, relative, FUNCTION_BYTES, 0]
                .map(|word| (word as u32).to_le_bytes())
                .as_flattened(),
        );
    }
    bytes.extend([0; 4]);
    bytes
}

pub fn generate(soname: &str, functions: &[(&str, TrapId, Export)]) -> object::write::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut out = Writer::new(Endianness::Little, true, &mut bytes);
    let text: Vec<u8> =
        functions.iter().flat_map(|&(_, id, _)| trap_code(id).into_iter().chain([RET])).collect();
    let symbols = functions.len() as u32 + 1;
    let mut versions = vec![soname];
    let indices: Vec<u16> = functions
        .iter()
        .map(|&(.., export)| {
            let Export::Versioned(wanted) = export else { return elf::VER_NDX_GLOBAL };
            let known = versions[1..].iter().position(|it| *it == wanted);
            2 + known.unwrap_or_else(|| {
                versions.push(wanted);
                versions.len() - 2
            }) as u16
        })
        .collect();

    out.reserve_file_header();
    out.reserve_program_headers(4);
    out.reserve_null_section_index();
    out.reserve_hash_section_index();
    out.reserve_dynsym_section_index();
    out.reserve_dynstr_section_index();
    out.reserve_gnu_versym_section_index();
    out.reserve_gnu_verdef_section_index();
    let (text_name, text_index) = (out.add_section_name(b".text"), out.reserve_section_index());
    let (frames_name, _) = (out.add_section_name(b".eh_frame"), out.reserve_section_index());
    out.reserve_dynamic_section_index();
    out.reserve_shstrtab_section_index();
    let version_names: Vec<_> = versions.iter().map(|name| out.add_dynamic_string(name.as_bytes())).collect();
    out.reserve_null_dynamic_symbol_index();
    let names: Vec<_> = functions.iter().map(|(name, ..)| out.add_dynamic_string(name.as_bytes())).collect();
    functions.iter().for_each(|_| _ = out.reserve_dynamic_symbol_index());

    let hash_at = out.reserve_hash(symbols, symbols) as u64;
    let dynsym_at = out.reserve_dynsym() as u64;
    let dynstr_at = out.reserve_dynstr() as u64;
    let versym_at = out.reserve_gnu_versym() as u64;
    let verdef_at = out.reserve_gnu_verdef(versions.len(), versions.len()) as u64;
    let text_at = out.reserve(text.len(), FUNCTION_BYTES);
    let frames = eh_frame(text_at + text.len(), text_at, text.len());
    let frames_at = out.reserve(frames.len(), FUNCTION_BYTES);
    out.reserve(1, PAGE);
    let dynamic_at = out.reserve_dynamic(DYNAMIC_ENTRIES) as u64;
    out.reserve_shstrtab();
    out.reserve_section_headers();

    let (os_abi, e_type, e_machine) = (elf::ELFOSABI_NONE, elf::ET_DYN, elf::EM_X86_64);
    out.write_file_header(&FileHeader { os_abi, abi_version: 0, e_type, e_machine, e_entry: 0, e_flags: 0 })?;
    out.write_align_program_headers();
    let (data, dynamic_bytes) = (elf::PF_R | elf::PF_W, 16 * DYNAMIC_ENTRIES);
    for (p_type, p_flags, at, len, align) in [
        (elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, frames_at + frames.len(), PAGE),
        (elf::PT_LOAD, data, dynamic_at, dynamic_bytes, PAGE),
        (elf::PT_DYNAMIC, data, dynamic_at, dynamic_bytes, 8),
        (elf::PT_GNU_STACK, data, 0, 0, 16),
    ] {
        let (p_filesz, p_memsz, p_align) = (len as u64, len as u64, align as u64);
        let (p_offset, p_vaddr, p_paddr) = (at, at, at);
        out.write_program_header(&ProgramHeader {
            p_type,
            p_flags,
            p_offset,
            p_vaddr,
            p_paddr,
            p_filesz,
            p_memsz,
            p_align,
        });
    }

    out.write_hash(symbols, symbols, |i| Some(elf::hash(functions[i.checked_sub(1)? as usize].0.as_bytes())));
    out.write_null_dynamic_symbol();
    for (name, at) in names.into_iter().zip((text_at..).step_by(FUNCTION_BYTES)) {
        out.write_dynamic_symbol(&Sym {
            name: Some(name),
            section: Some(text_index),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: elf::STV_DEFAULT,
            st_shndx: 0,
            st_value: at as u64,
            st_size: FUNCTION_BYTES as u64,
        });
    }
    out.write_dynstr();
    out.write_null_gnu_versym();
    indices.into_iter().for_each(|index| out.write_gnu_versym(index));
    out.write_align_gnu_verdef();
    for (index, &name) in (1..).zip(&version_names) {
        let flags = if index == 1 { elf::VER_FLG_BASE } else { 0 };
        out.write_gnu_verdef(&Verdef { version: elf::VER_DEF_CURRENT, flags, index, aux_count: 1, name });
    }
    out.pad_until(text_at);
    out.write(&text);
    out.write(&frames);
    out.pad_until(dynamic_at as usize);
    out.write_dynamic_string(elf::DT_SONAME, version_names[0]);
    for (tag, value) in [
        (elf::DT_HASH, hash_at),
        (elf::DT_SYMTAB, dynsym_at),
        (elf::DT_SYMENT, SYMBOL_BYTES),
        (elf::DT_STRTAB, dynstr_at),
        (elf::DT_STRSZ, out.dynstr_len() as u64),
        (elf::DT_VERSYM, versym_at),
        (elf::DT_VERDEF, verdef_at),
        (elf::DT_VERDEFNUM, versions.len() as u64),
        (elf::DT_NULL, 0),
    ] {
        out.write_dynamic(tag, value);
    }
    out.write_shstrtab();

    out.write_null_section_header();
    out.write_hash_section_header(hash_at);
    out.write_dynsym_section_header(dynsym_at, 1);
    out.write_dynstr_section_header(dynstr_at);
    out.write_gnu_versym_section_header(versym_at);
    out.write_gnu_verdef_section_header(verdef_at);
    for (name, flags, at, len) in
        [(text_name, elf::SHF_EXECINSTR, text_at, text.len()), (frames_name, 0, frames_at, frames.len())]
    {
        out.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: (elf::SHF_ALLOC | flags).into(),
            sh_addr: at as u64,
            sh_offset: at as u64,
            sh_size: len as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: FUNCTION_BYTES as u64,
            sh_entsize: 0,
        });
    }
    out.write_dynamic_section_header(dynamic_at);
    out.write_shstrtab_section_header();
    Ok(bytes)
}
