//! The allocations that a launch can reach.

use std::collections::BTreeMap;

use rewarp_schema::{DeviceAddr, LaunchIndex};

use super::{DeviceLog, LogError};
use rewarp_api::{Allocation, DeviceMemory, MemoryError, PAGE_SIZE};

pub(super) fn damaged(error: MemoryError) -> LogError {
    rewarp_schema::Error::Damaged(error.to_string()).into()
}

/// The pages of `pages`, which is sorted, that hold any of `allocation`.
pub(super) fn pages_of<'a>(pages: &'a [DeviceAddr], allocation: &Allocation) -> &'a [DeviceAddr] {
    let first = pages.partition_point(|page| page.0 + PAGE_SIZE as u64 <= allocation.start.0);
    &pages[first..pages.partition_point(|page| page.0 < allocation.range().end).max(first)]
}

fn pointers(bytes: &[u8]) -> impl Iterator<Item = DeviceAddr> {
    bytes.as_chunks().0.iter().map(|word| DeviceAddr(u64::from_le_bytes(*word)))
}

impl DeviceLog {
    /// The module's variables, and whatever any aligned word of those or of the arguments points into or
    /// just past, and so on. In address order.
    pub fn reachable(&self, index: LaunchIndex, memory: &DeviceMemory) -> Result<Vec<Allocation>, LogError> {
        let launch = self.launch(index)?;
        let variables = self.module(launch.module)?.variables.iter().map(|&(_, address)| address);
        let target = |at: DeviceAddr| memory.allocation_below(at).filter(|it| it.holds(at, 0));
        let mut stack: Vec<_> =
            pointers(&launch.launch.arguments).chain(variables).filter_map(target).collect();
        let (mut found, written) = (BTreeMap::new(), memory.changed_pages(&DeviceMemory::default()));
        while let Some(allocation) = stack.pop() {
            if found.insert(allocation.start, allocation).is_some() {
                continue;
            }
            for &page in pages_of(&written, &allocation) {
                let targets = pointers(memory.page(page).map_err(damaged)?).filter_map(target);
                stack.extend(targets.filter(|it| !found.contains_key(&it.start)));
                stack.dedup();
            }
        }
        Ok(found.into_values().collect())
    }
}
