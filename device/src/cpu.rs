//! Runs a launch on the software device.
//!
//! The recorder uses this for a new launch, and recomputation for a recorded one. A launch that only waits for memory
//! to change is stopped, since the host or another stream must run first.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_api::disguise::INSTRUCTION_BYTES;
use rewarp_api::isa::{Execution, Fault, FaultKind, Goal, Module, Printed, Stop};
use rewarp_api::plugin::{Fatal, KernelJob};
use rewarp_api::texture::may_be_labelled;
use rewarp_api::{DeviceMemory, MemoryError, PAGE_SIZE};
use rewarp_schema::device::{Digest, FaultCause, LaunchEnd, LaunchResult};
use rewarp_schema::{CodeAddr, DeviceAddr, Step};
use twox_hash::XxHash3_128;

use crate::backend::{Backend, Failure, copy_pages, pages_of};
use crate::polling;
use crate::software::page_runs;

/// A [`LaunchResult`] with more runs of pages than this covers their gaps too.
const MOST_RUNS: usize = 1024;

/// From this step on, a recorded launch of unknown length is given up if it only waits.
const PATIENCE: Step = Step(1 << 24);

/// The result of a launch.
pub struct Ran {
    pub end: LaunchEnd,
    pub fault: Option<FaultKind>,
    pub steps: Step,
    pub memory: DeviceMemory,
    pub printed: Printed,
    /// It was stopped because it only waited for memory to change.
    pub is_waiting: bool,
}

/// Starts a launch.
pub fn begin(
    code: Option<&Arc<dyn Module>>,
    job: &KernelJob,
    memory: DeviceMemory,
) -> Result<Box<dyn Execution>, Fatal> {
    let cannot = |why: &dyn std::fmt::Display| Fatal(format!("cannot run the kernel {}: {why}", job.name));
    let code = code.ok_or_else(|| cannot(&"it has machine code only"))?;
    Arc::clone(code).begin(&job.launch, memory).map_err(|why| cannot(&why))
}

/// Runs a launch until it ends, is interrupted, or only waits.
pub fn go_on(
    code: Option<&Arc<dyn Module>>,
    job: &KernelJob,
    execution: &mut dyn Execution,
    interrupt: &AtomicBool,
) -> Ran {
    let stop = match job.patience {
        Some(patience) => polling::run_unless_waiting(execution, patience, interrupt),
        None => Some(execution.run(&Goal { interrupt: Some(interrupt), ..Goal::default() })),
    };
    let is_waiting = stop.is_none();
    Ran { is_waiting, ..Ran::of(code, job, execution, stop.unwrap_or(Stop::Interrupted)) }
}

/// Runs a recorded launch again, as far as it got. Returns `None` if its length is unknown and it ends up only
/// waiting.
pub fn run_again(
    execution: &mut dyn Execution,
    end: &LaunchEnd,
    steps: Option<Step>,
    interrupt: &AtomicBool,
) -> Option<Stop> {
    let Some(steps) = steps else { return polling::run_unless_waiting(execution, PATIENCE, interrupt) };
    // One step more than was recorded reaches the fault, and bounds a launch that would never end.
    let until = Step(steps.0.saturating_add(u64::from(*end != LaunchEnd::Interrupted)));
    Some(execution.run(&Goal { until: Some(until), interrupt: Some(interrupt), ..Goal::default() }))
}

impl Ran {
    /// The result of an execution that has ended with `stop`.
    pub fn of(
        code: Option<&Arc<dyn Module>>,
        job: &KernelJob,
        execution: &dyn Execution,
        stop: Stop,
    ) -> Self {
        let mut ran = Ran {
            end: LaunchEnd::Interrupted,
            fault: None,
            steps: execution.step(),
            memory: execution.memory(),
            printed: execution.printed(),
            is_waiting: false,
        };
        ran.memory.unconfine();
        match stop {
            Stop::Finished => ran.end = LaunchEnd::Finished,
            Stop::Fault(fault) => {
                ran.end = LaunchEnd::Faulted { message: describe(&fault, code, job, execution) };
                ran.fault = Some(fault.kind);
            }
            Stop::Interrupted | Stop::Reached | Stop::Watch { .. } => {}
        }
        ran
    }
}

