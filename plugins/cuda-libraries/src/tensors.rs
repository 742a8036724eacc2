//! Learns where PyTorch's tensors lie in the large allocations of its pool.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use rewarp_api::plugin::DEVICE_WINDOW;
use rewarp_schema::{DeviceAddr, Tid};

use crate::record::to_words;

/// `c10::reportMemoryUsageToProfiler`, which the pool calls with each block that it gives out or takes back.
pub const REPORT: &str = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// `DeviceCachingAllocator::malloc`, which has the size before it is rounded. A build may lack its symbol.
pub const REQUEST: &str =
    "_ZN3c104cuda20CUDACachingAllocator6Native22DeviceCachingAllocator6mallocEmP11CUstream_st";

#[derive(Default)]
pub struct Tensors {
    /// The size of each, by its start.
    live: BTreeMap<u64, u64>,
    /// The starts of those that have been freed, until that memory is given out again.
    freed: BTreeSet<u64>,
    /// The size that a thread has just asked for.
    requests: HashMap<Tid, u64>,
}

impl Tensors {
    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.freed.is_empty()
    }

    pub(crate) fn requested(&mut self, thread: Tid, size: u64) {
        self.requests.insert(thread, size);
    }

    /// A block that is taken back has a negative size.
    pub(crate) fn reported(&mut self, thread: Tid, start: u64, size: i64) {
        let Ok(size) = u64::try_from(size) else {
            if self.live.remove(&start).is_some() {
                self.freed.insert(start);
            }
            return;
        };
        let requested = self.requests.remove(&thread);
        // With a profiler, tensors of the CPU are reported too. A vendor's driver chooses its own addresses.
        if requested.is_some() || DEVICE_WINDOW.contains(&start) {
            self.freed.extract_if(start..start.saturating_add(size), |_| true).for_each(drop);
            self.live.insert(start, requested.unwrap_or(size).min(size));
        }
    }

    /// The program has new memory, which may lie where the pool had some.
    pub fn forget_freed(&mut self) {
        self.freed.clear();
    }

    /// The tensors at whose starts a launch's arguments point. One that has been freed is empty.
    pub fn given_by(&self, arguments: &[u8]) -> Vec<Range<DeviceAddr>> {
        let size_at = |start: u64| self.live.get(&start).copied().or(self.freed.get(&start).map(|_| 0));
        let sizes: BTreeMap<u64, u64> =
            to_words(arguments).filter_map(|word| Some((word, size_at(word)?))).collect();
        sizes
            .into_iter()
            .map(|(start, size)| DeviceAddr(start)..DeviceAddr(start.saturating_add(size)))
            .collect()
    }
}
