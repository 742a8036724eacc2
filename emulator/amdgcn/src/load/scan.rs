//! A first pass over a code object's text: where each instruction lies, where it leads, and which registers it uses.

use crate::decode::{Instruction, Operand, code, decode};
use crate::module::{Piece, Text};
use crate::registers::Layout;
use crate::table::scalar::{Condition, Control};
use crate::table::{Action, Lane, Table};

/// What an instruction is, as far as loading cares.
#[derive(Clone, Copy)]
pub enum Shape {
    Plain,
    Branch {
        target: u64,
        is_conditional: bool,
    },
    /// A long branch or a tail call to this address.
    Far(u64),
    Call,
    Barrier,
    /// A return, a tail call or the end.
    Leave,
    /// It reads the program counter, to which the next instructions add the distance to this address.
    Locate(u64),
}

#[derive(Clone, Copy)]
pub struct Scanned {
    pub address: u64,
    pub piece: Piece,
    pub shape: Shape,
    pub uses: Layout,
    /// The codes of two registers. The instruction runs on behalf of the lanes that are set in either.
    pub masks: [u16; 2],
}

/// A pair of registers that holds an address in the file, when the instruction at `ready_at` is reached.
#[derive(Clone, Copy)]
struct Prepared {
    ready_at: u64,
    pair: Operand,
    target: u64,
}

/// Reads the two instructions at the start of `text` that add a constant to the registers `pair`, or subtract one.
/// Returns the signed constant, and the bytes up to the end of the second instruction.
fn distance(table: &'static Table, text: &[u8], pair: Operand) -> Option<(u64, usize)> {
    let mut bytes = 0;
    // The name and the constant of the next sum. RDNA may have a hint before it.
    let mut next = |register: u16| {
        let mut it = decode(table, &text[bytes..]).ok()?;
        if is_hint(&it) {
            bytes += it.bytes;
            it = decode(table, &text[bytes..]).ok()?;
        }
        bytes += it.bytes;
        let value = crate::registers::constant(it.sources[1].code, it.literal, crate::table::Type::B32)?;
        if it.sources[0].code == register { Some((it.spec.name.as_str(), value)) } else { None }
    };
    let (first, low) = next(pair.code)?;
    let (second, high) = next(pair.code + 1)?;
    let distance = high << 32 | low;
    match (first, second) {
        ("s_add_u32", "s_addc_u32") => Some((distance, bytes)),
        ("s_sub_u32", "s_subb_u32") => Some((distance.wrapping_neg(), bytes)),
        _ => None,
    }
}

fn is_hint(it: &Instruction) -> bool {
    it.table.is_rdna() && matches!(it.control(), Some(Control::Nothing(_)))
}

/// Tracks which register holds the program's active lanes. That is `exec`, except while the compiler has turned other
/// lanes on for a moment, to save registers.
#[derive(Default)]
struct Masks {
    /// The register that holds the active lanes during such a moment.
    saved: Option<u16>,
    /// The register that the last instruction copied `exec` to.
    copy: Option<u16>,
}

impl Masks {
    /// Takes the next instruction into account, and returns its `Scanned::masks`.
    fn next(&mut self, it: &Instruction) -> [u16; 2] {
        let exec = it.exec();
        // Only instructions on whole masks count.
        let name =
            it.spec.name.strip_suffix(if exec.words == 2 { "_b64" } else { "_b32" }).unwrap_or_default();
        let result = it.results[0];
        let [a, b, ..] = it.sources;
        let now = self.saved.unwrap_or(code::EXEC);
        let is_constant = a.is_inline_integer() || a.code == code::LITERAL;
        match name {
            "s_or_saveexec" | "s_xor_saveexec" if is_constant => {
                self.saved = self.saved.or(Some(result.code))
            }
            "s_mov" if result == exec && is_constant => self.saved = self.saved.or(self.copy),
            _ if result == exec
                || it.control().is_some_and(|it| matches!(it, Control::SetPc | Control::End)) =>
            {
                self.saved = None
            }
            _ => {}
        }
        self.copy = if name == "s_mov" && a == exec { Some(result.code) } else { None };
        // At the instruction that turns waiting lanes on again, those lanes count as active already.
        if name == "s_or" && result == exec && a == exec { [now, b.code] } else { [now; 2] }
    }
}

pub fn scan(table: &'static Table, text: &Text) -> Vec<Scanned> {
    let mut all = Vec::new();
    let mut offset = 0;
    let mut masks = Masks::default();
    let mut prepared = None::<Prepared>;
    while offset < text.bytes.len() {
        let address = text.start + offset as u64;
        let mut scanned = Scanned {
            address,
            piece: Piece::First,
            shape: Shape::Leave,
            uses: Layout::default(),
            masks: [code::EXEC; 2],
        };
        let decoded = decode(table, &text.bytes[offset..]);
        offset += decoded.map_or_else(|bytes| bytes, |it| it.bytes);
        if let Ok(it) = decoded {
            it.results.iter().chain(&it.sources).for_each(|&operand| scanned.uses.include(operand));
            scanned.masks = masks.next(&it);
            scanned.shape = match it.control() {
                Some(Control::Branch(condition)) => Shape::Branch {
                    target: (address + 4).wrapping_add_signed(4 * i64::from(it.immediate)),
                    is_conditional: condition != Condition::Always,
                },
                Some(Control::GetPc)
                    if let Some((distance, bytes)) =
                        distance(table, &text.bytes[offset..], it.results[0]) =>
                {
                    let target = (address + 4).wrapping_add(distance);
                    prepared =
                        Some(Prepared { ready_at: address + 4 + bytes as u64, pair: it.results[0], target });
                    Shape::Locate(target)
                }
                Some(Control::SetPc)
                    if let Some(Prepared { ready_at, pair, target }) = prepared
                        && ready_at == address
                        && pair == it.sources[0] =>
                {
                    Shape::Far(target)
                }
                Some(Control::SwapPc) => Shape::Call,
                Some(Control::Barrier) => Shape::Barrier,
                Some(Control::SetPc | Control::End | Control::Refused(_)) => Shape::Leave,
                _ => Shape::Plain,
            };
            if let Some(prepared) = &mut prepared
                && prepared.ready_at == address
                && is_hint(&it)
            {
                prepared.ready_at += 4;
            }
            match it.spec.action {
                Action::Control(Control::IndexOn) | Action::Lane(Lane::Relative { .. }) => {
                    scanned.uses.vectors = 256
                }
                Action::Control(Control::Relative { .. }) if table.is_rdna() => {
                    scanned.uses.scalars = Operand::SCALARS
                }
                Action::Control(Control::Relative { .. }) => scanned.uses.scalars = code::CDNA_FLAT_SCRATCH,
                _ => {}
            }
        }
        all.push(scanned);
        if let Some(other) = decoded.ok().and_then(|it| it.other_half()) {
            other.results.iter().chain(&other.sources).for_each(|&operand| scanned.uses.include(operand));
            all.push(Scanned { address: address + 4, piece: Piece::Second, ..scanned });
        }
    }
    all
}
