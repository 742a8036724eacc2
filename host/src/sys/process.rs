//! Signals to and from the supervisor, and what `/proc` says of a thread.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

pub fn kill(pid: i32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid, signal) };
}

/// Waits until a thread that was killed has gone.
pub fn reap(tid: i32) {
    let mut tracee = super::tracee::Tracee::new(tid);
    while tracee.wait().is_ok_and(|status| !matches!(status, super::tracee::Status::Gone(_))) {}
}

pub fn kill_and_reap(pid: i32) {
    kill(pid, libc::SIGKILL);
    reap(pid);
}

/// The id of a child or tracee of this thread that has something to report. The report stays unread.
pub fn peek(block: bool) -> Option<i32> {
    let flags = libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: zeros are a valid `siginfo_t`, and `waitid` sets its `si_pid`.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, if block { flags } else { flags | libc::WNOHANG });
        info.si_pid()
    };
    (pid > 0).then_some(pid)
}

/// The letter that `ps` shows for a thread.
pub fn state(tid: i32) -> Option<u8> {
    let mut line = [0; 64];
    let len = File::open(format!("/proc/{tid}/task/{tid}/stat")).ok()?.read(&mut line).ok()?;
    line[..len].get(line.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

/// Every checkpoint and every mapped file holds a descriptor.
pub fn allow_many_files() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    // Where this fails, a later error says that there are too many open files.
    let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
}

static FORWARD_TO: AtomicI32 = AtomicI32::new(0);
/// The first process has ended, and then whether a signal has asked for the end of the others.
static LINGERING: AtomicBool = AtomicBool::new(false);
static ENOUGH: AtomicBool = AtomicBool::new(false);

/// While it lives, signals that would end the supervisor go to the program.
pub struct Forwarding(Vec<(Signal, SigAction)>);

impl Forwarding {
    pub fn to(pid: i32) -> Self {
        extern "C" fn forward(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
            let pid = FORWARD_TO.load(Ordering::Relaxed);
            // SAFETY: the kernel passes a valid `siginfo_t`.
            let from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
            if pid > 0 && LINGERING.load(Ordering::Relaxed) {
                ENOUGH.store(true, Ordering::Relaxed);
                kill(pid, libc::SIGKILL);
            } else if pid > 0 && !from_terminal {
                kill(pid, signal);
            }
        }
        FORWARD_TO.store(pid, Ordering::Relaxed);
        [&LINGERING, &ENOUGH].into_iter().for_each(|flag| flag.store(false, Ordering::Relaxed));
        let action = SigAction::new(SigHandler::SigAction(forward), SaFlags::SA_RESTART, SigSet::empty());
        use Signal::*;
        // SAFETY: the handler makes one async-signal-safe call.
        let install = |signal| Some((signal, unsafe { sigaction(signal, &action) }.ok()?));
        Self(
            [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM]
                .into_iter()
                .filter_map(install)
                .collect(),
        )
    }

    /// After the first process has ended, a signal kills `pid`. Returns whether one has come.
    pub fn linger_for(pid: i32) -> bool {
        LINGERING.store(true, Ordering::Relaxed);
        FORWARD_TO.store(pid, Ordering::Relaxed);
        ENOUGH.load(Ordering::Relaxed)
    }

    /// The program's first process has gone, and its id may be reused.
    pub fn stop() {
        FORWARD_TO.store(0, Ordering::Relaxed);
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        Self::stop();
        for (signal, action) in &self.0 {
            // SAFETY: this puts back the handler that was there before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}
