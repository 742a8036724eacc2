//! Lists a process's shared libraries, from the dynamic linker's own records in its memory.
//!
//! A debugger needs that list to load their symbols. The records are found through the executable's dynamic section.

use object::LittleEndian as LE;
use object::elf::{DT_DEBUG, DT_NULL, Dyn64, FileHeader64, PT_DYNAMIC, PT_PHDR, ProgramHeader64};
use rewarp_schema::HostAddr;
use zerocopy::{FromBytes, IntoBytes};

use super::{Cpu, Library};
use crate::engine::Process;

/// The lists come from a program that may have damaged them.
const MOST_ENTRIES: usize = 4096;
const MOST_SEGMENTS: u64 = 256;

/// The start of `struct r_debug` in `<link.h>`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct RDebug {
    r_version: u64,
    r_map: u64,
}

/// The start of `struct link_map` in `<link.h>`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct LinkMap {
    l_addr: u64,
    l_name: u64,
    l_ld: u64,
    l_next: u64,
}

fn read<T: FromBytes + IntoBytes>(process: &dyn Process, address: u64) -> Option<T> {
    let mut value = T::new_zeroed();
    let len = process.read(HostAddr(address), value.as_mut_bytes());
    if len == size_of::<T>() { Some(value) } else { None }
}

/// Element `index` of an array of one of ELF's structures.
fn read_elf<T: object::Pod>(process: &dyn Process, array: u64, index: u64) -> Option<T> {
    let mut bytes = vec![0; size_of::<T>()];
    let len = process.read(HostAddr(array.wrapping_add(index * size_of::<T>() as u64)), &mut bytes);
    object::from_bytes(&bytes[..len]).ok().map(|(value, _)| *value)
}

/// The value of one entry of the auxiliary vector.
pub fn auxiliary(auxv: &[u8], key: u64) -> Option<u64> {
    let words: Vec<u64> = auxv.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    words.as_chunks().0.iter().find(|[found, _]| *found == key).map(|&[_, value]| value)
}

/// The address that a file gives its segment of this kind.
fn segment(process: &dyn Process, headers: u64, count: u64, kind: u32) -> Option<u64> {
    let header = |index| read_elf::<ProgramHeader64<LE>>(process, headers, index);
    let found = (0..count.min(MOST_SEGMENTS)).map_while(header).find(|it| it.p_type.get(LE) == kind)?;
    Some(found.p_vaddr.get(LE))
}

fn executable_segment(process: &dyn Process, kind: u32) -> Option<u64> {
    let auxv = process.auxv();
    segment(process, auxiliary(&auxv, libc::AT_PHDR)?, auxiliary(&auxv, libc::AT_PHNUM)?, kind)
}

/// The dynamic section of the library whose ELF header is at `base`.
fn dynamic_section(process: &dyn Process, base: u64) -> Option<u64> {
    let header: FileHeader64<LE> = read_elf(process, base, 0)?;
    let headers = base.wrapping_add(header.e_phoff.get(LE));
    Some(segment(process, headers, header.e_phnum.get(LE).into(), PT_DYNAMIC)?.wrapping_add(base))
}

pub fn executable_bias(process: &dyn Process) -> Option<u64> {
    Some(auxiliary(&process.auxv(), libc::AT_PHDR)?.wrapping_sub(executable_segment(process, PT_PHDR)?))
}

/// The address of the executable's `link_map`, once the dynamic linker has made it.
fn first_entry(process: &dyn Process) -> Option<u64> {
    let dynamic = executable_segment(process, PT_DYNAMIC)?.wrapping_add(executable_bias(process)?);
    let entries = (0..MOST_ENTRIES as u64).map_while(|index| read_elf::<Dyn64<LE>>(process, dynamic, index));
    let mut entries = entries.take_while(|entry| entry.d_tag.get(LE) != u64::from(DT_NULL));
    let debug = entries.find(|entry| entry.d_tag.get(LE) == u64::from(DT_DEBUG))?;
    Some(read::<RDebug>(process, debug.d_val.get(LE))?.r_map)
}

/// The process's libraries. Each is known by the file that holds its dynamic section, since its name may be a link or
/// relative.
pub fn libraries(cpu: &Cpu) -> Vec<Library> {
    let process = cpu.engine.process();
    let mappings = process.mappings();
    let file_at = |address: u64| {
        let mapping = mappings.iter().find(|it| address.wrapping_sub(it.start.0) < it.len)?;
        let path = mapping.path.as_ref()?;
        if cpu.listed_files.is_some_and(|listed| !listed.contains(path)) {
            return None;
        }
        cpu.scratch.copy_of(path)
    };
    let entry = |address: u64| Some((address, read::<LinkMap>(process, address)?));
    let entries = std::iter::successors(first_entry(process).and_then(entry), |(_, map)| entry(map.l_next));
    let libraries = entries.take(MOST_ENTRIES).skip(1).filter_map(|(link_map, map)| {
        Some(Library { path: file_at(map.l_ld)?, base: map.l_addr, link_map, dynamic: map.l_ld })
    });
    let mut libraries: Vec<_> = libraries.collect();
    // The dynamic linker runs before it lists itself. GDB places a library by its dynamic section.
    if let Some(base) = auxiliary(&process.auxv(), libc::AT_BASE)
        && libraries.iter().all(|library| library.base != base)
        && let Some(path) = file_at(base)
    {
        libraries.push(Library {
            path,
            base,
            link_map: 0,
            dynamic: dynamic_section(process, base).unwrap_or(0),
        });
    }
    libraries
}
