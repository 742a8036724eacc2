//! Shares the parts of a long trace among several replays, which run at once.
//!
//! Each replay takes the next part that is left, and reaches it through a keyframe. What they find is put back in the
//! order of the parts, so the result is the same with any number of cores.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rewarp_schema::Trace;
use rewarp_schema::host::Effect;

use crate::sys::procfs;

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

/// Runs `work` on each of `parts`, with at most `most_replays` replays that `start` makes. A replay gets its parts in
/// order, and none after an error.
pub fn side_by_side<Replay, Part: Sync, T: Send, E: Send>(
    trace: &Trace,
    most_replays: usize,
    parts: &[Part],
    start: impl Fn() -> Result<Replay, E> + Sync,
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
                None => start().and_then(|new| work(replay.insert(new), part, &mut found)),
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

/// How many copies of the last keyframe's memory fit in half of the free memory.
fn replays_that_fit(trace: &Trace) -> usize {
    let mut bytes = 1u64;
    for part in trace.segments().last().into_iter().flat_map(|last| trace.keyframe(last)) {
        // The replay that needs a damaged keyframe reports it.
        let Ok(mut part) = part else { return 1 };
        for blob in part.effects.iter_mut().filter_map(Effect::blob_mut) {
            bytes = bytes.saturating_add(blob.len());
        }
    }
    (procfs::available_memory() / 2 / bytes) as usize
}
