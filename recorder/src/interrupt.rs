//! Lets signals reach a program whose kernel runs long.
//!
//! A kernel runs inside a runtime call, and no thread of the program runs meanwhile. A signal just waits for a short
//! kernel. Beside a longer one, a thread looks at what is pending, and has the kernel pause or stop.
//!
//! A handler runs within one pause. A thread that takes signals by `sigwait` needs turns of its own. So once the job
//! has been signalled, the kernel *shares*: it runs in slices, and rests between them. Each slice is twice as long as
//! the last, since a kernel begins again if another thread has changed its memory, and must still end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use rewarp_host::{Disposition, SignalState};
use rewarp_schema::{Pid, Tid};

const POLL: Duration = Duration::from_millis(50);
/// A kernel runs for this long before signals may interrupt it.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_SLICE: Duration = Duration::from_millis(200);
/// A slice is this many times as long as the rest that precedes it.
const SLICE_OVER_REST: u32 = 4;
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
    /// All recorded processes. A signal for any of them may pause the kernel.
    pub processes: Vec<Pid>,
    pub can_pause: bool,
}

#[derive(Default)]
struct Watched {
    running: Option<Running>,
    paused: Option<Paused>,
}

struct Paused {
    since: Instant,
    /// The count of `SIGINT`s when the kernel first began.
    interrupts_before: u64,
    next_slice: Option<Duration>,
}

struct Running {
    kernel: Kernel,
    since: Instant,
    signals_before: u64,
    interrupts_before: u64,
    /// How long the kernel may run before it rests, if it shares.
    slice: Option<Duration>,
    interruption: Option<Interruption>,
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn watched() -> MutexGuard<'static, Watched> {
    static WATCHED: Mutex<Watched> = Mutex::new(Watched { running: None, paused: None });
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
    let is_resting = state
        .paused
        .as_ref()
        .is_some_and(|it| it.next_slice.is_some_and(|slice| it.since.elapsed() < slice / SLICE_OVER_REST));
    if is_resting && kernel.can_pause {
        return Some(Interruption::Pause);
    }
    let paused = state.paused.take();
    INTERRUPTED.store(false, Ordering::Relaxed);
    state.running = Some(Running {
        kernel,
        since: Instant::now(),
        signals_before: forwarded.all,
        interrupts_before: paused.as_ref().map_or(forwarded.interrupts, |it| it.interrupts_before),
        slice: paused.and_then(|it| it.next_slice),
        interruption: None,
    });
    drop(state);

    work(&INTERRUPTED);

    let mut state = watched();
    let ran = state.running.take()?;
    if ran.interruption == Some(Interruption::Pause) {
        state.paused = Some(Paused {
            since: Instant::now(),
            interrupts_before: ran.interrupts_before,
            next_slice: ran.slice,
        });
    }
    ran.interruption
}

fn watch() {
    let mut has_advised = false;
    loop {
        std::thread::sleep(POLL);
        let mut state = watched();
        let Some(running) = &mut state.running else { continue };
        let patience = running.slice.map_or(PATIENCE, |slice| slice.min(PATIENCE));
        if running.interruption.is_none() && running.since.elapsed() > patience {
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
    fn judge(&mut self) -> Option<Interruption> {
        let Ok(caller) = SignalState::of(self.kernel.caller.0) else { return Some(Interruption::Killed) };
        if let Some(end) = self.reason_to_end(&caller) {
            return Some(end);
        }
        let next_slice = self.next_slice(&caller);
        if next_slice.is_some() {
            self.slice = next_slice;
        }
        let wants_pause = next_slice.is_some() || self.has_urgent_signal();
        if wants_pause && self.kernel.can_pause { Some(Interruption::Pause) } else { None }
    }

    fn reason_to_end(&self, caller: &SignalState) -> Option<Interruption> {
        // A program that handles Ctrl-C gets the first one.
        let interrupts = rewarp_host::forwarded().interrupts - self.interrupts_before;
        let allowed = if caller.disposition(libc::SIGINT) == Disposition::Handle { 1 } else { 0 };
        if interrupts > allowed {
            return Some(Interruption::Stop);
        }
        if caller.deliverable().any(|signal| caller.disposition(signal) == Disposition::Kill) {
            return Some(Interruption::Killed);
        }
        None
    }

    /// The length of the slice that follows a rest, if the kernel is to rest now.
    fn next_slice(&self, caller: &SignalState) -> Option<Duration> {
        if rewarp_host::forwarded().all != self.signals_before {
            return Some(FIRST_SLICE);
        }
        match self.slice {
            // A thread in `sigwait` takes its signal at once, so that signal is never seen pending. Such a program
            // blocks SIGTERM, which is taken as the sign to share.
            None if caller.blocks(libc::SIGTERM) => Some(FIRST_SLICE),
            Some(slice) if self.since.elapsed() >= slice => Some(slice * 2),
            _ => None,
        }
    }

    fn has_urgent_signal(&self) -> bool {
        let mut states = self.kernel.processes.iter().filter_map(|pid| SignalState::of(pid.0).ok());
        states.any(|state| has_urgent_signal(&state))
    }
}

fn has_urgent_signal(state: &SignalState) -> bool {
    state
        .deliverable()
        .any(|signal| matches!(state.disposition(signal), Disposition::Handle | Disposition::Kill))
}
