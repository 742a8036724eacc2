//! A *sealed* process, which holds one replayed address space.
//!
//! It has no descriptors, and every syscall stops it, so a hostile trace cannot reach the machine. All the program's
//! threads take turns on its one real thread.

use std::ffi::CString;

use rewarp_schema::Tid;

use crate::error::Attempt;
use crate::layout::{RESERVED, USER_END};
use crate::space::Space;
use crate::sys::process;
use crate::sys::spawn::{Confinement, Failure, spawn};
use crate::sys::tracee::Tracee;
use crate::translate::Mode;
use crate::translate::caches::Caches;
use crate::translate::context::Context;
use crate::{Error, Result};

pub struct SealedProcess {
    pub tracee: Tracee,
    pub space: Space,
    /// The thread whose vector registers are in the CPU.
    pub loaded: Option<Tid>,
}

impl SealedProcess {
    /// A process with nothing in it but rewarp's own memory.
    pub fn empty(context: &Context, caches: &Caches) -> Result<Self> {
        // Any program would do, since none of it runs.
        let spawned = spawn(c"/proc/self/exe", &[CString::from(c"rewarp-replay")], &[], Confinement::Sealed);
        let mut tracee = spawned.map_err(|failure| match failure {
            Failure::Ptrace(source) => Error::PtraceRefused(source),
            Failure::Seccomp(source) => Error::SeccompRefused(source),
            Failure::Exec(source) | Failure::System(source) => Error::system("start a process", source),
        })?;
        let space = Space::install(&mut tracee, context, caches, Mode::default())
            .inspect_err(|_| process::kill_and_reap(tracee.tid))?;
        let mut process = Self { tracee, space, loaded: None };
        for range in [0..RESERVED.start, RESERVED.end..USER_END] {
            process
                .tracee
                .inject(libc::SYS_munmap, &[range.start, range.end - range.start])
                .to("empty a process")?;
        }
        Ok(process)
    }

    pub fn fork(&mut self) -> Result<Self> {
        let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as u64;
        let mut tracee = Tracee::new(
            self.tracee.inject(libc::SYS_clone, &[flags]).to("copy the replayed process")? as i32,
        );
        let space =
            tracee.wait().to("copy the replayed process").and_then(|_| self.space.copy_for(tracee.tid));
        let space = space.inspect_err(|_| process::kill_and_reap(tracee.tid))?;
        Ok(Self { tracee, space, loaded: self.loaded })
    }
}

impl Drop for SealedProcess {
    fn drop(&mut self) {
        process::kill_in_background(self.tracee.tid);
    }
}
