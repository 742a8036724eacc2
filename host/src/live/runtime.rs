//! Gives the runtime a thread of its own, so that a debugger can be served while a call is in a kernel.
//!
//! The tracing thread sends it each trap as a job. While it works, it sends messages back: to have ptrace used on its
//! behalf, to wake the debugger, or to say that the call is over.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use libc::user_regs_struct;
use rewarp_schema::{Header, TraceWriter};

use super::remote::Remote;
use crate::error::Attempt;
use crate::runtime::{CodeMapping, Runtime, RuntimeError, TrapOutcome};
use crate::sys::memory::Memory;
use crate::sys::tracee::Tracee;
use crate::trap::TrapId;
use crate::{Error, Result};

/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

pub enum Call {
    Trap(TrapId),
    CodeMapped(CodeMapping),
}

enum Job<R> {
    Call { pid: i32, tid: i32, memory: Arc<Memory>, registers: Box<user_regs_struct>, call: Call },
    Other(Box<dyn FnOnce(&mut R) + Send>),
}

pub enum Progress {
    Woken,
    Done { outcome: TrapOutcome, written: Vec<Range<u64>> },
}

pub(super) enum Message {
    /// Work for the tracing thread, which alone may use ptrace.
    Use(Box<dyn FnOnce(&mut Tracee) + Send>),
    Wake,
    Done(Box<user_regs_struct>, Result<Progress, RuntimeError>),
}

/// Lets the runtime make [`Live::run`](super::Live::run) return, from within a trap.
#[derive(Clone)]
pub struct Waker(Sender<Message>);

impl Waker {
    pub fn wake(&self) {
        // If the supervisor has gone, so has the program.
        let _ = self.0.send(Message::Wake);
    }
}

/// The tracing thread's handle on the runtime's thread.
pub struct Worker<R> {
    jobs: Sender<Job<R>>,
    messages: Receiver<Message>,
    /// The thread whose call is in progress.
    caller: Option<i32>,
}

pub(super) fn gone() -> io::Error {
    io::Error::other("the runtime's thread has ended")
}

impl<R: Runtime + 'static> Worker<R> {
    pub fn start(runtime: impl FnOnce(Waker) -> R + Send + 'static) -> Result<Self> {
        let (jobs, incoming) = mpsc::channel();
        let (outgoing, messages) = mpsc::channel();
        let mut trace = TraceWriter::create("/dev/null".as_ref(), &Header::default())?;
        let work = move || {
            let mut runtime = runtime(Waker(outgoing.clone()));
            for job in incoming {
                let (pid, tid, memory, registers, call) = match job {
                    Job::Call { pid, tid, memory, registers, call } => (pid, tid, memory, registers, call),
                    Job::Other(work) => {
                        work(&mut runtime);
                        continue;
                    }
                };
                let mut program = Remote {
                    pid,
                    tid,
                    memory,
                    registers,
                    written: Vec::new(),
                    tracer: &outgoing,
                    trace: &mut trace,
                };
                let outcome = match call {
                    Call::Trap(id) => runtime.trap(&mut program, id),
                    Call::CodeMapped(mapping) => {
                        runtime.code_mapped(&mut program, &mapping).map(|()| TrapOutcome::Done)
                    }
                };
                let progress = outcome.map(|outcome| Progress::Done { outcome, written: program.written });
                let _ = outgoing.send(Message::Done(program.registers, progress));
            }
        };
        std::thread::Builder::new()
            .name("runtime".into())
            .stack_size(STACK_BYTES)
            .spawn(work)
            .to("start a thread")?;
        Ok(Self { jobs, messages, caller: None })
    }

    pub fn caller(&self) -> Option<i32> {
        self.caller
    }

    /// Has `work` done on the runtime's thread, after whatever was sent before.
    pub fn send(&self, work: impl FnOnce(&mut R) + Send + 'static) {
        self.queue(Job::Other(Box::new(work)));
    }

    fn queue(&self, job: Job<R>) {
        // A runtime that has gone is noticed by the next call.
        let _ = self.jobs.send(job);
    }

    pub fn call(&mut self, pid: i32, tid: i32, memory: Arc<Memory>, registers: user_regs_struct, call: Call) {
        self.caller = Some(tid);
        self.queue(Job::Call { pid, tid, memory, registers: registers.into(), call });
    }

    /// Does the runtime's ptrace work on `tracee`, until the call in progress ends or wakes the debugger.
    pub fn serve(&mut self, tracee: &mut Tracee) -> Result<Progress> {
        loop {
            match self.messages.recv().map_err(|_| gone()).to("finish a runtime call")? {
                Message::Use(work) => work(tracee),
                Message::Wake => return Ok(Progress::Woken),
                Message::Done(registers, progress) => {
                    self.caller = None;
                    // A thread that has been killed meanwhile reports its end by itself.
                    let _ = tracee.set_registers(*registers);
                    return progress.map_err(|error| Error::Unsupported(error.0));
                }
            }
        }
    }
}
