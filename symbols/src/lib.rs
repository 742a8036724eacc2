//! Reads lines, functions and variables from an ELF file, of the host or of the device.
//!
//! [`Symbols`] is one parsed file, and [`Calls`] makes backtraces across the files of a process. A debugger reads
//! debug info for itself. This crate is for what rewarp has to know on its own: the lines of findings, reverse steps
//! and conditions.

mod autograd;
mod calls;
mod names;
mod operators;
pub mod python;
mod separate;
mod shadows;
mod signature;
mod stubs;
mod toolkit;
mod types;
mod unwind;
mod variables;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

pub use autograd::{Autograd, Graph, GraphCall, Node};
pub use calls::{Calls, Loaded};
pub use names::{demangle, demangle_whole, shorten};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
pub use operators::{
    checks_scaled_gradients, is_in_backward_pass, may_have_operators, operator, selected_type,
};
pub use separate::{debug_file, own_debug_file, read_regular};
pub use shadows::{Pointer, Shadow, Shadows, Storage};
pub use signature::{Numeric, Parameter, floats_in, parameters_in};
pub use toolkit::{is_helper_name, is_python_file, is_toolkit_file};
pub use types::{Member, Scalar, Type};
pub use unwind::Unwinding;
pub use variables::{Address, Place, Variable};

type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// One parsed ELF file. Addresses are the file's own. What is damaged or missing in the file reads as absent.
#[derive(Default)]
pub struct Symbols {
    dwarf: Option<addr2line::Context<Reader>>,
    /// In address order.
    functions: Vec<Function>,
    segments: Vec<Segment>,
    call_frames: Option<unwind::CallFrames>,
    /// The interpreter, if the file is CPython.
    python: Option<Rc<python::Image>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub code: Range<u64>,
    /// The linkage name.
    pub name: String,
}

/// A part of the file that is loaded.
struct Segment {
    offsets: Range<u64>,
    address: u64,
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
    pub fn is_python(&self) -> bool {
        self.line.as_ref().is_some_and(|line| is_python_file(&line.file))
    }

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

fn line_of(location: addr2line::Location) -> Option<Line> {
    Some(Line { file: location.file?.to_owned(), line: location.line.filter(|&line| line != 0)? })
}

fn function_of(symbol: &object::Symbol) -> Option<Function> {
    if symbol.kind() != SymbolKind::Text || symbol.size() == 0 {
        return None;
    }
    let end = symbol.address().checked_add(symbol.size())?;
    Some(Function { code: symbol.address()..end, name: symbol.name().ok()?.into() })
}

fn load_dwarf(file: &object::File) -> gimli::Result<addr2line::Context<Reader>> {
    let section = |id: gimli::SectionId| {
        let data = match file.section_by_name(id.name()).map(|section| section.uncompressed_data()) {
            Some(Ok(data)) => data,
            Some(Err(error)) => {
                tracing::warn!("{} cannot be read, and is left out: {error}", id.name());
                Default::default()
            }
            None => Default::default(),
        };
        gimli::Result::Ok(Reader::new(Arc::from(&*data), gimli::LittleEndian))
    };
    addr2line::Context::from_dwarf(gimli::Dwarf::load(section)?)
}

impl Symbols {
    pub fn parse(bytes: &[u8]) -> Self {
        Self::parse_both(bytes, bytes)
    }

    /// Parses a host file that was at `path`, with any separate debug info that `read` finds beside it.
    pub fn parse_host(path: &Path, bytes: &[u8], read: impl Fn(&Path) -> Option<Vec<u8>>) -> Self {
        match own_debug_file(path, bytes, read) {
            Some((_, debug)) => Self::parse_both(bytes, &debug),
            None => Self::parse(bytes),
        }
    }

    fn parse_both(bytes: &[u8], debug: &[u8]) -> Self {
        let (Ok(file), Ok(debug)) = (object::File::parse(bytes), object::File::parse(debug)) else {
            tracing::info!("a file of {} bytes is no ELF file, so it has no symbols", bytes.len());
            return Self::default();
        };
        let symbols = debug.symbols().chain(file.dynamic_symbols());
        let mut functions: Vec<_> = symbols.filter_map(|symbol| function_of(&symbol)).collect();
        functions.sort_by_key(|function| function.code.start);

        let segments = file.segments().map(|segment| {
            let (offset, len) = segment.file_range();
            Segment { offsets: offset..offset.saturating_add(len), address: segment.address() }
        });
        Self {
            dwarf: load_dwarf(&debug)
                .inspect_err(|error| tracing::warn!("debug info is damaged, and left out: {error}"))
                .ok(),
            functions,
            segments: segments.collect(),
            call_frames: unwind::CallFrames::of(&file),
            python: python::Image::of(&file).map(Rc::new),
        }
    }

    fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// The function with this linkage name.
    pub fn function_named(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// The function that holds `pc`.
    pub fn function(&self, pc: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.code.start <= pc);
        self.functions[..after].last().filter(|function| function.code.contains(&pc))
    }

    /// The function that `pc` is in, and those inlined there, outermost first. Each but the last has the line at which
    /// the next was inlined.
    pub fn scopes(&self, pc: u64) -> Vec<Scope> {
        let mut scopes = Vec::new();
        let frames = self.dwarf.as_ref().map(|dwarf| dwarf.find_frames(pc).skip_all_loads());
        if let Some(Ok(mut frames)) = frames {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|name| name.raw_name().ok());
                let name = name.or_else(|| Some(self.function(pc)?.name.as_str().into()));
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

    /// Like `scopes`, but innermost first, and never empty. With no symbol, the function's name is `?`.
    pub fn frames(&self, pc: u64) -> Vec<Scope> {
        let mut scopes = self.scopes(pc);
        if scopes.is_empty() {
            let function = self.function(pc).map_or("?".into(), |it| demangle(&it.name));
            scopes.push(Scope { id: 0, function, line: None });
        }
        scopes.reverse();
        scopes
    }

    /// Whether the debug info around `pc` names any parameter, as it does not when it has only lines.
    pub fn describes_variables(&self, pc: u64) -> bool {
        let unit = self.dwarf.as_ref().and_then(|dwarf| dwarf.find_dwarf_and_unit(pc).skip_all_loads());
        let Some(unit) = unit else { return false };
        let mut entries = unit.entries();
        while let Ok(Some((_, entry))) = entries.next_dfs() {
            if entry.tag() == gimli::DW_TAG_formal_parameter {
                return true;
            }
        }
        false
    }

    /// Where each row of the line table begins, within `range`.
    pub fn rows(&self, range: Range<u64>) -> Vec<(u64, Option<Line>)> {
        let rows =
            self.dwarf.as_ref().and_then(|dwarf| dwarf.find_location_range(range.start, range.end).ok());
        rows.into_iter().flatten().map(|(start, _, location)| (start, line_of(location))).collect()
    }

    /// Whether `pc` is in the code that a function's opening line stands for, where variables have no value yet.
    pub fn is_prologue(&self, pc: u64) -> bool {
        let Some(function) = self.function(pc) else { return false };
        let rows = self.rows(function.code.clone());
        let Some((_, opening)) = rows.first() else { return false };
        let body = rows.iter().find(|(_, line)| line.is_some() && line != opening).or(rows.get(1));
        body.is_some_and(|&(start, _)| pc < start)
    }
}
