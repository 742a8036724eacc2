//! Shares the parts of a long trace among several replays, which run at once.
//!
//! Each replay takes the next part that is left, and reaches it through a keyframe. What they find is put back in the
//! order of the parts, so the result is the same with any number of cores.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rewarp_schema::host::Effect;
use rewarp_schema::{Segment, Trace};

use crate::sys::{cgroup, procfs};

/// About what a replay needs beside the program's memory: translated code, and symbols.
const REPLAY_BYTES: u64 = 512 << 20;
/// So many keyframes are looked at to learn the size of the program, which may be small again at its end.
const SAMPLED_KEYFRAMES: usize = 8;

/// What some parts gave, in their order.
pub struct Gathered<T, E> {
    pub found: Vec<T>,
    /// The first error. Nothing is kept of the parts after that one.
    pub end: Result<(), E>,
}

impl<T, E> Gathered<T, E> {
    pub fn whole(self) -> Result<Vec<T>, E> {
        self.end.map(|()| self.found)
    }
}

/// Runs `work` on each of `parts`, with at most `most_replays` replays that `start` makes for their first parts. A replay gets its parts in
/// order, and none after an error.
pub fn side_by_side<Replay, Part: Sync, T: Send, E: Send>(
    trace: &Trace,
    most_replays: usize,
    parts: &[Part],
    start: impl Fn(&Part) -> Result<Replay, E> + Sync,
    work: impl Fn(&mut Replay, &Part, &mut Vec<T>) -> Result<(), E> + Sync,
) -> Gathered<T, E> {
    let next = AtomicUsize::new(0);
    let take_parts = || {
        let mut replay = None;
        let mut results = Vec::new();
        loop {
            let place = next.fetch_add(1, Relaxed);
            let Some(part) = parts.get(place) else { return results };
            let mut found = Vec::new();
            let end = match &mut replay {
                Some(replay) => work(replay, part, &mut found),
                None => start(part).and_then(|new| work(replay.insert(new), part, &mut found)),
            };
            if end.is_err() {
                next.store(parts.len(), Relaxed);
            }
            results.push((place, Gathered { found, end }));
        }
    };
    let mut replays = most_replays.min(parts.len());
    if replays > 1 {
        replays = replays.min(replays_that_fit(trace));
    }
    tracing::debug!(parts = parts.len(), replays, "the host is replayed in parts");
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> = (1..replays).map(|_| scope.spawn(take_parts)).collect();
        let mut results = take_parts();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(place, _)| place);

    let mut found = Vec::with_capacity(results.iter().map(|(_, part)| part.found.len()).sum());
    for (_, part) in results {
        found.extend(part.found);
        if part.end.is_err() {
            return Gathered { found, end: part.end };
        }
    }
    Gathered { found, end: Ok(()) }
}

/// How many replays fit in half of the free memory.
fn replays_that_fit(trace: &Trace) -> usize {
    let segments = trace.segments();
    let sampled = segments.iter().rev().step_by(segments.len() / SAMPLED_KEYFRAMES + 1);
    let largest = sampled.map(|segment| keyframe_bytes(trace, segment)).max().unwrap_or(0);
    let free = procfs::available_memory().min(cgroup::memory_left());
    (free / 2 / largest.saturating_add(REPLAY_BYTES)) as usize
}

fn keyframe_bytes(trace: &Trace, segment: &Segment) -> u64 {
    let mut bytes = 0u64;
    // The replay that needs a damaged keyframe reports it.
    for mut part in trace.keyframe(segment).map_while(Result::ok) {
        for blob in part.effects.iter_mut().filter_map(Effect::blob_mut) {
            bytes = bytes.saturating_add(blob.len());
        }
    }
    bytes
}
