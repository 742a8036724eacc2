//! Gives one thread its turn: runs its translated code, and acts on each stop, until its budget of ticks is spent.

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};

use super::Recorder;
use super::fast::{Batch, close_fast_path};
use super::signals::Held;
use super::thread::{State, Thread};
use crate::cpu::TRAP_FLAG;
use crate::cpu::estimates::Estimates;
use crate::error::Attempt;
use crate::layout::{BUDGET, STOP_AFTER_SYSCALL, STOP_TAKEN, STOPS_SPINNING, SYSCALL_BYTES};
use crate::registers::arguments;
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
    /// The thread has taken an exit. The registers are the program's own.
    Exit(user_regs_struct, Exit),
    /// The thread stands at the delivery of this signal, and at a known moment.
    Signal(user_regs_struct, i32),
    /// Job control has stopped the thread before it had moved.
    Stopped,
    /// A run aside has met a fault, which is dropped. The thread is on the instruction.
    Guard(user_regs_struct),
    Gone(i32),
}

/// A run of translated code that has begun.
pub struct Run {
    /// The real registers with which it began.
    entry: user_regs_struct,
    pub budget: u64,
    is_aside: bool,
    /// Whether signals came on the way, and were held back.
    pub held: Option<Held>,
}

impl Thread {
    /// Leaves the thread in the job-control stop in which it was found, until `SIGCONT`.
    pub fn stop(&mut self) -> Result<()> {
        self.state = State::Stopped;
        self.save_vectors();
        self.tracee.listen().to("stop the program")
    }
}

