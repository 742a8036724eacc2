//! Lets the runtime act on a stopped thread, and logs what it does.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, HostAddr, Pid, Tid, TraceWriter};

use super::fast::{DeferredCall, add_permit};
use super::log::{Log, zeros};
use super::streams::Streams;
use super::thread::{State, Thread};
use super::{CodeMapping, Permit, Program, Recorder, TrapId, TrapOutcome};
use crate::error::Attempt;
use crate::layout::{NO_FD, RESERVED, STACK_TOP, overlap, page_of, span, whole_pages};
use crate::space::reserved_error;
use crate::sys::descriptors;
use crate::sys::written::WriteTracker;
use crate::{Error, Registers, Result};

/// A stopped thread, as the runtime sees it.
pub(super) struct Stopped<'a, 'trace> {
    thread: &'a mut Thread,
    log: &'a mut Log<'trace>,
    streams: &'a Streams,
    pub registers: user_regs_struct,
    /// The call that the runtime is given, if the program has made it earlier.
    pub deferred: Option<DeferredCall<'a>>,
    /// The word to which the thread's `rsp` pointed at the trap, while it is known without a syscall.
    stack_top: Option<[u8; 8]>,
    /// Whether the thread is at an exit of translated code. Otherwise it may be in a syscall or about to take a signal,
    /// and a syscall that is injected would lose that state.
    pub is_at_exit: bool,
    /// No memory may be mapped, since that could take the place of the thread's `exit` or `exec`, or would come too
    /// late for a deferred call.
    pub forbids_syscalls: bool,
}

impl Recorder<'_> {
    pub fn code_mapped(&mut self, thread: &mut Thread, mapping: &CodeMapping) -> Result<()> {
        let mut program = Stopped::new(thread, &mut self.log, &self.streams);
        self.runtime.code_mapped(&mut program, mapping).map_err(|error| Error::Unsupported(error.0))
    }

    /// Lets the runtime do what it has held back.
    pub fn finish_device_work(&mut self, thread: &mut Thread) -> Result<()> {
        let mut program = Stopped::new(thread, &mut self.log, &self.streams);
        program.forbids_syscalls = true;
        self.runtime.finish_work(&mut program).map_err(|error| Error::Unsupported(error.0))
    }

    /// Has the runtime do the work that it has long held back. `thread` is about to have its turn.
    pub fn release_held_work(&mut self, thread: &mut Thread) -> Result<()> {
        let is_ready = matches!(thread.state, State::Ready) && thread.report.is_none();
        if !is_ready || !self.runtime.has_held_work_long(Pid(thread.pid)) {
            return Ok(());
        }
        thread.attach_memory();
        self.finish_device_work(thread)?;
        self.log.finish(thread, Cause::Pause)
    }

    /// Tells the runtime that the process's memory has gone, once it has logged the work that will never run.
    pub fn end_address_space(&mut self, thread: &mut Thread) -> Result<()> {
        let mut program = Stopped::new(thread, &mut self.log, &self.streams);
        let result = self.runtime.give_up_work(&mut program);
        self.runtime.address_space_ended(Pid(thread.pid));
        result.map_err(|error| Error::Unsupported(error.0))
    }

    /// Hands the call at which `thread` stands to the runtime, and logs what that does as one event.
    pub fn trap(&mut self, thread: &mut Thread, id: u32) -> Result<()> {
        let stack_top = thread.context().get(STACK_TOP);
        let mut program = Stopped::new(thread, &mut self.log, &self.streams);
        program.stack_top = Some(stack_top.to_le_bytes());
        program.is_at_exit = true;
        let outcome = self.runtime.trap(&mut program, TrapId(id));
        let registers = program.registers;
        thread.memory.borrow().page_table.note_access();
        match outcome.map_err(|error| Error::Unsupported(error.0))? {
            TrapOutcome::Done => self.log.finish_with(thread, Cause::Trap(id), registers),
            TrapOutcome::Blocked => {
                thread.state = State::AtTrap;
                self.log.pause_if_needed(thread)
            }
        }
    }
}

impl<'a, 'trace> Stopped<'a, 'trace> {
    pub fn new(thread: &'a mut Thread, log: &'a mut Log<'trace>, streams: &'a Streams) -> Self {
        Self {
            registers: thread.registers,
            thread,
            log,
            streams,
            deferred: None,
            stack_top: None,
            is_at_exit: false,
            forbids_syscalls: false,
        }
    }

    fn stack_top_range(&self) -> Range<u64> {
        span(self.thread.registers.rsp, size_of::<u64>() as u64)
    }

    /// Fails unless the program itself could touch these bytes. The kernel would let a tracer at any mapped memory,
    /// such as the addresses that are set aside for the device.
    fn check_accessible(&self, at: HostAddr, len: usize) -> Result<()> {
        match self.thread.space().regions.accessible(span(at.0, len as u64)) {
            all if all == len as u64 => Ok(()),
            some => Err(Error::BadAddress(HostAddr(at.0 + some))),
        }
    }

