//! A launch in progress. A warp is one thread, and each thread runs to its end before the next begins.
//!
//! A thread starts with the arguments in `r0` and `r1`, its block in `r6`, and its place there in `r7`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{
    Execution, Fault, FaultKind, Goal, IsaError, Issue, LaneId, LaneState, Launch, Printed, Space, Stop,
};
use rewarp_schema::{CodeAddr, DeviceAddr, Step};

use crate::module::Code;
use crate::syntax::{self, Instruction, Operand, REGISTERS};

/// The generic address of the block's shared memory, above all global memory.
pub const SHARED: u64 = 0x3000_0000_0000;
const SHARED_BYTES: usize = 1024;
/// There is nothing here, as threads have no local memory and no stack.
const LOCAL: u64 = 0x3100_0000_0000;

const WORD_BYTES: usize = 4;

struct Access {
    address: u64,
    writes: bool,
}

#[derive(Clone)]
pub struct Run {
    code: Arc<Code>,
    arguments: [u64; 2],
    blocks: u64,
    threads: u32,
    global: DeviceMemory,
    shared: [u8; SHARED_BYTES],
    registers: [u64; REGISTERS],
    /// The thread that runs, and the index of its next instruction.
    lane: LaneId,
    next: usize,
    step: Step,
}

impl Run {
    pub fn new(code: Arc<Code>, launch: &Launch, global: DeviceMemory) -> Result<Self, IsaError> {
        let threads = u32::try_from(launch.block.count()).ok().filter(|&threads| threads > 0);
        let (&[first, second], Some(threads)) = (launch.arguments.as_chunks().0, threads) else {
            return Err(IsaError::Malformed("a launch needs two arguments, and threads".into()));
        };
        let arguments = [first, second].map(u64::from_le_bytes);
        let blocks = launch.grid.count();
        let mut run = Self {
            code,
            arguments,
            blocks,
            threads,
            global,
            shared: [0; SHARED_BYTES],
            registers: [0; REGISTERS],
            lane: LaneId::default(),
            next: 0,
            step: Step(0),
        };
        run.start(LaneId::default());
        Ok(run)
    }

    fn start(&mut self, lane: LaneId) {
        let [first, second] = self.arguments;
        self.lane = lane;
        self.next = 0;
        self.registers = [first, second, 0, 0, 0, 0, lane.block, lane.thread.into()];
        if lane.thread == 0 {
            self.shared.fill(0);
        }
    }

    fn pc(&self) -> CodeAddr {
        self.code.address(self.next)
    }

    /// Executes the next instruction, and returns its access to memory, if any. After an error, nothing has changed.
    fn execute(&mut self) -> Result<Option<Access>, Fault> {
        let registers = self.registers;
        let lane = self.lane;
        let pc = self.pc();
        let value = |operand| match operand {
            Operand::Register(number) => registers[number],
            Operand::Constant(value) => value,
        };
        let accessed = |len, address: u64, writes| {
            if len == WORD_BYTES {
                return Ok(Some(Access { address, writes }));
            }
            let message = format!("the access at {address:#x} is outside every allocation");
            Err(Fault { kind: FaultKind::IllegalAddress, lane, pc, message })
        };
        let mut access = None;
        match self.code.listing.instructions[self.next].0 {
            Instruction::Add(to, a, b) => self.registers[to] = value(a).wrapping_add(value(b)),
            Instruction::Multiply(to, a, b) => self.registers[to] = value(a).wrapping_mul(value(b)),
            Instruction::Load(to, at) => {
                let mut word = [0; WORD_BYTES];
                access = accessed(self.read(lane.block, DeviceAddr(value(at)), &mut word), value(at), false)?;
                self.registers[to] = u32::from_le_bytes(word).into();
            }
            Instruction::Store(at, from) => {
                let word = (value(from) as u32).to_le_bytes();
                access = accessed(self.write(lane.block, DeviceAddr(value(at)), &word), value(at), true)?;
            }
            Instruction::End => {
                let thread = (lane.thread + 1) % self.threads;
                self.start(LaneId { block: lane.block + u64::from(thread == 0), thread });
                return Ok(None);
            }
        }
        self.next += 1;
        Ok(access)
    }

    /// The offset of `address` in shared memory, if it lies there and `block` is the block that runs.
    fn in_shared(&self, block: u64, address: DeviceAddr) -> Option<usize> {
        let offset =
            address.0.checked_sub(SHARED).filter(|&it| it < SHARED_BYTES as u64 && block == self.lane.block);
        offset.map(|offset| offset as usize)
    }
}

