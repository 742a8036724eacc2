//! Finds, in a mapped file, the functions of GPU runtimes and the few of libc that the recorder calls.

use std::collections::HashMap;
use std::fs::File;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, SectionIndex};
use rewarp_host::record::TrapId;

use crate::catalog::Catalog;

/// Only the file that defines this is taken for the C library.
const LIBC_MARKER: &str = "__libc_start_main";
pub const LIBC_FUNCTIONS: [&str; 3] = ["printf", "pthread_create", "pthread_detach"];

/// Functions are given by their offsets in the file.
#[derive(Default)]
pub struct Findings {
    pub traps: Vec<(TrapId, u64)>,
    pub libc: Vec<(&'static str, u64)>,
    /// Why this executable cannot be recorded.
    pub refusal: Option<&'static str>,
}

/// A file that is no well-formed ELF file holds nothing of interest.
pub fn inspect(file: &File, catalog: &Catalog) -> Findings {
    try_inspect(&ReadCache::new(file), catalog).unwrap_or_default()
}

fn try_inspect(data: &ReadCache<&File>, catalog: &Catalog) -> object::Result<Findings> {
    let header = FileHeader64::<LE>::parse(data)?;
    let (segments, sections) = (header.program_headers(LE, data)?, header.sections(LE, data)?);
    let offset_of = |address: u64| {
        let mut loads = segments.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD);
        let segment = loads.find(|it| address.wrapping_sub(it.p_vaddr(LE)) < it.p_filesz(LE))?;
        Some((address - segment.p_vaddr(LE)).wrapping_add(segment.p_offset(LE)))
    };

    // The symbols of interest, with the offsets of those that this file defines.
    let mut found: HashMap<&[u8], Vec<u64>> = HashMap::new();
    for table in sections.iter().filter(|it| matches!(it.sh_type(LE), elf::SHT_SYMTAB | elf::SHT_DYNSYM)) {
        let strings = sections.section(SectionIndex(table.sh_link(LE) as usize))?.data(LE, data)?;
        for symbol in table.data_as_array::<elf::Sym64<LE>, _>(LE, data)? {
            let rest = strings.get(symbol.st_name(LE) as usize..).unwrap_or_default();
            if rest.starts_with(b"_Z") || !matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_NOTYPE) {
                continue;
            }
            let name = rest.split(|&byte| byte == 0).next().unwrap_or_default();
            let from_libc = LIBC_FUNCTIONS.iter().chain([&LIBC_MARKER]).any(|it| it.as_bytes() == name);
            if from_libc || catalog.id(name).is_some() {
                let offsets = found.entry(name).or_default();
                let offset = offset_of(symbol.st_value(LE)).filter(|_| !symbol.is_undefined(LE));
                offsets.extend(offset.filter(|offset| !offsets.contains(offset)));
            }
        }
    }
    let defined = |name: &str| found.get(name.as_bytes()).and_then(|offsets| offsets.first().copied());

    let mut findings = Findings::default();
    let executable =
        header.e_type(LE) == elf::ET_EXEC || segments.iter().any(|it| it.p_type(LE) == elf::PT_INTERP);
    for (index, library) in catalog.libraries.iter().enumerate() {
        if library.markers.iter().all(|marker| defined(marker).is_some()) {
            for (name, offsets) in &found {
                let id = catalog.id(name).filter(|&id| catalog.library(id) == Some(index));
                findings.traps.extend(id.into_iter().flat_map(|id| offsets.iter().map(move |&at| (id, at))));
            }
        } else if let Some((section, reason)) = library.stripped
            && executable
            && sections.section_by_name(LE, section.as_bytes()).is_some()
            && !library.markers.iter().any(|marker| found.contains_key(marker.as_bytes()))
        {
            findings.refusal = Some(reason);
        }
    }
    findings.traps.sort();
    // Before glibc 2.34, the thread functions had a library of their own.
    for name in LIBC_FUNCTIONS.into_iter().filter(|name| *name != "printf" || defined(LIBC_MARKER).is_some())
    {
        findings.libc.extend(defined(name).map(|offset| (name, offset)));
    }
    Ok(findings)
}
