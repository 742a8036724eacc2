//! Copies and fills. Pairs of regions are in the APIs' order: target, then source.

use rewarp_api::plugin::Fields;
use rewarp_device::{Job, linear};
use rewarp_schema::device::Region;

use crate::context::Cx;
use crate::dialect::Structure;
use crate::error::{Code, Result, ensure};

/// The values of `cudaMemcpyKind`.
const TO_DEVICE: u32 = 1;
const TO_HOST: u32 = 2;
const ON_DEVICE: u32 = 3;
pub const ANY: u32 = 4;
/// Only HIP has this one.
const ON_DEVICE_WITHOUT_KERNEL: u32 = 1024;

pub fn row(start: u64, len: u64) -> Region {
    linear(false, start, len)
}

pub fn plane(start: u64, row_pitch: u64, width: u64, rows: u64) -> Region {
    Region { rows, row_pitch, ..row(start, width) }
}

/// A box of `size` bytes, rows and slices, at `corner` of memory with this pitch and height.
fn cuboid(base: u64, [pitch, height]: [u64; 2], corner: [u64; 3], size: [u64; 3]) -> Region {
    let slice_pitch = pitch.saturating_mul(height);
    let offsets = [corner[0], corner[1].saturating_mul(pitch), corner[2].saturating_mul(slice_pitch)];
    let start = offsets.into_iter().fold(base, u64::saturating_add);
    Region { slices: size[2], slice_pitch, ..plane(start, pitch, size[0], size[1]) }
}

