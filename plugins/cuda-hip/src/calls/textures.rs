//! Arrays, and the texture and surface objects that read them. An array is dense rows in device memory.

use std::collections::HashMap;

use rewarp_amdgcn::Shape;
use rewarp_api::AllocationKind;
use rewarp_api::plugin::{Fields, Out};
use rewarp_api::texture::{Addressing, Channel, Texture};
use rewarp_schema::{DeviceAddr, ModuleId};

use super::Value;
use crate::context::Cx;
use crate::dialect::Texturing;
use crate::error::{Code, Result, ensure, unsupported};

const LAYERED: u32 = 1;
const CUBEMAP: u32 = 4;
const RESOURCE_BYTES: usize = 64;

#[derive(Default)]
pub struct Textures {
    arrays: HashMap<u64, Array>,
    /// The resource and the sampling of each object, as the program described them.
    descriptions: HashMap<u64, [Vec<u8>; 2]>,
    /// Whether each kernel can reach a texture or surface instruction.
    users: HashMap<(ModuleId, String), bool>,
}

#[derive(Clone, Copy)]
struct Array {
    texture: Texture,
    /// As it was asked for, with zeros for unused dimensions.
    extent: [u64; 3],
    flags: u32,
}

calls! { c;
    Nothing cudaCreateChannelDesc(out: Out<[u32; 5]>, x: u32, y: u32, z: u32, w: u32, kind: u32) =>
        c.put(out, [x, y, z, w, kind]).map(|()| Value(out.address));
    Context cudaMallocArray(out: Out<u64>, format: u64, width: u64, height: u64, flags: u32) =>
        c.create_array(out, runtime_format(c.call.get(format)?)?, [width, height, 0], flags);
    Context cudaMalloc3DArray(out: Out<u64>, format: u64, extent: [u64; 3], flags: u32) =>
        c.create_array(out, runtime_format(c.call.get(format)?)?, extent, flags);
    Context cuArrayCreate(out: Out<u64>, at: u64) => {
        let it = c.call.fields(at, 24)?;
        c.create_array(out, driver_format(it.get(16))?, [it.get(0), it.get(8), 0], 0)
    };
    Context cuArray3DCreate(out: Out<u64>, at: u64) => {
        let it = c.call.fields(at, 36)?;
        c.create_array(out, driver_format(it.get(24))?, it.get(0), it.get(32))
    };
    Context cudaFreeArray | cuArrayDestroy(handle: u64) => if handle == 0 { Ok(()) } else {
        c.free(c.array(handle)?.texture.start.0, |_| true, Code::InvalidResourceHandle)?;
        ensure(c.state.textures.arrays.remove(&handle).is_some(), Code::InvalidResourceHandle)
    };
    #[Query] Context cudaGetChannelDesc(out: Out<[u32; 5]>, array: u64) => c.put(out, channel_description(&c.array(array)?.texture));
    #[Query] Context cudaArrayGetInfo(format: Out<[u32; 5]>, extent: Out<[u64; 3]>, flags: Out<u32>, array: u64) => {
        let array = c.array(array)?;
        c.put_optional(format, channel_description(&array.texture))?;
        c.put_optional(extent, array.extent).and(c.put_optional(flags, array.flags))
    };
    #[Query] Context cuArrayGetDescriptor(out: u64, array: u64) => {
        let (array, mut it) = (c.array(array)?, Fields::zeroed(24));
        c.call.write(out, &it.set(0, [array.extent[0], array.extent[1]]).set(16, format_number(&array.texture)).0)?
    };
    #[Query] Context cuArray3DGetDescriptor(out: u64, array: u64) => {
        let (array, mut it) = (c.array(array)?, Fields::zeroed(36));
        c.call.write(out, &it.set(0, array.extent).set(24, format_number(&array.texture)).set(32, array.flags).0)?
    };
    Context cudaCreateTextureObject | cuTexObjectCreate(out: Out<u64>, resource: u64, sampling: u64, view: u64) => {
        if view != 0 {
            return unsupported("with a resource view");
        }
        let sampling = c.call.fields(sampling, c.state.dialect.texturing.sampling_bytes)?;
        c.create_texture(&c.call.fields(resource, RESOURCE_BYTES)?, Some(&sampling)).and_then(|it| c.put(out, it))
    };
    Context cudaCreateSurfaceObject | cuSurfObjectCreate(out: Out<u64>, resource: u64) =>
        c.create_texture(&c.call.fields(resource, RESOURCE_BYTES)?, None).and_then(|it| c.put(out, it));
    #[Query] Context cudaGetTextureObjectResourceDesc | cuTexObjectGetResourceDesc | cudaGetSurfaceObjectResourceDesc
        | cuSurfObjectGetResourceDesc(out: u64, object: u64) => c.put_description(out, object, 0);
    #[Query] Context cudaGetTextureObjectTextureDesc | cuTexObjectGetTextureDesc(out: u64, object: u64) => c.put_description(out, object, 1);
    #[Query] Device cudaDeviceGetTexture1DLinearMaxWidth(out: Out<u64>, _: u64, device: i32) => c.put(out, c.machine(device)?.limit(69));
    Context cudaDestroyTextureObject | cuTexObjectDestroy | cudaDestroySurfaceObject | cuSurfObjectDestroy(object: u64) =>
        c.destroy_texture(object);
}

