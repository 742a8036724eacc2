//! A debugger's view of a thread, which poses as an AArch64 thread.
//!
//! `sp` points at the frame's call record, and `fp` at its registers. Neither is real memory: both are
//! made from the warp's stacks when they are read.

use rewarp_api::isa::{LaneId, LaneState};
use rewarp_schema::{DeviceAddr, Dim3};
use triomphe::Arc;

use crate::warp::{Path, State, Warp};
use crate::window::{self, CALL_BYTES, LOCAL_BYTES, RECORD_BYTES, REGISTER_BYTES};
use crate::{Frame, Grid, Pc, Program, Wave};

/// The names of the coordinates at the start of a thread's call window, each three words padded to four.
pub const COORDINATES: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];

pub(crate) struct Thread<'a, P, const W: usize> {
    grid: &'a Grid<P, W>,
    id: LaneId,
    warp: &'a Warp<W>,
    path: Path<W>,
    is_active: bool,
    lane: usize,
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    pub(crate) fn thread(&self, id: LaneId) -> Option<Thread<'_, P, W>> {
        let block = self.block(id.block)?;
        let warp = block.warps.get(id.thread as usize / self.width())?;
        let lane = id.thread as usize % self.width();
        let path = warp.paths.iter().find(|path| path.lanes >> lane & 1 != 0)?;
        let is_active = warp.active(&*self.program, path) >> lane & 1 != 0;
        let mut path = path.clone();
        // A lane that was masked out at a call has not made it.
        if let Some(depth) = warp.calls.iter().position(|call| call.lanes >> lane & 1 == 0) {
            path.pc = warp.calls[depth].returns_to - 1;
            path.frame.depth = depth as u32;
            path.state = State::Ready;
        }
        Some(Thread { grid: self, id, warp, path, is_active, lane })
    }

    /// Reads from a generic address as `block` sees it, and returns how many bytes could be read.
    pub(crate) fn view(&self, block: u64, address: u64, into: &mut [u8]) -> usize {
        let offset = u64::from(address as u32);
        let thread = |bytes: u64| {
            let thread = self.thread(LaneId { block, thread: (offset / bytes) as u32 });
            thread.map(|thread| (thread, (offset % bytes) as usize))
        };
        let mut fill = |from: &mut dyn Iterator<Item = u8>| {
            into.iter_mut().zip(from).map(|(to, from)| *to = from).count()
        };
        let filled = match window::of(address) {
            window::SHARED => self.clusters.owner(block, address).and_then(|(owner, address)| {
                Some(fill(&mut self.block(owner)?.shared.iter().copied().skip(address as u32 as usize)))
            }),
            window::ARGUMENTS => Some(fill(&mut self.launch.arguments.iter().copied().skip(offset as usize))),
            window::LOCAL => thread(LOCAL_BYTES.into()).map(|(thread, at)| fill(&mut thread.locals(at))),
            window::REGISTERS => thread(REGISTER_BYTES).map(|(thread, at)| {
                let rows = self.program.code().function_at(thread.path.pc).register_rows;
                fill(&mut thread.column(
                    &thread.warp.stacks.registers[..(thread.path.frame.register_row + rows) as usize],
                    at,
                ))
            }),
            window::CALLS => thread(CALL_BYTES).map(|(thread, at)| {
                let words = thread.call_window();
                fill(&mut (at..CALL_BYTES as usize).map(|at| words(at / 8).to_le_bytes()[at % 8]))
            }),
            _ => self.global.allocation_at(DeviceAddr(address)).and_then(|allocation| {
                let length = into.len().min((allocation.start.0 + allocation.size - address) as usize);
                self.global.read(DeviceAddr(address), &mut into[..length]).ok().map(|()| length)
            }),
        };
        filled.unwrap_or(0)
    }

    /// Changes bytes that [`Grid::view`] can read. Return addresses stay as they are.
    pub(crate) fn change(&mut self, block: u64, address: u64, bytes: &[u8]) -> Option<()> {
        self.fresh_at = u64::MAX;
        let (block, address) = self.clusters.owner(block, address)?;
        let offset = address as u32 as usize;
        let range = offset..offset + bytes.len();
        match window::of(address) {
            window::CALLS => None,
            window::LOCAL | window::REGISTERS => self.change_stack(block, address, bytes),
            window::SHARED => {
                let block = self.blocks.iter_mut().find(|it| it.index == block)?;
                Arc::make_mut(block).shared.get_mut(range)?.copy_from_slice(bytes);
                Some(())
            }
            // Threads that have begun hold their arguments in registers, and would not see the change.
            window::ARGUMENTS if self.step > 0 => None,
            window::ARGUMENTS => {
                std::sync::Arc::make_mut(&mut self.launch).arguments.get_mut(range)?.copy_from_slice(bytes);
                Some(())
            }
            _ => self.global.write(DeviceAddr(address), bytes).ok(),
        }
    }

    /// Changes a thread's local memory or registers.
    fn change_stack(&mut self, block: u64, address: u64, bytes: &[u8]) -> Option<()> {
        let is_local = window::of(address) == window::LOCAL;
        let stride = if is_local { LOCAL_BYTES as usize } else { REGISTER_BYTES as usize };
        let offset = address as u32 as usize;
        let thread = offset / stride;
        let range = offset % stride..offset % stride + bytes.len();
        let owner = self.thread(LaneId { block, thread: thread as u32 })?;
        // Each frame's first row holds its return address, except in a wave.
        let changed_rows = range.start / 4..range.end.div_ceil(4);
        let holds_return =
            owner.frames().any(|(_, frame)| changed_rows.contains(&(frame.register_row as usize)));
        if !is_local && P::WAVE.is_none() && holds_return {
            return None;
        }
        // A wave's first rows are scalar registers, which all its lanes share.
        let scalars = match P::WAVE {
            Some(wave) if !is_local => (wave.vector_row)(&self.program, owner.path.pc),
            _ => 0,
        };
        let block = self.blocks.iter_mut().find(|it| it.index == block)?;
        let stacks = &mut Arc::make_mut(block).warps[thread / self.program.width()].stacks;
        let rows = if is_local { &mut stacks.locals } else { &mut stacks.registers };
        for (at, &byte) in range.zip(bytes) {
            let word = &mut rows[at / 4][thread % self.program.width()];
            let shift = at % 4 * 8;
            *word = *word & !(0xff << shift) | u32::from(byte) << shift;
            if at / 4 < scalars as usize {
                rows[at / 4] = crate::Row([*word; W]);
            }
        }
        Some(())
    }
}

