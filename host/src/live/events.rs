//! Live mode's event loop: waits for the program's threads to stop, and acts on each stop.
//!
//! Most stops, such as a new thread or a call of the runtime, are dealt with here and the thread goes on. Only
//! breakpoints, watchpoints, steps and some signals reach the debugger.

use rewarp_schema::{Pid, Tid};

use super::runtime::Call;
use super::{Goal, Live, NO_SIGNAL, State, Stop, Task};
use crate::Result;
use crate::command::outcome_of;
use crate::error::Attempt;
use crate::runtime::Runtime;
use crate::sys::memory::Memory;
use crate::sys::process;
use crate::sys::procfs::{self, Fields, RunState};
use crate::sys::tracee::{Status, Tracee};
use crate::trap::{TRAP_BYTES, trap_at};

/// Signals that do not stop the debugger, since programs get them in their ordinary work. 32 and 33 are the C library's
/// own.
const QUIET_SIGNALS: [i32; 10] = [
    libc::SIGALRM,
    libc::SIGCHLD,
    libc::SIGCONT,
    libc::SIGIO,
    libc::SIGPROF,
    libc::SIGURG,
    libc::SIGVTALRM,
    libc::SIGWINCH,
    32,
    33,
];

impl<R: Runtime + 'static> Live<R> {
    /// Waits for one thing to happen, or for a few milliseconds.
    pub(super) fn next(&mut self, goal: &Goal) -> Result<Option<Stop>> {
        if let Some(tid) = self.worker.caller() {
            return self.follow_call(tid);
        }
        for (&tid, task) in &mut self.tasks {
            match task.state {
                State::Parked(status) => return self.handle(tid, status, goal),
                State::AtBreakpoint => {
                    task.state = State::Stopped(NO_SIGNAL);
                    return self.report(tid, Some(Stop::Breakpoint), goal);
                }
                _ => {}
            }
        }
        match self.alarm.during(process::wait_for_any) {
            Some(tid) => self.park(tid)?,
            None => {
                // A thread that sleeps in its step may be waiting for another.
                if !self.is_step_under_way() {
                    self.release()?;
                }
                self.retry_blocked()?;
            }
        }
        Ok(None)
    }

    /// Whether the stepping thread needs only a core or a disk. It may not have left its breakpoint yet.
    fn is_step_under_way(&self) -> bool {
        let Some(step) = self.stepping else { return false };
        let is_resumed = self.tasks.get(&step.tid).is_some_and(|task| matches!(task.state, State::Running));
        is_resumed && procfs::run_state(step.tid) == Some(RunState::Other)
    }

    /// Takes a thread's report of a stop from the kernel, and keeps it for [`Live::handle`].
    pub(super) fn park(&mut self, tid: i32) -> Result<()> {
        if !self.tasks.contains_key(&tid) {
            self.adopt(tid);
        }
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(()) };
        let status = task.tracee.wait().to("wait for the program")?;
        task.state = State::Parked(status);
        // A thread that has hit a breakpoint goes back onto it. If the hit is not reported, it hits it again.
        if status == Status::Signal(libc::SIGTRAP)
            && task.tracee.signal_info().is_ok_and(|info| info.si_code == libc::SI_KERNEL)
            && let Ok(mut registers) = task.tracee.registers()
            && let Some(original) = self.triggers.original(registers.rip - 1)
        {
            registers.rip -= 1;
            task.tracee.set_registers(registers).to("set registers")?;
            let is_debugged = task.pid == self.pid;
            task.state =
                if is_debugged && !self.halted { State::AtBreakpoint } else { State::Stopped(NO_SIGNAL) };
            // A child of `fork` has inherited the breakpoint.
            if !is_debugged && let Some(memory) = self.memories.get(&task.pid) {
                memory.write(registers.rip, &[original])?;
                self.go_on(tid)?;
            }
        }
        Ok(())
    }

    /// Adds a thread that has made its first report.
    fn adopt(&mut self, tid: i32) {
        let status = Fields::read(tid, "status");
        let id = |name| status.as_ref().ok()?.number(name, 10).map(|id| id as i32);
        let pid = id("Tgid").unwrap_or(tid);
        if pid == tid
            && let Ok(memory) = Memory::open(pid)
        {
            let parent = Pid(id("PPid").unwrap_or_default());
            self.memories.insert(pid, memory.into());
            self.worker.send(move |runtime| runtime.forked(parent, Pid(pid)));
        }
        self.tasks
            .insert(tid, Task { tracee: Tracee::new(tid), pid, state: State::Running, watches: Vec::new() });
    }

    /// Acts on a thread's stop. Errors in resuming are ignored, since a thread that has been killed reports its end by
    /// itself.
    fn handle(&mut self, tid: i32, status: Status, goal: &Goal) -> Result<Option<Stop>> {
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(None) };
        let pid = task.pid;
        task.state = State::Stopped(NO_SIGNAL);
        let stop = match status {
            Status::Gone(status) => return self.gone(tid, status),
            Status::Signal(signal) => self.signalled(tid, signal, goal),
            Status::Doorbell | Status::Exec => {
                task.state = State::Running;
                let _ = task.tracee.resume_syscall();
                if status == Status::Exec {
                    // The kernel has ended the other threads, and given this one the process's id.
                    self.memories.remove(&pid);
                    self.tasks.retain(|&other, task| other == tid || task.pid != pid);
                }
                None
            }
            Status::SyscallDone if !self.memories.contains_key(&pid) => {
                self.new_image(tid)?;
                Some(Stop::Exec)
            }
            Status::SyscallDone => {
                self.mapped(tid)?;
                self.stepped(tid)
            }
            Status::GroupStop => {
                task.state = State::Running;
                let _ = task.tracee.listen();
                None
            }
            Status::Interrupted | Status::Spawned { .. } => None,
        };
        self.report(tid, stop, goal)
    }

    /// Returns `stop` if there is a debugger and the thread is of its process. Otherwise the thread goes on.
    fn report(&mut self, tid: i32, stop: Option<Stop>, goal: &Goal) -> Result<Option<Stop>> {
        let is_heard = self.is_debugged(tid) && goal.has_debugger();
        self.stop_or_go_on(tid, if is_heard { stop } else { None })
    }

    pub(super) fn is_debugged(&self, tid: i32) -> bool {
        self.tasks.get(&tid).is_some_and(|task| task.pid == self.pid)
    }

    pub(super) fn stop_or_go_on(&mut self, tid: i32, stop: Option<Stop>) -> Result<Option<Stop>> {
        match stop {
            Some(_) => self.current = tid,
            None if self.halted && self.stepping.is_none() => self.release()?,
            None => self.go_on(tid)?,
        }
        Ok(stop)
    }

    /// Ends the step of thread `tid`, if it was making one. Returns a stop if the debugger asked for that step.
    pub(super) fn stepped(&mut self, tid: i32) -> Option<Stop> {
        let step = self.stepping.take_if(|step| step.tid == tid)?;
        if step.ends_run { Some(Stop::Stepped) } else { None }
    }

    fn signalled(&mut self, tid: i32, signal: i32, goal: &Goal) -> Option<Stop> {
        let task = self.tasks.get_mut(&tid)?;
        let code = task.tracee.signal_info().ok()?.si_code;
        let pc = task.tracee.registers().ok()?.rip;
        let mut instruction = [0; TRAP_BYTES];
        if signal == libc::SIGILL
            && self.memories.get(&task.pid)?.read(pc, &mut instruction).is_ok()
            && let Some(id) = trap_at(&instruction)
        {
            self.call(tid, Call::Trap(id));
            return None;
        }
        // From a step or a debug register, and not from `kill` or `int3`.
        let is_debug_trap = signal == libc::SIGTRAP && code > libc::SI_USER && code != libc::SI_KERNEL;
        if is_debug_trap && task.pid == self.pid && goal.has_debugger() {
            return self.triggers.hit(task).map(Stop::Watch).or_else(|| self.stepped(tid));
        }
        // The supervisor hears Ctrl-C too.
        if signal == libc::SIGINT && code == libc::SI_KERNEL && goal.has_debugger() {
            return None;
        }
        task.state = State::Stopped(signal);
        if QUIET_SIGNALS.contains(&signal) { None } else { Some(Stop::Signal(signal)) }
    }

    fn gone(&mut self, tid: i32, status: i32) -> Result<Option<Stop>> {
        match self.tasks.remove(&tid).map(|task| task.pid) {
            Some(pid) if pid == tid => {
                self.memories.remove(&pid);
                self.worker.send(move |runtime| runtime.address_space_ended(Pid(pid)));
            }
            Some(pid) => self.worker.send(move |runtime| runtime.thread_ended(Pid(pid), Tid(tid))),
            None => {}
        }
        if tid == self.pid {
            let outcome = outcome_of(status);
            return Ok(Some(Stop::Ended(self.outcome.insert(outcome).clone())));
        }
        self.stepped(tid);
        self.stop_or_go_on(tid, None)
    }
}
