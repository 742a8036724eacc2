//! Divides a code object's text into functions and instructions.

use std::collections::BTreeMap;
use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};
use rewarp_simt::{Function, Pc, Site, Successors};

use super::metadata::File;
use super::scan::{Scanned, Shape, scan};
use crate::decode::Operand;
use crate::module::{Op, Routine, Text};
use crate::registers::{EXEC, Layout};
use crate::table::Table;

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

/// Each function's addresses and name. Where no symbol covers an address in `used`, a function is taken to begin there.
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
    /// `kernels` has the kernels' addresses in ascending order, and `pointed` the targets of the pointers in the data.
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
        // A wave's first values need at least these registers. All functions that call or are called share one layout,
        // since they pass values in the same rows.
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
            all.add(name, range, body(range), table.mask_words(), Routine { layout, entry: None });
        }
        all
    }

    fn add(&mut self, name: &str, range: &Range<u64>, body: &[Scanned], mask_words: u8, routine: Routine) {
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
            let masks =
                it.masks.map(|code| layout.row(Operand { code, words: mask_words }).unwrap_or(EXEC) as u16);
            self.sites.push(Site::new(Op::new(pc, it.address, masks, it.piece), successors, false));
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
