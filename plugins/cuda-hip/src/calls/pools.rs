//! Memory that is allocated and freed in stream order, from pools or by graphs.
//!
//! A pool here only keeps accounts. It holds no freed memory for reuse, so what it has reserved equals what is used.

use std::collections::{BTreeSet, HashMap};

use rewarp_api::AllocationKind as Kind;
use rewarp_api::plugin::Out;
use rewarp_device::Job;
use rewarp_schema::{DeviceAddr, OperationId};

use super::graph::Action;
use super::memory::{Origin, Owner};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::memory::{
    MemAccessDesc, MemLocation, MemPoolProps, NO_ACCESS, ON_DEVICE, PINNED, READ_AND_WRITE, READ_ONLY,
};

/// The default pool of device 0. Those of the others follow.
const DEFAULT_POOLS: u64 = 0x1ffc_0000_0000;

/// The values of `cudaMemPoolAttr`. Those before the first are `int`s that allow kinds of reuse.
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const MOST_RESERVED: u32 = 6;
const USED: u32 = 7;
const MOST_USED: u32 = 8;

#[derive(Default)]
pub struct Pools {
    all: HashMap<u64, Pool>,
    /// The devices whose current pool is not their default one.
    current: HashMap<usize, u64>,
}

#[derive(Default)]
struct Pool {
    device: usize,
    /// The other devices that may read and write its memory. Enabling peer access does not add to them.
    readers: BTreeSet<usize>,
    /// 0 for no limit.
    max_size: u64,
    used: u64,
    /// What the program has set, and the highest uses so far.
    attributes: HashMap<u32, u64>,
    /// It is kept, since its memory may outlive it.
    destroyed: bool,
}

fn default_pool(ordinal: usize) -> u64 {
    DEFAULT_POOLS + 16 * ordinal as u64
}

impl Pools {
    pub fn new(devices: usize) -> Self {
        let all = (0..devices).map(|device| (default_pool(device), Pool { device, ..Pool::default() }));
        Self { all: all.collect(), current: HashMap::new() }
    }

    fn get(&mut self, handle: u64) -> Result<&mut Pool> {
        Ok(self.all.get_mut(&handle).filter(|pool| !pool.destroyed).ok_or(Code::InvalidValue)?)
    }

    fn current(&self, ordinal: usize) -> u64 {
        self.current.get(&ordinal).copied().unwrap_or(default_pool(ordinal))
    }

    pub fn is_open_to(&self, pool: u64, ordinal: usize) -> bool {
        self.all.get(&pool).is_some_and(|pool| pool.device == ordinal || pool.readers.contains(&ordinal))
    }

    pub fn give_back(&mut self, pool: u64, bytes: u64) {
        if let Some(pool) = self.all.get_mut(&pool) {
            pool.used -= bytes;
        }
    }
}

impl Pool {
    fn take(&mut self, bytes: u64) {
        self.used += bytes;
        for attribute in [MOST_RESERVED, MOST_USED] {
            let most = self.attributes.entry(attribute).or_default();
            *most = self.used.max(*most);
        }
    }
}

