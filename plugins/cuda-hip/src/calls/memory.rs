//! Allocations of every kind, and questions about pointers.

use std::collections::{BTreeMap, BTreeSet};

use rewarp_api::plugin::{MIRRORED_WINDOW, Out};
use rewarp_api::{Allocation, AllocationKind as Kind};
use rewarp_device::{Job, linear};
use rewarp_schema::DeviceAddr;

use super::graphs::Action;
use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, Stop, ensure, unsupported};

const PITCH_ALIGNMENT: u64 = 512;
/// The default pool of device 0. Those of the others follow.
const DEFAULT_POOLS: u64 = 0x1ffc_0000_0000;

#[derive(Default)]
pub struct Memory {
    /// What the program may free, by address: the device that it was made on, and its flags.
    owned: BTreeMap<u64, (usize, u32)>,
    /// What graphs have allocated. It lasts until the device is reset, since any launch brings it back.
    of_graphs: BTreeSet<u64>,
    /// What is allocated from each pool.
    pooled: BTreeMap<u64, u64>,
}

calls! { c;
    Context cudaMalloc | cuMemAlloc(out: Out<u64>, size: u64) => c.allocate_to(out, size, Kind::Global, 0);
    Context cudaMallocManaged | cuMemAllocManaged(out: Out<u64>, size: u64, flags: u32) => {
        ensure(matches!(flags, 1 | 2), Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Managed, flags)
    };
    Context cudaMallocHost | cuMemAllocHost(out: Out<u64>, size: u64) => c.allocate_to(out, size, Kind::Pinned, 0);
    Context cudaHostAlloc | cuMemHostAlloc(out: Out<u64>, size: u64, flags: u32) => {
        ensure(flags < 8, Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Pinned, flags)
    };
    Context cudaMallocPitch | cuMemAllocPitch(out: Out<u64>, pitch_out: Out<u64>, width: u64, height: u64) => {
        let (pitch, size) = pitched(width, height)?;
        c.put(pitch_out, pitch)?;
        c.allocate_to(out, size, Kind::Global, 0)
    };
    Context cudaMalloc3D(out: u64, [width, height, depth]: [u64; 3]) => {
        let (pitch, size) = pitched(width, height.saturating_mul(depth))?;
        c.put(Out::at(out), [0, pitch, width, height])?;
        c.allocate_to(Out::at(out), size, Kind::Global, 0)
    };
    Context cudaFree | cuMemFree(at: u64) => c.free(at, |it| matches!(it.kind, Kind::Global | Kind::Managed), Code::InvalidValue);
    Context cudaFreeHost | cuMemFreeHost(at: u64) =>
        c.free(at, |it| it.kind == Kind::Pinned && !is_registered(it), Code::InvalidValue);
    Context cudaHostRegister | cuMemHostRegister(at: u64, size: u64, flags: u32) => {
        ensure(size > 0, Code::InvalidValue)?;
        let (device, host) = c.device()?;
        device.check(host, &linear(true, at, size))?;
        let allocation = Allocation { start: DeviceAddr(at), size, kind: Kind::Pinned };
        device.adopt(host, allocation).map_err(|_| Code::HostMemoryAlreadyRegistered)?;
        c.own(at, flags)
    };
    Context cudaHostUnregister | cuMemHostUnregister(at: u64) => {
        ensure(at != 0, Code::InvalidValue)?;
        c.free(at, is_registered, Code::HostMemoryNotRegistered)
    };
    #[Query] Context cudaHostGetDevicePointer | cuMemHostGetDevicePointer(out: Out<u64>, at: u64) =>
        c.allocation_at(at).filter(Allocation::is_mirrored).map_or(Err(Code::InvalidValue.into()), |_| c.put(out, at));
    #[Query] Context cudaHostGetFlags | cuMemHostGetFlags(out: Out<u32>, at: u64) => {
        let pinned = c.allocation_at(at).filter(|it| it.kind == Kind::Pinned).ok_or(Code::InvalidValue)?;
        c.put(out, c.owner(pinned).1)
    };
    #[Query] Context cudaMemGetInfo | cuMemGetInfo(free_out: Out<u64>, total_out: Out<u64>) => {
        let (free, total) = (c.device()?.0.free_bytes(), c.state.machines[0].free_bytes);
        c.put_optional(free_out, free).and(c.put_optional(total_out, total))
    };
    #[Query] Context cuMemGetAddressRange(start: Out<u64>, size: Out<u64>, at: u64) => {
        let allocation = c.allocation_at(at).ok_or(Code::SymbolNotFound)?;
        c.put_optional(start, allocation.start.0).and(c.put_optional(size, allocation.size))
    };
    #[Query] Device cudaPointerGetAttributes(out: Out<[u64; 3]>, at: u64) => {
        const NO_DEVICE: i32 = -2;
        let (kind, device, on_device, on_host) = match c.allocation_at(at) {
            None => (0, NO_DEVICE, 0, at),
            Some(it) if it.is_mirrored() => (if it.kind == Kind::Pinned { 1 } else { 3 }, c.owner(it).0 as i32, at, at),
            Some(it) => (2, c.owner(it).0 as i32, at, 0),
        };
        c.put(out, [u64::from(device as u32) << 32 | kind, on_device, on_host])
    };
    #[Query] Device cuPointerGetAttribute(out: u64, attribute: u32, at: u64) => {
        ensure(c.allocation_at(at).is_some(), Code::InvalidValue)?;
        c.pointer_attribute(out, attribute, at)
    };
    #[Query] Device cuPointerGetAttributes(count: u32, attributes: u64, outs: u64, at: u64) => {
        let pairs = c.call.array(outs, count.into())?.into_iter().zip(c.call.array(attributes, count.into())?);
        pairs.into_iter().try_for_each(|(out, attribute)| c.pointer_attribute(out, attribute, at))
    };
    Device cuPointerSetAttribute(_: u64, _: u32, at: u64) => ensure(c.allocation_at(at).is_some(), Code::InvalidValue);

    // Memory is wherever it is needed, so hints about its place only have their range checked.
    Context cudaMemAdvise | cuMemAdvise | cudaMemPrefetchAsync | cuMemPrefetchAsync(at: u64, len: u64) => {
        let managed = c.allocation_at(at).filter(|it| it.kind == Kind::Managed);
        ensure(managed.is_some_and(|it| it.holds(DeviceAddr(at), len)), Code::InvalidValue)
    };
    Context cudaStreamAttachMemAsync | cuStreamAttachMemAsync(stream: u64, at: u64) =>
        c.stream(stream).and(ensure(c.allocation_at(at).is_some_and(|it| it.is_mirrored()), Code::InvalidValue));

    Context cudaMallocAsync | cuMemAllocAsync(out: Out<u64>, size: u64, stream: u64) =>
        c.allocate_in_order(out, size, c.current_pool(c.ordinal()), stream);
    Context cudaMallocFromPoolAsync | cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: u64, stream: u64) =>
        c.allocate_in_order(out, size, pool, stream);
    Context cudaFreeAsync | cuMemFreeAsync(at: u64, stream: u64) => c.free_in_order(at, stream);
    #[Query] Device cudaDeviceGetDefaultMemPool | cuDeviceGetDefaultMemPool(out: Out<u64>, device: i32) =>
        c.put(out, default_pool(c.valid_ordinal(device)?));
    #[Query] Device cudaDeviceGetMemPool | cuDeviceGetMemPool(out: Out<u64>, device: i32) => c.put(out, c.current_pool(c.valid_ordinal(device)?));
    #[Query] Device cudaMemGetDefaultMemPool | cuMemGetDefaultMemPool(out: Out<u64>, location: u64) =>
        c.put(out, default_pool(c.device_at(location)?));
    #[Query] Device cudaMemGetMemPool | cuMemGetMemPool(out: Out<u64>, location: u64) => c.put(out, c.current_pool(c.device_at(location)?));
    #[Query] Device cudaMemPoolGetAccess | cuMemPoolGetAccess(out: Out<u32>, _: u64, location: u64) => {
        const READ_AND_WRITE: u32 = 3;
        c.device_at(location).and_then(|_| c.put(out, READ_AND_WRITE))
    };
    #[Query] Device cudaDeviceGetGraphMemAttribute | cuDeviceGetGraphMemAttribute(device: i32, _: u32, out: Out<u64>) => {
        let (ordinal, sizes) = (c.valid_ordinal(device)?, c.state.memory.of_graphs.iter().filter_map(|&at| c.allocation_at(at)));
        c.put(out, sizes.filter(|&it| c.owner(it).0 == ordinal).map(|it| it.size).sum())
    };
    Device cudaDeviceGraphMemTrim | cuDeviceGraphMemTrim | cudaDeviceSetGraphMemAttribute
        | cuDeviceSetGraphMemAttribute(device: i32) => c.machine(device).map(drop);
    Device cudaDeviceSetMemPool | cuDeviceSetMemPool(device: i32, pool: u64) =>
        c.set("pool", c.valid_ordinal(device)? as u64, 0, pool);
    Device cudaMemPoolCreate | cuMemPoolCreate(out: Out<u64>) => {
        let pool = c.state.handle();
        c.put(out, pool)
    };
    // A pool keeps no memory back, and every device can reach all of it.
    Device cudaMemPoolDestroy | cuMemPoolDestroy | cudaMemPoolTrimTo | cuMemPoolTrimTo | cudaMemPoolSetAccess
        | cuMemPoolSetAccess(pool: u64) => ensure(pool != 0, Code::InvalidValue);
    Device cudaMemPoolSetAttribute | cuMemPoolSetAttribute(pool: u64, attribute: u32, value: u64) => {
        let value = if attribute < RELEASE_THRESHOLD { c.call.get::<u32>(value)?.into() } else { c.call.get(value)? };
        c.set("pool attribute", pool, attribute, value)
    };
    #[Query] Device cudaMemPoolGetAttribute | cuMemPoolGetAttribute(pool: u64, attribute: u32, out: u64) =>
        match (attribute, c.setting("pool attribute", pool, attribute)) {
            (..RELEASE_THRESHOLD, value) => c.put(Out::at(out), value.unwrap_or(1) as u32),
            (RELEASE_THRESHOLD, value) => c.put(Out::at(out), value.unwrap_or(0)),
            (RESERVED | USED, _) => c.put(Out::at(out), c.pool_usage(pool)),
            (MOST_RESERVED | MOST_USED, most) => c.put(Out::at(out), most.unwrap_or(0).max(c.pool_usage(pool))),
            _ => Err(Code::InvalidValue.into()),
        };
}

