//! The slow path: the kernel does the syscall while the recorder watches.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};

use super::Recorder;
use super::signals::{Action, action};
use super::thread::{State, Thread};
use crate::error::Attempt;
use crate::registers::after_syscall;
use crate::sys::process;
use crate::sys::tracee::Status;
use crate::syscalls::outputs::{self, Scratch};
use crate::syscalls::{self, Handling, Out};
use crate::translate::layout::{DOORBELL, NO_SYSCALL, SCRATCH};
use crate::{Error, Result};

/// The results by which the kernel says that a signal has interrupted a call that it may restart.
pub const RESTARTS: RangeInclusive<i64> = -516..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
/// Under ptrace, even a signal that the program ignores would make these fail.
const NEVER_RESTARTED: [i64; 6] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
];
/// A call that is busy for this long is left to itself, as one that sleeps is.
const PATIENCE: Duration = Duration::from_millis(50);

/// A syscall on its way through the kernel.
pub struct Call {
    pub number: i64,
    /// As the kernel gets them.
    pub args: [u64; 6],
    outputs: &'static [Out],
    scratch: Scratch,
    /// Whether other threads may run before it returns.
    may_wait: bool,
}

impl Call {
    pub fn new(number: i64, args: [u64; 6], outputs: &'static [Out]) -> Self {
        Self { number, args, outputs, scratch: Scratch::default(), may_wait: true }
    }
}

pub fn arguments(registers: &user_regs_struct) -> [u64; 6] {
    [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9]
}