calls! { c;
    Context cudaMemcpy(to: u64, from: u64, len: u64, kind: u32) => c.copy_1d(to, from, len, kind, None);
    Context cudaMemcpyAsync(to: u64, from: u64, len: u64, kind: u32, stream: u64) => c.copy_1d(to, from, len, kind, Some(stream));
    Context cuMemcpy(to: u64, from: u64, len: u64) => c.copy_1d(to, from, len, ANY, None);
    Context cuMemcpyAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy_1d(to, from, len, ANY, Some(stream));
    Context cuMemcpyHtoD(to: u64, from: u64, len: u64) => c.copy_1d(to, from, len, TO_DEVICE, None);
    Context cuMemcpyHtoDAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy_1d(to, from, len, TO_DEVICE, Some(stream));
    Context cuMemcpyDtoH(to: u64, from: u64, len: u64) => c.copy_1d(to, from, len, TO_HOST, None);
    Context cuMemcpyDtoHAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy_1d(to, from, len, TO_HOST, Some(stream));
    Context cuMemcpyDtoD(to: u64, from: u64, len: u64) => c.copy_1d(to, from, len, ON_DEVICE, None);
    Context cuMemcpyDtoDAsync(to: u64, from: u64, len: u64, stream: u64) => c.copy_1d(to, from, len, ON_DEVICE, Some(stream));
    Context cudaMemcpyPeer | cuMemcpyPeer(to: u64, _: u64, from: u64, _: u64, len: u64) => c.copy_between_devices(to, from, len);
    Context cudaMemcpyPeerAsync | cuMemcpyPeerAsync(to: u64, _: u64, from: u64, _: u64, len: u64, stream: u64) =>
        c.copy_1d(to, from, len, ON_DEVICE, Some(stream));

    Context cudaMemcpyToSymbol(symbol: u64, from: u64, len: u64, offset: u64, kind: u32) =>
        c.copy_symbol([symbol, from], 0, [len, offset], kind, None);
    Context cudaMemcpyToSymbolAsync(symbol: u64, from: u64, len: u64, offset: u64, kind: u32, stream: u64) =>
        c.copy_symbol([symbol, from], 0, [len, offset], kind, Some(stream));
    Context cudaMemcpyFromSymbol(to: u64, symbol: u64, len: u64, offset: u64, kind: u32) =>
        c.copy_symbol([to, symbol], 1, [len, offset], kind, None);
    Context cudaMemcpyFromSymbolAsync(to: u64, symbol: u64, len: u64, offset: u64, kind: u32, stream: u64) =>
        c.copy_symbol([to, symbol], 1, [len, offset], kind, Some(stream));

    Context cudaMemcpy2D(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, kind: u32) =>
        c.copy_2d([(to, to_pitch), (from, from_pitch)], [width, rows], kind, None);
    Context cudaMemcpy2DAsync(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, kind: u32, stream: u64) =>
        c.copy_2d([(to, to_pitch), (from, from_pitch)], [width, rows], kind, Some(stream));
    Context cudaMemcpy2DToArray(array: u64, x: u64, y: u64, from: u64, pitch: u64, width: u64, rows: u64, kind: u32) =>
        c.copy_2d([c.array_corner(array, x, y, width)?, (from, pitch)], [width, rows], kind, None);
    Context cudaMemcpy2DToArrayAsync(array: u64, x: u64, y: u64, from: u64, pitch: u64, width: u64, rows: u64, kind: u32, stream: u64) =>
        c.copy_2d([c.array_corner(array, x, y, width)?, (from, pitch)], [width, rows], kind, Some(stream));
    Context cudaMemcpy2DFromArray(to: u64, pitch: u64, array: u64, x: u64, y: u64, width: u64, rows: u64, kind: u32) =>
        c.copy_2d([(to, pitch), c.array_corner(array, x, y, width)?], [width, rows], kind, None);
    Context cudaMemcpy2DFromArrayAsync(to: u64, pitch: u64, array: u64, x: u64, y: u64, width: u64, rows: u64, kind: u32, stream: u64) =>
        c.copy_2d([(to, pitch), c.array_corner(array, x, y, width)?], [width, rows], kind, Some(stream));
    Context cudaMemcpy2DArrayToArray(to: u64, x: u64, y: u64, from: u64, from_x: u64, from_y: u64, width: u64, rows: u64) =>
        c.copy_2d([c.array_corner(to, x, y, width)?, c.array_corner(from, from_x, from_y, width)?], [width, rows], ANY, None);
    Context cudaMemcpyToArray(array: u64, x: u64, y: u64, from: u64, len: u64, kind: u32) =>
        c.copy_1d(c.array_corner(array, x, y, 0)?.0, from, len, kind, None);
    Context cudaMemcpyToArrayAsync(array: u64, x: u64, y: u64, from: u64, len: u64, kind: u32, stream: u64) =>
        c.copy_1d(c.array_corner(array, x, y, 0)?.0, from, len, kind, Some(stream));
    Context cudaMemcpyFromArray(to: u64, array: u64, x: u64, y: u64, len: u64, kind: u32) =>
        c.copy_1d(to, c.array_corner(array, x, y, 0)?.0, len, kind, None);
    Context cuMemcpyHtoA | cuMemcpyDtoA(array: u64, x: u64, from: u64, len: u64) =>
        c.copy_1d(c.array_corner(array, x, 0, 0)?.0, from, len, ANY, None);
    Context cuMemcpyAtoH | cuMemcpyAtoD(to: u64, array: u64, x: u64, len: u64) =>
        c.copy_1d(to, c.array_corner(array, x, 0, 0)?.0, len, ANY, None);
    Context cudaMemcpyFromArrayAsync(to: u64, array: u64, x: u64, y: u64, len: u64, kind: u32, stream: u64) =>
        c.copy_1d(to, c.array_corner(array, x, y, 0)?.0, len, kind, Some(stream));
    Context cudaMemcpyArrayToArray(to: u64, x: u64, y: u64, from: u64, from_x: u64, from_y: u64, len: u64) =>
        c.copy_1d(c.array_corner(to, x, y, 0)?.0, c.array_corner(from, from_x, from_y, 0)?.0, len, ANY, None);
    Context cuMemcpyAtoA(to: u64, x: u64, from: u64, from_x: u64, len: u64) =>
        c.copy_1d(c.array_corner(to, x, 0, 0)?.0, c.array_corner(from, from_x, 0, 0)?.0, len, ANY, None);
    Context cuMemcpyHtoAAsync(array: u64, x: u64, from: u64, len: u64, stream: u64) =>
        c.copy_1d(c.array_corner(array, x, 0, 0)?.0, from, len, TO_DEVICE, Some(stream));
    Context cuMemcpyAtoHAsync(to: u64, array: u64, x: u64, len: u64, stream: u64) =>
        c.copy_1d(to, c.array_corner(array, x, 0, 0)?.0, len, TO_HOST, Some(stream));
    Context cudaMemcpyBatchAsync | cuMemcpyBatchAsync(to: u64, from: u64, sizes: u64, count: u64, _: u64, _: u64, _: u64) => {
        // The first revision has a place for the index of a failure.
        if c.revision == 1 {
            c.call.argument::<u64>()?;
        }
        c.copy_batch([to, from, sizes], count)
    };
    Context cudaMemcpy3DPeer(at: u64) => c.copy(c.runtime_boxes(&c.call.fields(at, 168)?, 72, 144)?, ANY, None);
    Context cudaMemcpy3DPeerAsync(at: u64, stream: u64) =>
        c.copy(c.runtime_boxes(&c.call.fields(at, 168)?, 72, 144)?, ANY, Some(stream));
    Context cuMemcpy2D | cuMemcpy2DUnaligned(at: u64) => c.copy(c.driver_planes(at)?, ANY, None);
    Context cuMemcpy2DAsync(at: u64, stream: u64) => c.copy(c.driver_planes(at)?, ANY, Some(stream));
    Context cudaMemcpy3D | cuMemcpy3D | cuMemcpy3DPeer(at: u64) =>
        c.boxes(at).and_then(|(regions, kind)| c.copy(regions, kind, None));
    Context cudaMemcpy3DAsync | cuMemcpy3DAsync | cuMemcpy3DPeerAsync(at: u64, stream: u64) =>
        c.boxes(at).and_then(|(regions, kind)| c.copy(regions, kind, Some(stream)));

    Context cudaMemset | cuMemsetD8(to: u64, value: u8, len: u64) => c.fill(row(to, len), &[value], None);
    Context cudaMemsetAsync | cuMemsetD8Async(to: u64, value: u8, len: u64, stream: u64) =>
        c.fill(row(to, len), &[value], Some(stream));
    Context cuMemsetD16(to: u64, value: u16, count: u64) => c.fill(row(to, count), &value.to_le_bytes(), None);
    Context cuMemsetD16Async(to: u64, value: u16, count: u64, stream: u64) => c.fill(row(to, count), &value.to_le_bytes(), Some(stream));
    Context cuMemsetD32(to: u64, value: u32, count: u64) => c.fill(row(to, count), &value.to_le_bytes(), None);
    Context cuMemsetD32Async(to: u64, value: u32, count: u64, stream: u64) => c.fill(row(to, count), &value.to_le_bytes(), Some(stream));
    Context cudaMemset2D | cuMemsetD2D8(to: u64, pitch: u64, value: u8, width: u64, rows: u64) =>
        c.fill(plane(to, pitch, width, rows), &[value], None);
    Context cudaMemset2DAsync | cuMemsetD2D8Async(to: u64, pitch: u64, value: u8, width: u64, rows: u64, stream: u64) =>
        c.fill(plane(to, pitch, width, rows), &[value], Some(stream));
    Context cuMemsetD2D16(to: u64, pitch: u64, value: u16, width: u64, rows: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), None);
    Context cuMemsetD2D16Async(to: u64, pitch: u64, value: u16, width: u64, rows: u64, stream: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), Some(stream));
    Context cuMemsetD2D32(to: u64, pitch: u64, value: u32, width: u64, rows: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), None);
    Context cuMemsetD2D32Async(to: u64, pitch: u64, value: u32, width: u64, rows: u64, stream: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), Some(stream));
    Context cuStreamWriteValue32(stream: u64, to: u64, value: u32) => c.fill(row(to, 1), &value.to_le_bytes(), Some(stream));
    Context cuStreamWriteValue64(stream: u64, to: u64, value: u64) => c.fill(row(to, 1), &value.to_le_bytes(), Some(stream));
    Context cudaMemset3D([to, pitch, _, height]: [u64; 4], value: u8, size: [u64; 3]) =>
        c.fill(cuboid(to, [pitch, height], [0; 3], size), &[value], None);
    Context cudaMemset3DAsync([to, pitch, _, height]: [u64; 4], value: u8, size: [u64; 3], stream: u64) =>
        c.fill(cuboid(to, [pitch, height], [0; 3], size), &[value], Some(stream));
}

