//! Lets a busy process run *aside*: on another core, while the recorder goes on with the other processes.
//!
//! Such a run makes no syscall and touches no memory that another process shows, so nothing can tell when it happened.
//! The trace places all of it at the moment when the recorder takes it up again. These things must hold:
//!
//! - The process has a context and a code cache of its own, and its other threads wait.
//! - Memory that it shares is *guarded*: it has no access for the time. A fault there ends the run, and the
//!   instruction is done again in an ordinary turn.
//! - A syscall that reaches another process's memory waits until no thread runs aside. So does a keyframe.

use std::collections::HashSet;
use std::rc::Rc;

use libc::{MAP_ANONYMOUS, MAP_SHARED, PROT_EXEC, PROT_NONE};

use super::Recorder;
use super::execute::Run;
use super::schedule::{LONG_TURN, TURN};
use super::syscall::Call;
use super::thread::{State, Thread};
use super::touched::{may_cut_some_file, written_descriptor};
use crate::Result;
use crate::error::Attempt;
use crate::layout::span;
use crate::regions::Region;
use crate::registers::arguments;
use crate::sys::process;
use crate::sys::signal_state::SignalState;
use crate::translate::Reason;
use crate::translate::context::{Context, Trust};

/// A process computes for this many ticks in ordinary turns before it first runs aside, and again after a run aside
/// that was too short to pay.
pub const PROBATION: u64 = 10 * TURN;
/// The most shared regions with which a process may run aside. Guarding more would take too long.
const MOST_GUARDED: usize = 64;
/// Syscalls that take `iovec`s. While one sleeps, the kernel may yet read memory that no argument points to.
const GATHERING: [i64; 4] = [libc::SYS_writev, libc::SYS_sendmsg, libc::SYS_sendmmsg, libc::SYS_vmsplice];

/// Whether the kernel may touch one of `regions` before the call returns.
fn may_touch(call: &Call, regions: &[Region]) -> bool {
    let is_named = |region: &Region| call.args.iter().any(|arg| region.range().contains(arg));
    regions.iter().any(|region| GATHERING.contains(&call.number) || is_named(region))
}

impl Thread {
    /// Whether the thread holds a robust mutex. If the thread is killed, the kernel has to mark that mutex, which may
    /// lie in guarded memory.
    fn holds_robust_lock(&self) -> bool {
        let Some(head) = process::robust_list(self.tid()) else { return false };
        let mut first = [0; size_of::<u64>()];
        // An empty list points to its own head.
        self.space().memory.read(head, &mut first).is_ok() && u64::from_le_bytes(first) != head
    }

    fn protect(&mut self, region: &Region, prot: i32) -> Result<()> {
        let args = [region.start, region.len(), prot as u64];
        self.tracee.inject(libc::SYS_mprotect, &args).map(drop).to("guard shared memory")
    }
}

