//! Lines, functions and unwinding rules from an ELF file. What is damaged or missing reads as absent.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, LittleEndian, RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::finding::{Frame, Site};

type Reader = gimli::EndianArcSlice<LittleEndian>;

#[derive(Default)]
pub struct Symbols {
    lines: Option<addr2line::Context<Reader>>,
    functions: Vec<(Range<u64>, String)>,
    /// The file offsets of each loaded segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// `.eh_frame`, and its address.
    rules: (Vec<u8>, u64),
}

/// The registers that unwinding an x86-64 thread needs.
#[derive(Clone, Copy)]
pub struct Unwinding {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

fn demangle(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z"));
    symbol
        .and_then(|symbol| symbol.demangle(&options).ok())
        .map_or_else(|| name.to_owned(), |name| shorten(&name))
}

/// Leaves out template arguments, which in libraries fill pages.
pub fn shorten(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for character in name.chars() {
        depth -= usize::from(character == '>' && depth > 0);
        short.extend((depth == 0).then_some(character));
        depth +=
            usize::from(character == '<' && !short.ends_with("operator<") && !short.ends_with("operator<<"));
    }
    short
}

impl Symbols {
    pub fn parse(bytes: &[u8]) -> Self {
        let Ok(file) = object::File::parse(bytes) else { return Self::default() };
        let data =
            |name| file.section_by_name(name).and_then(|it| it.uncompressed_data().ok()).unwrap_or_default();
        let dwarf =
            gimli::Dwarf::load(|id| Ok::<_, ()>(Reader::new(Arc::from(&*data(id.name())), LittleEndian)));
        let functions =
            file.symbols().chain(file.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text);
        Symbols {
            lines: dwarf.ok().and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).ok()),
            functions: functions
                .filter_map(|it| {
                    Some((it.address()..it.address().checked_add(it.size())?, it.name().ok()?.into()))
                })
                .collect(),
            segments: file
                .segments()
                .map(|it| {
                    (it.file_range().0..it.file_range().0.saturating_add(it.file_range().1), it.address())
                })
                .collect(),
            rules: (data(".eh_frame").into(), file.section_by_name(".eh_frame").map_or(0, |it| it.address())),
        }
    }

    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        address.checked_add(offset - range.start)
    }

    /// Innermost first, and at least one.
    pub fn frames(&self, pc: u64) -> Vec<Frame> {
        let symbol = || {
            self.functions
                .iter()
                .find(|(range, _)| range.contains(&pc))
                .map_or("?".into(), |(_, name)| demangle(name))
        };
        let mut all = Vec::new();
        if let Some(Ok(mut frames)) = self.lines.as_ref().map(|lines| lines.find_frames(pc).skip_all_loads())
        {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|name| name.raw_name().ok());
                let site = frame.location.and_then(|it| {
                    Some(Site { file: it.file?.into(), line: it.line.filter(|&line| line != 0)? })
                });
                all.push(Frame { function: name.map_or_else(symbol, |name| demangle(&name)), site });
            }
        }
        all.extend(all.is_empty().then(|| Frame { function: symbol(), site: None }));
        all
    }

    pub fn caller(&self, pc: u64, frame: Unwinding, read: impl Fn(u64) -> Option<u64>) -> Option<Unwinding> {
        let (rules, bases) =
            (EhFrame::new(&self.rules.0, LittleEndian), BaseAddresses::default().set_eh_frame(self.rules.1));
        let mut context = UnwindContext::new();
        let row = rules.unwind_info_for_address(&bases, &mut context, pc, EhFrame::cie_from_offset).ok()?;
        let sp = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                frame.sp.wrapping_add_signed(offset)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                frame.fp.wrapping_add_signed(offset)
            }
            _ => return None,
        };
        let saved = |register| {
            if let RegisterRule::Offset(offset) = row.register(register) {
                read(sp.wrapping_add_signed(offset))
            } else {
                None
            }
        };
        Some(Unwinding { pc: saved(X86_64::RA)?, sp, fp: saved(X86_64::RBP).unwrap_or(frame.fp) })
    }
}
