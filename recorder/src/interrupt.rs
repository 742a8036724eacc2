//! Lets signals reach a program whose kernel runs long.
//!
//! A kernel runs inside a runtime call, and no thread of the program runs meanwhile. A signal just waits for a short
//! kernel. Beside a longer one, a thread looks at what is pending, and has the kernel pause or stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use rewarp_host::{Disposition, SignalState};
use rewarp_schema::{Pid, Tid};

const POLL: Duration = Duration::from_millis(50);
/// A kernel is left alone for this long.
const PATIENCE: Duration = Duration::from_secs(1);
const LONG_KERNEL: Duration = Duration::from_secs(30);

/// Why a kernel was interrupted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    /// So that the program can take a signal. The kernel goes on afterwards.
    Pause,
    /// Its process is about to die of a signal.
    Killed,
    /// The user has asked for the end of the recording.
    Stop,
}

/// A kernel that is running.
pub struct Kernel {
    pub caller: Tid,
    /// All that are recorded.
    pub processes: Vec<Pid>,
    pub can_pause: bool,
}

#[derive(Default)]
struct Watched {
    running: Option<Running>,
    /// The count of `SIGINT`s when the kernel first began, while it is paused.
    interrupts_before_pause: Option<u64>,
}

struct Running {
    kernel: Kernel,
    since: Instant,
    signals_before: u64,
    interrupts_before: u64,
    interruption: Option<Interruption>,
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn watched() -> MutexGuard<'static, Watched> {
    static WATCHED: Mutex<Watched> = Mutex::new(Watched { running: None, interrupts_before_pause: None });
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with a flag that is set if the kernel is to pause or stop. Returns why it was set.
pub fn during(kernel: Kernel, work: &mut dyn FnMut(&AtomicBool)) -> Option<Interruption> {
    static WATCHER: Once = Once::new();
    WATCHER.call_once(|| {
        if let Err(error) = rewarp_host::spawn_without_signals("kernel watcher", watch) {
            tracing::warn!(%error, "signals will wait for the end of each kernel");
        }
    });
    let forwarded = rewarp_host::forwarded();
    let mut state = watched();
    INTERRUPTED.store(false, Ordering::Relaxed);
    state.running = Some(Running {
        kernel,
        since: Instant::now(),
        signals_before: forwarded.all,
        interrupts_before: state.interrupts_before_pause.take().unwrap_or(forwarded.interrupts),
        interruption: None,
    });
    drop(state);

    work(&INTERRUPTED);

    let mut state = watched();
    let ran = state.running.take()?;
    if ran.interruption == Some(Interruption::Pause) {
        state.interrupts_before_pause = Some(ran.interrupts_before);
    }
    ran.interruption
}

fn watch() {
    let mut has_advised = false;
    loop {
        std::thread::sleep(POLL);
        let mut state = watched();
        let Some(running) = &mut state.running else { continue };
        if running.interruption.is_none() && running.since.elapsed() > PATIENCE {
            running.interruption = running.judge();
            INTERRUPTED.store(running.interruption.is_some(), Ordering::Relaxed);
        }
        if !has_advised && running.since.elapsed() > LONG_KERNEL {
            has_advised = true;
            eprintln!(
                "rewarp: a kernel has run for over {LONG_KERNEL:?}. If it waits for the host or for another kernel \
                 it cannot end, since one thing runs at a time. Ctrl-C stops it, and the trace then shows where \
                 each warp is"
            );
        }
    }
}

impl Running {
    fn judge(&self) -> Option<Interruption> {
        let Ok(caller) = SignalState::of(self.kernel.caller.0) else { return Some(Interruption::Killed) };
        let forwarded = rewarp_host::forwarded();
        // A program that handles Ctrl-C gets the first one.
        let interrupts = forwarded.interrupts - self.interrupts_before;
        let allowed = if caller.disposition(libc::SIGINT) == Disposition::Handle { 1 } else { 0 };
        if interrupts > allowed {
            return Some(Interruption::Stop);
        }
        if caller.deliverable().any(|signal| caller.disposition(signal) == Disposition::Kill) {
            return Some(Interruption::Killed);
        }
        // A thread in `sigwait` takes its signal at once, so that one is never seen pending.
        let has_signal = forwarded.all != self.signals_before
            || self
                .kernel
                .processes
                .iter()
                .any(|pid| SignalState::of(pid.0).is_ok_and(|it| has_urgent_signal(&it)));
        if has_signal && self.kernel.can_pause { Some(Interruption::Pause) } else { None }
    }
}

fn has_urgent_signal(state: &SignalState) -> bool {
    state
        .deliverable()
        .any(|signal| matches!(state.disposition(signal), Disposition::Handle | Disposition::Kill))
}
