//! Handles the signals that are sent to the supervisor.
//!
//! Whoever signals `rewarp record` usually means the program, so most are passed on to that. The supervisor stays
//! alive to finish the trace.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::time::{Duration, Instant};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};
use zerocopy::FromZeros;

use super::process::kill;
use super::{abi, check};

const FORWARDED_SIGNALS: [Signal; 7] = {
    use Signal::*;
    [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM]
};

/// Two arrivals of a signal within this time may be copies of one. A running GPU kernel may hold the second back for
/// over a second.
const ECHO_TIME: Duration = Duration::from_secs(3);

/// The process that gets the forwarded signals, or 0.
static TARGET: AtomicI32 = AtomicI32::new(0);
/// The first process has ended, and has left others running.
static LINGERING: AtomicBool = AtomicBool::new(false);
/// A signal has asked for the end of those other processes.
static END_REQUESTED: AtomicBool = AtomicBool::new(false);
/// The signal that is for the supervisor itself, or 0, and whether it has come.
static DIVERTED: AtomicI32 = AtomicI32::new(0);
static HAS_DIVERTED_COME: AtomicBool = AtomicBool::new(false);
/// The process that sent the signal which was forwarded last.
static LAST_SENDER: AtomicI32 = AtomicI32::new(0);
static SIGNAL_COUNT: AtomicU64 = AtomicU64::new(0);
static INTERRUPT_COUNT: AtomicU64 = AtomicU64::new(0);

/// How many signals the supervisor has had on the program's behalf.
#[derive(Clone, Copy)]
pub struct Forwarded {
    pub all: u64,
    /// `SIGINT` alone.
    pub interrupts: u64,
}

pub fn forwarded() -> Forwarded {
    Forwarded { all: SIGNAL_COUNT.load(Relaxed), interrupts: INTERRUPT_COUNT.load(Relaxed) }
}

extern "C" fn forward(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and the two calls take only numbers.
    let from_terminal = unsafe {
        // A hangup goes to the leader of the session alone, and only later to the foreground group.
        let to_whole_group = match signal {
            libc::SIGHUP => libc::getsid(0) != libc::getpid(),
            _ => matches!(signal, libc::SIGINT | libc::SIGQUIT),
        };
        to_whole_group && (*info).si_code == libc::SI_KERNEL
    };
    let pid = TARGET.load(Relaxed);
    if pid > 0 && LINGERING.load(Relaxed) {
        END_REQUESTED.store(true, Relaxed);
        kill(pid, libc::SIGKILL);
    } else if pid > 0 && !from_terminal {
        // SAFETY: as above.
        LAST_SENDER.store(unsafe { (*info).si_pid() }, Relaxed);
        kill(pid, signal);
    }
    SIGNAL_COUNT.fetch_add(1, Relaxed);
    if signal == libc::SIGINT {
        INTERRUPT_COUNT.fetch_add(1, Relaxed);
    }
}

/// Recognises the second copy of a signal. Slurm and systemd signal every process of a job, so the program gets its own
/// copy, and the forwarded one too.
#[derive(Default)]
pub struct Echoes {
    last: Option<Arrival>,
}

struct Arrival {
    signal: i32,
    sender: i32,
    is_forwarded: bool,
    time: Instant,
}

impl Echoes {
    /// Notes a signal from `sender` that the process `pid` is about to take. Returns whether it is the second copy.
    pub fn is_echo(&mut self, pid: i32, signal: i32, sender: i32) -> bool {
        if pid != TARGET.load(Relaxed) || !FORWARDED_SIGNALS.iter().any(|&it| it as i32 == signal) {
            return false;
        }
        let is_forwarded = sender == std::process::id() as i32;
        let sender = if is_forwarded { LAST_SENDER.load(Relaxed) } else { sender };
        let is_twin = |first: &mut Arrival| {
            first.signal == signal
                && first.sender == sender
                && first.is_forwarded != is_forwarded
                && first.time.elapsed() < ECHO_TIME
        };
        if self.last.take_if(is_twin).is_some() {
            return true;
        }
        self.last = Some(Arrival { signal, sender, is_forwarded, time: Instant::now() });
        false
    }
}

/// While it lives, signals that would end the supervisor go to the program.
pub struct Forwarding {
    former: Vec<(Signal, SigAction)>,
}

impl Forwarding {
    pub fn to(pid: i32) -> Self {
        TARGET.store(pid, Relaxed);
        LINGERING.store(false, Relaxed);
        END_REQUESTED.store(false, Relaxed);
        let action = SigAction::new(SigHandler::SigAction(forward), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler makes only async-signal-safe calls.
        let install = |signal| Some((signal, unsafe { sigaction(signal, &action) }.ok()?));
        let forwarded = FORWARDED_SIGNALS.into_iter().filter(|&it| it as i32 != DIVERTED.load(Relaxed));
        Self { former: forwarded.filter_map(install).collect() }
    }

    /// After the first process has ended, a signal kills `pid`. Returns whether one has come.
    pub fn linger_for(pid: i32) -> bool {
        LINGERING.store(true, Relaxed);
        TARGET.store(pid, Relaxed);
        END_REQUESTED.load(Relaxed)
    }

    /// Stops forwarding, since the program's first process has gone and its id may be reused.
    pub fn stop() {
        TARGET.store(0, Relaxed);
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        Self::stop();
        for (signal, action) in &self.former {
            // SAFETY: this puts back the handler that was there before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}

/// A signal that is for the supervisor itself, and never goes to the program.
pub struct Diverted(());

impl Diverted {
    pub fn new(signal: Signal) -> io::Result<Self> {
        extern "C" fn note(_: i32) {
            HAS_DIVERTED_COME.store(true, Relaxed);
        }
        let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler only sets a flag.
        unsafe { sigaction(signal, &action) }?;
        DIVERTED.store(signal as i32, Relaxed);
        Ok(Self(()))
    }

    /// Whether it has come since this was last asked.
    pub fn take(&self) -> bool {
        HAS_DIVERTED_COME.swap(false, Relaxed)
    }
}

/// While it lives, the kernel discards one signal that is sent to the supervisor.
pub struct Ignoring {
    signal: i32,
    former: abi::SigAction,
}

impl Ignoring {
    pub fn new(signal: i32) -> io::Result<Self> {
        let ignore = abi::SigAction { sa_handler: libc::SIG_IGN as u64, ..FromZeros::new_zeroed() };
        // SAFETY: an ignored signal runs no code.
        let former = unsafe { swap_action(signal, &ignore) }?;
        Ok(Self { signal, former })
    }
}

impl Drop for Ignoring {
    fn drop(&mut self) {
        // SAFETY: this puts back the action that was there before.
        let _ = unsafe { swap_action(self.signal, &self.former) };
    }
}

/// Sets a signal's action, and returns the former one. It makes the syscall itself, since the C library refuses the
/// signals that it keeps for its threads. The caller vouches for the handler in `new`.
unsafe fn swap_action(signal: i32, new: &abi::SigAction) -> io::Result<abi::SigAction> {
    let mut former = abi::SigAction::new_zeroed();
    // SAFETY: both pointers lead to the structure that the call takes.
    check(unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &mut former, size_of::<u64>()) })?;
    Ok(former)
}

/// Starts a thread that never takes a signal which is meant for the supervisor.
pub fn spawn_without_signals(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    mask.thread_set_mask()?;
    spawned.map(drop)
}
