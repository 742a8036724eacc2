//! Decides whether a mapped file is stored whole or in part. For a large ELF file it also makes the *outline*: a copy
//! with just the parts that a debugger reads, such as symbols.

use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};
use rangemap::RangeSet;
use rewarp_symbols::is_toolkit_file;

use crate::layout::{page_of, span, whole_pages};

/// A file up to this size is stored whole.
pub const SMALL_BYTES: u64 = 8 << 20;
/// So is an executable or a library with debug info up to this size, since it is the likeliest to be looked at.
const SMALL_PROGRAM_BYTES: u64 = 64 << 20;
/// An installed library with more debug info than this keeps none of it. PyTorch maps one that has 560 MB.
const INSTALLED_DEBUG_BYTES: u64 = 64 << 20;
/// An outline keeps every section up to this size.
const SMALL_SECTION_BYTES: u64 = 1 << 20;
/// The unwinding tables are loaded like other data, but are always kept, since backtraces need them.
const UNWIND_PREFIX: &[u8] = b".eh_frame";
const DEBUG_SECTIONS: [&[u8]; 2] = [b".debug_info", b".zdebug_info"];
const DEBUG_PREFIXES: [&[u8]; 2] = [b".debug_", b".zdebug_"];

pub enum Plan {
    Whole,
    /// The touched pages, and for an ELF file its outline.
    Partial(Option<Outline>),
}

/// An ELF file without its large sections of data, and of code unless that has debug info. The headers of those
/// sections point past the file's end, so that a debugger asks the program's memory for them and never reads zeros.
pub struct Outline {
    len: u64,
    left_out: RangeSet<u64>,
    patches: Vec<Patch>,
}

/// Bytes of the outline that differ from the file's.
struct Patch {
    offset: u64,
    bytes: Vec<u8>,
}

pub fn plan(path: &Path, file: &File, len: u64) -> Plan {
    // Python's frames are read with the help of its constants.
    let is_python = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libpython"));
    // On FUSE, opening a file again may clear the page tables that tell what was touched.
    let is_on_fuse = fstatfs(file).is_ok_and(|it| it.filesystem_type() == FUSE_SUPER_MAGIC);
    if len <= SMALL_BYTES || is_python || is_on_fuse {
        return Plan::Whole;
    }
    if !super::is_elf(file) {
        return Plan::Partial(None);
    }
    plan_elf(&ReadCache::new(file), len, is_toolkit_file(path)).unwrap_or_else(|error| {
        tracing::info!(%error, "a large ELF file is malformed, so it gives no symbols");
        Plan::Partial(None)
    })
}

fn plan_elf(data: &ReadCache<&File>, len: u64, is_installed: bool) -> object::Result<Plan> {
    let header = FileHeader64::<LE>::parse(data)?;
    let sections = header.sections(LE, data)?;
    let has_interpreter = header.program_headers(LE, data)?.iter().any(|it| it.p_type(LE) == elf::PT_INTERP);
    let is_executable = has_interpreter || header.e_type(LE) == elf::ET_EXEC;
    let has_debug_info = DEBUG_SECTIONS.iter().any(|name| sections.section_by_name(LE, name).is_some());
    if (has_debug_info || is_executable) && len <= SMALL_PROGRAM_BYTES || sections.is_empty() {
        return Ok(Plan::Whole);
    }
    let is_debug_info = |section: &SectionHeader64<LE>| {
        let name = sections.section_name(LE, section).unwrap_or_default();
        DEBUG_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let debug_sizes = sections.iter().filter(|it| is_debug_info(it)).map(|it| it.sh_size(LE));
    let drops_debug_info = is_installed && debug_sizes.fold(0, u64::saturating_add) > INSTALLED_DEBUG_BYTES;
    if drops_debug_info {
        tracing::info!(len, "an installed library's debug info is left out, since it is too large");
    }
    let keeps_code = has_debug_info && !drops_debug_info;

    let mut outline = Outline { len, left_out: RangeSet::new(), patches: Vec::new() };
    for (index, section) in sections.iter().enumerate() {
        let header_offset = header.e_shoff(LE) + (index * size_of::<SectionHeader64<LE>>()) as u64;
        let offsets = span(section.sh_offset(LE), section.sh_size(LE));
        if drops_debug_info && is_debug_info(section) {
            outline.leave_out(offsets);
            // A header of zeros stands for no section.
            outline.patches.push(Patch { offset: header_offset, bytes: vec![0; size_of_val(section)] });
            continue;
        }
        let is_loaded = section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0;
        let is_code = section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0;
        let is_bulk = is_loaded
            && !(is_code && keeps_code)
            && section.sh_type(LE) == elf::SHT_PROGBITS
            && section.sh_size(LE) > SMALL_SECTION_BYTES
            && !sections.section_name(LE, section)?.starts_with(UNWIND_PREFIX);
        if is_bulk {
            outline.leave_out(offsets);
            let offset = header_offset + offset_of!(SectionHeader64<LE>, sh_offset) as u64;
            outline.patches.push(Patch { offset, bytes: len.to_le_bytes().into() });
        }
    }
    Ok(Plan::Partial(Some(outline)))
}

impl Outline {
    fn leave_out(&mut self, offsets: Range<u64>) {
        let pages = whole_pages(offsets.start)..page_of(offsets.end.min(self.len));
        if !pages.is_empty() {
            self.left_out.insert(pages);
        }
    }

    /// The runs of offsets that the outline keeps. Zeros lie between them.
    pub fn kept(&self) -> Vec<Range<u64>> {
        self.left_out.gaps(&(0..self.len)).collect()
    }

    /// Reads the outline's bytes at `offsets`, which must lie in one of the runs that it keeps.
    pub fn reader<'a>(&'a self, file: &'a File, offsets: Range<u64>) -> impl Read {
        OutlineReader { outline: self, file, offsets }
    }
}

struct OutlineReader<'a> {
    outline: &'a Outline,
    file: &'a File,
    offsets: Range<u64>,
}

impl Read for OutlineReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.offsets.end - self.offsets.start).min(into.len() as u64);
        let len = self.file.read_at(&mut into[..wanted as usize], self.offsets.start)?;
        let read = span(self.offsets.start, len as u64);
        for patch in &self.outline.patches {
            for (offset, &byte) in (patch.offset..).zip(&patch.bytes) {
                if read.contains(&offset) {
                    into[(offset - read.start) as usize] = byte;
                }
            }
        }
        self.offsets.start = read.end;
        Ok(len)
    }
}
