//! Finds the source files that ELF files name.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use rewarp_analysis::DeviceLog;
use rewarp_schema::ModuleId;

/// The files in the line tables. A file without DWARF, or with bad DWARF, names none.
pub fn of_elf(bytes: &[u8]) -> BTreeSet<PathBuf> {
    let Ok(elf) = object::File::parse(bytes) else { return BTreeSet::new() };
    let section = |id: gimli::SectionId| {
        gimli::Result::Ok(
            elf.section_by_name(id.name())
                .and_then(|it| it.uncompressed_data().ok())
                .unwrap_or(Cow::Borrowed(&[])),
        )
    };
    let sections = gimli::DwarfSections::load(section).unwrap_or_default();
    line_table_files(&sections.borrow(|it| EndianSlice::new(it, LittleEndian))).unwrap_or_default()
}

fn line_table_files(dwarf: &gimli::Dwarf<EndianSlice<'_, LittleEndian>>) -> gimli::Result<BTreeSet<PathBuf>> {
    let (mut paths, mut units) = (BTreeSet::new(), dwarf.units());
    while let Some(header) = units.next()? {
        let unit = dwarf.unit(header)?;
        let Some(table) = unit.line_program.as_ref().map(|program| program.header()) else { continue };
        for file in table.file_names() {
            let mut path = PathBuf::from(OsStr::from_bytes(unit.comp_dir.map_or(&[], |it| it.slice())));
            for part in file.directory(table).into_iter().chain([file.path_name()]) {
                path.push(OsStr::from_bytes(dwarf.attr_string(&unit, part)?.slice()));
            }
            paths.insert(path.components().collect());
        }
    }
    Ok(paths)
}

pub fn of_module(log: &DeviceLog, id: ModuleId) -> BTreeSet<PathBuf> {
    let image = || log.code(id).ok()?.debug_image().ok();
    image().map(|image| of_elf(&image)).unwrap_or_default()
}