impl Execution for Run {
    fn step(&self) -> Step {
        self.step
    }

    fn next_issue(&self) -> Option<Issue> {
        if self.lane.block >= self.blocks {
            return None;
        }
        Some(Issue { warp: self.lane, lanes: 1, pc: self.pc() })
    }

    fn run(&mut self, goal: &Goal<'_>) -> Stop {
        let first = self.step;
        while let Some(Issue { warp: lane, pc, .. }) = self.next_issue() {
            let is_wanted = goal.lane == Some(lane) || goal.breakpoints.is_some_and(|all| all.contains(&pc));
            if goal.until.is_some_and(|until| self.step >= until) || is_wanted && self.step > first {
                return Stop::Reached;
            }
            if self.step > first && goal.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Stop::Interrupted;
            }
            let access = match self.execute() {
                Ok(access) => access,
                Err(fault) => return Stop::Fault(fault),
            };
            self.step.0 += 1;
            let Some(Access { address, writes }) = access else { continue };
            let hit = goal.watches.iter().position(|it| {
                (if writes { it.writes } else { it.reads })
                    && (address < SHARED || it.block == lane.block)
                    && (it.range.start.0 < address + WORD_BYTES as u64 && address < it.range.end.0)
            });
            if let Some(watch) = hit {
                return Stop::Watch { watch, lane };
            }
        }
        Stop::Finished
    }

    fn fork(&self) -> Box<dyn Execution> {
        Box::new(self.clone())
    }

    fn memory(&self) -> DeviceMemory {
        self.global.clone()
    }

    fn printed(&self) -> Printed {
        Printed::default()
    }

    fn warp_size(&self) -> u32 {
        1
    }

    fn lane(&self, lane: LaneId) -> LaneState {
        match lane.cmp(&self.lane) {
            std::cmp::Ordering::Less => LaneState::Exited,
            std::cmp::Ordering::Equal => {
                LaneState::Live { pc: self.pc(), depth: 0, waiting: false, inactive: false }
            }
            std::cmp::Ordering::Greater => LaneState::NotStarted,
        }
    }

    fn return_addresses(&self, _: LaneId) -> Vec<CodeAddr> {
        Vec::new()
    }

    fn register(&self, lane: LaneId, name: &str) -> Option<Vec<u8>> {
        let value = match name {
            "pc" => self.pc().0,
            // A debugger tells one frame from another by these.
            "sp" | "x29" => LOCAL,
            _ => self.registers[syntax::register(name)?],
        };
        if lane == self.lane { Some(value.to_le_bytes().into()) } else { None }
    }

    fn generic(&self, _: LaneId, space: Space, address: u64) -> DeviceAddr {
        DeviceAddr(match space {
            Space::Shared if address < 1 << 32 => SHARED + address,
            Space::Local if address < 1 << 32 => LOCAL + address,
            _ => address,
        })
    }

    fn read(&self, block: u64, address: DeviceAddr, into: &mut [u8]) -> usize {
        if let Some(offset) = self.in_shared(block, address) {
            return into.iter_mut().zip(&self.shared[offset..]).map(|(to, from)| *to = *from).count();
        }
        self.global.read_allocated(address, into)
    }

    fn write(&mut self, block: u64, address: DeviceAddr, bytes: &[u8]) -> usize {
        let is_done = match self.in_shared(block, address) {
            Some(at) => {
                self.shared.get_mut(at..at + bytes.len()).map(|to| to.copy_from_slice(bytes)).is_some()
            }
            None => self.global.write(address, bytes).is_ok(),
        };
        if is_done { bytes.len() } else { 0 }
    }

    fn set_register(&mut self, lane: LaneId, name: &str, bytes: &[u8]) -> bool {
        match (syntax::register(name), bytes.try_into()) {
            (Some(number), Ok(bytes)) if lane == self.lane => {
                self.registers[number] = u64::from_le_bytes(bytes);
                true
            }
            _ => false,
        }
    }

    fn private_memory(&self, block: u64) -> Vec<Range<DeviceAddr>> {
        let shared = DeviceAddr(SHARED)..DeviceAddr(SHARED + SHARED_BYTES as u64);
        if block == self.lane.block { vec![shared] } else { Vec::new() }
    }
}
