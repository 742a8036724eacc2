//! Finds a launch's *reach*: the allocations that it can get at, through its arguments or its module's variables.
//!
//! Any word that points into an allocation is taken for a pointer, and is followed. Extracting or storing a launch
//! can then leave all other memory out.

use std::collections::BTreeMap;

use rewarp_api::texture::may_be_labelled;
use rewarp_api::{Allocation, DeviceMemory, MemoryError};
pub(crate) use rewarp_device::backend::pages_of;
pub(crate) use rewarp_device::cpu::pointers;
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::{DeviceLog, LogError};

pub(crate) fn damaged(error: MemoryError) -> LogError {
    rewarp_schema::Error::Damaged(error.to_string()).into()
}

/// The allocation that `pointer` points into, or just past.
pub(crate) fn pointee(memory: &DeviceMemory, pointer: DeviceAddr) -> Option<Allocation> {
    memory.allocation_below(pointer).filter(|allocation| allocation.holds(pointer, 0))
}

impl DeviceLog {
    /// The module's variables, and whatever those or the arguments point to, and so on. In address order.
    pub fn reachable(&self, index: LaunchIndex, memory: &DeviceMemory) -> Result<Vec<Allocation>, LogError> {
        let launch = self.launch(index)?;
        let variables = self.module(launch.module)?.variables.iter().map(|&(_, address)| address);
        let roots = pointers(&launch.launch.arguments).chain(variables);
        let objects = memory.allocations().iter().filter(|it| may_be_labelled(it)).map(|it| it.start);
        let mut pending: Vec<Allocation> =
            roots.chain(objects).filter_map(|pointer| pointee(memory, pointer)).collect();
        let mut found: BTreeMap<_, _> = pending.iter().map(|root| (root.start, *root)).collect();
        let written = memory.changed_pages(&DeviceMemory::default());
        while let Some(allocation) = pending.pop() {
            let neighbours = memory.neighbours(&allocation).into_iter().flatten();
            pending.extend(neighbours.filter(|it| found.insert(it.start, *it).is_none()));
            for &page in pages_of(&written, &allocation) {
                for pointer in pointers(memory.page(page).map_err(damaged)?) {
                    if let Some(target) = pointee(memory, pointer)
                        && found.insert(target.start, target).is_none()
                    {
                        pending.push(target);
                    }
                }
            }
        }
        Ok(found.into_values().collect())
    }
}
