//! Gives the copy of a large library a build ID.
//!
//! LLDB names a file that has none by a checksum of all its bytes. For PyTorch's libraries that takes longer than
//! a replay, and gigabytes of memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, SHN_LORESERVE, SHT_NOTE, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ReadCache, U32, U64, bytes_of, bytes_of_slice};

const LARGE_BYTES: u64 = 32 << 20;

fn note(id: &[u8; 16]) -> Vec<u8> {
    let owner = [ELF_NOTE_GNU, &[0]].concat();
    let words = [owner.len() as u32, id.len() as u32, NT_GNU_BUILD_ID].map(u32::to_le_bytes);
    [words.as_flattened(), &owner, id].concat()
}

/// The headers of a file that nothing identifies. Separate debug info would no longer match a file with a new ID.
fn anonymous_headers(file: &File) -> Option<(FileHeader64<LE>, Vec<SectionHeader64<LE>>)> {
    let cache = ReadCache::new(file);
    let header = *FileHeader64::<LE>::parse(&cache).ok()?;
    let sections = header.section_headers(LE, &cache).ok()?.to_vec();
    let elf = ElfFile64::<LE, _>::parse(&cache).ok()?;
    if elf.build_id().ok()?.is_some() || elf.gnu_debuglink().ok()?.is_some() {
        return None;
    }
    Some((header, sections))
}

/// Appends the note, and a table of sections that lists it. No byte that the program has mapped as code or data changes.
pub fn add_if_large(file: &File, id: &[u8; 16]) -> io::Result<()> {
    let size = file.metadata()?.len();
    if size < LARGE_BYTES {
        return Ok(());
    }
    let Some((mut header, mut sections)) = anonymous_headers(file) else { return Ok(()) };
    let count = header.e_shnum.get(LE);
    // A count of 0 says that there are too many to be counted there.
    if count == 0 || count >= SHN_LORESERVE - 1 {
        return Ok(());
    }
    let Some(&null) = sections.first() else { return Ok(()) };
    let note = note(id);
    let note_offset = size.next_multiple_of(align_of::<u64>() as u64);
    let table_offset = note_offset + note.len() as u64;
    sections.push(SectionHeader64 {
        sh_type: U32::new(LE, SHT_NOTE),
        sh_offset: U64::new(LE, note_offset),
        sh_size: U64::new(LE, note.len() as u64),
        sh_addralign: U64::new(LE, align_of::<u32>() as u64),
        ..null
    });
    header.e_shoff.set(LE, table_offset);
    header.e_shnum.set(LE, count + 1);
    file.write_all_at(&note, note_offset)?;
    file.write_all_at(bytes_of_slice(&sections), table_offset)?;
    file.write_all_at(bytes_of(&header), 0)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn binutils_read_the_id_and_the_symbols() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("large.so");
        std::fs::write(folder.path().join("large.c"), "int kept(void) { return 1; }").unwrap();
        let flags = ["-shared", "-Wl,--build-id=none", "large.c", "-o", "large.so"];
        assert!(Command::new("gcc").args(flags).current_dir(&folder).status().unwrap().success());
        let file = File::options().read(true).write(true).open(&library).unwrap();
        file.set_len(LARGE_BYTES + 1).unwrap();
        add_if_large(&file, &[0xab; 16]).unwrap();
        let listed = Command::new("readelf").arg("-ns").arg(&library).output().unwrap();
        let text = String::from_utf8_lossy(&listed.stdout);
        assert!(text.contains(&format!("Build ID: {}", "ab".repeat(16))) && text.contains("kept"), "{text}");
        assert!(listed.stderr.is_empty(), "{listed:?}");
    }
}
