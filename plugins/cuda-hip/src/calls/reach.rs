//! Which memory a piece of work can reach.
//!
//! A kernel is limited to what its device has access to. Copies and fills cross devices freely, but need memory that is
//! allocated, and that some device has access to.

use std::ops::Range;

use rewarp_device::Job;
use rewarp_device::peers::{Data, Exchange};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Region;

use super::memory::{Origin, Owner};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, ensure_that};
use crate::structures::memory::{MemAccessDesc, NO_ACCESS, READ_AND_WRITE, READ_ONLY};

impl Cx<'_, '_> {
    /// The flags that a device has for the mapping at `start`.
    pub fn access(&self, start: u64, ordinal: usize) -> u32 {
        match self.state.memory.owned.get(&start) {
            Some(Owner { origin: Origin::Mapped { access }, .. }) => {
                access.get(&ordinal).copied().unwrap_or(NO_ACCESS)
            }
            _ => NO_ACCESS,
        }
    }

    pub fn set_access(&mut self, start: u64, wanted: MemAccessDesc) -> Result {
        ensure(matches!(wanted.flags, NO_ACCESS | READ_ONLY | READ_AND_WRITE), Code::InvalidValue)?;
        let ordinal = self.device_at(wanted.location)?;
        let memory = &mut self.state.memory;
        let Some(Owner { device, origin: Origin::Mapped { access }, .. }) = memory.owned.get_mut(&start)
        else {
            return Err(Code::InvalidValue.into());
        };
        access.insert(ordinal, wanted.flags);
        access.retain(|_, flags| *flags != NO_ACCESS);
        if access.contains_key(device) && access.values().all(|&flags| flags == READ_AND_WRITE) {
            memory.limited.remove(&start);
        } else {
            memory.limited.insert(start);
        }
        Ok(())
    }

    /// Tells a kernel that is about to be submitted what it cannot reach. A copy or fill of such memory fails.
    pub fn confine(&self, job: &mut Job) -> Result {
        let job = match job {
            Job::Kernel(job) => job,
            Job::Exchange(Exchange { data: Data::Device(buffers), .. }) => &mut buffers.launch,
            Job::Copy { from, to } => {
                self.check_transfer(from, READ_ONLY)?;
                return self.check_transfer(to, READ_AND_WRITE);
            }
            Job::Upload { to, .. } | Job::Fill { to, .. } => return self.check_transfer(to, READ_AND_WRITE),
            _ => return Ok(()),
        };
        let memory = &self.state.memory;
        let has_peers = self.state.devices_in_use.iter().any(|&other| other != job.device);
        let is_confined = has_peers || !memory.dormant.is_empty() || !memory.limited.is_empty();
        job.out_of_reach = if is_confined { self.out_of_reach(job.device) } else { Vec::new() };
        let read_only = memory.limited.iter().filter(|&&start| self.access(start, job.device) == READ_ONLY);
        let allocations = read_only.filter_map(|&start| self.allocation_at(start));
        job.read_only = allocations.map(|it| it.start..DeviceAddr(it.range().end)).collect();
        Ok(())
    }

    /// Fails if a copy or fill touches a graph's dormant memory, or a mapping to which no device has `needed` access.
    fn check_transfer(&self, region: &Region, needed: u32) -> Result {
        let (Some(first), Some(span)) = (self.allocation_at(region.start), region.span()) else {
            return Ok(());
        };
        if span.is_empty() {
            return Ok(());
        }
        ensure_that(!self.state.memory.dormant.contains(&first.start.0), Code::InvalidValue, || {
            format!("the memory at {:#x} is a graph's, and is not allocated now", region.start)
        })?;
        for &start in self.state.memory.limited.range(first.start.0..span.end) {
            let mut devices = 0..self.state.machines.len();
            let is_allowed = devices.any(|device| self.access(start, device) & needed == needed);
            ensure_that(is_allowed, Code::InvalidValue, || {
                let verb = if needed == READ_ONLY { "read" } else { "write" };
                format!("no device has been given access to {verb} the mapping at {start:#x}")
            })?;
        }
        Ok(())
    }

    fn can_reach(&self, ordinal: usize, owner: &Owner) -> bool {
        let is_shared = match &owner.origin {
            Origin::Opened { devices, .. } if devices.contains(&ordinal) => true,
            Origin::Plain | Origin::Opened { .. } => {
                self.state.settings[ordinal].peers.contains(&owner.device)
            }
            Origin::Pool { pool, .. } => self.state.pools.is_open_to(*pool, ordinal),
            Origin::Graph { readers } => readers.contains(&ordinal),
            Origin::Mapped { access } => return access.contains_key(&ordinal),
        };
        owner.device == ordinal || is_shared
    }

    /// The addresses of the allocations that a kernel on this device cannot reach. Neighbouring ones share a range.
    fn out_of_reach(&self, ordinal: usize) -> Vec<Range<DeviceAddr>> {
        let Some(device) = &self.state.device else { return Vec::new() };
        let variables = self.variable_owners();
        let is_foreign = |start: DeviceAddr| match self.state.memory.owned.get(&start.0) {
            Some(owner) => !self.can_reach(ordinal, owner) || self.state.memory.dormant.contains(&start.0),
            None => variables
                .get(&start)
                .is_some_and(|&device| !self.can_reach(ordinal, &Owner { device, ..Owner::default() })),
        };
        let mut ranges: Vec<Range<DeviceAddr>> = Vec::new();
        let mut follows_foreign = false;
        for allocation in device.memory().allocations() {
            let foreign = !allocation.is_mirrored() && is_foreign(allocation.start);
            let end = DeviceAddr(allocation.range().end);
            match ranges.last_mut() {
                Some(last) if foreign && follows_foreign => last.end = end,
                _ if foreign => ranges.push(allocation.start..end),
                _ => {}
            }
            follows_foreign = foreign;
        }
        ranges
    }
}
