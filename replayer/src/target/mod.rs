//! What a debugger reads of the CPU and of the GPU: threads, registers, memory and libraries.
//!
//! [`Target`] is that view, at the present position. `cpu.rs` and `gpu.rs` implement it on top of an engine, so the
//! code for packets need not know which side it serves.

mod cpu;
mod device_view;
mod gpu;
mod link_map;
mod placeholder;
mod registers;

use std::path::PathBuf;

pub use cpu::{Cpu, FXSAVE_XMM};
pub use device_view::{Location, ShadowCache};
pub use gpu::{Gpu, GpuFiles, lane_name};
pub use link_map::auxiliary;
pub use registers::{Register, describe};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    #[default]
    Cpu,
    Gpu,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Cpu, Side::Gpu];

    /// Where GDB's script keeps a breakpoint that prints nothing. No code is there.
    pub fn silent_address(self) -> u64 {
        match self {
            // A call of a null pointer must not look like a hit.
            Side::Cpu => 1,
            // GDB 13 masks a device breakpoint's address at random, which leaves only this one as it is.
            Side::Gpu => 0,
        }
    }
}

/// A thread as the protocol numbers it: a host thread id, or a lane's place in the focused warp, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ThreadId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub id: ThreadId,
    pub name: String,
    pub pc: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    /// A copy that the debugger can read.
    pub path: PathBuf,
    /// On the host, what is added to its addresses; on the device, its first address.
    pub base: u64,
    /// The dynamic linker's record of it, and its dynamic section, on the host.
    pub link_map: u64,
    pub dynamic: u64,
}

/// A run of memory with one protection. A gap has none.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub start: u64,
    pub len: u64,
    /// `PROT_*` bits.
    pub prot: i32,
    pub path: Option<PathBuf>,
}

/// One side of the program, at the present position.
pub trait Target {
    fn triple(&self) -> &str;

    fn pid(&self) -> u32;

    /// Never empty.
    fn threads(&self) -> Vec<Thread>;

    fn registers(&self) -> &[Register];

    /// `None` where the register holds no value.
    fn register(&self, thread: ThreadId, number: usize) -> Option<Vec<u8>>;

    /// Returns how many bytes were readable.
    fn read(&self, address: u64, into: &mut [u8]) -> usize;

    fn libraries(&self) -> Vec<Library>;

    fn auxv(&self) -> Option<Vec<u8>> {
        None
    }

    fn executable(&self) -> Option<PathBuf> {
        None
    }

    /// What is added to the addresses in the executable's file.
    fn executable_bias(&self) -> Option<u64> {
        None
    }

    fn region(&self, _address: u64) -> Option<Region> {
        None
    }
}
