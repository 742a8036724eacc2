//! Names threads for people.

use rewarp_analysis::DeviceLog;
use rewarp_api::check::{Ranges, Spot};
use rewarp_api::isa::Launch;
use rewarp_schema::Dim3;

const MOST_RANGES: usize = 3;

pub fn thread(log: &DeviceLog, spot: &Spot) -> String {
    let Ok(record) = log.launch(spot.launch) else { return String::new() };
    let (block, thread) =
        (record.launch.grid.point_at(spot.lane.block), record.launch.block.point_at(spot.lane.thread.into()));
    format!("in launch {}, block{block} thread{thread}", spot.launch)
}

/// Threads by their index in the grid.
pub fn threads(launch: &Launch, threads: &Ranges) -> String {
    let width = launch.block.count().max(1);
    let span = |size: Dim3, first: u64, last: u64| match [first, last].map(|index| size.point_at(index)) {
        [first, last] if first == last => first.to_string(),
        [first, last] => format!("{first}-{last}"),
    };
    let parts = threads.iter().take(MOST_RANGES).map(|range| {
        let (first, last) = (range.start, range.end - 1);
        let one = |index: u64| {
            format!(
                "block{} thread{}",
                launch.grid.point_at(index / width),
                launch.block.point_at(index % width)
            )
        };
        if first % width == 0 && range.end % width == 0 {
            format!("all of block{}", span(launch.grid, first / width, last / width))
        } else if first / width == last / width {
            format!(
                "block{} thread{}",
                launch.grid.point_at(first / width),
                span(launch.block, first % width, last % width)
            )
        } else {
            format!("{} to {}", one(first), one(last))
        }
    });
    let more = (threads.iter().len() > MOST_RANGES).then(|| "and more".to_owned());
    let count = if threads.count() == 1 { "1 thread".into() } else { format!("{} threads", threads.count()) };
    format!("{count}: {}", parts.chain(more).collect::<Vec<_>>().join(", "))
}