fn is_empty(region: &Region) -> bool {
    region.span().is_some_and(|span| span.is_empty())
}

impl Cx<'_, '_> {
    pub fn copy_1d(&mut self, to: u64, from: u64, len: u64, kind: u32, stream: Option<u64>) -> Result {
        self.copy([row(to, len), row(from, len)], kind, stream)
    }

    fn copy_2d(
        &mut self,
        ends: [(u64, u64); 2],
        [width, rows]: [u64; 2],
        kind: u32,
        stream: Option<u64>,
    ) -> Result {
        ensure(ends.iter().all(|&(_, pitch)| width <= pitch), Code::InvalidPitchValue)?;
        self.copy(ends.map(|(start, pitch)| plane(start, pitch, width, rows)), kind, stream)
    }

    /// Takes lists of targets, sources and sizes. The next argument is the stream.
    fn copy_batch(&mut self, lists: [u64; 3], count: u64) -> Result {
        let stream = self.call.argument().map(|handle| self.stream(handle))??;
        let [to, from, sizes] = lists.map(|at| self.call.array::<u64>(at, count));
        let mut waits = Vec::new();
        for ((to, from), len) in to?.into_iter().zip(from?).zip(sizes?) {
            let [to, from] = self.locate([row(to, len), row(from, len)], ANY)?;
            waits
                .extend(self.enqueue(stream, Job::Copy { from, to })?.filter(|_| to.on_host || from.on_host));
        }
        self.finish_after(waits)
    }

