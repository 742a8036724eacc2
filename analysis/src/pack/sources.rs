//! Lists the source files of a recorded program, for `pack` to add.
//!
//! Those of compiled code come from the line tables of its ELF files. Those of Python come from the files that the
//! interpreter opened.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use rewarp_schema::{ModuleId, Trace};
use rewarp_symbols::is_python_file;
use rewarp_symbols::python::may_be_interpreter;

use crate::DeviceLog;

type Dwarf<'a> = gimli::Dwarf<EndianSlice<'a, LittleEndian>>;

/// The files in the line tables. A file without DWARF, or with bad DWARF, names none.
pub(crate) fn of_elf(bytes: &[u8]) -> BTreeSet<PathBuf> {
    let Ok(elf) = object::File::parse(bytes) else { return BTreeSet::new() };
    let section = |id: gimli::SectionId| match elf.section_by_name(id.name()) {
        Some(section) => section.uncompressed_data(),
        None => Ok(Cow::Borrowed(&[][..])),
    };
    let mut paths = BTreeSet::new();
    match gimli::DwarfSections::load(section) {
        Ok(sections) => {
            let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
            if let Err(error) = add_line_table_files(&dwarf, &mut paths) {
                tracing::warn!("some sources are left out, since a line table is malformed: {error}");
            }
        }
        Err(error) => tracing::warn!("sources are left out, since debug sections cannot be read: {error}"),
    }
    paths
}

fn add_line_table_files(dwarf: &Dwarf<'_>, paths: &mut BTreeSet<PathBuf>) -> gimli::Result<()> {
    let mut units = dwarf.units();
    while let Some(header) = units.next()? {
        let unit = dwarf.unit(header)?;
        let Some(program) = &unit.line_program else { continue };
        let table = program.header();
        let folder = unit.comp_dir.map_or(&[][..], |folder| folder.slice());
        for file in table.file_names() {
            let mut path = PathBuf::from(OsStr::from_bytes(folder));
            for part in file.directory(table).into_iter().chain([file.path_name()]) {
                path.push(OsStr::from_bytes(dwarf.attr_string(&unit, part)?.slice()));
            }
            paths.insert(path.components().collect());
        }
    }
    Ok(())
}

pub(crate) fn of_module(log: &DeviceLog, id: ModuleId) -> BTreeSet<PathBuf> {
    let Ok(module) = log.code(id) else { return BTreeSet::new() };
    match module.debug_image() {
        Ok(image) => of_elf(&image),
        Err(error) => {
            tracing::warn!("the sources of module {id} are left out: {error}");
            BTreeSet::new()
        }
    }
}

/// The Python files that the program ran, given all that it opened.
pub(crate) fn of_python(
    trace: &Trace,
    opened: &BTreeSet<PathBuf>,
) -> Result<BTreeSet<PathBuf>, rewarp_schema::Error> {
    if !trace.files()?.iter().any(|file| may_be_interpreter(&file.path)) {
        return Ok(BTreeSet::new());
    }
    Ok(opened.iter().filter_map(|path| python_source(path)).collect())
}

/// For `a/__pycache__/b.cpython-313.pyc`, that is `a/b.py`.
fn python_source(opened: &Path) -> Option<PathBuf> {
    let name = opened.file_name()?.to_str()?;
    if is_python_file(name) {
        return Some(opened.into());
    }
    let cache = opened.parent().filter(|folder| folder.ends_with("__pycache__"))?;
    Some(cache.with_file_name(format!("{}.py", name.split_once('.')?.0)))
}
