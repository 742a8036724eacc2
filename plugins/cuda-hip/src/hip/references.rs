//! Texture references: a `texture<>` variable, which is bound by giving it a texture object of its own.

use std::mem::offset_of;

use rewarp_api::plugin::Out;
use rewarp_schema::DeviceAddr;

use super::structures::{TextureReference, rearranged};
use crate::calls::calls;
use crate::context::Cx;
use crate::error::{Result, Stop};
use crate::structures::textures::{ResourceDesc, TextureDesc, resource_type};

const OBJECT: u64 = offset_of!(TextureReference, object) as u64;

calls! { c;
    Context hipBindTexture(offset: Out<u64>, reference: u64, start: u64, format: u64, width: u64) => {
        let format = c.call.get(format)?;
        let resource = ResourceDesc { resource_type: resource_type::LINEAR, start, format, width, ..ResourceDesc::default() };
        c.bind_to_memory(offset, reference, resource)
    };
    Context hipBindTexture2D(offset: Out<u64>, reference: u64, start: u64, format: u64, width: u64, height: u64, pitch: u64) => {
        let format = c.call.get(format)?;
        let resource = ResourceDesc { resource_type: resource_type::PITCH_2D, start, format, width, height, pitch, ..ResourceDesc::default() };
        c.bind_to_memory(offset, reference, resource)
    };
    Context hipBindTextureToArray(reference: u64, array: u64) =>
        c.bind(reference, ResourceDesc { resource_type: resource_type::ARRAY, start: array, ..ResourceDesc::default() });
    Context hipUnbindTexture(reference: u64) => c.unbind(reference);
    #[Query] Context hipGetTextureAlignmentOffset(out: Out<u64>) => c.put(out, 0);
    #[Query] Nothing hipGetTextureReference(out: Out<u64>, symbol: u64) => c.put(out, symbol);
}

impl Cx<'_, '_> {
    fn bind_to_memory(&mut self, offset: Out<u64>, reference: u64, mut resource: ResourceDesc) -> Result {
        // The header's default size is the greatest `unsigned`.
        if let Some(allocation) = self.allocation_at(resource.start) {
            resource.width = resource.width.min(allocation.range().end - resource.start);
        }
        self.bind(reference, resource)?;
        self.put_optional(offset, 0)
    }

    fn bind(&mut self, reference: u64, resource: ResourceDesc) -> Result {
        self.unbind(reference)?;
        let given: TextureReference = self.call.get(reference)?;
        let sampling = rearranged!(given => TextureDesc: address_modes, filter_mode, read_mode, srgb, normalized_coordinates);
        let copy = DeviceAddr(self.symbol_range(reference, OBJECT, size_of::<u64>() as u64)?);
        let object = self.create_texture(self.sampled(self.runtime_resource(resource)?, sampling)?)?;
        self.put(Out::at(reference + OBJECT), object)?;
        let (device, host) = self.device()?;
        Ok(device.initialize(host, copy, &object.to_le_bytes())?)
    }

    fn unbind(&mut self, reference: u64) -> Result {
        match self.destroy_texture(self.call.get(reference + OBJECT)?) {
            // A reset of the device has destroyed it already.
            Ok(()) | Err(Stop::Error(_)) => self.put(Out::at(reference + OBJECT), 0u64),
            other => other,
        }
    }
}
