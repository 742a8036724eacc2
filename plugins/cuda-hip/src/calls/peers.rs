//! The calls that ask about peer access, and that turn it on and off. `reach.rs` applies it.

use rewarp_api::plugin::Out;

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
}
