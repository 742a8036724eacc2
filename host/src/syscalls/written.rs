//! Works out which memory a syscall has written, from its row in the table, its arguments and its result.
//!
//! The recorder stores those bytes in the event. Storing too much is harmless, and too little makes replay diverge.

use std::mem::offset_of;
use std::ops::Range;

use super::Arg;
use super::output::{Extent, Output};
use crate::layout::{PAGE, span};
use crate::sys::abi::{IfConf, IoVec, MMsgHdr, MsgHdr};
use crate::sys::failure;
use crate::sys::memory::Memory;

const VECTOR_LIMIT: u64 = libc::UIO_MAXIOV as u64;
pub(super) const IOVEC: u64 = size_of::<IoVec>() as u64;
pub(super) const MMSGHDR: u64 = size_of::<MMsgHdr>() as u64;
pub(super) const SOCKLEN: u64 = size_of::<libc::socklen_t>() as u64;
/// No length that is read from the program's memory is believed beyond this.
const LENGTH_LIMIT: u64 = 1 << 24;

/// The most that a call is taken to write beyond what its result counts. The kernel copies a pipe's or a socket's data
/// in smaller pieces than this, and leaves out of the count a piece that meets a bad address.
const UNCOUNTED_LIMIT: u64 = 1 << 20;

/// Caps a length that was read from the program's memory.
pub(super) fn believed(len: impl Into<u64>) -> u64 {
    len.into().min(LENGTH_LIMIT)
}

impl Output {
    fn is_counted_by_result(self) -> bool {
        matches!(self.extent, Extent::Returned { .. } | Extent::Vectored { .. } | Extent::Message)
    }

    /// The size of the buffer that the pointer itself leads to.
    pub(super) fn room(self, args: &[u64; 6], memory: &Memory) -> u64 {
        let int = |arg: Arg| u64::from(args[arg] as u32);
        let length_at = |at: u64| believed(memory.get::<u32>(at));
        match self.extent {
            Extent::Fixed { bytes } => bytes,
            Extent::Returned { room, item, .. } => args[room].saturating_mul(item),
            Extent::Counted { header, count, item } => header + int(count) * item,
            Extent::Flexible { header, count_offset, item } => {
                header + length_at(args[self.pointer].wrapping_add(count_offset)) * item
            }
            Extent::Measured { len } => length_at(args[len]),
            Extent::Vectored { count } => int(count).min(VECTOR_LIMIT) * IOVEC,
            Extent::Bits { count } => believed(int(count)).next_multiple_of(u64::BITS.into()) / 8,
            Extent::PerPage { len } => args[len].div_ceil(PAGE),
            Extent::Message => size_of::<MsgHdr>() as u64,
            Extent::Messages { room } => int(room).min(VECTOR_LIMIT) * MMSGHDR,
            Extent::Interfaces => size_of::<IfConf>() as u64,
        }
    }
}

/// The first `bytes` of the buffers that `count` `iovec`s at `vectors` name.
pub fn vector_data(memory: &Memory, vectors: u64, count: u64, mut bytes: u64) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for place in 0..count.min(VECTOR_LIMIT) {
        if bytes == 0 {
            break;
        }
        let vector: IoVec = memory.get(vectors.wrapping_add(place * IOVEC));
        let len = vector.iov_len.min(bytes);
        ranges.push(span(vector.iov_base, len));
        bytes -= len;
    }
    ranges
}

/// The first `bytes` of the data of a message.
pub fn message_data(memory: &Memory, header: &MsgHdr, bytes: u64) -> Vec<Range<u64>> {
    vector_data(memory, header.msg_iov, header.msg_iovlen, bytes)
}

/// What receiving a message of `bytes` through the `msghdr` at `at` has written.
fn received(memory: &Memory, at: u64, bytes: u64) -> Vec<Range<u64>> {
    let header: MsgHdr = memory.get(at);
    let field = |offset: usize| at.saturating_add(offset as u64);
    let mut ranges = message_data(memory, &header, bytes);
    ranges.extend([
        span(header.msg_name, believed(header.msg_namelen)),
        span(header.msg_control, believed(header.msg_controllen)),
        // Not the whole header, whose pointers may lead to the scratch area.
        span(field(offset_of!(MsgHdr, msg_namelen)), SOCKLEN),
        span(field(offset_of!(MsgHdr, msg_controllen)), size_of_val(&header.msg_controllen) as u64),
        span(field(offset_of!(MsgHdr, msg_flags)), size_of_val(&header.msg_flags) as u64),
    ]);
    ranges
}

/// The addresses that a call has written. The ranges may cover more than that, and memory that does not exist.
pub fn written(
    outputs: &[Output],
    args: &[u64; 6],
    result: i64,
    memory: &Memory,
    is_writable: impl Fn(&Range<u64>) -> bool,
) -> Vec<Range<u64>> {
    // A call that meets a bad address may have filled its buffer up to there. It then fails, or leaves the last
    // piece out of its count.
    if result == failure(libc::EFAULT) {
        return ranges(outputs, args, Done { result, items: LENGTH_LIMIT }, memory);
    }
    let items = result.max(0) as u64;
    if items > 0 && outputs.iter().any(|output| output.is_counted_by_result()) {
        let most = ranges(outputs, args, Done { result, items: items + UNCOUNTED_LIMIT }, memory);
        if !most.iter().all(is_writable) {
            return most;
        }
    }
    ranges(outputs, args, Done { result, items }, memory)
}

/// How far a call has got.
struct Done {
    result: i64,
    /// The bytes or other items of its data.
    items: u64,
}

/// The addresses that `outputs` cover, for a call that has got as far as `done`.
fn ranges(outputs: &[Output], args: &[u64; 6], done: Done, memory: &Memory) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for &output in outputs {
        let at = args[output.pointer];
        // With no buffer, a program asks only for the length.
        if let Extent::Measured { len } = output.extent {
            ranges.push(span(args[len], SOCKLEN));
        }
        if at == 0 {
            continue;
        }
        match output.extent {
            Extent::Returned { item, .. } => {
                ranges.push(span(at, done.items.saturating_mul(item).min(output.room(args, memory))));
            }
            Extent::Vectored { count } => ranges.extend(vector_data(memory, at, args[count], done.items)),
            Extent::Message if done.result < 0 && done.items == 0 => {}
            Extent::Message => ranges.extend(received(memory, at, done.items)),
            Extent::Messages { .. } => {
                for header in span(at, done.result.max(0) as u64 * MMSGHDR).step_by(MMSGHDR as usize) {
                    let len = memory.get::<MMsgHdr>(header).msg_len;
                    ranges.extend(received(memory, header, len.into()));
                    ranges.push(span(header + offset_of!(MMsgHdr, msg_len) as u64, size_of_val(&len) as u64));
                }
            }
            Extent::Interfaces => {
                let list: IfConf = memory.get(at);
                ranges.push(span(at, output.room(args, memory)));
                ranges.push(span(list.ifc_buf, believed(list.ifc_len)));
            }
            _ => ranges.push(span(at, output.room(args, memory))),
        }
    }
    ranges.retain(|range| range.start != 0 && !range.is_empty());
    ranges
}
