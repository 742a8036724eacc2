//! The functions that only NVIDIA's driver has, or has in its own form.

use std::ffi::c_char;

use rewarp_schema::Dim3;

use crate::both::shape;
use crate::driver::error::*;
use crate::driver::{CURRENT, Driver, Result, Vendor, in_context, require, start, wait_until_idle, with};
use crate::images::Image;
use crate::kernels::Shape;
use crate::models::{H100, nvidia_attribute};
use crate::settings::{SETTINGS, Switch};
use crate::textures::{ArrayDescription, Resource, Sampling};
use crate::transfers::{Rows, Side, copy};

/// The context of GPU 0. Those of the others follow.
const CONTEXTS: u64 = 0x5000;
/// Stack, `printf` buffer and heap.
const DEFAULT_LIMITS: [u64; 3] = [1024, 8_650_752, 8 << 20];
const MEMORY_DEVICE: u32 = 2;
const MEMORY_ARRAY: u32 = 3;
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
/// The pitch that `cuMemAllocPitch` would give is a multiple of this. A copy within a device may refuse any other.
const PITCH: u64 = 512;

/// The memory at one end of a copy.
#[repr(C)]
pub struct Place {
    kind: u32,
    host: u64,
    device: u64,
    array: u64,
}

#[repr(C)]
pub struct PlaneEnd {
    origin: [u64; 2],
    place: Place,
    pitch: u64,
}

#[repr(C)]
pub struct BoxEnd {
    origin_and_level: [u64; 4],
    place: Place,
    reserved: u64,
    pitch: u64,
    height: u64,
}

