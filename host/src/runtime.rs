//! The interface between the host's recorder and a GPU runtime.
//!
//! This crate knows nothing of GPUs. It tells a [`Runtime`] of newly mapped code and of each trap. The runtime acts
//! on the stopped thread through [`Program`], which logs every change, so replay needs no runtime.

use std::fs::File;
use std::path::PathBuf;

use rewarp_schema::host::Mapping;
use rewarp_schema::{EventIndex, HostAddr, Pid, Tid, TraceWriter};

use crate::permit::{Permit, Terms};
use crate::trap::TrapId;
use crate::{Registers, Result};

/// An executable mapping of a file.
#[derive(Debug)]
pub struct CodeMapping {
    pub path: PathBuf,
    pub file: File,
    pub start: HostAddr,
    pub len: u64,
    /// Where in the file the mapping starts.
    pub offset: u64,
}

impl CodeMapping {
    /// The offset of `mapping` is one in `file`.
    pub(crate) fn new(mapping: Mapping, file: File) -> Self {
        Self { path: mapping.path, file, start: mapping.at, len: mapping.len, offset: mapping.offset }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrapOutcome {
    Done,
    /// The call has yet to return, and has changed no register: run other threads, then ask again.
    Blocked,
}

/// Ends the recording as failed. The trace is kept, and replays up to there.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RuntimeError(pub String);

impl From<crate::Error> for RuntimeError {
    fn from(error: crate::Error) -> Self {
        RuntimeError(error.to_string())
    }
}

/// Answers the traps of a recorded program.
pub trait Runtime {
    /// An executable file mapping appeared, by `exec` or `mmap`, and none of it has run.
    fn code_mapped(&mut self, program: &mut dyn Program, mapping: &CodeMapping) -> Result<(), RuntimeError>;

    /// A thread is at a trap. The runtime sets all registers itself, `rip` included.
    fn trap(&mut self, program: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError>;

    /// The thread has made a call earlier, under a [`Permit`]. The runtime sets the registers as for a trap, and they
    /// must come out as the permit says.
    fn deferred_trap(&mut self, program: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError> {
        self.trap(program, id)
    }

    /// All calls that the process has deferred so far have been handed over.
    fn end_of_deferred(&mut self, _pid: Pid) {}

    /// Asked before each run of a process that has permits.
    fn terms(&mut self, _pid: Pid) -> Option<Terms> {
        None
    }

    /// `child` began with a copy of the memory of `parent`.
    fn forked(&mut self, _parent: Pid, _child: Pid) {}

    /// A thread has ended, and its process goes on. A later thread may get the same id.
    fn thread_ended(&mut self, _pid: Pid, _tid: Tid) {}

    /// Whether the process may be polling for work that the runtime holds back.
    fn has_held_work_long(&self, _pid: Pid) -> bool {
        false
    }

    /// Does the work that the runtime has held back: it has done so for long, or the process is about to end or to
    /// try to run another program. The thread is at no trap.
    fn finish_work(&mut self, _program: &mut dyn Program) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Logs the device work that will never run, since the process has ended or runs another program. Only the trace
    /// can be reached through `program`.
    fn give_up_work(&mut self, _program: &mut dyn Program) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// The memory of `pid` is gone, because it ended or is about to run another program.
    fn address_space_ended(&mut self, _pid: Pid) {}

    /// The device memory that all processes have in use.
    fn device_bytes(&mut self) -> u64 {
        0
    }

    /// Waits for the work that the process's devices have in flight. Returns whether their memory can be stored now.
    /// Here and in the next, the thread is at no trap, and may be in a syscall.
    fn come_to_rest(&mut self, _program: &mut dyn Program) -> Result<bool, RuntimeError> {
        Ok(true)
    }

    /// Stores all the memory of the process's devices, as if the trace had none of it.
    fn store_devices(&mut self, _program: &mut dyn Program) -> Result<(), RuntimeError> {
        Ok(())
    }
}

/// A stopped thread. Whatever is changed through it is logged, as part of one event.
pub trait Program {
    fn pid(&self) -> Pid;
    fn tid(&self) -> Tid;
    /// The event that is being made.
    fn event(&self) -> EventIndex;
    /// The general registers alone, which costs no syscall.
    fn general_registers(&self) -> libc::user_regs_struct;
    fn set_general_registers(&mut self, registers: &libc::user_regs_struct);
    fn registers(&mut self) -> Result<Registers>;
    fn set_registers(&mut self, registers: &Registers) -> Result<()>;
    /// Fills all of `buffer`, or fails.
    fn read(&self, at: HostAddr, buffer: &mut [u8]) -> Result<()>;
    /// Writes whatever the page protection is, so it can patch code.
    fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<()>;
    /// Maps private zeroed memory with `PROT_*` bits `prot`. Fails if the range is in use.
    fn map(&mut self, at: HostAddr, len: u64, prot: i32) -> Result<()>;
    fn unmap(&mut self, at: HostAddr, len: u64) -> Result<()>;
    /// The pages of a range from [`Program::map`] that may have been written since they were last asked about. `None`
    /// if that cannot be told, and the caller then has to compare the bytes.
    fn written_pages(&mut self, _at: HostAddr, _len: u64) -> Option<Vec<std::ops::Range<u64>>> {
        None
    }
    /// Writes to one of the program's file descriptors, as the program would.
    fn output(&mut self, fd: i32, bytes: &[u8]) -> Result<()>;
    /// For a deferred call, when it returned, in nanoseconds since 1970. That is 0 if it went on in the program's code.
    fn deferred_since(&self) -> Option<u64> {
        None
    }
    /// Lets this thread defer later calls to the trap at which it stands. This is not logged, as replay needs no permit.
    fn permit(&mut self, _id: TrapId, _permit: &Permit) {}
    /// Withdraws the permits of all the process's threads.
    fn withdraw_permits(&mut self) {}
    fn trace(&mut self) -> &mut TraceWriter;
}
