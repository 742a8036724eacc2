//! Prepares the copy of a large library for GDB.
//!
//! A trace has only the outline of such a file, in which the sections that are left out begin at the file's end. GDB
//! warns of each. It is content with a section that has no bytes in the file, as in separate debug info. LLDB is not
//! given those, since it would show zeros for them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::elf::{FileHeader64, SHT_NOBITS, SHT_PROGBITS, SectionHeader64};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, ReadCache, bytes_of};

/// The offset of the table of sections, and its entries.
fn section_table(file: &File) -> object::Result<(u64, Vec<SectionHeader64<LE>>)> {
    let cache = ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(&cache)?;
    Ok((header.e_shoff(LE), header.section_headers(LE, &cache)?.to_vec()))
}

/// Marks the sections that an outline leaves out as having no bytes in the file. Any other file stays as it is.
pub fn mark_absent_sections(file: &File) -> io::Result<()> {
    let len = file.metadata()?.len();
    let Ok((table, sections)) = section_table(file) else { return Ok(()) };
    for (index, mut section) in sections.into_iter().enumerate() {
        if section.sh_type.get(LE) == SHT_PROGBITS && section.sh_offset.get(LE) == len {
            section.sh_type.set(LE, SHT_NOBITS);
            file.write_all_at(bytes_of(&section), table + (index * size_of_val(&section)) as u64)?;
        }
    }
    Ok(())
}
