//! Threads and processes begin, run other programs, and end.

use std::rc::Rc;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{HostAddr, Pid, Tid};

use super::Recorder;
use super::execute::escaped;
use super::syscall::Call;
use super::thread::{AddressSpace, State, Thread};
use crate::Result;
use crate::error::Attempt;
use crate::regions::{Region, span};
use crate::registers::after_syscall;
use crate::sys::process::{self, Forwarding};
use crate::sys::tracee::{Status, Tracee};

/// The kernel's `ROBUST_LIST_LIMIT`.
const ROBUST_LIST_LIMIT: usize = 2048;

/// The flags of a `clone`, and the words that it may write.
struct Clone {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
}

impl Clone {
    fn of(thread: &Thread, call: &Call) -> Self {
        let [flags, pidfd, child_tid, parent_tid] = match call.number {
            libc::SYS_clone => [0, 2, 3, 2].map(|arg| call.args[arg]),
            libc::SYS_clone3 => {
                [0, 8, 16, 24].map(|offset| thread.space().memory.word(call.args[0] + offset))
            }
            libc::SYS_vfork => [libc::CLONE_VM as u64, 0, 0, 0],
            _ => [0; 4],
        };
        Self { flags, pidfd, child_tid, parent_tid }
    }

    fn has(&self, flag: i32) -> bool {
        self.flags & flag as u64 != 0
    }
}

