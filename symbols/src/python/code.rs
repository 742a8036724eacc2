//! Reads code objects, and which of their instructions belong to which line.
//!
//! A *code object* holds the bytecode of one function, class body or module. Breakpoints and steps need its table of
//! lines, whose format differs between releases.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Range;
use std::rc::Rc;

use super::{Object, Reader};
use crate::is_toolkit_file;

/// The size of an instruction, or of one entry of its inline cache.
pub(super) const UNIT_BYTES: u64 = 2;
const MOST_NESTED: usize = 1 << 16;
const MOST_CACHED: usize = 1 << 16;

#[derive(Debug)]
pub struct Code {
    pub object: Object,
    pub file: String,
    pub name: String,
    pub first_line: u32,
    /// It is not Python's own, a package's, or made from a string.
    pub is_users: bool,
    /// The address of its first instruction.
    pub start: u64,
    /// The address of the last instruction that only sets up the frame, if there are any.
    pub(super) prologue_end: Option<u64>,
    /// In address order, without that prologue.
    pub lines: Vec<LineRun>,
    /// Tells it from a later object at the same address.
    identity: Identity,
}

/// Neighbouring instructions of one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineRun {
    pub addresses: Range<u64>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Identity {
    file: Object,
    name: Object,
    table: Object,
    first_line: i32,
}

/// One entry of a table of lines: how many bytes of instructions it covers, and their line relative to the last.
/// `delta` is `None` for instructions with no line.
struct Entry {
    bytes: u64,
    delta: Option<i64>,
}

/// The format of CPython's `Objects/lnotab_notes.txt`.
fn entries_of_3_10(table: &[u8]) -> Vec<Entry> {
    let entry = |&[bytes, delta]: &[u8; 2]| {
        let delta = delta as i8;
        Entry { bytes: bytes.into(), delta: if delta == i8::MIN { None } else { Some(delta.into()) } }
    };
    table.as_chunks().0.iter().map(entry).collect()
}

