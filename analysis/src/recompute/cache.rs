//! A cache of recomputed states of device memory, which drops those that were used longest ago.
//!
//! States share the pages that they have in common, so each is charged only for what differs from the one before it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rewarp_api::{DeviceMemory, PAGE_SIZE};

const MOST_BYTES: usize = 1 << 30;
const MOST_STATES: usize = 256;
/// The memory before and after one launch is always kept, however large it is.
const LEAST_STATES: usize = 2;

struct State {
    memory: DeviceMemory,
    /// What it does not share with the state before it.
    bytes: usize,
    used: u64,
}

#[derive(Default)]
pub(super) struct Cache {
    /// By the number of records that lead up to each.
    states: BTreeMap<usize, State>,
    bytes: usize,
    clock: u64,
}

impl Cache {
    /// The last state among `counts`.
    pub fn nearest(&mut self, counts: RangeInclusive<usize>) -> Option<(usize, DeviceMemory)> {
        let (&count, state) = self.states.range_mut(counts).next_back()?;
        self.clock += 1;
        state.used = self.clock;
        Some((count, state.memory.clone()))
    }

    pub fn insert(&mut self, count: usize, memory: DeviceMemory) {
        if self.states.contains_key(&count) {
            return;
        }
        self.clock += 1;
        self.states.insert(count, State { memory, bytes: 0, used: self.clock });
        self.measure_from(count);
        self.measure_from(count + 1);
        while self.states.len() > LEAST_STATES && (self.bytes > MOST_BYTES || self.states.len() > MOST_STATES)
        {
            let Some((&oldest, _)) = self.states.iter().min_by_key(|(_, state)| state.used) else { return };
            self.bytes -= self.states.remove(&oldest).map_or(0, |state| state.bytes);
            self.measure_from(oldest);
        }
    }

    /// Measures the first state from `count` on, whose neighbour has changed.
    fn measure_from(&mut self, count: usize) {
        let earlier = self.states.range(..count).next_back().map(|(_, state)| state.memory.clone());
        let Some((_, state)) = self.states.range_mut(count..).next() else { return };
        self.bytes -= state.bytes;
        // The first state is what any answer costs.
        state.bytes = earlier.map_or(0, |earlier| state.memory.changed_pages(&earlier).len() * PAGE_SIZE);
        self.bytes += state.bytes;
    }
}

#[cfg(test)]
mod tests {
    use rewarp_schema::DeviceAddr;

    use super::*;

    #[test]
    fn the_states_that_were_used_last_stay() {
        let mut cache = Cache::default();
        let mut memory = DeviceMemory::default();
        for count in 0..2 * MOST_STATES {
            memory.set_page(DeviceAddr(0), &[count as u8 | 1; PAGE_SIZE]);
            cache.insert(count, memory.clone());
            assert_eq!(cache.nearest(0..=0).unwrap().0, 0);
        }
        assert_eq!(cache.nearest(0..=MOST_STATES).unwrap().0, 0);
        assert_eq!(cache.nearest(0..=usize::MAX).unwrap().0, 2 * MOST_STATES - 1);
        assert_eq!(cache.bytes, (MOST_STATES - 1) * PAGE_SIZE);
    }
}
