//! Signals that the program sends. The recorder is in its process group, and must outlive them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use libc::SIGKILL;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::Recorder;
use super::schedule::RETRY;
use super::syscall::Call;
use super::thread::Thread;
use crate::Result;
use crate::sys::process;
use crate::sys::procfs::{self, Fields};
use crate::sys::signal_state::SignalState;
use crate::sys::signals::Ignoring;

/// Job control has to stop and continue the recorder with the program.
const JOB_CONTROL: [i32; 5] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];
/// A killed process that takes longer to go is left to itself.
const DEATH_TIME: Duration = Duration::from_secs(1);

/// How a `kill` reaches the recorder.
enum Reach {
    ByItsId,
    AsGroupMember,
    AsAnyProcess,
}

/// How a `kill` whose first argument is `target` reaches the recorder, if it does.
fn reach_of(thread: &Thread, target: i32) -> Option<Reach> {
    let group = getpgrp();
    // In a pid namespace of its own, a program has no id for the recorder or for its group.
    let sees_recorder = || thread.namespace_ids().len() <= 1;
    match target {
        0 if getpgid(Some(Pid::from_raw(thread.pid))) == Ok(group) => Some(Reach::AsGroupMember),
        -1 if sees_recorder() => Some(Reach::AsAnyProcess),
        _ if target == -group.as_raw() && sees_recorder() => Some(Reach::AsGroupMember),
        _ if target == Pid::this().as_raw() && sees_recorder() => Some(Reach::ByItsId),
        _ => None,
    }
}

/// Whether `thread` has the recorder's user ids. If so, the recorder can signal the same processes as the program.
fn has_recorders_user(thread: &Thread) -> bool {
    match (Fields::read(thread.tid(), "status"), Fields::read(Pid::this().as_raw(), "status")) {
        (Ok(its), Ok(own)) => its.words("Uid").eq(own.words("Uid")),
        _ => false,
    }
}

/// The signal that the syscall `number` sends.
pub fn signal_sent(number: i64, args: [u64; 6]) -> Option<i32> {
    match number {
        libc::SYS_kill | libc::SYS_tkill | libc::SYS_pidfd_send_signal | libc::SYS_rt_sigqueueinfo => {
            Some(args[1] as i32)
        }
        libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => Some(args[2] as i32),
        _ => None,
    }
}

impl Recorder<'_> {
    /// Keeps a `kill` from ending the recorder, as far as can be. Returns the result, if the kernel is not to see the
    /// call.
    pub fn prepare_kill(&mut self, thread: &Thread, call: &mut Call) -> Result<Option<i64>> {
        let target = call.args[0] as i32;
        let signal = call.args[1] as i32;
        if signal == 0 || JOB_CONTROL.contains(&signal) {
            return Ok(None);
        }
        let Some(reach) = reach_of(thread, target) else { return Ok(None) };
        if signal != SIGKILL {
            // If the kernel knows no such signal, it says so to the program too.
            call.ignoring = Ignoring::new(signal).ok();
            return Ok(None);
        }
        match reach {
            Reach::ByItsId => Ok(Some(0)),
            Reach::AsGroupMember if has_recorders_user(thread) => {
                let group = getpgrp();
                let is_member = |pid: i32| getpgid(Some(Pid::from_raw(pid))) == Ok(group);
                for pid in procfs::processes().filter(|&pid| pid != Pid::this().as_raw() && is_member(pid)) {
                    if pid != thread.pid {
                        process::kill(pid, SIGKILL);
                    }
                }
                if !is_member(thread.pid) {
                    return Ok(Some(0));
                }
                // The call itself then kills only the caller.
                let own_id = Fields::read(thread.pid, "status").ok().and_then(|it| it.namespace_ids().pop());
                call.args[0] = own_id.unwrap_or(thread.pid) as u64;
                Ok(None)
            }
            Reach::AsGroupMember | Reach::AsAnyProcess => {
                // This will kill the recorder too, so the trace is written out first.
                self.touched.commit();
                self.log.trace.flush()?;
                Ok(None)
            }
        }
    }

    /// As a thread dies, the kernel writes to memory that others may share. So after a `SIGKILL` from within the
    /// recording, no thread runs until the victims have gone. Returns whether there were any.
    pub fn await_victims(&mut self, number: i64, args: [u64; 6]) -> bool {
        if signal_sent(number, args) != Some(SIGKILL) {
            return false;
        }
        let mut victims: BTreeSet<i32> = self.threads.values().map(|thread| thread.pid).collect();
        victims.retain(|&pid| SignalState::of(pid).is_ok_and(|state| state.is_being_killed()));
        let deadline = Instant::now() + DEATH_TIME;
        loop {
            self.collect_reports();
            let is_left = |thread: &Thread| victims.contains(&thread.pid) && !thread.is_reaped();
            if !self.threads.values().any(is_left) || Instant::now() > deadline {
                return !victims.is_empty();
            }
            std::thread::sleep(RETRY);
        }
    }
}
