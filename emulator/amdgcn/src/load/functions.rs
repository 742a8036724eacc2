//! Divides a code object's text into functions and instructions.

use std::collections::BTreeMap;
use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};
use rewarp_simt::{Function, Pc, Site, Successors};

use super::metadata::File;
use crate::decode::{Instruction, Operand, code, decode};
use crate::module::{Op, Routine, Text};
use crate::registers::{EXEC, Layout};
use crate::table::Table;
use crate::table::scalar::{Condition, Control};

/// What an instruction is, as far as loading cares.
#[derive(Clone, Copy)]
enum Shape {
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

struct Scanned {
    address: u64,
    shape: Shape,
    uses: Layout,
    /// The registers whose bits together are the lanes for which it runs.
    masks: [u16; 2],
}

#[derive(Default)]
pub struct Functions {
    pub sites: Vec<Site<Op>>,
    pub functions: Vec<Function>,
    pub routines: Vec<Routine>,
    pub located: Vec<Located>,
}

/// An `s_getpc`, with the distance that is added to it, and the address that this makes.
pub struct Located {
    pub pc: Pc,
    pub distance: u64,
    pub target: u64,
}

/// A pair of registers that holds an address in the file, when the instruction at `ready_at` is reached.
#[derive(Clone, Copy)]
struct Prepared {
    ready_at: u64,
    pair: Operand,
    target: u64,
}

/// The distance that the two instructions at the start of `text` add to the registers `pair`, and their bytes.
fn distance(table: &'static Table, text: &[u8], pair: Operand) -> Option<(u64, usize)> {
    let part = |text: &[u8], names: [&str; 2], register: u16| {
        let it = decode(table, text).ok().filter(|it| it.sources[0].code == register)?;
        let value = crate::registers::constant(it.sources[1].code, it.literal, crate::table::Type::B32)?;
        Some((names.iter().position(|&name| name == it.spec.name)?, value, it.bytes))
    };
    let (subtracts, low, first) = part(text, ["s_add_u32", "s_sub_u32"], pair.code)?;
    let (_, high, second) = part(&text[first..], ["s_addc_u32", "s_subb_u32"], pair.code + 1)?;
    Some((if subtracts == 1 { (high << 32 | low).wrapping_neg() } else { high << 32 | low }, first + second))
}

/// Follows the code that sets `exec` for a moment to save registers, which no lane of the program asked for.
#[derive(Default)]
struct Masks {
    /// The register that holds the lanes meanwhile.
    saved: Option<u16>,
    /// The register that the last instruction copied `exec` to.
    copy: Option<u16>,
}

impl Masks {
    fn next(&mut self, it: &Instruction) -> [u16; 2] {
        let name = &it.spec.name[..];
        let result = it.results[0];
        let [a, b, ..] = it.sources;
        let now = self.saved.unwrap_or(Operand::EXEC.code);
        let is_constant = a.is_inline_integer() || a.code == code::LITERAL;
        match name {
            "s_or_saveexec_b64" | "s_xor_saveexec_b64" if is_constant => {
                self.saved = self.saved.or(Some(result.code))
            }
            "s_mov_b64" if result == Operand::EXEC && is_constant => self.saved = self.saved.or(self.copy),
            _ if result == Operand::EXEC
                || it.control().is_some_and(|it| matches!(it, Control::SetPc | Control::End)) =>
            {
                self.saved = None
            }
            _ => {}
        }
        self.copy = if name == "s_mov_b64" && a == Operand::EXEC { Some(result.code) } else { None };
        // Where lanes join, those that waited are there already.
        if name == "s_or_b64" && result == Operand::EXEC && a == Operand::EXEC {
            [now, b.code]
        } else {
            [now; 2]
        }
    }
}

fn scan(table: &'static Table, text: &Text) -> Vec<Scanned> {
    let mut all = Vec::new();
    let mut offset = 0;
    let mut masks = Masks::default();
    let mut prepared = None::<Prepared>;
    while offset < text.bytes.len() {
        let address = text.start + offset as u64;
        let mut scanned =
            Scanned { address, shape: Shape::Leave, uses: Layout::default(), masks: [Operand::EXEC.code; 2] };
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
                Some(Control::SetPc | Control::End) => Shape::Leave,
                _ => Shape::Plain,
            };
            match it.control() {
                Some(Control::IndexOn) => scanned.uses.vectors = 256,
                Some(Control::Relative { .. }) => scanned.uses.scalars = Operand::SCALARS,
                _ => {}
            }
        }
        all.push(scanned);
    }
    all
}