impl Recorder<'_> {
    /// The thread stands at a `syscall` instruction.
    pub(super) fn syscall(&mut self, thread: &mut Thread) -> Result<()> {
        let (number, args) = (thread.registers.rax as u32, arguments(&thread.registers));
        let Some(row) = syscalls::lookup(number) else { return self.fail(thread, libc::ENOSYS) };
        let mut call = Call::new(number.into(), args, row.outputs);
        match row.handling {
            Handling::Fails(error) => return self.fail(thread, error),
            Handling::Refused(why) => {
                return Err(Error::Unsupported(format!(
                    "the program calls {}, which cannot be recorded: {why}",
                    row.name
                )));
            }
            Handling::Command(arg, mask, commands) => {
                match commands.iter().find(|it| it.0 == args[arg] as u32 & mask) {
                    Some(&(_, _, outputs)) => call.outputs = outputs,
                    None if call.number == libc::SYS_ioctl => return self.unknown_ioctl(thread),
                    None if call.number == libc::SYS_futex => return self.fail(thread, libc::ENOSYS),
                    None => return self.fail(thread, libc::EINVAL),
                }
            }
            Handling::Own => call.may_wait = false,
            Handling::Plain | Handling::Fast | Handling::FastOnFd(_) | Handling::FastOpen(_) => {}
        }
        if let Some(result) = self.prepare(thread, &mut call)? {
            return self.finish_syscall(thread, result);
        }
        // A futex is known by its address.
        if !self.threads.is_empty() && !call.outputs.is_empty() && call.number != libc::SYS_futex {
            use_scratch(thread, &mut call);
        }
        thread
            .tracee
            .begin_syscall(&thread.registers, call.number as u64, call.args)
            .to("start a syscall")?;
        match call.number {
            libc::SYS_exit | libc::SYS_exit_group => self.exit(thread, call.number),
            _ => self.follow_syscall(thread, call, None),
        }
    }

    /// Sees a call through, until it ends or has to wait. `status` is what has been heard of it.
    pub(super) fn follow_syscall(
        &mut self,
        thread: &mut Thread,
        mut call: Call,
        mut status: Option<Status>,
    ) -> Result<()> {
        loop {
            let Some(status) =
                status.take().map_or_else(|| self.await_syscall(thread, &call), |it| Ok(Some(it)))?
            else {
                // A lock with priority inheritance is marked as contended before the wait.
                if call.number == libc::SYS_futex && !call.outputs.is_empty() {
                    self.log_outputs(thread, &call, 0)?;
                    self.log.finish(thread, Cause::Pause)?;
                }
                thread.state = State::InSyscall(Box::new(call));
                return Ok(());
            };
            match status {
                Status::Gone(status) => return self.killed(thread, status),
                Status::SyscallDone => {
                    let real = thread.tracee.registers().to("read registers")?;
                    let result = real.rax as i64;
                    if result == -i64::from(libc::EINTR) && NEVER_RESTARTED.contains(&call.number) {
                        let rax = RESTART_UNLESS_HANDLED as u64;
                        thread.tracee.set_registers(user_regs_struct { rax, ..real }).to("set registers")?;
                    } else if !RESTARTS.contains(&result) || call.number == libc::SYS_rt_sigreturn {
                        return self.complete(thread, &call, result);
                    }
                    // Either a signal is delivered, or the call comes back to the doorbell.
                    thread.tracee.resume(0)
                }
                Status::Signal(signal) => match action(thread, signal)? {
                    Action::Ignore | Action::Stop => thread.tracee.resume(signal),
                    Action::Handle | Action::Kill => return self.interrupt_syscall(thread, &call, signal),
                },
                Status::Event(libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => thread.tracee.resume(0),
                Status::Event(libc::PTRACE_EVENT_STOP, _) => {
                    call.may_wait = true;
                    thread.tracee.listen()
                }
                Status::Event(libc::PTRACE_EVENT_EXEC, _) => return self.exec(thread, call.number),
                Status::Event(event, _) => {
                    self.spawned(thread, &call)?;
                    if event == libc::PTRACE_EVENT_VFORK {
                        call.may_wait = true;
                        thread.state = State::InSyscall(Box::new(call));
                        return thread.tracee.resume_syscall().to("resume the program");
                    }
                    thread.tracee.resume_syscall()
                }
                Status::Doorbell => thread.tracee.resume_syscall(),
            }
            .to("resume the program")?;
        }
    }

    /// `None` if the call waits, and other threads should run.
    fn await_syscall(&mut self, thread: &mut Thread, call: &Call) -> Result<Option<Status>> {
        if matches!(call.number, libc::SYS_execve | libc::SYS_execveat) {
            return self.await_exec(thread).map(Some);
        }
        if self.threads.is_empty() || !call.may_wait {
            return thread.tracee.wait().map(Some).to("wait for the program");
        }
        let mut started = None;
        loop {
            if let Some(status) = thread.tracee.poll().to("wait for the program")? {
                return Ok(Some(status));
            }
            if started.is_some_and(|it: Instant| {
                it.elapsed() > PATIENCE || process::state(thread.tid()) == Some(b'S')
            }) {
                return Ok(None);
            }
            started = started.or_else(|| Some(Instant::now()));
            std::thread::yield_now();
        }
    }

    fn interrupt_syscall(&mut self, thread: &mut Thread, call: &Call, signal: i32) -> Result<()> {
        let real = thread.tracee.registers().to("read registers")?;
        self.log_outputs(thread, call, 0)?;
        release_scratch(thread, call);
        // The kernel picks between `EINTR` and a restart as it builds the frame, unless it has gone back already.
        let saved = match real.rip == DOORBELL {
            true => thread.registers,
            false => user_regs_struct {
                rax: real.rax,
                orig_rax: call.number as u64,
                ..after_syscall(&thread.registers)
            },
        };
        self.deliver(thread, signal, saved)
    }

    fn log_outputs(&mut self, thread: &Thread, call: &Call, result: i64) -> Result<()> {
        let ranges = outputs::written(call.outputs, &call.args, result, &thread.space().memory);
        for range in ranges {
            let Some((stand_in, origin)) = call.scratch.origin(range.clone()) else {
                self.log.memory(thread, range)?;
                continue;
            };
            let mut bytes = vec![0; (stand_in.end - stand_in.start) as usize];
            thread.space().memory.read(stand_in.start, &mut bytes)?;
            // Another thread may have unmapped the buffer since.
            if thread.space().memory.write(origin, &bytes).is_ok() {
                self.log.bytes(thread, origin, &bytes)?;
            }
        }
        Ok(())
    }

    fn complete(&mut self, thread: &mut Thread, call: &Call, result: i64) -> Result<()> {
        // With a bad frame, it returns like any other call.
        let real = thread.tracee.registers().to("read registers")?;
        if call.number == libc::SYS_rt_sigreturn && real.rip != DOORBELL + 2 {
            self.log.vectors(thread)?;
            return self.finish_syscall_with(thread, user_regs_struct { orig_rax: NO_SYSCALL, ..real });
        }
        self.log_outputs(thread, call, result)?;
        release_scratch(thread, call);
        if result == -i64::from(libc::ENOMEM) {
            self.complete_around_hole(thread, call)?;
        } else if !(-4095..0).contains(&result) {
            self.complete_write(thread, call, result as u64)?;
            self.complete_mapping(thread, call, result as u64)?;
            if call.number == libc::SYS_prctl && call.args[0] as i32 == libc::PR_SET_NAME {
                self.log.effects.push(name_of(thread));
            }
        }
        let (rax, fs_base, gs_base) = (result as u64, real.fs_base, real.gs_base);
        self.finish_syscall_with(
            thread,
            user_regs_struct { rax, fs_base, gs_base, ..after_syscall(&thread.registers) },
        )
    }

    pub(super) fn fail(&mut self, thread: &mut Thread, error: i32) -> Result<()> {
        self.finish_syscall(thread, -i64::from(error))
    }

    fn finish_syscall(&mut self, thread: &mut Thread, result: i64) -> Result<()> {
        self.finish_syscall_with(
            thread,
            user_regs_struct { rax: result as u64, ..after_syscall(&thread.registers) },
        )
    }

    fn finish_syscall_with(&mut self, thread: &mut Thread, after: user_regs_struct) -> Result<()> {
        self.log.registers(&after_syscall(&thread.registers), &after);
        self.log.finish(thread, Cause::Syscall(thread.registers.rax as u32))?;
        thread.registers = after;
        Ok(())
    }
}