    /// It is ordered with the work of every device.
    fn copy_between_devices(&mut self, to: u64, from: u64, len: u64) -> Result {
        let ([to, from], stream) = (self.locate([row(to, len), row(from, len)], ON_DEVICE)?, self.stream(0)?);
        let after =
            (0..self.state.machines.len()).flat_map(|it| self.state.streams.outstanding(it)).collect();
        let copy = self.submit(stream, Job::Copy { from, to }, after)?;
        self.finish_after(vec![copy])
    }

    fn copy_symbol(
        &mut self,
        mut ends: [u64; 2],
        side: usize,
        [len, offset]: [u64; 2],
        kind: u32,
        stream: Option<u64>,
    ) -> Result {
        ends[side] = self.symbol_range(ends[side], offset, len)?;
        ensure([ANY, ON_DEVICE, [TO_DEVICE, TO_HOST][side]].contains(&kind), Code::InvalidMemcpyDirection)?;
        self.copy_1d(ends[0], ends[1], len, kind, stream)
    }

    /// Finds the side of both regions from their addresses, and checks them.
    pub fn locate(&mut self, mut regions: [Region; 2], kind: u32) -> Result<[Region; 2]> {
        let checked = self.state.dialect.checks_direction;
        ensure(kind <= ANY || (kind == ON_DEVICE_WITHOUT_KERNEL && !checked), Code::InvalidMemcpyDirection)?;
        let kind = if checked { kind } else { ANY };
        for (region, device_kind) in regions.iter_mut().zip([TO_DEVICE, TO_HOST]) {
            let allocation = self.allocation_at(region.start);
            let wants_device = kind == device_kind || kind == ON_DEVICE;
            // Registered memory may be only a part of what is copied.
            let leaves =
                |end| allocation.is_some_and(|it| it.is_mirrored() && !wants_device && end > it.range().end);
            region.on_host = allocation.is_none() || region.span().is_some_and(|span| leaves(span.end));
            ensure(is_empty(region) || !(region.on_host && wants_device), Code::InvalidValue)?;
            self.check(region)?;
        }
        Ok(regions)
    }

    fn check(&mut self, region: &Region) -> Result {
        ensure(region.rows <= 1 || region.width <= region.row_pitch, Code::InvalidPitchValue)?;
        let slices_fit =
            region.slices <= 1 || region.rows.saturating_mul(region.row_pitch) <= region.slice_pitch;
        ensure(slices_fit, Code::InvalidValue)?;
        let (device, host) = self.device()?;
        Ok(device.check(host, region)?)
    }

    fn touches_host(&self, region: &Region) -> bool {
        region.on_host || self.allocation_at(region.start).is_some_and(|it| it.is_mirrored())
    }

