//! Turns the APIs' many descriptions of a copy into two regions of memory.
//!
//! Copies may be given as bytes, rows, boxes, arrays or symbols, in the runtime's structures or the driver's. Each
//! becomes a [`Transfer`], so that `copies.rs` has only one case.

use rewarp_device::linear;
use rewarp_schema::device::Region;

use crate::context::Cx;
use crate::error::{Code, Result, ensure};
use crate::structures::copies::{End2D, End3D, Location, Memcpy3DParms, RuntimeEnd, memory_type};

/// The values of `cudaMemcpyKind`.
pub const TO_DEVICE: u32 = 1;
pub const TO_HOST: u32 = 2;
pub const ON_DEVICE: u32 = 3;
pub const ANY: u32 = 4;
/// Only HIP has this one.
const ON_DEVICE_WITHOUT_KERNEL: u32 = 1024;

/// A copy as the program describes it. [`Cx::locate`] finds out which regions are on the host.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub to: Region,
    pub from: Region,
    pub kind: u32,
}

/// Memory in rows of `pitch` bytes, and slices of `height` rows.
#[derive(Clone, Copy)]
pub struct Pitched {
    pub start: u64,
    pub pitch: u64,
    pub height: u64,
}

impl Pitched {
    /// For a copy in two dimensions.
    pub fn rows(start: u64, pitch: u64) -> Self {
        Self { start, pitch, height: 0 }
    }

    /// A box of bytes, rows and slices.
    pub fn cuboid(self, [x, y, z]: [u64; 3], [width, rows, slices]: [u64; 3]) -> Region {
        let slice_pitch = self.pitch.saturating_mul(self.height);
        let offsets = [x, y.saturating_mul(self.pitch), z.saturating_mul(slice_pitch)];
        let start = offsets.into_iter().fold(self.start, u64::saturating_add);
        Region { slices, slice_pitch, ..plane(start, self.pitch, width, rows) }
    }
}

pub fn row(start: u64, len: u64) -> Region {
    linear(false, start, len)
}

pub fn plane(start: u64, row_pitch: u64, width: u64, rows: u64) -> Region {
    Region { rows, row_pitch, ..row(start, width) }
}

pub fn is_empty(region: &Region) -> bool {
    region.span().is_some_and(|span| span.is_empty())
}

pub fn bytes(to: u64, from: u64, len: u64, kind: u32) -> Transfer {
    Transfer { to: row(to, len), from: row(from, len), kind }
}

pub fn planes(to: Pitched, from: Pitched, width: u64, rows: u64, kind: u32) -> Result<Transfer> {
    ensure(width <= to.pitch && width <= from.pitch, Code::InvalidPitchValue)?;
    Ok(Transfer {
        to: plane(to.start, to.pitch, width, rows),
        from: plane(from.start, from.pitch, width, rows),
        kind,
    })
}

impl Cx<'_, '_> {
    pub fn bytes_to_symbol(
        &mut self,
        symbol: u64,
        from: u64,
        len: u64,
        offset: u64,
        kind: u32,
    ) -> Result<Transfer> {
        let to = self.symbol_range(symbol, offset, len)?;
        ensure(matches!(kind, ANY | ON_DEVICE | TO_DEVICE), Code::InvalidMemcpyDirection)?;
        Ok(bytes(to, from, len, kind))
    }

    pub fn bytes_from_symbol(
        &mut self,
        to: u64,
        symbol: u64,
        len: u64,
        offset: u64,
        kind: u32,
    ) -> Result<Transfer> {
        let from = self.symbol_range(symbol, offset, len)?;
        ensure(matches!(kind, ANY | ON_DEVICE | TO_HOST), Code::InvalidMemcpyDirection)?;
        Ok(bytes(to, from, len, kind))
    }

    /// Reads the copy that a `CUDA_MEMCPY2D` describes.
    pub fn driver_planes(&self, at: u64) -> Result<Transfer> {
        let copy = self.state.dialect.layouts.memcpy_2d(self.call, at, self.release)?;
        let region = |end: End2D| -> Result<Region> {
            let memory = self.driver_memory(end.location, end.pitch, 0)?;
            Ok(memory.cuboid([end.x_bytes, end.y, 0], [copy.width_bytes, copy.height, 1]))
        };
        Ok(Transfer { to: region(copy.to)?, from: region(copy.from)?, kind: ANY })
    }