/// The fault's message, with its thread and its source line: the user's own, if one is known.
fn describe(
    fault: &Fault,
    code: Option<&Arc<dyn Module>>,
    job: &KernelJob,
    execution: &dyn Execution,
) -> String {
    let block = job.launch.grid.point_at(fault.lane.block);
    let thread = job.launch.block.point_at(fault.lane.thread.into());
    let message = format!("{}, in block{block} thread{thread}", fault.message);
    let returns = execution.return_addresses(fault.lane);
    let calls = returns.iter().map(|address| CodeAddr(address.0 - INSTRUCTION_BYTES));
    let lines = Vec::from_iter(std::iter::once(fault.pc).chain(calls).filter_map(|pc| code?.line(pc)));
    match lines.iter().find(|line| !rewarp_symbols::is_toolkit_file(&*line.file)).or(lines.first()) {
        Some(line) => format!("{message} at {}:{}", line.file, line.line),
        None => message,
    }
}

pub fn cause_of(kind: FaultKind) -> FaultCause {
    match kind {
        FaultKind::IllegalAddress => FaultCause::IllegalAddress,
        FaultKind::Misaligned => FaultCause::Misaligned,
        FaultKind::Assert => FaultCause::Assert,
        FaultKind::Trap => FaultCause::Trap,
        FaultKind::StackOverflow => FaultCause::StackOverflow,
        FaultKind::Deadlock => FaultCause::Deadlock,
        FaultKind::Unsupported => FaultCause::Unsupported,
    }
}

/// Sums up a launch that turned `before` into `after`, for recomputation to compare with.
pub fn result_of(after: &DeviceMemory, before: &DeviceMemory) -> Result<LaunchResult, MemoryError> {
    let pages: Vec<_> = polling::changed_pages(after, before).collect();
    let mut hasher = XxHash3_128::new();
    for &page in &pages {
        hasher.write(&page.0.to_le_bytes());
        hasher.write(after.page(page)?);
    }
    let runs = page_runs(pages);
    let joined = runs.chunks(runs.len().div_ceil(MOST_RUNS).max(1));
    let changed =
        joined.map(|runs| DeviceAddr(runs[0].start)..DeviceAddr(runs[runs.len() - 1].end)).collect();
    Ok(LaunchResult { changed, digest: Digest(hasher.finish_128()) })
}

/// Reads each 8-byte word of `bytes` as if it were a pointer.
pub fn pointers(bytes: &[u8]) -> impl Iterator<Item = DeviceAddr> {
    bytes.as_chunks().0.iter().map(|word| DeviceAddr(u64::from_le_bytes(*word)))
}

/// The memory in which to run a launch on the CPU. From a vendor's device, only what the pointers in `roots` lead to
/// is read, and the other allocations of `layout` are left out.
pub fn memory_for(
    backend: &mut dyn Backend,
    layout: &DeviceMemory,
    mut roots: Vec<DeviceAddr>,
) -> Result<DeviceMemory, Failure> {
    if let Some(memory) = backend.memory() {
        return Ok(memory.clone());
    }
    let mut memory = DeviceMemory::default();
    let mut reached = BTreeSet::new();
    roots.extend(layout.allocations().iter().filter(|it| may_be_labelled(it)).map(|it| it.start));
    while let Some(pointer) = roots.pop() {
        let Some(allocation) = layout.allocation_below(pointer) else { continue };
        if !allocation.holds(pointer, 0) || !reached.insert(allocation.start) {
            continue;
        }
        let earlier = memory.clone();
        memory.allocate(allocation)?;
        roots.extend(layout.neighbours(&allocation).iter().flatten().map(|it| it.start));
        copy_pages(backend, whole_pages(allocation.range()), &mut memory)?;
        for &page in pages_of(&memory.changed_pages(&earlier), &allocation) {
            let leads_on = |word: &DeviceAddr| layout.allocation_at(*word).is_some();
            roots.extend(pointers(memory.page(page)?).filter(leads_on));
        }
    }
    Ok(memory)
}

/// The pages that hold `bytes`.
pub fn whole_pages(bytes: Range<u64>) -> Range<u64> {
    const PAGE: u64 = PAGE_SIZE as u64;
    bytes.start / PAGE * PAGE..bytes.end.next_multiple_of(PAGE)
}
