//! Keeps the bounds of the tensors that a framework's pool has cut out of its large allocations.
//!
//! A launch is logged with those that its arguments point to, so that `check` can find an overrun from one tensor
//! into the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rewarp_schema::DeviceAddr;

use crate::record::to_words;

#[derive(Default)]
pub struct Tensors {
    /// The size of each, by its start.
    live: BTreeMap<u64, u64>,
    /// The starts of those that have been freed, until that memory is given out again.
    freed: BTreeSet<u64>,
    /// The starts of those that a graph may write whenever it runs. They never count as freed: `torch.compile` gives
    /// them back to the graph's own pool, and then makes tensors of them again without asking that.
    of_graphs: BTreeSet<u64>,
}

impl Tensors {
    /// Notes a new tensor, which replaces any with the same start.
    pub fn give_out(&mut self, start: u64, size: u64) {
        // An empty tensor is ignored, since it may share its address with a neighbour.
        if size > 0 {
            self.freed.extract_if(start..start.saturating_add(size), |_| true).for_each(drop);
            self.live.insert(start, size);
        }
    }

    pub fn leave_to_graphs(&mut self, start: u64) {
        self.of_graphs.insert(start);
    }

    pub fn take_back(&mut self, start: u64) {
        if self.live.remove(&start).is_some() && !self.of_graphs.contains(&start) {
            self.freed.insert(start);
        }
    }

    /// Forgets the tensors that start in `bytes`.
    pub fn forget(&mut self, bytes: Range<u64>) {
        self.live.extract_if(bytes.clone(), |_, _| true).for_each(drop);
        self.of_graphs.extract_if(bytes.clone(), |_| true).for_each(drop);
        self.freed.extract_if(bytes, |_| true).for_each(drop);
    }

    /// Forgets the freed tensors. It is for when the program gets new memory, which may lie where they did.
    pub fn forget_freed(&mut self) {
        self.freed.clear();
    }

    /// The tensors at whose starts a launch's arguments point, and those that end there, since a pointer may mean
    /// either. One that has been freed is empty.
    pub fn given_by(&self, arguments: &[u8]) -> Vec<Range<DeviceAddr>> {
        let mut sizes = BTreeMap::new();
        for word in to_words(arguments) {
            if let Some(&size) = self.live.get(&word) {
                sizes.insert(word, size);
            } else if self.freed.contains(&word) {
                sizes.insert(word, 0);
            } else {
                continue;
            }
            if let Some((&start, &size)) = self.live.range(..word).next_back()
                && word - start == size
            {
                sizes.insert(start, size);
            }
        }
        sizes
            .into_iter()
            .map(|(start, size)| DeviceAddr(start)..DeviceAddr(start.saturating_add(size)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graphs_tensor_is_never_freed() {
        let mut tensors = Tensors::default();
        tensors.leave_to_graphs(0x2000);
        for start in [0x1000, 0x2000] {
            tensors.give_out(start, 16);
            tensors.take_back(start);
        }
        let arguments = [0x1000u64, 0x2000].map(u64::to_le_bytes).concat();
        assert_eq!(tensors.given_by(&arguments), [DeviceAddr(0x1000)..DeviceAddr(0x1000)]);
    }
}
