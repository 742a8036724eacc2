//! The calls that allocate and free memory at once, outside any stream. `pools.rs` has those that do so in a stream's
//! order.
//!
//! Each allocation's [`Owner`] is kept, which says which device holds it and which others can reach it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rewarp_api::plugin::{MIRRORED_WINDOW, Out};
use rewarp_api::{Allocation, AllocationKind as Kind};
use rewarp_device::linear;
use rewarp_schema::{DeviceAddr, OperationId};

use crate::context::Cx;
use crate::error::{Code, Result, Stop, ensure};
use crate::structures::copies::PitchedPtr;
use crate::vendor::protocol::Query;

const PITCH_ALIGNMENT: u64 = 512;
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
/// Portable, mapped and write-combined. With unified addresses, none changes what the memory can do.
pub const HOST_ALLOC_FLAGS: u32 = 7;

#[derive(Default)]
pub struct Memory {
    /// What the program may free, by address.
    pub owned: BTreeMap<u64, Owner>,
    /// The bytes of `owned` that lie in each device's own memory.
    used: HashMap<usize, u64>,
    /// The memory of graphs that no launch has allocated yet, or that has been freed since. No kernel can reach it.
    pub dormant: BTreeSet<u64>,
    /// The mappings that their own device cannot write, or that another may only read.
    pub limited: BTreeSet<u64>,
}

/// Whose an allocation is.
#[derive(Clone, Default)]
pub struct Owner {
    pub device: usize,
    pub flags: u32,
    pub origin: Origin,
    /// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`: synchronous copies and fills of it are complete when they return.
    pub always_synchronizes: bool,
}

/// How an allocation came about, which decides who can reach it and how it is freed.
#[derive(Clone, Default)]
pub enum Origin {
    /// From `cudaMalloc` or the like. The devices with peer access can reach it.
    #[default]
    Plain,
    /// From a pool, by the operation `allocated`. The pool says which devices can reach it.
    Pool { pool: u64, allocated: OperationId },
    /// From a graph's node. It keeps its addresses until the device is reset, since any launch of the graph brings it
    /// back. `readers` are the other devices that may read and write it.
    Graph { readers: BTreeSet<usize> },
    /// From `cuMemMap`. It outlasts a reset. `access` has the flags of each device that has any access.
    Mapped { access: BTreeMap<usize, u32> },
    /// It is another process's, and this one has opened it so many times, on these devices.
    Opened { count: u32, devices: BTreeSet<usize> },
}

calls! { c;
    #[Allocation] Context cudaMalloc | cuMemAlloc(out: Out<u64>, size: u64) => c.allocate_to(out, size, Kind::Global, 0);
    #[Allocation] Context cudaMallocManaged | cuMemAllocManaged(out: Out<u64>, size: u64, flags: u32) => {
        ensure(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST), Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Managed, flags)
    };
    #[Allocation] Context cudaMallocHost | cuMemAllocHost(out: Out<u64>, size: u64) => c.allocate_to(out, size, Kind::Pinned, 0);
    #[Allocation] Context cudaHostAlloc | cuMemHostAlloc(out: Out<u64>, size: u64, flags: u32) => {
        ensure(flags & !HOST_ALLOC_FLAGS == 0, Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Pinned, flags)
    };
    #[Allocation] Context cudaMallocPitch | cuMemAllocPitch(out: Out<u64>, pitch_out: Out<u64>, width: u64, height: u64) => {
        let pitch = pitch_for(width)?;
        c.put(pitch_out, pitch)?;
        c.allocate_to(out, pitch.saturating_mul(height), Kind::Global, 0)
    };
    #[Allocation] Context cudaMalloc3D(out: Out<PitchedPtr>, [width, height, depth]: [u64; 3]) => {
        let pitch = pitch_for(width)?;
        c.put(out, PitchedPtr { start: 0, pitch, width, height })?;
        c.allocate_to(Out::at(out.address), pitch.saturating_mul(height).saturating_mul(depth), Kind::Global, 0)
    };
    Context cudaFree | cuMemFree(at: u64) => c.free(at, |it| matches!(it.kind, Kind::Global | Kind::Managed), Code::InvalidValue);
    Context cudaFreeHost | cuMemFreeHost(at: u64) =>
        c.free(at, |it| it.kind == Kind::Pinned && !is_registered(it), Code::InvalidValue);
    Context cudaHostRegister | cuMemHostRegister(at: u64, size: u64, flags: u32) => c.register(at, size, flags);
    Context cudaHostUnregister | cuMemHostUnregister(at: u64) => {
        ensure(at != 0, Code::InvalidValue)?;
        c.free(at, is_registered, Code::HostMemoryNotRegistered)
    };
    #[Query] Context cudaMemGetInfo | cuMemGetInfo(free: Out<u64>, total: Out<u64>) => {
        let free_bytes = c.free_bytes(c.ordinal())?;
        c.put_optional(free, free_bytes)?;
        c.put_optional(total, c.state.machines[c.ordinal()].bytes)
    };
}

