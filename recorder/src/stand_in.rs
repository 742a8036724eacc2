//! Generates a shared library whose every function is a trap.
//!
//! The `object` crate's writer takes two passes in the same order: the first reserves each part, and the second writes it.

use object::write::StringId;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, SectionIndex, Sym, Verdef, Writer};
use object::{Endianness, elf};
use rewarp_api::plugin::Export;
use rewarp_host::record::{TRAP_BYTES, TrapId, trap_code};

/// A trap, and a `ret` that is never reached but tells a disassembler where the function ends.
const FUNCTION_BYTES: usize = TRAP_BYTES + 1;
const RET: u8 = 0xc3;
const PAGE: usize = 4096;
const SEGMENTS: u32 = 4;
const DYNAMIC_ENTRIES: usize = 10;
const DYNAMIC_BYTES: usize = DYNAMIC_ENTRIES * size_of::<elf::Dyn64<Endianness>>();

pub struct Function<'a> {
    pub name: &'a str,
    pub id: TrapId,
    pub export: Export,
}

/// What the first pass has settled. Each address is also the offset in the file.
struct Layout {
    version_names: Vec<StringId>,
    function_names: Vec<StringId>,
    text_name: StringId,
    text_index: SectionIndex,
    frames_name: StringId,
    hash: u64,
    dynsym: u64,
    dynstr: u64,
    versym: u64,
    verdef: u64,
    text: usize,
    frames: usize,
    dynamic: usize,
    eh_frame: Vec<u8>,
}

pub fn generate(soname: &str, functions: &[Function]) -> object::write::Result<Vec<u8>> {
    // The library's own name is its first version.
    let mut versions = vec![soname];
    let mut version_indices = Vec::new();
    for function in functions {
        let mut index = elf::VER_NDX_GLOBAL;
        if let Export::Versioned(wanted) = function.export {
            let known = (1..versions.len()).find(|&place| versions[place] == wanted);
            index += known.unwrap_or(versions.len()) as u16;
            if known.is_none() {
                versions.push(wanted);
            }
        }
        version_indices.push(index);
    }
    let mut bytes = Vec::new();
    let mut out = Writer::new(Endianness::Little, true, &mut bytes);
    let layout = reserve(&mut out, functions, &versions);
    write_headers(&mut out, &layout)?;
    write_symbols(&mut out, &layout, functions, &version_indices);
    out.pad_until(layout.text);
    for function in functions {
        out.write(&trap_code(function.id));
        out.write(&[RET]);
    }
    out.write(&layout.eh_frame);
    write_dynamic(&mut out, &layout);
    out.write_shstrtab();
    write_section_headers(&mut out, &layout);
    Ok(bytes)
}

/// The number of dynamic symbols, with the null one.
fn symbol_count(functions: &[Function]) -> u32 {
    functions.len() as u32 + 1
}

fn reserve<'a>(out: &mut Writer<'a>, functions: &[Function<'a>], versions: &[&'a str]) -> Layout {
    out.reserve_file_header();
    out.reserve_program_headers(SEGMENTS);
    out.reserve_null_section_index();
    out.reserve_hash_section_index();
    out.reserve_dynsym_section_index();
    out.reserve_dynstr_section_index();
    out.reserve_gnu_versym_section_index();
    out.reserve_gnu_verdef_section_index();
    let text_name = out.add_section_name(b".text");
    let text_index = out.reserve_section_index();
    let frames_name = out.add_section_name(b".eh_frame");
    out.reserve_section_index();
    out.reserve_dynamic_section_index();
    out.reserve_shstrtab_section_index();
    let version_names = versions.iter().map(|name| out.add_dynamic_string(name.as_bytes())).collect();
    out.reserve_null_dynamic_symbol_index();
    let mut function_names = Vec::new();
    for function in functions {
        function_names.push(out.add_dynamic_string(function.name.as_bytes()));
        out.reserve_dynamic_symbol_index();
    }

    let hash = out.reserve_hash(symbol_count(functions), symbol_count(functions)) as u64;
    let dynsym = out.reserve_dynsym() as u64;
    let dynstr = out.reserve_dynstr() as u64;
    let versym = out.reserve_gnu_versym() as u64;
    let verdef = out.reserve_gnu_verdef(versions.len(), versions.len()) as u64;
    let text_bytes = functions.len() * FUNCTION_BYTES;
    let text = out.reserve(text_bytes, FUNCTION_BYTES);
    let eh_frame = eh_frame(text..text + text_bytes);
    let frames = out.reserve(eh_frame.len(), FUNCTION_BYTES);
    // What is writable starts on a page of its own.
    out.reserve(1, PAGE);
    let dynamic = out.reserve_dynamic(DYNAMIC_ENTRIES);
    out.reserve_shstrtab();
    out.reserve_section_headers();
    Layout {
        version_names,
        function_names,
        text_name,
        text_index,
        frames_name,
        hash,
        dynsym,
        dynstr,
        versym,
        verdef,
        text,
        frames,
        dynamic,
        eh_frame,
    }
}

