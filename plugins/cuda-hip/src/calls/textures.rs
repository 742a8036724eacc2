//! The calls that create and describe texture and surface objects.
//!
//! On the software device, an object is the address of a descriptor in device memory. On a GPU the driver makes it
//! (`objects.rs`), and a descriptor is kept too, so that the kernel can be re-executed.

use std::collections::HashMap;
use std::ops::Range;

use rewarp_amdgcn::Shape;
use rewarp_api::AllocationKind;
use rewarp_api::isa::Module;
use rewarp_api::plugin::Out;
use rewarp_api::texture::{Addressing, Channel, Texture, label};
use rewarp_schema::{CodeAddr, DeviceAddr, ModuleId};

use super::arrays::{Array, CUBEMAP, LAYERED, driver_format, placed, runtime_format};
use crate::context::Cx;
use crate::dialect::Texturing;
use crate::error::{Code, Result, ensure, unsupported};
use crate::machine::attribute::MAXIMUM_TEXTURE1D_LINEAR_WIDTH;
use crate::structures::textures::{
    ArrayFormat, DriverResourceDesc, DriverTextureDesc, ResourceDesc, TextureDesc, WholeTextureDesc,
    resource_type,
};
use crate::vendor::protocol::Setting;

const LINEAR_FILTER: u32 = 1;
const READ_NORMALIZED: u32 = 1;
/// The flags of a `CUDA_TEXTURE_DESC`.
pub const READ_AS_INTEGER: u32 = 0x01;
pub const NORMALIZED_COORDINATES: u32 = 0x02;
const SRGB: u32 = 0x10;
const SEAMLESS_CUBEMAP: u32 = 0x40;

#[derive(Default)]
pub struct Textures {
    pub arrays: HashMap<u64, Array>,
    /// Each object's description, by its GPU and its handle. The GPU is 0 unless a driver numbers each one's objects
    /// apart.
    descriptions: HashMap<(usize, u64), Description>,
    /// Whether each kernel can reach a texture or surface instruction.
    users: HashMap<(ModuleId, String), bool>,
}

/// An object as the program described it, for when it asks.
#[derive(Clone, Default)]
struct Description {
    /// Where its descriptor lies.
    at: u64,
    resource: Vec<u8>,
    sampling: Vec<u8>,
}

/// What an object reads.
pub struct Resource {
    pub texture: Texture,
    shape: Shape,
    pub array: Option<Array>,
    /// Linear memory is only ever indexed, and never filtered.
    pub is_linear: bool,
}

calls! { c;
    Context cudaCreateTextureObject | cuTexObjectCreate(out: Out<u64>, resource: u64, sampling: u64, view: u64) => match view {
        0 => c.create_described(out, resource, Some(sampling)),
        _ => unsupported("with a resource view"),
    };
    Context cudaCreateSurfaceObject | cuSurfObjectCreate(out: Out<u64>, resource: u64) => c.create_described(out, resource, None);
    #[Query] Context cudaGetTextureObjectResourceDesc | cuTexObjectGetResourceDesc | cudaGetSurfaceObjectResourceDesc
        | cuSurfObjectGetResourceDesc(out: u64, object: u64) => c.call.write(out, &c.description(object)?.resource)?;
    #[Query] Context cudaGetTextureObjectTextureDesc | cuTexObjectGetTextureDesc(out: u64, object: u64) =>
        c.call.write(out, &c.description(object)?.sampling)?;
    #[Query] Device cudaDeviceGetTexture1DLinearMaxWidth(out: Out<u64>, _: u64, device: i32) =>
        c.put(out, c.machine(device)?.limit(MAXIMUM_TEXTURE1D_LINEAR_WIDTH));
    Context cudaDestroyTextureObject | cuTexObjectDestroy | cudaDestroySurfaceObject | cuSurfObjectDestroy(object: u64) =>
        c.destroy_texture(object);
}

impl Cx<'_, '_> {
    /// Creates a texture object from the program's descriptions, or a surface object if `sampling_at` is `None`.
    fn create_described(&mut self, out: Out<u64>, resource_at: u64, sampling_at: Option<u64>) -> Result {
        let mut description = Description {
            resource: self.call.bytes(resource_at, size_of::<ResourceDesc>() as u64)?,
            ..Description::default()
        };
        let mut resource = if self.driver {
            self.driver_resource(self.call.get(resource_at)?)?
        } else {
            self.runtime_resource(self.call.get(resource_at)?)?
        };
        if let Some(at) = sampling_at {
            description.sampling = self.call.bytes(at, self.state.dialect.texturing.sampling_bytes)?;
            let sampling = self.sampling(at, &resource.texture)?;
            resource = self.sampled(resource, sampling)?;
        }
        let object = self.create_object(resource, description, sampling_at.is_none())?;
        self.put(out, object)
    }