/// The functions that have symbols, and those of a stripped file whose addresses are `used`.
fn ranges(file: &File<'_>, text: &Text, used: impl Iterator<Item = u64>) -> Vec<(Range<u64>, String)> {
    let all = text.start..text.start + text.bytes.len() as u64;
    let mut starts = BTreeMap::new();
    for symbol in file.symbols().chain(file.dynamic_symbols()) {
        if symbol.kind() == SymbolKind::Text && all.contains(&symbol.address()) {
            let end =
                symbol.address().saturating_add(if symbol.size() == 0 { u64::MAX } else { symbol.size() });
            starts.entry(symbol.address()).or_insert((end, symbol.name().unwrap_or("?").to_owned()));
        }
    }
    let is_unnamed =
        |address: &u64| starts.range(..=address).next_back().is_none_or(|(_, (end, _))| end <= address);
    let unnamed: Vec<_> = used.filter(|address| all.contains(address)).filter(is_unnamed).collect();
    starts.extend(unnamed.into_iter().map(|address| (address, (all.end, format!("function_{address:x}")))));
    let limits: Vec<_> = starts.keys().skip(1).copied().chain([all.end]).collect();
    starts
        .into_iter()
        .zip(limits)
        .map(|((start, (end, name)), limit)| (start..end.min(limit), name))
        .collect()
}

impl Functions {
    /// `kernels` and `pointed` are the addresses of the kernels, and those that the data holds.
    pub fn read(
        file: &File<'_>,
        table: &'static Table,
        text: &Text,
        kernels: &[u64],
        pointed: &[u64],
    ) -> Functions {
        let scanned = scan(table, text);
        let located = scanned
            .iter()
            .filter_map(|it| if let Shape::Locate(target) = it.shape { Some(target) } else { None });
        let ranges = ranges(file, text, located.chain(kernels.iter().chain(pointed).copied()));
        let body = |range: &Range<u64>| {
            let [start, end] =
                [range.start, range.end].map(|at| scanned.partition_point(|it| it.address < at));
            &scanned[start..end]
        };
        // A wave starts with these. All that calls or is called must agree on the rows.
        let least = Layout { scalars: 24, vectors: 4, accumulators: 0 };
        let own = |range| body(range).iter().fold(least, |all, it| all.union(it.uses));
        let is_alone = |range: &Range<u64>| {
            kernels.binary_search(&range.start).is_ok()
                && !body(range).iter().any(|it| matches!(it.shape, Shape::Call))
        };
        let linked = ranges.iter().filter(|(range, _)| !is_alone(range));
        let common = linked.fold(Layout { scalars: 34, ..least }, |all, (range, _)| all.union(own(range)));
        let mut all = Functions::default();
        for (range, name) in &ranges {
            let layout = if is_alone(range) { own(range) } else { common };
            all.add(name, range, body(range), Routine { layout, entry: None });
        }
        all
    }

    fn add(&mut self, name: &str, range: &Range<u64>, body: &[Scanned], routine: Routine) {
        let start = self.sites.len() as Pc;
        let layout = routine.layout;
        let find =
            |target: u64| Some(start + body.binary_search_by_key(&target, |it| it.address).ok()? as Pc);
        let end = start + body.len() as Pc;
        for (pc, it) in (start..).zip(body) {
            let successors = match it.shape {
                Shape::Far(target) => Successors::Listed(find(target).into_iter().collect()),
                // A branch to code that cannot be reached may leave the function.
                Shape::Branch { target, is_conditional } => {
                    let target = find(target).unwrap_or(end);
                    Successors::Listed(if is_conditional { [target, pc + 1].into() } else { [target].into() })
                }
                Shape::Call => Successors::Call,
                Shape::Barrier => Successors::Barrier,
                Shape::Leave => Successors::Listed([].into()),
                Shape::Locate(target) => {
                    self.located.push(Located { pc, distance: target.wrapping_sub(it.address + 4), target });
                    Successors::Next
                }
                Shape::Plain => Successors::Next,
            };
            let masks = it.masks.map(|code| layout.row(Operand { code, words: 2 }).unwrap_or(EXEC) as u16);
            self.sites.push(Site::new(Op::new(pc, it.address, masks), successors, false));
        }
        self.sites.push(Site::new(Op::end(end, range.end), Successors::Listed([].into()), false));
        let register_rows = layout.rows() as u32;
        self.functions.push(Function {
            name: name.into(),
            code: start..end + 1,
            register_rows,
            local_bytes: 0,
        });
        self.routines.push(routine);
    }
}
