//! Turns HIP's structures into CUDA's.

use rewarp_api::plugin::{BadPointer, Fields};

use crate::context::Cx;
use crate::dialect::Structure;

/// A field's name, its offset and size in HIP, and its offset in CUDA.
pub type Layout = &'static [(&'static str, usize, usize, usize)];

#[rustfmt::skip]
pub const KERNEL_NODE: Layout = &[
    ("blockDim", 0, 12, 20), ("extra", 16, 8, 48), ("func", 24, 8, 0), ("gridDim", 32, 12, 8),
    ("kernelParams", 48, 8, 40), ("sharedMemBytes", 56, 4, 32),
];

#[rustfmt::skip]
pub const FILL_NODE: Layout = &[
    ("dst", 0, 8, 0), ("elementSize", 8, 4, 20), ("height", 16, 8, 32), ("pitch", 24, 8, 8),
    ("value", 32, 4, 16), ("width", 40, 8, 24),
];

/// `HIP_MEMCPY3D` of release 5.
#[rustfmt::skip]
pub const BOXES_5: Layout = &[
    ("srcXInBytes", 0, 4, 0), ("srcY", 4, 4, 8), ("srcZ", 8, 4, 16), ("srcMemoryType", 16, 4, 32),
    ("srcHost", 24, 8, 40), ("srcDevice", 32, 8, 48), ("srcArray", 40, 8, 56), ("srcPitch", 48, 4, 72),
    ("srcHeight", 52, 4, 80),
    ("dstXInBytes", 56, 4, 88), ("dstY", 60, 4, 96), ("dstZ", 64, 4, 104), ("dstMemoryType", 72, 4, 120),
    ("dstHost", 80, 8, 128), ("dstDevice", 88, 8, 136), ("dstArray", 96, 8, 144), ("dstPitch", 104, 4, 160),
    ("dstHeight", 108, 4, 168),
    ("WidthInBytes", 112, 4, 176), ("Height", 116, 4, 184), ("Depth", 120, 4, 192),
];

/// Later releases have CUDA's fields, without the reserved one on each side.
#[rustfmt::skip]
pub const BOXES: Layout = &[
    ("srcXInBytes", 0, 24, 0), ("srcMemoryType", 32, 32, 32), ("srcPitch", 64, 16, 72),
    ("dstXInBytes", 80, 24, 88), ("dstMemoryType", 112, 32, 120), ("dstPitch", 144, 16, 160),
    ("WidthInBytes", 160, 24, 176),
];

/// The parts of a `textureReference` that a `cudaTextureDesc` has.
#[rustfmt::skip]
pub const TEXTURE_REFERENCE: Layout = &[
    ("normalized", 0, 4, 40), ("readMode", 4, 4, 16), ("filterMode", 8, 4, 12), ("addressMode", 12, 12, 0),
];

/// Reads a structure into `len` bytes in CUDA's layout.
pub fn rearranged(c: &Cx<'_, '_>, at: u64, layout: Layout, len: usize) -> Result<Fields, BadPointer> {
    let (own, mut fields) = (c.call.fields(at, end(layout))?, Fields::zeroed(len));
    for &(_, offset, len, to) in layout {
        fields.set_bytes(to, &own.0[offset..offset + len]);
    }
    Ok(fields)
}

pub fn read(c: &Cx<'_, '_>, structure: Structure, at: u64) -> Result<Fields, BadPointer> {
    let (layout, memory_types): (Layout, &[usize]) = match structure {
        Structure::KernelNode => (KERNEL_NODE, &[]),
        Structure::FillNode => (FILL_NODE, &[]),
        Structure::Planes => (&[("", 0, Structure::Planes as usize, 0)], &[16, 72]),
        Structure::Boxes => (if c.release == 5 { BOXES_5 } else { BOXES }, &[32, 120]),
    };
    let mut fields = rearranged(c, at, layout, structure as usize)?;
    for &offset in memory_types {
        fields.set(offset, driver_memory_type(fields.get(offset), c.release));
    }
    Ok(fields)
}

pub fn own(structure: Structure, fields: &Fields) -> Fields {
    let layout = match structure {
        Structure::KernelNode => KERNEL_NODE,
        Structure::FillNode => FILL_NODE,
        Structure::Planes | Structure::Boxes => BOXES,
    };
    let mut own = Fields::zeroed(end(layout));
    for &(_, offset, len, from) in layout {
        own.set_bytes(offset, &fields.0[from..from + len]);
    }
    if matches!(structure, Structure::Boxes) {
        for offset in [32, 112] {
            // HIP has CUDA's numbers for host and device memory, and its own for an array and for unified memory.
            own.set(offset, own.get::<u32>(offset) + if own.get::<u32>(offset) > 2 { 7 } else { 0 });
        }
    }
    own
}

fn end(layout: Layout) -> usize {
    layout.iter().map(|&(_, offset, len, _)| offset + len).max().unwrap_or(0)
}

/// The `CUmemorytype` of a `hipMemoryType`.
fn driver_memory_type(own: u32, release: u32) -> u32 {
    match own {
        _ if release == 5 => own.saturating_add(1),
        0 | 1 => 1,
        2 => 2,
        10 => 3,
        3 | 11 => 4,
        _ => 0,
    }
}
