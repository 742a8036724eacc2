//! Gives one thread its turn.

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};

use super::Recorder;
use super::signals::Held;
use super::syscall::arguments;
use super::thread::{State, Thread};
use crate::cpu::TRAP_FLAG;
use crate::cpu::estimates::Estimates;
use crate::error::Attempt;
use crate::layout::{BUDGET, STOP_AFTER_SYSCALL, STOP_TAKEN, STOPS_SPINNING, SYSCALL_BYTES};
use crate::space::Pace;
use crate::sys::tracee::Status;
use crate::translate::{Exit, Reason, handover};
use crate::{Error, Result};

/// What a stop takes from a turn, in ticks.
const STOP_COST: u64 = 1000;
/// The same for a syscall on the fast path.
const FAST_SYSCALL_COST: u64 = 500;

/// How a run of translated code ended.
enum Halt {
    /// With the program's own registers.
    Exit(user_regs_struct, Exit),
    /// The thread stands at the delivery of this signal, and at a known moment.
    Signal(user_regs_struct, i32),
    /// By job control, before it had moved.
    Stopped,
    Gone(i32),
}

impl Thread {
    /// The thread was found in the way of a job-control stop.
    pub fn stop(&mut self) -> Result<()> {
        self.state = State::Stopped;
        self.tracee.listen().to("stop the program")
    }
}

