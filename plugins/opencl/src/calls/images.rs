//! Images and samplers. An image is rows in device memory, with a descriptor that `images.cl` reads.

use rewarp_api::AllocationKind;
use rewarp_api::plugin::{Out, Plain};
use rewarp_device::Job;
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Region;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::queues::Events;
use super::transfers::{copy_job, cuboid};
use super::{Memory, Query};
use crate::constants::*;
use crate::program::{Argument, Image};
use crate::state::{Cx, Result, ensure};

/// Each channel order, with the component that each of its channels holds: 0 to 3 for red, green, blue and alpha.
const ORDERS: [(u32, &[usize]); 6] = [
    (CL_R, &[0]),
    (CL_A, &[3]),
    (CL_RG, &[0, 1]),
    (CL_RGBA, &[0, 1, 2, 3]),
    (CL_BGRA, &[2, 1, 0, 3]),
    (CL_ARGB, &[3, 0, 1, 2]),
];

/// Each data type, with the bytes of one channel.
#[rustfmt::skip]
const TYPES: [(u32, u64); 12] = [
    (CL_SNORM_INT8, 1), (CL_SNORM_INT16, 2), (CL_UNORM_INT8, 1), (CL_UNORM_INT16, 2), (CL_SIGNED_INT8, 1), (CL_SIGNED_INT16, 2),
    (CL_SIGNED_INT32, 4), (CL_UNSIGNED_INT8, 1), (CL_UNSIGNED_INT16, 2), (CL_UNSIGNED_INT32, 4), (CL_HALF_FLOAT, 2), (CL_FLOAT, 4),
];

/// A `cl_image_desc`.
#[derive(Default, FromBytes)]
#[repr(C)]
pub struct ImageDesc {
    pub image_type: u32,
    pub image_width: u64,
    pub image_height: u64,
    pub image_depth: u64,
    pub image_array_size: u64,
    pub image_row_pitch: u64,
    pub image_slice_pitch: u64,
    pub num_mip_levels: u32,
    pub num_samples: u32,
    pub buffer: u64,
}

/// The `__rewarp_image` of `images.cl`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Descriptor {
    data: u64,
    row_pitch: u64,
    size: [u32; 3],
    order: u32,
    data_type: u32,
    channel_bytes: u32,
    channels: u32,
    components: [u8; 4],
}