    /// Reads the copy that a `CUDA_MEMCPY3D` or a `cudaMemcpy3DParms` describes.
    pub fn boxes(&self, at: u64) -> Result<Transfer> {
        if !self.driver {
            let copy: Memcpy3DParms = self.call.get(at)?;
            return self.runtime_boxes(copy.to, copy.from, copy.extent, copy.kind);
        }
        let copy = self.state.dialect.layouts.memcpy_3d(self.call, at, self.release)?;
        let region = |end: End3D| -> Result<Region> {
            let pitch = if end.pitch == 0 { copy.width_bytes } else { end.pitch };
            let height = if end.height == 0 { copy.height } else { end.height };
            let memory = self.driver_memory(end.location, pitch, height)?;
            Ok(memory.cuboid([end.x_bytes, end.y, end.z], [copy.width_bytes, copy.height, copy.depth]))
        };
        Ok(Transfer { to: region(copy.to)?, from: region(copy.from)?, kind: ANY })
    }

    /// The memory at one end of a copy of the driver API. An array has a pitch and a height of its own.
    fn driver_memory(&self, location: Location, pitch: u64, height: u64) -> Result<Pitched> {
        match location.memory_type {
            memory_type::HOST => Ok(Pitched { start: location.host, pitch, height }),
            memory_type::DEVICE | memory_type::UNIFIED => {
                Ok(Pitched { start: location.device, pitch, height })
            }
            memory_type::ARRAY => self.array_memory(location.array),
            _ => Err(Code::InvalidValue.into()),
        }
    }

    /// A 3D copy of the runtime API. That counts an array's columns in elements, and so too the width of a copy that
    /// involves an array.
    pub fn runtime_boxes(
        &self,
        to: RuntimeEnd,
        from: RuntimeEnd,
        extent: [u64; 3],
        kind: u32,
    ) -> Result<Transfer> {
        let element_bytes =
            |end: RuntimeEnd| if end.array == 0 { Ok(1) } else { self.array_element_bytes(end.array) };
        let [width, height, depth] = extent;
        let width = width.saturating_mul(element_bytes(to)?.max(element_bytes(from)?));
        let region = |end: RuntimeEnd| -> Result<Region> {
            let memory = match end.array {
                0 => Pitched { start: end.memory.start, pitch: end.memory.pitch, height: end.memory.height },
                array => self.array_memory(array)?,
            };
            let [x, y, z] = end.position;
            Ok(memory.cuboid([x.saturating_mul(element_bytes(end)?), y, z], [width, height, depth]))
        };
        Ok(Transfer { to: region(to)?, from: region(from)?, kind })
    }

    /// Finds from their addresses whether the two regions are on the host or the device, and checks them.
    pub fn locate(&mut self, transfer: Transfer) -> Result<Transfer> {
        let is_checked = self.state.dialect.checks_direction;
        let is_known = transfer.kind <= ANY || (transfer.kind == ON_DEVICE_WITHOUT_KERNEL && !is_checked);
        ensure(is_known, Code::InvalidMemcpyDirection)?;
        let kind = if is_checked { transfer.kind } else { ANY };
        Ok(Transfer {
            to: self.locate_region(transfer.to, matches!(kind, TO_DEVICE | ON_DEVICE))?,
            from: self.locate_region(transfer.from, matches!(kind, TO_HOST | ON_DEVICE))?,
            kind,
        })
    }

    fn locate_region(&mut self, mut region: Region, must_be_on_device: bool) -> Result<Region> {
        region.on_host = match self.allocation_at(region.start) {
            None => true,
            // Registered memory may be only a part of what is copied.
            Some(allocation) if allocation.is_mirrored() && !must_be_on_device => {
                region.span().is_some_and(|span| span.end > allocation.range().end)
            }
            Some(_) => false,
        };
        ensure(is_empty(&region) || !(region.on_host && must_be_on_device), Code::InvalidValue)?;
        self.check_region(&region)?;
        Ok(region)
    }

    pub fn check_region(&mut self, region: &Region) -> Result {
        ensure(region.rows <= 1 || region.width <= region.row_pitch, Code::InvalidPitchValue)?;
        let slices_fit =
            region.slices <= 1 || region.rows.saturating_mul(region.row_pitch) <= region.slice_pitch;
        ensure(slices_fit, Code::InvalidValue)?;
        let (device, host) = self.device()?;
        Ok(device.check(host, region)?)
    }
}
