//! A library's call as an `Execution`, so that a debugger can treat it like a kernel's launch.
//!
//! It has one thread, which does all the work in one step. Watchpoints and `origin` go by the memory that the routine
//! used.

use std::ops::Range;
use std::sync::Arc;

use rewarp_api::DeviceMemory;
use rewarp_api::flow::{Assignment, DataFlow, Home, Operand, Relation};
use rewarp_api::isa::{Execution, Fault, Goal, Issue, LaneId, LaneState, Printed, Space, Stop, Watch};
use rewarp_routines::{Blame, Buffer, Memory, Use};
use rewarp_schema::{CodeAddr, DeviceAddr, Step};

use crate::module::Code;
use crate::row::Work;

/// A made-up stack pointer, since a debugger tells frames apart by one. No memory lies there.
const STACK: u64 = 0x3100_0000_0000;

#[derive(Clone)]
pub struct CallExecution {
    code: Arc<Code>,
    work: Arc<Work>,
    memory: DeviceMemory,
    is_done: bool,
}

impl Code {
    pub fn fault(&self, error: &rewarp_routines::Error) -> Fault {
        Fault {
            kind: error.fault_kind(),
            lane: LaneId::default(),
            pc: self.kernel.entry,
            message: format!("it {error}"),
        }
    }
}

fn is_hit(watch: &Watch, used: &Use) -> bool {
    let is_wanted = if used.writes { watch.writes } else { watch.reads };
    is_wanted && used.bytes.within(watch.range.start.0..watch.range.end.0).next().is_some()
}

impl CallExecution {
    pub fn new(code: Arc<Code>, work: Work, memory: DeviceMemory) -> Self {
        Self { code, work: Arc::new(work), memory, is_done: false }
    }
}

impl Execution for CallExecution {
    fn step(&self) -> Step {
        Step(self.is_done.into())
    }

    fn next_issue(&self) -> Option<Issue> {
        if self.is_done {
            None
        } else {
            Some(Issue { warp: LaneId::default(), lanes: 1, pc: self.code.kernel.entry })
        }
    }

    fn run(&mut self, goal: &Goal<'_>) -> Stop {
        if self.is_done {
            return Stop::Finished;
        }
        if goal.until == Some(Step(0)) {
            return Stop::Reached;
        }
        let before = self.memory.clone();
        let mut memory = if goal.watches.is_empty() { Memory::new(before) } else { Memory::observed(before) };
        if let Err(error) = (self.work)(&mut memory) {
            return Stop::Fault(self.code.fault(&error));
        }
        let hit = goal.watches.iter().position(|watch| memory.uses().iter().any(|used| is_hit(watch, used)));
        self.memory = memory.device;
        self.is_done = true;
        hit.map_or(Stop::Finished, |watch| Stop::Watch { watch, lane: LaneId::default() })
    }

    fn fork(&self) -> Box<dyn Execution> {
        Box::new(self.clone())
    }

    fn memory(&self) -> DeviceMemory {
        self.memory.clone()
    }

    fn printed(&self) -> Printed {
        Printed::default()
    }

    fn warp_size(&self) -> u32 {
        1
    }

    fn lane(&self, _: LaneId) -> LaneState {
        match self.next_issue() {
            Some(Issue { pc, .. }) => LaneState::Live { pc, depth: 0, waiting: false, inactive: false },
            None => LaneState::Exited,
        }
    }

    fn return_addresses(&self, _: LaneId) -> Vec<CodeAddr> {
        Vec::new()
    }

    fn register(&self, _: LaneId, name: &str) -> Option<Vec<u8>> {
        let value = match name {
            "pc" => self.next_issue()?.pc.0,
            "sp" | "x29" => STACK,
            _ => return None,
        };
        Some(value.to_le_bytes().into())
    }

    fn generic(&self, _: LaneId, _: Space, address: u64) -> DeviceAddr {
        DeviceAddr(address)
    }

    fn read(&self, _: u64, address: DeviceAddr, into: &mut [u8]) -> usize {
        self.memory.read_allocated(address, into)
    }

    fn write(&mut self, _: u64, address: DeviceAddr, bytes: &[u8]) -> usize {
        self.memory.write(address, bytes).map_or(0, |()| bytes.len())
    }

    fn set_register(&mut self, _: LaneId, _: &str, _: &[u8]) -> bool {
        false
    }

    fn private_memory(&self, _: u64) -> Vec<Range<DeviceAddr>> {
        Vec::new()
    }

    fn flow(&mut self) -> Option<&mut dyn DataFlow> {
        Some(self)
    }
}

fn bytes_at(memory: &DeviceMemory, at: Buffer) -> Vec<u8> {
    let mut bytes = vec![0; at.element.bytes()];
    memory.read_allocated(at.address, &mut bytes);
    bytes
}

/// Only the NaNs and infinities that a product passes on are explained.
impl DataFlow for CallExecution {
    fn explain(&mut self, _: u64) -> Vec<Assignment> {
        let mut memory = Memory::new(self.memory.clone());
        memory.blames = Some(Vec::new());
        if self.is_done || (self.work)(&mut memory).is_err() {
            return Vec::new();
        }
        let before = std::mem::replace(&mut self.memory, memory.device);
        self.is_done = true;
        let assignment = |Blame { result, cause }| {
            Some(Assignment {
                lane: LaneId::default(),
                to: result.address.0..result.offset(1).address.0,
                value: bytes_at(&self.memory, result),
                from: vec![Operand { address: Some(cause.address.0), value: bytes_at(&before, cause) }],
                relation: Relation::Float(cause.element.format.float()?, result.element.format.float()?),
                arithmetic: None,
            })
        };
        memory.blames.into_iter().flatten().filter_map(assignment).collect()
    }

    fn home(&self, _: u64, _: DeviceAddr) -> Home {
        Home::Global
    }

    fn address_operand(&self, _: LaneId) -> Option<Range<DeviceAddr>> {
        None
    }
}
