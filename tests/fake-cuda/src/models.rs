//! The GPUs that the double poses as: an H100 SXM, and an Instinct with the MI250's counts.

use crate::settings::SETTINGS;

pub const CAPABILITY: u32 = 90;
/// The first release of ROCm that gives `sharedMemPerBlockOptin`.
const FIRST_WITH_OPT_IN: u32 = 603;
const MOST_THREADS: u32 = 1024;
const RESIDENT_THREADS: u32 = 2048;
const RESIDENT_BLOCKS: u32 = 32;

pub struct Model {
    pub multiprocessors: u32,
    warp: u32,
    /// Of one multiprocessor.
    registers: u32,
    shared_bytes: u32,
    /// Of one block.
    reserved_shared_bytes: u32,
    pub default_shared_bytes: u32,
    pub most_shared_bytes: u32,
}

pub static H100: Model = Model {
    multiprocessors: 132,
    warp: 32,
    registers: 64 << 10,
    shared_bytes: 228 << 10,
    reserved_shared_bytes: 1 << 10,
    default_shared_bytes: 48 << 10,
    most_shared_bytes: 227 << 10,
};

pub static INSTINCT: Model = Model {
    multiprocessors: 104,
    warp: 64,
    registers: 128 << 10,
    shared_bytes: 64 << 10,
    reserved_shared_bytes: 0,
    default_shared_bytes: 64 << 10,
    most_shared_bytes: 64 << 10,
};

impl Model {
    /// Each quarter of a multiprocessor has its own registers, and a thread gets them in eights.
    fn resident_warps(&self) -> u32 {
        self.registers / 4 / (SETTINGS.registers.next_multiple_of(8) * self.warp) * 4
    }

    pub fn most_threads(&self) -> u32 {
        MOST_THREADS.min(self.resident_warps() * self.warp)
    }

    pub fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> u32 {
        let by_warps = self.resident_warps().min(RESIDENT_THREADS / self.warp) / threads.div_ceil(self.warp);
        let by_shared =
            self.shared_bytes / (shared_bytes + self.reserved_shared_bytes).max(1).next_multiple_of(128);
        by_warps.min(by_shared).min(RESIDENT_BLOCKS)
    }
}

/// A `CUdevice_attribute`.
pub fn nvidia_attribute(attribute: u32, physical: usize) -> Option<i32> {
    let value = match attribute {
        1..=3 => MOST_THREADS,
        4 => 64,
        5 | 11 => i32::MAX as u32,
        6 | 7 => 65535,
        8 => H100.default_shared_bytes,
        9 | 12 | 82 => 64 << 10,
        10 | 51 => 32,
        13 => 1_980_000,
        14 | 30 => 512,
        16 => H100.multiprocessors,
        21 | 22 | 56 | 70 => 131_072,
        23 | 57 => 65536,
        24..=26 | 58..=60 => 16384,
        27 | 28 | 42 | 45 | 46 | 52 | 53 | 55 => 32768,
        29 | 39 | 43 => 2048,
        33 => 0x18 + physical as u32,
        36 => 2_619_000,
        37 => 5120,
        38 => 50 << 20,
        40 => 3,
        69 => 1 << 28,
        71 => 65000,
        72 => 2_097_120,
        75 => CAPABILITY / 10,
        76 => CAPABILITY % 10,
        81 => H100.shared_bytes,
        87 => 2,
        97 => H100.most_shared_bytes,
        106 => RESIDENT_BLOCKS,
        111 => H100.reserved_shared_bytes,
        126 => 4,
        15
        | 19
        | 31
        | 32
        | 41
        | 78..=80
        | 83
        | 88..=91
        | 95
        | 99
        | 102
        | 103
        | 107
        | 110
        | 112..=116
        | 119..=125
        | 127..=129
        | 132 => 1,
        ..=147 if attribute > 0 => 0,
        _ => return None,
    };
    Some(value as i32)
}

/// A `hipDeviceAttribute_t`.
pub fn amd_attribute(attribute: u32, physical: usize) -> Option<i32> {
    let value = match attribute {
        5 => 1_700_000,
        23 => 9,
        // The runtime divides a compute unit's threads by a block's most.
        25 => RESIDENT_THREADS / MOST_THREADS,
        26..=28 | 56 => MOST_THREADS,
        29 | 58 | 83 => i32::MAX as u32,
        30 | 31 | 71 | 72 => 65536,
        57 => RESIDENT_THREADS,
        63 => INSTINCT.multiprocessors,
        67 => 0x18 + physical as u32,
        74 | 76 | 10002 => INSTINCT.shared_bytes,
        75 if SETTINGS.rocm >= FIRST_WITH_OPT_IN => INSTINCT.shared_bytes,
        81 | 82 => 256,
        87 => INSTINCT.warp,
        3 | 8..=10 | 24 | 88..=90 | 10013 => 1,
        6 | 16 | 61 | 68 | 69 | 73 | 75 => 0,
        _ => return None,
    };
    Some(value as i32)
}