impl Recorder<'_> {
    /// `budget` is the turn's length, in ticks.
    pub fn turn(&mut self, thread: &mut Thread, mut budget: u64) -> Result<()> {
        thread.attach_memory();
        self.act_on_report(thread)?;
        // The exit by which the thread has just stopped, if it is only to be linked.
        let mut from = None;
        let began = self.log.ticks;
        while budget > 0 && matches!(thread.state, State::Ready) {
            if self.catch_up_with_files(thread)? {
                from = None;
            }
            let before = self.log.ticks;
            let first_event = self.log.trace.next_event();
            let exit = self.run_translated(thread, budget, from.take())?;
            budget = budget.saturating_sub(self.log.ticks.0 - before.0);
            let fast_syscalls = self.log.trace.next_event().0 - first_event.0;
            budget = budget.saturating_sub(fast_syscalls * FAST_SYSCALL_COST);
            let Some(exit) = exit else { continue };
            match exit.reason {
                Reason::Branch => from = Some(exit),
                Reason::FirstUse => {
                    self.note_first_use(thread);
                    from = Some(exit);
                }
                Reason::Stale | Reason::Budget | Reason::Breakpoint | Reason::Step => {}
                Reason::Spinning => {
                    self.schedule.note_spinning(self.log.ticks.0 - began.0);
                    return Ok(());
                }
                Reason::Syscall => {
                    let number = thread.registers.rax as i64;
                    let args = arguments(&thread.registers);
                    self.syscall(thread)?;
                    if number == libc::SYS_sched_yield || self.await_victims(number, args) {
                        return Ok(());
                    }
                }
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

    /// Deals with what the kernel said of the thread since its last turn.
    fn act_on_report(&mut self, thread: &mut Thread) -> Result<()> {
        if let Some(Status::Gone(status)) = thread.report {
            return self.killed(thread, status);
        }
        match std::mem::replace(&mut thread.state, State::Ready) {
            State::InSyscall(call) => self.follow_syscall(thread, *call),
            _ if thread.report.take() == Some(Status::GroupStop) => thread.stop(),
            _ => Ok(()),
        }
    }

    fn note_first_use(&mut self, thread: &Thread) {
        let first = self.unused.take(&thread.space().source().instruction(thread.registers.rip));
        self.log.needs.extend(first.feature_names().map(Effect::Feature));
        if first.has_estimates() {
            self.log.needs.push(Effect::Estimates(Estimates::of_this_cpu().0));
        }
    }

    /// Runs the thread until it takes an exit. `None` if something else stopped it, which has been dealt with.
    fn run_translated(
        &mut self,
        thread: &mut Thread,
        budget: u64,
        from: Option<Exit>,
    ) -> Result<Option<Exit>> {
        self.prepare_fast_path(thread);
        self.context.set(STOPS_SPINNING, self.schedule.stops_spinning(self.threads.len()).into());
        thread.space().cache.borrow_mut().set_unused(self.unused);
        let mut held = None;
        thread.memory.borrow().page_table.toggle_running();
        let halt = self.run_to_halt(thread, Pace::Run { budget, from }, &mut held);
        thread.memory.borrow().page_table.toggle_running();
        let halt = halt?;
        self.files.note_changes_while_running();
        let registers = match halt {
            Halt::Exit(registers, _) | Halt::Signal(registers, _) => registers,
            Halt::Stopped => return thread.stop().map(|()| None),
            Halt::Gone(status) => return self.killed_while_running(thread, status).map(|()| None),
        };
        if let Some(held) = held {
            held.release(thread)?;
        }
        let started = self.log.ticks;
        self.log_fast_syscalls(thread, budget)?;
        self.log.ticks.0 = started.0 + budget.saturating_sub(self.context.get(BUDGET));
        thread.registers = registers;
        thread.moved = true;
        match halt {
            Halt::Signal(_, signal) => self.deliver(thread, signal, registers)?,
            // The thread has left by the exit of a syscall that is done already.
            _ if self.context.get(STOP_AFTER_SYSCALL) == STOP_TAKEN => {
                thread.registers.rip += SYSCALL_BYTES;
                self.log_fast_open(thread, registers.rax)?;
                self.log.pause_if_needed(thread)?;
            }
            Halt::Exit(_, exit) => return Ok(Some(exit)),
            Halt::Stopped | Halt::Gone(_) => {}
        }
        Ok(None)
    }

    /// Signals that come on the way are `held` back.
    fn run_to_halt(&mut self, thread: &mut Thread, pace: Pace, held: &mut Option<Held>) -> Result<Halt> {
        let budget = pace.budget();
        let entry = &thread.memory.borrow_mut().space.launch(
            &self.context,
            &mut thread.tracee,
            &thread.registers,
            pace,
        )?;
        loop {
            match self.wait_translated(thread)? {
                Status::Doorbell => {
                    let arrival =
                        thread.memory.borrow().space.arrive(&self.context, &mut thread.tracee, entry)?;
                    let (registers, exit) = arrival.ok_or_else(escaped)?;
                    return Ok(Halt::Exit(registers, exit));
                }
                Status::Gone(status) => return Ok(Halt::Gone(status)),
                Status::Signal(signal) if held.is_none() && self.is_unmoved(thread, entry, budget) => {
                    return Ok(Halt::Signal(thread.registers, signal));
                }
                Status::Signal(signal) if thread.tracee.is_fault(signal).to("read a signal")? => {
                    let registers =
                        thread.memory.borrow().space.faulted(&self.context, &mut thread.tracee)?;
                    let registers = registers.filter(|it| it.eflags & TRAP_FLAG == 0).ok_or_else(escaped)?;
                    return Ok(Halt::Signal(registers, signal));
                }
                Status::Signal(signal) => self.hold_back(thread, signal, held)?,
                Status::GroupStop if held.is_none() && self.is_unmoved(thread, entry, budget) => {
                    return Ok(Halt::Stopped);
                }
                _ => {
                    self.leave_fast_syscall(thread)?;
                    thread.tracee.resume(0).to("resume the program")?;
                }
            }
        }
    }

    /// Whether a thread that was launched with `entry` and `budget` has yet to run any of the program's code.
    fn is_unmoved(&self, thread: &mut Thread, entry: &user_regs_struct, budget: u64) -> bool {
        let Ok(real) = thread.tracee.registers() else { return false };
        let is_at_entry =
            handover::is_waiting(&real) || *entry == user_regs_struct { eflags: entry.eflags, ..real };
        is_at_entry && self.context.get(BUDGET) == budget
    }
}

pub fn escaped() -> Error {
    Error::Unsupported(
        "the program has left its translated code, by a trap flag, a vsyscall, a read-only stack or a write to rewarp's memory, and cannot be recorded".into(),
    )
}
