//! Lets the user interrupt a kernel that does not end.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};

const SIGNALS: [Signal; 2] = [Signal::SIGINT, Signal::SIGTERM];

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

static WATCHER: Once = Once::new();

const LONG_KERNEL: Duration = Duration::from_secs(30);

fn running_since() -> MutexGuard<'static, Option<Instant>> {
    static SINCE: Mutex<Option<Instant>> = Mutex::new(None);
    SINCE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says once why a kernel may never end. Without the thread, only that advice is lost.
fn start_watcher() {
    // The thread inherits this mask, so that it never takes a signal meant for the supervisor.
    let Ok(mask) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK) else { return };
    let _ = std::thread::Builder::new().spawn(|| {
        while running_since().is_none_or(|since| since.elapsed() < LONG_KERNEL) {
            std::thread::sleep(LONG_KERNEL / 10);
        }
        eprintln!(
            "rewarp: a kernel has run for over {LONG_KERNEL:?}. If it waits for the host or for another kernel \
             it cannot end, since one thing runs at a time. Ctrl-C stops it, and the trace then shows where \
             each warp is"
        );
    });
    let _ = mask.thread_set_mask();
}

extern "C" fn note(_: i32) {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Runs `work` with a flag that `SIGINT` and `SIGTERM` set, then gives both back to their former handlers.
pub fn during(work: &mut dyn FnMut(&AtomicBool)) {
    INTERRUPTED.store(false, Ordering::Relaxed);
    let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler only stores to an atomic.
    let former = SIGNALS.map(|signal| unsafe { sigaction(signal, &action) });
    let mask = SigSet::from_iter(SIGNALS).thread_swap_mask(SigmaskHow::SIG_UNBLOCK);
    *running_since() = Some(Instant::now());
    WATCHER.call_once(start_watcher);
    work(&INTERRUPTED);
    *running_since() = None;
    // These calls fail only for invalid signal numbers.
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    for (signal, former) in SIGNALS.into_iter().zip(former) {
        // SAFETY: this action was installed before, by code that vouched for it.
        let _ = former.and_then(|former| unsafe { sigaction(signal, &former) });
    }
}
