//! Decides which thread runs next. One has its turn at a time, across the whole process tree.

use std::time::Duration;

use rewarp_schema::Ticks;
use rewarp_schema::host::Cause;

use super::Recorder;
use super::thread::{State, Thread};
use crate::sys::signals::Forwarding;
use crate::sys::{affinity, process};
use crate::{Error, Result};

/// The ticks of one turn, which is roughly a millisecond.
pub const TURN: u64 = 200_000;
/// The turns of a thread that nothing disturbs grow to this. A signal waits at most this long.
pub const LONG_TURN: u64 = 16 * TURN;
/// Under `--chaos`, a turn has up to 2 to the power of this many ticks.
const CHAOS_MAGNITUDES: u64 = 17;
/// A turn that ends in a spin after fewer ticks than this has only looked at a flag.
const IDLE_TICKS: u64 = 16;
/// After this many idle turns for each thread, all threads must be spinning for something else, such as a timeout. A
/// `pause` then no longer ends a turn.
const IDLE_TURNS: usize = 2;
/// How long to sleep where nothing can be waited for.
pub const RETRY: Duration = Duration::from_micros(200);

pub struct Schedule {
    /// The state of the generator, under `--chaos`.
    chaos: Option<u64>,
    /// The thread that ran last.
    last: i32,
    /// The ticks at which a signal or another thread last wanted a turn to end.
    pub disturbed: Ticks,
    /// How many turns have ended.
    pub turns: u64,
    /// How many of the last turns were idle.
    idle_turns: usize,
    /// Whether the present one has been.
    is_idle: bool,
    has_other_cores: bool,
    /// How many threads run aside, as of the start of the present turn.
    pub aside: usize,
    rest: Option<Rest>,
}

/// A wait until no thread runs aside, as before a keyframe or a syscall that reaches another process.
struct Rest {
    /// The thread that is to run then.
    next: Option<i32>,
}

impl Schedule {
    pub fn new(chaos: Option<u64>) -> Self {
        Self {
            chaos,
            last: 0,
            disturbed: Ticks(0),
            turns: 0,
            idle_turns: 0,
            is_idle: false,
            has_other_cores: std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1),
            aside: 0,
            rest: None,
        }
    }

    pub fn allows_aside(&self) -> bool {
        self.has_other_cores && self.chaos.is_none() && self.rest.is_none()
    }

    /// Lets only the threads that run aside go on, until they have all come back. Then it is the turn of `next`.
    pub fn await_rest(&mut self, next: Option<i32>) {
        let rest = self.rest.get_or_insert(Rest { next });
        rest.next = rest.next.or(next);
    }

    /// Whether a thread that spins gives way to the `others`.
    pub fn stops_spinning(&self, others: usize) -> bool {
        others > 0 && self.idle_turns < IDLE_TURNS * (others + 1)
    }

    /// Notes that the present turn ends in a spin, after this many ticks.
    pub fn note_spinning(&mut self, ticks: u64) {
        self.is_idle = ticks < IDLE_TICKS;
    }

    fn end_turn(&mut self, tid: i32) {
        self.idle_turns = if std::mem::take(&mut self.is_idle) { self.idle_turns + 1 } else { 0 };
        self.turns += 1;
        self.last = tid;
    }

    /// SplitMix64. `None` without `--chaos`.
    fn random(&mut self) -> Option<u64> {
        let state = self.chaos.as_mut()?;
        *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Some(mixed ^ mixed >> 31)
    }

    /// The budget of the next turn. It grows with the ticks since the last disturbance, or is random under `--chaos`.
    fn turn_length(&mut self, is_alone: bool, now: Ticks) -> u64 {
        match self.random() {
            // Each order of magnitude is equally likely.
            Some(random) if !is_alone => {
                let limit = 2 << (random % CHAOS_MAGNITUDES);
                1 + (random >> 8) % limit
            }
            _ => ((now.0 - self.disturbed.0) / 4).clamp(TURN, LONG_TURN),
        }
    }

    /// Picks the thread that has waited longest, or under `--chaos` a random one.
    fn pick(&mut self, candidates: &[&Thread]) -> Option<i32> {
        let picked = match self.random() {
            Some(random) => candidates.get((random as usize).checked_rem(candidates.len())?),
            None => candidates.iter().min_by_key(|thread| thread.last_turn),
        };
        picked.map(|thread| thread.tid())
    }
}

