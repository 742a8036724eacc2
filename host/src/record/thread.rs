//! What the recorder knows of each thread.

use std::cell::{OnceCell, Ref, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::{fs, io};

use libc::user_regs_struct;
use rangemap::RangeSet;
use rewarp_schema::host::Image;

use super::Recorder;
use super::execute::Run;
use super::fast::{Permits, SlowFds};
use super::syscall::Call;
use super::touched::PageTable;
use crate::regions::{FileId, Region};
use crate::space::Space;
use crate::sys::procfs::Fields;
use crate::sys::tracee::{Status, Tracee};
use crate::sys::written::WriteTracker;
use crate::translate::context::Context;

pub struct AddressSpace {
    pub page_table: PageTable,
    pub space: Space,
    pub context: Rc<Context>,
    /// The ticks that it has yet to compute in ordinary turns, before it may run aside.
    pub probation: u64,
    /// The shared regions to which it has no access while it runs aside.
    pub guarded: Vec<Region>,
    /// The count of lone segments at which the entries of its data files were last cleared.
    pub untouched_after: u64,
    pub program_break: u64,
    /// `madvise` may have changed what a fork inherits.
    pub has_fork_advice: bool,
    /// The parts of the scratch area that waiting syscalls hold.
    pub scratch: RangeSet<u64>,
    /// The flag that the program has set by `PR_SET_DUMPABLE`. Clearing the real one would lock the recorder out of
    /// `/proc`.
    pub dumpable: bool,
    /// It is opened when the runtime first asks, and is `None` if the kernel refuses.
    pub write_tracker: OnceCell<Option<WriteTracker>>,
    pub permits: Permits,
}

/// The threads that share an address space each hold this.
pub type MemoryRef = Rc<RefCell<AddressSpace>>;

#[derive(Default)]
pub enum State {
    #[default]
    Ready,
    /// The runtime has asked for its call to be tried again.
    AtTrap,
    InSyscall(Box<Call>),
    /// It runs beside the thread whose turn it is. See [`super::aside`].
    Aside(Box<Run>),
    /// Job control has stopped it.
    Stopped,
    /// It has been killed, and the kernel has yet to say so.
    Dying,
    /// A leader that has exited before the other threads.
    Zombie,
    Gone,
}

pub struct Thread {
    pub tracee: Tracee,
    pub pid: i32,
    pub memory: MemoryRef,
    pub slow_fds: Rc<RefCell<SlowFds>>,
    /// The program's registers at the last moment that is known. In a syscall, that is just before it.
    pub registers: user_regs_struct,
    /// The vector registers, saved before the thread went into a wait, where `ptrace` cannot read them.
    saved_vectors: Option<Vec<u8>>,
    pub image: Rc<Image>,
    pub last_event_pc: u64,
    pub state: State,
    /// What the kernel said of the thread while it was not its turn.
    pub report: Option<Status>,
    /// It has run since its last event.
    pub moved: bool,
    /// The schedule's count of turns when this thread's last turn ended, or when the thread began.
    pub last_turn: u64,
    /// The word that the kernel clears when the thread ends.
    pub clear_tid: u64,
    pub robust_list: u64,
    /// The cores that the program has asked for. The thread really stays on the supervisor's core.
    pub affinity: Option<Vec<u8>>,
}

impl Thread {
    pub fn new(tracee: Tracee, pid: i32, memory: MemoryRef, registers: user_regs_struct) -> Self {
        Self {
            tracee,
            pid,
            memory,
            slow_fds: Rc::default(),
            registers,
            saved_vectors: None,
            image: Rc::default(),
            last_event_pc: 0,
            state: State::Ready,
            report: None,
            moved: false,
            last_turn: 0,
            clear_tid: 0,
            robust_list: 0,
            affinity: None,
        }
    }

    pub fn tid(&self) -> i32 {
        self.tracee.tid
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Dying | State::Zombie | State::Gone)
    }

    pub fn has_work(&self) -> bool {
        self.report.is_some() || matches!(self.state, State::Ready)
    }

    pub fn can_run(&self) -> bool {
        self.has_work() || matches!(self.state, State::AtTrap)
    }

    /// Saves the vector registers before the thread may wait, since a keyframe may need them meanwhile.
    pub fn save_vectors(&mut self) {
        self.saved_vectors = self.tracee.vectors().ok();
    }

    pub fn forget_vectors(&mut self) {
        self.saved_vectors = None;
    }

    /// Its XSAVE area, even while it waits.
    pub fn vectors(&self) -> io::Result<Vec<u8>> {
        self.saved_vectors.clone().map_or_else(|| self.tracee.vectors(), Ok)
    }

    pub fn context(&self) -> Rc<Context> {
        self.memory.borrow().context.clone()
    }

    /// Whether the kernel has reported its end.
    pub fn is_reaped(&self) -> bool {
        matches!(self.report, Some(Status::Gone(_)))
    }

    /// Takes what the kernel has to say of it, without waiting.
    pub fn poll(&mut self) {
        if let Ok(Some(status)) = self.tracee.poll() {
            self.report = Some(status);
        }
    }

    pub fn space(&self) -> Ref<'_, Space> {
        Ref::map(self.memory.borrow(), |it| &it.space)
    }

    /// Has its memory be read through this thread, since the one that was used last may have gone.
    pub fn attach_memory(&self) {
        self.memory.borrow_mut().space.memory.use_thread(self.tid());
    }

    pub fn fd_path(&self, fd: u64) -> String {
        format!("/proc/{}/fd/{}", self.tid(), fd as i32)
    }

    pub fn fd_file(&self, fd: u64) -> Option<FileId> {
        fs::metadata(self.fd_path(fd)).ok().map(|about| FileId::of(&about))
    }

    /// Whether `fd` is open for writing. Its link in `/proc` has the permissions with which the file was opened.
    pub fn fd_can_write(&self, fd: u64) -> bool {
        fs::symlink_metadata(self.fd_path(fd)).is_ok_and(|link| !link.permissions().readonly())
    }

    pub fn fd_position(&self, fd: u64) -> Option<u64> {
        Fields::read(self.tid(), &format!("fdinfo/{}", fd as i32)).ok()?.number("pos", 10)
    }

    pub fn is_namespace_init(&self) -> bool {
        Fields::read(self.pid, "status").is_ok_and(|status| status.is_namespace_init())
    }

    /// Its id in each of its pid namespaces, the recorder's first.
    pub fn namespace_ids(&self) -> Vec<i32> {
        Fields::read(self.tid(), "status").map(|status| status.namespace_ids()).unwrap_or_default()
    }
}

