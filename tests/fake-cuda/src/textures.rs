//! NVIDIA's arrays, and texture and surface objects, whose handles are small numbers.

use std::collections::BTreeMap;

use rewarp_api::texture::{Addressing, Channel, Texture, label};
use rewarp_api::{Allocation, AllocationKind};
use rewarp_schema::DeviceAddr;

use crate::driver::error::*;
use crate::driver::{Driver, Result, require};
use crate::memory::{HOST_PAGE, Kind, take_addresses};

const SURFACE_LOAD_STORE: u32 = 2;
const READ_AS_INTEGER: u32 = 1;
const NORMALIZED_COORDINATES: u32 = 2;
const TEXTURE_ALIGNMENT: u64 = 512;
const PITCH_ALIGNMENT: u64 = 32;

/// `CUDA_ARRAY3D_DESCRIPTOR`
#[repr(C)]
pub struct ArrayDescription {
    extent: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

/// `CUDA_RESOURCE_DESC`
#[repr(C)]
pub struct Resource {
    kind: u32,
    start: u64,
    format: u32,
    channels: u32,
    width: u64,
    height: u64,
    pitch: u64,
    reserved: [u64; 11],
    flags: u32,
}

/// `CUDA_TEXTURE_DESC`
#[repr(C)]
pub struct Sampling {
    address_modes: [u32; 3],
    filter_mode: u32,
    flags: u32,
    mipmaps: [u32; 5],
    border: [u32; 4],
    reserved: [u32; 12],
}

#[derive(Default)]
pub struct Textures {
    /// With their flags. A handle is a place here, plus 1.
    arrays: Vec<(Texture, u32)>,
    /// By handle: where its descriptor lies, and whether it is a surface.
    objects: BTreeMap<u64, (DeviceAddr, bool)>,
}

fn format(format: u32, channels: u32) -> Result<Texture> {
    let (channel, channel_bytes) = match format {
        0x01..=0x03 => (Channel::Unsigned, 1 << (format - 0x01)),
        0x08..=0x0a => (Channel::Signed, 1 << (format - 0x08)),
        0x10 => (Channel::Float, 2),
        0x20 => (Channel::Float, 4),
        _ => return Err(INVALID_VALUE),
    };
    Ok(Texture { channel, channel_bytes, channels: channels as u8, ..Texture::default() })
}

impl Driver {
    pub fn create_array(&mut self, gpu: usize, description: &ArrayDescription) -> Result<u64> {
        let mut texture = format(description.format, description.channels)?;
        texture.size = description.extent.map(|it| it.max(1) as u32);
        // Its layout is the GPU's own affair.
        texture.row_pitch =
            (description.extent[0] * texture.element_bytes()).next_multiple_of(TEXTURE_ALIGNMENT);
        let bytes = texture.row_pitch * u64::from(texture.size[1] * texture.size[2]);
        texture.start = DeviceAddr(self.allocate(bytes, Kind::Allocated { gpu })?);
        self.textures.arrays.push((texture, description.flags));
        Ok(self.textures.arrays.len() as u64)
    }

    pub fn array(&self, handle: u64) -> Result<(Texture, u32)> {
        self.textures.arrays.get((handle as usize).wrapping_sub(1)).copied().ok_or(INVALID_HANDLE)
    }

    /// Without sampling, it is a surface.
    pub fn create_object(&mut self, resource: &Resource, sampling: Option<&Sampling>) -> Result<u64> {
        require(resource.flags == 0 && resource.reserved == [0; 11], INVALID_VALUE)?;
        let mut texture;
        if resource.kind == 0 {
            let flags;
            (texture, flags) = self.array(resource.start)?;
            require(sampling.is_some() || flags & SURFACE_LOAD_STORE != 0, INVALID_VALUE)?;
        } else {
            let is_aligned = resource.start.is_multiple_of(TEXTURE_ALIGNMENT)
                && resource.pitch.is_multiple_of(PITCH_ALIGNMENT);
            require(
                sampling.is_some() && is_aligned && self.memory.region_at(resource.start).is_some(),
                INVALID_VALUE,
            )?;
            texture = Texture {
                start: DeviceAddr(resource.start),
                row_pitch: resource.pitch,
                ..format(resource.format, resource.channels)?
            };
            texture.size = [resource.width as u32, resource.height.max(1) as u32, 1];
        }
        if let Some(sampling) = sampling {
            require(sampling.reserved == [0; 12], INVALID_VALUE)?;
            texture.addressing = sampling.address_modes.map(|mode| Addressing::ALL[mode as usize]);
            texture.border = sampling.border;
            texture.linear_filter = sampling.filter_mode == 1;
            texture.normalized_coordinates = sampling.flags & NORMALIZED_COORDINATES != 0;
            texture.normalized_values = sampling.flags & READ_AS_INTEGER == 0 && texture.channel_bytes < 4;
        }
        if resource.kind == 2 {
            texture.size[0] /= texture.element_bytes() as u32;
            texture.row_pitch = resource.width;
            texture.addressing = [Addressing::Border; 3];
        }
        // The emulator finds a descriptor by its label.
        let handle = (1..).find(|it| !self.textures.objects.contains_key(it)).unwrap();
        let bytes = [texture.descriptor(), label(handle)].concat();
        let start = DeviceAddr(take_addresses(0, HOST_PAGE, HOST_PAGE, libc::PROT_NONE)?);
        let contents = &mut self.memory.contents;
        contents
            .allocate(Allocation { start, size: bytes.len() as u64, kind: AllocationKind::Constant })
            .unwrap();
        contents.write(start, &bytes).unwrap();
        self.textures.objects.insert(handle, (start, sampling.is_none()));
        Ok(handle)
    }

    pub fn destroy_object(&mut self, handle: u64, is_surface: bool) -> Result {
        let (start, _) =
            self.textures.objects.remove(&handle).filter(|it| it.1 == is_surface).ok_or(INVALID_VALUE)?;
        self.memory.contents.free(start);
        Ok(())
    }
}