pub fn is_registered(allocation: &Allocation) -> bool {
    allocation.kind == Kind::Pinned && !MIRRORED_WINDOW.contains(&allocation.start.0)
}

fn pitch_for(width: u64) -> Result<u64> {
    Ok(width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Code::MemoryAllocation)?)
}

impl Cx<'_, '_> {
    pub fn allocation_at(&self, at: u64) -> Option<Allocation> {
        self.state.device.as_ref()?.memory().allocation_at(DeviceAddr(at))
    }

    pub fn owner(&self, allocation: Allocation) -> Owner {
        let start = allocation.start;
        self.state.memory.owned.get(&start.0).cloned().unwrap_or_else(|| {
            let device = self.variable_owners().get(&start).copied().unwrap_or(self.ordinal());
            Owner { device, ..Owner::default() }
        })
    }

    pub fn free_bytes(&mut self, ordinal: usize) -> Result<u64> {
        let free = if self.is_on_gpu() {
            self.ask_driver(&Query::FreeBytes { device: ordinal })?
        } else {
            // Modules' variables count against every device.
            let everywhere = self.state.device.as_ref().map_or(0, |device| device.allocated_bytes());
            let others = self.state.memory.used.iter().filter(|(device, _)| **device != ordinal);
            let elsewhere: u64 = others.map(|(_, bytes)| bytes).sum();
            self.state.machines[ordinal].bytes.saturating_sub(everywhere - elsewhere)
        };
        Ok(free.saturating_sub(self.state.mappings.promised_bytes(ordinal)))
    }

    /// Allocates on the current device.
    pub fn allocate(&mut self, size: u64, kind: Kind) -> Result<u64> {
        self.allocate_for(Owner { device: self.ordinal(), ..Owner::default() }, size, kind)
    }

    pub fn allocate_for(&mut self, owner: Owner, size: u64, kind: Kind) -> Result<u64> {
        // A vendor's driver knows for itself what fits.
        let is_counted = !self.is_on_gpu() && !matches!(kind, Kind::Pinned | Kind::Managed);
        ensure(!is_counted || size <= self.free_bytes(owner.device)?, Code::MemoryAllocation)?;
        let (device, host) = self.device()?;
        let start = device.allocate_on(host, owner.device as u32, size, kind)?;
        self.own(owner, Allocation { start, size, kind });
        Ok(start.0)
    }

    /// Adds memory at an address that the program has chosen.
    pub fn adopt_for(&mut self, owner: Owner, allocation: Allocation) -> Result {
        let (device, host) = self.device()?;
        device.adopt_on(host, owner.device as u32, allocation)?;
        self.own(owner, allocation);
        Ok(())
    }