    pub fn runtime_resource(&self, given: ResourceDesc) -> Result<Resource> {
        self.resource(given, || runtime_format(given.format))
    }

    fn driver_resource(&self, given: DriverResourceDesc) -> Result<Resource> {
        let DriverResourceDesc { resource_type, start, width, height, pitch, format, channels, .. } = given;
        let resource = ResourceDesc { resource_type, start, width, height, pitch, ..ResourceDesc::default() };
        self.resource(resource, || driver_format(ArrayFormat { format, channels }))
    }

    fn resource(&self, given: ResourceDesc, format: impl Fn() -> Result<Texture>) -> Result<Resource> {
        match given.resource_type {
            resource_type::ARRAY => {
                let array @ Array { texture, extent, flags } = self.array(given.start)?;
                Ok(Resource {
                    texture,
                    shape: Shape::of(extent, flags & LAYERED != 0, flags & CUBEMAP != 0),
                    array: Some(array),
                    is_linear: false,
                })
            }
            resource_type::MIPMAPPED_ARRAY => unsupported("for a mipmapped array"),
            resource_type::LINEAR => {
                let elements = given.width / format()?.element_bytes();
                let mut texture = placed(format()?, given.start, [elements, 0, 0], None)?;
                texture.addressing = [Addressing::Border; 3];
                Ok(Resource { texture, shape: Shape::Line, array: None, is_linear: true })
            }
            resource_type::PITCH_2D => {
                let texture =
                    placed(format()?, given.start, [given.width, given.height, 0], Some(given.pitch))?;
                Ok(Resource { texture, shape: Shape::Plane, array: None, is_linear: false })
            }
            _ => Err(Code::InvalidValue.into()),
        }
    }

    /// Reads a `cudaTextureDesc`, or makes one of a `CUDA_TEXTURE_DESC`.
    fn sampling(&self, at: u64, texture: &Texture) -> Result<TextureDesc> {
        let is_seamless;
        let sampling = if self.driver {
            let given: DriverTextureDesc = self.call.get(at)?;
            is_seamless = given.flags & SEAMLESS_CUBEMAP != 0;
            TextureDesc {
                address_modes: given.address_modes,
                filter_mode: given.filter_mode,
                read_mode: (given.flags & READ_AS_INTEGER == 0 && texture.channel_bytes < 4).into(),
                srgb: given.flags & SRGB,
                border: given.border,
                normalized_coordinates: given.flags & NORMALIZED_COORDINATES,
            }
        } else {
            is_seamless = self.state.dialect.texturing.has_seamless_cubemaps
                && self.call.get::<WholeTextureDesc>(at)?.seamless_cubemap != 0;
            self.call.get(at)?
        };
        if is_seamless && sampling.filter_mode == LINEAR_FILTER {
            return unsupported("with a seamless cubemap");
        }
        Ok(sampling)
    }

    pub fn sampled(&self, mut resource: Resource, sampling: TextureDesc) -> Result<Resource> {
        let texture = &mut resource.texture;
        let is_lenient = !self.state.dialect.texturing.checks_sampling;
        let normalizes = sampling.read_mode == READ_NORMALIZED;
        let can_normalize = texture.channel_bytes < 4;
        ensure(!normalizes || can_normalize || is_lenient, Code::InvalidNormSetting)?;
        texture.normalized_values = normalizes && can_normalize;
        if sampling.srgb != 0 && texture.normalized_values {
            return unsupported("with sRGB conversion");
        }
        if resource.is_linear {
            return Ok(resource);
        }
        let filters = sampling.filter_mode == LINEAR_FILTER;
        let can_filter = texture.channel == Channel::Float || texture.normalized_values;
        ensure(!filters || can_filter || is_lenient, Code::InvalidFilterSetting)?;
        texture.linear_filter = filters && can_filter;
        texture.normalized_coordinates = sampling.normalized_coordinates != 0;
        texture.border = sampling.border;
        texture.addressing =
            sampling.address_modes.map(|mode| match Addressing::ALL[mode as usize % Addressing::ALL.len()] {
                Addressing::Wrap | Addressing::Mirror if sampling.normalized_coordinates == 0 => {
                    Addressing::Clamp
                }
                mode => mode,
            });
        Ok(resource)
    }

