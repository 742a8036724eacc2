//! The boundary with the kernel. All of this crate's `unsafe` lies below here.
//!
//! Each file wraps one facility, such as ptrace or seccomp, in safe functions. The *supervisor* is rewarp's own
//! process, which traces the program.
#![allow(unsafe_code)]

pub mod abi;
pub mod affinity;
pub mod alarm;
pub mod allocator;
pub mod cgroup;
pub mod cpu;
pub mod descriptors;
mod inject;
pub mod inotify;
pub mod limits;
pub mod memory;
pub mod pagemap;
pub mod process;
pub mod procfs;
mod seccomp;
pub mod shared;
pub mod signal_state;
pub mod signals;
pub mod spawn;
pub mod tracee;
pub mod written;

use std::io;

/// Turns libc's -1 into the error that it stands for.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// What a syscall returns when it fails with `errno`.
pub const fn failure(errno: i32) -> i64 {
    -(errno as i64)
}

/// The `errno` that a syscall's result stands for, if it failed.
pub fn errno_of(result: i64) -> Option<i32> {
    const MAX_ERRNO: i64 = 4095;
    if (-MAX_ERRNO..0).contains(&result) { Some(-result as i32) } else { None }
}
