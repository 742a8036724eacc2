//! The vocabulary in which the syscall tables say what memory a call writes.
//!
//! For instance, `one::<timeval>(time)` means one such structure behind the argument `time`. `written.rs` turns these
//! descriptions into addresses once the call has returned.

use std::mem::offset_of;

use super::Arg;
use crate::sys::abi::{Fiemap, FiemapExtent, FileHandle};

/// Memory that a syscall may write.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub pointer: Arg,
    pub extent: Extent,
}

/// How much lies behind the pointer. `item` and `header` are sizes in bytes.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    Fixed {
        bytes: u64,
    },
    /// As many items as the result says, of as many as there is `room` for.
    Returned {
        room: Arg,
        item: u64,
        /// How many more bytes the kernel may have written than the result counts, if it stopped at a bad address. Only
        /// the fast path uses this.
        overrun: u64,
    },
    /// A header, and `count` items.
    Counted {
        header: u64,
        count: Arg,
        item: u64,
    },
    /// A header, and as many items as its 32 bits at `count_offset` say.
    Flexible {
        header: u64,
        count_offset: u64,
        item: u64,
    },
    /// As many bytes as the `socklen_t` behind `len` says. That is written too.
    Measured {
        len: Arg,
    },
    /// As many bytes as the result says, spread over `count` `iovec`s.
    Vectored {
        count: Arg,
    },
    /// `count` bits, in whole words.
    Bits {
        count: Arg,
    },
    /// A byte for each page of `len` bytes.
    PerPage {
        len: Arg,
    },
    /// A received `msghdr`.
    Message,
    /// As many `mmsghdr`s as the result says, of as many as there is `room` for.
    Messages {
        room: Arg,
    },
    /// An `ifconf`, and the list to which it points.
    Interfaces,
}

const fn size<T>() -> u64 {
    size_of::<T>() as u64
}

pub const fn one<T>(pointer: Arg) -> Output {
    Output { pointer, extent: Extent::Fixed { bytes: size::<T>() } }
}

pub const fn returned<T>(pointer: Arg, room: Arg) -> Output {
    Output { pointer, extent: Extent::Returned { room, item: size::<T>(), overrun: 0 } }
}

/// The buffer of `getdents`. The kernel writes each entry field by field, and does not count an entry that it could not
/// finish.
pub const fn entries(pointer: Arg, room: Arg) -> Output {
    Output { pointer, extent: Extent::Returned { room, item: 1, overrun: size::<libc::dirent64>() } }
}

pub const fn array<T>(pointer: Arg, count: Arg) -> Output {
    Output { pointer, extent: Extent::Counted { header: 0, count, item: size::<T>() } }
}

/// A System V message: its type, and `len` bytes of text.
pub const fn msgbuf(pointer: Arg, len: Arg) -> Output {
    Output { pointer, extent: Extent::Counted { header: size::<libc::c_long>(), count: len, item: 1 } }
}

pub const fn file_handle(pointer: Arg) -> Output {
    let count_offset = offset_of!(FileHandle, handle_bytes) as u64;
    Output { pointer, extent: Extent::Flexible { header: size::<FileHandle>(), count_offset, item: 1 } }
}

pub const fn fiemap(pointer: Arg) -> Output {
    let count_offset = offset_of!(Fiemap, fm_extent_count) as u64;
    let extent = Extent::Flexible { header: size::<Fiemap>(), count_offset, item: size::<FiemapExtent>() };
    Output { pointer, extent }
}

pub const fn measured(pointer: Arg, len: Arg) -> Output {
    Output { pointer, extent: Extent::Measured { len } }
}

pub const fn vectored(pointer: Arg, count: Arg) -> Output {
    Output { pointer, extent: Extent::Vectored { count } }
}

pub const fn bits(pointer: Arg, count: Arg) -> Output {
    Output { pointer, extent: Extent::Bits { count } }
}

pub const fn per_page(pointer: Arg, len: Arg) -> Output {
    Output { pointer, extent: Extent::PerPage { len } }
}

pub const fn message(pointer: Arg) -> Output {
    Output { pointer, extent: Extent::Message }
}

pub const fn messages(pointer: Arg, room: Arg) -> Output {
    Output { pointer, extent: Extent::Messages { room } }
}

pub const fn interfaces(pointer: Arg) -> Output {
    Output { pointer, extent: Extent::Interfaces }
}