impl Recorder<'_> {
    pub fn run(&mut self) -> Result<()> {
        while !self.threads.is_empty() {
            let Some(mut thread) = self.next_thread().and_then(|tid| self.threads.remove(&tid)) else {
                continue;
            };
            let result = self.switch_to(&mut thread).or_else(|error| self.turn_failed(&mut thread, error));
            self.schedule.end_turn(thread.tid());
            thread.last_turn = self.schedule.turns;
            if !matches!(thread.state, State::Gone) {
                self.threads.insert(thread.tid(), thread);
            }
            result?;
        }
        self.poll_files_if_due()
    }

    fn switch_to(&mut self, thread: &mut Thread) -> Result<()> {
        if let Some(last) = self.threads.get_mut(&self.schedule.last) {
            self.log.pause_if_moved(last)?;
        }
        self.open_segment_if_due(thread)?;
        self.poll_files_if_due()?;
        self.look_for_outsiders_if_due(thread)?;
        let budget = self.schedule.turn_length(self.threads.is_empty(), self.log.ticks);
        self.turn(thread, budget)
    }

    /// Passes on a turn's error, unless it came only from the thread's being killed.
    fn turn_failed(&mut self, thread: &mut Thread, error: Error) -> Result<()> {
        self.log.effects.clear();
        if matches!(error, Error::System { .. } | Error::BadAddress(_)) && thread.tracee.is_dying() {
            thread.state = State::Dying;
            thread.report = thread.tracee.final_status().or(thread.report);
            return Ok(());
        }
        if thread.moved {
            // The trace then replays right up to the trouble. That is the error to report.
            let _ = self.log.finish(thread, Cause::Pause);
        }
        Err(error)
    }

    /// The thread whose turn comes next. If none can run, this waits for the kernel to report on one, and gives `None`.
    fn next_thread(&mut self) -> Option<i32> {
        if self.outcome.is_some() && Forwarding::linger_for(self.threads.values().next()?.pid) {
            self.touched.scan_all();
            for thread in self.threads.values() {
                process::kill(thread.pid, libc::SIGKILL);
            }
        }
        self.collect_reports();
        let is_aside = |thread: &&Thread| matches!(thread.state, State::Aside(_));
        let aside: Vec<_> = self.threads.values().filter(is_aside).map(|thread| thread.pid).collect();
        self.schedule.aside = aside.len();
        self.files.set_running_aside(!aside.is_empty());
        if let Some(killed) = self.threads.values().find(|thread| thread.is_reaped()) {
            return Some(killed.tid());
        }
        if aside.is_empty()
            && let Some(Rest { next: Some(next) }) = self.schedule.rest.take()
        {
            return Some(next);
        }
        let is_resting = self.schedule.rest.is_some();
        let is_free = |thread: &&Thread| is_aside(thread) || !is_resting && !aside.contains(&thread.pid);
        let candidates: Vec<&Thread> =
            self.threads.values().filter(is_free).filter(|it| it.can_run()).collect();
        if candidates.is_empty() {
            self.await_report();
            return None;
        }
        if !candidates.iter().any(|thread| thread.has_work()) {
            std::thread::sleep(RETRY);
        }
        if candidates.len() + aside.len() > 1 {
            self.schedule.disturbed = self.log.ticks;
        }
        self.schedule.pick(&candidates)
    }

    fn await_report(&mut self) {
        // A thread that runs aside may have this core, and the one that stops leaves its own free.
        let reported = if self.schedule.aside > 0 {
            affinity::on_all_cores(process::wait_for_any)
        } else {
            process::wait_for_any()
        };
        if reported.is_some_and(|tid| !self.threads.contains_key(&tid)) {
            std::thread::sleep(RETRY);
        }
    }

    /// Notes what the kernel has to say of the threads whose turn it is not.
    pub fn collect_reports(&mut self) {
        self.reap_finished();
        while let Some(tid) = process::peek() {
            let Some(thread) = self.threads.get_mut(&tid) else {
                // Someone else's child hides whatever comes after it.
                return self.threads.values_mut().for_each(Thread::poll);
            };
            thread.poll();
        }
    }
}
