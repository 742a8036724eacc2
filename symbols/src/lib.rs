//! Reads lines, functions and variables from an ELF file, of the host or of the device.

mod calls;
mod separate;
mod stubs;
mod toolkit;
mod types;
mod unwind;
mod variables;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use calls::{Calls, Loaded};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
pub use separate::{debug_file, own_debug_file, read_regular};
pub use toolkit::{is_helper_name, is_toolkit_file};
pub use types::{Scalar, Type};
pub use unwind::Unwinding;
pub use variables::{Address, Place, Variable};

type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// Addresses are the file's own. What is damaged or missing in the file reads as absent.
#[derive(Default)]
pub struct Symbols {
    dwarf: Option<(Arc<gimli::Dwarf<Reader>>, addr2line::Context<Reader>)>,
    /// In address order.
    functions: Vec<(Range<u64>, String)>,
    /// The file offsets of each loaded segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// `.eh_frame`, and its address.
    rules: (Vec<u8>, u64),
    known_rules: RefCell<HashMap<u64, Option<unwind::Rule>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub file: String,
    pub line: u32,
}

/// A function that an address is in, really or by inlining.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// Tells one inlined copy from another.
    pub id: usize,
    pub function: String,
    pub line: Option<Line>,
}

impl Scope {
    pub fn is_users(&self) -> bool {
        self.line.as_ref().is_some_and(|line| !is_toolkit_file(&line.file))
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&shorten(&self.function))?;
        let Some(Line { file, line }) = &self.line else { return Ok(()) };
        write!(f, " at {}:{line}", file.rsplit('/').next().unwrap_or(file))
    }
}

/// A name with its long lists of template arguments left out.
pub fn shorten(name: &str) -> String {
    const LONG: usize = 72;
    if name.len() <= LONG {
        return name.into();
    }
    let (mut short, mut depth) = (String::new(), 0u32);
    for character in name.chars() {
        match (character, depth) {
            ('<', 0) => short += "<...>",
            (_, 0) => short.push(character),
            _ => {}
        }
        depth = (depth + u32::from(character == '<')).saturating_sub(u32::from(character == '>'));
    }
    short
}

pub fn demangle(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle(&options).ok()).unwrap_or_else(|| name.to_owned())
}

fn line_of(location: addr2line::Location) -> Option<Line> {
    Some(Line { file: location.file?.to_owned(), line: location.line.filter(|&line| line != 0)? })
}

impl Symbols {
    pub fn parse(bytes: &[u8]) -> Self {
        Self::parse_both(bytes, bytes)
    }

    /// For a host file that was at `path`, whose debug info may lie beside it.
    pub fn parse_host(path: &Path, bytes: &[u8], read: impl Fn(&Path) -> Option<Vec<u8>>) -> Self {
        Self::parse_both(bytes, own_debug_file(path, bytes, read).as_ref().map_or(bytes, |it| &it.1))
    }

    fn parse_both(bytes: &[u8], debug: &[u8]) -> Self {
        let (Ok(file), Ok(debug)) = (object::File::parse(bytes), object::File::parse(debug)) else {
            return Self::default();
        };
        let section = |id: gimli::SectionId| {
            let data = debug.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
            Ok::<_, ()>(Reader::new(Arc::from(&*data.unwrap_or_default()), gimli::LittleEndian))
        };
        let dwarf = gimli::Dwarf::load(section).ok().map(Arc::new);
        let dwarf = dwarf.and_then(|it| Some((it.clone(), addr2line::Context::from_arc_dwarf(it).ok()?)));

        let symbols = debug.symbols().chain(file.dynamic_symbols());
        let mut functions: Vec<_> = symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            .filter_map(|it| {
                Some((it.address()..it.address().checked_add(it.size())?, it.name().ok()?.into()))
            })
            .collect();
        functions.sort_by_key(|(range, _): &(Range<u64>, String)| range.start);

        let segments = file.segments().map(|segment| {
            let (offset, len) = segment.file_range();
            (offset..offset.saturating_add(len), segment.address())
        });
        let rules =
            file.section_by_name(".eh_frame").and_then(|it| Some((it.data().ok()?.into(), it.address())));
        Self {
            dwarf,
            functions,
            segments: segments.collect(),
            rules: rules.unwrap_or_default(),
            known_rules: RefCell::default(),
        }
    }

    fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        address.checked_add(offset - range.start)
    }

    /// The addresses and the linkage name of the function that holds `pc`.
    pub fn function(&self, pc: u64) -> Option<&(Range<u64>, String)> {
        let after = self.functions.partition_point(|(range, _)| range.start <= pc);
        self.functions[..after].last().filter(|(range, _)| range.contains(&pc))
    }

    /// Outermost first. Each but the last has the line at which the next was inlined.
    pub fn scopes(&self, pc: u64) -> Vec<Scope> {
        let mut scopes = Vec::new();
        let frames = self.dwarf.as_ref().map(|(_, context)| context.find_frames(pc).skip_all_loads());
        if let Some(Ok(mut frames)) = frames {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|name| name.raw_name().ok());
                let name = name.or_else(|| Some(self.function(pc)?.1.as_str().into()));
                scopes.push(Scope {
                    id: frame.dw_die_offset.map_or(0, |offset| offset.0),
                    function: demangle(&name.unwrap_or_default()),
                    line: frame.location.and_then(line_of),
                });
            }
        }
        scopes.reverse();
        scopes
    }

    /// Innermost first, and at least one. With no symbol, the function's name is `?`.
    pub fn frames(&self, pc: u64) -> Vec<Scope> {
        let mut scopes = self.scopes(pc);
        if scopes.is_empty() {
            let function = self.function(pc).map_or("?".into(), |it| demangle(&it.1));
            scopes.push(Scope { id: 0, function, line: None });
        }
        scopes.reverse();
        scopes
    }

    /// Where each row of the line table begins, within `range`.
    pub fn rows(&self, range: Range<u64>) -> Vec<(u64, Option<Line>)> {
        let rows =
            self.dwarf.as_ref().and_then(|(_, it)| it.find_location_range(range.start, range.end).ok());
        rows.into_iter().flatten().map(|(start, _, location)| (start, line_of(location))).collect()
    }

    /// Whether `pc` is in the code that a function's opening line stands for, where variables have no value yet.
    pub fn is_prologue(&self, pc: u64) -> bool {
        let Some((range, _)) = self.function(pc) else { return false };
        let rows = self.rows(range.clone());
        let Some((_, opening)) = rows.first() else { return false };
        let body = rows.iter().find(|(_, line)| line.is_some() && line != opening).or(rows.get(1));
        body.is_some_and(|&(start, _)| pc < start)
    }
}