    pub fn create_texture(&mut self, resource: Resource) -> Result<u64> {
        self.create_object(resource, Description::default(), false)
    }

    fn has_objects_on_gpu(&self) -> bool {
        self.is_on_gpu() && self.state.dialect.binding.carries_textures
    }

    fn object_key(&self, object: u64) -> (usize, u64) {
        (if self.has_objects_on_gpu() { self.ordinal() } else { 0 }, object)
    }

    /// Stores a descriptor in device memory, and returns the object. That is the descriptor's address, or else a
    /// driver's handle, with which the descriptor is then labelled.
    fn create_object(
        &mut self,
        resource: Resource,
        description: Description,
        is_surface: bool,
    ) -> Result<u64> {
        let Resource { texture, shape, .. } = resource;
        ensure(self.allocation_at(texture.start.0).is_some(), Code::InvalidValue)?;
        let mut handle = None;
        if self.has_objects_on_gpu() {
            if resource.array.is_some() {
                // The driver's own array starts as a copy of the rows.
                self.wait(self.state.streams.outstanding(self.ordinal()))?;
            }
            handle = Some(self.create_on_gpu(&resource, is_surface)?);
        }
        let lay_out = self.state.dialect.texturing.object;
        let bytes_at = |at| [lay_out(&texture, shape, at), handle.map(label).unwrap_or_default()].concat();
        let at = self.allocate(bytes_at(DeviceAddr(0)).len() as u64, AllocationKind::Constant)?;
        let (device, host) = self.device()?;
        device.initialize(host, DeviceAddr(at), &bytes_at(DeviceAddr(at)))?;
        let object = handle.unwrap_or(at);
        self.state.textures.descriptions.insert(self.object_key(object), Description { at, ..description });
        Ok(object)
    }

    pub fn destroy_texture(&mut self, object: u64) -> Result {
        if object == 0 {
            return Ok(());
        }
        let at = self.description(object)?.at;
        let device = self.state.memory.owned.get(&at).ok_or(Code::InvalidValue)?.device;
        self.release_when_idle(at, device)?;
        self.state.textures.descriptions.remove(&self.object_key(object));
        if self.has_objects_on_gpu() {
            let serial = self.call.host.event().0;
            return self.configure(&Setting::DestroyObject { device, handle: object, serial });
        }
        Ok(())
    }

    fn description(&self, object: u64) -> Result<Description> {
        let description = self.state.textures.descriptions.get(&self.object_key(object));
        // A reset of the device frees the descriptor.
        Ok(description.filter(|it| self.allocation_at(it.at).is_some()).cloned().ok_or(Code::InvalidValue)?)
    }

    /// Whether a kernel on a GPU may use a texture or surface object, whose handle can reach it through any memory.
    pub fn may_use_textures(&mut self, module: ModuleId, kernel: &str) -> Result<bool> {
        if self.state.textures.descriptions.is_empty() || !self.is_on_gpu() {
            return Ok(false);
        }
        let Some(code) = self.device()?.0.module(module).portable.clone() else {
            if self.has_objects_on_gpu() {
                return Ok(true);
            }
            return unsupported("while a texture exists, for a kernel that the software device cannot run,");
        };
        let texturing = &self.state.dialect.texturing;
        let known = self.state.textures.users.entry((module, kernel.into()));
        Ok(*known.or_insert_with(|| reaches_textures(&*code, kernel, texturing)))
    }
}

/// Whether a kernel can reach a texture or surface instruction. One that makes calls is taken to reach all of its
/// module.
fn reaches_textures(code: &dyn Module, kernel: &str, texturing: &Texturing) -> bool {
    let entry = code.kernels().iter().find(|it| it.name == kernel).map(|it| it.entry);
    let reached = match entry.and_then(|entry| code.function(entry)) {
        Some((_, own)) if !has_opcode(code, own.clone(), &[texturing.call]) => own,
        _ => code.code_range(),
    };
    has_opcode(code, reached, texturing.opcodes)
}

fn has_opcode(code: &dyn Module, range: Range<CodeAddr>, prefixes: &[&str]) -> bool {
    code.disassemble(range).iter().any(|(_, text)| {
        // A predicate may come first.
        let opcode = text.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default();
        prefixes.iter().any(|prefix| opcode.starts_with(prefix))
    })
}
