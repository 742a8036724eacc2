//! Turns parsed units into programs: lays out frames and variables, resolves names, decodes.

mod lines;
mod link;
mod scope;
mod shared;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::isa::{IsaError, Variable};
use rewarp_schema::{CodeAddr, DeviceAddr};
use rewarp_simt::{Code, Function, Pc, Site};

pub use lines::Lines;
pub use link::{Definition, Linked};
pub use scope::{Layout, NamedRegister, Place, Register, Symbol, member};
pub use shared::RESERVED_SHARED_BYTES;

use crate::exec::{self, Constants, Decoder, Note, Op};
use crate::program::{PtxProgram, Routine};
use crate::syntax::{self, Bodies, Unit};

pub type Placer<'a> = dyn FnMut(&Variable) -> Result<DeviceAddr, IsaError> + 'a;

pub fn malformed(error: impl std::fmt::Display) -> IsaError {
    IsaError::Malformed(format!("cannot load the device code: {error}"))
}

/// Parses units that are joined by NUL.
pub fn parse_units(text: &str, bodies: Bodies) -> Result<Vec<Unit<'_>>, IsaError> {
    let mut units = Vec::new();
    let mut start = 0;
    for part in text.split('\0') {
        if !part.trim().is_empty() {
            units.push(syntax::parse(&text[..start + part.len()], start, bodies).map_err(malformed)?);
        }
        start += part.len() + 1;
    }
    if units.is_empty() { Err(malformed("it is empty")) } else { Ok(units) }
}

/// Whether it is an `atom` whose result is a register of its own, and no element of a vector that a call could pass.
fn is_plain_atomic(instruction: &syntax::Instruction<'_>) -> bool {
    instruction.opcode.starts_with("atom.")
        && matches!(instruction.operands.first(), Some(syntax::Operand::Name(name, _)) if !name.contains('.'))
}

/// The rows that a function's instructions read, or that it returns.
fn rows_read(notes: &[Note], results: &[Place]) -> HashSet<u32> {
    let returned = results.iter().filter_map(|place| match place {
        Place::Registers(rows) => Some(rows.clone()),
        _ => None,
    });
    notes.iter().flat_map(Note::rows_read).chain(returned.flatten()).collect()
}

/// A function's sites and notes, one of each for every instruction.
#[derive(Default)]
struct Decoded {
    sites: Vec<Site<Op>>,
    notes: Vec<Note>,
}

/// Decodes a function's instructions. An atomic whose result nothing reads is then decoded again, to a form that may be
/// put off.
fn decode_function<'a>(
    linked: &Linked<'a>,
    definition: &Definition<'a>,
    constants: &mut Constants,
) -> Decoded {
    let implied_return =
        syntax::Instruction { guard: None, opcode: "ret", opcode_start: 0, operands: Vec::new(), span: 0..0 };
    let written: Vec<_> = definition.instructions().collect();
    let instruction = |index: usize| written.get(index).copied().unwrap_or(&implied_return);
    let mut decode = |index: usize, result_is_unused| {
        let scope = definition.layout.instruction_scopes.get(index).copied().unwrap_or(0);
        let pc = definition.code.start + index as Pc;
        let mut decoder = Decoder::new(linked, definition, scope, pc, instruction(index), constants);
        decoder.result_is_unused = result_is_unused;
        exec::decode(decoder)
    };
    let mut decoded = Decoded::default();
    for index in 0..definition.code.len() {
        let (site, note) = decode(index, false);
        decoded.sites.push(site);
        decoded.notes.push(note);
    }
    let mut read = None;
    for index in (0..written.len()).filter(|&index| is_plain_atomic(written[index])) {
        let read = read.get_or_insert_with(|| rows_read(&decoded.notes, &definition.layout.results));
        if decoded.notes[index].writes.iter().all(|register| !read.contains(&register.row)) {
            (decoded.sites[index], _) = decode(index, true);
        }
    }
    decoded
}

/// Decodes `definitions`, which follow each other from `base`.
pub fn decode<'a>(
    text: Arc<str>,
    units: &[Unit<'a>],
    linked: &Linked<'a>,
    definitions: &[Definition<'a>],
    base: CodeAddr,
) -> PtxProgram {
    let mut sites = Vec::new();
    let mut notes = Vec::new();
    let mut constants = Constants::default();
    let mut functions = Vec::new();
    let mut routines = Vec::new();
    let mut lines = Lines::default();
    for definition in definitions {
        let Definition { syntax, layout, code, shared, .. } = definition;
        let decoded = decode_function(linked, definition, &mut constants);
        sites.extend(decoded.sites);
        notes.extend(decoded.notes);
        lines.add(&units[definition.unit], definition);
        functions.push(Function {
            name: syntax.name.into(),
            code: code.clone(),
            register_rows: layout.register_rows,
            local_bytes: layout.local_bytes,
        });
        let points_to_shared = |(_, it): &(usize, &Range<usize>)| shared.pointers.contains(&it.start);
        let shared_arguments = layout.arguments.iter().enumerate().filter(points_to_shared);
        routines.push(Routine {
            parameters: layout.parameters.clone(),
            results: layout.results.clone(),
            registers: layout.named_registers(),
            shared: shared.variables.clone(),
            shared_arguments: shared_arguments
                .map(|(index, it)| (format!("argument {index}"), it.start))
                .collect(),
        });
    }
    PtxProgram {
        text,
        code: Code::new(base, sites, functions),
        notes,
        routines,
        lines,
        placed: Vec::new(),
        has_variables: false,
        meanings: Default::default(),
        heap: linked.heap,
        is_for_lockstep: units.iter().any(|unit| unit.is_for_lockstep),
    }
}