calls! { c;
    #[Query] Status clGetSupportedImageFormats(context: u64, _: u64, _: u32, capacity: u32, out: u64, count: Out<u32>) => {
        c.state.contexts.get(context)?;
        let all = ORDERS.iter().flat_map(|order| TYPES.map(|(data_type, _)| [order.0, data_type]));
        c.list(&all.filter(|&it| format(it).is_some()).collect::<Vec<_>>(), capacity, out, count)
    };
    Handle clCreateImage(context: u64, flags: u64, format: u64, description: u64, pointer: u64) =>
        c.create_image(context, flags, format, c.image_desc(description)?, pointer);
    Handle clCreateImageWithProperties(context: u64, _: u64, flags: u64, format: u64, description: u64, pointer: u64) =>
        c.create_image(context, flags, format, c.image_desc(description)?, pointer);
    Handle clCreateImage2D(context: u64, flags: u64, format: u64, width: u64, height: u64, pitch: u64, pointer: u64) => {
        let description = ImageDesc {
            image_type: CL_MEM_OBJECT_IMAGE2D, image_width: width, image_height: height, image_row_pitch: pitch, ..ImageDesc::default()
        };
        c.create_image(context, flags, format, description, pointer)
    };
    Handle clCreateImage3D(context: u64, flags: u64, format: u64, width: u64, height: u64, depth: u64, row: u64, slice: u64, pointer: u64) => {
        let description = ImageDesc {
            image_type: CL_MEM_OBJECT_IMAGE3D, image_width: width, image_height: height, image_depth: depth,
            image_row_pitch: row, image_slice_pitch: slice, ..ImageDesc::default()
        };
        c.create_image(context, flags, format, description, pointer)
    };
    #[Query] Status clGetImageInfo(memory: u64, query: Query) => {
        let memory = c.state.memories.get(memory)?;
        let (it, _) = memory.image.ok_or(CL_INVALID_MEM_OBJECT)?;
        // A size that this kind of image lacks is reported as 0.
        let only = |kinds: &[u32], value| if kinds.contains(&it.kind) { value } else { 0u64 };
        let arrays = [CL_MEM_OBJECT_IMAGE1D_ARRAY, CL_MEM_OBJECT_IMAGE2D_ARRAY];
        let answer = info! { query.name;
            CL_IMAGE_FORMAT => [it.order, it.data_type],
            CL_IMAGE_ELEMENT_SIZE => it.element_bytes,
            CL_IMAGE_ROW_PITCH => it.row_pitch,
            CL_IMAGE_SLICE_PITCH => only(&[arrays[0], arrays[1], CL_MEM_OBJECT_IMAGE3D], it.row_pitch * it.size[1]),
            CL_IMAGE_WIDTH => it.size[0],
            CL_IMAGE_HEIGHT => only(&[CL_MEM_OBJECT_IMAGE2D, arrays[1], CL_MEM_OBJECT_IMAGE3D], it.size[1]),
            CL_IMAGE_DEPTH => only(&[CL_MEM_OBJECT_IMAGE3D], it.size[2]),
            CL_IMAGE_ARRAY_SIZE => only(&arrays, it.size[2]),
            CL_IMAGE_BUFFER => memory.parent,
            CL_IMAGE_NUM_MIP_LEVELS | CL_IMAGE_NUM_SAMPLES => 0u32,
        };
        c.answer(&query, answer)
    };
    Status clEnqueueReadImage(queue: u64, image: u64, blocking: u32, origin: u64, size: u64, row: u64, slice: u64, pointer: u64, events: Events) => {
        let (from, _) = c.image_box(queue, image, origin, size)?;
        let job = c.read_job(image, from, same_size_at(&from, true, pointer, [row, slice])?)?;
        c.command(queue, CL_COMMAND_READ_IMAGE, job, events, blocking, 0)
    };
    Status clEnqueueWriteImage(queue: u64, image: u64, blocking: u32, origin: u64, size: u64, row: u64, slice: u64, pointer: u64, events: Events) => {
        let (to, _) = c.image_box(queue, image, origin, size)?;
        let job = c.write_job(image, same_size_at(&to, true, pointer, [row, slice])?, to)?;
        c.command(queue, CL_COMMAND_WRITE_IMAGE, job, events, blocking, 0)
    };
    Status clEnqueueCopyImage(queue: u64, source: u64, target: u64, from: u64, to: u64, size: u64, events: Events) => {
        let (from, a) = c.image_box(queue, source, from, size)?;
        let (to, b) = c.image_box(queue, target, to, size)?;
        ensure((a.order, a.data_type) == (b.order, b.data_type), CL_IMAGE_FORMAT_MISMATCH)?;
        c.command(queue, CL_COMMAND_COPY_IMAGE, copy_job(from, to)?, events, 0, 0)
    };
    Status clEnqueueCopyImageToBuffer(queue: u64, image: u64, buffer: u64, origin: u64, size: u64, offset: u64, events: Events) => {
        let (from, _) = c.image_box(queue, image, origin, size)?;
        let to = c.buffer_range(queue, buffer, offset, from.width * from.rows * from.slices)?;
        c.command(queue, CL_COMMAND_COPY_IMAGE_TO_BUFFER, copy_job(from, same_size_at(&from, false, to.start, [0; 2])?)?, events, 0, 0)
    };
    Status clEnqueueCopyBufferToImage(queue: u64, buffer: u64, image: u64, offset: u64, origin: u64, size: u64, events: Events) => {
        let (to, _) = c.image_box(queue, image, origin, size)?;
        let from = c.buffer_range(queue, buffer, offset, to.width * to.rows * to.slices)?;
        c.command(queue, CL_COMMAND_COPY_BUFFER_TO_IMAGE, copy_job(same_size_at(&to, false, from.start, [0; 2])?, to)?, events, 0, 0)
    };
    Status clEnqueueFillImage(queue: u64, image: u64, colour: u64, origin: u64, size: u64, events: Events) => {
        let (to, image) = c.image_box(queue, image, origin, size)?;
        c.command(queue, CL_COMMAND_FILL_IMAGE, Job::Fill { to, pattern: pixel(&image, c.call.get(colour)?) }, events, 0, 0)
    };
    Handle clEnqueueMapImage(queue: u64, image: u64, blocking: u32, flags: u64, origin: u64, size: u64, row: Out<u64>, slice: Out<u64>, events: Events) => {
        let (part, it) = c.image_box(queue, image, origin, size)?;
        c.call.put(row, part.row_pitch)?;
        c.call.put_optional(slice, if it.size[2] > 1 { part.slice_pitch } else { 0 })?;
        let (job, pointer) = c.map(image, part, flags)?;
        c.command(queue, CL_COMMAND_MAP_IMAGE, job, events, blocking, pointer)
    };

    Handle clCreateSampler(context: u64, normalized: u32, addressing: u32, filter: u32) => c.create_sampler(context, normalized, addressing, filter);
    Handle clCreateSamplerWithProperties(context: u64, list: u64) => {
        let (pairs, _) = c.properties(list)?;
        let get = |name: u32, default| pairs.iter().find(|pair| pair[0] == u64::from(name)).map_or(default, |pair| pair[1] as u32);
        let addressing = get(CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP);
        let filter = get(CL_SAMPLER_FILTER_MODE, CL_FILTER_NEAREST);
        c.create_sampler(context, get(CL_SAMPLER_NORMALIZED_COORDS, 1), addressing, filter)
    };
    Status clRetainSampler(sampler: u64) => c.state.samplers.retain(sampler);
    Status clReleaseSampler(sampler: u64) => c.state.samplers.release(sampler).map(drop);
    #[Query] Status clGetSamplerInfo(sampler: u64, query: Query) => {
        let sampler = c.state.samplers.object(sampler)?;
        let Argument::Sampler { normalized, addressing, filter } = sampler.value else { return Err(CL_INVALID_SAMPLER.into()) };
        let answer = info! { query.name;
            CL_SAMPLER_REFERENCE_COUNT => sampler.references,
            CL_SAMPLER_CONTEXT => sampler.context,
            CL_SAMPLER_NORMALIZED_COORDS => u32::from(normalized),
            CL_SAMPLER_ADDRESSING_MODE => addressing,
            CL_SAMPLER_FILTER_MODE => filter,
        };
        c.answer(&query, answer)
    };
}

