//! The slow path: the kernel does the syscall while the recorder watches.
//!
//! The program's own `syscall` instruction does not run. Its translation stops the thread with another syscall, which
//! the recorder turns into the program's call. To the kernel, that call comes from the *doorbell*, a fixed `syscall`
//! instruction at [`DOORBELL`], so a restart goes back there. `thread.registers` are the registers as the program sees
//! them, and `real` ones are the kernel's.
//!
//! One thread runs at a time, and `self.threads` holds all the others. If a call waits, one of those may run. So the
//! kernel writes the call's outputs to scratch memory where it can, and the program sees them only when the call ends.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};

use super::Recorder;
use super::thread::{State, Thread};
use crate::error::Attempt;
use crate::layout::{DOORBELL, NO_SYSCALL, SYSCALL_BYTES};
use crate::registers::{after_syscall, arguments};
use crate::sys::procfs::{self, RunState};
use crate::sys::signal_state::Disposition;
use crate::sys::signals::Ignoring;
use crate::sys::tracee::Status;
use crate::sys::{errno_of, failure};
use crate::syscalls::output::Output;
use crate::syscalls::scratch::Scratch;
use crate::syscalls::{self, Handling};
use crate::{Error, Result};

/// The results by which the kernel says that a signal has interrupted a call that it may restart: from
/// `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`.
pub const RESTARTS: RangeInclusive<i64> = -516..=-512;
/// Restarts the call unless the signal has a handler.
const ERESTARTNOHAND: i32 = 514;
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

/// When other threads may run before a call returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Never,
    /// Only while the call sleeps, since it writes to buffers that other threads can see.
    WhileAsleep,
    WhileAsleepOrSlow,
}

/// A syscall on its way through the kernel.
pub struct Call {
    pub number: i64,
    /// As the kernel gets them.
    pub args: [u64; 6],
    pub outputs: &'static [Output],
    pub scratch: Scratch,
    pub overlap: Overlap,
    /// A signal that the call sends, and that the recorder is not to get.
    pub ignoring: Option<Ignoring>,
}