/// The pool attributes before this one are `int`s.
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const MOST_RESERVED: u32 = 6;
const USED: u32 = 7;
const MOST_USED: u32 = 8;

fn default_pool(ordinal: usize) -> u64 {
    DEFAULT_POOLS + 16 * ordinal as u64
}

pub fn is_registered(allocation: &Allocation) -> bool {
    allocation.kind == Kind::Pinned && !MIRRORED_WINDOW.contains(&allocation.start.0)
}

/// The pitch and the size.
fn pitched(width: u64, rows: u64) -> Result<(u64, u64)> {
    let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Code::MemoryAllocation)?;
    Ok((pitch, pitch.saturating_mul(rows)))
}

impl Cx<'_, '_> {
    pub fn allocation_at(&self, at: u64) -> Option<Allocation> {
        self.state.device.as_ref()?.memory().allocation_at(DeviceAddr(at))
    }

    pub fn owner(&self, allocation: Allocation) -> (usize, u32) {
        self.state.memory.owned.get(&allocation.start.0).copied().unwrap_or((self.ordinal(), 0))
    }

    fn own(&mut self, at: u64, flags: u32) {
        self.state.memory.owned.insert(at, (self.ordinal(), flags));
    }

    pub fn allocate(&mut self, size: u64, kind: Kind, flags: u32) -> Result<u64> {
        let (device, host) = self.device()?;
        let at = device.allocate(host, size, kind)?.0;
        self.own(at, flags);
        Ok(at)
    }

