//! The functions that CUDA's driver and HIP have alike.

use std::ffi::{CStr, c_char};

use rewarp_schema::Dim3;

use crate::driver::error::*;
use crate::driver::{Result, in_context, require, wait_until_idle, with};
use crate::kernels::Shape;
use crate::memory::Kind;
use crate::settings::{SETTINGS, Switch};
use crate::streams::{synchronize_event, synchronize_stream};
use crate::transfers::Side::{Device, Host};
use crate::transfers::{Rows, copy};

const NON_BLOCKING: u32 = 1;
/// The distance from registered memory to where GPUs see it, with [`Switch::ShiftHost`].
const HOST_SHIFT: u64 = 1 << 40;

/// `CUmemLocation`
#[repr(C)]
pub struct Location {
    kind: u32,
    id: u32,
}

/// `CUmemAllocationProp`
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
}

/// `CUmemAccessDesc`
#[repr(C)]
pub struct Access {
    location: Location,
    flags: u32,
}

impl Location {
    fn gpu(&self) -> Result<usize> {
        require(self.kind == 1, INVALID_VALUE).map(|()| self.id as usize)
    }
}

pub fn shape([a, b, c]: [u32; 3], [x, y, z]: [u32; 3], shared_bytes: u32, is_cooperative: bool) -> Shape {
    Shape {
        grid: Dim3 { x: a, y: b, z: c },
        block: Dim3 { x, y, z },
        cluster: None,
        shared_bytes,
        is_cooperative,
    }
}

