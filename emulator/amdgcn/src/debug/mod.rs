//! Rewrites a code object's DWARF for the debug image.
//!
//! The *debug image* is the ELF file that a debugger is shown in place of the code object. Its instructions have
//! other addresses and its frames another form, so every line and every variable's location is translated.

mod arrays;
mod entries;
mod lines;
mod locations;
mod numbers;
mod shared;

use std::borrow::Cow;

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use rewarp_api::isa::IsaError;
use rewarp_simt::{Image, LineRow, Pc, SharedVariable};

pub use arrays::arrays;
pub use lines::Lines;
pub use numbers::{Numbers, holds_number};

use crate::load::metadata;
use crate::module::Amdgpu;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Unit<'a> = gimli::UnitRef<'a, Reader<'a>>;

/// The DWARF numbers of `s32` and `s33`.
const STACK_POINTER: gimli::Register = gimli::Register(64);
const FRAME_POINTER: gimli::Register = gimli::Register(65);

struct Sections<'a>(DwarfSections<Cow<'a, [u8]>>);

impl<'a> Sections<'a> {
    fn read(module: &'a Amdgpu) -> Self {
        let file = metadata::open(&module.file).ok();
        let section = |name| file.as_ref()?.section_by_name(name)?.uncompressed_data().ok();
        let Ok(sections) = DwarfSections::load(|id| {
            Ok::<_, std::convert::Infallible>(section(id.name()).unwrap_or_default())
        });
        Sections(sections)
    }

    /// Visits the units, up to the first that is damaged.
    fn with_units<T>(&self, visit: impl FnOnce(&[Unit<'_>]) -> T) -> T {
        let dwarf = self.0.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let mut headers = dwarf.units();
        let mut units = Vec::new();
        while let Some(header) = headers.next().transpose() {
            match header.and_then(|header| dwarf.unit(header)) {
                Ok(unit) => units.push(unit),
                Err(error) => {
                    tracing::warn!(%error, "the code object's further debug info is left out");
                    break;
                }
            }
        }
        visit(&units.iter().map(|unit| unit.unit_ref(&dwarf)).collect::<Vec<_>>())
    }
}

/// The shared variables whose places are known, each with its kernel's function.
pub fn shared_variables(module: &Amdgpu) -> Vec<(usize, SharedVariable)> {
    let layouts = Sections::read(module).with_units(|units| shared::layouts(module, units));
    let placed =
        layouts.into_iter().flat_map(|(function, all)| all.into_iter().map(move |it| (function, it)));
    let known = |it: shared::Variable, start| SharedVariable {
        name: it.name,
        start: start as u32,
        size: Some(it.size as u32),
    };
    placed.map(|(function, (variable, start))| (function, known(variable, start))).collect()
}

/// Builds the debug image. All units become one, since those of a linked program refer to each other.
pub fn image(module: &Amdgpu) -> Result<Vec<u8>, IsaError> {
    let mut image = Image::new(&module.code);
    let lines = Lines::of(module);
    Sections::read(module).with_units(|units| {
        let name =
            units.first().and_then(|unit| unit.name).map_or("module".into(), |it| it.to_string_lossy());
        image.begin_unit(&name, 0..module.code.sites.len() as Pc);
        entries::copy(module, units, &mut image);
    });
    let files: Vec<_> = lines.files.iter().map(|path| image.file(path)).collect();
    for function in &module.code.functions {
        let row = |pc: Pc| lines.rows[pc as usize];
        if function.code.clone().any(|pc| row(pc).line != 0) {
            let changes = function.code.clone().filter(|&pc| {
                pc == function.code.start || lines::Line { ends_prologue: false, ..row(pc - 1) } != row(pc)
            });
            let rows = changes.map(|pc| (pc, row(pc))).map(|(pc, it)| LineRow {
                pc,
                file: files[it.file as usize],
                line: it.line,
                column: it.column,
                ends_prologue: it.ends_prologue,
            });
            image.add_lines(function.code.clone(), &rows.collect::<Vec<_>>());
        }
    }
    image.end_unit(true);
    image.finish(&module.kernels)
}
