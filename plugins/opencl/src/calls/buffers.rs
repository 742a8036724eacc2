//! Memory objects: creating, mapping and releasing them.
//!
//! A buffer is an allocation of device memory. Mapping it copies its bytes to a *view* that the program can touch,
//! and unmapping copies them back.

use rewarp_api::{Allocation, AllocationKind};
use rewarp_device::{Job, linear};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Region;

use super::Query;
use super::platform::callback;
use super::queues::{Events, NO_QUEUE};
use crate::constants::*;
use crate::program::Image;
use crate::state::{Cx, Result, ensure};

const DEVICE_ACCESS: u64 = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
const HOST_ACCESS: u64 = CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
const PLACEMENT: u64 = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;
/// The program's own memory serves as a buffer only if vector loads from it are aligned.
const SHARING_ALIGNMENT: u64 = 16;

#[derive(Clone, Default)]
pub struct Memory {
    pub start: u64,
    pub size: u64,
    pub flags: u64,
    /// The image, and its descriptor on the device.
    pub image: Option<(Image, u64)>,
    /// The address at which the program sees its first byte when it is mapped. That is the program's own memory with
    /// `CL_MEM_USE_HOST_PTR`, and otherwise 0 until the first map.
    pub view: u64,
    /// The buffer whose memory a sub-buffer or an image uses, or 0.
    pub parent: u64,
    /// The allocations to free with it.
    pub owned: Vec<u64>,
    pub maps: Vec<Map>,
}

/// A map that is open.
#[derive(Clone)]
pub struct Map {
    part: Region,
    writes_back: bool,
}

calls! { c;
    #[Allocation] Handle clCreateBuffer(context: u64, flags: u64, size: u64, pointer: u64) => c.create_buffer(context, flags, size, pointer);
    #[Allocation] Handle clCreateBufferWithProperties(context: u64, properties: u64, flags: u64, size: u64, pointer: u64) => {
        ensure(c.properties(properties)?.0.is_empty(), CL_INVALID_PROPERTY)?;
        c.create_buffer(context, flags, size, pointer)
    };
    Handle clCreateSubBuffer(parent: u64, flags: u64, kind: u32, region: u64) => c.create_sub_buffer(parent, flags, kind, region);
    Status clRetainMemObject(memory: u64) => c.state.memories.retain(memory);
    Status clReleaseMemObject(memory: u64) => c.release_memory(memory);
    Status clSetMemObjectDestructorCallback(memory: u64, function: u64, data: u64) =>
        c.state.memories.object(memory)?.destructors.push(callback(function, [memory, data, 0, 0])?);
    #[Query] Status clGetMemObjectInfo(memory: u64, query: Query) => {
        let parent = c.state.memories.get(memory)?.parent;
        let base = c.state.memories.get(parent).ok().map(|parent| parent.start);
        let object = c.state.memories.object(memory)?;
        let it = &object.value;
        let answer = info! { query.name;
            CL_MEM_TYPE => it.image.map_or(CL_MEM_OBJECT_BUFFER, |(image, _)| image.kind),
            CL_MEM_FLAGS => it.flags,
            CL_MEM_SIZE => it.size,
            CL_MEM_HOST_PTR => if it.flags & CL_MEM_USE_HOST_PTR == 0 { 0 } else { it.view },
            CL_MEM_MAP_COUNT => it.maps.len() as u32,
            CL_MEM_REFERENCE_COUNT => object.references,
            CL_MEM_CONTEXT => object.context,
            CL_MEM_ASSOCIATED_MEMOBJECT => parent,
            CL_MEM_OFFSET => base.map_or(0, |base| it.start - base),
            CL_MEM_USES_SVM_POINTER => u32::from(it.view == it.start && it.owned.is_empty() && parent == 0),
            CL_MEM_PROPERTIES => Vec::new(),
        };
        c.answer(&query, answer)
    };
    Handle clEnqueueMapBuffer(queue: u64, memory: u64, blocking: u32, flags: u64, offset: u64, len: u64, events: Events) => {
        let part = c.buffer_range(queue, memory, offset, len)?;
        let (job, pointer) = c.map(memory, part, flags)?;
        c.command(queue, CL_COMMAND_MAP_BUFFER, job, events, blocking, pointer)
    };
    Status clEnqueueUnmapMemObject(queue: u64, memory: u64, pointer: u64, events: Events) => {
        c.memory_for(queue, memory)?;
        let it = c.state.memories.get(memory)?;
        let place = it.maps.iter().rposition(|map| it.view_of(&map.part).start == pointer).ok_or(CL_INVALID_VALUE)?;
        let Map { part: to, writes_back } = it.maps.remove(place);
        let job = if writes_back && it.view != it.start { Job::Copy { from: it.view_of(&to), to } } else { Job::Marker };
        c.enqueue(queue, CL_COMMAND_UNMAP_MEM_OBJECT, job, events).map(drop)
    };
}