calls! { c;
    #[Allocation] Context cudaMallocAsync | cuMemAllocAsync(out: Out<u64>, size: u64, stream: u64) => {
        let device = c.stream_device(stream)?;
        c.allocate_in_order(out, size, c.state.pools.current(device), stream)
    };
    #[Allocation] Context cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: u64, stream: u64) =>
        c.allocate_in_order(out, size, pool, stream);
    Context cudaFreeAsync | cuMemFreeAsync(at: u64, stream: u64) => c.free_in_order(at, stream);

    #[Query] Device cudaDeviceGetDefaultMemPool | cuDeviceGetDefaultMemPool(out: Out<u64>, device: i32) =>
        c.put(out, default_pool(c.valid_ordinal(device)?));
    #[Query] Device cudaDeviceGetMemPool | cuDeviceGetMemPool(out: Out<u64>, device: i32) =>
        c.put(out, c.state.pools.current(c.valid_ordinal(device)?));
    #[Query] Device cudaMemGetDefaultMemPool | cuMemGetDefaultMemPool(out: Out<u64>, location: u64) =>
        c.put(out, default_pool(c.device_at(c.call.get(location)?)?));
    #[Query] Device cudaMemGetMemPool | cuMemGetMemPool(out: Out<u64>, location: u64) =>
        c.put(out, c.state.pools.current(c.device_at(c.call.get(location)?)?));
    Device cudaDeviceSetMemPool | cuDeviceSetMemPool(device: i32, pool: u64) => {
        let ordinal = c.valid_ordinal(device)?;
        ensure(c.state.pools.get(pool)?.device == ordinal, Code::InvalidValue)?;
        c.state.pools.current.insert(ordinal, pool);
    };
    Device cudaMemPoolCreate | cuMemPoolCreate(out: Out<u64>, properties: u64) => c.create_pool(out, c.call.get(properties)?);
    Device cudaMemPoolDestroy | cuMemPoolDestroy(handle: u64) => {
        let pool = c.state.pools.get(handle)?;
        ensure(handle != default_pool(pool.device), Code::InvalidValue)?;
        pool.destroyed = true;
        c.state.pools.current.retain(|_, current| *current != handle)
    };
    Device cudaMemPoolTrimTo | cuMemPoolTrimTo(pool: u64) => c.state.pools.get(pool).map(drop);
    Device cudaMemPoolSetAccess | cuMemPoolSetAccess(pool: u64, list: u64, count: u64) => {
        let readers = c.state.pools.get(pool)?.readers.clone();
        c.state.pools.get(pool)?.readers = c.with_access(readers, list, count)?
    };
    #[Query] Device cudaMemPoolGetAccess | cuMemPoolGetAccess(out: Out<u32>, pool: u64, location: u64) => {
        c.state.pools.get(pool)?;
        let is_open = c.state.pools.is_open_to(pool, c.device_at(c.call.get(location)?)?);
        c.put(out, if is_open { READ_AND_WRITE } else { 0 })
    };
    Device cudaMemPoolSetAttribute | cuMemPoolSetAttribute(pool: u64, attribute: u32, value: u64) => {
        let value = if attribute < RELEASE_THRESHOLD { c.call.get::<u32>(value)?.into() } else { c.call.get(value)? };
        c.state.pools.get(pool)?.attributes.insert(attribute, value);
    };
    #[Query] Device cudaMemPoolGetAttribute | cuMemPoolGetAttribute(pool: u64, attribute: u32, out: u64) =>
        c.put_pool_attribute(pool, attribute, out);

    #[Query] Device cudaDeviceGetGraphMemAttribute | cuDeviceGetGraphMemAttribute(device: i32, _: u32, out: Out<u64>) =>
        c.put(out, c.graph_bytes(c.valid_ordinal(device)?));
    Device cudaDeviceGraphMemTrim | cuDeviceGraphMemTrim | cudaDeviceSetGraphMemAttribute
        | cuDeviceSetGraphMemAttribute(device: i32) => c.machine(device).map(drop);
}

impl Cx<'_, '_> {
    pub fn device_at(&self, location: MemLocation) -> Result<usize> {
        if location.kind != ON_DEVICE {
            return unsupported("for a pool of host memory");
        }
        self.valid_ordinal(location.id)
    }

    /// Applies a list of `cudaMemAccessDesc`.
    pub fn with_access(
        &self,
        mut readers: BTreeSet<usize>,
        list: u64,
        count: u64,
    ) -> Result<BTreeSet<usize>> {
        for access in self.call.array::<MemAccessDesc>(list, count)? {
            let device = self.device_at(access.location)?;
            match access.flags {
                NO_ACCESS => readers.remove(&device),
                READ_AND_WRITE => readers.insert(device),
                READ_ONLY => return unsupported("with read-only access"),
                _ => return Err(Code::InvalidValue.into()),
            };
        }
        Ok(readers)
    }

    fn create_pool(&mut self, out: Out<u64>, properties: MemPoolProps) -> Result {
        if properties.allocation_type > PINNED {
            return unsupported("for a pool of managed memory");
        }
        let device = self.device_at(properties.location)?;
        let handle = self.state.handle();
        self.state
            .pools
            .all
            .insert(handle, Pool { device, max_size: properties.max_size, ..Pool::default() });
        self.put(out, handle)
    }

    fn put_pool_attribute(&mut self, pool: u64, attribute: u32, out: u64) -> Result {
        let pool = self.state.pools.get(pool)?;
        let stored = pool.attributes.get(&attribute).copied();
        let value = match attribute {
            ..RELEASE_THRESHOLD => return self.put(Out::at(out), stored.unwrap_or(1) as u32),
            RELEASE_THRESHOLD => stored.unwrap_or(0),
            RESERVED | USED => pool.used,
            MOST_RESERVED | MOST_USED => stored.unwrap_or(0).max(pool.used),
            _ => return Err(Code::InvalidValue.into()),
        };
        self.put(Out::at(out), value)
    }

