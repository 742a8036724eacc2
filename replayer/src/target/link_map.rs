//! Lists a process's shared libraries, from the dynamic linker's own records in its memory.

use object::elf::{DT_DEBUG, DT_NULL, PT_DYNAMIC, PT_PHDR};

use super::{Library, Target};

/// The list comes from a program that may have damaged it.
const MOST_ENTRIES: usize = 4096;
const PROGRAM_HEADER_BYTES: u64 = 56;

fn words<const N: usize>(target: &dyn Target, address: u64) -> Option<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    (target.read(address, bytes.as_flattened_mut()) == 8 * N).then(|| bytes.map(u64::from_le_bytes))
}

pub fn auxiliary(auxv: &[u8], key: u64) -> Option<u64> {
    let words: Vec<u64> = auxv.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    words.as_chunks().0.iter().find(|[found, _]| *found == key).map(|&[_, value]| value)
}

/// The address that the executable's file gives one of its segments.
fn segment(target: &dyn Target, kind: u32) -> Option<u64> {
    let auxv = target.auxv()?;
    segment_among(target, auxiliary(&auxv, libc::AT_PHDR)?, auxiliary(&auxv, libc::AT_PHNUM)?, kind)
}

/// The dynamic section of the library whose ELF header is at `base`.
fn dynamic_section(target: &dyn Target, base: u64) -> Option<u64> {
    let [_, _, _, _, headers, _, _, counts] = words(target, base)?;
    Some(segment_among(target, base.wrapping_add(headers), counts & 0xffff, PT_DYNAMIC)?.wrapping_add(base))
}

fn segment_among(target: &dyn Target, headers: u64, count: u64, kind: u32) -> Option<u64> {
    let mut all =
        (0..count.min(256)).map_while(|i| words(target, headers.wrapping_add(i * PROGRAM_HEADER_BYTES)));
    all.find(|&[found, _, _]| found as u32 == kind).map(|[_, _, address]| address)
}

/// What is added to the addresses in the executable's file.
pub fn executable_bias(target: &dyn Target) -> Option<u64> {
    Some(auxiliary(&target.auxv()?, libc::AT_PHDR)?.wrapping_sub(segment(target, PT_PHDR)?))
}

/// The address of the executable's `link_map`, once the dynamic linker has made it.
fn first_entry(target: &dyn Target) -> Option<u64> {
    let dynamic = segment(target, PT_DYNAMIC)?.wrapping_add(executable_bias(target)?);
    let mut tags = (0..MOST_ENTRIES as u64).map_while(|i| words(target, dynamic.wrapping_add(16 * i)));
    let [_, debug] = tags.find(|&[tag, _]| tag == u64::from(DT_DEBUG) || tag == u64::from(DT_NULL))?;
    words(target, debug).map(|[_version, first]| first)
}

/// A library is known by the file that holds its dynamic section, since its name may be a link or relative.
pub fn libraries(target: &dyn Target) -> Vec<Library> {
    let entry = |link_map: u64| Some((link_map, words::<4>(target, link_map)?));
    let entries = std::iter::successors(first_entry(target).and_then(entry), |(_, [.., next])| entry(*next));
    let libraries = entries.take(MOST_ENTRIES).skip(1).filter_map(|(link_map, [base, _name, dynamic, _])| {
        Some(Library { path: target.region(dynamic)?.path?, base, link_map, dynamic })
    });
    let mut libraries: Vec<_> = libraries.collect();
    // The dynamic linker runs before it lists itself. GDB places a library by its dynamic section.
    if let Some(base) = auxiliary(&target.auxv().unwrap_or_default(), libc::AT_BASE)
        .filter(|&base| libraries.iter().all(|it| it.base != base))
        && let Some(path) = target.region(base).and_then(|region| region.path)
    {
        libraries.push(Library {
            path,
            base,
            link_map: 0,
            dynamic: dynamic_section(target, base).unwrap_or(0),
        });
    }
    libraries
}
