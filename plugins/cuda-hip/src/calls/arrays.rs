//! The calls for CUDA arrays, the memory that textures and surfaces read, and their formats.
//!
//! A GPU's layout is opaque. Here an array is plain rows in device memory, with no gaps.

use rewarp_api::AllocationKind;
use rewarp_api::plugin::Out;
use rewarp_api::texture::{Channel, Texture};
use rewarp_schema::DeviceAddr;

use super::Value;
use super::regions::Pitched;
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::textures::{Array3DDescriptor, ArrayDescriptor, ArrayFormat, ChannelFormatDesc};

pub const LAYERED: u32 = 0x01;
pub const CUBEMAP: u32 = 0x04;
const SPARSE: u32 = 0x40;
const DEFERRED_MAPPING: u32 = 0x80;
const CUBE_FACES: u64 = 6;

/// Each `CUarray_format`, with the kind and the bits of its channels.
const DRIVER_FORMATS: [(u32, Channel, u32); 8] = [
    (0x01, Channel::Unsigned, 8),
    (0x02, Channel::Unsigned, 16),
    (0x03, Channel::Unsigned, 32),
    (0x08, Channel::Signed, 8),
    (0x09, Channel::Signed, 16),
    (0x0a, Channel::Signed, 32),
    (0x10, Channel::Float, 16),
    (0x20, Channel::Float, 32),
];

#[derive(Clone, Copy)]
pub struct Array {
    pub texture: Texture,
    /// The width, height and depth that the program asked for, with zeros for unused dimensions.
    pub extent: [u64; 3],
    pub flags: u32,
}

calls! { c;
    Nothing cudaCreateChannelDesc(out: Out<ChannelFormatDesc>, x: u32, y: u32, z: u32, w: u32, kind: u32) =>
        c.put(out, ChannelFormatDesc { bits: [x, y, z, w], kind }).map(|()| Value(out.address));
    #[Allocation] Context cudaMallocArray(out: Out<u64>, format: u64, width: u64, height: u64, flags: u32) =>
        c.create_array(out, runtime_format(c.call.get(format)?)?, [width, height, 0], flags);
    #[Allocation] Context cudaMalloc3DArray(out: Out<u64>, format: u64, extent: [u64; 3], flags: u32) =>
        c.create_array(out, runtime_format(c.call.get(format)?)?, extent, flags);
    #[Allocation] Context cuArrayCreate(out: Out<u64>, at: u64) => {
        let ArrayDescriptor { width, height, format } = c.call.get(at)?;
        c.create_array(out, driver_format(format)?, [width, height, 0], 0)
    };
    #[Allocation] Context cuArray3DCreate(out: Out<u64>, at: u64) => {
        let Array3DDescriptor { extent, format, flags, .. } = c.call.get(at)?;
        c.create_array(out, driver_format(format)?, extent, flags)
    };
    Context cudaFreeArray | cuArrayDestroy(handle: u64) => if handle != 0 {
        c.free(c.array(handle)?.texture.start.0, |_| true, Code::InvalidResourceHandle)?;
        c.state.textures.arrays.remove(&handle);
    };
    #[Query] Context cudaGetChannelDesc(out: Out<ChannelFormatDesc>, array: u64) => c.put(out, c.array(array)?.runtime_format());
    #[Query] Context cudaArrayGetInfo(format: Out<ChannelFormatDesc>, extent: Out<[u64; 3]>, flags: Out<u32>, array: u64) => {
        let array = c.array(array)?;
        c.put_optional(format, array.runtime_format())?;
        c.put_optional(extent, array.extent)?;
        c.put_optional(flags, array.flags)
    };
    #[Query] Context cuArrayGetDescriptor(out: Out<ArrayDescriptor>, array: u64) => {
        let array = c.array(array)?;
        c.put(out, ArrayDescriptor { width: array.extent[0], height: array.extent[1], format: driver_format_of(&array.texture) })
    };
    #[Query] Context cuArray3DGetDescriptor(out: Out<Array3DDescriptor>, array: u64) => {
        let array = c.array(array)?;
        c.put(out, Array3DDescriptor { extent: array.extent, format: driver_format_of(&array.texture), flags: array.flags, _padding: 0 })
    };
}

/// A texture of this format, still without memory.
fn format(channel: Channel, bits: u32, channels: u32) -> Result<Texture> {
    ensure(matches!(bits, 8 | 16 | 32) && matches!(channels, 1 | 2 | 4), Code::InvalidChannelDescriptor)?;
    ensure(channel != Channel::Float || bits != 8, Code::InvalidChannelDescriptor)?;
    Ok(Texture { channel, channel_bytes: bits as u8 / 8, channels: channels as u8, ..Texture::default() })
}

