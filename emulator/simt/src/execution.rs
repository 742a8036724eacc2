//! Implements the `Execution` trait for a launch on the software device.
//!
//! This is how the recorder and the debugger drive a launch: they run it to a goal, such as a step or a breakpoint,
//! and read its threads and memory.

use std::ops::Range;
use std::sync::atomic::Ordering;

use rewarp_api::DeviceMemory;
use rewarp_api::flow::DataFlow;
use rewarp_api::isa::{Execution, Goal, Issue, LaneId, LaneState, Printed, Sample, Space, Stop};
use rewarp_schema::{CodeAddr, DeviceAddr, Step};

use crate::stretch::Filter;

use crate::{Grid, Program, window};

/// Steps between looks at the interrupt flag.
const STRIDE: u64 = 1 << 16;

impl<P: Program<W>, const W: usize> Grid<P, W> {
    fn holds_lane(&self, issue: Issue, lane: LaneId) -> bool {
        let index = lane.thread.wrapping_sub(issue.warp.thread);
        lane.block == issue.warp.block && (index as usize) < self.width() && issue.lanes >> index & 1 != 0
    }
}

impl<P: Program<W>, const W: usize> Execution for Grid<P, W> {
    fn step(&self) -> Step {
        Step(self.step)
    }

    fn is_polling(&self) -> bool {
        self.effects.global_polls > 0
    }

    fn next_issue(&self) -> Option<Issue> {
        self.issue().map(|(block, warp, path)| Issue {
            warp,
            lanes: block.warps[warp.thread as usize / self.width()].active(&*self.program, path),
            pc: self.program.code().address(path.pc),
        })
    }

    fn run(&mut self, goal: &Goal<'_>) -> Stop {
        let breakpoints = goal.breakpoints.into_iter().flatten();
        let filter = Filter::new(breakpoints.filter_map(|&address| self.program.code().pc(address)));
        let until = goal.until.map_or(u64::MAX, |step| step.0);
        let start = self.step;
        self.effects.accesses = None;
        let is_unobserved = goal.lane.is_none()
            && goal.watches.is_empty()
            && goal.breakpoints.is_none_or(|all| all.is_empty());
        while let Some(issue) = self.next_issue() {
            let followed = goal.lane.is_some_and(|lane| self.holds_lane(issue, lane));
            let wanted =
                followed || issue.lanes != 0 && goal.breakpoints.is_some_and(|all| all.contains(&issue.pc));
            if self.step >= until || wanted && self.step > start {
                return Stop::Reached;
            }
            if self.step > start && goal.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Stop::Interrupted;
            }
            if is_unobserved && self.run_ahead(until, goal.interrupt) {
                continue;
            }
            let stop = if !goal.watches.iter().any(|watch| self.is_reached_from(watch, issue.warp.block)) {
                self.effects.accesses = None;
                // Any instruction of a wave may unmask the lane.
                let unmasks = P::WAVE.is_some()
                    && goal.lane.is_some_and(|lane| self.holds_lane(Issue { lanes: !0, ..issue }, lane));
                let limit = if followed || unmasks { 1 } else { (until - self.step).min(STRIDE) };
                self.advance(limit, &filter).err().map(Stop::Fault)
            } else if let Some(stop) = self.leap(goal) {
                if stop == Stop::Reached { None } else { Some(stop) }
            } else {
                self.watched_step(issue, goal.watches, &filter)
            };
            if let Some(stop) = stop {
                return stop;
            }
        }
        Stop::Finished
    }

    fn fork(&self) -> Box<dyn Execution> {
        Box::new(self.clone())
    }

    fn memory(&self) -> DeviceMemory {
        DeviceMemory::clone(&self.global)
    }

    fn printed(&self) -> Printed {
        self.effects.printed.clone()
    }

    fn warp_size(&self) -> u32 {
        self.width() as u32
    }

    fn lane(&self, lane: LaneId) -> LaneState {
        match self.thread(lane) {
            Some(thread) => thread.state(),
            None if self.has_started(lane.block) => LaneState::Exited,
            None => LaneState::NotStarted,
        }
    }

    fn return_addresses(&self, lane: LaneId) -> Vec<CodeAddr> {
        let frames = self.thread(lane).into_iter().flat_map(|thread| thread.frames().skip(1));
        frames.map(|(pc, _)| self.program.code().address(pc)).collect()
    }

    fn register(&self, lane: LaneId, name: &str) -> Option<Vec<u8>> {
        self.thread(lane)?.register(name)
    }

    fn generic(&self, lane: LaneId, space: Space, address: u64) -> DeviceAddr {
        DeviceAddr(match (space, u32::try_from(address)) {
            (Space::Shared, Ok(_)) => window::SHARED + address,
            (Space::Local, Ok(offset)) if offset < window::LOCAL_BYTES => window::local(lane.thread, offset),
            _ => window::from_aperture(lane.thread, address),
        })
    }

    fn read(&self, block: u64, address: DeviceAddr, into: &mut [u8]) -> usize {
        self.view(block, address.0, into)
    }

    fn write(&mut self, block: u64, address: DeviceAddr, bytes: &[u8]) -> usize {
        let length = self.view(block, address.0, &mut bytes.to_vec());
        self.change(block, address.0, &bytes[..length]).map_or(0, |()| length)
    }

    fn set_register(&mut self, lane: LaneId, name: &str, bytes: &[u8]) -> bool {
        let place = self.thread(lane).and_then(|thread| thread.register_address(name));
        place.is_some_and(|(address, size)| {
            size == bytes.len() && self.change(lane.block, address, bytes).is_some()
        })
    }

    fn sample(&self, what: Sample<'_>, lanes: u64, values: &mut [u64; 64]) -> u64 {
        self.sample_quickly(what, lanes, values).unwrap_or(0)
    }

    fn flow(&mut self) -> Option<&mut dyn DataFlow> {
        Some(self)
    }

    fn private_memory(&self, block: u64) -> Vec<Range<DeviceAddr>> {
        let Some(shared) = self.blocks.iter().find(|it| it.index == block).map(|it| it.shared.len()) else {
            return Vec::new();
        };
        let common =
            [(window::SHARED, shared as u64), (window::ARGUMENTS, self.launch.arguments.len() as u64)];
        let threads =
            (0..self.launch.block.count() as u32).filter_map(|thread| self.thread(LaneId { block, thread }));
        let all = common
            .into_iter()
            .chain(threads.flat_map(|thread| thread.windows()))
            .filter(|&(_, size)| size > 0);
        all.map(|(start, size)| DeviceAddr(start)..DeviceAddr(start + size)).collect()
    }
}
