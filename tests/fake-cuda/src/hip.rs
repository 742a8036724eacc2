//! The functions that only AMD's runtime has, or has in its own form.

use crate::driver::error::*;
use crate::driver::{CURRENT, Vendor, in_context, require, start, with};
use crate::images::Image;
use crate::models::amd_attribute;
use crate::settings::SETTINGS;
use crate::transfers::{Rows, Side, copy};

/// The size of `hipDeviceProp_tR0600`, and the places of `totalGlobalMem` and `gcnArchName` in it.
const PROPERTIES_BYTES: usize = 1472;
const TOTAL_BYTES: usize = 288;
const TARGET: usize = 1160;
const STACK_LIMIT: u32 = 0;
const HEAP_LIMIT: u32 = 2;
const WITHIN_DEVICE: u32 = 3;

exports! {
    hipGetDeviceCount: (out: *mut u32) => {
        start(Vendor::Amd, &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"])?;
        with(|it| Ok(it.gpus.len())).map(|count| *out = count as u32)
    };
    hipSetDevice: (gpu: u32) => with(|it| it.make_context(gpu as usize)).map(|()| CURRENT.set(Some(gpu as usize)));
    hipGetDevicePropertiesR0600: (out: &mut [u8; PROPERTIES_BYTES], gpu: u32) => {
        with(|it| it.gpu(gpu as usize).map(drop))?;
        let target = format!("{}:sramecc+:xnack-", SETTINGS.processor);
        out.fill(0);
        for (at, bytes) in [(0, &b"Fake GPU"[..]), (TOTAL_BYTES, &SETTINGS.bytes.to_le_bytes()), (TARGET, target.as_bytes())] {
            out[at..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    };
    hipDeviceGetAttribute: (out: *mut i32, attribute: u32, gpu: u32) =>
        with(|it| amd_attribute(attribute, it.gpu(gpu as usize)?.physical).ok_or(INVALID_VALUE)).map(|value| *out = value);
    hipDeviceSetLimit: (limit: u32, value: u64) => in_context(|it, gpu| {
        require(matches!(limit, STACK_LIMIT | HEAP_LIMIT), UNSUPPORTED_LIMIT)?;
        it.gpus[gpu].limits.insert(limit, value);
        Ok(())
    });
    hipDeviceGetLimit: (out: *mut u64, limit: u32) => in_context(|it, gpu| {
        require(matches!(limit, STACK_LIMIT | HEAP_LIMIT), UNSUPPORTED_LIMIT)?;
        *out = it.gpus[gpu].limits.get(&limit).copied().unwrap_or(if limit == STACK_LIMIT { 1024 } else { 8 << 20 });
        Ok(())
    });
    hipDeviceEnablePeerAccess: (peer: u32) => in_context(|it, gpu| it.enable_peer(gpu, peer as usize, INVALID_DEVICE));
    hipDeviceDisablePeerAccess: (peer: u32) => in_context(|it, gpu| it.disable_peer(gpu, peer as usize));
    hipMemcpy2DAsync: (to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, rows: u64, direction: u32, stream: u64) => {
        require(direction == WITHIN_DEVICE, INVALID_VALUE)?;
        let to = Rows { start: to, pitch: to_pitch, side: Side::Device };
        copy(to, Rows { start: from, pitch: from_pitch, side: Side::Device }, width, rows, stream)
    };
    hipModuleLoadData: (out: *mut u64, image: *const u8) =>
        in_context(|it, gpu| it.load_module(gpu, &Image(image).code_object()?)).map(|module| *out = module);
}