    pub fn allocate_to(&mut self, out: Out<u64>, size: u64, kind: Kind, flags: u32) -> Result {
        ensure(
            !out.is_null() && (size > 0 || !self.is_separate_driver() || kind == Kind::Pinned),
            Code::InvalidValue,
        )?;
        let at = if size == 0 { 0 } else { self.allocate(size, kind, flags)? };
        self.put(out, at)
    }

    pub fn allocate_for_graph(&mut self, out: Out<u64>, size: u64) -> Result<Action> {
        let at = self.allocate(size, Kind::Global, 0)?;
        self.state.memory.of_graphs.insert(at);
        self.put(out, at).map(|()| Action::Allocate { at, size })
    }

    fn current_pool(&self, ordinal: usize) -> u64 {
        self.setting("pool", ordinal as u64, 0).unwrap_or(default_pool(ordinal))
    }

    fn pool_usage(&self, pool: u64) -> u64 {
        self.setting("pool usage", pool, 0).unwrap_or(0)
    }

    /// From a `cudaMemLocation`.
    fn device_at(&self, location: u64) -> Result<usize> {
        match self.call.get::<[i32; 2]>(location)? {
            [1, device] => self.valid_ordinal(device),
            _ => unsupported("for a pool of host memory"),
        }
    }

    fn allocate_in_order(&mut self, out: Out<u64>, size: u64, pool: u64, stream: u64) -> Result {
        let stream = self.stream(stream)?;
        ensure(!out.is_null(), Code::InvalidValue)?;
        if size == 0 {
            return self.put(out, 0);
        }
        if self.is_capturing(stream) {
            return self.allocate_for_graph(out, size).and_then(|node| self.capture(stream, node));
        }
        let (at, usage) = (self.allocate(size, Kind::Global, 0)?, self.pool_usage(pool) + size);
        self.state.memory.pooled.insert(at, pool);
        self.set("pool usage", pool, 0, usage);
        for attribute in [MOST_RESERVED, MOST_USED] {
            let most = self.setting("pool attribute", pool, attribute).unwrap_or(0);
            self.set("pool attribute", pool, attribute, most.max(usage));
        }
        self.put(out, at)
    }