impl Recorder<'_> {
    fn shares_memory_with<'a>(&'a self, thread: &'a Thread) -> impl Iterator<Item = &'a Thread> {
        self.threads.values().filter(|other| Rc::ptr_eq(&other.memory, &thread.memory))
    }

    fn is_another_process_busy(&self, thread: &Thread) -> bool {
        let is_busy = |other: &Thread| other.has_work() || matches!(other.state, State::Aside(_));
        self.threads.values().any(|other| other.pid != thread.pid && is_busy(other))
    }

    /// Starts `thread` on a run aside, if that is safe and likely to pay. It has just computed for `ticks` with no
    /// stop, to the end of its turn.
    pub fn go_aside_if_worthwhile(&mut self, thread: &mut Thread, ticks: u64) -> Result<()> {
        if !self.schedule.allows_aside() || !self.is_another_process_busy(thread) {
            return Ok(());
        }
        let probation = thread.memory.borrow().probation;
        if probation > 0 || ticks < TURN / 2 {
            thread.memory.borrow_mut().probation = probation.saturating_sub(ticks);
            return Ok(());
        }
        let Some(guarded) = self.regions_to_guard(thread) else {
            thread.memory.borrow_mut().probation = PROBATION;
            return Ok(());
        };
        if let Err(error) = self.separate(thread) {
            tracing::warn!(%error, pid = thread.pid, "a process cannot run beside the others");
            thread.memory.borrow_mut().probation = u64::MAX;
            return Ok(());
        }
        guarded.iter().try_for_each(|region| thread.protect(region, PROT_NONE))?;
        tracing::trace!(pid = thread.pid, guarded = guarded.len(), "a process runs aside");
        thread.memory.borrow_mut().guarded = guarded;
        self.run_aside(thread, 2 * TURN)
    }

    /// The regions whose memory other processes show too. `None` if the process cannot run aside.
    fn regions_to_guard(&self, thread: &Thread) -> Option<Vec<Region>> {
        if self.shares_memory_with(thread).any(|other| other.pid != thread.pid) {
            return None;
        }
        let mut regions: Vec<_> = thread.space().regions.iter().filter(|it| it.shows().is_some()).collect();
        if regions.is_empty() {
            return Some(regions);
        }
        let views = self.all_regions(thread, |region| region.shows().is_some()).into_iter();
        let others = views.filter(|view| !Rc::ptr_eq(&view.memory, &thread.memory));
        let shown: HashSet<_> = others.map(|view| view.region.shows()).collect();
        regions.retain(|region| region.prot != PROT_NONE && shown.contains(&region.shows()));
        if regions.is_empty() {
            return Some(regions);
        }

        let is_in_use =
            |other: &Thread| matches!(&other.state, State::InSyscall(call) if may_touch(call, &regions));
        // The kernel takes away the handler of a fault that is blocked or ignored.
        let survives_fault = SignalState::of(thread.tid()).is_ok_and(|it| it.lets_through(libc::SIGSEGV));
        let has_code = regions.iter().any(|region| region.prot & PROT_EXEC != 0);
        if regions.len() > MOST_GUARDED
            || has_code
            || self.shares_memory_with(thread).chain([thread]).any(Thread::holds_robust_lock)
            || !survives_fault
            || self.shares_memory_with(thread).any(is_in_use)
        {
            tracing::debug!(
                pid = thread.pid,
                "a process does not run aside, since its shared memory cannot be guarded"
            );
            return None;
        }
        Some(regions)
    }

    /// Gives the process a context and a code cache that no other uses.
    fn separate(&mut self, thread: &mut Thread) -> Result<()> {
        let shares_cache = self.threads.values().any(|other| {
            !Rc::ptr_eq(&other.memory, &thread.memory)
                && Rc::ptr_eq(&other.space().cache, &thread.space().cache)
        });
        let memory = &mut *thread.memory.borrow_mut();
        if Rc::strong_count(&memory.context) > 1 {
            let context = Context::new(Trust::Trusted)?;
            memory.space.map_context(&mut thread.tracee, &context)?;
            memory.context = Rc::new(context);
        }
        if shares_cache {
            memory
                .space
                .use_cache(&mut thread.tracee, self.caches.cache_for(&thread.image.path, self.mode)?)?;
        }
        Ok(())
    }

    fn run_aside(&mut self, thread: &mut Thread, budget: u64) -> Result<()> {
        self.log.pause_if_moved(thread)?;
        thread.tracee.set_roaming(true);
        thread.state = State::Aside(Box::new(self.begin_run(thread, budget, None, true)?));
        Ok(())
    }

    /// Takes up a run that has stopped. The thread is then ready, or aside again.
    pub fn come_back(&mut self, thread: &mut Thread, mut run: Run) -> Result<()> {
        let before = self.log.ticks;
        let exit = self.end_run(thread, &mut run)?;
        if !thread.is_alive() {
            return Ok(());
        }
        let is_undisturbed = exit.is_some_and(|exit| exit.reason == Reason::Budget)
            && run.held.is_none()
            && !self.shares_memory_with(thread).any(Thread::can_run);
        if is_undisturbed && self.schedule.allows_aside() && self.is_another_process_busy(thread) {
            return self.run_aside(thread, LONG_TURN.min(2 * run.budget));
        }
        if self.log.ticks.0 - before.0 < TURN {
            thread.memory.borrow_mut().probation = PROBATION;
        }
        thread.tracee.set_roaming(false);
        let guarded = std::mem::take(&mut thread.memory.borrow_mut().guarded);
        guarded.iter().try_for_each(|region| thread.protect(region, region.prot))
    }

    /// Whether the syscall at which `thread` stands may read or change what another process sees.
    pub fn reaches_others(&self, thread: &Thread) -> bool {
        let number = thread.registers.rax as i64;
        let args = arguments(&thread.registers);
        let [at, len, _, flags, fd, _] = args;
        match number {
            libc::SYS_process_vm_readv | libc::SYS_process_vm_writev | libc::SYS_shmat => true,
            libc::SYS_mmap if flags as i32 & MAP_ANONYMOUS != 0 => false,
            // A private view shows another process's stores too, until it is written.
            libc::SYS_mmap => {
                flags as i32 & MAP_SHARED != 0
                    || thread.fd_file(fd).is_some_and(|id| self.files.is_mapped(id))
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect | libc::SYS_mremap => {
                let is_shared_view = |region: Region| region.view.is_some_and(|view| view.shared);
                thread.regions_within(span(at, len.max(1))).into_iter().any(is_shared_view)
            }
            _ => match written_descriptor(number, args) {
                Some(fd) => {
                    let is_memory =
                        std::fs::read_link(thread.fd_path(fd)).is_ok_and(|it| it.ends_with("mem"));
                    is_memory || thread.fd_file(fd).is_some_and(|id| self.files.is_mapped(id))
                }
                None => may_cut_some_file(number, args),
            },
        }
    }
}
