//! Runs a program natively, with parallel threads, under a debugger's control. Nothing is logged.
//!
//! The whole process tree is traced, so that any process can use a runtime, but only the first is debugged.
//! The program stops only to map code, at traps and signals, and where the debugger asks.

mod calls;
mod events;
mod inspect;
mod remote;
mod runtime;
mod triggers;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rewarp_schema::{HostAddr, Outcome, Tid};
pub use runtime::Waker;
use runtime::Worker;
use triggers::Triggers;

use crate::Result;
use crate::command::Command;
use crate::error::Attempt;
use crate::replay::Watch;
use crate::runtime::Runtime;
use crate::sys::alarm::Alarm;
use crate::sys::memory::Memory;
use crate::sys::process;
use crate::sys::signals::Forwarding;
use crate::sys::spawn::Confinement;
use crate::sys::tracee::{Status, Tracee};

/// A thread that takes longer to stop, as one does in `vfork`, is shown without registers.
const HALT_TIME: Duration = Duration::from_millis(250);
/// Resumes a thread without giving it a signal.
const NO_SIGNAL: i32 = 0;

#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    /// One instruction of this thread. The others run only if it blocks.
    pub step: Option<Tid>,
    pub breakpoints: Option<&'a BTreeSet<HostAddr>>,
    pub watches: &'a [Watch],
    /// The flag by which a debugger interrupts the run. If it is given, signals stop the run too, and Ctrl-C does not
    /// reach the program.
    pub interrupt: Option<&'a AtomicBool>,
}

impl Goal<'_> {
    fn has_debugger(&self) -> bool {
        self.interrupt.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Stepped,
    Breakpoint,
    Watch(Watch),
    Signal(i32),
    /// The process has begun to run another program.
    Exec,
    /// The runtime has used its [`Waker`], and is still in its call. The other threads are still running.
    Runtime,
    Interrupted,
    Ended(Outcome),
}

enum State {
    Running,
    /// With the signal that it gets when it goes on.
    Stopped(i32),
    /// It has stopped with a status that has not been looked at.
    Parked(Status),
    /// It has hit a breakpoint, and that has yet to be reported.
    AtBreakpoint,
    /// The runtime is answering its call.
    Held,
    /// At a trap that waits for another thread.
    Blocked,
}

struct Task {
    tracee: Tracee,
    pid: i32,
    state: State,
    /// What its debug registers hold.
    watches: Vec<triggers::Slot>,
}

/// A thread that runs one instruction.
#[derive(Clone, Copy)]
struct Step {
    tid: i32,
    /// The debugger asked for it. Otherwise it only takes the thread off a breakpoint.
    ends_run: bool,
}

pub struct Live<R> {
    tasks: BTreeMap<i32, Task>,
    memories: HashMap<i32, Arc<Memory>>,
    pid: i32,
    current: i32,
    worker: Worker<R>,
    triggers: Triggers,
    alarm: Alarm,
    /// Whether the debugged process is kept from running.
    halted: bool,
    stepping: Option<Step>,
    outcome: Option<Outcome>,
}

