//! What the recorder knows of each thread.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use libc::user_regs_struct;

use super::fast::SlowFds;
use super::files::SharedKey;
use super::syscall::Call;
use crate::space::Space;
use crate::sys::tracee::{Status, Tracee};

pub struct AddressSpace {
    pub space: Space,
    pub program_break: u64,
    /// Where `madvise` may have changed what a fork inherits.
    pub fork_advice: Vec<Range<u64>>,
    /// The parts of the scratch area that waiting syscalls hold.
    pub scratch: Vec<Range<u64>>,
    /// What the program has set. The real flag would lock the recorder out of `/proc`.
    pub dumpable: i64,
}

#[derive(Default)]
pub enum State {
    #[default]
    Ready,
    /// The runtime has asked for its call to be tried again.
    AtTrap,
    InSyscall(Box<Call>),
    /// By job control.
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
    pub memory: Rc<RefCell<AddressSpace>>,
    pub slow_fds: Rc<RefCell<SlowFds>>,
    /// At the last moment that is known. In a syscall, that is just before it.
    pub registers: user_regs_struct,
    pub state: State,
    /// What the kernel said of the thread while it was not its turn.
    pub report: Option<Status>,
    /// It has run since its last event.
    pub moved: bool,
    /// The count of turns after its last, or when it began.
    pub last_turn: u64,
    /// The word that the kernel clears when the thread ends.
    pub clear_tid: u64,
    pub robust_list: u64,
    /// What the program has asked for. The thread really stays on the supervisor's core.
    pub affinity: Option<Vec<u8>>,
}

impl Thread {
    pub fn new(
        tracee: Tracee,
        pid: i32,
        memory: Rc<RefCell<AddressSpace>>,
        registers: user_regs_struct,
    ) -> Self {
        Self {
            tracee,
            pid,
            memory,
            slow_fds: Rc::default(),
            registers,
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

    pub fn space(&self) -> std::cell::Ref<'_, Space> {
        std::cell::Ref::map(self.memory.borrow(), |it| &it.space)
    }

    pub fn fd_path(&self, fd: u64) -> String {
        format!("/proc/{}/fd/{}", self.tid(), fd as i32)
    }

    /// Whether it has a descriptor that can write `file`.
    pub fn can_write(&self, file: SharedKey) -> bool {
        let mut links = std::fs::read_dir(format!("/proc/{}/fd", self.tid())).into_iter().flatten().flatten();
        links.any(|link| {
            link.metadata().is_ok_and(|it| !it.permissions().readonly())
                && std::fs::metadata(link.path()).is_ok_and(|it| SharedKey::of(&it) == file)
        })
    }

    /// A number from `/proc/TID/fdinfo/FD`.
    pub fn fd_info(&self, fd: u64, field: &str, radix: u32) -> Option<u64> {
        let text = std::fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.tid(), fd as i32)).ok()?;
        number_in(&text, field, radix)
    }
}

/// The value of a `field: value` line.
pub fn number_in(text: &str, field: &str, radix: u32) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    u64::from_str_radix(value.trim(), radix).ok()
}
