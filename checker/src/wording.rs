//! Puts a finding's threads into words, such as "block(1,0,0) thread(0,0,0)-(31,0,0)".

use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_api::check::{Ranges, Spot};
use rewarp_api::isa::Launch;
use rewarp_schema::{Dim3, Step};

const MOST_RANGES: usize = 3;

pub fn thread(log: &DeviceLog, spot: &Spot) -> String {
    let Ok(record) = log.launch(spot.launch) else { return String::new() };
    let block = record.launch.grid.point_at(spot.lane.block);
    let thread = record.launch.block.point_at(spot.lane.thread.into());
    let when =
        if reachable_step(log, spot) < spot.step { ", past the fault at which its replay ends" } else { "" };
    format!("in launch {}, block{block} thread{thread}{when}", spot.launch)
}

/// The nearest step to `spot` that a debugger can go to. The checks go on past a fault, but a debugger stops there.
pub fn reachable_step(log: &DeviceLog, spot: &Spot) -> Step {
    log.launch(spot.launch).ok().and_then(|it| it.steps).map_or(spot.step, |end| spot.step.min(end))
}

/// Describes a set of threads, which are given by their index in the whole grid.
pub fn threads(launch: &Launch, threads: &Ranges) -> String {
    let mut parts: Vec<_> = threads.iter().take(MOST_RANGES).map(|range| neighbours(launch, range)).collect();
    if threads.iter().len() > MOST_RANGES {
        parts.push("and more".into());
    }
    match threads.count() {
        1 => format!("1 thread: {}", parts.join(", ")),
        count => format!("{count} threads: {}", parts.join(", ")),
    }
}

/// Describes one range of consecutive threads.
fn neighbours(launch: &Launch, threads: Range<u64>) -> String {
    let width = launch.block.count().max(1);
    let first = threads.start;
    let last = threads.end - 1;
    let block = |thread: u64| launch.grid.point_at(thread / width);
    let in_block = |thread: u64| launch.block.point_at(thread % width);
    if first.is_multiple_of(width) && threads.end.is_multiple_of(width) {
        format!("all of block{}", span(block(first), block(last)))
    } else if block(first) == block(last) {
        format!("block{} thread{}", block(first), span(in_block(first), in_block(last)))
    } else {
        let one = |thread: u64| format!("block{} thread{}", block(thread), in_block(thread));
        format!("{} to {}", one(first), one(last))
    }
}

fn span(first: Dim3, last: Dim3) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}