    fn graph_bytes(&self, ordinal: usize) -> u64 {
        let is_wanted =
            |owner: &Owner| owner.device == ordinal && matches!(owner.origin, Origin::Graph { .. });
        let owned = self.state.memory.owned.iter().filter(|(_, owner)| is_wanted(owner));
        owned.filter_map(|(&at, _)| self.allocation_at(at)).map(|allocation| allocation.size).sum()
    }

    /// Allocates a graph's memory when its node is made, which fixes the address. It stays *dormant*, out of any
    /// kernel's reach, until a launch of the graph comes to that node.
    pub fn allocate_for_graph(&mut self, size: u64, device: usize, readers: BTreeSet<usize>) -> Result<u64> {
        let owner = Owner { device, origin: Origin::Graph { readers }, ..Owner::default() };
        let at = self.allocate_for(owner, size, Kind::Global)?;
        self.state.memory.dormant.insert(at);
        Ok(at)
    }

    /// Frees a graph's memory by making it dormant again, so that it keeps its address. Fails if it is free already.
    pub fn free_of_graph(&mut self, at: u64) -> Result {
        ensure(self.state.memory.dormant.insert(at), Code::InvalidValue)
    }

    fn allocate_in_order(&mut self, out: Out<u64>, size: u64, handle: u64, stream: u64) -> Result {
        let stream = self.stream(stream)?;
        ensure(!out.is_null(), Code::InvalidValue)?;
        if size == 0 {
            return self.put(out, 0);
        }
        let pool = self.state.pools.get(handle)?;
        let device = pool.device;
        let readers = pool.readers.clone();
        ensure(
            pool.max_size == 0 || size <= pool.max_size.saturating_sub(pool.used),
            Code::MemoryAllocation,
        )?;
        if self.is_capturing(stream) {
            let at = self.allocate_for_graph(size, device, readers)?;
            self.capture(stream, Action::Allocate { at, size })?;
            return self.put(out, at);
        }
        self.forbid_implicit_capture(stream)?;
        let owner = Owner { device, ..Owner::default() };
        let at = self.allocate_for(owner.clone(), size, Kind::Global)?;
        let allocated = self.submit(stream, Job::Allocate(DeviceAddr(at)), Vec::new())?;
        self.state
            .memory
            .owned
            .insert(at, Owner { origin: Origin::Pool { pool: handle, allocated }, ..owner });
        self.state.pools.get(handle)?.take(size);
        self.put(out, at)
    }

    fn free_in_order(&mut self, at: u64, handle: u64) -> Result {
        let stream = self.stream(handle)?;
        if at == 0 {
            return Ok(());
        }
        ensure(self.allocation_at(at).is_some_and(|it| it.kind == Kind::Global), Code::InvalidValue)?;
        let owner = self.state.memory.owned.get(&at).ok_or(Code::InvalidValue)?;
        ensure(!matches!(owner.origin, Origin::Mapped { .. } | Origin::Opened { .. }), Code::InvalidValue)?;
        let is_of_graph = matches!(owner.origin, Origin::Graph { .. });
        if self.is_capturing(stream) {
            ensure(is_of_graph, Code::InvalidValue)?;
            return self.capture(stream, Action::Free(at));
        }
        if is_of_graph {
            self.free_of_graph(at)?;
            return self.mark(handle);
        }
        self.forbid_implicit_capture(stream)?;
        self.disown(at);
        self.submit(stream, Job::Free(DeviceAddr(at)), Vec::new()).map(drop)
    }

    /// `cudaFree` of a pool's memory does not wait for the work that uses it. So the free goes on an internal stream,
    /// ordered only after the operation that `allocated` the memory.
    pub fn free_unordered(&mut self, at: u64, ordinal: usize, allocated: OperationId) -> Result {
        self.disown(at);
        let stream = self.state.streams.internal(ordinal);
        let (device, host) = self.device()?;
        let free = device.submit(host, stream, vec![allocated], Job::Free(DeviceAddr(at)))?;
        Ok(device.demand(host, &[free])?)
    }
}