    /// Reads from the file itself, if the bytes lie in an unchanged, read-only mapping of a large file. Reading the
    /// memory would touch the pages and so put them in the trace, though replay has no runtime that needs them.
    fn read_large_file(&self, at: HostAddr, buffer: &mut [u8]) -> Option<()> {
        let wanted = span(at.0, buffer.len() as u64);
        let region = self.thread.space().regions.at(at.0)?;
        if region.partial().is_none() || region.prot & libc::PROT_WRITE != 0 || wanted.end > region.end {
            return None;
        }
        let pages = page_of(wanted.start)..whole_pages(wanted.end);
        if !self.thread.memory.borrow().page_table.shows_file(pages) {
            return None;
        }
        let offset = region.clipped(&wanted).offset;
        region.view?.file.read_exact_at(buffer, offset).ok()
    }
}

impl Program for Stopped<'_, '_> {
    fn pid(&self) -> Pid {
        Pid(self.thread.pid)
    }

    fn tid(&self) -> Tid {
        Tid(self.thread.tid())
    }

    fn event(&self) -> EventIndex {
        self.log.trace.next_event()
    }

    fn general_registers(&self) -> user_regs_struct {
        self.registers
    }

    fn set_general_registers(&mut self, registers: &user_regs_struct) {
        self.registers = *registers;
    }

    fn registers(&mut self) -> Result<Registers> {
        Ok(Registers::new(self.registers, &self.thread.tracee.vectors().to("read vector registers")?))
    }

    fn set_registers(&mut self, registers: &Registers) -> Result<()> {
        self.registers = registers.general;
        let mut area = self.thread.tracee.vectors().to("read vector registers")?;
        registers.store_vectors(&mut area);
        self.thread.tracee.set_vectors(&area).to("set vector registers")?;
        self.log.vectors(self.thread)
    }

    fn read(&self, at: HostAddr, buffer: &mut [u8]) -> Result<()> {
        if let Some(word) = self.stack_top
            && span(at.0, buffer.len() as u64) == self.stack_top_range()
        {
            buffer.copy_from_slice(&word);
            return Ok(());
        }
        if let Some(copied) = self.deferred.as_ref().and_then(|call| call.bytes(at.0, buffer.len())) {
            buffer.copy_from_slice(copied);
            return Ok(());
        }
        self.check_accessible(at, buffer.len())?;
        if self.read_large_file(at, buffer).is_some() {
            return Ok(());
        }
        self.thread.space().memory.read(at.0, buffer)
    }

    fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<()> {
        self.check_accessible(at, bytes.len())?;
        if overlap(&self.stack_top_range(), &span(at.0, bytes.len() as u64)) {
            self.stack_top = None;
        }
        self.thread.space().memory.write(at.0, bytes)?;
        self.log.bytes(&self.thread.memory, at.0, bytes)
    }

    fn map(&mut self, at: HostAddr, len: u64, prot: i32) -> Result<()> {
        if self.forbids_syscalls {
            return Err(Error::Unsupported(
                "work on the device needs new memory outside any call of its runtime".into(),
            ));
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE;
        self.thread
            .tracee
            .inject(libc::SYS_mmap, &[at.0, len, prot as u64, flags as u64, NO_FD, 0])
            .to("map memory in the program")?;
        self.log.map(&self.thread.memory, zeros(span(at.0, whole_pages(len)), prot, ""), None);
        Ok(())
    }

    fn unmap(&mut self, at: HostAddr, len: u64) -> Result<()> {
        if overlap(&span(at.0, len), &RESERVED) {
            return Err(reserved_error());
        }
        if self.forbids_syscalls {
            return Ok(());
        }
        self.stack_top = None;
        self.thread.tracee.inject(libc::SYS_munmap, &[at.0, len]).to("unmap memory in the program")?;
        self.log.unmap(&self.thread.memory, span(at.0, whole_pages(len)));
        Ok(())
    }

    fn written_pages(&mut self, at: HostAddr, len: u64) -> Option<Vec<Range<u64>>> {
        if self.is_at_exit && self.thread.memory.borrow().write_tracker.get().is_none() {
            let opened = WriteTracker::open(&mut self.thread.tracee, self.thread.pid);
            let opened = opened.inspect_err(|error| tracing::info!(%error, "writes are found by comparing"));
            self.thread.memory.borrow().write_tracker.get_or_init(|| opened.ok());
        }
        let memory = &mut *self.thread.memory.borrow_mut();
        let written = memory.write_tracker.get()?.as_ref()?.written(span(at.0, whole_pages(len)));
        // An earlier write of this event may have lifted the protection of a range that was asked about before.
        if self.log.effects.is_empty() && self.deferred.is_none() {
            memory.permits.note_protected(&memory.context);
        }
        written.inspect_err(|error| tracing::info!(%error, "writes at {at} are found by comparing")).ok()
    }

    fn output(&mut self, fd: i32, bytes: &[u8]) -> Result<()> {
        let own = self.streams.of(self.thread, fd as u64);
        // Like the program's own `printf`, this goes on if nobody reads it.
        let _ = descriptors::writer(self.thread.pid, fd, own).and_then(|mut file| file.write_all(bytes));
        if let Some(fd) = own {
            let bytes = self.log.trace.store(bytes)?;
            self.log.effects.push(Effect::OutputStored { fd, bytes });
        }
        Ok(())
    }

    fn deferred_since(&self) -> Option<u64> {
        self.deferred.map(|call| call.time)
    }

    fn permit(&mut self, id: TrapId, permit: &Permit) {
        add_permit(self.thread, id.0, permit);
    }

    fn withdraw_permits(&mut self) {
        self.thread.memory.borrow_mut().permits.withdraw();
    }

    fn trace(&mut self) -> &mut TraceWriter {
        self.log.trace
    }
}
