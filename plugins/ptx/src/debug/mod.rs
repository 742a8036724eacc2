//! Makes a module's debug image from its `.loc` directives and its DWARF sections.

mod assemble;
mod entries;
mod locations;
mod tracking;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::write::{AttributeValue, FileId, UnitEntryId};
use rewarp_api::isa::IsaError;
use rewarp_simt::{LineRow, Pc, Successors};

use crate::exec::Op;
use crate::load::{Linked, malformed, parse_units};
use crate::module::PtxModule;

/// Entries nested deeper than this are left out.
const MAX_DEPTH: usize = 200;

/// The variables in each function's local memory.
pub type Locals = BTreeMap<usize, Vec<Range<u32>>>;

struct Builder<'a> {
    module: &'a PtxModule,
    image: rewarp_simt::Image<'a, Op>,
    /// For each of the module's files.
    files: Vec<FileId>,
    /// The functions that the compiler's DWARF describes.
    described: BTreeSet<usize>,
    locals: Locals,
}

/// The text is parsed again, so that a module that is only run keeps no DWARF.
fn convert(module: &PtxModule) -> Result<Builder<'_>, IsaError> {
    let (units, mut placed) = (parse_units(&module.text)?, module.placed.iter());
    let linked = Linked::new(&units, module.code.base, &mut |_| {
        placed.next().copied().ok_or_else(|| malformed("it has changed"))
    })?;
    let mut image =
        rewarp_simt::Image::new(&module.code, module.lines.files.first().map_or("device code", |it| it));
    let files = module.lines.files.iter().map(|path| image.file(path)).collect();
    let mut builder = Builder { module, image, files, described: BTreeSet::new(), locals: Locals::new() };
    for (index, unit) in units.iter().enumerate() {
        let sections = assemble::sections(&linked, index, unit);
        entries::copy(&mut builder, &linked, index, &sections)
            .map_err(|error| malformed(format!("its debug info is damaged: {error}")))?;
    }
    Ok(builder)
}

pub fn local_variables(module: &PtxModule) -> Locals {
    convert(module).map(|builder| builder.locals).unwrap_or_default()
}

pub fn image(module: &PtxModule) -> Result<Vec<u8>, IsaError> {
    let mut builder = convert(module)?;
    for function in 0..module.code.functions.len() {
        if builder.add_lines(function) && !builder.described.contains(&function) {
            builder.describe(function);
        }
    }
    builder.image.finish()
}

impl Builder<'_> {
    fn file(&self, number: u32) -> Option<FileId> {
        self.files.get(number.checked_sub(1)? as usize).copied()
    }

    fn addresses(&self, code: Range<Pc>) -> Range<u64> {
        self.module.code.address(code.start).0..self.module.code.address(code.end).0
    }

    /// The prologue is what the function's opening `.loc` covers, unless that branches.
    fn add_lines(&mut self, function: usize) -> bool {
        let (code, points) = (self.module.code.functions[function].code.clone(), &self.module.lines.points);
        let (mut rows, mut in_prologue) = (Vec::<LineRow>::new(), true);
        for pc in code.clone() {
            let point = points[pc as usize].0;
            let branches = !matches!(self.module.code.sites[pc as usize].successors, Successors::Next);
            let changed = pc == code.start || points[pc as usize - 1] != points[pc as usize];
            let ends_prologue = in_prologue && (branches || changed && pc != code.start && point.line != 0);
            in_prologue &= !ends_prologue;
            if let Some(file) = self.file(point.file).filter(|_| changed || ends_prologue) {
                rows.push(LineRow { pc, file, line: point.line, column: point.column, ends_prologue });
            }
        }
        if !rows.is_empty() {
            self.image.add_lines(code, &rows);
        }
        !rows.is_empty()
    }

    fn set_names(&mut self, entry: UnitEntryId, linkage_name: &str) {
        self.image.set_text(
            entry,
            gimli::DW_AT_name,
            &base_name(linkage_name).unwrap_or_else(|| linkage_name.into()),
        );
        self.image.set_text(entry, gimli::DW_AT_linkage_name, linkage_name);
    }

    /// Describes a function that has only lines, with the calls inlined in it.
    fn describe(&mut self, function: usize) {
        let (lines, function) = (&self.module.lines, &self.module.code.functions[function]);
        let entry = self.image.add(self.image.dwarf.unit.root(), gimli::DW_TAG_subprogram);
        self.set_names(entry, &function.name);
        self.image.set(entry, gimli::DW_AT_external, AttributeValue::Flag(true));
        self.image.set_ranges(entry, &[self.addresses(function.code.clone())]);
        self.image.set_frame(entry);
        let mut covered = BTreeMap::<usize, Vec<Range<u64>>>::new();
        for pc in function.code.clone() {
            let here = self.addresses(pc..pc + 1);
            let chain: Vec<_> =
                std::iter::successors(lines.points[pc as usize].1, |&it| lines.inlined[it].parent)
                    .take(MAX_DEPTH + 1)
                    .collect();
            for &instance in chain.iter().filter(|_| chain.len() <= MAX_DEPTH) {
                let ranges = covered.entry(instance).or_default();
                match ranges.last_mut() {
                    Some(last) if last.end == here.start => last.end = here.end,
                    _ => ranges.push(here.clone()),
                }
            }
        }
        // A call comes after the call that it was made in.
        let mut entries = BTreeMap::new();
        for (instance, ranges) in covered {
            let it = &lines.inlined[instance];
            let parent = it.parent.and_then(|parent| entries.get(&parent).copied()).unwrap_or(entry);
            let inlined = self.image.add(parent, gimli::DW_TAG_inlined_subroutine);
            self.set_names(inlined, &it.name);
            self.image.set_ranges(inlined, &ranges);
            self.image.set(
                inlined,
                gimli::DW_AT_call_file,
                AttributeValue::FileIndex(self.file(it.call.file)),
            );
            self.image.set(inlined, gimli::DW_AT_call_line, AttributeValue::Udata(it.call.line.into()));
            self.image.set(inlined, gimli::DW_AT_call_column, AttributeValue::Udata(it.call.column.into()));
            entries.insert(instance, inlined);
        }
    }
}

/// A C++ function's or variable's own name, without its scope, template arguments or parameters.
pub fn base_name(linkage_name: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let whole = cpp_demangle::Symbol::new(linkage_name)
        .ok()
        .filter(|_| linkage_name.starts_with("_Z"))?
        .demangle(&options)
        .ok()?;
    if let Some(at) = whole.rfind("operator") {
        return Some(whole[at..].into());
    }
    let mut depth = 0;
    let outside = whole.chars().filter(|&c| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0 && c != '>'
    });
    outside.collect::<String>().rsplit("::").next().map(String::from)
}
