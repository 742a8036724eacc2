//! The variables that change the double.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FAKE_CUDA` | A list of [`Switch`]es, with commas between |
//! | `FAKE_CUDA_GPUS`, `FAKE_CUDA_BYTES` | How many GPUs the machine has, and the memory of each |
//! | `FAKE_CUDA_REGISTERS` | How many registers each kernel has |
//! | `FAKE_CUDA_TRAP` | The error of a kernel that traps |
//! | `FAKE_CUDA_PTX` | A file of PTX, which runs in place of machine code that has none beside it |
//! | `FAKE_ROCM`, `FAKE_ROCM_GPU` | The release, as 602 for 6.2, and the processor |

use std::str::FromStr;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    /// `crash`: the process aborts in the program's first kernel.
    Crash,
    /// `noise`: each kernel flips a bit of the memory that its first argument points to.
    Noise,
    /// `instant`: kernels do nothing and take no time, for benchmarks.
    Instant,
    /// `ignore-hints`: a reservation lies wherever the kernel puts it.
    IgnoreHints,
    /// `refuse-hints`: a reservation with a hint fails.
    RefuseHints,
    /// `any-ptx`: machine code without its PTX runs as the PTX of another architecture that lies beside it.
    AnyPtx,
    /// `no-jit`: PTX is not compiled, as under `CUDA_DISABLE_PTX_JIT`.
    NoJit,
    /// `no-peers`: no GPU can reach another's memory.
    NoPeers,
    /// `shift-host`: GPUs see registered memory at other addresses.
    ShiftHost,
    /// `shift-variables`: modules' variables lie a little further on, as when other memory was taken first.
    ShiftVariables,
    /// `shift-parameters`: a kernel's parameters begin at 0x30, as a cubin's for sm_90 do if the first is aligned to 64.
    ShiftParameters,
}

pub struct Settings {
    switches: Vec<Switch>,
    pub gpus: usize,
    pub bytes: u64,
    pub registers: u32,
    pub trap: u32,
    pub rocm: u32,
    pub processor: String,
}

fn variable<T: FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is malformed")))
}

fn switch(name: &str) -> Switch {
    match name {
        "crash" => Switch::Crash,
        "noise" => Switch::Noise,
        "shift-variables" => Switch::ShiftVariables,
        "shift-parameters" => Switch::ShiftParameters,
        "instant" => Switch::Instant,
        "ignore-hints" => Switch::IgnoreHints,
        "refuse-hints" => Switch::RefuseHints,
        "any-ptx" => Switch::AnyPtx,
        "no-jit" => Switch::NoJit,
        "no-peers" => Switch::NoPeers,
        "shift-host" => Switch::ShiftHost,
        _ => panic!("FAKE_CUDA has no switch {name}"),
    }
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    switches: variable("FAKE_CUDA", String::new()).split_terminator(',').map(switch).collect(),
    gpus: variable("FAKE_CUDA_GPUS", 1),
    bytes: variable("FAKE_CUDA_BYTES", 81_559 << 20),
    registers: variable("FAKE_CUDA_REGISTERS", 24),
    trap: variable("FAKE_CUDA_TRAP", 719),
    rocm: variable("FAKE_ROCM", 700),
    processor: variable("FAKE_ROCM_GPU", "gfx942".into()),
});

impl Switch {
    pub fn is_on(self) -> bool {
        SETTINGS.switches.contains(&self)
    }
}