/// A format's entry in `ORDERS`, and the bytes of one channel. Returns `None` if the format is unsupported.
fn format([order, data_type]: [u32; 2]) -> Option<(&'static [usize], u64)> {
    let channels = ORDERS.iter().find(|it| it.0 == order)?.1;
    let bytes = TYPES.iter().find(|it| it.0 == data_type)?.1;
    let is_8_bit_only = matches!(order, CL_BGRA | CL_ARGB);
    if is_8_bit_only && bytes != 1 { None } else { Some((channels, bytes)) }
}

/// Encodes a fill colour as one pixel of `image`. Its words are integers for an integer format, and else floats' bits.
fn pixel(image: &Image, colour: [u32; 4]) -> Vec<u8> {
    let (channels, bytes) = format([image.order, image.data_type]).unwrap_or_default();
    let most = u32::MAX >> (32 - 8 * bytes);
    let most_signed = i32::MAX >> (32 - 8 * bytes);
    let encode = |value: u32| match image.data_type {
        CL_UNORM_INT8 | CL_UNORM_INT16 => {
            (f32::from_bits(value).clamp(0.0, 1.0) * most as f32).round_ties_even() as u32
        }
        CL_SNORM_INT8 | CL_SNORM_INT16 => {
            (f32::from_bits(value).clamp(-1.0, 1.0) * most_signed as f32).round_ties_even() as i32 as u32
        }
        CL_SIGNED_INT8 | CL_SIGNED_INT16 => (value as i32).clamp(-most_signed - 1, most_signed) as u32,
        CL_HALF_FLOAT => half::f16::from_f32(f32::from_bits(value)).to_bits().into(),
        // Unsigned integers saturate. For the 32-bit types `most` is all ones, so their bits pass unchanged.
        _ => value.min(most),
    };
    channels
        .iter()
        .flat_map(|&component| encode(colour[component]).to_bytes().into_iter().take(bytes as usize))
        .collect()
}

