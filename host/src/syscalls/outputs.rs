//! Works out which memory a syscall has written, and moves its buffers out of other threads' sight.

use std::ops::Range;

use super::Out::{self, *};
use crate::regions::span;
use crate::sys::memory::Memory;
use crate::translate::layout::PAGE;

/// The kernel's `UIO_MAXIOV`.
const VECTOR_LIMIT: u64 = 1024;
const IOVEC: u64 = 16;
const MSGHDR: u64 = 56;
const MMSGHDR: u64 = 64;
/// Offsets in a `msghdr`. Each pointer is followed by its length.
const NAME: u64 = 0;
const VECTORS: u64 = 16;
const CONTROL: u64 = 32;
const FLAGS: u64 = 48;
/// No length that a pointer leads to is believed beyond this.
const MEASURED_LIMIT: u64 = 1 << 24;

fn dword(memory: &Memory, at: u64) -> u64 {
    (memory.word(at) & 0xffff_ffff).min(MEASURED_LIMIT)
}

impl Out {
    pub fn pointer(self) -> usize {
        match self {
            Fixed(arg, ..) | Returned(arg, ..) | Counted(arg, ..) | Measured(arg, ..) | Vectored(arg, ..) => {
                arg
            }
            Bits(arg, ..)
            | PerPage(arg)
            | Message(arg)
            | Messages(arg, ..)
            | Flexible(arg, ..)
            | Pointed(arg, ..) => arg,
        }
    }

    /// The size of the buffer that the pointer itself leads to.
    fn room(self, args: &[u64; 6], memory: &Memory) -> u64 {
        let count = |arg: usize| args[arg] & 0xffff_ffff;
        match self {
            Fixed(_, bytes) => bytes,
            Returned(_, room, item) => args[room].saturating_mul(item),
            Counted(_, header, items, item) => header + count(items) * item,
            Measured(_, len) => dword(memory, args[len]),
            Vectored(_, vectors) => count(vectors).min(VECTOR_LIMIT) * IOVEC,
            Bits(_, bits) => count(bits).min(MEASURED_LIMIT).div_ceil(64) * 8,
            PerPage(_) => args[1].div_ceil(PAGE),
            Message(_) => MSGHDR,
            Messages(_, room) => count(room).min(VECTOR_LIMIT) * MMSGHDR,
            Flexible(arg, header, offset, item) => {
                header + dword(memory, args[arg].wrapping_add(offset)) * item
            }
            Pointed(..) => 0,
        }
    }
}

/// The first `bytes` of the buffers that `count` `iovec`s at `vectors` name.
pub fn vectored(memory: &Memory, vectors: u64, count: u64, mut bytes: u64) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for at in (0..count.min(VECTOR_LIMIT)).map(|i| vectors.wrapping_add(i * IOVEC)) {
        if bytes == 0 {
            break;
        }
        let len = memory.word(at.wrapping_add(8)).min(bytes);
        ranges.push(span(memory.word(at), len));
        bytes -= len;
    }
    ranges
}

/// The first `bytes` of the data of the `msghdr` at `header`.
pub fn message_data(memory: &Memory, header: u64, bytes: u64) -> Vec<Range<u64>> {
    vectored(memory, memory.word(header + VECTORS), memory.word(header + VECTORS + 8), bytes)
}

fn message(memory: &Memory, header: u64, bytes: u64, ranges: &mut Vec<Range<u64>>) {
    ranges.extend(message_data(memory, header, bytes));
    for field in [header + NAME, header + CONTROL] {
        ranges.extend([span(memory.word(field), dword(memory, field + 8)), span(field + 8, 4)]);
    }
    ranges.push(span(header + FLAGS, 4));
}

/// Covers all that was written. It may cover more, and memory that does not exist.
pub fn written(outputs: &[Out], args: &[u64; 6], result: i64, memory: &Memory) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    // A call that meets a bad address may have filled its buffer up to there.
    let count = if result == -i64::from(libc::EFAULT) { MEASURED_LIMIT } else { result.max(0) as u64 };
    for &out in outputs {
        let at = args[out.pointer()];
        match out {
            _ if at == 0 => {}
            Returned(_, _, item) => {
                ranges.push(span(at, count.saturating_mul(item).min(out.room(args, memory))))
            }
            Vectored(_, vectors) => ranges.extend(vectored(memory, at, args[vectors], count)),
            Message(_) | Messages(..) if result < 0 => {}
            Message(_) => message(memory, at, count, &mut ranges),
            Messages(..) => {
                for header in (0..count).map(|i| at + i * MMSGHDR) {
                    message(memory, header, dword(memory, header + MSGHDR), &mut ranges);
                    ranges.push(span(header + MSGHDR, 4));
                }
            }
            Measured(_, len) => ranges.extend([span(at, out.room(args, memory)), span(args[len], 4)]),
            Pointed(_, pointer, len) => {
                ranges.push(span(memory.word(at.wrapping_add(pointer)), dword(memory, at.wrapping_add(len))));
            }
            _ => ranges.push(span(at, out.room(args, memory))),
        }
    }
    ranges.retain(|range| range.start != 0 && !range.is_empty());
    ranges
}

