//! Cores: both sides of a program at one moment, in one file.
//!
//! The file is a standard ELF core of the host, then a trace with no host events, then a trailer: the trace's
//! offset and [`MAGIC`]. The trace holds the mapped files, the device, and a [`Manifest`] as one more file.

mod elf;
mod frozen;
mod moment;
mod read;
mod secrets;
mod write;

use std::path::PathBuf;

pub use moment::Moment;
pub use read::{is_core, open};
use rewarp_host::Registers;
use serde::{Deserialize, Serialize};
pub use write::{Extras, write};

use crate::tensor::NamedTensor;

const MAGIC: &[u8; 8] = b"RWRPCORE";
/// The manifest's path among the trace's files. It cannot clash, since no mapped file has a relative path.
const MANIFEST: &str = "manifest.json";

/// What a core holds besides memory and files.
#[derive(Serialize, Deserialize)]
struct Manifest {
    pid: i32,
    /// The current one first.
    threads: Vec<SavedThread>,
    auxv: Vec<u8>,
    executable: PathBuf,
    segments: Vec<Segment>,
    launch: Option<frozen::Launch>,
    /// The current launch, and whether the position is at its end. They are set even where `launch` is `None`, as for a
    /// boundary-only launch.
    #[serde(default)]
    launch_index: u64,
    #[serde(default)]
    has_launch_ended: bool,
    /// The host's return addresses at the call that made the launch.
    #[serde(default)]
    callers: Vec<u64>,
    #[serde(default)]
    tensors: Vec<NamedTensor>,
}

#[derive(Serialize, Deserialize)]
struct SavedThread {
    tid: i32,
    name: String,
    /// As in `user_regs_struct`.
    general: [u64; 27],
    fxsave: Vec<u8>,
    ymm_high: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Segment {
    start: u64,
    len: u64,
    prot: i32,
    /// The mapped file, and the offset in it.
    file: Option<(PathBuf, u64)>,
    /// Where the bytes are in the core.
    offset: u64,
}

macro_rules! saved_registers {
    ($($name:ident)*) => {
        impl SavedThread {
            fn new(tid: i32, name: String, registers: &Registers) -> Self {
                let general = [$(registers.general.$name),*];
                let fxsave = registers.fxsave.into();
                let ymm_high = registers.ymm_high.into();
                Self { tid, name, general, fxsave, ymm_high }
            }

            fn registers(&self) -> Option<Registers> {
                let [$($name),*] = self.general;
                let fxsave = *self.fxsave.first_chunk()?;
                let ymm_high = *self.ymm_high.first_chunk()?;
                Some(Registers { general: libc::user_regs_struct { $($name),* }, fxsave, ymm_high })
            }
        }
    };
}

saved_registers!(
    r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip
    cs eflags rsp ss fs_base gs_base ds es fs gs
);
