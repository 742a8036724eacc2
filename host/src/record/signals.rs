//! Delivers signals at known moments. The kernel builds each frame, from the program's own registers.

use libc::user_regs_struct;
use rewarp_schema::host::Cause;

use super::Recorder;
use super::execute::escaped;
use super::thread::{Thread, number_in};
use crate::Result;
use crate::error::Attempt;
use crate::sys::process;
use crate::sys::tracee::{FAULTS, Status};
use crate::translate::layout::NO_SYSCALL;

/// Where a frame points to its XSAVE area, and where that holds its own size.
const FRAME_VECTORS: u64 = 232;
const VECTORS_SIZE: u64 = 468;

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Handle,
    Ignore,
    Stop,
    Kill,
}

pub fn action(thread: &Thread, signal: i32) -> Result<Action> {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", thread.tid())).to("read signal handlers")?;
    let listed = |field| number_in(&status, field, 16).is_some_and(|set| set & bit(signal) != 0);
    Ok(match signal {
        _ if listed("SigCgt") => Action::Handle,
        _ if listed("SigIgn") => Action::Ignore,
        libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH => Action::Ignore,
        libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => Action::Stop,
        _ => Action::Kill,
    })
}

/// What was changed to hold signals back.
#[derive(Clone, Copy)]
pub struct Held {
    mask: u64,
    /// `SIGSTOP` cannot be blocked, so it is sent again.
    stop: bool,
}

impl Recorder<'_> {
    /// A signal has come in the middle of translated code. Once it is blocked, the kernel queues it again.
    pub(super) fn hold_back(
        &mut self,
        thread: &mut Thread,
        signal: i32,
        held: &mut Option<Held>,
    ) -> Result<()> {
        let mask = thread.tracee.signal_mask().to("read a signal mask")?;
        let held = held.get_or_insert(Held { mask, stop: false });
        held.stop |= signal == libc::SIGSTOP;
        let faults = FAULTS.into_iter().fold(0, |set, fault| set | bit(fault));
        thread.tracee.set_signal_mask(mask | !faults | bit(signal)).to("block signals")?;
        self.leave_fast_syscall(thread)?;
        thread.tracee.resume(if signal == libc::SIGSTOP { 0 } else { signal }).to("resume the program")
    }

    pub(super) fn release(&mut self, thread: &Thread, held: Held) -> Result<()> {
        if held.stop {
            process::kill(thread.pid, libc::SIGSTOP);
        }
        thread.tracee.set_signal_mask(held.mask).to("unblock signals")
    }

    /// Runs an instruction that can only fault, where it really is, so that the kernel describes the fault.
    pub(super) fn provoke_fault(&mut self, thread: &mut Thread) -> Result<()> {
        thread
            .tracee
            .set_registers(thread.registers)
            .and_then(|()| thread.tracee.resume(0))
            .to("resume the program")?;
        match thread.tracee.wait().to("wait for the program")? {
            Status::Signal(signal) => {
                let real = thread.tracee.registers().to("read registers")?;
                self.deliver(thread, signal, user_regs_struct { rip: real.rip, ..thread.registers })
            }
            Status::Gone(status) => self.killed(thread, status),
            Status::Event(_, signal) if signal != libc::SIGTRAP => self.stop(thread),
            Status::Event(..) => Ok(()),
            Status::Doorbell | Status::SyscallDone => Err(escaped()),
        }
    }

    /// The thread stands at the delivery of `signal`. A handler's frame will hold `saved`.
    pub(super) fn deliver(
        &mut self,
        thread: &mut Thread,
        signal: i32,
        saved: user_regs_struct,
    ) -> Result<()> {
        self.schedule.disturbed = self.log.ticks;
        let cause = Cause::Signal { number: signal, rcx: thread.registers.rcx };
        let action = action(thread, signal)?;
        match action {
            Action::Ignore => return Ok(()),
            Action::Stop => return self.deliver_stop(thread, signal),
            Action::Handle | Action::Kill => {}
        }
        if action == Action::Kill {
            self.note_held_futexes(thread, true);
        }
        let mut info = thread.tracee.signal_info().to("read a signal")?;
        let real = thread.tracee.registers().to("read registers")?;
        // The address of a faulting instruction.
        if FAULTS.contains(&signal) && info[2] > 0 && info[4..6] == [real.rip as i32, (real.rip >> 32) as i32]
        {
            (info[4], info[5]) = (saved.rip as i32, (saved.rip >> 32) as i32);
            thread.tracee.set_signal_info(info).to("correct a signal")?;
        }
        thread
            .tracee
            .set_registers(saved)
            .and_then(|()| thread.tracee.step(signal))
            .to("deliver a signal")?;
        if action == Action::Kill {
            return self.end_process(thread, cause, None);
        }
        match thread.tracee.wait().to("wait for the program")? {
            Status::Signal(libc::SIGTRAP) => {}
            // There was no room for the frame.
            Status::Signal(next) => {
                let saved = thread.tracee.registers().to("read registers")?;
                return self.deliver(thread, next, saved);
            }
            Status::Gone(status) => return self.killed(thread, status),
            _ => return Err(escaped()),
        }
        let handler = thread.tracee.registers().to("read registers")?;
        let vectors = thread.space().memory.word(handler.rsp + FRAME_VECTORS);
        let size = thread.space().memory.word(vectors + VECTORS_SIZE) as u32;
        self.log.memory(thread, handler.rsp..vectors + u64::from(size.max(512)))?;
        self.log.vectors(thread)?;
        self.log.finish_with(thread, cause, user_regs_struct { orig_rax: NO_SYSCALL, ..handler })
    }

    /// The kernel may drop the signal, so the thread is given a harmless way to come back.
    fn deliver_stop(&mut self, thread: &mut Thread, signal: i32) -> Result<()> {
        thread.tracee.ring(signal).to("deliver a signal")?;
        match thread.tracee.wait().to("wait for the program")? {
            Status::Event(_, signal) if signal != libc::SIGTRAP => self.stop(thread),
            Status::Signal(next) => self.deliver(thread, next, thread.registers),
            Status::Gone(status) => self.killed(thread, status),
            _ => Ok(()),
        }
    }
}