/// A region of some process, with a thread through which effects reach it.
pub struct RegionOf {
    pub tid: i32,
    pub memory: MemoryRef,
    pub region: Region,
}

impl Recorder<'_> {
    /// All threads that are alive. `current` is the thread whose turn it is, which `threads` lacks.
    pub fn living<'a>(&'a self, current: &'a Thread) -> impl Iterator<Item = &'a Thread> {
        [current].into_iter().chain(self.threads.values()).filter(|thread| thread.is_alive())
    }

    /// The regions of all address spaces that pass `test`.
    pub fn all_regions(&self, current: &Thread, test: impl Fn(&Region) -> bool) -> Vec<RegionOf> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        for thread in self.living(current).filter(|thread| seen.insert(thread.memory.as_ptr())) {
            thread.attach_memory();
            for region in thread.space().regions.iter().filter(&test) {
                found.push(RegionOf { tid: thread.tid(), memory: thread.memory.clone(), region });
            }
        }
        found
    }

    /// The recorder's id for the thread that `current` knows as `id`. They differ in a pid namespace.
    pub fn outer_id(&self, current: &Thread, id: i32) -> Option<i32> {
        let depth = current.namespace_ids().len();
        if depth <= 1 {
            return Some(id);
        }
        let namespace = |thread: &Thread| fs::read_link(format!("/proc/{}/ns/pid", thread.tid())).ok();
        let all = [current].into_iter().chain(self.threads.values());
        let named: Vec<_> = all.filter(|thread| thread.namespace_ids().get(depth - 1) == Some(&id)).collect();
        // Namespaces side by side use the same ids.
        let neighbour = named.iter().find(|thread| namespace(thread) == namespace(current));
        neighbour.or(named.first()).map(|thread| thread.tid())
    }
}
