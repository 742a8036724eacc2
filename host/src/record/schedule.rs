//! Decides which thread runs next. One runs at a time, across the whole process tree.

use std::time::Duration;

use rewarp_schema::Ticks;
use rewarp_schema::host::Cause;

use super::Recorder;
use super::thread::{State, Thread};
use crate::sys::process::{self, Forwarding};
use crate::sys::tracee::Status;
use crate::{Error, Result};

/// The ticks of one turn, which is roughly a millisecond.
const TURN: u64 = 200_000;
/// The turns of a thread that nothing disturbs grow to this. A signal waits at most this long.
const LONG_TURN: u64 = 16 * TURN;
const RETRY: Duration = Duration::from_micros(200);

pub struct Schedule {
    /// The state of the generator, under `--chaos`.
    chaos: Option<u64>,
    last: i32,
    /// The ticks at which a signal or another thread last wanted a turn to end.
    pub disturbed: Ticks,
    /// How many turns have ended.
    pub turns: u64,
}

impl Schedule {
    pub fn new(chaos: Option<u64>) -> Self {
        Self { chaos, last: 0, disturbed: Ticks(0), turns: 0 }
    }

    /// SplitMix64.
    fn random(&mut self) -> Option<u64> {
        let state = self.chaos.as_mut()?;
        *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Some(mixed ^ mixed >> 31)
    }

    /// Under `--chaos`, each order of magnitude is equally likely.
    fn turn(&mut self, alone: bool, now: Ticks) -> u64 {
        let plain = ((now.0 - self.disturbed.0) / 4).clamp(TURN, LONG_TURN);
        self.random().filter(|_| !alone).map_or(plain, |random| 1 + (random >> 8) % (2 << (random % 17)))
    }

    /// Without `--chaos`, the thread that has waited longest.
    fn pick(&mut self, candidates: &[i32], last_turn: impl Fn(i32) -> u64) -> Option<i32> {
        match self.random() {
            Some(random) => candidates.get((random as usize).checked_rem(candidates.len())?),
            None => candidates.iter().min_by_key(|&&tid| last_turn(tid)),
        }
        .copied()
    }
}

impl Recorder<'_> {
    pub(super) fn run(&mut self) -> Result<()> {
        while !self.threads.is_empty() {
            let Some(mut thread) = self.next_thread().and_then(|tid| self.threads.remove(&tid)) else {
                continue;
            };
            let last = std::mem::replace(&mut self.schedule.last, thread.tid());
            let mut result = Ok(());
            if let Some(last) = self.threads.get_mut(&last).filter(|last| last.moved) {
                result = self.log.finish(last, Cause::Pause);
            }
            let budget = self.schedule.turn(self.threads.is_empty(), self.log.ticks);
            result = result
                .and_then(|()| self.check_outsiders_if_due(&thread))
                .and_then(|()| self.turn(&mut thread, budget));
            if result.is_err() {
                self.log.effects.clear();
                if matches!(result, Err(Error::System { .. } | Error::BadAddress(_)))
                    && thread.tracee.is_dying()
                {
                    (thread.state, result) = (State::Dying, Ok(()));
                } else if thread.moved {
                    // The trace then replays right up to the trouble. That is the error to report.
                    let _ = self.log.finish(&mut thread, Cause::Pause);
                }
            }
            self.schedule.turns += 1;
            (self.schedule.last, thread.last_turn) = (thread.tid(), self.schedule.turns);
            if !matches!(thread.state, State::Gone) {
                self.threads.insert(thread.tid(), thread);
            }
            result?;
        }
        Ok(())
    }

    fn next_thread(&mut self) -> Option<i32> {
        if self.outcome.is_some() && Forwarding::linger_for(self.threads.values().next()?.pid) {
            self.threads.values().for_each(|thread| process::kill(thread.pid, libc::SIGKILL));
        }
        self.collect_reports(false);
        let matching = |test: fn(&Thread) -> bool| -> Vec<i32> {
            self.threads.values().filter(|it| test(it)).map(Thread::tid).collect()
        };
        if let Some(&killed) = matching(|thread| matches!(thread.report, Some(Status::Gone(_)))).first() {
            return Some(killed);
        }
        let busy = matching(|thread| thread.report.is_some() || matches!(thread.state, State::Ready));
        let mut candidates = matching(|thread| matches!(thread.state, State::AtTrap));
        match (busy.is_empty(), candidates.is_empty()) {
            (true, true) => self.collect_reports(true),
            (true, false) => std::thread::sleep(RETRY),
            (false, _) => {}
        }
        candidates.extend(busy);
        candidates.sort_unstable();
        if candidates.len() > 1 {
            self.schedule.disturbed = self.log.ticks;
        }
        self.schedule.pick(&candidates, |tid| self.threads[&tid].last_turn)
    }

    /// Notes what the kernel has to say of the threads whose turn it is not.
    pub(super) fn collect_reports(&mut self, mut wait: bool) {
        let poll =
            |thread: &mut Thread| thread.report = thread.tracee.poll().ok().flatten().or(thread.report);
        while let Some(tid) = process::peek(wait) {
            let Some(thread) = self.threads.get_mut(&tid) else {
                // Someone else's child hides whatever comes after it.
                self.threads.values_mut().for_each(poll);
                return std::thread::sleep(if wait { RETRY } else { Duration::ZERO });
            };
            poll(thread);
            wait = false;
        }
    }
}
