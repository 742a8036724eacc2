//! A few functions of NVML. It sees all of the machine's GPUs, whichever are visible to CUDA.

use crate::driver::{Result, require};
use crate::settings::SETTINGS;

const INVALID_ARGUMENT: u32 = 2;
const INSUFFICIENT_SIZE: u32 = 7;
/// The handle of GPU 0. Those of the others follow.
const HANDLES: u64 = 0x9000;
const NAME: [u8; 9] = *b"Fake GPU\0";

fn index_of(handle: u64) -> Result<u32> {
    let index = handle.wrapping_sub(HANDLES);
    require(index < SETTINGS.gpus as u64, INVALID_ARGUMENT).map(|()| index as u32)
}

exports! {
    nvmlInit_v2: () => Ok(());
    nvmlDeviceGetCount_v2: (out: *mut u32) => {
        *out = SETTINGS.gpus as u32;
        Ok(())
    };
    nvmlDeviceGetHandleByIndex_v2: (index: u32, out: *mut u64) => index_of(HANDLES + u64::from(index)).map(|_| *out = HANDLES + u64::from(index));
    nvmlDeviceGetIndex: (gpu: u64, out: *mut u32) => index_of(gpu).map(|index| *out = index);
    nvmlDeviceGetName: (gpu: u64, out: *mut [u8; 9], len: u32) =>
        index_of(gpu).and(require(len as usize >= NAME.len(), INSUFFICIENT_SIZE)).map(|()| *out = NAME);
    nvmlDeviceGetMemoryInfo: (gpu: u64, out: *mut [u64; 3]) => index_of(gpu).map(|_| *out = [SETTINGS.bytes, SETTINGS.bytes, 0]);
    nvmlDeviceGetTemperature: (gpu: u64, _: u32, out: *mut u32) => index_of(gpu).map(|index| *out = 30 + index);
}
