//! Interrupts a wait that has gone on for a few milliseconds.
//!
//! `waitpid` has no timeout. So a helper thread sends a signal to the waiting one, whose syscall then returns.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::signals::spawn_without_signals;

const PERIOD: Duration = Duration::from_millis(3);

/// Interrupts the long waits of the thread that made it.
pub struct Alarm {
    /// Counts the starts and the ends of waits, so it is odd during one.
    phase: Arc<AtomicU64>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        extern "C" fn nothing(_: i32) {}
        let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing, as the signal's default does.
        unsafe { sigaction(Signal::SIGURG, &action)? };
        let phase = Arc::new(AtomicU64::new(0));
        let watched = Arc::downgrade(&phase);
        let waiter = nix::unistd::gettid().as_raw();
        spawn_without_signals("alarm", move || watch(&watched, waiter))?;
        Ok(Self { phase })
    }

    /// Runs `wait`, in which a syscall fails with `EINTR` if it takes long.
    pub fn during<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.phase.fetch_add(1, Relaxed);
        let result = wait();
        self.phase.fetch_add(1, Relaxed);
        result
    }
}

/// Signals the thread `waiter` whenever it has been in one wait for a whole period.
fn watch(phase: &Weak<AtomicU64>, waiter: i32) {
    let mut last = 0;
    while let Some(now) = phase.upgrade().map(|phase| phase.load(Relaxed)) {
        if now == last && now % 2 == 1 {
            // SAFETY: `tgkill` touches no memory.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), waiter, libc::SIGURG) };
        }
        last = now;
        std::thread::sleep(PERIOD);
    }
}
