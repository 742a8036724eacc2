//! Says where an instruction's results came from, by what its instruction set tells of its meaning.

use std::ops::Range;

use rewarp_api::flow::{Assignment, DataFlow, Home, Operand, Relation};
use rewarp_api::isa::LaneId;
use rewarp_schema::DeviceAddr;

use crate::links::{Element, Link, Links, Place};
use crate::stretch::Filter;
use crate::window::{self, LOCAL_BYTES, REGISTER_BYTES};
use crate::{Access, AccessKind, Frame, Grid, Input, Mask, Meaning, Passing, Pc, Program, Role, Row, Stacks};
use crate::{Root, each, first};

/// Marks a row of local memory among row numbers.
const LOCAL_ROW: u32 = 1 << 31;

fn register(thread: u32, row: u32) -> u64 {
    window::REGISTERS + u64::from(thread) * REGISTER_BYTES + 4 * u64::from(row)
}

pub(crate) fn rows(thread: u32, frame: Frame, (row, count): (u32, u32)) -> Range<u64> {
    register(thread, frame.register_row + row)..register(thread, frame.register_row + row + count)
}

/// An instruction that has just been executed.
struct Executed<'a, P, const W: usize> {
    grid: &'a Grid<P, W>,
    /// The launch before it, if it may have been an atomic update.
    before: Option<Grid<P, W>>,
    meaning: &'a Meaning,
    warp: LaneId,
    frame: Frame,
    /// The rows of each input, from before it.
    inputs: Vec<Vec<Row<W>>>,
}