/// A box of the same size as `region`, at `start`. The `pitches` are of rows and slices, and 0 leaves no gaps.
fn same_size_at(region: &Region, on_host: bool, start: u64, pitches: [u64; 2]) -> Result<Region> {
    cuboid(on_host, start, [0; 3], [region.width, region.rows, region.slices], pitches)
}

impl Cx<'_, '_> {
    fn create_sampler(&mut self, context: u64, normalized: u32, addressing: u32, filter: u32) -> Result<u64> {
        self.state.contexts.get(context)?;
        let known = (CL_ADDRESS_NONE..=CL_ADDRESS_MIRRORED_REPEAT).contains(&addressing)
            && [CL_FILTER_NEAREST, CL_FILTER_LINEAR].contains(&filter);
        ensure(known, CL_INVALID_VALUE)?;
        Ok(self
            .state
            .samplers
            .add(context, Argument::Sampler { normalized: normalized != 0, addressing, filter }))
    }

    fn image_desc(&self, at: u64) -> Result<ImageDesc> {
        let bytes = self.call.bytes(at, size_of::<ImageDesc>() as u64).unwrap_or_default();
        Ok(ImageDesc::read_from_bytes(&bytes).map_err(|_| CL_INVALID_IMAGE_DESCRIPTOR)?)
    }

