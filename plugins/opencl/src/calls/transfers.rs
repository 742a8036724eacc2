//! The calls that read, write, copy and fill buffers.
//!
//! Each checks its range or its box against the buffer, and becomes one job for the device.

use rewarp_device::{Job, linear};
use rewarp_schema::device::Region;

use super::queues::Events;
use crate::constants::*;
use crate::state::{Cx, Result, ensure};

calls! { c;
    Status clEnqueueReadBuffer(queue: u64, memory: u64, blocking: u32, offset: u64, len: u64, pointer: u64, events: Events) => {
        let from = c.buffer_range(queue, memory, offset, len)?;
        let job = c.read_job(memory, from, linear(true, pointer, len))?;
        c.command(queue, CL_COMMAND_READ_BUFFER, job, events, blocking, 0)
    };
    Status clEnqueueWriteBuffer(queue: u64, memory: u64, blocking: u32, offset: u64, len: u64, pointer: u64, events: Events) => {
        let to = c.buffer_range(queue, memory, offset, len)?;
        let job = c.write_job(memory, linear(true, pointer, len), to)?;
        c.command(queue, CL_COMMAND_WRITE_BUFFER, job, events, blocking, 0)
    };
    Status clEnqueueCopyBuffer(queue: u64, source: u64, target: u64, from: u64, to: u64, len: u64, events: Events) => {
        let from = c.buffer_range(queue, source, from, len)?;
        let to = c.buffer_range(queue, target, to, len)?;
        c.command(queue, CL_COMMAND_COPY_BUFFER, copy_job(from, to)?, events, 0, 0)
    };
    Status clEnqueueFillBuffer(queue: u64, memory: u64, pattern: u64, pattern_len: u64, offset: u64, len: u64, events: Events) => {
        let to = c.buffer_range(queue, memory, offset, len)?;
        c.command(queue, CL_COMMAND_FILL_BUFFER, c.fill_job(to, offset, pattern, pattern_len)?, events, 0, 0)
    };
    Status clEnqueueReadBufferRect(
        queue: u64, memory: u64, blocking: u32, origin: u64, host_origin: u64, size: u64, pitches: [u64; 4], pointer: u64, events: Events
    ) => {
        let from = c.buffer_box(queue, memory, origin, size, [pitches[0], pitches[1]])?;
        let job = c.read_job(memory, from, cuboid(true, pointer, c.call.get(host_origin)?, c.call.get(size)?, [pitches[2], pitches[3]])?)?;
        c.command(queue, CL_COMMAND_READ_BUFFER_RECT, job, events, blocking, 0)
    };
    Status clEnqueueWriteBufferRect(
        queue: u64, memory: u64, blocking: u32, origin: u64, host_origin: u64, size: u64, pitches: [u64; 4], pointer: u64, events: Events
    ) => {
        let to = c.buffer_box(queue, memory, origin, size, [pitches[0], pitches[1]])?;
        let job = c.write_job(memory, cuboid(true, pointer, c.call.get(host_origin)?, c.call.get(size)?, [pitches[2], pitches[3]])?, to)?;
        c.command(queue, CL_COMMAND_WRITE_BUFFER_RECT, job, events, blocking, 0)
    };
    Status clEnqueueCopyBufferRect(queue: u64, source: u64, target: u64, from: u64, to: u64, size: u64, pitches: [u64; 4], events: Events) => {
        let from = c.buffer_box(queue, source, from, size, [pitches[0], pitches[1]])?;
        let to = c.buffer_box(queue, target, to, size, [pitches[2], pitches[3]])?;
        c.command(queue, CL_COMMAND_COPY_BUFFER_RECT, copy_job(from, to)?, events, 0, 0)
    };
}

/// A box of `size` bytes, rows and slices. A pitch of 0 leaves no gaps.
pub fn cuboid(
    on_host: bool,
    base: u64,
    origin: [u64; 3],
    size: [u64; 3],
    pitches: [u64; 2],
) -> Result<Region> {
    let [width, rows, slices] = size;
    let row_pitch = if pitches[0] == 0 { width } else { pitches[0] };
    let slice_pitch = if pitches[1] == 0 { row_pitch.saturating_mul(rows) } else { pitches[1] };
    let fits = width <= row_pitch && (slices == 1 || row_pitch.saturating_mul(rows) <= slice_pitch);
    ensure(base != 0 && !size.contains(&0) && fits, CL_INVALID_VALUE)?;
    let offsets = [origin[0], origin[1].saturating_mul(row_pitch), origin[2].saturating_mul(slice_pitch)];
    Ok(Region {
        on_host,
        start: offsets.into_iter().fold(base, u64::saturating_add),
        width,
        rows,
        row_pitch,
        slices,
        slice_pitch,
    })
}

pub fn copy_job(from: Region, to: Region) -> Result<Job> {
    let mut rows = (0..from.slices)
        .flat_map(|z| (0..from.rows).map(move |y| from.start + z * from.slice_pitch + y * from.row_pitch));
    let near = from.span().is_some_and(|span| to.overlaps(&span));
    ensure(!near || !rows.any(|start| to.overlaps(&(start..start + from.width))), CL_MEM_COPY_OVERLAP)?;
    Ok(Job::Copy { from, to })
}

impl Cx<'_, '_> {
    fn inside_buffer(
        &mut self,
        queue: u64,
        memory: u64,
        region: impl FnOnce(u64) -> Result<Region>,
    ) -> Result<Region> {
        let memory = self.memory_for(queue, memory)?;
        ensure(memory.image.is_none(), CL_INVALID_MEM_OBJECT)?;
        let region = region(memory.start)?;
        ensure(region.span().is_some_and(|span| span.end <= memory.start + memory.size), CL_INVALID_VALUE)?;
        Ok(region)
    }

    pub fn buffer_range(&mut self, queue: u64, memory: u64, offset: u64, len: u64) -> Result<Region> {
        self.inside_buffer(queue, memory, |start| Ok(linear(false, start.saturating_add(offset), len)))
    }

    fn buffer_box(
        &mut self,
        queue: u64,
        memory: u64,
        origin: u64,
        size: u64,
        pitches: [u64; 2],
    ) -> Result<Region> {
        let origin = self.call.get(origin);
        let size = self.call.get(size);
        self.inside_buffer(queue, memory, |start| cuboid(false, start, origin?, size?, pitches))
    }

    pub fn read_job(&mut self, memory: u64, from: Region, to: Region) -> Result<Job> {
        self.state.device.check(self.call.host, &to)?;
        self.state.memories.get(memory)?.allows_host(true, false)?;
        Ok(Job::Copy { from, to })
    }

    pub fn write_job(&mut self, memory: u64, from: Region, to: Region) -> Result<Job> {
        self.state.device.check(self.call.host, &from)?;
        self.state.memories.get(memory)?.allows_host(false, true)?;
        Ok(Job::Copy { from, to })
    }

    pub fn fill_job(&self, to: Region, offset: u64, pattern: u64, len: u64) -> Result<Job> {
        ensure(
            len.is_power_of_two() && len <= 128 && (offset | to.width).is_multiple_of(len),
            CL_INVALID_VALUE,
        )?;
        Ok(Job::Fill { to, pattern: self.call.bytes(pattern, len)? })
    }
}
