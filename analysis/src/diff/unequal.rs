//! Keeps track of which pages differ between two runs' device memory, as a comparison moves from launch to launch.
//!
//! Comparing all memory at each launch would be slow, so only the pages that have changed in either run are looked at
//! again.

use std::collections::BTreeSet;

use rewarp_api::DeviceMemory;
use rewarp_schema::DeviceAddr;

use crate::LogError;
use crate::reach::damaged;

#[derive(Default)]
pub(super) struct UnequalPages {
    memories: [DeviceMemory; 2],
    pages: BTreeSet<DeviceAddr>,
}

impl UnequalPages {
    /// The pages on which `memories` differ, in order. It compares only those that changed since the last call.
    pub fn advance(&mut self, memories: [DeviceMemory; 2]) -> Result<Vec<DeviceAddr>, LogError> {
        let [left, right] = &memories;
        let mut changed = left.changed_pages(&self.memories[0]);
        changed.extend(right.changed_pages(&self.memories[1]));
        for page in changed {
            if left.page(page).map_err(damaged)? == right.page(page).map_err(damaged)? {
                self.pages.remove(&page);
            } else {
                self.pages.insert(page);
            }
        }
        self.memories = memories;
        Ok(self.pages.iter().copied().collect())
    }
}