exports! {
    cuDeviceGet | hipDeviceGet: (out: *mut u32, ordinal: u32) => with(|it| it.gpu(ordinal as usize).map(|_| *out = ordinal));
    cuDeviceCanAccessPeer | hipDeviceCanAccessPeer: (out: *mut u32, gpu: u32, peer: u32) =>
        with(|it| it.are_peers(gpu as usize, peer as usize)).map(|can| *out = can.into());
    cuDeviceGetP2PAttribute | hipDeviceGetP2PAttribute: (out: *mut u32, attribute: u32, gpu: u32, peer: u32) =>
        with(|it| it.are_peers(gpu as usize, peer as usize)).map(|can| *out = (can && attribute > 1).into());
    cuCtxSynchronize | hipDeviceSynchronize: () => wait_until_idle();

    cuMemGetInfo_v2 | hipMemGetInfo: (free: *mut u64, total: *mut u64) => in_context(|it, gpu| {
        *free = SETTINGS.bytes - it.gpus[gpu].used;
        *total = SETTINGS.bytes;
        Ok(())
    });
    cuMemGetAllocationGranularity | hipMemGetAllocationGranularity: (out: *mut u64, properties: &Properties) =>
        with(|it| require(properties.kind == 1, INVALID_VALUE).map(|()| *out = it.granule()));
    cuMemAddressReserve | hipMemAddressReserve: (out: *mut u64, len: u64, alignment: u64, hint: u64) =>
        in_context(|it, _| it.reserve(len, alignment, hint)).map(|start| *out = start);
    cuMemAddressFree | hipMemAddressFree: (at: u64, len: u64) => in_context(|it, _| it.unreserve(at, len));
    cuMemCreate | hipMemCreate: (out: *mut u64, len: u64, properties: &Properties) =>
        in_context(|it, _| it.create(len, properties.location.gpu()?)).map(|handle| *out = handle);
    cuMemRelease | hipMemRelease: (handle: u64) => in_context(|it, _| it.release(handle));
    cuMemMap | hipMemMap: (at: u64, len: u64, offset: u64, handle: u64) =>
        in_context(|it, _| require(offset == 0, INVALID_VALUE).and_then(|()| it.map(at, len, handle)));
    cuMemUnmap | hipMemUnmap: (at: u64, len: u64) => wait_until_idle().and_then(|()| in_context(|it, _| it.unmap(at, len)));
    cuMemSetAccess | hipMemSetAccess: (at: u64, len: u64, list: *const Access, count: usize) => in_context(|it, _| {
        let mut list = std::slice::from_raw_parts(list, count).iter();
        list.try_for_each(|access| it.set_access(at, len, access.location.gpu()?, access.flags))
    });
    cuMemAlloc_v2 | hipMalloc: (out: *mut u64, len: u64) => in_context(|it, gpu| it.allocate(len, Kind::Allocated { gpu })).map(|at| *out = at);
    cuMemAllocManaged | hipMallocManaged: (out: *mut u64, len: u64) => in_context(|it, _| it.allocate(len, Kind::Managed)).map(|at| *out = at);
    cuMemHostAlloc | hipHostMalloc: (out: *mut u64, len: u64) => in_context(|it, _| it.allocate(len, Kind::Pinned)).map(|at| *out = at);
    cuMemFree_v2 | hipFree: (at: u64) => wait_until_idle().and_then(|()| in_context(|it, _| it.free(at)));
    cuMemHostRegister_v2 | hipHostRegister: (at: u64, len: u64) => in_context(|it, _| it.register(at, len));
    cuMemHostUnregister | hipHostUnregister: (at: u64) => wait_until_idle().and_then(|()| in_context(|it, _| it.unregister(at)));
    cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer: (out: *mut u64, at: u64) => in_context(|it, _| {
        it.memory.region_at(at).ok_or(INVALID_VALUE)?;
        *out = if Switch::ShiftHost.is_on() { at + HOST_SHIFT } else { at };
        Ok(())
    });

    cuMemcpyHtoDAsync_v2 | hipMemcpyHtoDAsync: (to: u64, from: u64, len: u64, stream: u64) => copy(Device.at(to), Host.at(from), len, 1, stream);
    cuMemcpyDtoHAsync_v2 | hipMemcpyDtoHAsync: (to: u64, from: u64, len: u64, stream: u64) => copy(Host.at(to), Device.at(from), len, 1, stream);
    cuMemcpyDtoDAsync_v2 | hipMemcpyDtoDAsync: (to: u64, from: u64, len: u64, stream: u64) => copy(Device.at(to), Device.at(from), len, 1, stream);
    cuMemcpyPeerAsync | hipMemcpyPeerAsync: (to: u64, _: u64, from: u64, _: u64, len: u64, stream: u64) =>
        copy(crate::transfers::Side::Peer.at(to), crate::transfers::Side::Peer.at(from), len, 1, stream);
    cuMemsetD8Async | hipMemsetD8Async: (to: u64, value: u8, count: u64, stream: u64) =>
        in_context(|it, _| it.fill(Device.at(to), vec![value], count, 1, stream));
    cuMemsetD16Async | hipMemsetD16Async: (to: u64, value: u16, count: u64, stream: u64) =>
        in_context(|it, _| it.fill(Device.at(to), value.to_le_bytes().into(), count, 1, stream));
    cuMemsetD32Async | hipMemsetD32Async: (to: u64, value: u32, count: u64, stream: u64) =>
        in_context(|it, _| it.fill(Device.at(to), value.to_le_bytes().into(), count, 1, stream));
    cuMemsetD2D8Async | hipMemset2DAsync: (start: u64, pitch: u64, value: u8, width: u64, rows: u64, stream: u64) =>
        in_context(|it, _| it.fill(Rows { start, pitch, side: Device }, vec![value], width, rows, stream));

    cuCtxGetStreamPriorityRange | hipDeviceGetStreamPriorityRange: (least: *mut i32, greatest: *mut i32) => in_context(|_, _| {
        *least = 0;
        *greatest = -1;
        Ok(())
    });
    // A blocking stream would take turns with the default one, which the double lacks.
    cuStreamCreateWithPriority | hipStreamCreateWithPriority: (out: *mut u64, flags: u32) =>
        in_context(|it, gpu| require(flags == NON_BLOCKING, INVALID_VALUE).map(|()| *out = it.streams.create_stream(gpu)));
    cuStreamSynchronize | hipStreamSynchronize: (stream: u64) => synchronize_stream(stream);
    cuStreamWaitEvent | hipStreamWaitEvent: (stream: u64, event: u64) => in_context(|it, _| it.wait_for_event(stream, event));
    cuEventCreate | hipEventCreateWithFlags: (out: *mut u64) => in_context(|it, gpu| Ok(it.streams.create_event(gpu))).map(|event| *out = event);
    cuEventRecord | hipEventRecord: (event: u64, stream: u64) => in_context(|it, _| it.record(event, stream));
    cuEventQuery | hipEventQuery: (event: u64) => in_context(|it, _| it.streams.query(event));
    cuEventSynchronize | hipEventSynchronize: (event: u64) => synchronize_event(event);
    cuEventElapsedTime | hipEventElapsedTime: (out: *mut f32, start: u64, end: u64) =>
        in_context(|it, _| it.streams.milliseconds(start, end)).map(|time| *out = time);

    cuModuleUnload | hipModuleUnload: (module: u64) => wait_until_idle().and_then(|()| in_context(|it, _| it.unload_module(module)));
    cuModuleGetGlobal_v2 | hipModuleGetGlobal: (at: *mut u64, len: *mut u64, module: u64, name: *const c_char) => {
        let bytes = in_context(|it, _| it.modules.variable(module, CStr::from_ptr(name)))?;
        *at = bytes.start;
        *len = bytes.end - bytes.start;
        Ok(())
    };
    cuModuleGetFunction | hipModuleGetFunction: (out: *mut u64, module: u64, name: *const c_char) =>
        in_context(|it, _| it.modules.function_named(module, CStr::from_ptr(name))).map(|function| *out = function);
    cuFuncGetAttribute | hipFuncGetAttribute: (out: *mut i32, attribute: u32, function: u64) =>
        in_context(|it, _| it.function_attribute(function, attribute)).map(|value| *out = value);
    cuOccupancyMaxActiveBlocksPerMultiprocessor | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor: (
        out: *mut u32, function: u64, threads: u32, shared: u32
    ) => in_context(|it, _| it.resident_blocks(function, threads, shared)).map(|blocks| *out = blocks);
    cuLaunchKernel | hipModuleLaunchKernel: (
        function: u64, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32, stream: u64, pointers: *const u64
    ) => in_context(|it, gpu| it.launch(gpu, function, shape([a, b, c], [x, y, z], shared, false), stream, pointers));
    cuLaunchCooperativeKernel | hipModuleLaunchCooperativeKernel: (
        function: u64, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32, stream: u64, pointers: *const u64
    ) => in_context(|it, gpu| it.launch(gpu, function, shape([a, b, c], [x, y, z], shared, true), stream, pointers));
}
