//! Host events: what the kernel, the CPU and the GPU runtime did to the program.
//!
//! An event has a cause, which says where the thread stops, and a list of [`Effect`]s, which say what changes there.
//! Replay only applies the effects, and so needs to know no syscall.

mod encoding;

use std::path::PathBuf;

use crate::{Blob, FileNumber, HostAddr, Pid, Ticks, Tid};

/// Replay runs thread `tid` until it is at `ticks` and `pc`, and then applies the effects in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostEvent {
    pub tid: Tid,
    pub ticks: Ticks,
    pub pc: HostAddr,
    /// A hash of the general registers before the effects, by which replay notices that it has diverged.
    pub digest: u32,
    pub cause: Cause,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// The first event, which creates the first process. Its id is the event's `tid`.
    #[default]
    Start,
    Syscall(u32),
    /// An instruction whose result the program's state does not decide, such as `rdtsc`.
    Instruction,
    /// A call of a GPU runtime.
    Trap(u32),
    /// The thread stops here for now, or for good.
    Pause,
    /// `rcx` tells how far a `rep` instruction got before it faulted.
    Signal {
        number: i32,
        rcx: u64,
    },
}

/// One change to the event's thread or to its memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Sets a general register. `index` counts the words of `user_regs_struct`.
    Register {
        index: u8,
        value: u64,
    },
    /// Sets the vector registers from an XSAVE area in the standard layout, less its trailing zeros.
    Vectors(Vec<u8>),
    Write {
        at: HostAddr,
        bytes: Vec<u8>,
    },
    WriteStored {
        at: HostAddr,
        bytes: Blob,
    },
    /// `len` bytes of shared memory become `bytes`, and then zeros.
    WriteShared {
        number: u32,
        offset: u64,
        len: u64,
        bytes: Blob,
    },
    /// No mapping shows the shared memory with this number, or will again.
    ReleaseShared(u32),
    Map(Box<Mapping>),
    Unmap {
        at: HostAddr,
        len: u64,
    },
    Protect {
        at: HostAddr,
        len: u64,
        prot: i32,
    },
    Remap {
        at: HostAddr,
        len: u64,
        to: HostAddr,
        new_len: u64,
    },
    /// Private pages go back to what they held when they were mapped.
    Discard {
        at: HostAddr,
        len: u64,
    },
    /// The program wrote this memory to the recording's standard output or error.
    Output {
        fd: i32,
        at: HostAddr,
        len: u64,
        /// The bytes' CRC-32, or 0 if it is not known.
        digest: u32,
    },
    OutputStored {
        fd: i32,
        bytes: Blob,
    },
    /// A new thread, with this one's registers, and either its memory or a copy.
    Spawn {
        tid: Tid,
        pid: Pid,
        shares_memory: bool,
    },
    /// The thread becomes the only one of its process, takes its id, and gets empty memory.
    Exec(Box<Image>),
    /// The event's remaining effects apply to this thread.
    Select(Tid),
    Name(Vec<u8>),
    EndThread,
    /// `status` is as `waitpid` gives it.
    EndProcess {
        pid: Pid,
        status: i32,
    },
    /// The code before this event is the recording's first to use this extension, such as `avx2`.
    Feature(String),
    /// What the recording's CPU gives for `rsqrtss` from 1 to 4, and for `rcpss` from 4 to 8. Each pair is the
    /// first input that has a result, and that result.
    Estimates(Vec<[u32; 2]>),
}

impl Effect {
    pub fn vectors(mut area: Vec<u8>) -> Self {
        area.truncate(area.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Self::Vectors(area)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub at: HostAddr,
    pub len: u64,
    /// `PROT_*` bits.
    pub prot: i32,
    /// The offset into the file or the shared memory.
    pub offset: u64,
    /// Empty for memory that has no file.
    pub path: PathBuf,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    Zeros,
    /// A private copy of this file.
    File(Blob),
    /// A private copy of a file of which the trace has only the pages that were touched.
    Partial(FileNumber),
    /// Mappings with one number share their memory, which starts as zeros.
    Shared(u32),
    /// Shows the shared memory with this number, except in the pages that the process has written.
    CopyOnWrite(u32),
}

/// A program that a process runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub path: PathBuf,
    /// Each ends with a NUL.
    pub arguments: Vec<u8>,
    pub auxv: Vec<u8>,
    /// What `cpuid` offers: leaf 1 `ecx` and `edx`, leaf 7 `ebx`, `ecx` and `edx`, leaf 0x80000001 `ecx`,
    /// and `eax` of leaf 7.1.
    pub features: Vec<u32>,
}