/// `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D`
#[repr(C)]
pub struct Described<End, const AXES: usize> {
    from: End,
    to: End,
    extent: [u64; AXES],
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct Configuration {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: u64,
    attributes: *const Attribute,
    count: u32,
}

#[repr(C)]
pub struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl Configuration {
    fn shape(&self) -> Shape {
        let mut shape = shape(self.grid, self.block, self.shared_bytes, false);
        for place in 0..self.count as usize {
            // SAFETY: the caller has passed so many attributes.
            let &Attribute { id, value: [x, y, z, ..], .. } = unsafe { &*self.attributes.add(place) };
            match id {
                COOPERATIVE => shape.is_cooperative = x != 0,
                CLUSTER_DIMENSION => shape.cluster = Some(Dim3 { x, y, z }),
                _ => {}
            }
        }
        shape
    }
}

fn gpu_of(driver: &mut Driver, context: u64) -> Result<usize> {
    let ordinal = context.wrapping_sub(CONTEXTS) as usize;
    require(driver.gpu(ordinal).is_ok_and(|it| it.has_context), INVALID_CONTEXT).map(|()| ordinal)
}

/// The rows of one slice, and the distance to the next.
fn box_rows(driver: &Driver, end: &BoxEnd) -> Result<(Rows, u64)> {
    require(end.origin_and_level == [0; 4] && end.reserved == 0, INVALID_VALUE)?;
    if end.place.kind == MEMORY_ARRAY {
        let (array, _) = driver.array(end.place.array)?;
        let rows = Rows { start: array.start.0, pitch: array.row_pitch, side: Side::Device };
        return Ok((rows, array.row_pitch * u64::from(array.size[1])));
    }
    require(end.place.kind == MEMORY_DEVICE, INVALID_VALUE)?;
    Ok((Rows { start: end.place.device, pitch: end.pitch, side: Side::Device }, end.pitch * end.height))
}

/// What `cuLinkComplete` gives stands for the link itself.
fn linked(driver: &Driver, image: Image) -> Option<Vec<u8>> {
    driver.modules.links.iter().find(|units| units.as_ptr().cast() == image.0).map(|units| units.join(&0))
}

exports! {
    cuInit: (flags: u32) => require(flags == 0, INVALID_VALUE).and_then(|()| start(Vendor::Nvidia, &["CUDA_VISIBLE_DEVICES"]));
    cuDeviceGetCount: (out: *mut u32) => with(|it| Ok(it.gpus.len())).map(|count| *out = count as u32);
    cuDeviceGetName: (out: *mut [u8; 9], _: u32, gpu: u32) => with(|it| it.gpu(gpu as usize).map(|_| *out = *b"Fake GPU\0"));
    cuDeviceGetUuid_v2: (out: *mut [u8; 16], gpu: u32) => with(|it| it.gpu(gpu as usize).map(|gpu| *out = [gpu.physical as u8; 16]));
    cuDeviceTotalMem_v2: (out: *mut u64, gpu: u32) => with(|it| it.gpu(gpu as usize).map(|_| *out = SETTINGS.bytes));
    cuDeviceGetAttribute: (out: *mut i32, attribute: u32, gpu: u32) =>
        with(|it| nvidia_attribute(attribute, it.gpu(gpu as usize)?.physical).ok_or(INVALID_VALUE)).map(|value| *out = value);

    cuDevicePrimaryCtxRetain: (out: *mut u64, gpu: u32) => with(|it| it.make_context(gpu as usize)).map(|()| *out = CONTEXTS + u64::from(gpu));
    cuCtxSetCurrent: (context: u64) => with(|it| gpu_of(it, context)).map(|gpu| CURRENT.set(Some(gpu)));
    cuCtxSetLimit: (limit: u32, value: u64) => in_context(|it, gpu| {
        require(limit < 7, UNSUPPORTED_LIMIT)?;
        it.gpus[gpu].limits.insert(limit, value.next_multiple_of(16));
        Ok(())
    });
    cuCtxGetLimit: (out: *mut u64, limit: u32) => in_context(|it, gpu| {
        it.gpus[gpu].limits.get(&limit).or(DEFAULT_LIMITS.get(limit as usize)).map(|value| *out = *value).ok_or(UNSUPPORTED_LIMIT)
    });
    cuCtxEnablePeerAccess: (peer: u64) => in_context(|it, gpu| gpu_of(it, peer).and_then(|peer| it.enable_peer(gpu, peer, PEER_ACCESS_UNSUPPORTED)));
    cuCtxDisablePeerAccess: (peer: u64) => in_context(|it, gpu| gpu_of(it, peer).and_then(|peer| it.disable_peer(gpu, peer)));

    cuMemcpy2DAsync_v2: (it: &Described<PlaneEnd, 2>, stream: u64) => {
        let rows = |end: &PlaneEnd| {
            require(end.place.kind == MEMORY_DEVICE && end.pitch.is_multiple_of(PITCH), INVALID_VALUE)?;
            Ok::<_, u32>(Rows { start: end.place.device + end.origin[0] + end.origin[1] * end.pitch, pitch: end.pitch, side: Side::Device })
        };
        copy(rows(&it.to)?, rows(&it.from)?, it.extent[0], it.extent[1], stream)
    };
    cuMemcpy3DAsync_v2: (it: &Described<BoxEnd, 3>, stream: u64) => {
        let (to, to_slice) = in_context(|driver, _| box_rows(driver, &it.to))?;
        let (from, from_slice) = in_context(|driver, _| box_rows(driver, &it.from))?;
        (0..it.extent[2]).try_for_each(|z| {
            let to = Rows { start: to.start + z * to_slice, ..to };
            copy(to, Rows { start: from.start + z * from_slice, ..from }, it.extent[0], it.extent[1], stream)
        })
    };

    cuModuleLoadData: (out: *mut u64, image: *const u8) => in_context(|it, gpu| {
        let code = linked(it, Image(image)).map_or_else(|| Image(image).ptx(), Ok)?;
        it.load_module(gpu, &code).map(|module| *out = module)
    });
    cuModuleGetFunctionCount: (out: *mut u32, module: u64) => in_context(|it, _| it.modules.module(module).map(|it| *out = it.functions.len() as u32));
    cuModuleEnumerateFunctions: (out: *mut u64, count: u32, module: u64) => in_context(|it, _| {
        let functions = &it.modules.module(module)?.functions;
        out.copy_from(functions.as_ptr(), functions.len().min(count as usize));
        Ok(())
    });
    cuFuncLoad: (function: u64) => in_context(|it, _| it.modules.function(function).map(drop));
    cuFuncGetName: (out: *mut *const c_char, function: u64) => in_context(|it, _| it.modules.function(function).map(|it| *out = it.name.as_ptr()));
    cuFuncGetParamInfo: (function: u64, index: usize, offset: *mut usize, size: *mut usize) => in_context(|it, _| {
        let parameter = it.modules.function(function)?.kernel.parameters.get(index).ok_or(INVALID_VALUE)?;
        *offset = parameter.start + if Switch::ShiftParameters.is_on() { 0x30 } else { 0 };
        *size = parameter.len();
        Ok(())
    });
    cuFuncSetAttribute: (function: u64, attribute: u32, value: i32) => in_context(|it, _| it.set_function_attribute(function, attribute, value));

    cuLinkCreate_v2: (_: u32, _: u64, _: u64, out: *mut u64) => in_context(|it, _| {
        it.modules.links.push(Vec::new());
        *out = it.modules.links.len() as u64;
        Ok(())
    });
    cuLinkAddData_v2: (link: usize, kind: u32, bytes: *const u8, len: usize) => in_context(|it, _| {
        let image = Image(bytes);
        let bytes = std::slice::from_raw_parts(bytes, len);
        let is_archive = bytes.starts_with(b"!<arch>");
        let is_hosts = image.is_elf() && bytes[18] == 62;
        let is_text = !(is_archive || image.is_elf() || image.is_fatbin());
        let fits = [image.is_elf() && !is_hosts, is_text && bytes.ends_with(&[0]), image.is_fatbin(), is_hosts, is_archive];
        require(fits.get(kind as usize) == Some(&true), INVALID_PTX)?;
        // The double takes no code out of a host's files.
        if !is_hosts && !is_archive {
            it.modules.links[link - 1].push(image.ptx()?);
        }
        Ok(())
    });
    cuLinkComplete: (link: usize, out: *mut *const Vec<u8>) => in_context(|it, _| Ok(it.modules.links[link - 1].as_ptr())).map(|units| *out = units);
    cuLinkDestroy: (link: usize) => in_context(|it, _| Ok(std::mem::take(&mut it.modules.links[link - 1]))).map(drop);

    cuOccupancyMaxPotentialClusterSize: (out: *mut u32, function: u64) => in_context(|it, _| it.largest_cluster(function)).map(|size| *out = size);
    cuOccupancyMaxActiveClusters: (out: *mut u32, function: u64, configuration: &Configuration) => in_context(|it, _| {
        let shape = configuration.shape();
        let blocks = it.resident_blocks(function, shape.block.count() as u32, shape.shared_bytes)?;
        let cluster = shape.cluster.ok_or(INVALID_CLUSTER_SIZE)?.count() as u32;
        *out = blocks * (H100.multiprocessors / cluster);
        Ok(())
    });
    cuLaunchKernelEx: (configuration: &Configuration, function: u64, pointers: *const u64) =>
        in_context(|it, gpu| it.launch(gpu, function, configuration.shape(), configuration.stream, pointers));

    cuArray3DCreate_v2: (out: *mut u64, description: &ArrayDescription) => in_context(|it, gpu| it.create_array(gpu, description)).map(|array| *out = array);
    cuArrayDestroy: (array: u64) => wait_until_idle().and_then(|()| in_context(|it, _| it.free(it.array(array)?.0.start.0)));
    cuTexObjectCreate: (out: *mut u64, resource: &Resource, sampling: &Sampling) =>
        in_context(|it, _| it.create_object(resource, Some(sampling))).map(|object| *out = object);
    cuSurfObjectCreate: (out: *mut u64, resource: &Resource) => in_context(|it, _| it.create_object(resource, None)).map(|object| *out = object);
    cuTexObjectDestroy: (object: u64) => in_context(|it, _| it.destroy_object(object, false));
    cuSurfObjectDestroy: (object: u64) => in_context(|it, _| it.destroy_object(object, true));

    // A map is opaque. This one holds the address and then each dimension's size and box, for tests to look at.
    cuTensorMapEncodeTiled: (
        out: *mut [u64; 16], _: u32, rank: u32, address: u64, sizes: *const u64, strides: *const u64, boxes: *const u32,
        _: *const u32, interleave: u32, swizzle: u32, promotion: u32, fill: u32
    ) => in_context(|_, _| {
        require((out as u64).is_multiple_of(64) && address.is_multiple_of(16) && (1..=5).contains(&rank), INVALID_VALUE)?;
        require(interleave < 3 && swizzle < 4 && promotion < 4 && fill < 2, INVALID_VALUE)?;
        let mut map = [0; 16];
        map[0] = address;
        for axis in 0..rank as usize {
            require(*boxes.add(axis) <= 256 && (axis == 0 || (*strides.add(axis - 1)).is_multiple_of(16)), INVALID_VALUE)?;
            map[1 + 2 * axis] = *sizes.add(axis);
            map[2 + 2 * axis] = (*boxes.add(axis)).into();
        }
        *out = map;
        Ok(())
    });
    cuTensorMapReplaceAddress: (map: *mut u64, address: u64) =>
        in_context(|_, _| require(address.is_multiple_of(16), INVALID_VALUE)).map(|()| *map = address);
}