fn signed_varint(bytes: &[u8]) -> i64 {
    const CHUNK_BITS: u32 = 6;
    const CONTINUES: u8 = 1 << CHUNK_BITS;
    let mut value = 0;
    for (shift, byte) in (0..u32::BITS).step_by(CHUNK_BITS as usize).zip(bytes) {
        value |= i64::from(byte % CONTINUES) << shift;
        if byte & CONTINUES == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

/// The format of CPython's "locations table", from 3.11 on.
fn entries(table: &[u8]) -> Vec<Entry> {
    const STARTS_ENTRY: u8 = 1 << 7;
    const ONE_LINE_FORM: u8 = 10;
    const NO_COLUMNS: u8 = 13;
    const NO_LOCATION: u8 = 15;
    let entry = |bytes: &[u8]| {
        let form = bytes[0] >> 3 & 0xf;
        let units = u64::from(bytes[0] & 7) + 1;
        let delta = match form {
            ..ONE_LINE_FORM => Some(0),
            ONE_LINE_FORM..NO_COLUMNS => Some(i64::from(form - ONE_LINE_FORM)),
            NO_COLUMNS..NO_LOCATION => Some(signed_varint(&bytes[1..])),
            NO_LOCATION.. => None,
        };
        Entry { bytes: units * UNIT_BYTES, delta }
    };
    table.chunk_by(|_, next| next & STARTS_ENTRY == 0).map(entry).collect()
}

/// Turns a table's entries into runs of addresses. The bytecode begins at `start`, and all before `body` is left out.
fn line_runs(entries: Vec<Entry>, first_line: i32, start: u64, body: u64) -> Vec<LineRun> {
    let mut runs: Vec<LineRun> = Vec::new();
    let mut line = i64::from(first_line);
    let mut end = start;
    for Entry { bytes, delta } in entries {
        let addresses = end.max(body)..end.saturating_add(bytes);
        end = addresses.end;
        line += delta.unwrap_or(0);
        let Ok(line @ 1..) = u32::try_from(line) else { continue };
        match runs.last_mut() {
            _ if delta.is_none() || addresses.is_empty() => {}
            Some(last) if last.line == line && last.addresses.end == addresses.start => {
                last.addresses.end = end
            }
            _ => runs.push(LineRun { addresses, line }),
        }
    }
    runs
}

impl Code {
    pub fn line_at(&self, instruction: u64) -> Option<u32> {
        let run = self.lines.get(self.lines.partition_point(|run| run.addresses.end <= instruction))?;
        if run.addresses.contains(&instruction) { Some(run.line) } else { None }
    }

    /// A key that is equal only for the same code, even where an address has been reused.
    pub fn identity(&self) -> impl Eq + Hash + use<> {
        (self.object, self.identity)
    }

    pub fn is_same_as(&self, other: &Code) -> bool {
        self.object == other.object && self.identity == other.identity
    }
}

impl Reader<'_> {
    pub fn code(&self, object: Object) -> Option<Rc<Code>> {
        let layout = self.layout;
        let header = self.bytes_at(object.0, 0, layout.code_linetable + size_of::<u64>() as u64)?;
        let field =
            |offset: u64| Some(Object(u64::from_le_bytes(*header.get(offset as usize..)?.first_chunk()?)));
        let identity = Identity {
            file: field(layout.code_filename)?,
            name: field(layout.code_name)?,
            table: field(layout.code_linetable)?,
            first_line: i32::from_le_bytes(*header.get(layout.code_firstlineno as usize..)?.first_chunk()?),
        };
        let mut cache = self.interpreter.codes.borrow_mut();
        if let Some(known) = cache.get(&object).filter(|known| known.identity == identity) {
            return Some(known.clone());
        }
        let code = Rc::new(self.read_code(object, identity)?);
        if cache.len() == MOST_CACHED {
            cache.clear();
        }
        cache.insert(object, code.clone());
        Some(code)
    }

    fn read_code(&self, object: Object, identity: Identity) -> Option<Code> {
        if self.type_name(object)? != "code" {
            return None;
        }
        let table = self.bytes(identity.table)?;
        let start;
        let mut prologue_end = None;
        let entries = if let Some(firsttraceable) = self.layout.code_firsttraceable {
            start = object.0.checked_add(self.layout.code_bytecode)?;
            let units = u64::try_from(self.int(object.0, firsttraceable)?).ok()?;
            prologue_end = Some(start.checked_add(units * UNIT_BYTES)?);
            entries(&table)
        } else {
            start = Self::bytes_start(self.object(object.0, self.layout.code_bytecode)?)?;
            entries_of_3_10(&table)
        };
        let body = prologue_end.map_or(start, |last| last.saturating_add(UNIT_BYTES));
        let file = self.string(identity.file)?;
        Some(Code {
            object,
            is_users: !is_toolkit_file(&file),
            file,
            name: self.string(identity.name)?,
            first_line: identity.first_line.try_into().ok()?,
            start,
            prologue_end,
            lines: line_runs(entries, identity.first_line, start, body),
            identity,
        })
    }

    /// A module's code, and that of all the functions and classes in it.
    pub fn with_nested(&self, module: Rc<Code>) -> Vec<Rc<Code>> {
        let mut seen = HashSet::from([module.object]);
        let mut all = vec![module];
        let mut next = 0;
        while all.len() < MOST_NESTED
            && let Some(code) = all.get(next)
        {
            let constants = self.object(code.object.0, self.layout.code_consts).and_then(|it| self.tuple(it));
            for constant in constants.unwrap_or_default() {
                if seen.insert(constant) && self.type_name(constant).is_some_and(|name| name == "code") {
                    all.extend(self.code(constant));
                }
            }
            next += 1;
        }
        all
    }

    /// The addresses of the instructions that begin each round of a `for` loop. The code must not have run yet, since
    /// the interpreter rewrites them as it runs.
    pub fn loop_heads(&self, code: &Code) -> Vec<u64> {
        let len = code.lines.last().map_or(0, |last| last.addresses.end - code.start);
        let bytecode = self.bytes_at(code.start, 0, len).unwrap_or_default();
        let units = (code.start..).step_by(UNIT_BYTES as usize).zip(bytecode.chunks(UNIT_BYTES as usize));
        units.filter(|(_, unit)| unit[0] == self.layout.for_iter).map(|(address, _)| address).collect()
    }
}