impl Recorder<'_> {
    /// Runs `thread` until it waits, ends, gives way, or has used `budget` ticks.
    pub fn turn(&mut self, thread: &mut Thread, mut budget: u64) -> Result<()> {
        thread.attach_memory();
        self.act_on_report(thread)?;
        if matches!(thread.state, State::Ready) {
            self.untouch_data_files(thread);
        }
        // The exit by which the thread has just stopped, if it is only to be linked.
        let mut from = None;
        let began = self.log.ticks;
        while budget > 0 && matches!(thread.state, State::Ready) {
            if self.catch_up_with_files(thread)? {
                from = None;
            }
            let before = self.log.ticks;
            let first_event = self.log.trace.next_event();
            let mut run = self.begin_run(thread, budget, from.take(), false)?;
            let exit = self.end_run(thread, &mut run)?;
            let ticks = self.log.ticks.0 - before.0;
            budget = budget.saturating_sub(ticks);
            let fast_syscalls = self.log.trace.next_event().0 - first_event.0;
            budget = budget.saturating_sub(fast_syscalls * FAST_SYSCALL_COST);
            let Some(exit) = exit else { continue };
            match exit.reason {
                Reason::Branch => from = Some(exit),
                Reason::FirstUse => {
                    self.note_first_use(thread);
                    from = Some(exit);
                }
                Reason::Budget if fast_syscalls == 0 && run.held.is_none() => {
                    self.go_aside_if_worthwhile(thread, ticks)?
                }
                Reason::Stale | Reason::Budget | Reason::Breakpoint | Reason::Step => {}
                Reason::Spinning => {
                    self.schedule.note_spinning(self.log.ticks.0 - began.0);
                    return Ok(());
                }
                Reason::Syscall if self.schedule.aside > 0 && self.reaches_others(thread) => {
                    self.schedule.await_rest(Some(thread.tid()));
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
                // A thread that is alone keeps its turn while it sleeps.
                if self.threads.is_empty() && self.segments.is_look_due() {
                    break;
                }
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
            State::Aside(run) => self.come_back(thread, *run),
            _ if thread.report.take() == Some(Status::GroupStop) => thread.stop(),
            _ => Ok(()),
        }
    }

    /// Logs the CPU features that the thread's next instruction is the first in the recording to need.
    fn note_first_use(&mut self, thread: &Thread) {
        let first = self.unused.take(&thread.space().source().instruction(thread.registers.rip));
        self.log.needs.extend(first.feature_names().map(Effect::Feature));
        if first.has_estimates() {
            self.log.needs.push(Effect::Estimates(Estimates::of_this_cpu().0));
        }
    }

    /// Sends the thread into translated code, without waiting for it. `from` is the exit by which it has just stopped,
    /// if that exit is only to be linked.
    pub fn begin_run(
        &mut self,
        thread: &mut Thread,
        budget: u64,
        from: Option<Exit>,
        is_aside: bool,
    ) -> Result<Run> {
        let context = thread.context();
        if is_aside {
            close_fast_path(&context);
        } else {
            self.prepare_fast_path(thread);
        }
        context.set(STOPS_SPINNING, self.schedule.stops_spinning(self.threads.len()).into());
        thread.forget_vectors();
        let memory = &mut *thread.memory.borrow_mut();
        memory.space.cache.borrow_mut().set_unused(self.unused);
        memory.page_table.toggle_running();
        let pace = Pace::Run { budget, from };
        let launched = memory.space.launch(&context, &mut thread.tracee, &thread.registers, pace);
        let entry = launched.inspect_err(|_| memory.page_table.toggle_running())?;
        Ok(Run { entry, budget, is_aside, held: None })
    }

    /// Waits until the thread takes an exit. `None` if something else stopped it, which has been dealt with.
    pub fn end_run(&mut self, thread: &mut Thread, run: &mut Run) -> Result<Option<Exit>> {
        let halt = self.await_halt(thread, run);
        thread.memory.borrow().page_table.toggle_running();
        let halt = halt?;
        self.files.note_changes_while_running();
        let registers = match halt {
            Halt::Exit(registers, _) | Halt::Signal(registers, _) | Halt::Guard(registers) => registers,
            Halt::Stopped => return thread.stop().map(|()| None),
            Halt::Gone(status) => return self.killed_while_running(thread, status).map(|()| None),
        };
        if let Some(held) = run.held {
            held.release(thread)?;
        }
        let context = thread.context();
        let started = self.log.ticks;
        let mut batch = Batch { is_at_exit: matches!(halt, Halt::Exit(..)), calls: 0, effects: Vec::new() };
        if !run.is_aside {
            self.log_fast_path(thread, run.budget, &mut batch)?;
        }
        self.log.ticks.0 = started.0 + run.budget.saturating_sub(context.get(BUDGET));
        thread.registers = registers;
        thread.moved = true;
        let has_late_effects = !batch.effects.is_empty();
        self.log.effects.append(&mut batch.effects);
        match halt {
            Halt::Signal(_, signal) => {
                self.deliver(thread, signal, registers)?;
                if has_late_effects {
                    self.log.pause_if_needed(thread)?;
                }
            }
            // The thread has left by the exit of a syscall that is done already.
            _ if context.get(STOP_AFTER_SYSCALL) == STOP_TAKEN => {
                thread.registers.rip += SYSCALL_BYTES;
                self.log_fast_open(thread, registers.rax)?;
                self.log.pause_if_needed(thread)?;
            }
            // The thread will come to its exit again, if that still matters.
            Halt::Exit(..) if has_late_effects => self.log.finish(thread, Cause::Pause)?,
            Halt::Exit(_, exit) => return Ok(Some(exit)),
            Halt::Guard(_) | Halt::Stopped | Halt::Gone(_) => {}
        }
        Ok(None)
    }

    fn await_halt(&mut self, thread: &mut Thread, run: &mut Run) -> Result<Halt> {
        let context = thread.context();
        loop {
            match self.wait_translated(thread)? {
                Status::Doorbell => {
                    let arrival =
                        thread.memory.borrow().space.arrive(&context, &mut thread.tracee, &run.entry)?;
                    let (registers, exit) = arrival.ok_or_else(escaped)?;
                    return Ok(Halt::Exit(registers, exit));
                }
                Status::Gone(status) => return Ok(Halt::Gone(status)),
                Status::Signal(signal) if run.can_be_undone(thread) => {
                    return Ok(Halt::Signal(thread.registers, signal));
                }
                Status::Signal(signal) if thread.tracee.is_fault(signal).to("read a signal")? => {
                    if thread.recover_from_bad_argument()? {
                        continue;
                    }
                    let registers = thread.memory.borrow().space.faulted(&context, &mut thread.tracee)?;
                    let registers = registers.filter(|it| it.eflags & TRAP_FLAG == 0).ok_or_else(escaped)?;
                    return Ok(if run.is_aside {
                        Halt::Guard(registers)
                    } else {
                        Halt::Signal(registers, signal)
                    });
                }
                Status::Signal(signal) => self.hold_back(thread, signal, &mut run.held)?,
                Status::GroupStop if run.can_be_undone(thread) => return Ok(Halt::Stopped),
                _ => {
                    self.leave_fast_syscall(thread)?;
                    thread.tracee.resume(0).to("resume the program")?;
                }
            }
        }
    }
}

impl Run {
    /// Whether the thread has yet to run any of the program's code, and can take a signal as it is.
    fn can_be_undone(&self, thread: &mut Thread) -> bool {
        if self.held.is_some() || self.is_aside {
            return false;
        }
        let Ok(real) = thread.tracee.registers() else { return false };
        let is_at_entry = handover::is_waiting(&real)
            || self.entry == user_regs_struct { eflags: self.entry.eflags, ..real };
        is_at_entry && thread.context().get(BUDGET) == self.budget
    }
}

/// The error for a thread that stopped somewhere that translated code cannot explain.
pub fn escaped() -> Error {
    Error::Unsupported(
        "the program has left its translated code, by a trap flag, a vsyscall, a read-only stack or a write to rewarp's memory, and cannot be recorded".into(),
    )
}