impl Memory {
    fn view_of(&self, part: &Region) -> Region {
        Region { on_host: true, start: self.view + (part.start - self.start), ..*part }
    }

    pub fn allows_host(&self, reads: bool, writes: bool) -> Result {
        let forbidding = CL_MEM_HOST_NO_ACCESS
            | if reads { CL_MEM_HOST_WRITE_ONLY } else { 0 }
            | if writes { CL_MEM_HOST_READ_ONLY } else { 0 };
        ensure(self.flags & forbidding == 0, CL_INVALID_OPERATION)
    }
}

fn check_flags(flags: u64) -> Result {
    let uses_alone = flags & CL_MEM_USE_HOST_PTR == 0 || flags & PLACEMENT == CL_MEM_USE_HOST_PTR;
    let single = [DEVICE_ACCESS, HOST_ACCESS].iter().all(|group| (flags & group).count_ones() <= 1);
    ensure(uses_alone && single && flags & !(DEVICE_ACCESS | HOST_ACCESS | PLACEMENT) == 0, CL_INVALID_VALUE)
}

impl Cx<'_, '_> {
    /// A memory object of the queue's context.
    pub fn memory_for(&mut self, queue: u64, memory: u64) -> Result<&mut Memory> {
        let context = self.state.queues.object(queue)?.context;
        let memory = self.state.memories.object(memory)?;
        ensure(memory.context == context, CL_INVALID_CONTEXT)?;
        Ok(&mut memory.value)
    }

    /// Drops a reference, and frees the object if that was the last. A sub-buffer that goes drops a reference to its
    /// parent.
    fn release_memory(&mut self, mut handle: u64) -> Result<u64> {
        let mut frees = Vec::new();
        let mut destructors = Vec::new();
        while self.state.memories.release(handle)? {
            let Some(gone) = self.state.memories.all.remove(&handle) else { break };
            frees.extend(gone.value.owned.into_iter().map(|start| Job::Free(DeviceAddr(start))));
            destructors = [gone.destructors, destructors].concat();
            handle = gone.value.parent;
            if handle == 0 {
                break;
            }
        }
        self.destroy(frees, destructors)
    }

    pub fn allocate(&mut self, size: u64, kind: AllocationKind) -> Result<u64> {
        Ok(self.state.device.allocate(self.call.host, size, kind)?.0)
    }

