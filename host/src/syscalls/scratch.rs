//! Moves a syscall's buffers out of other threads' sight.
//!
//! The kernel fills a waiting call's buffers whenever it likes, while other threads run. So it gets scratch buffers,
//! which are copied back when the call's own thread next runs.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::output::{Extent, Output};
use super::written::{IOVEC, MMSGHDR, SOCKLEN, believed};
use crate::layout::span;
use crate::regions::Regions;
use crate::sys::abi::{IoVec, MsgHdr};
use crate::sys::memory::Memory;

const ALIGNMENT: u64 = 16;

struct Buffer {
    scratch: Range<u64>,
    /// The address of the program's own buffer, to which the scratch buffer is copied back.
    origin: u64,
}

/// The scratch buffers of one call.
#[derive(Default)]
pub struct Scratch {
    buffers: Vec<Buffer>,
}

/// Why a call keeps the program's own buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmoved {
    NoRoom,
    /// The program cannot write one of them, so the kernel has to fail on it.
    BadAddress,
    /// The call never waits.
    Needless,
}

impl Scratch {
    /// Points `args` at new buffers in `free`.
    pub fn redirect(
        outputs: &[Output],
        args: &mut [u64; 6],
        free: Range<u64>,
        memory: &Memory,
        regions: &Regions,
    ) -> Result<Self, Unmoved> {
        let mut mover = Mover { buffers: Vec::new(), free, memory, regions };
        let mut moved = *args;
        for &output in outputs.iter().filter(|output| args[output.pointer] != 0) {
            let origin = args[output.pointer];
            let room = output.room(args, memory);
            moved[output.pointer] = match output.extent {
                Extent::Interfaces => return Err(Unmoved::Needless),
                Extent::Returned { .. } => mover.reserve(origin, room)?,
                Extent::Vectored { .. } => mover.vectors(origin, room / IOVEC)?,
                Extent::Message | Extent::Messages { .. } => mover.messages(origin, room)?,
                _ => mover.copy(origin, room)?,
            };
            if let Extent::Measured { len } = output.extent {
                moved[len] = mover.copy(args[len], SOCKLEN)?;
            }
        }
        *args = moved;
        Ok(Self { buffers: mover.buffers })
    }

    /// The part of the scratch area that the buffers take.
    pub fn used(&self) -> Option<Range<u64>> {
        let start = self.buffers.first()?.scratch.start;
        let end = self.buffers.last()?.scratch.end;
        Some(start..end.next_multiple_of(ALIGNMENT))
    }

    /// Finds the scratch buffer in which `range` starts. Returns the part of `range` in that buffer, and the program's
    /// address to which that part is to be copied.
    pub fn origin(&self, range: Range<u64>) -> Option<(Range<u64>, u64)> {
        let Buffer { scratch, origin } = self.buffers.iter().find(|it| it.scratch.contains(&range.start))?;
        Some((range.start..range.end.min(scratch.end), origin + (range.start - scratch.start)))
    }
}

struct Mover<'a> {
    buffers: Vec<Buffer>,
    free: Range<u64>,
    memory: &'a Memory,
    regions: &'a Regions,
}

/// Each method returns the address that the kernel is to get in place of `origin`.
impl Mover<'_> {
    /// Takes `len` bytes of the scratch area, for a buffer that the kernel only writes.
    fn reserve(&mut self, origin: u64, len: u64) -> Result<u64, Unmoved> {
        if origin == 0 || len == 0 {
            return Ok(origin);
        }
        if !self.regions.is_writable(span(origin, len)) {
            return Err(Unmoved::BadAddress);
        }
        let scratch = span(self.free.start, len);
        if scratch.end >= self.free.end {
            return Err(Unmoved::NoRoom);
        }
        let at = scratch.start;
        self.free.start = scratch.end.next_multiple_of(ALIGNMENT);
        self.buffers.push(Buffer { scratch, origin });
        Ok(at)
    }

    /// Like `reserve`, but copies the program's bytes in, for a buffer that the kernel reads too.
    fn copy(&mut self, origin: u64, len: u64) -> Result<u64, Unmoved> {
        let at = self.reserve(origin, len)?;
        if at != origin {
            let mut bytes = vec![0; len as usize];
            self.memory.read(origin, &mut bytes).map_err(|_| Unmoved::BadAddress)?;
            self.write(at, &bytes)?;
        }
        Ok(at)
    }

    /// Moves an array of `count` `iovec`s, and the buffers to which they point.
    fn vectors(&mut self, origin: u64, count: u64) -> Result<u64, Unmoved> {
        let len = count.saturating_mul(IOVEC);
        let first = self.copy(origin, len)?;
        for at in span(first, len).step_by(IOVEC as usize) {
            let mut vector: IoVec = self.memory.get(at);
            vector.iov_base = self.reserve(vector.iov_base, vector.iov_len)?;
            self.write(at, vector.as_bytes())?;
        }
        Ok(first)
    }

    /// Moves one `msghdr`, or `len` bytes of `mmsghdr`s, and all the buffers to which they point.
    fn messages(&mut self, origin: u64, len: u64) -> Result<u64, Unmoved> {
        let first = self.copy(origin, len)?;
        for at in span(first, len).step_by(MMSGHDR as usize) {
            let mut header: MsgHdr = self.memory.get(at);
            header.msg_name = self.copy(header.msg_name, believed(header.msg_namelen))?;
            header.msg_control = self.copy(header.msg_control, believed(header.msg_controllen))?;
            header.msg_iov = self.vectors(header.msg_iov, header.msg_iovlen)?;
            self.write(at, header.as_bytes())?;
        }
        Ok(first)
    }

    fn write(&self, at: u64, bytes: &[u8]) -> Result<(), Unmoved> {
        self.memory.write(at, bytes).map_err(|_| Unmoved::BadAddress)
    }
}
