//! Live mode's link to the runtime: tells it of newly mapped code, hands it each trap, and waits for its answer.
//!
//! The runtime works on a thread of its own (`runtime.rs`), so a call can be left in progress while the debugger is
//! served.

use std::fs::{self, File};
use std::sync::Arc;

use rewarp_schema::{HostAddr, Pid};

use super::runtime::{Call, Progress};
use super::{Live, NO_SIGNAL, State, Stop};
use crate::Result;
use crate::error::Attempt;
use crate::runtime::{CodeMapping, Runtime, TrapOutcome};
use crate::sys::memory::Memory;
use crate::sys::procfs;
use crate::sys::signal_state::SignalState;
use crate::sys::tracee::Status;

impl<R: Runtime + 'static> Live<R> {
    /// Tells the runtime of a process's new program and its code. The thread is at the end of its `execve`.
    pub(super) fn new_image(&mut self, pid: i32) -> Result<()> {
        self.memories.insert(pid, Memory::open(pid).to("open the program's memory")?.into());
        self.worker.send(move |runtime| runtime.address_space_ended(Pid(pid)));
        if pid == self.pid {
            self.triggers.forget();
        }
        let areas = procfs::areas(pid).to("read the program's memory map")?;
        for area in areas.into_iter().filter(|area| area.prot & libc::PROT_EXEC != 0) {
            let Ok(file) = File::open(&area.path) else { continue };
            let start = HostAddr(area.range.start);
            let len = area.range.end - area.range.start;
            self.announce(pid, CodeMapping { path: area.path, file, start, len, offset: area.offset })?;
        }
        Ok(())
    }

    /// Tells the runtime of a file's code, which the thread has just mapped by `mmap`.
    pub(super) fn mapped(&mut self, tid: i32) -> Result<()> {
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

    pub(super) fn call(&mut self, tid: i32, call: Call) {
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
            _ => task.state = State::Stopped(NO_SIGNAL),
        }
        progress
    }

    pub(super) fn follow_call(&mut self, tid: i32) -> Result<Option<Stop>> {
        let progress = self.progress(tid)?;
        let is_debugged = self.is_debugged(tid);
        match progress {
            Progress::Woken => {
                if is_debugged {
                    self.current = tid;
                }
                Ok(Some(Stop::Runtime))
            }
            Progress::Done { outcome: TrapOutcome::Blocked, .. } => Ok(None),
            Progress::Done { written, .. } => {
                self.retry_blocked()?;
                let watch = if is_debugged { self.triggers.written(&written) } else { None };
                let stop = watch.map(Stop::Watch).or_else(|| self.stepped(tid));
                self.stop_or_go_on(tid, stop)
            }
        }
    }

    /// Blocked threads make their calls again. One that has a signal waiting goes on, to take it at its trap.
    pub(super) fn retry_blocked(&mut self) -> Result<()> {
        let mut signalled = Vec::new();
        for (&tid, task) in self.tasks.iter_mut().filter(|(_, task)| matches!(task.state, State::Blocked)) {
            if SignalState::of(tid).is_ok_and(|state| state.deliverable().next().is_some()) {
                task.state = State::Stopped(NO_SIGNAL);
                signalled.push(tid);
            } else {
                task.state = State::Parked(Status::Signal(libc::SIGILL));
            }
        }
        signalled.into_iter().try_for_each(|tid| self.go_on(tid))
    }
}
