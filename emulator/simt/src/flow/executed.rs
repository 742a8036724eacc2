//! Describes an instruction that has just run as assignments, to registers and to memory, one lane at a time.
//!
//! The inputs were saved before it ran. Its role decides how each result relates to them: as a copy, a load, or
//! arithmetic.

use std::ops::Range;

use rewarp_api::flow::{Assignment, Operand, Relation};
use rewarp_api::isa::LaneId;

use super::{register, rows};
use crate::links::{Element, Link, Place};
use crate::{
    Access, AccessKind, Frame, Grid, Half, Input, Mask, Meaning, Program, Role, Root, Row, each, window,
};

/// An instruction that has just been executed.
pub(super) struct Executed<'a, P, const W: usize> {
    pub grid: &'a Grid<P, W>,
    /// A copy of the launch from before the instruction, if that may have been an atomic update.
    pub before: Option<Grid<P, W>>,
    pub meaning: &'a Meaning,
    pub warp: LaneId,
    pub frame: Frame,
    /// The rows of each input, from before it.
    pub inputs: Vec<Vec<Row<W>>>,
}

pub(super) fn column<const W: usize>(rows: &[Row<W>], lane: usize) -> Vec<u8> {
    rows.iter().flat_map(|row| row[lane].to_le_bytes()).collect()
}

impl Half {
    /// Its part of a register's bytes.
    fn of(self, Range { start, end }: Range<u64>) -> Range<u64> {
        match self {
            Half::Both => start..end,
            Half::Low => start..start + 2,
            Half::High => start + 2..start + 4,
        }
    }
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    fn bytes(&self, block: u64, range: &Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let len = self.view(block, range.start, &mut bytes);
        bytes.truncate(len);
        bytes
    }
}

