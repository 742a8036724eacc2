//! Lets the user interrupt a kernel that does not end.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};

const SIGNALS: [Signal; 2] = [Signal::SIGINT, Signal::SIGTERM];

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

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
    work(&INTERRUPTED);
    // These calls fail only for invalid signal numbers.
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    for (signal, former) in SIGNALS.into_iter().zip(former) {
        // SAFETY: this action was installed before, by code that vouched for it.
        let _ = former.and_then(|former| unsafe { sigaction(signal, &former) });
    }
}
