//! Logs `clone`, `fork` and `execve`: new threads, new processes and new programs.

use std::rc::Rc;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{Pid, Tid};
use zerocopy::FromZeros;

use super::Recorder;
use super::aside::PROBATION;
use super::execute::escaped;
use super::syscall::Call;
use super::thread::{AddressSpace, MemoryRef, State, Thread};
use super::touched::Touched;
use crate::Result;
use crate::error::Attempt;
use crate::layout::span;
use crate::registers::after_syscall;
use crate::sys::abi::CloneArgs;
use crate::sys::tracee::{Status, Tracee};

const TID_BYTES: u64 = size_of::<libc::pid_t>() as u64;

/// Any of the calls that make a thread, in the terms of `clone3`.
fn clone_args(thread: &Thread, call: &Call) -> CloneArgs {
    let none = CloneArgs::new_zeroed();
    match call.number {
        libc::SYS_clone3 => thread.space().memory.get(call.args[0]),
        libc::SYS_clone => {
            let [flags, _stack, parent_tid, child_tid, ..] = call.args;
            CloneArgs { flags, pidfd: parent_tid, child_tid, parent_tid, ..none }
        }
        libc::SYS_vfork => CloneArgs { flags: libc::CLONE_VM as u64, ..none },
        _ => none,
    }
}

/// The memory of `child`, which is a fork of `parent`.
fn forked_memory(parent: &Thread, child: i32, touched: &Touched) -> Result<MemoryRef> {
    let old = parent.memory.borrow();
    let page_table = touched.page_table(child, &old.space.regions);
    let new = AddressSpace {
        page_table,
        space: old.space.copy_for(child)?,
        context: old.context.clone(),
        probation: PROBATION,
        guarded: Vec::new(),
        scratch: Default::default(),
        write_tracker: Default::default(),
        permits: Default::default(),
        ..*old
    };
    Ok(Rc::new(new.into()))
}

impl Recorder<'_> {
    /// Adds the child of a `clone`, and logs its start. `parent` is still in the middle of that call.
    pub fn spawned(&mut self, parent: &mut Thread, call: &Call) -> Result<()> {
        let clone = clone_args(parent, call);
        let has = |flag: i32| clone.flags & flag as u64 != 0;
        let mut tracee = Tracee::new(parent.tracee.event_thread().to("find a new thread")?);
        if let Status::Gone(_) = tracee.wait().to("wait for a new thread")? {
            return Ok(());
        }
        let tid = tracee.tid;
        let pid = if has(libc::CLONE_THREAD) { parent.pid } else { tid };
        let real = tracee.registers().to("read registers")?;
        let registers = user_regs_struct {
            rax: 0,
            rsp: real.rsp,
            fs_base: real.fs_base,
            ..after_syscall(&parent.registers)
        };
        let shares_memory = has(libc::CLONE_VM);
        let memory = if shares_memory {
            parent.memory.clone()
        } else {
            self.runtime.forked(Pid(parent.pid), Pid(pid));
            forked_memory(parent, tid, &self.touched)?
        };
        let mut child = Thread::new(tracee, pid, memory, registers);
        child.last_turn = self.schedule.turns;
        child.image = parent.image.clone();
        child.affinity = parent.affinity.clone();
        if has(libc::CLONE_CHILD_CLEARTID) {
            child.clear_tid = clone.child_tid;
        }
        child.slow_fds = if has(libc::CLONE_FILES) {
            parent.slow_fds.clone()
        } else {
            Rc::new((*parent.slow_fds).clone())
        };

        self.log.effects.push(Effect::Spawn { tid: Tid(tid), pid: Pid(pid), shares_memory });
        if has(libc::CLONE_PARENT_SETTID) {
            self.log.memory(&parent.memory, span(clone.parent_tid, TID_BYTES))?;
        }
        if has(libc::CLONE_PIDFD) {
            self.log.memory(&parent.memory, span(clone.pidfd, size_of::<libc::c_int>() as u64))?;
        }
        self.log.select(tid);
        self.log.registers(&parent.registers, &registers);
        if !shares_memory {
            self.log_fork_advice(parent, &child)?;
        }
        if has(libc::CLONE_CHILD_SETTID) {
            self.log.memory(&child.memory, span(clone.child_tid, TID_BYTES))?;
        }
        self.threads.insert(tid, child);
        self.log.finish(parent, Cause::Pause)
    }

    /// Waits for the thread's `execve`. That ends only once the other threads are reaped, and is then reported under
    /// the leader's id.
    pub fn await_exec(&mut self, thread: &mut Thread) -> Result<Status> {
        if self.siblings(thread).next().is_none() {
            return thread.tracee.wait().to("wait for the program");
        }
        loop {
            if let Ok(Some(status)) = thread.tracee.poll() {
                return Ok(status);
            }
            for sibling in self.threads.values_mut().filter(|other| other.pid == thread.pid) {
                sibling.poll();
                if sibling.report == Some(Status::Exec) {
                    return Ok(Status::Exec);
                }
            }
            std::thread::yield_now();
        }
    }

    /// Takes over and logs the new program that the syscall `number` has given the process of `thread`.
    pub fn exec(&mut self, thread: &mut Thread, number: i64) -> Result<()> {
        let old_tid = thread.tid();
        self.threads.retain(|_, other| other.pid != thread.pid);
        // For the old memory, it is as good as dead.
        thread.state = State::Dying;
        self.log_released(thread)?;
        thread.state = State::Ready;
        self.end_address_space(thread)?;
        thread.tracee = Tracee::new(thread.pid);
        thread.tracee.resume_syscall().to("resume the program")?;
        match thread.tracee.wait().to("wait for the program")? {
            Status::SyscallDone => {}
            Status::Gone(status) => return self.killed(thread, status),
            _ => return Err(escaped()),
        }
        let image = self.take_over(&mut thread.tracee)?;
        thread.memory = image.memory.clone();
        thread.slow_fds = Rc::default();
        thread.forget_vectors();
        thread.clear_tid = 0;
        thread.robust_list = 0;
        self.log_image(thread, &image)?;
        self.log.write(old_tid, &thread.registers, Cause::Syscall(number as u32))?;
        thread.registers = image.entry;
        thread.moved = false;
        Ok(())
    }
}