    /// Memory with no contents yet, unless it is the program's own.
    pub fn new_memory(&mut self, context: u64, mut flags: u64, size: u64, pointer: u64) -> Result<Memory> {
        self.state.contexts.get(context)?;
        ensure(size > 0, CL_INVALID_BUFFER_SIZE)?;
        check_flags(flags)?;
        ensure(
            (pointer != 0) == (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0),
            CL_INVALID_HOST_PTR,
        )?;
        ensure(size <= self.state.description.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE), CL_INVALID_BUFFER_SIZE)?;
        if flags == 0 {
            flags = CL_MEM_READ_WRITE;
        }
        let view = if flags & CL_MEM_USE_HOST_PTR == 0 { 0 } else { pointer };
        let memory = Memory { start: view, size, flags, view, ..Memory::default() };
        if view != 0 {
            self.state
                .device
                .check(self.call.host, &linear(true, view, size))
                .map_err(|_| CL_INVALID_HOST_PTR)?;
            if self.is_svm(view, size) {
                return Ok(memory);
            }
            let shared = Allocation { start: DeviceAddr(view), size, kind: AllocationKind::Pinned };
            if view.is_multiple_of(SHARING_ALIGNMENT)
                && self.state.device.adopt(self.call.host, shared).is_ok()
            {
                return Ok(Memory { owned: vec![view], ..memory });
            }
        }
        let start = self.allocate(size, AllocationKind::Global)?;
        Ok(Memory { start, owned: vec![start], ..memory })
    }

    /// Gives new memory its first contents, outside any queue.
    pub fn initialize(&mut self, memory: &Memory, from: Region) -> Result {
        if from.start == 0 || from.start == memory.start {
            return Ok(());
        }
        let bytes = self.state.device.gather(self.call.host, &from).map_err(|_| CL_INVALID_HOST_PTR)?;
        let to = Region {
            on_host: false,
            start: memory.start,
            row_pitch: from.width,
            slice_pitch: from.width * from.rows,
            ..from
        };
        let copy = self.state.device.submit(
            self.call.host,
            NO_QUEUE,
            Vec::new(),
            Job::Upload { from, to, bytes },
        )?;
        Ok(self.state.device.await_all(self.call.host, &[copy]).map(drop)?)
    }

    fn create_buffer(&mut self, context: u64, flags: u64, size: u64, pointer: u64) -> Result<u64> {
        let memory = self.new_memory(context, flags, size, pointer)?;
        self.initialize(&memory, linear(true, pointer, size))?;
        Ok(self.state.memories.add(context, memory))
    }

    fn create_sub_buffer(&mut self, parent: u64, flags: u64, kind: u32, region: u64) -> Result<u64> {
        let (context, whole) =
            self.state.memories.object(parent).map(|object| (object.context, object.value.clone()))?;
        ensure(whole.parent == 0 && whole.image.is_none(), CL_INVALID_MEM_OBJECT)?;
        ensure(kind == CL_BUFFER_CREATE_TYPE_REGION && flags & PLACEMENT == 0, CL_INVALID_VALUE)?;
        let [offset, size]: [u64; 2] = self.call.get(region)?;
        ensure(size > 0, CL_INVALID_BUFFER_SIZE)?;
        ensure(offset.checked_add(size).is_some_and(|end| end <= whole.size), CL_INVALID_VALUE)?;
        let limits = whole.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
        ensure(limits == 0 || flags & DEVICE_ACCESS & !limits == 0, CL_INVALID_VALUE)?;
        ensure(
            offset.is_multiple_of(self.state.description.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8),
            CL_MISALIGNED_SUB_BUFFER_OFFSET,
        )?;
        let inherited =
            [DEVICE_ACCESS, HOST_ACCESS, PLACEMENT].into_iter().filter(|group| flags & group == 0);
        let flags = inherited.fold(flags, |flags, group| flags | whole.flags & group);
        let view = if whole.flags & CL_MEM_USE_HOST_PTR == 0 { 0 } else { whole.view + offset };
        self.state.memories.retain(parent)?;
        Ok(self.state.memories.add(
            context,
            Memory { start: whole.start + offset, size, flags, view, parent, ..Memory::default() },
        ))
    }

    /// Opens a map of a part of an object. Returns the job that fills it, and its address.
    pub fn map(&mut self, memory: u64, from: Region, flags: u64) -> Result<(Job, u64)> {
        let written = flags != CL_MAP_READ;
        let discarded = flags & CL_MAP_WRITE_INVALIDATE_REGION != 0;
        ensure(!discarded || flags == CL_MAP_WRITE_INVALIDATE_REGION, CL_INVALID_VALUE)?;
        let &mut Memory { size, view, .. } = self.state.memories.get(memory)?;
        self.state.memories.get(memory)?.allows_host(flags & CL_MAP_READ != 0, written)?;
        let staging = if view == 0 { Some(self.allocate(size, AllocationKind::Pinned)?) } else { None };
        let it = self.state.memories.get(memory)?;
        it.view = staging.unwrap_or(view);
        it.owned.extend(staging);
        it.maps.push(Map { part: from, writes_back: written });
        let to = it.view_of(&from);
        Ok((if discarded || it.view == it.start { Job::Marker } else { Job::Copy { from, to } }, to.start))
    }
}
