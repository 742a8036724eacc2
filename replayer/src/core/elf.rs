//! The headers and notes of an x86-64 Linux core, as the kernel writes them.

use std::os::unix::ffi::OsStrExt;

use object::write::elf::{FileHeader, ProgramHeader, Writer};
use object::{Endianness, elf};

use super::{Manifest, SavedThread};

pub const PAGE: u64 = 4096;

/// Sizes and offsets in `elf_prstatus`, `elf_prpsinfo` and the XSAVE area.
const STATUS_BYTES: usize = 336;
const STATUS_SIGNAL: usize = 12;
const STATUS_PID: usize = 32;
const STATUS_REGISTERS: usize = 112;
const INFO_BYTES: usize = 136;
const INFO_PID: usize = 24;
const INFO_NAME: usize = 40;
const INFO_ARGUMENTS: usize = 56;
const XSAVE_BYTES: usize = 832;
const XSAVE_ENABLED: usize = 464;
const XSAVE_IN_USE: usize = 512;
const XSAVE_YMM_HIGH: usize = 576;
const X87_SSE_AVX: u8 = 7;

fn record(len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

fn note(to: &mut Vec<u8>, owner: &str, kind: u32, contents: &[u8]) {
    to.extend([owner.len() as u32 + 1, contents.len() as u32, kind].into_iter().flat_map(u32::to_le_bytes));
    for part in [format!("{owner}\0").as_bytes(), contents] {
        to.extend(part);
        to.resize(to.len().next_multiple_of(4), 0);
    }
}

fn words(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

fn thread_notes(to: &mut Vec<u8>, thread: &SavedThread, signal: i32) {
    let (signal, tid, general) = ([signal as u8], thread.tid.to_le_bytes(), words(thread.general));
    let status =
        [(0, &signal[..]), (STATUS_SIGNAL, &signal), (STATUS_PID, &tid), (STATUS_REGISTERS, &general)];
    note(to, "CORE", elf::NT_PRSTATUS, &record(STATUS_BYTES, &status));
    note(to, "CORE", elf::NT_PRFPREG, &thread.fxsave);
    let parts = &[X87_SSE_AVX, 0, 0, 0, 0, 0, 0, 0][..];
    let area = [
        (0, &thread.fxsave[..]),
        (XSAVE_ENABLED, parts),
        (XSAVE_IN_USE, parts),
        (XSAVE_YMM_HIGH, &thread.ymm_high),
    ];
    note(to, "LINUX", elf::NT_X86_XSTATE, &record(XSAVE_BYTES, &area));
}

fn notes(manifest: &Manifest, signal: i32) -> Vec<u8> {
    let mut notes = Vec::new();
    let path = manifest.executable.as_os_str().as_bytes();
    let name = manifest.executable.file_name().unwrap_or_default().as_bytes();
    let (name, path) = (&name[..name.len().min(15)], &path[..path.len().min(79)]);
    let info = [(INFO_PID, &manifest.pid.to_le_bytes()[..]), (INFO_NAME, name), (INFO_ARGUMENTS, path)];
    note(&mut notes, "CORE", elf::NT_PRPSINFO, &record(INFO_BYTES, &info));
    for (i, thread) in manifest.threads.iter().enumerate() {
        thread_notes(&mut notes, thread, if i == 0 { signal } else { 0 });
    }
    note(&mut notes, "CORE", elf::NT_AUXV, &manifest.auxv);

    let files: Vec<_> = manifest.segments.iter().filter_map(|it| Some((it, it.file.as_ref()?))).collect();
    let ranges = files.iter().flat_map(|(it, (_, offset))| [it.start, it.start + it.len, offset / PAGE]);
    let mut table = words([files.len() as u64, PAGE].into_iter().chain(ranges));
    table.extend(files.iter().flat_map(|(_, (path, _))| path.as_os_str().as_bytes().iter().chain(&[0])));
    note(&mut notes, "CORE", elf::NT_FILE, &table);
    notes
}

/// All that comes before the segments' bytes. It gives each segment its offset.
pub fn head(manifest: &mut Manifest, signal: i32) -> object::write::Result<Vec<u8>> {
    let (notes, mut bytes) = (notes(manifest, signal), Vec::new());
    let mut file = Writer::new(Endianness::Little, true, &mut bytes);
    file.reserve_file_header();
    file.reserve_program_headers(1 + manifest.segments.len() as u32);
    let notes_offset = file.reserve(notes.len(), 4) as u64;
    let (e_type, e_machine) = (elf::ET_CORE, elf::EM_X86_64);
    file.write_file_header(&FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type,
        e_machine,
        e_entry: 0,
        e_flags: 0,
    })?;

    let mut header = |p_type, p_flags, p_offset, p_vaddr, p_filesz, p_align| {
        let p_memsz = if p_type == elf::PT_LOAD { p_filesz } else { 0 };
        file.write_program_header(&ProgramHeader {
            p_type,
            p_flags,
            p_offset,
            p_vaddr,
            p_paddr: 0,
            p_filesz,
            p_memsz,
            p_align,
        });
    };
    header(elf::PT_NOTE, 0, notes_offset, 0, notes.len() as u64, 4);
    let mut offset = (notes_offset + notes.len() as u64).next_multiple_of(PAGE);
    for segment in &mut manifest.segments {
        let bits =
            [(libc::PROT_READ, elf::PF_R), (libc::PROT_WRITE, elf::PF_W), (libc::PROT_EXEC, elf::PF_X)];
        let flags = bits.iter().filter(|it| segment.prot & it.0 != 0).map(|it| it.1).sum();
        header(elf::PT_LOAD, flags, offset, segment.start, segment.len, PAGE);
        (segment.offset, offset) = (offset, offset + segment.len);
    }
    file.write(&notes);
    Ok(bytes)
}