impl<P: Program<W>, const W: usize> Executed<'_, P, W> {
    pub(super) fn thread(&self, lane: usize) -> u32 {
        self.warp.thread + lane as u32
    }

    fn input(&self, index: usize, lane: usize) -> Option<Operand> {
        let half = match &self.meaning.halves {
            Some(halves) => *halves.inputs.get(index)?,
            None => Half::Both,
        };
        Some(match *self.meaning.inputs.get(index)? {
            Input::Register(row, _) => {
                let whole = column(&self.inputs[index], lane);
                let Range { start, end } = half.of(0..whole.len() as u64);
                Operand {
                    address: Some(register(self.thread(lane), self.frame.register_row + row) + start),
                    value: whole[start as usize..end as usize].into(),
                }
            }
            Input::Mask(row) => Operand {
                address: Some(register(self.thread(lane), row)),
                value: vec![(self.inputs[index][lane / 32][0] >> (lane % 32) & 1) as u8],
            },
            Input::Constant(bits) => Operand { address: None, value: bits.to_le_bytes().into() },
        })
    }

    fn all_inputs(&self, lane: usize) -> impl Iterator<Item = Operand> {
        (0..self.inputs.len()).filter_map(move |index| self.input(index, lane))
    }

    fn memory(&self, grid: &Grid<P, W>, range: Range<u64>) -> Operand {
        Operand { address: Some(range.start), value: grid.bytes(self.warp.block, &range) }
    }

    pub(super) fn assign(
        &self,
        lane: usize,
        to: Range<u64>,
        relation: Relation,
        from: Vec<Operand>,
    ) -> Assignment {
        let is_known = !matches!(relation, Relation::Unknown | Relation::Unset);
        let value = if is_known { self.grid.bytes(self.warp.block, &to) } else { Vec::new() };
        let lane = LaneId { thread: self.thread(lane), ..self.warp };
        Assignment { lane, to, value, from, relation, arithmetic: self.meaning.arithmetic }
    }

    fn accesses(&self) -> &[Access<W>] {
        self.grid.effects.accesses.as_deref().unwrap_or_default()
    }

    /// The argument that has just been loaded into `to`. Reading one is no access.
    fn argument(&self, to: Range<u64>) -> Option<Operand> {
        let [Root::Variable(address)] = self.meaning.roots[..] else { return None };
        if window::of(address) != window::ARGUMENTS {
            return None;
        }
        Some(Operand { address: Some(address), value: self.grid.bytes(self.warp.block, &to) })
    }

    fn result(&self, index: usize, lane: usize) -> Assignment {
        let Meaning { role, results, floats, .. } = self.meaning;
        let half = self.meaning.halves.as_ref().map_or(Half::Both, |halves| halves.result);
        let to = half.of(rows(self.thread(lane), self.frame, results[index]));
        let copy = |from: Option<Operand>| from.map(|it| (Relation::Copy, vec![it]));
        let found = match (role, self.accesses()) {
            // A scalar load is cut short at the end of a buffer.
            (_, [access]) if P::WAVE.is_some() && access.size.div_ceil(4) as usize != results.len() => None,
            (_, [access])
                if *role == Role::Load || half != Half::Both || access.kind == AccessKind::Atomic =>
            {
                let grid = self.before.as_ref().unwrap_or(self.grid);
                copy(Some(self.memory(grid, element(access, lane, index, results.len()))))
            }
            (Role::Load, []) => copy(self.argument(rows(self.thread(lane), self.frame, results[index]))),
            (_, [_, ..]) | (Role::Opaque | Role::AlignedBarrier, _) => None,
            (Role::Select, _) => {
                let is_true = self.input(2, lane).map(|it| it.value.iter().any(|&byte| byte != 0));
                let chosen = is_true.and_then(|is_true| self.input(usize::from(!is_true), lane));
                // A wave's selection may change the sign of what it takes.
                let result = self.grid.bytes(self.warp.block, &to);
                match chosen {
                    Some(it) if P::WAVE.is_some() && !it.value.starts_with(&result) => {
                        Some((Relation::Other { carries: false }, vec![it]))
                    }
                    // The condition follows the operand that is copied.
                    Some(it) => Some((Relation::Copy, [it].into_iter().chain(self.input(2, lane)).collect())),
                    None => None,
                }
            }
            (Role::Shuffle, _) if index == 0 => {
                copy(self.input(0, self.grid.effects.targets[lane] as usize % W))
            }
            (Role::Shuffle, _) => None,
            (Role::Move, _) => Some((Relation::Rearrangement, self.all_inputs(lane).collect())),
            _ => {
                let relation = match *floats {
                    Some((from, to)) if !self.meaning.pairs.are_crossed || self.meaning.halves.is_some() => {
                        Relation::Float(from, to)
                    }
                    _ => Relation::Other { carries: results.len() > 1 },
                };
                Some((relation, self.all_inputs(lane).collect()))
            }
        };
        let (relation, from) = found.unwrap_or((Relation::Unknown, Vec::new()));
        self.assign(lane, to, relation, from)
    }

    fn writes(&self, access: &Access<W>, lane: usize) -> Vec<Assignment> {
        let whole = element(access, lane, 0, 1);
        let (relation, from) = match (&self.before, self.accesses()) {
            (Some(before), _) if access.kind == AccessKind::Atomic => {
                let lanes = each(access.lanes).filter(|&other| access.addresses.get(other) == whole.start);
                let mut from = vec![self.memory(before, whole.clone())];
                from.extend(lanes.flat_map(|other| self.all_inputs(other)));
                (Relation::Other { carries: false }, from)
            }
            (_, [_, _]) if P::WAVE.is_some() => (Relation::Unknown, Vec::new()),
            _ if self.meaning.role == Role::Store || self.meaning.halves.is_some() => {
                let store = |index| {
                    let to = element(access, lane, index, self.inputs.len());
                    self.assign(lane, to, Relation::Copy, Vec::from_iter(self.input(index, lane)))
                };
                return (0..self.inputs.len()).map(store).collect();
            }
            (_, [read, _]) if read.kind == AccessKind::Read && read.lanes >> lane & 1 != 0 => {
                (Relation::Copy, vec![self.memory(self.grid, element(read, lane, 0, 1))])
            }
            _ => (Relation::Unknown, Vec::new()),
        };
        vec![self.assign(lane, whole, relation, from)]
    }

    fn address_of(&self, place: Place) -> Option<u64> {
        match place {
            Place::Register { row, lane, byte } => {
                Some(register(self.thread(lane), self.frame.register_row + row) + u64::from(byte))
            }
            Place::Memory(address) => Some(address),
            Place::Constant => None,
        }
    }

    fn linked(&self, link: &Link) -> Option<Assignment> {
        let start = self.address_of(link.to)?;
        let operand = |it: &Element| Operand {
            address: self.address_of(it.place),
            value: it.bits.to_le_bytes()[..it.bytes as usize].into(),
        };
        let from = link.from.iter().map(operand).collect();
        Some(self.assign(link.lane, start..start + u64::from(link.bytes), link.relation, from))
    }

    /// The assignments to both halves, if the instruction converts two numbers and packs them. Its last input goes to
    /// the low half.
    fn packed(&self, lane: usize) -> Vec<Assignment> {
        let Meaning { floats: Some((from, to)), pairs, results, .. } = self.meaning else {
            return Vec::new();
        };
        if !pairs.result || pairs.inputs || self.meaning.halves.is_some() || self.inputs.len() != 2 {
            return Vec::new();
        }
        let size = u64::from(to.bits / 8);
        let half = |index: usize| {
            let start = rows(self.thread(lane), self.frame, results[0]).start + size * index as u64;
            self.assign(
                lane,
                start..start + size,
                Relation::Float(*from, *to),
                Vec::from_iter(self.input(1 - index, lane)),
            )
        };
        vec![half(0), half(1)]
    }

    pub(super) fn assignments(&self, lanes: Mask) -> Vec<Assignment> {
        let links = &self.grid.effects.links.all;
        if !links.is_empty() {
            return links.iter().filter_map(|link| self.linked(link)).collect();
        }
        let mut all = Vec::new();
        for lane in each(lanes & self.grid.effects.executed) {
            all.extend((0..self.meaning.results.len()).map(|index| self.result(index, lane)));
            all.extend(self.packed(lane));
            let [start, end] = [self.meaning.filled.start, self.meaning.filled.end]
                .map(|row| window::local(self.thread(lane), self.frame.local_byte + 4 * row));
            if start < end {
                all.push(self.assign(lane, start..end, Relation::Unknown, Vec::new()));
            }
        }
        for access in self.accesses().iter().filter(|it| it.kind != AccessKind::Read) {
            all.extend(each(access.lanes & lanes).flat_map(|lane| self.writes(access, lane)));
        }
        if let Some(block) = self.grid.block(self.warp.block) {
            let warp = &block.warps[self.warp.thread as usize / self.grid.width()];
            for &(call, passing) in &warp.passed {
                let passed = |lane| self.passed(call, passing, &warp.stacks, lane);
                all.extend(each(passing.lanes & lanes).flat_map(passed));
            }
        }
        all
    }
}

/// One of `count` equal parts of what a lane accessed.
fn element<const W: usize>(access: &Access<W>, lane: usize, index: usize, count: usize) -> Range<u64> {
    let size = u64::from(access.size) / count as u64;
    let start = access.addresses.get(lane) + size * index as u64;
    start..start + size
}
