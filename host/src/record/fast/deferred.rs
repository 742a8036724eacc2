//! Hands the runtime the calls that a thread has [deferred](crate::permit), and logs each at the moment when it was
//! made.
//!
//! The program has gone on since. So the runtime reads the call's arguments from their copies, and whatever it writes
//! is logged where the thread is now.

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};

use super::record::Record;
use crate::error::Attempt;
use crate::layout::{DECLINE_TRAP, FAST_PATH, FAST_TRAP};
use crate::record::program::Stopped;
use crate::record::thread::Thread;
use crate::record::{Recorder, TrapId, TrapOutcome};
use crate::{Error, Result};

/// Bytes of the program's memory, as a record holds them.
pub struct Piece<'a> {
    pub at: u64,
    pub bytes: &'a [u8],
}

/// What the program has copied of a deferred call.
#[derive(Clone, Copy)]
pub struct DeferredCall<'a> {
    pub time: u64,
    pub copies: &'a [Piece<'a>],
}

/// The deferred calls of one run.
pub struct Batch {
    /// Whether the thread has stopped at an exit, where a syscall can be injected.
    pub is_at_exit: bool,
    pub calls: u32,
    /// What the calls have changed in the program.
    pub effects: Vec<Effect>,
}

impl DeferredCall<'_> {
    /// The `len` bytes at `at`, if they were copied.
    pub fn bytes(&self, at: u64, len: usize) -> Option<&[u8]> {
        self.copies.iter().find_map(|copy| {
            let offset = at.checked_sub(copy.at)? as usize;
            copy.bytes.get(offset..)?.get(..len)
        })
    }
}

impl Thread {
    /// If the thread has faulted while it copied a call's arguments, has it take the trap after all. The runtime then
    /// says what a bad pointer means. Returns whether that was the fault.
    pub fn recover_from_bad_argument(&mut self) -> Result<bool> {
        let real = self.tracee.registers().to("read registers")?;
        if !(FAST_TRAP..FAST_PATH).contains(&real.rip) {
            return Ok(false);
        }
        self.tracee.set_registers(user_regs_struct { rip: DECLINE_TRAP, ..real }).to("set registers")?;
        self.tracee.resume(0).to("resume the program")?;
        Ok(true)
    }
}

impl Recorder<'_> {
    /// `thread` has been given the registers that it had at the call.
    pub(super) fn log_deferred(
        &mut self,
        thread: &mut Thread,
        record: &Record,
        copies: &[Piece<'_>],
        batch: &mut Batch,
    ) -> Result<()> {
        let id = TrapId(record.trap as u32);
        let earlier_effects = self.log.effects.len();
        let mut program = Stopped::new(thread, &mut self.log, &self.streams);
        program.deferred = Some(DeferredCall { time: record.return_time, copies });
        program.is_at_exit = batch.is_at_exit;
        program.forbids_syscalls = true;
        let outcome =
            self.runtime.deferred_trap(&mut program, id).map_err(|error| Error::Unsupported(error.0))?;
        let answered = program.registers;
        batch.calls += 1;
        batch.effects.extend(self.log.effects.drain(earlier_effects..));

        let mut after = user_regs_struct { rip: record.result, ..thread.registers };
        if record.return_time != 0 {
            after.rax = 0;
            after.rsp = after.rsp.wrapping_add(size_of::<u64>() as u64);
        }
        // The runtime gives no answer to a process that is about to die.
        if outcome == TrapOutcome::Done && answered != after {
            return Err(Error::Unsupported(
                "a call of the runtime has failed after the program was told that it had succeeded; this is a bug in \
                 rewarp, so please report it, and record with `--snapshots all` meanwhile"
                    .into(),
            ));
        }
        self.log.finish_with(thread, Cause::Trap(id.0), after)
    }
}