/// The section that follows `text`. It says that throughout each function, the return address is on top of the stack.
fn eh_frame(text: std::ops::Range<usize>) -> Vec<u8> {
    // Version 1, "zR", alignments 1 and -8, return address in 16, pc-relative 32-bit addresses;
    // then DW_CFA_def_cfa rsp+8 and DW_CFA_offset 16 at cfa-8.
    const CIE: [u8; 24] =
        [20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0];
    const WORD: usize = size_of::<u32>();
    let mut bytes = CIE.to_vec();
    for start in text.clone().step_by(FUNCTION_BYTES) {
        // An FDE: its length, the way back to the CIE, the function's start and size, and no instructions.
        let cie_pointer = bytes.len() + WORD;
        let relative_start = start.wrapping_sub(text.end + cie_pointer + WORD);
        for word in [4 * WORD, cie_pointer, relative_start, FUNCTION_BYTES, 0] {
            bytes.extend((word as u32).to_le_bytes());
        }
    }
    bytes.extend([0; WORD]);
    bytes
}

fn write_headers(out: &mut Writer, layout: &Layout) -> object::write::Result<()> {
    out.write_file_header(&FileHeader {
        os_abi: elf::ELFOSABI_NONE,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine: elf::EM_X86_64,
        e_entry: 0,
        e_flags: 0,
    })?;
    out.write_align_program_headers();
    let mut segment = |p_type, p_flags, at: usize, len: usize, align: usize| {
        out.write_program_header(&ProgramHeader {
            p_type,
            p_flags,
            p_offset: at as u64,
            p_vaddr: at as u64,
            p_paddr: at as u64,
            p_filesz: len as u64,
            p_memsz: len as u64,
            p_align: align as u64,
        });
    };
    let data = elf::PF_R | elf::PF_W;
    segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, layout.frames + layout.eh_frame.len(), PAGE);
    segment(elf::PT_LOAD, data, layout.dynamic, DYNAMIC_BYTES, PAGE);
    segment(elf::PT_DYNAMIC, data, layout.dynamic, DYNAMIC_BYTES, 8);
    segment(elf::PT_GNU_STACK, data, 0, 0, 16);
    Ok(())
}

fn write_symbols(out: &mut Writer, layout: &Layout, functions: &[Function], version_indices: &[u16]) {
    let hash_of = |symbol: u32| Some(elf::hash(functions[symbol.checked_sub(1)? as usize].name.as_bytes()));
    out.write_hash(symbol_count(functions), symbol_count(functions), hash_of);
    out.write_null_dynamic_symbol();
    for (&name, at) in layout.function_names.iter().zip((layout.text..).step_by(FUNCTION_BYTES)) {
        out.write_dynamic_symbol(&Sym {
            name: Some(name),
            section: Some(layout.text_index),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: elf::STV_DEFAULT,
            st_shndx: 0,
            st_value: at as u64,
            st_size: FUNCTION_BYTES as u64,
        });
    }
    out.write_dynstr();
    out.write_null_gnu_versym();
    for &index in version_indices {
        out.write_gnu_versym(index);
    }
    out.write_align_gnu_verdef();
    for (index, &name) in (elf::VER_NDX_GLOBAL..).zip(&layout.version_names) {
        let flags = if index == elf::VER_NDX_GLOBAL { elf::VER_FLG_BASE } else { 0 };
        out.write_gnu_verdef(&Verdef { version: elf::VER_DEF_CURRENT, flags, index, aux_count: 1, name });
    }
}

fn write_dynamic(out: &mut Writer, layout: &Layout) {
    out.pad_until(layout.dynamic);
    out.write_dynamic_string(elf::DT_SONAME, layout.version_names[0]);
    out.write_dynamic(elf::DT_HASH, layout.hash);
    out.write_dynamic(elf::DT_SYMTAB, layout.dynsym);
    out.write_dynamic(elf::DT_SYMENT, size_of::<elf::Sym64<Endianness>>() as u64);
    out.write_dynamic(elf::DT_STRTAB, layout.dynstr);
    let dynstr_bytes = out.dynstr_len() as u64;
    out.write_dynamic(elf::DT_STRSZ, dynstr_bytes);
    out.write_dynamic(elf::DT_VERSYM, layout.versym);
    out.write_dynamic(elf::DT_VERDEF, layout.verdef);
    out.write_dynamic(elf::DT_VERDEFNUM, layout.version_names.len() as u64);
    out.write_dynamic(elf::DT_NULL, 0);
}

fn write_section_headers(out: &mut Writer, layout: &Layout) {
    out.write_null_section_header();
    out.write_hash_section_header(layout.hash);
    out.write_dynsym_section_header(layout.dynsym, 1);
    out.write_dynstr_section_header(layout.dynstr);
    out.write_gnu_versym_section_header(layout.versym);
    out.write_gnu_verdef_section_header(layout.verdef);
    let section = |name, flags: u32, at: usize, len: usize| SectionHeader {
        name: Some(name),
        sh_type: elf::SHT_PROGBITS,
        sh_flags: flags.into(),
        sh_addr: at as u64,
        sh_offset: at as u64,
        sh_size: len as u64,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: FUNCTION_BYTES as u64,
        sh_entsize: 0,
    };
    let code = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
    out.write_section_header(&section(layout.text_name, code, layout.text, layout.frames - layout.text));
    out.write_section_header(&section(
        layout.frames_name,
        elf::SHF_ALLOC,
        layout.frames,
        layout.eh_frame.len(),
    ));
    out.write_dynamic_section_header(layout.dynamic as u64);
    out.write_shstrtab_section_header();
}