impl<'a, P: Program<W>, const W: usize> Thread<'a, P, W> {
    pub fn state(&self) -> LaneState {
        let waiting = matches!(self.path.state, State::Meeting(_) | State::Barrier(_));
        LaneState::Live {
            pc: self.grid.program.code().address(self.path.pc),
            depth: self.path.frame.depth,
            waiting,
            inactive: !self.is_active,
        }
    }

    /// Each frame with its next instruction, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = (Pc, Frame)> + use<'a, P, W> {
        self.warp.frames(self.grid.program.code(), self.lane, self.path.pc, self.path.frame)
    }

    pub fn register(&self, name: &str) -> Option<Vec<u8>> {
        let code = self.grid.program.code();
        let frame = self.path.frame;
        let word = match name {
            "pc" => code.address(self.path.pc).0,
            "sp" => self.stack_pointer(),
            "x29" | "fp" => self.frame_pointer(frame),
            "x30" | "lr" => self.frames().nth(1).map_or(0, |(pc, _)| code.address(pc).0),
            "x0" => return Some(self.returned()[..8].into()),
            "x1" => return Some(self.returned()[8..].into()),
            "v0" if P::WAVE.is_none() => return Some(self.returned()),
            "q0" => return Some(self.returned()),
            "cpsr" => return Some(vec![0; 4]),
            _ if name
                .strip_prefix('x')
                .is_some_and(|number| number.parse::<u8>().is_ok_and(|it| it < 29)) =>
            {
                0
            }
            _ => {
                let (address, size) = self.register_address(name)?;
                return Some(
                    self.column(&self.warp.stacks.registers, (address % REGISTER_BYTES) as usize)
                        .take(size)
                        .collect(),
                );
            }
        };
        Some(word.to_le_bytes().to_vec())
    }

    /// Where one of the instruction set's registers lies, and its size.
    pub fn register_address(&self, name: &str) -> Option<(u64, usize)> {
        let (row, size) =
            self.grid.program.register(self.grid.program.code().function_index(self.path.pc), name)?;
        Some((self.frame_pointer(self.path.frame) + 4 * u64::from(row), size as usize))
    }

    /// The start and the size of each part of the thread's windows that is in use.
    pub fn windows(&self) -> [(u64, u64); 4] {
        let calls = window::CALLS + u64::from(self.id.thread) * CALL_BYTES;
        let sp = self.stack_pointer();
        let rows =
            self.path.frame.register_row + self.grid.program.code().function_at(self.path.pc).register_rows;
        [
            (window::local(self.id.thread, 0), self.path.local_end.into()),
            (self.frame_pointer(Frame::default()), 4 * u64::from(rows)),
            (calls, 16 * COORDINATES.len() as u64),
            (sp, calls + CALL_BYTES - sp),
        ]
    }

    fn stack_pointer(&self) -> u64 {
        window::CALLS + (u64::from(self.id.thread) + 1) * CALL_BYTES
            - RECORD_BYTES * (u64::from(self.path.frame.depth) + 2)
    }

    /// The first 16 bytes of what the frame's last call returned.
    fn returned(&self) -> Vec<u8> {
        let own = self.path.frame.register_row + crate::Function::RESULT_ROW;
        let row = P::WAVE.map_or(own, |wave| (wave.vector_row)(&self.grid.program, self.path.pc));
        self.column(&self.warp.stacks.registers[row as usize..], 0).chain([0; 16]).take(16).collect()
    }

    fn frame_pointer(&self, frame: Frame) -> u64 {
        window::REGISTERS + u64::from(self.id.thread) * REGISTER_BYTES + 4 * u64::from(frame.register_row)
    }

    fn column(&self, rows: &'a [crate::Row<W>], start: usize) -> impl Iterator<Item = u8> + use<'a, P, W> {
        let lane = self.lane;
        (start..4 * rows.len()).map(move |at| rows[at / 4][lane].to_le_bytes()[at % 4])
    }

    /// The frame pointer and the stack pointer of one of a wave's frames.
    fn wave_frame(&self, wave: &Wave<P, W>, frame: Frame) -> [u32; 2] {
        match self.warp.calls.get(frame.depth as usize) {
            Some(call) => call.frame,
            None => (wave.frame)(&self.grid.program, self.path.pc, &self.warp.stacks.registers),
        }
    }

    /// The bytes of the thread's local memory from `start` on. A wave's pointer into an aperture does not say whose
    /// memory it means, so it is shown as a generic address.
    fn locals(&self, start: usize) -> impl Iterator<Item = u8> {
        let lane = self.lane;
        let thread = self.id.thread;
        let rows = &self.warp.stacks.locals[..self.path.local_end as usize / 4];
        let may_point = move |row: usize, wave: Wave<P, W>| {
            !self.frames().any(|(pc, frame)| {
                (wave.holds_number)(&self.grid.program, pc, self.wave_frame(&wave, frame), 4 * row as u32)
            })
        };
        let moved = move |low: usize| {
            let address =
                u64::from(rows.get(low.wrapping_add(1))?[lane]) << 32 | u64::from(rows.get(low)?[lane]);
            Some(window::from_aperture(thread, address))
                .filter(|&it| it != address && P::WAVE.is_some_and(|wave| may_point(low, wave)))
        };
        let word = move |row: usize| {
            let high = || moved(row.wrapping_sub(1)).map(|it| it >> 32);
            moved(row).or_else(high).map_or(rows[row][lane], |it| it as u32)
        };
        (start / 4..rows.len()).flat_map(move |row| word(row).to_le_bytes()).skip(start % 4)
    }

    /// The call window, by 64-bit words. The kernel's record is the last but one.
    fn call_window(&self) -> impl Fn(usize) -> u64 {
        let launch = &self.grid.launch;
        let coordinates = [
            launch.block.point_at(self.id.thread.into()),
            launch.grid.point_at(self.id.block),
            launch.block,
            launch.grid,
        ];
        let frames: Vec<_> = self.frames().collect();
        move |word| {
            if let Some(&Dim3 { x, y, z }) = coordinates.get(word / 2) {
                return if word % 2 == 0 { u64::from(x) | u64::from(y) << 32 } else { z.into() };
            }
            let from_top = (CALL_BYTES as usize / 8 - 1 - word) / 4;
            if from_top == 0 || from_top > frames.len() {
                return 0;
            }
            let index = frames.len() - from_top;
            let wave = P::WAVE.map(|wave| self.wave_frame(&wave, frames[index].1));
            match (word % 4, frames.get(index + 1)) {
                (which @ (0 | 1), _) if let Some(frame) = wave => window::local(self.id.thread, frame[which]),
                // A wave's calls overwrite their callers' registers, so those lie where nothing can be read.
                (2, Some(_)) if wave.is_some() => window::END - REGISTER_BYTES,
                (0, _) => window::local(self.id.thread, frames[index].1.local_byte),
                (2, Some(&(_, caller))) => self.frame_pointer(caller),
                (3, Some(&(pc, _))) => self.grid.program.code().address(pc).0,
                _ => 0,
            }
        }
    }
}