    fn own(&mut self, owner: Owner, allocation: Allocation) {
        if !allocation.is_mirrored() {
            *self.state.memory.used.entry(owner.device).or_default() += allocation.size;
            self.state.devices_in_use.insert(owner.device);
        }
        self.state.memory.owned.insert(allocation.start.0, owner);
    }

    pub fn allocate_to(&mut self, out: Out<u64>, size: u64, kind: Kind, flags: u32) -> Result {
        let may_be_empty = !self.is_separate_driver() || kind == Kind::Pinned;
        ensure(!out.is_null() && (size > 0 || may_be_empty), Code::InvalidValue)?;
        if size == 0 {
            return self.put(out, 0);
        }
        self.forbid_unsafe_call()?;
        let at =
            self.allocate_for(Owner { device: self.ordinal(), flags, ..Owner::default() }, size, kind)?;
        self.put(out, at)
    }

    fn register(&mut self, at: u64, size: u64, flags: u32) -> Result {
        ensure(size > 0, Code::InvalidValue)?;
        let (device, host) = self.device()?;
        device.check(host, &linear(true, at, size))?;
        let allocation = Allocation { start: DeviceAddr(at), size, kind: Kind::Pinned };
        device.adopt(host, allocation).map_err(|_| Code::HostMemoryAlreadyRegistered)?;
        self.state.memory.owned.insert(at, Owner { device: self.ordinal(), flags, ..Owner::default() });
        Ok(())
    }

    /// Frees memory as `cudaFree` does. Fails with `otherwise` unless an allocation of the right kind starts at `at`.
    pub fn free(&mut self, at: u64, is_right_kind: fn(&Allocation) -> bool, otherwise: Code) -> Result {
        if at == 0 {
            return Ok(());
        }
        ensure(self.allocation_at(at).is_some_and(|it| is_right_kind(&it)), otherwise)?;
        let owner = self.state.memory.owned.get(&at).cloned().ok_or(otherwise)?;
        self.forbid_unsafe_call()?;
        match owner.origin {
            Origin::Pool { allocated, .. } if !self.state.dialect.waits_to_free_pooled => {
                self.free_unordered(at, owner.device, allocated)
            }
            Origin::Mapped { .. } | Origin::Opened { .. } => Err(otherwise.into()),
            Origin::Graph { .. } => {
                self.wait(self.state.streams.outstanding(owner.device))?;
                self.free_of_graph(at)
            }
            Origin::Plain | Origin::Pool { .. } => self.release_when_idle(at, owner.device),
        }
    }

    pub fn release_when_idle(&mut self, at: u64, ordinal: usize) -> Result {
        self.wait(self.state.streams.outstanding(ordinal))?;
        self.release(at)
    }

    /// Frees an allocation now, without waiting for any work.
    pub fn release(&mut self, at: u64) -> Result {
        self.disown(at);
        let (device, host) = self.device()?;
        device.free(host, DeviceAddr(at)).map_err(Stop::from)
    }

    /// Forgets the owner of an allocation that is about to be freed, and stops counting its bytes.
    pub fn disown(&mut self, at: u64) {
        let Some(owner) = self.state.memory.owned.remove(&at) else { return };
        self.state.memory.dormant.remove(&at);
        self.state.memory.limited.remove(&at);
        let Some(allocation) = self.allocation_at(at) else { return };
        self.tensors().forget(at..at + allocation.size);
        if !allocation.is_mirrored() {
            *self.state.memory.used.entry(owner.device).or_default() -= allocation.size;
        }
        if let Origin::Pool { pool, .. } = owner.origin {
            self.state.pools.give_back(pool, allocation.size);
        }
    }

    pub fn free_all(&mut self, ordinal: usize) -> Result {
        let owned =
            self.state.memory.owned.iter().filter(|(_, owner)| {
                owner.device == ordinal && !matches!(owner.origin, Origin::Mapped { .. })
            });
        let starts: Vec<_> = owned.map(|(&at, _)| at).collect();
        starts.into_iter().try_for_each(|at| self.release(at))
    }
}
