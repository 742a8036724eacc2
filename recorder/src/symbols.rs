//! Finds, in a mapped file, the functions of GPU runtimes and the few of libc that the recorder calls.
//!
//! A runtime may be a shared library, or be linked into the program. Either way it is recognised by the names of its
//! symbols, which the plugins list.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, ReadCache, SectionIndex};
use rewarp_host::record::{CodeMapping, TrapId};

use crate::catalog::Catalog;
use crate::dormant::{self, Dormant};

/// Only the file that defines this is taken for the C library.
const LIBC_MARKER: &str = "__libc_start_main";
pub const LIBC_FUNCTIONS: [&str; 4] = ["printf", "exit", "pthread_create", "pthread_detach"];

/// What a file holds of interest. Functions are given by their offsets in the file.
#[derive(Default)]
pub struct Findings {
    pub traps: Vec<(TrapId, u64)>,
    pub libc: Vec<(&'static str, u64)>,
    pub dormant: Option<Dormant>,
    /// Why this executable cannot be recorded.
    pub refusal: Option<&'static str>,
}

type Header = FileHeader64<LE>;
pub type Data<'a> = &'a ReadCache<&'a File>;
/// The symbols of interest, with the offsets of those that the file defines.
type Symbols<'a> = HashMap<&'a [u8], Vec<u64>>;

/// A file that is no well-formed ELF file holds nothing of interest.
pub fn inspect(mapping: &CodeMapping, catalog: &Catalog) -> Findings {
    try_inspect(&ReadCache::new(&mapping.file), catalog).unwrap_or_else(|error| {
        tracing::info!(%error, path = ?mapping.path, "mapped code is not searched for a runtime");
        Findings::default()
    })
}

fn try_inspect(data: Data, catalog: &Catalog) -> object::Result<Findings> {
    let header = Header::parse(data)?;
    let segments = header.program_headers(LE, data)?;
    let sections = header.sections(LE, data)?;
    let symbols = find_symbols(data, segments, &sections, catalog)?;
    let offset_of = |name: &str| symbols.get(name.as_bytes())?.first().copied();
    let is_executable =
        header.e_type(LE) == elf::ET_EXEC || segments.iter().any(|it| it.p_type(LE) == elf::PT_INTERP);

    let mut findings = Findings::default();
    let mut holds_a_library = false;
    // Later libraries go first. Of two with the same functions, the later has all the earlier's markers, and more.
    let mut taken = HashSet::new();
    for (index, library) in catalog.libraries.iter().enumerate().rev() {
        if library.markers.iter().all(|marker| offset_of(marker).is_some()) {
            holds_a_library |= !library.markers.is_empty();
            for (name, offsets) in &symbols {
                if let Some(id) = catalog.id_in(index, name)
                    && taken.insert(name)
                {
                    findings.traps.extend(offsets.iter().map(|&offset| (id, offset)));
                }
            }
        }
    }
    for library in &catalog.libraries {
        let Some(stripped) = library.stripped else { continue };
        let is_named = |name: &&str| symbols.contains_key(name.as_bytes());
        // A shared library whose functions are answered never calls the runtime that it has inside.
        if library.markers.iter().any(is_named) || holds_a_library && !is_executable {
            continue;
        }
        let needs_it = sections.section_by_name(LE, stripped.section.as_bytes()).is_some();
        if !needs_it && !stripped.imports.iter().all(is_named) {
            continue;
        }
        let functions = (stripped.recognize)(&function_starts(data, &sections)?);
        if functions.is_empty() && needs_it && is_executable {
            findings.refusal = Some(stripped.refusal);
        }
        for (name, address) in functions {
            findings.traps.extend(catalog.id(name.as_bytes()).zip(offset_in_file(segments, address)));
        }
    }
    if holds_a_library && !is_executable {
        let sonames = Vec::from_iter(catalog.plugins.iter().flat_map(|plugin| plugin.dormant_libraries()));
        findings.dormant = dormant::find(data, segments, &sonames);
    }
    findings.traps.sort();
    for name in LIBC_FUNCTIONS {
        // Before glibc 2.34, the thread functions had a library of their own.
        let is_trusted = name.starts_with("pthread") || offset_of(LIBC_MARKER).is_some();
        if is_trusted && let Some(offset) = offset_of(name) {
            findings.libc.push((name, offset));
        }
    }
    Ok(findings)
}

pub fn offset_in_file(segments: &[elf::ProgramHeader64<LE>], address: u64) -> Option<u64> {
    let mut loads = segments.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD);
    let segment = loads.find(|it| address.wrapping_sub(it.p_vaddr(LE)) < it.p_filesz(LE))?;
    Some(address.wrapping_sub(segment.p_vaddr(LE)).wrapping_add(segment.p_offset(LE)))
}

fn function_starts<'a>(
    data: Data<'a>,
    sections: &SectionTable<'a, Header, Data<'a>>,
) -> object::Result<Vec<u64>> {
    let Some((_, frames)) = sections.section_by_name(LE, b".eh_frame") else { return Ok(Vec::new()) };
    let starts = crate::stripped::function_starts(frames.data(LE, data)?, frames.sh_addr(LE));
    Ok(starts.unwrap_or_else(|error| {
        tracing::info!(%error, "a file's functions cannot be listed, so no runtime is recognised in it");
        Vec::new()
    }))
}

fn find_symbols<'a>(
    data: Data<'a>,
    segments: &[elf::ProgramHeader64<LE>],
    sections: &SectionTable<'a, Header, Data<'a>>,
    catalog: &Catalog,
) -> object::Result<Symbols<'a>> {
    let imports = catalog.libraries.iter().filter_map(|library| library.stripped).flat_map(|it| it.imports);
    let from_libc: Vec<&str> = imports.chain(&LIBC_FUNCTIONS).chain([&LIBC_MARKER]).copied().collect();
    let mut found = Symbols::new();
    for table in sections.iter().filter(|it| matches!(it.sh_type(LE), elf::SHT_SYMTAB | elf::SHT_DYNSYM)) {
        let strings = sections.section(SectionIndex(table.sh_link(LE) as usize))?.data(LE, data)?;
        for symbol in table.data_as_array::<elf::Sym64<LE>, _>(LE, data)? {
            let rest = strings.get(symbol.st_name(LE) as usize..).unwrap_or_default();
            // Most of a large library's names are C++'s, and hardly any that are wanted.
            let is_unwanted =
                rest.starts_with(b"_Z") && !catalog.mangled.iter().any(|it| rest.starts_with(it.as_bytes()));
            if is_unwanted || !matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_NOTYPE) {
                continue;
            }
            let name = rest.split(|&byte| byte == 0).next().unwrap_or_default();
            let is_from_libc = from_libc.iter().any(|it| it.as_bytes() == name);
            if !is_from_libc && catalog.id(name).is_none() {
                continue;
            }
            let offsets = found.entry(name).or_default();
            if !symbol.is_undefined(LE)
                && let Some(offset) = offset_in_file(segments, symbol.st_value(LE))
                && !offsets.contains(&offset)
            {
                offsets.push(offset);
            }
        }
    }
    Ok(found)
}
