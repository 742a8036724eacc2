//! Logs the end of a thread or a process, with the futex words that the kernel writes as it goes.

use std::ops::Range;
use std::rc::Rc;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{Pid, Tid};

use super::Recorder;
use super::schedule::RETRY;
use super::thread::{RegionOf, State, Thread};
use crate::Result;
use crate::command::outcome_of;
use crate::layout::span;
use crate::regions::Region;
use crate::sys::abi::RobustListHead;
use crate::sys::process;
use crate::sys::procfs::{self, RunState};
use crate::sys::signals::Forwarding;
use crate::sys::tracee::{Status, Tracee};

/// The kernel's `ROBUST_LIST_LIMIT`.
const ROBUST_LIST_LIMIT: usize = 2048;
const FUTEX_BYTES: u64 = size_of::<u32>() as u64;

/// Who is about to leave its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    Thread,
    Process,
}

impl Recorder<'_> {
    pub fn siblings(&self, thread: &Thread) -> impl Iterator<Item = &Thread> {
        self.threads.values().filter(|other| other.pid == thread.pid)
    }

    /// Runs before a thread or process ends or execs. It notes in `released` the words that the kernel will write, and
    /// stores the touched pages of large files while the page table still exists.
    pub fn prepare_to_leave(&mut self, thread: &Thread, leaving: Leaving) {
        self.look_for_visitors(thread);
        if leaving == Leaving::Process || self.heir(thread).is_none() {
            thread.scan_before_leaving();
        }
        let mut words = held_futexes(thread);
        if leaving == Leaving::Process {
            words.extend(self.siblings(thread).filter(|other| other.is_alive()).flat_map(held_futexes));
        }
        self.released = words.into_iter().map(|at| span(at, FUTEX_BYTES)).collect();
    }

    /// Logs what was noted in `released`, through whichever thread can still see it. `thread` has left already.
    pub fn log_released(&mut self, thread: &Thread) -> Result<()> {
        self.files.note_process_gone();
        let released = std::mem::take(&mut self.released);
        if let Some(heir) = self.heir(thread) {
            heir.attach_memory();
            return released.into_iter().try_for_each(|range| self.log.memory(&thread.memory, range));
        }
        for region in released.into_iter().flat_map(|range| thread.regions_within(range)) {
            self.log_through_others(thread, &region)?;
        }
        Ok(())
    }

    /// Another thread that still uses the memory of `thread`.
    fn heir(&self, thread: &Thread) -> Option<&Thread> {
        self.threads.values().find(|other| other.is_alive() && Rc::ptr_eq(&other.memory, &thread.memory))
    }

    /// Logs what a region of a process that has gone held, if that is shared memory which others show.
    fn log_through_others(&mut self, thread: &Thread, gone: &Region) -> Result<()> {
        let Some(number) = gone.shared() else { return Ok(()) };
        let offsets: Range<u64> = span(gone.offset, gone.len());
        for RegionOf { tid, memory, region } in self.all_regions(thread, |it| it.shows() == Some(number)) {
            if let Some(view) = &gone.view {
                return self.update_mirror(view.id, offsets);
            }
            self.log.select(tid);
            self.log.memory(&memory, region.addresses_of(&offsets))?;
            self.log.select(thread.tid());
        }
        Ok(())
    }

    /// Waits for a thread that has begun `exit` or `exit_group` to go, and logs its end.
    pub fn exit(&mut self, thread: &mut Thread, number: i64) -> Result<()> {
        let cause = Cause::Syscall(number as u32);
        let is_last = self.siblings(thread).all(|other| matches!(other.state, State::Zombie));
        if is_last || number == libc::SYS_exit_group {
            return self.end_process(thread, cause);
        }
        if thread.tid() == thread.pid {
            while procfs::run_state(thread.tid()).is_some_and(|state| state != RunState::Zombie) {
                std::thread::yield_now();
            }
            thread.state = State::Zombie;
        } else {
            process::reap(thread.tid());
            thread.state = State::Gone;
        }
        self.log_released(thread)?;
        thread.memory.borrow_mut().permits.thread_ended(thread.tid());
        self.runtime.thread_ended(Pid(thread.pid), Tid(thread.tid()));
        self.log.effects.push(Effect::EndThread);
        self.log.finish(thread, cause)
    }

    /// Logs the end of a process that was killed, which shows by `thread` having gone unasked.
    pub fn killed(&mut self, thread: &mut Thread, status: i32) -> Result<()> {
        self.log.effects.clear();
        thread.report = Some(Status::Gone(status));
        // Its locks can be found only if another process keeps its memory.
        self.prepare_to_leave(thread, Leaving::Process);
        // What it wrote last is in no event.
        for region in thread.space().regions.iter() {
            if region.shared().is_some() && region.prot & libc::PROT_WRITE != 0 {
                self.released.push(region.range());
            }
        }
        self.end_process(thread, Cause::Pause)
    }

    /// Like [`Recorder::killed`], for a thread that was running its own code.
    pub fn killed_while_running(&mut self, thread: &mut Thread, status: i32) -> Result<()> {
        self.killed(thread, status)?;
        if let Some(heir) = self.heir(thread) {
            eprintln!(
                "rewarp: process {} was killed from outside while it shared all its memory with process {}, so replay \
                 may diverge from here",
                thread.pid, heir.pid
            );
        }
        Ok(())
    }

    /// Waits for every thread of a process that is ending.
    pub fn end_process(&mut self, thread: &mut Thread, cause: Cause) -> Result<()> {
        let pid = thread.pid;
        let is_init = thread.is_namespace_init();
        let mut siblings: Vec<_> =
            self.threads.extract_if(.., |_, other| other.pid == pid).map(|(_, other)| other).collect();
        let mut all: Vec<&mut Thread> = siblings.iter_mut().chain([&mut *thread]).collect();
        // The leader is reported last, with the status of the process.
        all.sort_by_key(|thread| thread.tid() == pid);
        let status = if is_init { self.await_namespace_init(pid, &all) } else { reap_in_order(&mut all) };
        thread.state = State::Gone;
        self.log_released(thread)?;
        self.end_address_space(thread)?;
        if pid == self.first_process && self.outcome.is_none() {
            Forwarding::stop();
            self.outcome = Some(outcome_of(status));
        }
        self.log.effects.push(Effect::EndProcess { pid: Pid(pid), status });
        self.log.finish(thread, cause)
    }

    /// Waits until the first process of a pid namespace has let go of its memory, and returns its status. It cannot be
    /// reaped before all the others there, which may need their parents to run.
    fn await_namespace_init(&mut self, pid: i32, threads: &[&mut Thread]) -> i32 {
        let mut known_status = 0;
        for thread in threads {
            while procfs::areas(thread.tid()).is_ok_and(|areas| !areas.is_empty()) {
                std::thread::sleep(RETRY);
            }
            match thread.report {
                Some(Status::Gone(status)) => known_status = status,
                _ => self.unreaped.push(Tracee::new(thread.tid())),
            }
        }
        procfs::exit_status(pid).unwrap_or(known_status)
    }

    /// Reaps those of `unreaped` that the kernel has finished with.
    pub fn reap_finished(&mut self) {
        self.unreaped.retain_mut(|tracee| !matches!(tracee.poll(), Ok(Some(Status::Gone(_))) | Err(_)));
    }

    /// Ends every process that is left.
    pub fn abandon(&mut self) {
        self.touched.scan_all();
        for thread in std::mem::take(&mut self.threads).into_values().filter(|thread| !thread.is_reaped()) {
            process::kill(thread.pid, libc::SIGKILL);
            self.unreaped.push(thread.tracee);
        }
        // One thread may have to go before another can.
        while !self.unreaped.is_empty() {
            std::thread::sleep(RETRY);
            self.reap_finished();
        }
    }
}

