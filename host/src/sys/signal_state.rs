//! Which signals wait for a thread, and what it would do with each.

use std::io;

use super::procfs::Fields;

/// The signal's bit in one of the kernel's sets.
pub fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Handle,
    Ignore,
    Stop,
    Kill,
}

pub struct SignalState {
    pending: u64,
    blocked: u64,
    ignored: u64,
    caught: u64,
    /// The first process of a pid namespace gets only `SIGKILL`, and the signals for which it has a handler.
    pub is_namespace_init: bool,
}

impl SignalState {
    pub fn of(tid: i32) -> io::Result<Self> {
        let status = Fields::read(tid, "status")?;
        let set = |name| status.number(name, 16).unwrap_or(0);
        Ok(Self {
            pending: set("SigPnd") | set("ShdPnd"),
            blocked: set("SigBlk"),
            ignored: set("SigIgn"),
            caught: set("SigCgt"),
            is_namespace_init: status.is_namespace_init(),
        })
    }

    /// The signals that the thread would take if it ran now.
    pub fn deliverable(&self) -> impl Iterator<Item = i32> {
        let set = self.pending & !self.blocked;
        (1..=u64::BITS as i32).filter(move |&signal| set & bit(signal) != 0)
    }

    /// Whether `signal` is neither blocked nor ignored.
    pub fn lets_through(&self, signal: i32) -> bool {
        (self.blocked | self.ignored) & bit(signal) == 0
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.blocked & bit(signal) != 0
    }

    pub fn is_being_killed(&self) -> bool {
        self.pending & bit(libc::SIGKILL) != 0
    }

    pub fn disposition(&self, signal: i32) -> Disposition {
        match signal {
            libc::SIGKILL => Disposition::Kill,
            _ if self.caught & bit(signal) != 0 => Disposition::Handle,
            _ if self.ignored & bit(signal) != 0 => Disposition::Ignore,
            libc::SIGCHLD | libc::SIGCONT | libc::SIGURG | libc::SIGWINCH => Disposition::Ignore,
            libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => Disposition::Stop,
            _ if self.is_namespace_init => Disposition::Ignore,
            _ => Disposition::Kill,
        }
    }
}
