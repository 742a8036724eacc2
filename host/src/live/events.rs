//! Acts on each stop of a thread.

use std::fs::{self, File};
use std::sync::Arc;

use rewarp_schema::{HostAddr, Pid};

use super::runtime::{Call, Job, Progress};
use super::{Goal, Live, State, Stop, Task};
use crate::Result;
use crate::error::Attempt;
use crate::record::{CodeMapping, Runtime, TrapOutcome, outcome_of, read_maps, trap_at};
use crate::sys::memory::Memory;
use crate::sys::process;
use crate::sys::tracee::{Status, Tracee};

/// Programs get these in their ordinary work. 32 and 33 are the C library's own.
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

/// The place of `si_code` in `siginfo_t`.
const CODE: usize = 2;

fn status_field(tid: i32, name: &str) -> Option<i32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

impl<R: Runtime + 'static> Live<R> {
    /// Waits for one thing to happen, or for a few milliseconds.
    pub(super) fn next(&mut self, goal: &Goal) -> Result<Option<Stop>> {
        if let Some(tid) = self.worker.caller() {
            return self.follow_call(tid);
        }
        let parked = self.tasks.iter().find_map(|(&tid, task)| match task.state {
            State::Parked(status) => Some((tid, status)),
            _ => None,
        });
        if let Some((tid, status)) = parked {
            return self.handle(tid, status, goal);
        }
        match self.alarm.during(|| process::peek(true)) {
            Some(tid) => self.park(tid)?,
            None => {
                // A thread that takes this long over one step waits for another.
                self.release()?;
                self.retry_blocked();
            }
        }
        Ok(None)
    }

    /// Takes a thread's report, for [`Live::handle`].
    pub(super) fn park(&mut self, tid: i32) -> Result<()> {
        if !self.tasks.contains_key(&tid) {
            let pid = status_field(tid, "Tgid:").unwrap_or(tid);
            if pid == tid
                && let Ok(memory) = Memory::open(pid)
            {
                let parent = Pid(status_field(tid, "PPid:").unwrap_or_default());
                self.memories.insert(pid, memory.into());
                self.worker.send(Job::Other(Box::new(move |runtime| runtime.forked(parent, Pid(pid)))));
            }
            self.tasks.insert(
                tid,
                Task { tracee: Tracee::new(tid), pid, state: State::Running, watches: Default::default() },
            );
        }
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(()) };
        let status = task.tracee.wait().to("wait for the program")?;
        task.state = State::Parked(status);
        // A thread that has hit a breakpoint goes back onto it. If the hit is not reported, it hits it again.
        if status == Status::Signal(libc::SIGTRAP)
            && task.tracee.signal_info().is_ok_and(|info| info[CODE] == libc::SI_KERNEL)
            && let Ok(mut registers) = task.tracee.registers()
            && let Some(original) = self.triggers.original(registers.rip - 1)
        {
            registers.rip -= 1;
            task.tracee.set_registers(registers).to("set registers")?;
            let is_reported = task.pid == self.pid && !self.halted;
            task.state = if is_reported { State::Parked(Status::Signal(0)) } else { State::Stopped(0) };
            if let Some(memory) = self.memories.get(&task.pid).filter(|_| task.pid != self.pid) {
                memory.write(registers.rip, &[original])?;
                self.go_on(tid)?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, tid: i32, status: Status, goal: &Goal) -> Result<Option<Stop>> {
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(None) };
        let pid = task.pid;
        task.state = State::Stopped(0);
        let stop = match status {
            Status::Gone(status) => return self.gone(tid, status),
            Status::Signal(0) => Some(Stop::Breakpoint),
            Status::Signal(signal) => self.signalled(tid, signal, goal),
            Status::Doorbell | Status::Event(libc::PTRACE_EVENT_EXEC, _) => {
                if status != Status::Doorbell {
                    // The kernel has ended the other threads, and given this one the process's id.
                    self.memories.remove(&pid);
                    self.tasks.retain(|&other, task| other == tid || task.pid != pid);
                }
                if let Some(task) = self.tasks.get_mut(&tid) {
                    task.state = State::Running;
                    let _ = task.tracee.resume_syscall();
                }
                None
            }
            Status::SyscallDone if !self.memories.contains_key(&pid) => {
                self.new_image(tid).map(|()| Some(Stop::Exec))?
            }
            Status::SyscallDone => self.mapped(tid).map(|()| self.stepped(tid))?,
            Status::Event(libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => {
                task.state = State::Running;
                let _ = task.tracee.listen();
                None
            }
            Status::Event(..) => None,
        };
        self.stop_or_go_on(tid, stop.filter(|_| pid == self.pid && goal.interrupt.is_some()))
    }

    fn stop_or_go_on(&mut self, tid: i32, stop: Option<Stop>) -> Result<Option<Stop>> {
        match stop {
            Some(_) => self.current = tid,
            None if self.halted && self.stepping.is_none() => self.release()?,
            None => self.go_on(tid)?,
        }
        Ok(stop)
    }

    /// The thread has done one instruction.
    fn stepped(&mut self, tid: i32) -> Option<Stop> {
        let (_, is_goal) = self.stepping.take_if(|(stepping, _)| *stepping == tid)?;
        is_goal.then_some(Stop::Stepped)
    }

    fn signalled(&mut self, tid: i32, signal: i32, goal: &Goal) -> Option<Stop> {
        let task = self.tasks.get_mut(&tid)?;
        let (code, pc) = (task.tracee.signal_info().ok()?[CODE], task.tracee.registers().ok()?.rip);
        let mut instruction = [0; 7];
        if signal == libc::SIGILL
            && self.memories.get(&task.pid)?.read(pc, &mut instruction).is_ok()
            && let Some(id) = trap_at(&instruction)
        {
            self.call(tid, Call::Trap(id));
            return None;
        }
        if signal == libc::SIGTRAP
            && code > 0
            && code != libc::SI_KERNEL
            && task.pid == self.pid
            && goal.interrupt.is_some()
        {
            return self.triggers.hit(task).map(Stop::Watch).or_else(|| self.stepped(tid));
        }
        // The supervisor hears Ctrl-C too.
        if signal == libc::SIGINT && code == libc::SI_KERNEL && goal.interrupt.is_some() {
            return None;
        }
        task.state = State::Stopped(signal);
        (!QUIET_SIGNALS.contains(&signal)).then_some(Stop::Signal(signal))
    }

    fn gone(&mut self, tid: i32, status: i32) -> Result<Option<Stop>> {
        if self.tasks.remove(&tid).is_some_and(|task| task.pid == tid) {
            self.memories.remove(&tid);
            self.worker.send(Job::Other(Box::new(move |runtime| runtime.address_space_ended(Pid(tid)))));
        }
        if tid == self.pid {
            let outcome = outcome_of(status);
            return Ok(Some(Stop::Ended(self.outcome.insert(outcome).clone())));
        }
        self.stepped(tid);
        self.stop_or_go_on(tid, None)
    }

    /// The thread is at the end of an `execve`.
    pub(super) fn new_image(&mut self, pid: i32) -> Result<()> {
        self.memories.insert(pid, Memory::open(pid).to("open the program's memory")?.into());
        self.worker.send(Job::Other(Box::new(move |runtime| runtime.address_space_ended(Pid(pid)))));
        if pid == self.pid {
            self.triggers.forget();
        }
        for line in read_maps(pid)?.into_iter().filter(|line| line.prot & libc::PROT_EXEC != 0) {
            let Ok(file) = File::open(&line.path) else { continue };
            let (start, len) = (HostAddr(line.range.start), line.range.end - line.range.start);
            self.announce(pid, CodeMapping { path: line.path, file, start, len, offset: line.offset })?;
        }
        Ok(())
    }

    /// The thread is at the end of an `mmap` of a file's code.
    fn mapped(&mut self, tid: i32) -> Result<()> {
        let Some(Ok(call)) = self.tasks.get_mut(&tid).map(|task| task.tracee.registers()) else {
            return Ok(());
        };
        let link = format!("/proc/{tid}/fd/{}", call.r8 as i32);
        match (fs::read_link(&link), File::open(&link)) {
            (Ok(path), Ok(file)) if call.rax as i64 >= 0 => self.announce(
                tid,
                CodeMapping { path, file, start: HostAddr(call.rax), len: call.rsi, offset: call.r9 },
            ),
            _ => Ok(()),
        }
    }

    fn announce(&mut self, tid: i32, mapping: CodeMapping) -> Result<()> {
        self.call(tid, Call::CodeMapped(mapping));
        while let Some(tid) = self.worker.caller() {
            self.progress(tid)?;
        }
        Ok(())
    }

    fn call(&mut self, tid: i32, call: Call) {
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        if let (Some(memory), Ok(registers)) = (self.memories.get(&task.pid), task.tracee.registers()) {
            task.state = State::Held;
            self.worker.call(task.pid, tid, Arc::clone(memory), registers, call);
        }
    }

    /// Serves the runtime until it wakes the debugger, or its call ends.
    fn progress(&mut self, tid: i32) -> Result<Progress> {
        let task = self
            .tasks
            .get_mut(&tid)
            .ok_or(std::io::Error::from_raw_os_error(libc::ESRCH))
            .to("finish a runtime call")?;
        let progress = self.worker.serve(&mut task.tracee);
        match progress {
            Ok(Progress::Woken) => {}
            Ok(Progress::Done { outcome: TrapOutcome::Blocked, .. }) => task.state = State::Blocked,
            _ => task.state = State::Stopped(0),
        }
        progress
    }

    fn follow_call(&mut self, tid: i32) -> Result<Option<Stop>> {
        let progress = self.progress(tid)?;
        let is_debugged = self.tasks.get(&tid).is_some_and(|task| task.pid == self.pid);
        match progress {
            Progress::Woken => {
                self.current = if is_debugged { tid } else { self.current };
                Ok(Some(Stop::Runtime))
            }
            Progress::Done { outcome: TrapOutcome::Blocked, .. } => Ok(None),
            Progress::Done { written, .. } => {
                self.retry_blocked();
                let watch = self.triggers.written(&written).filter(|_| is_debugged);
                let stop = watch.map(Stop::Watch).or_else(|| self.stepped(tid));
                self.stop_or_go_on(tid, stop)
            }
        }
    }

    /// Blocked threads make their calls again.
    fn retry_blocked(&mut self) {
        for task in self.tasks.values_mut().filter(|task| matches!(task.state, State::Blocked)) {
            task.state = State::Parked(Status::Signal(libc::SIGILL));
        }
    }
}
