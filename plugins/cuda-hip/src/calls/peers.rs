//! Which device can reach which memory. Only kernels are limited: copies and fills cross devices freely.

use std::ops::Range;

use rewarp_api::plugin::Out;
use rewarp_device::Job;
use rewarp_device::peers::{Data, Exchange};
use rewarp_schema::DeviceAddr;

use super::memory::{Origin, Owner};
use crate::context::Cx;
use crate::error::{Code, Result, ensure};
use crate::vendor::protocol::{Query, Setting};

/// `cudaDevP2PAttrPerformanceRank`. The attributes after it say what is supported.
const PERFORMANCE_RANK: u32 = 1;

calls! { c;
    #[Query] Device cudaDeviceCanAccessPeer | cuDeviceCanAccessPeer(out: Out<u32>, device: i32, peer: i32) => {
        let device = c.valid_ordinal(device)?;
        let peer = c.valid_ordinal(peer)?;
        let can = device != peer && (!c.is_on_gpu() || c.ask_driver::<i32>(&Query::CanAccessPeer { device, peer })? != 0);
        c.put(out, can.into())
    };
    #[Query] Device cudaDeviceGetP2PAttribute | cuDeviceGetP2PAttribute(out: Out<u32>, attribute: u32, device: i32, peer: i32) => {
        let device = c.valid_ordinal(device)?;
        let peer = c.valid_ordinal(peer)?;
        ensure(device != peer, Code::InvalidDevice)?;
        let value = match c.is_on_gpu() {
            true => c.ask_driver(&Query::PeerAttribute { attribute, device, peer })?,
            false => (attribute > PERFORMANCE_RANK).into(),
        };
        c.put(out, value)
    };
    Context cudaDeviceEnablePeerAccess(peer: i32, flags: u32) => c.enable_peer_access(c.valid_ordinal(peer)?, flags);
    Context cuCtxEnablePeerAccess(peer: u64, flags: u32) => c.enable_peer_access(c.context_device(peer)?, flags);
    Context cudaDeviceDisablePeerAccess(peer: i32) => c.disable_peer_access(c.valid_ordinal(peer)?);
    Context cuCtxDisablePeerAccess(peer: u64) => c.disable_peer_access(c.context_device(peer)?);
}

impl Cx<'_, '_> {
    fn enable_peer_access(&mut self, peer: usize, flags: u32) -> Result {
        ensure(flags == 0, Code::InvalidValue)?;
        ensure(peer != self.ordinal(), Code::InvalidDevice)?;
        ensure(!self.settings().peers.contains(&peer), Code::PeerAccessAlreadyEnabled)?;
        self.tell_driver(&Setting::EnablePeer { device: self.ordinal(), peer })?;
        self.settings().peers.insert(peer);
        Ok(())
    }

    fn disable_peer_access(&mut self, peer: usize) -> Result {
        ensure(peer != self.ordinal(), Code::InvalidDevice)?;
        ensure(self.settings().peers.contains(&peer), Code::PeerAccessNotEnabled)?;
        self.end_peer_access(self.ordinal(), peer)
    }

    pub fn end_peer_access(&mut self, device: usize, peer: usize) -> Result {
        if self.state.settings[device].peers.remove(&peer) {
            self.give_back(&Query::DisablePeer { device, peer })?;
        }
        Ok(())
    }

    fn can_reach(&self, ordinal: usize, owner: &Owner) -> bool {
        let is_shared = match &owner.origin {
            Origin::Plain => self.state.settings[ordinal].peers.contains(&owner.device),
            Origin::Pool { pool, .. } => self.state.pools.is_open_to(*pool, ordinal),
            Origin::Graph { readers } | Origin::Mapped { readers } => readers.contains(&ordinal),
        };
        owner.device == ordinal || is_shared
    }

    /// Tells a kernel that is about to be submitted what it cannot reach.
    pub fn confine(&self, job: &mut Job) {
        let job = match job {
            Job::Kernel(job) => job,
            Job::Exchange(Exchange { data: Data::Device(buffers), .. }) => &mut buffers.launch,
            _ => return,
        };
        let has_peers = self.state.devices_in_use.iter().any(|&other| other != job.device);
        let is_confined = has_peers || !self.state.memory.dormant.is_empty();
        job.out_of_reach = if is_confined { self.out_of_reach(job.device) } else { Vec::new() };
    }

    /// Neighbouring allocations share a range.
    pub fn out_of_reach(&self, ordinal: usize) -> Vec<Range<DeviceAddr>> {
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