/// Stand-ins for a call's buffers. The kernel fills them whenever it likes, while other threads run.
#[derive(Default)]
pub struct Scratch {
    /// Each stand-in, and the address of the buffer that it stands for.
    moves: Vec<(Range<u64>, u64)>,
    free: Range<u64>,
}

impl Scratch {
    /// Points `args` at stand-ins in `free`. Gives `None` if they do not fit, or if `writable` rejects a buffer.
    pub fn redirect(
        outputs: &[Out],
        args: &mut [u64; 6],
        free: Range<u64>,
        memory: &Memory,
        writable: &dyn Fn(Range<u64>) -> bool,
    ) -> Option<Self> {
        let mut mover = Mover { scratch: Self { moves: Vec::new(), free }, memory, writable };
        let mut new = *args;
        for &out in outputs.iter().filter(|out| args[out.pointer()] != 0) {
            let (at, room) = (args[out.pointer()], out.room(args, memory));
            new[out.pointer()] = match out {
                Pointed(..) => return None,
                Returned(_, _, 1 | 12) => mover.reserve(at, room)?,
                Vectored(..) => mover.vectors(at, room / IOVEC)?,
                _ => mover.copy(at, room)?,
            };
            match out {
                Measured(_, len) => new[len] = mover.copy(args[len], 4)?,
                Message(_) | Messages(..) => span(new[out.pointer()], room)
                    .step_by(MMSGHDR as usize)
                    .try_for_each(|at| mover.message(at))?,
                _ => {}
            }
        }
        *args = new;
        Some(mover.scratch)
    }

    pub fn used(&self) -> Range<u64> {
        self.moves.first().map_or(0..0, |(first, _)| first.start..self.free.start)
    }

    /// The part of `range` that lies in the stand-in in which it starts, and where that belongs.
    pub fn origin(&self, range: Range<u64>) -> Option<(Range<u64>, u64)> {
        let (stand_in, origin) = self.moves.iter().find(|(stand_in, _)| stand_in.contains(&range.start))?;
        Some((range.start..range.end.min(stand_in.end), origin + (range.start - stand_in.start)))
    }
}

struct Mover<'a> {
    scratch: Scratch,
    memory: &'a Memory,
    writable: &'a dyn Fn(Range<u64>) -> bool,
}

impl Mover<'_> {
    fn reserve(&mut self, origin: u64, len: u64) -> Option<u64> {
        if origin == 0 || len == 0 {
            return Some(origin);
        }
        let stand_in = span(self.scratch.free.start, len);
        if stand_in.end >= self.scratch.free.end || !(self.writable)(span(origin, len)) {
            return None;
        }
        self.scratch.free.start = stand_in.end.next_multiple_of(16);
        self.scratch.moves.push((stand_in.clone(), origin));
        Some(stand_in.start)
    }

    fn copy(&mut self, origin: u64, len: u64) -> Option<u64> {
        let at = self.reserve(origin, len)?;
        let mut bytes = vec![0; if origin == 0 { 0 } else { len as usize }];
        self.memory.read(origin, &mut bytes).and_then(|()| self.memory.write(at, &bytes)).ok()?;
        Some(at)
    }

    fn repoint(&mut self, field: u64, to: impl FnOnce(&mut Self, u64) -> Option<u64>) -> Option<()> {
        let pointer = to(self, self.memory.word(field))?;
        self.memory.write(field, &pointer.to_le_bytes()).ok()
    }

    fn vectors(&mut self, origin: u64, count: u64) -> Option<u64> {
        let at = self.copy(origin, count.checked_mul(IOVEC)?)?;
        for field in span(at, count * IOVEC).step_by(IOVEC as usize) {
            self.repoint(field, |mover, base| mover.reserve(base, mover.memory.word(field + 8)))?;
        }
        Some(at)
    }

    /// `header` is a copy already.
    fn message(&mut self, header: u64) -> Option<()> {
        for field in [header + NAME, header + CONTROL] {
            self.repoint(field, |mover, base| mover.copy(base, dword(mover.memory, field + 8)))?;
        }
        self.repoint(header + VECTORS, |mover, base| {
            mover.vectors(base, mover.memory.word(header + VECTORS + 8))
        })
    }
}
