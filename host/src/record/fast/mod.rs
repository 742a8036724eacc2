//! The fast path: frequent syscalls and `rdtsc` are made and logged inside the program, without a stop.
//!
//! A fixed routine makes the call and appends a record to a buffer, which the recorder turns into ordinary events at
//! the thread's next stop. A call may go that way only if it never waits, and changes nothing that replay shows but its
//! own outputs. So a descriptor is fast only if the routine itself has opened it, and found an ordinary file.
//! Calls of the runtime that need no answer go through the same buffer: see `deferred.rs`.

mod deferred;
mod permits;
mod record;
mod routine;
mod trap_routine;

use std::collections::{HashMap, HashSet};

use deferred::Piece;
pub use deferred::{Batch, DeferredCall};
use libc::user_regs_struct;
pub use permits::{Permits, add_permit};
use record::{NO_TRAP, OutputHeader, Record};
use rewarp_schema::host::Cause;
use rewarp_schema::{Pid, Ticks};
use routine::MOST_ROOM;
pub use routine::add_routines;
use zerocopy::FromBytes;

use super::Recorder;
use super::execute::escaped;
use super::syscall::RESTARTS;
use super::thread::Thread;
use crate::Result;
use crate::cpu::set_edx_eax;
use crate::error::Attempt;
use crate::layout::*;
use crate::regions::FileId;
use crate::registers::after_syscall;
use crate::sys::procfs::{self, RunState};
use crate::sys::tracee::Status;
use crate::translate::context::Context;

/// While there are other threads, a thread stops once it has filled this much of the buffer. Syscalls take time and
/// hardly any ticks, so its budget alone would not end its turn.
const ROOM_BESIDE_OTHERS: u64 = 64 << 10;

/// The two values of a byte in [`SLOW_FDS`] and [`INODE_FILTER`].
const FAST: u8 = 0;
const SLOW: u8 = 1;

/// The descriptors of a process that stay off the fast path: all but those that it opened there.
#[derive(Clone)]
pub struct SlowFds([u8; SLOW_FDS_COUNT]);

impl Default for SlowFds {
    fn default() -> Self {
        Self([SLOW; SLOW_FDS_COUNT])
    }
}

impl SlowFds {
    pub fn add(&mut self, fd: u64) {
        if let Some(slot) = self.0.get_mut(fd as u32 as usize) {
            *slot = SLOW;
        }
    }

    pub fn add_all(&mut self) {
        *self = Self::default();
    }
}

/// The files that the routine must not open for fast writing. It knows them by the low bits of their inode numbers.
#[derive(Default)]
pub struct InodeFilter {
    /// How many files each byte of [`INODE_FILTER`] stands for.
    counts: HashMap<u64, u32>,
    /// Rises at every change.
    version: u64,
}

impl InodeFilter {
    pub fn add(&mut self, id: FileId) {
        *self.counts.entry(id.inode % INODE_FILTER_BYTES).or_default() += 1;
        self.version += 1;
    }

    pub fn remove(&mut self, id: FileId) {
        let count = self.counts.entry(id.inode % INODE_FILTER_BYTES).or_default();
        *count = count.saturating_sub(1);
        self.version += 1;
    }

    /// Writes the filter into `context`, unless that has this version already.
    fn publish(&mut self, context: &Context) {
        if context.filter_version.replace(self.version) == self.version {
            return;
        }
        self.counts.retain(|_, count| *count > 0);
        let mut filter = [FAST; INODE_FILTER_BYTES as usize];
        for &slot in self.counts.keys() {
            filter[slot as usize] = SLOW;
        }
        context.write(INODE_FILTER, &filter);
    }
}

/// Has every syscall stop the thread, as if the buffer were full.
pub fn close_fast_path(context: &Context) {
    context.set(STOP_AFTER_SYSCALL, STOP_NOT_WANTED);
    context.set(BUFFER_USED, BUFFER_BYTES);
    context.set(BUFFER_ROOM, 0);
    context.set(WAS_PERMITTED, 0);
}

