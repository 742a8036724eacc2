//! The state of a running launch, as a core stores it.
//!
//! It is captured through the `Execution` trait, so it works for any instruction set. When the core is opened,
//! [`Frozen`] offers the same trait again, but cannot run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{self, Execution, Goal, Issue, LaneId, LaneState, Module, Printed, Space, Stop};
use rewarp_schema::{CodeAddr, DeviceAddr, Step};
use serde::{Deserialize, Serialize};

use super::secrets::Eraser;

const SPACES: [Space; 4] = [Space::Global, Space::Shared, Space::Local, Space::Constant];

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub index: u64,
    /// The block and the thread to select.
    pub focus: (u64, u32),
    step: u64,
    warp_size: u32,
    /// The next instruction: its block, its warp's first thread, its mask of lanes and its pc.
    issue: Option<(u64, u32, u64, u64)>,
    registers: Vec<String>,
    /// The blocks that have ended, and those that are running. Any other has not started.
    exited: Vec<Range<u64>>,
    resident: BTreeMap<u64, Block>,
}

#[derive(Serialize, Deserialize)]
struct Block {
    /// `None` for a thread that has exited.
    lanes: Vec<Option<Lane>>,
    /// Its shared and local memory, in hexadecimal, by address.
    memory: BTreeMap<u64, String>,
}

#[derive(Serialize, Deserialize)]
struct Lane {
    pc: u64,
    waiting: bool,
    inactive: bool,
    return_addresses: Vec<u64>,
    /// Their values in hexadecimal, by their place in [`Launch::registers`].
    registers: BTreeMap<usize, String>,
    /// The generic address at which each of [`SPACES`] begins.
    bases: [u64; 4],
}

impl Launch {
    pub fn capture(
        index: u64,
        focus: LaneId,
        launch: &isa::Launch,
        module: &dyn Module,
        execution: &dyn Execution,
        eraser: &Eraser,
    ) -> Self {
        let registers: Vec<_> = module.registers().into_iter().map(|register| register.name).collect();
        let lane = |id| {
            let LaneState::Live { pc, waiting, inactive, .. } = execution.lane(id) else { return None };
            let mut values = registers
                .iter()
                .enumerate()
                .filter_map(|(i, name)| Some((i, execution.register(id, name)?)))
                .collect();
            eraser.erase_lane_registers(&mut values);
            let values = values.into_iter().map(|(i, value)| (i, hex::encode(value)));
            let return_addresses =
                execution.return_addresses(id).into_iter().map(|address| address.0).collect();
            let bases = SPACES.map(|space| execution.generic(id, space, 0).0);
            Some(Lane { pc: pc.0, waiting, inactive, return_addresses, registers: values.collect(), bases })
        };
        let mut exited = Vec::<Range<u64>>::new();
        let mut resident = BTreeMap::new();
        for block in 0..launch.grid.count() {
            if execution.lane(LaneId { block, thread: 0 }) == LaneState::NotStarted {
                continue;
            }
            let lanes: Vec<_> =
                (0..launch.block.count() as u32).map(|thread| lane(LaneId { block, thread })).collect();
            if lanes.iter().any(Option::is_some) {
                let memory = execution.private_memory(block).into_iter().map(|range| {
                    let mut bytes = vec![0; (range.end.0 - range.start.0) as usize];
                    let len = execution.read(block, range.start, &mut bytes);
                    eraser.erase(&mut bytes[..len]);
                    (range.start.0, hex::encode(&bytes[..len]))
                });
                resident.insert(block, Block { lanes, memory: memory.collect() });
            } else if let Some(run) = exited.last_mut().filter(|run| run.end == block) {
                run.end += 1;
            } else {
                exited.push(block..block + 1);
            }
        }
        let issue = execution.next_issue().map(|it| (it.warp.block, it.warp.thread, it.lanes, it.pc.0));
        let step = execution.step().0;
        let warp_size = execution.warp_size();
        Self {
            index,
            focus: (focus.block, focus.thread),
            step,
            warp_size,
            issue,
            registers,
            exited,
            resident,
        }
    }
}

#[derive(Clone)]
pub struct Frozen {
    pub launch: Arc<Launch>,
    pub memory: DeviceMemory,
}

impl Frozen {
    fn live(&self, id: LaneId) -> Option<&Lane> {
        self.launch.resident.get(&id.block)?.lanes.get(id.thread as usize)?.as_ref()
    }
}

impl Execution for Frozen {
    fn step(&self) -> Step {
        Step(self.launch.step)
    }

    fn next_issue(&self) -> Option<Issue> {
        let (block, thread, lanes, pc) = self.launch.issue?;
        // A damaged core must not make a lane's number overflow.
        thread.checked_add(u64::BITS)?;
        Some(Issue { warp: LaneId { block, thread }, lanes, pc: CodeAddr(pc) })
    }

    fn run(&mut self, _: &Goal<'_>) -> Stop {
        Stop::Interrupted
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
        self.launch.warp_size.clamp(1, u64::BITS)
    }

    fn lane(&self, id: LaneId) -> LaneState {
        let has_begun = || {
            self.launch.resident.contains_key(&id.block)
                || self.launch.exited.iter().any(|it| it.contains(&id.block))
        };
        match self.live(id) {
            Some(it) => LaneState::Live {
                pc: CodeAddr(it.pc),
                depth: it.return_addresses.len() as u32,
                waiting: it.waiting,
                inactive: it.inactive,
            },
            None if has_begun() => LaneState::Exited,
            None => LaneState::NotStarted,
        }
    }

    fn return_addresses(&self, id: LaneId) -> Vec<CodeAddr> {
        self.live(id).into_iter().flat_map(|lane| &lane.return_addresses).copied().map(CodeAddr).collect()
    }

    fn register(&self, id: LaneId, name: &str) -> Option<Vec<u8>> {
        hex::decode(self.live(id)?.registers.get(&self.launch.registers.iter().position(|it| it == name)?)?)
            .ok()
    }

    fn set_register(&mut self, _: LaneId, _: &str, _: &[u8]) -> bool {
        false
    }

    fn generic(&self, id: LaneId, space: Space, address: u64) -> DeviceAddr {
        let base =
            self.live(id).zip(SPACES.iter().position(|it| *it == space)).map_or(0, |(lane, i)| lane.bases[i]);
        DeviceAddr(if address >> u32::BITS == 0 { base.wrapping_add(address) } else { address })
    }

    fn private_memory(&self, block: u64) -> Vec<Range<DeviceAddr>> {
        let pieces = self.launch.resident.get(&block).into_iter().flat_map(|block| &block.memory);
        pieces
            .map(|(&start, digits)| {
                DeviceAddr(start)..DeviceAddr(start.saturating_add(digits.len() as u64 / 2))
            })
            .collect()
    }

    fn read(&self, block: u64, address: DeviceAddr, into: &mut [u8]) -> usize {
        let mut private = || {
            let (start, digits) = self.launch.resident.get(&block)?.memory.range(..=address.0).next_back()?;
            let digits = digits.as_bytes().get(usize::try_from(address.0 - start).ok()?.checked_mul(2)?..)?;
            let len = into.len().min(digits.len() / 2);
            hex::decode_to_slice(&digits[..2 * len], &mut into[..len])
                .ok()
                .map(|()| len)
                .filter(|&len| len > 0)
        };
        private().unwrap_or_else(|| self.memory.read_allocated(address, into))
    }

    fn write(&mut self, _: u64, _: DeviceAddr, _: &[u8]) -> usize {
        0
    }
}
