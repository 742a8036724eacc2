//! Delivers signals at known moments. The kernel builds each frame, from the program's own registers.

use std::mem::offset_of;

use libc::{ucontext_t, user_regs_struct};
use rewarp_schema::host::Cause;

use super::Recorder;
use super::ending::Leaving;
use super::execute::escaped;
use super::thread::Thread;
use crate::Result;
use crate::error::Attempt;
use crate::layout::NO_SYSCALL;
use crate::sys::abi::FpState;
use crate::sys::process;
use crate::sys::signal_state::{Disposition, SignalState, bit};
use crate::sys::tracee::{FAULTS, Status};

/// A syscall on the fast path may raise these, and the thread has to stop right after it.
const RAISED_BY_SYSCALLS: [i32; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// What was changed to hold signals back.
#[derive(Clone, Copy)]
pub struct Held {
    own_mask: u64,
    /// `SIGSTOP` cannot be blocked, so it is sent again.
    stop: bool,
}

impl Held {
    pub fn release(self, thread: &Thread) -> Result<()> {
        if self.stop {
            process::kill(thread.pid, libc::SIGSTOP);
        }
        thread.tracee.set_signal_mask(self.own_mask).to("unblock signals")
    }
}

impl Thread {
    /// What becomes of `signal`, at whose delivery the thread stands.
    pub fn disposition(&self, signal: i32) -> std::io::Result<Disposition> {
        let state = SignalState::of(self.tid())?;
        // Only a sender outside its namespace can stop an init, and such a sender has no id there.
        if signal == libc::SIGSTOP && state.is_namespace_init && self.tracee.signal_info()?.si_pid() != 0 {
            return Ok(Disposition::Ignore);
        }
        Ok(state.disposition(signal))
    }
}

impl Recorder<'_> {
    /// Holds back a signal that has come in the middle of translated code, until the thread takes an exit. The signal
    /// is blocked and then passed on, which makes the kernel queue it again.
    pub fn hold_back(&mut self, thread: &mut Thread, signal: i32, held: &mut Option<Held>) -> Result<()> {
        let mask = thread.tracee.signal_mask().to("read a signal mask")?;
        let held = held.get_or_insert(Held { own_mask: mask, stop: false });
        if signal == libc::SIGSTOP {
            held.stop |= thread.disposition(signal).to("read signal handlers")? == Disposition::Stop;
        }
        let synchronous =
            FAULTS.into_iter().chain(RAISED_BY_SYSCALLS).fold(0, |set, signal| set | bit(signal));
        thread.tracee.set_signal_mask(mask | !synchronous | bit(signal)).to("block signals")?;
        self.leave_fast_syscall(thread)?;
        thread.tracee.resume(if signal == libc::SIGSTOP { 0 } else { signal }).to("resume the program")
    }

    /// Runs an instruction that can only fault, where it really is, so that the kernel describes the fault.
    pub fn provoke_fault(&mut self, thread: &mut Thread) -> Result<()> {
        thread.tracee.set_registers(thread.registers).to("set registers")?;
        thread.tracee.resume(0).to("resume the program")?;
        match thread.tracee.wait().to("wait for the program")? {
            Status::Signal(signal) => {
                let real = thread.tracee.registers().to("read registers")?;
                self.deliver(thread, signal, user_regs_struct { rip: real.rip, ..thread.registers })
            }
            Status::Gone(status) => self.killed(thread, status),
            Status::GroupStop => thread.stop(),
            Status::Interrupted => Ok(()),
            _ => Err(escaped()),
        }
    }

    /// Delivers `signal`, at whose delivery the thread stands, and logs the result. A handler's frame will hold
    /// `saved`.
    pub fn deliver(&mut self, thread: &mut Thread, signal: i32, saved: user_regs_struct) -> Result<()> {
        self.schedule.disturbed = self.log.ticks;
        thread.forget_vectors();
        let cause = Cause::Signal { number: signal, rcx: thread.registers.rcx };
        let sender = thread.tracee.signal_info().to("read a signal")?.si_pid();
        if self.echoes.is_echo(thread.pid, signal, sender) {
            return Ok(());
        }
        match thread.disposition(signal).to("read signal handlers")? {
            // The first process of a pid namespace has faulted. It would die of that if it were not traced.
            Disposition::Ignore
                if thread.tracee.is_fault(signal).to("read a signal")? && thread.is_namespace_init() =>
            {
                self.prepare_to_leave(thread, Leaving::Process);
                fault_untraced(thread, signal).to("deliver a signal")?;
                self.end_process(thread, cause)
            }
            Disposition::Ignore => Ok(()),
            Disposition::Stop => self.deliver_stop(thread, signal),
            Disposition::Kill => {
                self.finish_device_work(thread)?;
                self.prepare_to_leave(thread, Leaving::Process);
                step_into_signal(thread, signal, saved).to("deliver a signal")?;
                self.end_process(thread, cause)
            }
            Disposition::Handle => {
                step_into_signal(thread, signal, saved).to("deliver a signal")?;
                self.log_handler_entry(thread, cause)
            }
        }
    }

    fn log_handler_entry(&mut self, thread: &mut Thread, cause: Cause) -> Result<()> {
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
        // The frame starts with a return address and a `ucontext_t`, and ends with the XSAVE area to which that points.
        let handler = thread.tracee.registers().to("read registers")?;
        let pointer = size_of::<u64>() + offset_of!(ucontext_t, uc_mcontext.fpregs);
        let area: u64 = thread.space().memory.get(handler.rsp + pointer as u64);
        let area_bytes = thread.space().memory.get::<FpState>(area).sw_reserved.extended_size as usize;
        self.log.memory(&thread.memory, handler.rsp..area + area_bytes.max(size_of::<FpState>()) as u64)?;
        self.log.vectors(thread)?;
        self.log.finish_with(thread, cause, user_regs_struct { orig_rax: NO_SYSCALL, ..handler })
    }

    /// Delivers a signal that stops the job. The kernel may drop it, so the thread is aimed at the doorbell, where it
    /// stops again without running any of the program.
    fn deliver_stop(&mut self, thread: &mut Thread, signal: i32) -> Result<()> {
        thread.tracee.ring(signal).to("deliver a signal")?;
        match thread.tracee.wait().to("wait for the program")? {
            Status::GroupStop => thread.stop(),
            Status::Signal(next) => self.deliver(thread, next, thread.registers),
            Status::Gone(status) => self.killed(thread, status),
            _ => Ok(()),
        }
    }
}

/// Lets the kernel act on `signal`, as if the thread had the registers `saved`.
fn step_into_signal(thread: &mut Thread, signal: i32, saved: user_regs_struct) -> std::io::Result<()> {
    // For some faults, the address is that of the instruction.
    let mut info = thread.tracee.signal_info()?;
    if info.si_addr == thread.tracee.registers()?.rip && thread.tracee.is_fault(signal)? {
        info.si_addr = saved.rip;
        thread.tracee.set_signal_info(info)?;
    }
    thread.tracee.set_registers(saved)?;
    thread.tracee.step(signal)
}

/// The first process of a pid namespace dies of a fault only if it is not traced. So it is let go, to fault again.
fn fault_untraced(thread: &mut Thread, signal: i32) -> std::io::Result<()> {
    // A `SIGSEGV` need not have come from the instruction, so a jump to address 0 makes sure of another.
    let rip = if signal == libc::SIGSEGV { 0 } else { thread.registers.rip };
    thread.tracee.set_registers(user_regs_struct { rip, ..thread.registers })?;
    thread.tracee.detach()?;
    thread.report = Some(Status::Gone(signal));
    Ok(())
}