    /// Checks the description, gives the image its memory, and puts its [`Descriptor`] on the device. `pointer` is the
    /// program's `host_ptr`, which may be null.
    fn create_image(
        &mut self,
        context: u64,
        flags: u64,
        format_at: u64,
        description: ImageDesc,
        pointer: u64,
    ) -> Result<u64> {
        let ImageDesc {
            image_type: kind,
            image_width: width,
            image_height: height,
            image_depth: depth,
            image_array_size: layers,
            buffer,
            ..
        } = description;
        // The device offers neither mipmaps, nor multisampling, nor other images over a buffer's memory.
        let is_plain = description.num_mip_levels <= 1 && description.num_samples == 0;
        ensure(
            is_plain && (buffer == 0 || kind == CL_MEM_OBJECT_IMAGE1D_BUFFER),
            CL_INVALID_IMAGE_DESCRIPTOR,
        )?;
        let [order, data_type] = self.call.get(format_at).map_err(|_| CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
        let (channels, bytes) = format([order, data_type]).ok_or(CL_IMAGE_FORMAT_NOT_SUPPORTED)?;
        let (size, limit) = match kind {
            CL_MEM_OBJECT_IMAGE1D_BUFFER => ([width, 1, 1], CL_DEVICE_IMAGE_MAX_BUFFER_SIZE),
            CL_MEM_OBJECT_IMAGE1D => ([width, 1, 1], CL_DEVICE_IMAGE2D_MAX_WIDTH),
            CL_MEM_OBJECT_IMAGE1D_ARRAY => ([width, 1, layers], CL_DEVICE_IMAGE2D_MAX_WIDTH),
            CL_MEM_OBJECT_IMAGE2D => ([width, height, 1], CL_DEVICE_IMAGE2D_MAX_WIDTH),
            CL_MEM_OBJECT_IMAGE2D_ARRAY => ([width, height, layers], CL_DEVICE_IMAGE2D_MAX_WIDTH),
            CL_MEM_OBJECT_IMAGE3D => ([width, height, depth], CL_DEVICE_IMAGE3D_MAX_WIDTH),
            _ => return Err(CL_INVALID_IMAGE_DESCRIPTOR.into()),
        };
        ensure(
            size.iter().all(|it| (1..=self.state.description.number(limit)).contains(it)),
            CL_INVALID_IMAGE_SIZE,
        )?;
        let element_bytes = bytes * channels.len() as u64;
        // The layout of the program's pixels. `cuboid` refuses a null base, so 1 stands in for null here.
        let host_layout = cuboid(
            true,
            pointer.max(1),
            [0; 3],
            [width * element_bytes, size[1], size[2]],
            [description.image_row_pitch, description.image_slice_pitch],
        );
        let host_layout = Region { start: pointer, ..host_layout.map_err(|_| CL_INVALID_IMAGE_DESCRIPTOR)? };
        // With `CL_MEM_USE_HOST_PTR`, a map returns the program's own memory. So the image keeps that row pitch.
        let keeps_pitch = flags & CL_MEM_USE_HOST_PTR != 0;
        let row_pitch = if keeps_pitch { host_layout.row_pitch } else { host_layout.width };
        // An image has no slice pitch of its own, so the slices must then follow each other without gaps.
        ensure(
            !keeps_pitch || size[2] == 1 || host_layout.slice_pitch == row_pitch * size[1],
            CL_INVALID_IMAGE_DESCRIPTOR,
        )?;
        // The last row has no padding.
        let len = row_pitch.saturating_mul(size[1] * size[2] - 1).saturating_add(host_layout.width);
        let mut memory = if kind == CL_MEM_OBJECT_IMAGE1D_BUFFER {
            let whole = self
                .state
                .memories
                .get(buffer)
                .ok()
                .filter(|it| it.size >= len)
                .ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?
                .clone();
            self.state.memories.retain(buffer)?;
            Memory { start: whole.start, size: len, flags, parent: buffer, ..Memory::default() }
        } else {
            let memory = self.new_memory(context, flags, len, pointer)?;
            self.initialize(
                &memory,
                if keeps_pitch { rewarp_device::linear(true, pointer, len) } else { host_layout },
            )?;
            memory
        };
        let contents = Descriptor {
            data: memory.start,
            row_pitch,
            size: size.map(|it| it as u32),
            order,
            data_type,
            channel_bytes: bytes as u32,
            channels: channels.len() as u32,
            components: std::array::from_fn(|channel| channels.get(channel).map_or(0, |&it| it as u8)),
        };
        let descriptor = self.allocate(size_of::<Descriptor>() as u64, AllocationKind::Constant)?;
        self.state.device.initialize(self.call.host, DeviceAddr(descriptor), contents.as_bytes())?;
        memory.owned.push(descriptor);
        memory.image = Some((Image { kind, order, data_type, element_bytes, size, row_pitch }, descriptor));
        Ok(self.state.memories.add(context, memory))
    }

    /// The device memory of a box of pixels, and its image. `origin` and `size` each point to three numbers in the
    /// program's memory.
    fn image_box(&mut self, queue: u64, memory: u64, origin: u64, size: u64) -> Result<(Region, Image)> {
        let (start, image) = self.memory_for(queue, memory).map(|it| (it.start, it.image))?;
        let (image, _) = image.ok_or(CL_INVALID_MEM_OBJECT)?;
        let mut origin_and_size: [[u64; 3]; 2] = [self.call.get(origin)?, self.call.get(size)?];
        // OpenCL gives a 1D array's layer as the second coordinate. Here layers are slices, which are the third.
        if image.kind == CL_MEM_OBJECT_IMAGE1D_ARRAY {
            origin_and_size.iter_mut().for_each(|place| place.swap(1, 2));
        }
        ensure(
            (0..3).all(|axis| {
                origin_and_size[0][axis].saturating_add(origin_and_size[1][axis]) <= image.size[axis]
            }),
            CL_INVALID_VALUE,
        )?;
        let [origin, size] = origin_and_size.map(|[x, y, z]| [x * image.element_bytes, y, z]);
        Ok((cuboid(false, start, origin, size, [image.row_pitch, image.row_pitch * image.size[1]])?, image))
    }
}