impl<R: Runtime + 'static> Live<R> {
    /// Stops before the first instruction. The runtime is made, and runs, on a thread of its own.
    pub fn start(command: &Command, runtime: impl FnOnce(Waker) -> R + Send + 'static) -> Result<Self> {
        let tracee = command.start(Confinement::Live)?;
        let pid = tracee.tid;
        let mut live = Self {
            tasks: BTreeMap::from([(
                pid,
                Task { tracee, pid, state: State::Stopped(NO_SIGNAL), watches: Default::default() },
            )]),
            memories: HashMap::new(),
            pid,
            current: pid,
            worker: Worker::start(runtime)?,
            triggers: Triggers::default(),
            alarm: Alarm::new().to("start a timer")?,
            halted: true,
            stepping: None,
            outcome: None,
        };
        live.new_image(pid)?;
        Ok(live)
    }

    /// After any stop but [`Stop::Runtime`], all threads of the process have stopped.
    pub fn run(&mut self, goal: &Goal) -> Result<Stop> {
        let stop = self.run_unhalted(goal);
        if !matches!(stop, Ok(Stop::Runtime)) {
            self.halt()?;
        }
        stop
    }

    fn run_unhalted(&mut self, goal: &Goal) -> Result<Stop> {
        if let Some(outcome) = &self.outcome {
            return Ok(Stop::Ended(outcome.clone()));
        }
        if self.halted {
            self.set_out(goal)?;
        }
        loop {
            if goal.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed))
                && self.worker.caller().is_none()
            {
                return Ok(Stop::Interrupted);
            }
            if let Some(stop) = self.next(goal)? {
                return Ok(stop);
            }
        }
    }

    /// While the result lives, signals that would end this process go to the program.
    pub fn forward_signals(&self) -> impl Sized + use<R> {
        Forwarding::to(self.pid)
    }

    /// Lets the processes that outlive the first run to their end.
    pub fn finish(&mut self) -> Result<()> {
        while !self.tasks.is_empty() {
            self.next(&Goal::default())?;
        }
        Ok(())
    }

    /// Resumes the halted process. If a step is wanted, or the thread is on a breakpoint, only that thread moves at
    /// first.
    fn set_out(&mut self, goal: &Goal) -> Result<()> {
        self.triggers.want(goal)?;
        let pc = self.registers(Tid(self.current)).map(|registers| HostAddr(registers.general.rip));
        let is_at_breakpoint = pc.zip(goal.breakpoints).is_some_and(|(pc, all)| all.contains(&pc));
        let step = match goal.step {
            Some(tid) => Some(Step { tid: tid.0, ends_run: true }),
            None if is_at_breakpoint => Some(Step { tid: self.current, ends_run: false }),
            None => None,
        };
        self.stepping = step.filter(|step| self.tasks.contains_key(&step.tid));
        match self.stepping {
            Some(step) => self.go_on(step.tid),
            None => self.release(),
        }
    }

    /// Puts the breakpoints in, and lets every thread run.
    fn release(&mut self) -> Result<()> {
        if self.halted
            && let Some(memory) = self.memories.get(&self.pid)
        {
            self.triggers.insert(memory);
        }
        self.halted = false;
        let all: Vec<i32> = self.tasks.keys().copied().collect();
        all.into_iter().try_for_each(|tid| self.go_on(tid))
    }

    /// Resumes a stopped thread, unless the debugger keeps it back.
    fn go_on(&mut self, tid: i32) -> Result<()> {
        let steps = self.stepping.is_some_and(|step| step.tid == tid);
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(()) };
        let State::Stopped(signal) = task.state else { return Ok(()) };
        if task.pid == self.pid {
            if self.halted && !steps {
                return Ok(());
            }
            self.triggers.arm(task)?;
        }
        task.state = State::Running;
        // A thread that has been killed cannot be resumed, and reports its end by itself.
        let _ = if steps { task.tracee.step(signal) } else { task.tracee.resume(signal) };
        Ok(())
    }

    /// Stops every thread of the process, and takes the breakpoints out.
    pub fn halt(&mut self) -> Result<()> {
        self.halted = true;
        self.stepping = None;
        let pid = self.pid;
        let runs = move |task: &&Task| task.pid == pid && matches!(task.state, State::Running);
        for task in self.tasks.values().filter(runs) {
            let _ = task.tracee.interrupt();
        }
        let deadline = Instant::now() + HALT_TIME;
        while self.tasks.values().any(|task| runs(&task)) && Instant::now() < deadline {
            if let Some(tid) = self.alarm.during(process::wait_for_any) {
                self.park(tid)?;
            }
        }
        if let Some(memory) = self.memories.get(&pid) {
            self.triggers.remove(memory);
        }
        Ok(())
    }

    /// Lets `work` use the runtime. `None` if that is in a call.
    pub fn with_runtime<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut R) -> T + Send + 'static,
    ) -> Option<T> {
        if self.worker.caller().is_some() {
            return None;
        }
        let (sender, result) = std::sync::mpsc::channel();
        self.worker.send(move |runtime| drop(sender.send(work(runtime))));
        result.recv().ok()
    }
}

impl<R> Drop for Live<R> {
    fn drop(&mut self) {
        for task in self.tasks.values() {
            process::kill(task.pid, libc::SIGKILL);
        }
        while let Some(tid) = process::wait_for_any() {
            process::kill(tid, libc::SIGKILL);
            let _ = Tracee::new(tid).wait();
        }
    }
}
