//! Interrupts a wait that has gone on for a few milliseconds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};

const PERIOD: Duration = Duration::from_millis(3);

/// Belongs to the thread that made it.
pub struct Alarm {
    /// Odd during a wait.
    phase: Arc<AtomicU64>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        extern "C" fn nothing(_: i32) {}
        // SAFETY: the handler does nothing, as the signal's default does.
        unsafe {
            sigaction(
                Signal::SIGURG,
                &SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty()),
            )?
        };
        let phase = Arc::new(AtomicU64::new(0));
        let (watched, waiter) = (Arc::downgrade(&phase), nix::unistd::gettid().as_raw());
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let spawned = std::thread::Builder::new().name("alarm".into()).spawn(move || {
            let mut last = 0;
            while let Some(phase) = watched.upgrade().map(|phase| phase.load(Relaxed)) {
                if std::mem::replace(&mut last, phase) == phase && phase % 2 == 1 {
                    // SAFETY: `tgkill` touches no memory.
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), waiter, libc::SIGURG) };
                }
                std::thread::sleep(PERIOD);
            }
        });
        mask.thread_set_mask()?;
        spawned.map(|_| Self { phase })
    }

    /// A syscall in `wait` fails with `EINTR` if it takes long.
    pub fn during<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.phase.fetch_add(1, Relaxed);
        let result = wait();
        self.phase.fetch_add(1, Relaxed);
        result
    }
}
