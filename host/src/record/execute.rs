//! Gives one thread its turn.

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};

use super::Recorder;
use super::thread::{State, Thread};
use crate::cpu::estimates::Estimates;
use crate::error::Attempt;
use crate::space::Pace;
use crate::sys::tracee::Status;
use crate::translate::layout::BUDGET;
use crate::translate::{Exit, Reason, handover};
use crate::{Error, Result};

/// What a stop takes from a turn, in ticks.
const STOP_COST: u64 = 1000;
const TRAP_FLAG: u64 = 1 << 8;

impl Recorder<'_> {
    pub(super) fn turn(&mut self, thread: &mut Thread, mut budget: u64) -> Result<()> {
        thread.memory.borrow_mut().space.memory.use_thread(thread.tid());
        match (thread.report.take(), std::mem::take(&mut thread.state)) {
            (Some(Status::Gone(status)), state) => {
                thread.state = state;
                return self.killed(thread, status);
            }
            (Some(status), State::InSyscall(call)) => self.follow_syscall(thread, *call, Some(status))?,
            (Some(Status::Event(libc::PTRACE_EVENT_STOP, signal)), _) if signal != libc::SIGTRAP => {
                self.stop(thread)?
            }
            _ => {}
        }
        let mut from = None;
        while budget > 0 && matches!(thread.state, State::Ready) {
            let before = self.log.ticks;
            let exit = self.run_translated(thread, budget, from.take())?;
            budget = budget.saturating_sub(self.log.ticks.0 - before.0);
            let Some(exit) = exit else { continue };
            match exit.reason {
                Reason::Branch => from = Some(exit),
                Reason::FirstUse => {
                    self.note_first_use(thread);
                    from = Some(exit);
                }
                Reason::Stale | Reason::Budget | Reason::Breakpoint | Reason::Step => {}
                Reason::Syscall if thread.registers.rax == libc::SYS_sched_yield as u64 => {
                    return self.syscall(thread);
                }
                Reason::Syscall => self.syscall(thread)?,
                Reason::Trap(id) => self.trap(thread, id)?,
                Reason::Faulting => self.provoke_fault(thread)?,
                Reason::Logged => {
                    let mut after = thread.registers;
                    self.processor.execute(&thread.space().source().instruction(exit.pc), &mut after)?;
                    self.log.finish_with(thread, Cause::Instruction, after)?;
                }
                Reason::Unsupported(what) => {
                    return Err(Error::Unsupported(format!(
                        "the program uses {what} at {:#x}, which cannot be recorded; build it as plain 64-bit code",
                        exit.pc
                    )));
                }
            }
            if from.is_none() {
                budget = budget.saturating_sub(STOP_COST);
            }
        }
        Ok(())
    }

    fn note_first_use(&mut self, thread: &Thread) {
        let (features, estimates) =
            self.unused.take(&thread.space().source().instruction(thread.registers.rip));
        self.log.needs.extend(features.into_iter().map(Effect::Feature));
        self.log.needs.extend(estimates.then(|| Effect::Estimates(Estimates::of_this_cpu().0)));
    }

    /// Runs the thread until it takes an exit, or until a signal has been dealt with.
    fn run_translated(
        &mut self,
        thread: &mut Thread,
        budget: u64,
        from: Option<Exit>,
    ) -> Result<Option<Exit>> {
        self.prepare_fast_path(thread);
        thread.space().cache.borrow_mut().set_unused(self.unused);
        let pace = Pace::Run { budget, from };
        let entry = thread.memory.borrow_mut().space.launch(
            &self.context,
            &mut thread.tracee,
            &thread.registers,
            pace,
        )?;
        let started = self.log.ticks;
        // The program's own mask, while signals are held back until the thread is at a known moment.
        let mut mask = None;
        let (registers, exit, signal) = loop {
            let status = self.wait_translated(thread)?;
            let unmoved = |thread: &mut Thread| {
                let same = |real| {
                    handover::is_waiting(&real) || entry == user_regs_struct { eflags: entry.eflags, ..real }
                };
                thread.tracee.registers().is_ok_and(same) && self.context.get(BUDGET) == budget
            };
            match status {
                Status::Doorbell => {
                    let arrival =
                        thread.memory.borrow().space.arrive(&self.context, &mut thread.tracee, &entry)?;
                    let (registers, exit) = arrival.ok_or_else(escaped)?;
                    break (registers, Some(exit), None);
                }
                Status::Gone(status) => return self.killed(thread, status).map(|()| None),
                Status::Signal(signal) if mask.is_none() && unmoved(thread) => {
                    break (thread.registers, None, Some(signal));
                }
                Status::Signal(signal) if thread.tracee.is_fault(signal).to("read a signal")? => {
                    let registers =
                        thread.memory.borrow().space.faulted(&self.context, &mut thread.tracee)?;
                    let registers = registers.filter(|it| it.eflags & TRAP_FLAG == 0);
                    break (registers.ok_or_else(escaped)?, None, Some(signal));
                }
                Status::Signal(signal) => self.hold_back(thread, signal, &mut mask)?,
                Status::Event(libc::PTRACE_EVENT_STOP, signal)
                    if signal != libc::SIGTRAP && mask.is_none() && unmoved(thread) =>
                {
                    return self.stop(thread).map(|()| None);
                }
                _ => self.resume_translated(thread)?,
            }
        };
        if let Some(held) = mask {
            self.release(thread, held)?;
        }
        self.log_fast_syscalls(thread, started, budget)?;
        self.log.ticks.0 = started.0 + budget.saturating_sub(self.context.get(BUDGET));
        (thread.registers, thread.moved) = (registers, true);
        if let Some(signal) = signal {
            self.deliver(thread, signal, registers)?;
        }
        Ok(exit)
    }

    /// The thread was found in the way of a job-control stop.
    pub(super) fn stop(&mut self, thread: &mut Thread) -> Result<()> {
        thread.state = State::Stopped;
        thread.tracee.listen().to("stop the program")
    }
}

pub fn escaped() -> Error {
    Error::Unsupported(
        "the program has left its translated code, by a trap flag, a vsyscall, a read-only stack or a write to rewarp's memory, and cannot be recorded".into(),
    )
}