fn format(channel: Channel, bits: u32, channels: u32) -> Result<Texture> {
    let valid =
        matches!((bits, channels), (8 | 16 | 32, 1 | 2 | 4)) && (channel, bits) != (Channel::Float, 8);
    ensure(valid, Code::InvalidChannelDescriptor)?;
    Ok(Texture { channel, channel_bytes: bits as u8 / 8, channels: channels as u8, ..Texture::default() })
}

/// From a `cudaChannelFormatDesc`.
fn runtime_format([x, y, z, w, kind]: [u32; 5]) -> Result<Texture> {
    let Some(&channel) = [Channel::Signed, Channel::Unsigned, Channel::Float].get(kind as usize) else {
        return unsupported("with a packed or compressed format");
    };
    ensure([y, z, w].iter().all(|bits| [0, x].contains(bits)), Code::InvalidChannelDescriptor)?;
    format(channel, x, [x, y, z, w].iter().filter(|&&bits| bits != 0).count() as u32)
}

/// From a `CUarray_format` and a number of channels.
fn driver_format([kind, channels]: [u32; 2]) -> Result<Texture> {
    match kind {
        1..=3 => format(Channel::Unsigned, 4 << kind, channels),
        8..=10 => format(Channel::Signed, 8 << (kind - 8), channels),
        16 | 32 => format(Channel::Float, kind, channels),
        _ => unsupported("with a packed or compressed format"),
    }
}

/// The reverse of [`driver_format`].
fn format_number(texture: &Texture) -> [u32; 2] {
    let width = texture.channel_bytes.ilog2();
    let kind = match texture.channel {
        Channel::Unsigned => 1 + width,
        Channel::Signed => 8 + width,
        Channel::Float => 8 << width,
    };
    [kind, texture.channels.into()]
}

fn channel_description(texture: &Texture) -> [u32; 5] {
    let [x, y, z, w] =
        [0, 1, 2, 3].map(|i| if i < texture.channels { 8 * u32::from(texture.channel_bytes) } else { 0 });
    [x, y, z, w, texture.channel as u32]
}

fn sized(format: Texture, start: u64, extent: [u64; 3], pitch: Option<u64>) -> Result<Texture> {
    ensure(extent[0] > 0 && extent.iter().all(|&it| it <= i32::MAX as u64), Code::InvalidValue)?;
    let (size, row_pitch) =
        (extent.map(|it| it.max(1) as u32), pitch.unwrap_or(extent[0] * format.element_bytes()));
    Ok(Texture { start: DeviceAddr(start), size, row_pitch, ..format })
}

