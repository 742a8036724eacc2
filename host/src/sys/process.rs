//! Kills the program's processes, and waits for the kernel's reports on them.

use std::cell::Cell;

use super::affinity;
use super::tracee::{Status, Tracee};

pub fn kill(pid: i32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid, signal) };
}

/// The address of the head of a thread's list of robust locks, if it has one.
pub fn robust_list(tid: i32) -> Option<u64> {
    let mut head = 0u64;
    let mut len = 0usize;
    // SAFETY: the call writes one pointer and one size, to these two variables.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut len) };
    if result == 0 && head != 0 { Some(head) } else { None }
}

/// Waits until a thread that was killed has gone.
pub fn reap(tid: i32) {
    let mut tracee = Tracee::new(tid);
    while tracee.wait().is_ok_and(|status| !matches!(status, Status::Gone(_))) {}
}

pub fn kill_and_reap(pid: i32) {
    kill(pid, libc::SIGKILL);
    reap(pid);
}

/// A process that has been killed, and is waited for when this is dropped.
struct Dying(i32);

impl Drop for Dying {
    fn drop(&mut self) {
        reap(self.0);
    }
}

/// Kills a process, and lets it die on another core, since the kernel takes long to free much memory. It is reaped at
/// the next call, or when this thread ends.
pub fn kill_in_background(pid: i32) {
    thread_local!(static DYING: Cell<Option<Dying>> = const { Cell::new(None) });
    affinity::send_away(pid);
    kill(pid, libc::SIGKILL);
    let dying = Dying(pid);
    let _ = DYING.try_with(|earlier| earlier.set(Some(dying)));
}

/// The id of a child or tracee of this thread that has something to report. The report stays unread.
pub fn peek() -> Option<i32> {
    peek_with(libc::WNOHANG)
}

/// Like [`peek`], but waits for a report. `None` if there is no child, or a signal comes first.
pub fn wait_for_any() -> Option<i32> {
    peek_with(0)
}

fn peek_with(flags: i32) -> Option<i32> {
    let flags = flags | libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: zeros are a valid `siginfo_t`, and `waitid` sets its `si_pid`.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, flags);
        info.si_pid()
    };
    if pid > 0 { Some(pid) } else { None }
}