    /// Without a stream, the call is one of the synchronous ones.
    fn copy(&mut self, regions: [Region; 2], kind: u32, handle: Option<u64>) -> Result {
        let ([to, from], stream) = (self.locate(regions, kind)?, self.stream(handle.unwrap_or(0))?);
        if is_empty(&to) {
            return Ok(());
        }
        let waits = to.on_host || (handle.is_none() && (self.touches_host(&to) || self.touches_host(&from)));
        let staged = from.on_host && !waits && !self.is_capturing(stream);
        let (device, host) = self.device()?;
        let job = if staged { device.staged_copy(host, from, to)? } else { Job::Copy { from, to } };
        match self.enqueue(stream, job)? {
            Some(copy) if waits => self.finish_after(vec![copy]),
            _ => Ok(()),
        }
    }

    pub fn fill_job(&mut self, to: Region, pattern: &[u8]) -> Result<Job> {
        ensure(to.start.is_multiple_of(pattern.len() as u64), Code::InvalidValue)?;
        self.check(&to)?;
        Ok(Job::Fill { to, pattern: pattern.into() })
    }

    /// The region's width counts patterns.
    fn fill(&mut self, mut to: Region, pattern: &[u8], handle: Option<u64>) -> Result {
        to.width = to.width.saturating_mul(pattern.len() as u64);
        let (job, stream) = (self.fill_job(to, pattern)?, self.stream(handle.unwrap_or(0))?);
        match self.enqueue(stream, job)? {
            Some(fill) if handle.is_none() && self.touches_host(&to) => self.finish_after(vec![fill]),
            _ => Ok(()),
        }
    }

    /// The base, pitch and height of one side of a driver's copy, from its fields at `at`: memory type, host
    /// pointer, device pointer and array.
    fn driver_side(&self, it: &Fields, at: usize, shape: [u64; 2]) -> Result<(u64, [u64; 2])> {
        match it.get::<u32>(at) {
            1 => Ok((it.get(at + 8), shape)),
            2 | 4 => Ok((it.get(at + 16), shape)),
            3 => self.array_layout(it.get(at + 24)).map(|(base, shape, _)| (base, shape)),
            _ => Err(Code::InvalidValue.into()),
        }
    }

    /// From a `CUDA_MEMCPY2D`.
    fn driver_planes(&self, at: u64) -> Result<[Region; 2]> {
        let it = self.structure(Structure::Planes, at)?;
        let side = |at| -> Result<Region> {
            let (base, shape) = self.driver_side(&it, at + 16, [it.get(at + 48), 0])?;
            Ok(cuboid(base, shape, [it.get(at), it.get(at + 8), 0], [it.get(112), it.get(120), 1]))
        };
        Ok([side(56)?, side(0)?])
    }

    /// From a `CUDA_MEMCPY3D`, or a `cudaMemcpy3DParms`, which counts an array's width in elements.
    pub fn boxes(&self, at: u64) -> Result<([Region; 2], u32)> {
        if self.driver {
            let it = self.structure(Structure::Boxes, at)?;
            let size: [u64; 3] = it.get(176);
            let side = |at| -> Result<Region> {
                let [pitch, height]: [u64; 2] = it.get(at + 72);
                let shape =
                    [if pitch == 0 { size[0] } else { pitch }, if height == 0 { size[1] } else { height }];
                let (base, shape) = self.driver_side(&it, at + 32, shape)?;
                Ok(cuboid(base, shape, it.get(at), size))
            };
            return Ok(([side(88)?, side(0)?], ANY));
        }
        let it = self.call.fields(at, 160)?;
        Ok((self.runtime_boxes(&it, 64, 128)?, it.get(152)))
    }

    /// The source's fields come first. The target's and the extent are at the given offsets.
    fn runtime_boxes(&self, it: &Fields, target: usize, extent: usize) -> Result<[Region; 2]> {
        let layout = |at| match it.get(at) {
            0 => Ok((it.get(at + 32), [it.get(at + 40), it.get(at + 56)], 1)),
            array => self.array_layout(array),
        };
        let (sides, mut size) = ([(target, layout(target)?), (0, layout(0)?)], it.get::<[u64; 3]>(extent));
        size[0] = size[0].saturating_mul(sides[0].1.2.max(sides[1].1.2));
        let regions = sides.map(|(at, (base, shape, element))| {
            let [x, y, z]: [u64; 3] = it.get(at + 8);
            cuboid(base, shape, [x.saturating_mul(element), y, z], size)
        });
        Ok(regions)
    }
}
