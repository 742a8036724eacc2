//! Has NVIDIA's driver make a texture or surface object. The program gets the driver's handle.

use rewarp_api::plugin::Plain;
use rewarp_api::texture::{Channel, Texture};

use super::arrays::{Array, driver_format_of};
use super::textures::{NORMALIZED_COORDINATES, READ_AS_INTEGER, Resource};
use crate::context::Cx;
use crate::error::Result;
use crate::structures::textures::{Array3DDescriptor, DriverResourceDesc, DriverTextureDesc, resource_type};
use crate::vendor::protocol::{ArrayShape, ObjectRequest, Setting};

/// The resource as a `CUDA_RESOURCE_DESC`.
fn described(resource: &Resource) -> DriverResourceDesc {
    let texture = &resource.texture;
    let start = texture.start.0;
    if resource.array.is_some() {
        return DriverResourceDesc {
            resource_type: resource_type::ARRAY,
            start,
            ..DriverResourceDesc::default()
        };
    }
    let format = driver_format_of(texture);
    let memory =
        DriverResourceDesc { start, format: format.format, channels: format.channels, ..Default::default() };
    let [width, height, _] = texture.size.map(u64::from);
    if resource.is_linear {
        DriverResourceDesc {
            resource_type: resource_type::LINEAR,
            width: width * texture.element_bytes(),
            ..memory
        }
    } else {
        DriverResourceDesc {
            resource_type: resource_type::PITCH_2D,
            width,
            height,
            pitch: texture.row_pitch,
            ..memory
        }
    }
}

fn sampling(texture: &Texture) -> DriverTextureDesc {
    let mut flags = 0;
    if texture.channel != Channel::Float && !texture.normalized_values {
        flags |= READ_AS_INTEGER;
    }
    if texture.normalized_coordinates {
        flags |= NORMALIZED_COORDINATES;
    }
    DriverTextureDesc {
        address_modes: texture.addressing.map(|mode| mode as u32),
        filter_mode: texture.linear_filter.into(),
        flags,
        border: texture.border,
        ..DriverTextureDesc::default()
    }
}

fn shape(Array { texture, extent, flags }: Array) -> ArrayShape {
    ArrayShape {
        description: Array3DDescriptor { extent, format: driver_format_of(&texture), flags, _padding: 0 }
            .to_bytes(),
        row_bytes: texture.row_pitch,
        rows: texture.size[1].into(),
        slices: texture.size[2].into(),
    }
}

impl Cx<'_, '_> {
    pub fn create_on_gpu(&mut self, resource: &Resource, is_surface: bool) -> Result<u64> {
        let request = ObjectRequest {
            device: self.ordinal(),
            resource: described(resource).to_bytes(),
            sampling: if is_surface { None } else { Some(sampling(&resource.texture).to_bytes()) },
            array: resource.array.map(shape),
        };
        self.configure(&Setting::CreateObject { request, serial: self.call.host.event().0 })
    }
}