fn column<const W: usize>(rows: &[Row<W>], lane: usize) -> Vec<u8> {
    rows.iter().flat_map(|row| row[lane].to_le_bytes()).collect()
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
    fn thread(&self, lane: usize) -> u32 {
        self.warp.thread + lane as u32
    }

    fn input(&self, index: usize, lane: usize) -> Option<Operand> {
        Some(match *self.meaning.inputs.get(index)? {
            Input::Register(row, _) => Operand {
                address: Some(register(self.thread(lane), self.frame.register_row + row)),
                value: column(&self.inputs[index], lane),
            },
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

    fn assign(&self, lane: usize, to: Range<u64>, relation: Relation, from: Vec<Operand>) -> Assignment {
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
        let copy = |from: Option<Operand>| from.map(|it| (Relation::Copy, vec![it]));
        let found = match (role, self.accesses()) {
            // A scalar load is cut short at the end of a buffer.
            (_, [access]) if P::WAVE.is_some() && access.size.div_ceil(4) as usize != results.len() => None,
            (_, [access]) if *role == Role::Load || access.kind == AccessKind::Atomic => {
                let grid = self.before.as_ref().unwrap_or(self.grid);
                copy(Some(self.memory(grid, element(access, lane, index, results.len()))))
            }
            (Role::Load, []) => copy(self.argument(rows(self.thread(lane), self.frame, results[index]))),
            (_, [_, ..]) | (Role::Opaque | Role::AlignedBarrier, _) => None,
            (Role::Select, _) => {
                let is_true = self.input(2, lane).map(|it| it.value.iter().any(|&byte| byte != 0));
                copy(is_true.and_then(|is_true| self.input(usize::from(!is_true), lane)))
            }
            (Role::Shuffle, _) => {
                copy(self.input(0, self.grid.effects.targets[lane] as usize % W).filter(|_| index == 0))
            }
            (Role::Move, _) => Some((Relation::Rearrangement, self.all_inputs(lane).collect())),
            _ => {
                let other = Relation::Other { carries: results.len() > 1 };
                let floats = floats.filter(|_| !self.meaning.pairs.are_crossed);
                let relation = floats.map_or(other, |(from, to)| Relation::Float(from, to));
                Some((relation, self.all_inputs(lane).collect()))
            }
        };
        let (relation, from) = found.unwrap_or((Relation::Unknown, Vec::new()));
        self.assign(lane, rows(self.thread(lane), self.frame, results[index]), relation, from)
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
            _ if self.meaning.role == Role::Store => {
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

    /// Lets the instruction set pass row numbers in place of values, and sees where they arrive.
    fn passed(&self, call: Pc, passing: Passing, stacks: &Stacks<W>, lane: usize) -> Vec<Assignment> {
        let thread = self.thread(lane);
        let program = &self.grid.program;
        let mut all = Vec::new();
        if !passing.returning {
            let function = &program.code().functions[passing.function];
            let locals = window::local(thread, passing.callee.local_byte);
            let registers = rows(thread, passing.callee, (0, function.register_rows));
            let fresh = [registers, locals..locals + u64::from(function.local_bytes)];
            all.extend(fresh.map(|to| self.assign(lane, to, Relation::Unset, Vec::new())));
        }
        let numbered = |len: usize, mark| (0..len as u32).map(|row| Row([row | mark; W])).collect();
        let mut numbers = Stacks {
            registers: numbered(stacks.registers.len(), 0),
            locals: numbered(stacks.locals.len(), LOCAL_ROW),
        };
        program.pass(&program.code().sites[call as usize].op, passing, &mut numbers);
        let place = |number: u32| match (number & !LOCAL_ROW, number & LOCAL_ROW) {
            (row, 0) => (register(thread, row), stacks.registers.get(row as usize)),
            (row, _) => (window::local(thread, 4 * row), stacks.locals.get(row as usize)),
        };
        for (row, own) in numbers.registers.iter().zip(0..).chain(numbers.locals.iter().zip(LOCAL_ROW..)) {
            if let ((from, Some(word)), (to, _)) = (place(row[lane]), place(own))
                && from != to
            {
                let from = Operand { address: Some(from), value: column(&[*word], lane) };
                all.push(self.assign(lane, to..to + 4, Relation::Copy, vec![from]));
            }
        }
        all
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

    /// For a conversion that packs two numbers, of which the last input is the lower.
    fn packed(&self, lane: usize) -> Vec<Assignment> {
        let Meaning { floats: Some((from, to)), pairs, results, .. } = self.meaning else {
            return Vec::new();
        };
        if !pairs.result || pairs.inputs || self.inputs.len() != 2 {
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

    fn assignments(&self, lanes: Mask) -> Vec<Assignment> {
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
            let warp = &block.warps[self.warp.thread as usize / W];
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

impl<P: Program<W>, const W: usize> DataFlow for Grid<P, W> {
    fn explain(&mut self, lanes: u64) -> Vec<Assignment> {
        let Some((block, warp, path)) = self.issue() else { return Vec::new() };
        let program = self.program.clone();
        let frame = path.frame;
        let meaning = &program.meanings().instructions[path.pc as usize];
        let registers =
            &block.warps[warp.thread as usize / W].stacks.registers[frame.register_row as usize..];
        let rows = |input: &Input| match *input {
            Input::Register(row, count) => registers[row as usize..][..count as usize].to_vec(),
            Input::Mask(row) => registers[row as usize..][..2].to_vec(),
            Input::Constant(_) => Vec::new(),
        };
        let inputs = meaning.inputs.iter().map(rows).collect();
        let before =
            (meaning.strong && !matches!(meaning.role, Role::Load | Role::Store)).then(|| self.clone());
        self.effects.observe();
        self.effects.links.lanes = lanes;
        let assignments = match self.advance(1, &Filter::new(std::iter::empty())) {
            Ok(()) => Executed { grid: self, before, meaning, warp, frame, inputs }.assignments(lanes),
            Err(_) => Vec::new(),
        };
        self.effects.links = Links::default();
        assignments
    }

    fn home(&self, block: u64, address: DeviceAddr) -> Home {
        let offset = u64::from(address.0 as u32);
        let thread = |bytes: u64| Home::Thread(LaneId { block, thread: (offset / bytes) as u32 });
        match window::of(address.0) {
            window::LOCAL => thread(LOCAL_BYTES.into()),
            window::REGISTERS => thread(REGISTER_BYTES),
            window::SHARED => Home::Block,
            window::CALLS => Home::Builtin,
            window::ARGUMENTS => Home::Argument(offset as usize),
            _ => Home::Global,
        }
    }

    fn address_operand(&self, lane: LaneId) -> Option<Range<DeviceAddr>> {
        let paths = &self.block(lane.block)?.warps.get(lane.thread as usize / W)?.paths;
        let path = paths.iter().find(|path| first(path.lanes >> (lane.thread as usize % W)) == 0)?;
        let meanings = &self.program.meanings().instructions;
        let row = meanings[path.pc as usize].address?;
        // The instructions that assign the register tell its width.
        let code = self.program.code().function_at(path.pc).code.clone();
        let mut results = code.flat_map(|pc| &meanings[pc as usize].results);
        let Range { start, end } = rows(lane.thread, path.frame, *results.find(|it| it.0 == row)?);
        Some(DeviceAddr(start)..DeviceAddr(end))
    }
}