impl Recorder<'_> {
    /// `parent` is in the middle of a `clone`, whose child now exists.
    pub(super) fn spawned(&mut self, parent: &mut Thread, call: &Call) -> Result<()> {
        let clone = Clone::of(parent, call);
        let mut tracee = Tracee::new(parent.tracee.event_thread().to("find a new thread")?);
        if let Status::Gone(_) = tracee.wait().to("wait for a new thread")? {
            return Ok(());
        }
        let (tid, shares_memory) = (tracee.tid, clone.has(libc::CLONE_VM));
        let pid = if clone.has(libc::CLONE_THREAD) { parent.pid } else { tid };
        let real = tracee.registers().to("read registers")?;
        let registers = user_regs_struct {
            rax: 0,
            rsp: real.rsp,
            fs_base: real.fs_base,
            ..after_syscall(&parent.registers)
        };
        let memory = if shares_memory {
            parent.memory.clone()
        } else {
            let old = parent.memory.borrow();
            let (space, fork_advice) = (old.space.copy_for(tid)?, old.fork_advice.clone());
            self.runtime.forked(Pid(parent.pid), Pid(pid));
            Rc::new(
                AddressSpace {
                    space,
                    program_break: old.program_break,
                    fork_advice,
                    scratch: Vec::new(),
                    dumpable: old.dumpable,
                }
                .into(),
            )
        };
        let mut child = Thread::new(tracee, pid, memory, registers);
        child.last_turn = self.schedule.turns;
        child.affinity = parent.affinity.clone();
        child.clear_tid = if clone.has(libc::CLONE_CHILD_CLEARTID) { clone.child_tid } else { 0 };
        child.slow_fds = if clone.has(libc::CLONE_FILES) {
            parent.slow_fds.clone()
        } else {
            Rc::new((*parent.slow_fds).clone())
        };

        self.log.effects.push(Effect::Spawn { tid: Tid(tid), pid: Pid(pid), shares_memory });
        for (flag, at) in [(libc::CLONE_PARENT_SETTID, clone.parent_tid), (libc::CLONE_PIDFD, clone.pidfd)] {
            if clone.has(flag) {
                self.log.memory(parent, span(at, 4))?;
            }
        }
        self.log.effects.push(Effect::Select(Tid(tid)));
        self.log.registers(&parent.registers, &registers);
        if clone.has(libc::CLONE_CHILD_SETTID) {
            self.log.memory(&child, span(clone.child_tid, 4))?;
        }
        if !shares_memory {
            self.log_fork_advice(&child)?;
        }
        self.threads.insert(tid, child);
        self.log.finish(parent, Cause::Pause)
    }

    /// Finds out what `MADV_DONTFORK` and `MADV_WIPEONFORK` have done to a new process.
    fn log_fork_advice(&mut self, child: &Thread) -> Result<()> {
        let advice = child.memory.borrow().fork_advice.clone();
        let regions: Vec<_> = advice
            .into_iter()
            .flat_map(|range| child.space().regions.within(range).collect::<Vec<_>>())
            .collect();
        let wiped = if regions.is_empty() { Vec::new() } else { wiped_ranges(child.tid()) };
        for region in &regions {
            if child.space().memory.read_some(region.start, &mut [0]) == 0 {
                self.log.effect(
                    child,
                    Effect::Unmap { at: HostAddr(region.start), len: region.end - region.start },
                );
            }
        }
        for range in wiped {
            self.log
                .effect(child, Effect::Discard { at: HostAddr(range.start), len: range.end - range.start });
        }
        Ok(())
    }

    fn siblings(&self, thread: &Thread) -> Vec<i32> {
        self.threads.values().filter(|other| other.pid == thread.pid).map(Thread::tid).collect()
    }

    /// An `execve` ends only once the other threads are reaped, and is then reported under the leader's id.
    pub(super) fn await_exec(&mut self, thread: &mut Thread) -> Result<Status> {
        let siblings = self.siblings(thread);
        if siblings.is_empty() {
            return thread.tracee.wait().to("wait for the program");
        }
        loop {
            if let Ok(Some(status)) = thread.tracee.poll() {
                return Ok(status);
            }
            for sibling in self.threads.values_mut().filter(|other| siblings.contains(&other.tid())) {
                sibling.report = sibling.tracee.poll().ok().flatten().or(sibling.report);
                if let Some(status @ Status::Event(libc::PTRACE_EVENT_EXEC, _)) = sibling.report {
                    return Ok(status);
                }
            }
            std::thread::yield_now();
        }
    }

    pub(super) fn exec(&mut self, thread: &mut Thread, number: i64) -> Result<()> {
        let old_tid = thread.tid();
        self.threads.retain(|_, other| other.pid != thread.pid);
        thread.state = State::Dying;
        self.log_released(thread)?;
        thread.state = State::Ready;
        self.runtime.address_space_ended(Pid(thread.pid));
        thread.tracee = Tracee::new(thread.pid);
        thread.tracee.resume_syscall().to("resume the program")?;
        match thread.tracee.wait().to("wait for the program")? {
            Status::SyscallDone => {}
            Status::Gone(status) => return self.killed(thread, status),
            _ => return Err(escaped()),
        }
        let (memory, entry, maps) = self.take_over(&mut thread.tracee)?;
        (thread.memory, thread.slow_fds) = (Rc::new(memory.into()), Rc::default());
        (thread.clear_tid, thread.robust_list) = (0, 0);
        self.log_image(thread, entry, maps)?;
        self.log.write(old_tid, &thread.registers, Cause::Syscall(number as u32))?;
        (thread.registers, thread.moved) = (entry, false);
        Ok(())
    }

    /// Notes the words that the kernel writes when `thread`, or with `all` its whole process, leaves its memory.
    pub(super) fn note_held_futexes(&mut self, thread: &Thread, all: bool) {
        let siblings =
            self.threads.values().filter(|other| all && other.pid == thread.pid && other.is_alive());
        self.released = siblings.chain([thread]).flat_map(held_futexes).map(|at| span(at, 4)).collect();
    }

    /// Logs those words, through whichever thread can still see them. `thread` has left already.
    fn log_released(&mut self, thread: &Thread) -> Result<()> {
        let heir =
            self.threads.values().find(|other| other.is_alive() && Rc::ptr_eq(&other.memory, &thread.memory));
        if let Some(heir) = heir {
            heir.memory.borrow_mut().space.memory.use_thread(heir.tid());
            return self.released.drain(..).try_for_each(|range| self.log.memory(thread, range));
        }
        let regions: Vec<_> = self
            .released
            .drain(..)
            .flat_map(|range| thread.space().regions.within(range).collect::<Vec<_>>())
            .collect();
        for region in regions {
            if let Some(number) = region.shared() {
                let changed = span(region.offset, region.end - region.start);
                self.log_views(thread, changed, |_, it| (it.shared() == Some(number)).then_some(it.offset))?;
            }
        }
        Ok(())
    }

    /// The thread has been let into `exit` or `exit_group`.
    pub(super) fn exit(&mut self, thread: &mut Thread, number: i64) -> Result<()> {
        let cause = Cause::Syscall(number as u32);
        let last = self.siblings(thread).iter().all(|tid| matches!(self.threads[tid].state, State::Zombie));
        if last || number == libc::SYS_exit_group {
            return self.end_process(thread, cause, None);
        }
        if thread.tid() == thread.pid {
            while process::state(thread.tid()).is_some_and(|state| state != b'Z') {
                std::thread::yield_now();
            }
            thread.state = State::Zombie;
        } else {
            process::reap(thread.tid());
            thread.state = State::Gone;
        }
        self.log_released(thread)?;
        self.log.effects.push(Effect::EndThread);
        self.log.finish(thread, cause)
    }

    /// `thread` has gone, so something has killed its whole process.
    pub(super) fn killed(&mut self, thread: &mut Thread, status: i32) -> Result<()> {
        self.log.effects.clear();
        // What it wrote last, and which locks it held, went with its memory.
        let writable = |region: &&Region| region.shared().is_some() && region.prot & libc::PROT_WRITE != 0;
        self.released =
            thread.space().regions.iter().filter(writable).map(|region| region.start..region.end).collect();
        self.end_process(thread, Cause::Pause, Some(status))
    }

    /// Waits for every thread of a process that is ending. `reaped` is the status of `thread`, if it is known.
    pub(super) fn end_process(
        &mut self,
        thread: &mut Thread,
        cause: Cause,
        reaped: Option<i32>,
    ) -> Result<()> {
        let pid = thread.pid;
        thread.report = reaped.map(Status::Gone);
        let mut siblings: Vec<_> =
            self.threads.extract_if(.., |_, other| other.pid == pid).map(|(_, other)| other).collect();
        let mut all: Vec<&mut Thread> = siblings.iter_mut().chain([&mut *thread]).collect();
        // The leader is reported last, with the status of the process.
        all.sort_by_key(|thread| thread.tid() == pid);
        let mut status = 0;
        for thread in all {
            while !matches!(thread.report, Some(Status::Gone(_))) {
                thread.report = Some(thread.tracee.wait().unwrap_or(Status::Gone(status)));
            }
            if let Some(Status::Gone(own)) = thread.report {
                status = own;
            }
        }
        thread.state = State::Gone;
        self.log_released(thread)?;
        self.runtime.address_space_ended(Pid(pid));
        if pid == self.first_process && self.outcome.is_none() {
            Forwarding::stop();
            self.outcome = Some(super::outcome_of(status));
        }
        self.log.effects.push(Effect::EndProcess { pid: Pid(pid), status });
        self.log.finish(thread, cause)
    }
}

