//! A test double for `libcuda.so.1` and `libamdhip64`: the documented calls that the vendor back end makes, on the software device.
//!
//! `FAKE_CUDA=crash` aborts in the program's first kernel, and `FAKE_CUDA=noise` flips a bit of its first argument's
//! memory. `FAKE_CUDA_PTX` names the PTX to run in place of an image that has only machine code.

#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod gpu;

use std::ffi::{CStr, c_char};

use gpu::{Status, with};
use rewarp_schema::{DeviceAddr, Dim3};

macro_rules! exports {
    ($gpu:ident; $($($name:ident)|+: $parameters:tt => $body:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        #[allow(unused_variables, unused_unsafe)]
        pub unsafe extern "C" fn $name $parameters -> u32 {
            // SAFETY: the caller passes the pointers that cuda.h asks for.
            with(|$gpu| unsafe { Status::code($body) })
        }
    )+)*};
}

exports! { gpu;
    hipSetDevice | hipMemRelease | hipMemSetAccess | hipDeviceSetLimit: () => ();
    cuInit | cuCtxSetCurrent | cuFuncLoad | cuFuncSetAttribute | cuMemRelease | cuMemSetAccess | cuCtxSetLimit: () => ();
    cuDeviceGet: (out: *mut i32) => *out = 0;
    cuDevicePrimaryCtxRetain | cuMemCreate | hipMemCreate: (out: *mut u64) => *out = 1;
    cuDeviceGetName: (out: *mut [u8; 9]) => *out = *b"Fake GPU\0";
    cuDeviceGetUuid_v2: (out: *mut [u8; 16]) => *out = [7; 16];
    cuMemGetInfo_v2 | hipMemGetInfo: (free: *mut u64, total: *mut u64) => (*free, *total) = (1 << 30, 1 << 30);
    cuDeviceGetAttribute: (out: *mut i32, attribute: u32) => *out = rewarp_cuda_hip::software_attribute(attribute);
    cuMemGetAllocationGranularity | hipMemGetAllocationGranularity: (out: *mut u64) => *out = gpu::GRANULE;
    cuMemAddressReserve | hipMemAddressReserve: (out: *mut u64, len: u64, _: u64, hint: u64) => gpu.reserve(hint, len).map(|()| *out = hint);
    cuMemMap | hipMemMap: (at: u64, len: u64) => gpu.map(at, len);
    cuMemUnmap | hipMemUnmap: (at: u64, len: u64) => gpu.unmap(at, len);
    cuMemAlloc_v2: (out: *mut u64, len: u64) => *out = gpu.allocate(len).0;
    cuMemsetD8_v2 | hipMemsetD8: (at: u64, value: u8, len: usize) => gpu.write(at, &vec![value; len]);
    cuMemcpyHtoD_v2 | hipMemcpyHtoD: (at: u64, from: *const u8, len: usize) => gpu.write(at, std::slice::from_raw_parts(from, len));
    cuMemcpyDtoH_v2 | hipMemcpyDtoH: (to: *mut u8, at: u64, len: usize) => gpu.read(at, std::slice::from_raw_parts_mut(to, len));
    cuModuleLoadData | hipModuleLoadData: (out: *mut u64, image: *const u8) => gpu.load(image_at(image)).map(|module| *out = module);
    cuModuleGetGlobal_v2 | hipModuleGetGlobal: (at: *mut u64, len: *mut u64, module: u64, name: *const c_char) =>
        gpu.variable(module, CStr::from_ptr(name)).map(|(DeviceAddr(start), size)| (*at, *len) = (start, size));
    cuModuleGetFunction | hipModuleGetFunction: (out: *mut u64, module: u64, name: *const c_char) =>
        gpu.functions(module).find(|&it| gpu.name(it) == CStr::from_ptr(name)).map(|it| *out = it).ok_or(500);
    cuModuleGetFunctionCount: (out: *mut u32, module: u64) => *out = gpu.functions(module).count() as u32;
    cuModuleEnumerateFunctions: (out: *mut u64, _: u32, module: u64) =>
        gpu.functions(module).enumerate().for_each(|(i, function)| *out.add(i) = function);
    cuFuncGetName: (out: *mut *const c_char, function: u64) => *out = gpu.name(function).as_ptr();
    cuFuncGetAttribute | hipFuncGetAttribute: (out: *mut u32, attribute: usize, function: u64) => {
        let kernel = gpu.kernel(function);
        *out = [kernel.max_threads_per_block.unwrap_or(1024), kernel.static_shared_bytes, 0, 0, 24, 80, 80, 0][attribute]
    };
    cuFuncGetParamInfo: (function: u64, index: usize, offset: *mut usize, size: *mut usize) =>
        gpu.kernel(function).parameters.get(index).map(|it| (*offset, *size) = (it.start, it.len())).ok_or(1);
    cuLaunchKernel | cuLaunchCooperativeKernel | hipModuleLaunchKernel | hipModuleLaunchCooperativeKernel: (
        function: u64, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32, _: u64, pointers: *const *const u8
    ) => {
        let mut arguments = Vec::new();
        for (i, range) in gpu.kernel(function).parameters.iter().enumerate() {
            arguments.resize(range.start, 0);
            arguments.extend(std::slice::from_raw_parts(*pointers.add(i), range.len()));
        }
        gpu.launch(function, [Dim3 { x: a, y: b, z: c }, Dim3 { x, y, z }], shared, arguments)
    };
    cuCtxSynchronize | hipDeviceSynchronize: () => gpu.health;

    hipGetDeviceCount: (out: *mut u32) => *out = 1;
    hipGetDevicePropertiesR0600: (out: *mut [u8; 1472]) => {
        *out = [0; 1472];
        out.cast::<[u8; 8]>().write(*b"Fake GPU");
        out.byte_add(288).cast::<u64>().write_unaligned(1 << 30);
        out.byte_add(1160).cast::<[u8; 6]>().write(*b"gfx942")
    };
    hipDeviceGetAttribute: (out: *mut i32, attribute: u32) => rewarp_cuda_hip::hip_software_attribute(attribute).map(|it| *out = it).ok_or(1);
}

/// A fat binary, PTX text, or the last code object of an offload bundle.
unsafe fn image_at<'a>(at: *const u8) -> &'a [u8] {
    // SAFETY: a container's header gives its sizes, and text ends in NUL.
    unsafe {
        if at.cast::<u32>().read_unaligned() == 0xba55_ed50 {
            std::slice::from_raw_parts(at, 16 + at.add(8).cast::<usize>().read_unaligned())
        } else if at.cast::<[u8; 4]>().read() == *b"__CL" {
            let word = |offset: usize| at.add(offset).cast::<usize>().read_unaligned();
            let mut entry = 32;
            (1..word(24)).for_each(|_| entry += 24 + word(entry + 16));
            std::slice::from_raw_parts(at.add(word(entry)), word(entry + 8))
        } else {
            CStr::from_ptr(at.cast()).to_bytes()
        }
    }
}
