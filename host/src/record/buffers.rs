//! The buffers that a syscall fills: where the kernel is given them, and how they reach the trace.

use std::fs;
use std::ops::Range;
use std::sync::Once;

use super::Recorder;
use super::syscall::{Call, Overlap};
use super::thread::Thread;
use crate::Result;
use crate::layout::SCRATCH;
use crate::syscalls::scratch::{Scratch, Unmoved};
use crate::syscalls::{self, written::written};

/// The most that one read from a pipe or a socket gets, if its whole buffer does not fit in the scratch area.
const SHORT_READ_BYTES: u64 = 4 << 20;

impl Call {
    /// Moves the call's output buffers to the largest gap in the scratch area. If they do not fit, the kernel writes
    /// the program's own buffers.
    pub fn use_scratch(&mut self, thread: &Thread) {
        let mut moved = self.move_buffers(thread);
        if moved == Err(Unmoved::NoRoom) && self.shorten_read(thread) {
            moved = self.move_buffers(thread);
        }
        if moved == Err(Unmoved::NoRoom) && self.overlap != Overlap::Never {
            self.overlap = Overlap::WhileAsleep;
        }
    }

    fn move_buffers(&mut self, thread: &Thread) -> Result<(), Unmoved> {
        let mut memory = thread.memory.borrow_mut();
        let gap =
            memory.scratch.gaps(&SCRATCH).max_by_key(|gap| gap.end - gap.start).ok_or(Unmoved::NoRoom)?;
        let space = &memory.space;
        self.scratch = Scratch::redirect(self.outputs, &mut self.args, gap, &space.memory, &space.regions)?;
        memory.scratch.extend(self.scratch.used());
        Ok(())
    }

    /// Asks for fewer bytes, where a program has to expect fewer anyway. Returns whether it did.
    fn shorten_read(&mut self, thread: &Thread) -> bool {
        let [fd, _, len, flags, ..] = self.args;
        let may_be_short = match self.number {
            libc::SYS_read => fs::metadata(thread.fd_path(fd)).is_ok_and(|about| !about.is_file()),
            libc::SYS_recvfrom => flags as i32 & libc::MSG_WAITALL == 0,
            _ => false,
        };
        if may_be_short {
            self.args[2] = len.min(SHORT_READ_BYTES);
        }
        may_be_short
    }

    pub fn release_scratch(&self, thread: &Thread) {
        if let Some(used) = self.scratch.used() {
            thread.memory.borrow_mut().scratch.remove(used);
        }
    }
}

impl Recorder<'_> {
    /// Copies what the call has written out of its scratch buffers, and logs it.
    pub fn log_outputs(&mut self, thread: &Thread, call: &Call, result: i64) -> Result<()> {
        // Buffers are moved to the scratch area only if all of them are writable.
        let is_moved = call.scratch.used().is_some();
        let is_writable = |range: &Range<u64>| is_moved || thread.space().regions.is_writable(range.clone());
        let ranges = written(call.outputs, &call.args, result, &thread.space().memory, is_writable);
        for range in ranges {
            let Some((scratch, origin)) = call.scratch.origin(range.clone()) else {
                self.log.memory(&thread.memory, range)?;
                continue;
            };
            let mut bytes = vec![0; (scratch.end - scratch.start) as usize];
            thread.space().memory.read(scratch.start, &mut bytes)?;
            // Another thread may have unmapped the buffer since.
            if thread.space().memory.write(origin, &bytes).is_ok() {
                self.log.bytes(&thread.memory, origin, &bytes)?;
            }
        }
        Ok(())
    }

    /// Warns, once, that the kernel will fill the program's own buffer for `call` while other threads can see it.
    pub fn warn_of_visible_buffer(&self, thread: &Thread, call: &Call) {
        static WARNING: Once = Once::new();
        if self.siblings(thread).next().is_some() {
            WARNING.call_once(|| {
                eprintln!(
                    "rewarp: {} waits with a buffer of over {} MB; if another thread reads that before the call \
                     returns, replay will diverge",
                    syscalls::name(call.number as u32),
                    (SCRATCH.end - SCRATCH.start) >> 20
                );
            });
        }
    }
}