/// The mappings that have `MADV_WIPEONFORK`.
fn wiped_ranges(tid: i32) -> Vec<std::ops::Range<u64>> {
    let (text, mut range) = (std::fs::read(format!("/proc/{tid}/smaps")).unwrap_or_default(), 0..0);
    let wiped = |line: &str| {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        if let Some((start, end)) = line.split(' ').next()?.split_once('-') {
            range = hex(start)?..hex(end)?;
        }
        line.strip_prefix("VmFlags:")?.contains(" wf").then(|| range.clone())
    };
    String::from_utf8_lossy(&text).lines().filter_map(wiped).collect()
}

fn held_futexes(thread: &Thread) -> Vec<u64> {
    let (memory, head) = (&thread.space().memory, thread.robust_list);
    let mut words = vec![thread.clear_tid];
    if head != 0 {
        // The low bit of a link marks a lock with priority inheritance.
        let next = |entry: &u64| Some(memory.word(*entry) & !1).filter(|&next| next != head && next != 0);
        let entries = std::iter::successors(next(&head), next)
            .take(ROBUST_LIST_LIMIT)
            .chain([memory.word(head + 16) & !1]);
        words.extend(
            entries.filter(|&entry| entry != 0).map(|entry| entry.wrapping_add(memory.word(head + 8))),
        );
    }
    words.retain(|&at| at != 0);
    words
}