impl Cx<'_, '_> {
    fn array(&self, handle: u64) -> Result<Array> {
        Ok(*self.state.textures.arrays.get(&handle).ok_or(Code::InvalidResourceHandle)?)
    }

    /// The base, the pitch and height, and the bytes of an element.
    pub fn array_layout(&self, handle: u64) -> Result<(u64, [u64; 2], u64)> {
        let it = self.array(handle)?.texture;
        Ok((it.start.0, [it.row_pitch, it.size[1].into()], it.element_bytes()))
    }

    /// The address of byte `x` of row `y`, which has `width` more bytes, and the pitch.
    pub fn array_corner(&self, handle: u64, x: u64, y: u64, width: u64) -> Result<(u64, u64)> {
        let it = self.array(handle)?.texture;
        Ok((it.address([x, y, 0], width).ok_or(Code::InvalidValue)?.0, it.row_pitch))
    }

    fn create_array(&mut self, out: Out<u64>, format: Texture, extent: [u64; 3], flags: u32) -> Result {
        let is_cube = extent[0] == extent[1] && extent[2] > 0 && extent[2].is_multiple_of(6);
        ensure(flags & CUBEMAP == 0 || is_cube, Code::InvalidValue)?;
        ensure(extent[1] > 0 || extent[2] == 0 || flags & LAYERED != 0, Code::InvalidValue)?;
        let mut texture = sized(format, 0, extent, None)?;
        let bytes = texture.row_pitch.saturating_mul(u64::from(texture.size[1]) * u64::from(texture.size[2]));
        texture.start = DeviceAddr(self.allocate(bytes, AllocationKind::Global, 0)?);
        let handle = self.state.handle();
        self.state.textures.arrays.insert(handle, Array { texture, extent, flags });
        self.put(out, handle)
    }

    /// From a `cudaResourceDesc` or a `CUDA_RESOURCE_DESC`, which differ only in the format's field.
    fn resource(&self, it: &Fields) -> Result<(Texture, Shape)> {
        let format = || if self.driver { driver_format(it.get(16)) } else { runtime_format(it.get(16)) };
        let [width, height, pitch]: [u64; 3] = it.get(if self.driver { 24 } else { 40 });
        match it.get::<u32>(0) {
            0 => {
                let Array { texture, extent, flags } = self.array(it.get(8))?;
                Ok((texture, Shape::of(extent, flags & LAYERED != 0, flags & CUBEMAP != 0)))
            }
            1 => unsupported("for a mipmapped array"),
            2 => {
                let texture = sized(format()?, it.get(8), [width / format()?.element_bytes(), 0, 0], None)?;
                Ok((Texture { addressing: [Addressing::Border; 3], ..texture }, Shape::Line))
            }
            3 => Ok((sized(format()?, it.get(8), [width, height, 0], Some(pitch))?, Shape::Plane)),
            _ => Err(Code::InvalidValue.into()),
        }
    }

    /// Applies a `cudaTextureDesc` or a `CUDA_TEXTURE_DESC`.
    fn sampled(&self, mut texture: Texture, it: &Fields) -> Result<Texture> {
        let (is_float, is_wide) = (texture.channel == Channel::Float, texture.channel_bytes == 4);
        let (normalized_values, normalized_coordinates, border) = match it.get::<u32>(16) {
            flags if self.driver => (flags & 1 == 0 && !is_wide, flags & 2 != 0, it.get(40)),
            read_mode => (read_mode == 1, it.get::<u32>(40) != 0, it.get(24)),
        };
        let is_lenient = !self.state.dialect.texturing.checks_sampling;
        ensure(!normalized_values || !is_wide || is_lenient, Code::InvalidNormSetting)?;
        texture.normalized_values = normalized_values && !is_wide;
        // A texture over linear memory is only ever indexed.
        if texture.addressing == [Addressing::Border; 3] {
            return Ok(texture);
        }
        let (filters, can_filter) = (it.get::<u32>(12) == 1, is_float || texture.normalized_values);
        ensure(!filters || can_filter || is_lenient, Code::InvalidFilterSetting)?;
        let linear_filter = filters && can_filter;
        let addressing = it.get::<[u32; 3]>(0).map(|mode| match Addressing::ALL[mode as usize & 3] {
            Addressing::Wrap | Addressing::Mirror if !normalized_coordinates => Addressing::Clamp,
            mode => mode,
        });
        Ok(Texture { addressing, border, linear_filter, normalized_coordinates, ..texture })
    }

