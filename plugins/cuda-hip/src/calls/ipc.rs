//! The handles by which processes of one recording share device memory and events.
//!
//! The device keeps the copies of the memory equal. An event needs no shared state: a call that records one for other
//! processes returns only when the work before it is complete, so whoever learns of that call has nothing to wait for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use rewarp_api::plugin::Out;
use rewarp_api::{Allocation, AllocationKind as Kind};
use rewarp_device::ShareId;
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Span;

use super::events::{DISABLE_TIMING, INTERPROCESS};
use super::memory::{Origin, Owner};
use crate::context::Cx;
use crate::error::{Code, Result, Stop, ensure, unsupported};

/// `cudaIpcMemLazyEnablePeerAccess`.
const LAZY_PEER_ACCESS: u32 = 1;

const OF_MEMORY: u64 = u64::from_le_bytes(*b"rewarp:m");
const OF_EVENT: u64 = u64::from_le_bytes(*b"rewarp:e");

/// Tells this recorder from any other.
static RECORDER: LazyLock<u64> = LazyLock::new(|| Span::now() ^ u64::from(std::process::id()) << 32);

/// `cudaIpcMemHandle_t` and `cudaIpcEventHandle_t`, which are opaque.
type Words = [u64; 8];

calls! { c;
    Context cudaIpcGetMemHandle | cuIpcGetMemHandle(out: Out<Words>, at: u64) => c.export_memory(out, at);
    Context cudaIpcOpenMemHandle | cuIpcOpenMemHandle(out: Out<u64>, handle: Words, flags: u32) => {
        ensure(flags <= LAZY_PEER_ACCESS && !out.is_null(), Code::InvalidValue)?;
        let id = ShareId(c.read_handle(OF_MEMORY, handle)?);
        c.open_memory(id).and_then(|at| c.put(out, at))
    };
    Context cudaIpcCloseMemHandle | cuIpcCloseMemHandle(at: u64) => c.close_memory(at);
    Context cudaIpcGetEventHandle | cuIpcGetEventHandle(out: Out<Words>, event: u64) => {
        ensure(c.event(event)?.flags & INTERPROCESS != 0, Code::InvalidResourceHandle)?;
        c.put_handle(out, OF_EVENT, event)
    };
    Context cudaIpcOpenEventHandle | cuIpcOpenEventHandle(out: Out<u64>, handle: Words) => {
        c.read_handle(OF_EVENT, handle)?;
        c.create_event(out, INTERPROCESS | DISABLE_TIMING)
    };
}

impl Cx<'_, '_> {
    fn put_handle(&mut self, out: Out<Words>, kind: u64, id: u64) -> Result {
        self.put(out, [kind, *RECORDER, self.call.host.pid().0 as u64, id, 0, 0, 0, 0])
    }

    /// Checks that a handle is of the `wanted` kind, and returns the id in it. The process that made it cannot open it.
    fn read_handle(&self, wanted: u64, [kind, recorder, maker, id, ..]: Words) -> Result<u64> {
        if !matches!(kind, OF_MEMORY | OF_EVENT) || recorder != *RECORDER {
            return unsupported("for a handle that no process of this recording has made");
        }
        ensure(kind == wanted, Code::InvalidValue)?;
        ensure(maker != self.call.host.pid().0 as u64, Code::DeviceUninitialized)?;
        Ok(id)
    }

    /// Shares the whole allocation that `at` points into, and gives the program its handle.
    fn export_memory(&mut self, out: Out<Words>, at: u64) -> Result {
        let allocation = self.allocation_at(at).filter(|it| self.can_export(it)).ok_or(Code::InvalidValue)?;
        let (device, host) = self.device()?;
        match device.share(host, allocation)? {
            Some(ShareId(id)) => self.put_handle(out, OF_MEMORY, id),
            None => Err(Stop::Wait(device.in_flight())),
        }
    }

    pub fn can_export(&self, allocation: &Allocation) -> bool {
        let owner = self.state.memory.owned.get(&allocation.start.0);
        allocation.kind == Kind::Global && owner.is_some_and(|it| matches!(it.origin, Origin::Plain))
    }

    /// Returns the address of this process's copy of shared memory. The first opening makes that copy.
    fn open_memory(&mut self, id: ShareId) -> Result<u64> {
        if let Some(DeviceAddr(start)) = self.device()?.0.shared_at(id) {
            return self.open_again(start).map(|()| start);
        }
        let size = id.size().ok_or(Code::InvalidValue)?;
        let origin = Origin::Opened { count: 1, devices: BTreeSet::from([self.ordinal()]) };
        let owner = Owner { device: self.ordinal(), origin, ..Owner::default() };
        let start = self.allocate_for(owner, size, Kind::Global)?;
        let (device, host) = self.device()?;
        device.join(host, DeviceAddr(start), id)?;
        Ok(start)
    }

    /// The copy stays on the device that first opened it.
    fn open_again(&mut self, start: u64) -> Result {
        let ordinal = self.ordinal();
        let home = self.state.memory.owned.get(&start).ok_or(Code::InvalidValue)?.device;
        if self.is_on_gpu() && home != ordinal && !self.state.settings[ordinal].peers.contains(&home) {
            return unsupported("on a second GPU without peer access to the first");
        }
        let (count, devices) = self.openings(start)?;
        *count += 1;
        devices.insert(ordinal);
        Ok(())
    }

    fn close_memory(&mut self, at: u64) -> Result {
        let (count, _) = self.openings(at)?;
        if *count > 1 {
            *count -= 1;
            return Ok(());
        }
        self.release_when_idle(at, self.state.memory.owned[&at].device)
    }

    fn openings(&mut self, start: u64) -> Result<(&mut u32, &mut BTreeSet<usize>)> {
        match self.state.memory.owned.get_mut(&start) {
            Some(Owner { origin: Origin::Opened { count, devices }, .. }) => Ok((count, devices)),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}
