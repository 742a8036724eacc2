//! Finds the data that a syscall *sends*: bytes that it hands to the kernel, such as a write's or an `exec`'s, and that
//! a recorded process may later get back.

use std::mem::offset_of;
use std::ops::Range;

use super::Arg;
use super::written::{MMSGHDR, message_data, vector_data};
use crate::layout::span;
use crate::sys::abi::{MMsgHdr, MsgHdr};
use crate::sys::memory::Memory;

/// Of one call, no more than this is read.
const SENT_LIMIT: u64 = 64 << 20;
/// The kernel's `MAX_ARG_STRLEN`.
const STRING_LIMIT: usize = 128 << 10;

/// Which arguments of a syscall lead to the data that it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    Nothing,
    Buffer {
        at: Arg,
        len: Arg,
    },
    /// A System V message, whose `len` bytes follow its type.
    TypedBuffer {
        at: Arg,
        len: Arg,
    },
    /// An array of `iovec`s.
    Vectors {
        at: Arg,
        count: Arg,
    },
    /// One `msghdr`.
    Message {
        at: Arg,
    },
    /// As many `mmsghdr`s as the result says.
    Messages {
        at: Arg,
    },
    /// A string that ends with NUL.
    Text {
        at: Arg,
    },
    /// The `argv` and `envp` of an `exec`.
    Command {
        arguments: Arg,
        variables: Arg,
    },
}

impl Sent {
    /// The bytes that a call with these arguments takes. `result` is `None` if it is not known.
    pub fn read(self, memory: &Memory, args: [u64; 6], result: Option<i64>) -> Vec<u8> {
        match self {
            _ if matches!(result, Some(..0)) => Vec::new(),
            Sent::Text { at } => text(memory, args[at]),
            Sent::Command { arguments, variables } => {
                [texts(memory, args[arguments]), texts(memory, args[variables])].concat()
            }
            _ => self.buffers(memory, args, result).into_iter().flat_map(|it| readable(memory, it)).collect(),
        }
    }

    /// The addresses of the bytes that `read` gives. The list is empty for `Text` and `Command`.
    pub fn buffers(self, memory: &Memory, args: [u64; 6], result: Option<i64>) -> Vec<Range<u64>> {
        // The result says how many of the offered bytes were taken. A call that takes all or nothing returns 0.
        let taken = match result {
            Some(..0) => return Vec::new(),
            Some(0) | None => SENT_LIMIT,
            Some(count) => SENT_LIMIT.min(count as u64),
        };
        match self {
            Sent::Nothing | Sent::Text { .. } | Sent::Command { .. } => Vec::new(),
            Sent::Buffer { at, len } => vec![span(args[at], args[len].min(taken))],
            Sent::TypedBuffer { at, len } => {
                let text = args[at].wrapping_add(size_of::<libc::c_long>() as u64);
                vec![span(text, args[len].min(taken))]
            }
            Sent::Vectors { at, count } => vector_data(memory, args[at], args[count], taken),
            Sent::Message { at } => message_data(memory, &memory.get::<MsgHdr>(args[at]), taken),
            Sent::Messages { at } => messages(memory, args[at], result.unwrap_or(0) as u64),
        }
    }
}

/// The addresses of the data of `count` `mmsghdr`s at `at`.
fn messages(memory: &Memory, at: u64, count: u64) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    let mut left = SENT_LIMIT;
    for place in 0..count.min(libc::UIO_MAXIOV as u64) {
        let header = at.wrapping_add(place * MMSGHDR + offset_of!(MMsgHdr, msg_hdr) as u64);
        for range in message_data(memory, &memory.get::<MsgHdr>(header), left) {
            left -= range.end - range.start;
            ranges.push(range);
        }
    }
    ranges
}

fn readable(memory: &Memory, range: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let len = memory.read_some(range.start, &mut bytes);
    bytes.truncate(len);
    bytes
}

/// The string at `at`, without its NUL.
fn text(memory: &Memory, at: u64) -> Vec<u8> {
    // Most strings are short, so the longest is not read at first.
    let mut bytes = readable(memory, span(at, libc::PATH_MAX as u64));
    if !bytes.contains(&0) {
        bytes = readable(memory, span(at, STRING_LIMIT as u64));
    }
    bytes.into_iter().take_while(|&byte| byte != 0).collect()
}

/// The strings of a list of pointers that ends with null, each with its NUL.
fn texts(memory: &Memory, mut list: u64) -> Vec<u8> {
    let mut all = Vec::new();
    loop {
        let at: u64 = memory.get(list);
        if at == 0 || all.len() as u64 > SENT_LIMIT {
            return all;
        }
        all.extend(text(memory, at));
        all.push(0);
        list = list.wrapping_add(size_of::<u64>() as u64);
    }
}