pub fn runtime_format(ChannelFormatDesc { bits, kind }: ChannelFormatDesc) -> Result<Texture> {
    let Some(&channel) = Channel::ALL.get(kind as usize) else {
        return unsupported("with a packed or compressed format");
    };
    ensure(bits.iter().all(|&it| it == 0 || it == bits[0]), Code::InvalidChannelDescriptor)?;
    format(channel, bits[0], bits.iter().filter(|&&it| it != 0).count() as u32)
}

pub fn driver_format(given: ArrayFormat) -> Result<Texture> {
    match DRIVER_FORMATS.iter().find(|(number, ..)| *number == given.format) {
        Some(&(_, channel, bits)) => format(channel, bits, given.channels),
        None => unsupported("with a packed or compressed format"),
    }
}

/// Gives a format its memory. Without a pitch, the rows are dense.
pub fn placed(format: Texture, start: u64, extent: [u64; 3], pitch: Option<u64>) -> Result<Texture> {
    ensure(extent[0] > 0 && extent.iter().all(|&it| it <= i32::MAX as u64), Code::InvalidValue)?;
    Ok(Texture {
        start: DeviceAddr(start),
        size: extent.map(|it| it.max(1) as u32),
        row_pitch: pitch.unwrap_or(extent[0] * format.element_bytes()),
        ..format
    })
}

impl Array {
    fn channel_bits(&self) -> u32 {
        8 * u32::from(self.texture.channel_bytes)
    }

    fn runtime_format(&self) -> ChannelFormatDesc {
        let mut bits = [0; 4];
        bits[..self.texture.channels.into()].fill(self.channel_bits());
        ChannelFormatDesc { bits, kind: self.texture.channel as u32 }
    }
}

pub fn driver_format_of(texture: &Texture) -> ArrayFormat {
    let own_bits = u8::BITS * u32::from(texture.channel_bytes);
    let row =
        DRIVER_FORMATS.iter().find(|&&(_, channel, bits)| channel == texture.channel && bits == own_bits);
    ArrayFormat { format: row.map_or(0, |&(number, ..)| number), channels: texture.channels.into() }
}

impl Cx<'_, '_> {
    pub fn array(&self, handle: u64) -> Result<Array> {
        Ok(*self.state.textures.arrays.get(&handle).ok_or(Code::InvalidResourceHandle)?)
    }

    pub fn array_element_bytes(&self, handle: u64) -> Result<u64> {
        Ok(self.array(handle)?.texture.element_bytes())
    }

    pub fn array_memory(&self, handle: u64) -> Result<Pitched> {
        let texture = self.array(handle)?.texture;
        Ok(Pitched { start: texture.start.0, pitch: texture.row_pitch, height: texture.size[1].into() })
    }

    /// The rows from byte `x` of row `y` on, which must have `width` more bytes.
    pub fn array_rows(&self, handle: u64, x: u64, y: u64, width: u64) -> Result<Pitched> {
        let texture = self.array(handle)?.texture;
        let start = texture.address([x, y, 0], width).ok_or(Code::InvalidValue)?;
        Ok(Pitched::rows(start.0, texture.row_pitch))
    }

    pub fn array_address(&self, handle: u64, x: u64, y: u64) -> Result<u64> {
        Ok(self.array_rows(handle, x, y, 0)?.start)
    }

    fn create_array(&mut self, out: Out<u64>, format: Texture, extent: [u64; 3], flags: u32) -> Result {
        if flags & (SPARSE | DEFERRED_MAPPING) != 0 {
            return unsupported("for an array that is sparse or mapped later");
        }
        let [width, height, depth] = extent;
        let is_cube = width == height && depth > 0 && depth.is_multiple_of(CUBE_FACES);
        ensure(flags & CUBEMAP == 0 || is_cube, Code::InvalidValue)?;
        ensure(height > 0 || depth == 0 || flags & LAYERED != 0, Code::InvalidValue)?;
        self.forbid_unsafe_call()?;
        let mut texture = placed(format, 0, extent, None)?;
        let bytes = texture.row_pitch.saturating_mul(height.max(1) * depth.max(1));
        texture.start = DeviceAddr(self.allocate(bytes, AllocationKind::Global)?);
        let handle = self.state.handle();
        self.state.textures.arrays.insert(handle, Array { texture, extent, flags });
        self.put(out, handle)
    }
}
