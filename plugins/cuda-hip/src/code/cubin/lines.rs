//! Reads a cubin's two line tables, and writes the `.loc` and `.file` directives that they imply.
//!
//! The PTX inside a cubin has lost those directives. One table maps machine code to lines of PTX, and the other to
//! lines of source, so together they give each line of PTX its source line again.

use std::collections::BTreeMap;
use std::fmt::Write;

use gimli::{EndianSlice, LineInstruction, LittleEndian, Reader};

use super::section::{ADDRESS_BYTES, section_start};
use super::text::Text;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// NVIDIA's opcode for the rows of an inlined call. Its operands are the number of the call's own row in the sequence,
/// from 1 or else 0 for none, and the offset of the function's name in `.debug_str`.
const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
const MAX_INLINING: usize = 200;

#[derive(Clone, Copy)]
pub struct Row {
    file: u64,
    pub line: u64,
    /// The index of the row of the call that this one was inlined at.
    call: Option<usize>,
    name: u64,
}

#[derive(Default)]
pub struct LineTable {
    files: Vec<String>,
    rows: Vec<Row>,
    /// The last row that begins at each address. `None` where a sequence ends.
    by_address: BTreeMap<u64, Option<usize>>,
}

impl LineTable {
    /// Parses a section's line tables: one for each unit that the cubin was linked from.
    pub fn parse_all(bytes: &[u8]) -> gimli::Result<Vec<Self>> {
        let section = gimli::DebugLine::new(bytes, LittleEndian);
        let mut tables = Vec::new();
        let mut offset = 0;
        while offset < bytes.len() {
            let program = section.program(gimli::DebugLineOffset(offset), ADDRESS_BYTES as u8, None, None)?;
            let header = program.header();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            tables.push(Self::parse(header)?);
        }
        Ok(tables)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == name)
    }

    /// Whether both tables have rows for one function.
    pub fn meets(&self, other: &Self) -> bool {
        self.by_address.keys().any(|&address| other.row_at(address).is_some())
    }

    /// Runs a line program. gimli's own reader of rows would skip the inlined calls.
    fn parse(header: &gimli::LineProgramHeader<Bytes<'_>>) -> gimli::Result<Self> {
        let mut table = Self {
            files: header.file_names().iter().map(|file| path(header, file)).collect(),
            ..Self::default()
        };
        let first_row = Row { file: 1, line: 1, call: None, name: 0 };
        let mut row = first_row;
        let mut address = 0u64;
        let mut sequence_start = 0;
        let mut instructions = header.instructions();
        while let Some(instruction) = instructions.next_instruction(header)? {
            let advance = |opcode: u8| u64::from((opcode - header.opcode_base()) / header.line_range());
            match instruction {
                LineInstruction::SetAddress(to) => address = to,
                LineInstruction::AdvancePc(by) => address = address.wrapping_add(by),
                LineInstruction::FixedAddPc(by) => address = address.wrapping_add(by.into()),
                LineInstruction::ConstAddPc => address = address.wrapping_add(advance(u8::MAX)),
                LineInstruction::AdvanceLine(by) => row.line = row.line.wrapping_add_signed(by),
                LineInstruction::SetFile(file) => row.file = file,
                LineInstruction::Copy => table.add(address, row),
                LineInstruction::Special(opcode) => {
                    let lines = i64::from((opcode - header.opcode_base()) % header.line_range());
                    row.line = row.line.wrapping_add_signed(i64::from(header.line_base()) + lines);
                    address = address.wrapping_add(advance(opcode));
                    table.add(address, row);
                }
                LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                    let number = operands.read_uleb128_u32()? as usize;
                    row.call = number.checked_sub(1).map(|index| sequence_start + index);
                    row.name = operands.read_uleb128()?;
                }
                LineInstruction::EndSequence => {
                    table.by_address.insert(address, None);
                    row = first_row;
                    sequence_start = table.rows.len();
                }
                _ => {}
            }
        }
        Ok(table)
    }

    fn add(&mut self, address: u64, row: Row) {
        self.by_address.insert(address, Some(self.rows.len()));
        self.rows.push(row);
    }

    pub fn has_row_from(&self, address: u64) -> bool {
        self.by_address.contains_key(&address)
    }

    pub fn row_at(&self, address: u64) -> Option<Row> {
        let (_, &index) = self.by_address.range(section_start(address)..=address).next_back()?;
        Some(self.rows[index?])
    }

    /// The directives for a row: one for each call that it was inlined through, outermost first, and its own.
    fn directives(&self, row: Row) -> String {
        let calls = std::iter::successors(Some(row), |row| self.rows.get(row.call?).copied());
        let chain: Vec<_> = calls.take(MAX_INLINING).collect();
        let mut text = String::new();
        let mut caller = None;
        for row in chain.iter().rev() {
            let point = format!("{} {} 0", row.file as u32, row.line as u32);
            let _ = write!(text, ".loc {point}");
            if let Some(caller) = caller {
                let _ = write!(text, ", function_name .debug_str+{}, inlined_at {caller}", row.name);
            }
            text.push(' ');
            caller = Some(point);
        }
        text
    }
}

