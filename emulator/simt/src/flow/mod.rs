//! Tells a debugger where an instruction's results came from, for `origin`.
//!
//! It runs the next instruction under observation, and uses its `Meaning` to describe it as assignments: these bytes
//! were made from those. So an instruction set needs no code of its own for this.

mod calls;
mod executed;

use std::ops::Range;

use executed::Executed;
use rewarp_api::flow::{Assignment, DataFlow, Home};
use rewarp_api::isa::LaneId;
use rewarp_schema::DeviceAddr;

use crate::links::Links;
use crate::stretch::Filter;
use crate::window::{self, LOCAL_BYTES, REGISTER_BYTES};
use crate::{Frame, Grid, Input, Program, Role, first};

fn register(thread: u32, row: u32) -> u64 {
    window::REGISTERS + u64::from(thread) * REGISTER_BYTES + 4 * u64::from(row)
}

pub(crate) fn rows(thread: u32, frame: Frame, (row, count): (u32, u32)) -> Range<u64> {
    register(thread, frame.register_row + row)..register(thread, frame.register_row + row + count)
}

impl<P: Program<W>, const W: usize> DataFlow for Grid<P, W> {
    fn explain(&mut self, lanes: u64) -> Vec<Assignment> {
        let Some((block, warp, path)) = self.issue() else { return Vec::new() };
        let program = self.program.clone();
        let frame = path.frame;
        let meaning = &program.meanings().instructions[path.pc as usize];
        let registers =
            &block.warps[warp.thread as usize / self.width()].stacks.registers[frame.register_row as usize..];
        let rows = |input: &Input| match *input {
            Input::Register(row, count) => registers[row as usize..][..count as usize].to_vec(),
            Input::Mask(row) => registers[row as usize..][..2].to_vec(),
            Input::Constant(_) => Vec::new(),
        };
        let inputs = meaning.inputs.iter().map(rows).collect();
        let is_atomic_update = meaning.strong && !matches!(meaning.role, Role::Load | Role::Store);
        let before = if is_atomic_update { Some(self.clone()) } else { None };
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
        let paths = &self.block(lane.block)?.warps.get(lane.thread as usize / self.width())?.paths;
        let path =
            paths.iter().find(|path| first(path.lanes >> (lane.thread as usize % self.width())) == 0)?;
        let meanings = &self.program.meanings().instructions;
        let row = meanings[path.pc as usize].address?;
        // The instructions that assign the register tell its width.
        let code = self.program.code().function_at(path.pc).code.clone();
        let mut results = code.flat_map(|pc| &meanings[pc as usize].results);
        let Range { start, end } = rows(lane.thread, path.frame, *results.find(|it| it.0 == row)?);
        Some(DeviceAddr(start)..DeviceAddr(end))
    }
}