pub fn name_of(thread: &Thread) -> Effect {
    let mut name = std::fs::read(format!("/proc/{}/comm", thread.tid())).unwrap_or_default();
    name.pop();
    Effect::Name(name)
}

/// Uses the largest gap in the scratch area. A buffer that is larger still is written in place.
fn use_scratch(thread: &Thread, call: &mut Call) {
    let mut memory = thread.memory.borrow_mut();
    memory.scratch.sort_by_key(|held| held.start);
    let starts = [SCRATCH.start].into_iter().chain(memory.scratch.iter().map(|held| held.end));
    let ends = memory.scratch.iter().map(|held| held.start).chain([SCRATCH.end]);
    let Some(gap) =
        starts.zip(ends).map(|(start, end)| start..end).max_by_key(|gap| gap.end.saturating_sub(gap.start))
    else {
        return;
    };
    let writable = |range: std::ops::Range<u64>| {
        let parts =
            memory.space.regions.within(range.clone()).filter(|region| region.prot & libc::PROT_WRITE != 0);
        parts.map(|region| region.end - region.start).sum::<u64>() == range.end - range.start
    };
    if let Some(scratch) =
        Scratch::redirect(call.outputs, &mut call.args, gap, &memory.space.memory, &writable)
    {
        memory.scratch.extend(Some(scratch.used()).filter(|used| !used.is_empty()));
        call.scratch = scratch;
    }
}

fn release_scratch(thread: &Thread, call: &Call) {
    thread.memory.borrow_mut().scratch.retain(|held| *held != call.scratch.used());
}