    /// With no sampling, it is a surface.
    pub fn create_texture(&mut self, resource: &Fields, sampling: Option<&Fields>) -> Result<u64> {
        let (texture, shape) = self.resource(resource)?;
        let texture = sampling.map_or(Ok(texture), |it| self.sampled(texture, it))?;
        ensure(self.allocation_at(texture.start.0).is_some(), Code::InvalidValue)?;
        let lay_out = self.state.dialect.texturing.object;
        let object = |at| lay_out(&texture, shape, DeviceAddr(at));
        let at = self.allocate(object(0).len() as u64, AllocationKind::Constant, 0)?;
        let (device, host) = self.device()?;
        device.initialize(host, DeviceAddr(at), &object(at))?;
        let sampling = sampling.map(|it| it.0.clone()).unwrap_or_default();
        self.state.textures.descriptions.insert(at, [resource.0.clone(), sampling]);
        Ok(at)
    }

    pub fn destroy_texture(&mut self, object: u64) -> Result {
        ensure(object == 0 || self.state.textures.descriptions.contains_key(&object), Code::InvalidValue)?;
        self.free(object, |_| true, Code::InvalidValue)?;
        self.state.textures.descriptions.remove(&object);
        Ok(())
    }

    /// Whether a kernel may use a texture or surface object. Those mean nothing to a GPU, so it must not run there.
    pub fn may_use_textures(&mut self, module: ModuleId, kernel: &str, arguments: &[u8]) -> Result<bool> {
        if self.state.textures.descriptions.is_empty() || self.vendor().is_none() {
            return Ok(false);
        }
        let objects = &self.state.textures.descriptions;
        let is_given =
            arguments.as_chunks().0.iter().any(|word| objects.contains_key(&u64::from_le_bytes(*word)));
        let Some(code) = self.device()?.0.module(module).portable.clone() else {
            return if is_given {
                unsupported("with a texture, for a kernel that the software device cannot run,")
            } else {
                Ok(false)
            };
        };
        let has = |range, opcodes: &[&str]| {
            let mut words = code.disassemble(range).into_iter();
            let is_wanted = |word: &str| opcodes.iter().any(|it| word.starts_with(it));
            // A predicate may come first.
            words.any(|(_, text)| {
                text.split_whitespace().find(|it| !it.starts_with('@')).is_some_and(is_wanted)
            })
        };
        let Texturing { opcodes, call, .. } = self.state.dialect.texturing;
        let search = || {
            let entry = code.kernels().iter().find(|it| it.name == kernel).map(|it| it.entry);
            let own = entry.and_then(|it| code.function(it)).map_or(code.code_range(), |it| it.1);
            has(if has(own.clone(), &[call]) { code.code_range() } else { own }, opcodes)
        };
        Ok(*self.state.textures.users.entry((module, kernel.into())).or_insert_with(search))
    }

    fn put_description(&mut self, out: u64, object: u64, which: usize) -> Result {
        let described =
            self.state.textures.descriptions.get(&object).filter(|_| self.allocation_at(object).is_some());
        let bytes = described.ok_or(Code::InvalidValue)?[which].clone();
        Ok(self.call.write(out, &bytes)?)
    }
}
