//! The boundary with the kernel. All of this crate's `unsafe` lies below here.
#![allow(unsafe_code)]

pub mod affinity;
pub mod alarm;
pub mod allocator;
pub mod cpu;
pub mod descriptors;
pub mod memory;
pub mod process;
pub mod shared;
pub mod spawn;
pub mod tracee;

use std::io;

/// Turns libc's -1 into the error that it stands for.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