fn path(header: &gimli::LineProgramHeader<Bytes<'_>>, file: &gimli::FileEntry<Bytes<'_>>) -> String {
    let text = |value| match value {
        Some(gimli::AttributeValue::String(bytes)) => Bytes::to_string_lossy(&bytes).into_owned(),
        _ => String::new(),
    };
    std::path::Path::new(&text(file.directory(header)))
        .join(text(Some(file.path_name())))
        .display()
        .to_string()
}

pub struct Located {
    pub ptx: String,
    /// Every run of instructions has its source line.
    pub is_complete: bool,
}

/// The instructions from a blank line to the next, which had one `.loc` between them.
struct Run {
    /// The index of the blank line.
    blank: usize,
    row: Option<Row>,
    has_instructions: bool,
}

/// Puts a `.loc` on the blank line before each run of instructions.
pub fn locate(text: &Text<'_>, ptx_lines: &LineTable, source_lines: &LineTable) -> Located {
    let mut sources = BTreeMap::new();
    for (&address, &index) in &ptx_lines.by_address {
        if let (Some(index), Some(source)) = (index, source_lines.row_at(address)) {
            sources.entry(ptx_lines.rows[index].line).or_insert(source);
        }
    }
    let mut lines: Vec<String> = text.lines.iter().map(|&line| line.into()).collect();
    let mut is_complete = true;
    for run in runs(text, &sources).into_iter().filter(|run| run.has_instructions) {
        is_complete &= run.row.is_some();
        lines[run.blank] = run.row.map_or(".loc 1 0 0".into(), |row| source_lines.directives(row));
    }
    for (number, path) in (1..).zip(&source_lines.files) {
        lines.push(format!(".file {number} \"{}\"", path.replace('\\', "\\\\").replace('"', "\\\"")));
    }
    Located { ptx: lines.join("\n") + "\n", is_complete }
}

/// Cuts the functions' bodies into runs. `sources` has the source row of each line of PTX that became machine code.
fn runs(text: &Text<'_>, sources: &BTreeMap<u64, Row>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let mut depth = 0;
    let mut is_in_statement = false;
    // The machine code that opens a function belongs to the line of its heading.
    let mut opening = None;
    let mut is_first_run = true;
    for (index, line) in text.lines.iter().enumerate() {
        let source = sources.get(&(index as u64 + 1)).copied();
        if depth == 0 {
            opening = source.or(opening);
            is_first_run = true;
        } else if line.is_empty() && !is_in_statement {
            runs.push(Run { blank: index, row: None, has_instructions: false });
        } else if let Some(run) = runs.last_mut() {
            let is_instruction = line.ends_with(';') && !line.starts_with('.');
            if is_instruction && is_first_run {
                run.row = run.row.or(opening.take());
                is_first_run = false;
            }
            run.has_instructions |= is_instruction;
            if !is_first_run {
                run.row = run.row.or(source);
            }
        }
        if !line.is_empty() {
            is_in_statement = !line.ends_with([';', ':', '{', '}']);
        }
        depth += line.matches('{').count() as i64 - line.matches('}').count() as i64;
    }
    runs
}