impl Recorder<'_> {
    /// Takes writes to the file off the fast path, through descriptors that are open and those that will be.
    pub fn stop_at_writes_to(&mut self, current: &Thread, id: FileId) {
        self.inode_filter.add(id);
        let mut seen = HashSet::new();
        for thread in self.living(current).filter(|thread| seen.insert(thread.slow_fds.as_ptr())) {
            for (fd, slot) in (0..).zip(&mut thread.slow_fds.borrow_mut().0) {
                if *slot == FAST && thread.fd_can_write(fd) && thread.fd_file(fd) == Some(id) {
                    tracing::debug!(fd, "a descriptor leaves the fast path, since its file is mapped");
                    *slot = SLOW;
                }
            }
        }
    }

    /// Empties the buffer, and tells the routine which descriptors and files are slow, before `thread` runs.
    pub fn prepare_fast_path(&mut self, thread: &Thread) {
        let context = thread.context();
        self.inode_filter.publish(&context);
        context.set(STOP_AFTER_SYSCALL, STOP_NOT_WANTED);
        context.set(BUFFER_USED, 0);
        context.set(BUFFER_ROOM, if self.threads.is_empty() { MOST_ROOM } else { ROOM_BESIDE_OTHERS });
        context.write(SLOW_FDS, &thread.slow_fds.borrow().0);
        let permits = &thread.memory.borrow().permits;
        let terms = if permits.has_any() { self.runtime.terms(Pid(thread.pid)) } else { None };
        permits.publish(&context, thread.tid(), terms);
    }

    /// Waits for a thread that runs translated code, and interrupts it if a fast syscall makes it sleep.
    pub fn wait_translated(&mut self, thread: &mut Thread) -> Result<Status> {
        if let Some(status) = thread.report.take() {
            return Ok(status);
        }
        loop {
            if let Some(status) =
                self.alarm.during(|| thread.tracee.wait_once()).to("wait for the program")?
            {
                return Ok(status);
            }
            if procfs::run_state(thread.tid()) == Some(RunState::Sleeping) {
                thread.tracee.interrupt().to("interrupt the program")?;
            }
        }
    }

    /// If a signal has found the thread at the end of a fast syscall, has it stop before the program goes on.
    /// A call that was interrupted is kept from restarting, and then takes the slow path.
    pub fn leave_fast_syscall(&mut self, thread: &mut Thread) -> Result<()> {
        let real = thread.tracee.registers().to("read registers")?;
        if real.rip != UNTRACED + SYSCALL_BYTES {
            return Ok(());
        }
        let context = thread.context();
        context.set(STOP_AFTER_SYSCALL, STOP_WANTED);
        if RESTARTS.contains(&(real.rax as i64)) {
            if real.rdi < SLOW_FDS_COUNT as u64 {
                tracing::debug!(
                    fd = real.rdi,
                    "a descriptor leaves the fast path, since a call on it waited"
                );
                context.write(SLOW_FDS + real.rdi, &[SLOW]);
            }
            thread
                .tracee
                .set_registers(user_regs_struct { orig_rax: NO_SYSCALL, ..real })
                .to("set registers")?;
        }
        Ok(())
    }

    /// Turns the records into ordinary events. The thread began its run at the log's ticks, with `budget`.
    pub fn log_fast_path(&mut self, thread: &mut Thread, budget: u64, batch: &mut Batch) -> Result<()> {
        let context = thread.context();
        context.read(SLOW_FDS, &mut thread.slow_fds.borrow_mut().0);
        let mut buffer = std::mem::take(&mut self.fast_records);
        buffer.resize(context.get(BUFFER_USED).min(BUFFER_BYTES) as usize, 0);
        context.read(BUFFER, &mut buffer);
        let started = self.log.ticks;
        let mut pieces = Vec::new();
        let mut at = 0;
        // The program can write the buffer, so nothing in it is trusted.
        while at < buffer.len() {
            let (record, _) = Record::read_from_prefix(&buffer[at..]).map_err(|_| escaped())?;
            let outputs = buffer.get(at + size_of::<Record>()..record.end as usize).ok_or_else(escaped)?;
            split_outputs(outputs, &mut pieces)?;
            self.log.ticks = Ticks(started.0 + budget.saturating_sub(record.budget_left));
            let before = registers_before(&record, &thread.registers);
            if record.trap == NO_TRAP {
                self.log_record(thread, &record, before, &pieces)?;
            } else {
                thread.registers = before;
                thread.moved = true;
                self.log_deferred(thread, &record, &pieces, batch)?;
            }
            at = record.end as usize;
        }
        self.fast_records = buffer;
        if batch.calls > 0 {
            tracing::debug!(calls = batch.calls, "the program has deferred");
            self.runtime.end_of_deferred(Pid(thread.pid));
            thread.memory.borrow().page_table.note_access();
            // Short turns follow, so that the next calls do not wait long.
            self.schedule.disturbed = self.log.ticks;
        }
        Ok(())
    }

    fn log_record(
        &mut self,
        thread: &Thread,
        record: &Record,
        before: user_regs_struct,
        outputs: &[Piece<'_>],
    ) -> Result<()> {
        for output in outputs {
            self.log.bytes(&thread.memory, output.at, output.bytes)?;
        }
        if record.clock_bytes != 0 {
            let rip = record.pc.wrapping_add(record.clock_bytes);
            let mut after = user_regs_struct { rip, rcx: record.clock_rcx, ..before };
            set_edx_eax(&mut after, record.result);
            self.log.registers(&before, &after);
            return self.log.write(thread.tid(), &before, Cause::Instruction);
        }
        let after = after_syscall(&before);
        self.log.registers(&after, &user_regs_struct { rax: record.result, ..after });
        self.log.write(thread.tid(), &before, Cause::Syscall(before.rax as u32))
    }
}

/// Replaces `pieces` by those in `outputs`.
fn split_outputs<'a>(mut outputs: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> Result<()> {
    pieces.clear();
    while !outputs.is_empty() {
        let (header, rest) = OutputHeader::read_from_prefix(outputs).map_err(|_| escaped())?;
        let (bytes, rest) = rest.split_at_checked(header.len as usize).ok_or_else(escaped)?;
        pieces.push(Piece { at: header.at, bytes });
        outputs = rest;
    }
    Ok(())
}

/// The registers with which a record began. `rest` has those that it does not hold.
fn registers_before(record: &Record, rest: &user_regs_struct) -> user_regs_struct {
    // In the order of `SAVED`.
    let [rax, rcx, r11, rsp, rdi, rsi, rdx, r10, r8, r9, rbx, rbp, r12, r13, r14, r15] = record.registers;
    let rest = user_regs_struct { rip: record.pc, eflags: record.flags, ..*rest };
    user_regs_struct { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, ..rest }
}
