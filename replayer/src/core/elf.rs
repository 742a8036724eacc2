//! Writes the headers and notes of an x86-64 Linux core, as the kernel would.
//!
//! This part makes rewarp's core an ordinary one, whose CPU side any debugger can open.

use std::os::unix::ffi::OsStrExt;

use object::write::elf::{FileHeader, ProgramHeader, Writer};
use object::{Endianness, elf};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Manifest, SavedThread};

pub const PAGE: u64 = 4096;

/// The bits of the x87, SSE and AVX state in XSAVE's masks.
const X87_SSE_AVX: u64 = 7;
/// The part of the `fxsave` area that the processor defines. In the rest, the kernel says what is enabled.
const FXSAVE_DEFINED_BYTES: usize = 464;

/// `struct elf_prstatus`. What is not named stays zero.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Prstatus {
    si_signo: i32,
    _si_code_and_errno: [i32; 2],
    pr_cursig: i16,
    _padding: i16,
    _signal_sets: [u64; 2],
    pr_pid: i32,
    _other_ids: [i32; 3],
    _times: [u64; 8],
    pr_reg: [u64; 27],
    _pr_fpvalid: u64,
}

/// `struct elf_prpsinfo`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Prpsinfo {
    _state_and_flags: [u64; 2],
    _owner: [u32; 2],
    pr_pid: i32,
    _other_ids: [i32; 3],
    pr_fname: [u8; 16],
    pr_psargs: [u8; 80],
}

/// The XSAVE area, as far as AVX.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Xsave {
    fxsave: [u8; FXSAVE_DEFINED_BYTES],
    xcr0: u64,
    _software: [u64; 5],
    xstate_bv: u64,
    _header: [u64; 7],
    ymm_high: [u8; 256],
}

/// Copies as much as fits.
fn fill(to: &mut [u8], from: &[u8]) {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
}

/// Copies as much text as fits with a NUL after it.
fn fill_text(to: &mut [u8], text: &[u8]) {
    let room = to.len() - 1;
    fill(&mut to[..room], text);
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
    let mut status = Prstatus::new_zeroed();
    status.si_signo = signal;
    status.pr_cursig = signal as i16;
    status.pr_pid = thread.tid;
    status.pr_reg = thread.general;
    note(to, "CORE", elf::NT_PRSTATUS, status.as_bytes());
    note(to, "CORE", elf::NT_PRFPREG, &thread.fxsave);

    let mut area = Xsave::new_zeroed();
    fill(&mut area.fxsave, &thread.fxsave);
    fill(&mut area.ymm_high, &thread.ymm_high);
    area.xcr0 = X87_SSE_AVX;
    area.xstate_bv = X87_SSE_AVX;
    note(to, "LINUX", elf::NT_X86_XSTATE, area.as_bytes());
}

fn notes(manifest: &Manifest, signal: i32) -> Vec<u8> {
    let mut notes = Vec::new();
    let mut info = Prpsinfo::new_zeroed();
    info.pr_pid = manifest.pid;
    fill_text(&mut info.pr_fname, manifest.executable.file_name().unwrap_or_default().as_bytes());
    fill_text(&mut info.pr_psargs, manifest.executable.as_os_str().as_bytes());
    note(&mut notes, "CORE", elf::NT_PRPSINFO, info.as_bytes());
    for (i, thread) in manifest.threads.iter().enumerate() {
        thread_notes(&mut notes, thread, if i == 0 { signal } else { 0 });
    }
    note(&mut notes, "CORE", elf::NT_AUXV, &manifest.auxv);

    // `NT_FILE` has a count and the page size, then each mapping's start, end and page offset, and then their paths.
    let files: Vec<_> = manifest.segments.iter().filter_map(|it| Some((it, it.file.as_ref()?))).collect();
    let ranges = files.iter().flat_map(|(it, (_, offset))| [it.start, it.start + it.len, offset / PAGE]);
    let mut table = words([files.len() as u64, PAGE].into_iter().chain(ranges));
    table.extend(files.iter().flat_map(|(_, (path, _))| path.as_os_str().as_bytes().iter().chain(&[0])));
    note(&mut notes, "CORE", elf::NT_FILE, &table);
    notes
}

/// Makes all that comes before the segments' bytes, and sets each segment's offset in `manifest`.
pub fn head(manifest: &mut Manifest, signal: i32) -> object::write::Result<Vec<u8>> {
    let notes = notes(manifest, signal);
    let mut bytes = Vec::new();
    let mut file = Writer::new(Endianness::Little, true, &mut bytes);
    file.reserve_file_header();
    file.reserve_program_headers(1 + manifest.segments.len() as u32);
    let notes_offset = file.reserve(notes.len(), 4) as u64;
    file.write_file_header(&FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type: elf::ET_CORE,
        e_machine: elf::EM_X86_64,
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
        let flags = bits.iter().filter(|(prot, _)| segment.prot & prot != 0).map(|(_, flag)| flag).sum();
        header(elf::PT_LOAD, flags, offset, segment.start, segment.len, PAGE);
        segment.offset = offset;
        offset += segment.len;
    }
    file.write(&notes);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use super::*;

    #[test]
    fn the_notes_are_laid_out_as_in_the_systems_header() {
        let facts = [
            ("sizeof(struct elf_prstatus)", size_of::<Prstatus>()),
            ("offsetof(struct elf_prstatus, pr_info.si_signo)", offset_of!(Prstatus, si_signo)),
            ("offsetof(struct elf_prstatus, pr_cursig)", offset_of!(Prstatus, pr_cursig)),
            ("offsetof(struct elf_prstatus, pr_pid)", offset_of!(Prstatus, pr_pid)),
            ("offsetof(struct elf_prstatus, pr_reg)", offset_of!(Prstatus, pr_reg)),
            ("sizeof(struct elf_prpsinfo)", size_of::<Prpsinfo>()),
            ("offsetof(struct elf_prpsinfo, pr_pid)", offset_of!(Prpsinfo, pr_pid)),
            ("offsetof(struct elf_prpsinfo, pr_fname)", offset_of!(Prpsinfo, pr_fname)),
            ("offsetof(struct elf_prpsinfo, pr_psargs)", offset_of!(Prpsinfo, pr_psargs)),
            ("sizeof(struct _xstate)", size_of::<Xsave>()),
            ("offsetof(struct _xstate, xstate_hdr)", offset_of!(Xsave, xstate_bv)),
            ("offsetof(struct _xstate, ymmh)", offset_of!(Xsave, ymm_high)),
        ];
        let mut source = String::from("#include <signal.h>\n#include <stddef.h>\n#include <sys/procfs.h>\n");
        for (expression, ours) in facts {
            source += &format!("_Static_assert({expression} == {ours}, \"{expression}\");\n");
        }
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, source).unwrap();
        assert!(Command::new("gcc").arg("-fsyntax-only").arg(file.path()).status().unwrap().success());
    }
}
