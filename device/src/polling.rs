//! Tells whether a launch only waits for someone else to change memory.
//!
//! The answer is a guess, so nothing may rest on it but when the launch runs.

use std::sync::atomic::AtomicBool;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Execution, Goal, Launch, Stop, Watch};
use rewarp_api::plugin::{DEVICE_WINDOW, MIRRORED_WINDOW};
use rewarp_schema::{DeviceAddr, Step};

/// How many times a launch is looked at, and how many steps apart. A prime keeps out of time with its loop.
const SAMPLES: u64 = 32;
const SAMPLE_STEPS: u64 = 997;

const LEAST_PATIENCE: u64 = 1 << 20;
/// The most threads that may be under way at once, and the size of the smallest warp.
const MOST_THREADS: u64 = 1 << 18;
const WARP: u64 = 32;
/// The steps that a first try gets for each of its warps. Where blocks wait for each other, all other warps spin
/// between two turns of the one that can go on. Shuffled turns are longer, and may pass a warp over many times.
const STEPS_PER_WARP: u64 = 1 << 10;
const STEPS_PER_SHUFFLED_WARP: u64 = 1 << 16;

/// How many steps a launch's first try may run before it is checked for only waiting.
pub fn first_patience(launch: &Launch, is_shuffled: bool) -> Step {
    let warps = launch.grid.count().saturating_mul(launch.block.count().div_ceil(WARP));
    let steps_per_warp = if is_shuffled { STEPS_PER_SHUFFLED_WARP } else { STEPS_PER_WARP };
    Step(LEAST_PATIENCE.max(warps.min(MOST_THREADS / WARP) * steps_per_warp))
}

/// Runs a launch to its end. `None` if, from `patience` on, it has spent half of its steps waiting.
pub fn run_unless_waiting(
    execution: &mut dyn Execution,
    patience: Step,
    interrupt: &AtomicBool,
) -> Option<Stop> {
    let mut until = Step(patience.0 / 2);
    let mut earlier = None;
    loop {
        let stop = execution.run(&Goal { until: Some(until), interrupt: Some(interrupt), ..Goal::default() });
        if stop != Stop::Reached {
            return Some(stop);
        }
        let memory = execution.memory();
        let is_idle = earlier.is_some_and(|earlier| changed_pages(&memory, &earlier).next().is_none());
        if is_idle && polls(execution) && reads_memory(execution, &memory) {
            return None;
        }
        earlier = Some(memory);
        until = Step(until.0.saturating_mul(2));
    }
}

/// The pages whose bytes differ.
pub fn changed_pages(now: &DeviceMemory, earlier: &DeviceMemory) -> impl Iterator<Item = DeviceAddr> {
    now.changed_pages(earlier).into_iter().filter(|&page| now.page(page) != earlier.page(page))
}

/// Whether the launch is found polling at any of a few steps ahead. It runs a copy.
fn polls(execution: &dyn Execution) -> bool {
    let mut ahead = execution.fork();
    (0..SAMPLES).any(|_| {
        let until = Step(ahead.step().0 + SAMPLE_STEPS);
        ahead.run(&Goal { until: Some(until), ..Goal::default() }) == Stop::Reached && ahead.is_polling()
    })
}

/// Whether the launch soon accesses global memory. A kernel that sleeps on the clock polls too, but reads nothing.
fn reads_memory(execution: &dyn Execution, memory: &DeviceMemory) -> bool {
    let windows = DEVICE_WINDOW.start..MIRRORED_WINDOW.end;
    let registered = memory.allocations().iter().filter(|it| !windows.contains(&it.start.0));
    let watches: Vec<_> = registered
        .map(|it| it.range())
        .chain([windows.clone()])
        .map(|bytes| Watch {
            range: DeviceAddr(bytes.start)..DeviceAddr(bytes.end),
            block: 0,
            reads: true,
            writes: true,
        })
        .collect();
    let until = Step(execution.step().0 + SAMPLES * SAMPLE_STEPS);
    let stop = execution.fork().run(&Goal { until: Some(until), watches: &watches, ..Goal::default() });
    matches!(stop, Stop::Watch { .. })
}
