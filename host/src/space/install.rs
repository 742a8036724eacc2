//! Maps rewarp's own memory, and other files of the supervisor, into a process.
//!
//! A process can only map memory itself, so it is made to issue the syscalls. `layout.rs` says what goes where.

use std::fs::File;
use std::ops::Range;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC,
    PROT_READ, PROT_WRITE,
};

use super::Space;
use crate::error::Attempt;
use crate::layout::*;
use crate::regions::Regions;
use crate::sys::descriptors;
use crate::sys::memory::Memory;
use crate::sys::shared::{Handle, SharedMemory};
use crate::sys::tracee::Tracee;
use crate::translate::caches::Caches;
use crate::translate::context::Context;
use crate::translate::{Mode, unique_number};
use crate::{Error, Result};

/// Where and how one of the supervisor's files is mapped.
pub struct Placement {
    pub range: Range<u64>,
    pub prot: i32,
    /// `MAP_*` bits.
    pub flags: i32,
    pub offset: u64,
    /// How the file is opened, which bounds what `mprotect` can allow later.
    pub access: i32,
}

/// Sets aside [`RESERVED`]. There is no doorbell yet, so the program's first instruction is made one for a moment.
fn reserve(tracee: &mut Tracee, memory: &Memory) -> Result<()> {
    let entry = tracee.registers().to("read registers")?.rip;
    let mut original = SYSCALL;
    memory.read(entry, &mut original)?;
    memory.write(entry, &SYSCALL)?;
    tracee.doorbell = entry;
    let len = RESERVED.end - RESERVED.start;
    let prot = PROT_READ | PROT_EXEC;
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
    let mapped = tracee.inject(libc::SYS_mmap, &[RESERVED.start, len, prot as u64, flags as u64, NO_FD, 0]);
    mapped.map_err(|error| match error.raw_os_error() {
        Some(libc::ENOMEM) => Error::Unsupported(format!(
            "the program's limit on address space leaves no room for rewarp's {} MB; raise `ulimit -v`",
            len >> 20
        )),
        _ => reserved_error(),
    })?;
    tracee.doorbell = DOORBELL;
    memory.write(entry, &original)
}

impl Space {
    /// Maps the routines, the context and an empty cache into a process that has just done `execve`.
    pub fn install(tracee: &mut Tracee, context: &Context, caches: &Caches, mode: Mode) -> Result<Self> {
        let memory = Memory::open(tracee.tid).to("open the program's memory")?;
        reserve(tracee, &memory)?;
        memory.write(STUBS, &caches.routines.0)?;
        let scratch = [SCRATCH.start, SCRATCH.end - SCRATCH.start, (PROT_READ | PROT_WRITE) as u64];
        tracee.inject(libc::SYS_mprotect, &scratch).to("map memory in the program")?;
        let program = std::fs::read_link(format!("/proc/{}/exe", tracee.tid)).to("name the program")?;
        let cache = caches.cache_for(&program, mode)?;
        let space = Self { memory, regions: Regions::default(), cache, version: unique_number(), clashes: 0 };
        space.map_context(tracee, context)?;
        space.map_cache(tracee)?;
        Ok(space)
    }

    pub fn map_context(&self, tracee: &mut Tracee, context: &Context) -> Result<()> {
        self.map_shared(tracee, &context.memory, span(CONTEXT, CONTEXT_BYTES), PROT_READ | PROT_WRITE)
    }

    pub(super) fn map_cache(&self, tracee: &mut Tracee) -> Result<()> {
        self.map_shared(tracee, &self.cache.borrow().memory, span(CACHE, CACHE_BYTES), PROT_READ | PROT_EXEC)
    }

    /// `prot` allows either writing or executing.
    fn map_shared(
        &self,
        tracee: &mut Tracee,
        memory: &SharedMemory,
        range: Range<u64>,
        prot: i32,
    ) -> Result<()> {
        let is_writable = prot & PROT_WRITE != 0;
        match memory.handle {
            Handle::File(ref file) => {
                let access = if is_writable { libc::O_RDWR } else { libc::O_RDONLY };
                self.map_file(tracee, file, Placement { range, prot, flags: MAP_SHARED, offset: 0, access })
            }
            Handle::SystemV(id) => {
                let access = if is_writable { 0 } else { libc::SHM_RDONLY | libc::SHM_EXEC };
                let args = [id as u64, range.start, (libc::SHM_REMAP | access) as u64];
                tracee
                    .inject(libc::SYS_shmat, &args)
                    .map(drop)
                    .to("share memory with the program under `ulimit -f`")
            }
        }
    }

    pub fn map_file(&self, tracee: &mut Tracee, file: &File, placement: Placement) -> Result<()> {
        let Placement { range, prot, flags, offset, access } = placement;
        let fd = descriptors::give(tracee, &self.memory, file, access).to("share memory with the program")?;
        let args =
            [range.start, range.end - range.start, prot as u64, (flags | MAP_FIXED) as u64, fd, offset];
        let mapped = tracee.inject(libc::SYS_mmap, &args);
        tracee.inject(libc::SYS_close, &[fd]).and(mapped).map(drop).to("map memory in the program")
    }
}

pub fn reserved_error() -> Error {
    Error::Unsupported(format!(
        "the program needs addresses in {:#x}..{:#x}, which rewarp uses; link it with -pie, or map its memory elsewhere",
        RESERVED.start, RESERVED.end
    ))
}