    fn disown(&mut self, at: u64) {
        let memory = &mut self.state.memory;
        memory.owned.remove(&at);
        memory.of_graphs.remove(&at);
        if let Some((pool, allocation)) = memory.pooled.remove(&at).zip(self.allocation_at(at)) {
            self.set("pool usage", pool, 0, self.pool_usage(pool) - allocation.size);
        }
    }

    fn free_in_order(&mut self, at: u64, stream: u64) -> Result {
        let stream = self.stream(stream)?;
        if at == 0 {
            return Ok(());
        }
        let global = self.allocation_at(at).is_some_and(|it| it.kind == Kind::Global);
        ensure(global && self.state.memory.owned.contains_key(&at), Code::InvalidValue)?;
        if self.is_capturing(stream) {
            return self.capture(stream, Action::Free(at));
        }
        if self.state.memory.of_graphs.contains(&at) {
            return Ok(());
        }
        self.disown(at);
        self.enqueue(stream, Job::Free(DeviceAddr(at))).map(drop)
    }

    /// Waits for the device first, as the vendor's runtime does.
    pub fn free(&mut self, at: u64, is_right_kind: fn(&Allocation) -> bool, otherwise: Code) -> Result {
        if at == 0 {
            return Ok(());
        }
        ensure(self.allocation_at(at).is_some_and(|it| is_right_kind(&it)), otherwise)?;
        let &(ordinal, _) = self.state.memory.owned.get(&at).ok_or(otherwise)?;
        self.wait(self.state.streams.outstanding(ordinal))?;
        if self.state.memory.of_graphs.contains(&at) { Ok(()) } else { self.release(at) }
    }

    pub fn release(&mut self, at: u64) -> Result {
        self.disown(at);
        let (device, host) = self.device()?;
        device.free(host, DeviceAddr(at)).map_err(Stop::from)
    }

    pub fn free_all(&mut self, ordinal: usize) -> Result {
        let owned = self.state.memory.owned.iter().filter(|(_, (owner, _))| *owner == ordinal);
        owned.map(|(&at, _)| at).collect::<Vec<_>>().into_iter().try_for_each(|at| self.release(at))
    }

    /// A pointer that CUDA does not know has zeros for attributes.
    fn pointer_attribute(&mut self, out: u64, attribute: u32, at: u64) -> Result {
        let allocation = self.allocation_at(at);
        let it = allocation.unwrap_or(Allocation { start: DeviceAddr(0), size: 0, kind: Kind::Global });
        let ordinal = self.owner(it).0;
        let (value, bytes) = match attribute {
            1 => (primary_context(ordinal), 8),
            2 => (if it.kind == Kind::Pinned { 1 } else { 2 }, 4),
            3 => (at, 8),
            4 => (if it.is_mirrored() { at } else { 0 }, 8),
            6 | 13 => (1, 4),
            7 | 11 => (it.start.0, 8),
            8 => ((it.kind == Kind::Managed).into(), 4),
            9 => (ordinal as u64, 4),
            10 | 15 => (0, 4),
            12 => (it.size, 8),
            14 | 17 => (0, 8),
            _ => return unsupported(&format!("with attribute {attribute}")),
        };
        Ok(self.call.write(out, &allocation.map_or(0, |_| value).to_le_bytes()[..bytes])?)
    }
}