/// Waits for each of `threads` to go, and returns the exit status of the last.
fn reap_in_order(threads: &mut [&mut Thread]) -> i32 {
    let mut status = 0;
    for thread in threads {
        while !thread.is_reaped() {
            thread.report = Some(thread.tracee.wait().unwrap_or(Status::Gone(status)));
        }
        if let Some(Status::Gone(own)) = thread.report {
            status = own;
        }
    }
    status
}

/// The word that `set_tid_address` named, and the locks on the thread's robust list.
fn held_futexes(thread: &Thread) -> Vec<u64> {
    /// In a link, this bit marks a lock with priority inheritance.
    const PRIORITY_INHERITANCE: u64 = 1;
    let mut words = Vec::new();
    if thread.clear_tid != 0 {
        words.push(thread.clear_tid);
    }
    if thread.robust_list == 0 {
        return words;
    }
    let memory = &thread.space().memory;
    let head: RobustListHead = memory.get(thread.robust_list);
    let mut entry = head.list & !PRIORITY_INHERITANCE;
    while entry != thread.robust_list && entry != 0 && words.len() <= ROBUST_LIST_LIMIT {
        words.push(entry.wrapping_add(head.futex_offset));
        entry = memory.get::<u64>(entry) & !PRIORITY_INHERITANCE;
    }
    if head.list_op_pending != 0 {
        words.push((head.list_op_pending & !PRIORITY_INHERITANCE).wrapping_add(head.futex_offset));
    }
    words
}
