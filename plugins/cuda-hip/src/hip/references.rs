//! Texture references: a `texture<>` variable, which is bound by giving it a texture object of its own.

use rewarp_api::plugin::{Fields, Out};
use rewarp_schema::DeviceAddr;

use super::structures::{self, TEXTURE_REFERENCE};
use crate::calls::calls;
use crate::context::Cx;
use crate::error::{Result, Stop};

/// Where a `textureReference` holds its object.
pub const OBJECT: u64 = 72;

calls! { c;
    Context hipBindTexture(offset: Out<u64>, reference: u64, start: u64, format: u64, bytes: u64) =>
        c.bind_to_memory(offset, reference, 2, start, format, [bytes, 0, 0]);
    Context hipBindTexture2D(offset: Out<u64>, reference: u64, start: u64, format: u64, width: u64, height: u64, pitch: u64) =>
        c.bind_to_memory(offset, reference, 3, start, format, [width, height, pitch]);
    Context hipBindTextureToArray(reference: u64, array: u64) => c.bind(reference, Fields::zeroed(64).set(8, array));
    Context hipUnbindTexture(reference: u64) => c.unbind(reference);
    #[Query] Context hipGetTextureAlignmentOffset(out: Out<u64>) => c.put(out, 0);
    #[Query] Nothing hipGetTextureReference(out: Out<u64>, symbol: u64) => c.put(out, symbol);
}

impl Cx<'_, '_> {
    /// `kind` is a `hipResourceType`.
    fn bind_to_memory(
        &mut self,
        offset: Out<u64>,
        reference: u64,
        kind: u32,
        start: u64,
        format: u64,
        mut sizes: [u64; 3],
    ) -> Result {
        // The header's default size is the greatest `unsigned`.
        if let Some(allocation) = self.allocation_at(start) {
            sizes[0] = sizes[0].min(allocation.range().end - start);
        }
        let format: [u32; 5] = self.call.get(format)?;
        self.bind(reference, Fields::zeroed(64).set(0, kind).set(8, start).set(16, format).set(40, sizes))?;
        self.put_optional(offset, 0)
    }

    fn bind(&mut self, reference: u64, resource: &Fields) -> Result {
        self.unbind(reference)?;
        let sampling = structures::rearranged(self, reference, TEXTURE_REFERENCE, 64)?;
        let copy = DeviceAddr(self.symbol_range(reference, OBJECT, 8)?);
        let object = self.create_texture(resource, Some(&sampling))?;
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