impl Recorder<'_> {
    /// Makes or answers the call of the `syscall` instruction at which the thread stands, and logs it.
    pub fn syscall(&mut self, thread: &mut Thread) -> Result<()> {
        let number = thread.registers.rax as u32;
        let Some(row) = syscalls::lookup(number) else { return self.fail(thread, libc::ENOSYS) };
        let mut call = Call {
            number: number.into(),
            args: arguments(&thread.registers),
            outputs: row.outputs,
            scratch: Scratch::default(),
            overlap: Overlap::WhileAsleepOrSlow,
            ignoring: None,
        };
        match row.handling {
            Handling::Fails(error) => return self.fail(thread, error),
            Handling::Refused(why) => {
                return Err(Error::Unsupported(format!(
                    "the program calls {}, which cannot be recorded: {why}",
                    row.name
                )));
            }
            Handling::ByCommand(arg, commands) => match commands.find(call.args[arg]) {
                Some(command) => call.outputs = command.output.as_slice(),
                None if call.number == libc::SYS_ioctl => return self.unknown_ioctl(thread),
                None if call.number == libc::SYS_futex => return self.fail(thread, libc::ENOSYS),
                None => return self.fail(thread, libc::EINVAL),
            },
            Handling::Own => call.overlap = Overlap::Never,
            Handling::Plain | Handling::Fast | Handling::FastOnFd(_) | Handling::FastOpen { .. } => {}
        }
        self.files.note_syscall(call.number);
        // Warns if an outside process has attached or detached the program's System V shared memory.
        self.look_for_visitors(thread);
        // Stores the touched pages of mapped files, where this call could change them or hide that they were touched.
        self.scan_before(thread, &call);
        if let Some(result) = self.prepare(thread, &mut call)? {
            return self.finish_syscall(thread, result);
        }
        // A futex is known by its address.
        if !self.threads.is_empty() && !call.outputs.is_empty() && call.number != libc::SYS_futex {
            call.use_scratch(thread);
        }
        if !self.threads.is_empty() && call.overlap != Overlap::Never {
            thread.save_vectors();
        }
        thread
            .tracee
            .begin_syscall(&thread.registers, call.number as u64, call.args)
            .to("start a syscall")?;
        match call.number {
            libc::SYS_exit | libc::SYS_exit_group => self.exit(thread, call.number),
            _ => self.follow_syscall(thread, call),
        }
    }

    /// Sees a call through, until it ends or has to wait. It starts from the thread's report, if there is one.
    pub fn follow_syscall(&mut self, thread: &mut Thread, mut call: Call) -> Result<()> {
        loop {
            let Some(status) = self.await_syscall(thread, &call)? else {
                return self.leave_waiting(thread, call);
            };
            let resumed = match status {
                Status::Gone(status) => return self.killed(thread, status),
                Status::SyscallDone => {
                    let real = thread.tracee.registers().to("read registers")?;
                    let result = real.rax as i64;
                    if result == failure(libc::EINTR) && NEVER_RESTARTED.contains(&call.number) {
                        let rax = failure(ERESTARTNOHAND) as u64;
                        thread.tracee.set_registers(user_regs_struct { rax, ..real }).to("set registers")?;
                    } else if !RESTARTS.contains(&result) || call.number == libc::SYS_rt_sigreturn {
                        return self.complete(thread, &call, real);
                    }
                    // Either a signal is delivered, or the call comes back to the doorbell.
                    thread.tracee.resume(0)
                }
                Status::Signal(signal) => match thread.disposition(signal).to("read signal handlers")? {
                    Disposition::Ignore => thread.tracee.resume(0),
                    Disposition::Stop => thread.tracee.resume(signal),
                    Disposition::Handle | Disposition::Kill => {
                        return self.interrupt_syscall(thread, &call, signal);
                    }
                },
                Status::Interrupted => thread.tracee.resume(0),
                Status::GroupStop => {
                    call.overlap = Overlap::WhileAsleepOrSlow;
                    thread.save_vectors();
                    thread.tracee.listen()
                }
                Status::Exec => return self.exec(thread, call.number),
                Status::Spawned { parent_waits } => {
                    self.spawned(thread, &call)?;
                    if parent_waits {
                        call.overlap = Overlap::WhileAsleepOrSlow;
                        thread.save_vectors();
                        thread.state = State::InSyscall(Box::new(call));
                        return thread.tracee.resume_syscall().to("resume the program");
                    }
                    thread.tracee.resume_syscall()
                }
                Status::Doorbell => thread.tracee.resume_syscall(),
            };
            resumed.to("resume the program")?;
        }
    }

    /// Waits for the kernel's next report on the call. `None` if the call waits, and other threads should run.
    fn await_syscall(&mut self, thread: &mut Thread, call: &Call) -> Result<Option<Status>> {
        if let Some(status) = thread.report.take() {
            return Ok(Some(status));
        }
        if matches!(call.number, libc::SYS_execve | libc::SYS_execveat) {
            return self.await_exec(thread).map(Some);
        }
        let is_alone = self.threads.is_empty() && self.unreaped.is_empty();
        if is_alone || call.overlap == Overlap::Never {
            return thread.tracee.wait().map(Some).to("wait for the program");
        }
        // Most calls are done by the time that the recorder has yielded once.
        let mut started: Option<Instant> = None;
        loop {
            if let Some(status) = thread.tracee.poll().to("wait for the program")? {
                return Ok(Some(status));
            }
            if let Some(started) = started {
                let is_slow = call.overlap == Overlap::WhileAsleepOrSlow && started.elapsed() > PATIENCE;
                if is_slow || procfs::run_state(thread.tid()) == Some(RunState::Sleeping) {
                    return Ok(None);
                }
            }
            started.get_or_insert_with(Instant::now);
            std::thread::yield_now();
        }
    }

    fn leave_waiting(&mut self, thread: &mut Thread, call: Call) -> Result<()> {
        // A lock with priority inheritance is marked as contended before the wait.
        if call.number == libc::SYS_futex && !call.outputs.is_empty() {
            self.log_outputs(thread, &call, 0)?;
            self.log.finish(thread, Cause::Pause)?;
        }
        if call.overlap == Overlap::WhileAsleep {
            self.warn_of_visible_buffer(thread, &call);
        }
        thread.state = State::InSyscall(Box::new(call));
        Ok(())
    }

    fn interrupt_syscall(&mut self, thread: &mut Thread, call: &Call, signal: i32) -> Result<()> {
        let real = thread.tracee.registers().to("read registers")?;
        self.log_outputs(thread, call, 0)?;
        call.release_scratch(thread);
        // The kernel picks between `EINTR` and a restart as it builds the frame, unless it has gone back already.
        let saved = if real.rip == DOORBELL {
            thread.registers
        } else {
            user_regs_struct {
                rax: real.rax,
                orig_rax: call.number as u64,
                ..after_syscall(&thread.registers)
            }
        };
        self.deliver(thread, signal, saved)
    }

    /// Logs a call that has returned, and has left the registers `real`.
    fn complete(&mut self, thread: &mut Thread, call: &Call, real: user_regs_struct) -> Result<()> {
        // With a bad frame, it returns like any other call.
        if call.number == libc::SYS_rt_sigreturn && real.rip != DOORBELL + SYSCALL_BYTES {
            self.log.vectors(thread)?;
            return self.finish_syscall_with(thread, user_regs_struct { orig_rax: NO_SYSCALL, ..real });
        }
        let user_regs_struct { rax, fs_base, gs_base, .. } = real;
        self.log_outputs(thread, call, rax as i64)?;
        call.release_scratch(thread);
        if errno_of(rax as i64).is_some() {
            self.complete_failed_mapping(thread, call)?;
        } else {
            self.complete_write(thread, call, rax)?;
            self.complete_mapping(thread, call, rax)?;
            if call.number == libc::SYS_prctl && call.args[0] as i32 == libc::PR_SET_NAME {
                self.log.name(thread.tid());
            }
        }
        self.finish_syscall_with(
            thread,
            user_regs_struct { rax, fs_base, gs_base, ..after_syscall(&thread.registers) },
        )
    }

    /// Answers the call with an error, and keeps it from the kernel.
    pub fn fail(&mut self, thread: &mut Thread, error: i32) -> Result<()> {
        let name = syscalls::name(thread.registers.rax as u32);
        tracing::debug!(name, error = ?nix::errno::Errno::from_raw(error), "a syscall is not supported");
        self.finish_syscall(thread, failure(error))
    }

    fn finish_syscall(&mut self, thread: &mut Thread, result: i64) -> Result<()> {
        self.finish_syscall_with(
            thread,
            user_regs_struct { rax: result as u64, ..after_syscall(&thread.registers) },
        )
    }

    fn finish_syscall_with(&mut self, thread: &mut Thread, after: user_regs_struct) -> Result<()> {
        // Replay reads output from memory, which only the kernel may have touched.
        if self.log.effects.iter().any(|effect| matches!(effect, Effect::Output { .. })) {
            thread.memory.borrow().page_table.note_access();
        }
        self.log.registers(&after_syscall(&thread.registers), &after);
        self.log.finish(thread, Cause::Syscall(thread.registers.rax as u32))?;
        thread.registers = after;
        thread.forget_vectors();
        Ok(())
    }
}
