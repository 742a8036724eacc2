//! Replay's main loop: runs forward until a goal is met.
//!
//! It alternates between bringing the current thread to the next event, and applying that. The thread runs at full
//! speed on a budget of ticks, and is single-stepped only for the last part of the way to an exact moment.

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{HostAddr, HostEvent, Ticks};

use super::effects::describe;
use super::execute::Halt;
use super::queue::Queue;
use super::world::SpaceId;
use super::{Goal, Machine, Moment, Output, Stop, Watch};
use crate::Result;
use crate::layout::{SYSCALL, overlap};
use crate::space::Pace;
use crate::sys::affinity::Pin;
use crate::translate::{Exit, Mode, Reason, Watching, access, is_repeated, watch};

/// The most ticks between two looks at the interrupt flag.
const SLICE: u64 = 2_000_000;
/// Code keeps its watch checks for this many ticks after the last watch, since a new one often follows.
const LINGER: u64 = 4_000_000;

/// The state of one call of [`Machine::run`].
pub(super) struct Run<'a> {
    pub goal: &'a Goal<'a>,
    start: Moment,
    /// The exit by which the current thread has just stopped.
    exit: Option<Exit>,
    /// The space whose cache has the goal's breakpoints.
    armed: Option<SpaceId>,
    queue: Queue,
}

impl Machine {
    /// `output` gets what the program writes to the recording's standard output (1) and error (2).
    pub fn run(&mut self, goal: &Goal, output: Output) -> Result<Stop> {
        let _pin = Pin::here();
        self.end_detour()?;
        let mut run = Run { goal, start: self.now(), exit: None, armed: None, queue: Queue::default() };
        self.publish_watches(goal);
        loop {
            let now = self.now();
            if self.is_met(&run, now) {
                return Ok(Stop::Reached);
            }
            let Some(event) = self.world.progress.next.clone() else { return Ok(Stop::End) };
            if goal.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Ok(Stop::Interrupted);
            }
            let hit = if now.ticks != event.ticks || now.pc != event.pc {
                self.approach(&mut run, &event)?
            } else if let Some(iterations) = self.iterations_before(&event)? {
                self.repeat(&run, iterations)?
            } else if let Some(stop) = self.stop_before(goal, &event) {
                return Ok(stop);
            } else {
                self.pass(&mut run, &event, output)?
            };
            if let Some(stop) = hit {
                return Ok(stop);
            }
        }
    }

    /// Why `event`, at which the current thread stands, is not to be applied yet.
    fn stop_before(&mut self, goal: &Goal, event: &HostEvent) -> Option<Stop> {
        if goal.before_event == Some(self.world.progress.event) {
            return Some(Stop::Reached);
        }
        if let Cause::Signal { number, .. } = event.cause
            && self.runs_debugged()
            && !self.world.progress.announced
        {
            self.world.progress.announced = true;
            return Some(Stop::Signal(number));
        }
        let ends_debugged =
            |effect: &Effect| matches!(effect, Effect::EndProcess { pid, .. } if *pid == self.pid);
        if event.effects.iter().any(ends_debugged) { Some(Stop::End) } else { None }
    }

    /// Applies `event`. Returns the hit of a watch or a probe.
    fn pass(&mut self, run: &mut Run, event: &HostEvent, output: Output) -> Result<Option<Stop>> {
        let before = self.now();
        let written = self.apply(event, output)?;
        run.exit = None;
        // The first half of a `clone` is no step yet.
        if event.cause == Cause::Pause && self.world.progress.current == event.tid && run.start == before {
            run.start = self.now();
        }
        let is_hit = |watch: &Watch| watch.writes && written.iter().any(|range| touches(watch, range));
        Ok(run.goal.watches.iter().position(is_hit).map(|watch| Stop::Watch { watch }))
    }

    pub(super) fn runs_debugged(&self) -> bool {
        self.world.thread(self.world.progress.current).is_ok_and(|thread| thread.pid == self.pid)
    }

    fn is_met(&self, run: &Run, now: Moment) -> bool {
        let goal = run.goal;
        let current = self.world.progress.current;
        let at_breakpoint = || {
            goal.breakpoints.is_some_and(|all| all.contains(&now.pc))
                && now.repeats == 0
                && self.world.thread(current).is_ok_and(|it| it.arrived)
        };
        goal.until.is_some_and(|until| now >= until)
            || goal.until_ticks.is_some_and(|ticks| now.ticks >= ticks)
            || goal.before_event.is_some_and(|event| now.event > event)
            || goal.thread == Some(current)
            || now != run.start && self.runs_debugged() && (goal.single_step || at_breakpoint())
    }

    /// Moves the current thread some way towards `event`. Returns the hit of a watch or a probe.
    fn approach(&mut self, run: &mut Run, event: &Rc<HostEvent>) -> Result<Option<Stop>> {
        let goal = run.goal;
        let now = self.now();
        let debugged = self.runs_debugged();
        let exit = run.exit.take();
        let blocked = exit.is_some_and(|exit| {
            !matches!(
                exit.reason,
                Reason::Branch
                    | Reason::Stale
                    | Reason::Budget
                    | Reason::Breakpoint
                    | Reason::Step
                    | Reason::Spinning
            )
        });
        if blocked || (now.ticks, now.pc) > (event.ticks, event.pc) {
            let tid = event.tid;
            let what = describe(event.cause);
            return Err(self.world.diverged(format!(
                "thread {tid} is at {} after {} ticks, but {what} was at {} after {}",
                now.pc, now.ticks, event.pc, event.ticks
            )));
        }
        let in_the_way = exit.is_some_and(|exit| matches!(exit.reason, Reason::Breakpoint | Reason::Step));
        if in_the_way || goal.single_step && debugged {
            return self.step(run);
        }
        let target = self.fill_queue(&mut run.queue, goal, event)?;
        let budget = self.budget_towards(goal, &target)?;
        if budget == 0 {
            return self.step(run);
        }
        let cache_changed = debugged && self.arm(run)?;
        let from = exit.filter(|exit| exit.reason == Reason::Branch && !cache_changed);
        self.open_queue(&run.queue, budget);
        let exit = self.advance(Pace::Run { budget, from });
        self.close_queue(&run.queue)?;
        let exit = exit?;
        run.exit = Some(exit);
        // A breakpoint stays in the cache until it is hit while no goal has it.
        let pc = self.now().pc;
        if debugged
            && exit.reason == Reason::Breakpoint
            && !goal.breakpoints.is_some_and(|all| all.contains(&pc))
        {
            self.world.process(event.tid)?.space.cache.borrow_mut().set_breakpoint(pc.0, false);
        }
        Ok(None)
    }

    /// How many ticks the current thread can run without passing `event` or the goal. If that is 0, it has to
    /// single-step.
    fn budget_towards(&self, goal: &Goal, event: &HostEvent) -> Result<u64> {
        let now = self.now();
        // Between ticks, a thread stops by itself only where the supervisor is needed.
        let stops_itself = match event.cause {
            Cause::Syscall(_) | Cause::Instruction | Cause::Trap(_) => true,
            _ => self.world.process(event.tid)?.space.memory.get::<[u8; 2]>(event.pc.0) == SYSCALL,
        };
        let mut limit = Ticks(event.ticks.0.saturating_add(stops_itself.into()));
        if let Some(until) = goal.until.filter(|until| until.event == now.event) {
            limit = limit.min(until.ticks);
        }
        if let Some(ticks) = goal.until_ticks {
            limit = limit.min(ticks);
        }
        Ok(limit.0.saturating_sub(now.ticks.0).min(SLICE))
    }

    fn step(&mut self, run: &mut Run) -> Result<Option<Stop>> {
        let (exit, hit) = self.watched_step(run.goal)?;
        run.exit = Some(exit);
        Ok(hit)
    }

    /// Runs one instruction, and works out exactly whether it hit a watch or a probe.
    fn watched_step(&mut self, goal: &Goal) -> Result<(Exit, Option<Stop>)> {
        let probes = goal.probes.filter(|probes| probes.code.contains(&self.now().pc));
        if goal.watches.is_empty() && probes.is_none() || !self.runs_debugged() {
            return Ok((self.advance(Pace::Step)?, None));
        }
        let tid = self.world.progress.current;
        let before = self.world.thread(tid)?.registers;
        let instruction = self.world.instruction(tid)?;
        let vectors = if access::mask_of(&instruction).is_some() {
            self.world.vectors(tid)?
        } else {
            Default::default()
        };
        let exit = self.advance(Pace::Step)?;
        let after = self.world.thread(tid)?.registers;
        let accesses = access::accesses(&instruction, &before, &after, &vectors);
        let hit = goal.watches.iter().position(|watch| {
            accesses.iter().any(|access| {
                (watch.reads && access.reads || watch.writes && access.writes)
                    && touches(watch, &access.range)
            })
        });
        if let Some(watch) = hit {
            return Ok((exit, Some(Stop::Watch { watch })));
        }
        let narrow =
            accesses.iter().filter(|it| it.reads && it.range.end - it.range.start <= watch::PROBED_BYTES);
        let is_probed =
            |at: &HostAddr| probes.is_some_and(|it| it.ranges.iter().any(|range| range.contains(at)));
        Ok((exit, narrow.map(|access| HostAddr(access.range.start)).find(is_probed).map(Stop::Probe)))
    }

    /// How often the `rep` instruction at which a fault came has yet to repeat.
    fn iterations_before(&mut self, event: &HostEvent) -> Result<Option<u64>> {
        let Cause::Signal { rcx, .. } = event.cause else { return Ok(None) };
        let left = self.world.thread(event.tid)?.registers.rcx.saturating_sub(rcx);
        if left > 0 && is_repeated(&self.world.instruction(event.tid)?) { Ok(Some(left)) } else { Ok(None) }
    }

    /// Runs only `iterations` of the `rep` instruction at which the current thread stands.
    fn repeat(&mut self, run: &Run, iterations: u64) -> Result<Option<Stop>> {
        let tid = self.world.progress.current;
        let before = self.world.thread(tid)?.registers;
        self.world.thread_mut(tid)?.registers.rcx = iterations;
        let (_, hit) = self.watched_step(run.goal)?;
        let registers = &mut self.world.thread_mut(tid)?.registers;
        registers.rip = before.rip;
        registers.rcx = before.rcx - iterations;
        self.world.progress.repeats += iterations;
        Ok(hit)
    }

    /// Runs the current thread to its next exit. A recorded fault is an event, so none is expected.
    fn advance(&mut self, pace: Pace) -> Result<Exit> {
        let tid = self.world.progress.current;
        let before = self.now();
        let (halt, ticks) = self.execute(tid, pace)?;
        self.world.progress.ticks.0 = before.ticks.0.saturating_add(ticks);
        let now = self.now();
        self.world.thread_mut(tid)?.arrived |= now != before;
        match halt {
            Halt::Exit(exit) => Ok(exit),
            Halt::Fault(signal) => {
                Err(self.world.diverged(format!("thread {tid} got signal {signal} at {}", now.pc)))
            }
        }
    }

    /// Writes the ranges of the goal's watches and probes into the context, where the compiled checks read them.
    fn publish_watches(&mut self, goal: &Goal) {
        let probed = goal.probes.into_iter().flat_map(|probes| &probes.ranges);
        let all = goal.watches.iter().map(|watch| &watch.range).chain(probed);
        let ranges: Vec<_> = all.map(|range| range.start.0..range.end.0).collect();
        // A single step is looked at without the checks.
        if !goal.single_step && ranges != self.watched {
            watch::publish(&self.context, &ranges);
            self.watched = ranges;
        }
    }

    /// Compiles the goal's breakpoints and watches into the current thread's cache. Says if that changed it.
    fn arm(&mut self, run: &mut Run) -> Result<bool> {
        let ticks = self.world.progress.ticks;
        let (thread, process) = self.world.parts(self.world.progress.current)?;
        let mut cache = process.space.cache.borrow_mut();
        let epoch = cache.epoch;
        let checks = |watch: &Watch| if watch.reads { Watching::Everything } else { Watching::Writes };
        let needed = run.goal.watches.iter().map(checks).max().unwrap_or_default();
        let mode = cache.mode();
        if needed >= mode.watching || ticks.0.abs_diff(self.last_watched.0) > LINGER {
            cache.set_mode(Mode { watching: needed, ..mode });
            self.last_watched = ticks;
        }
        if let Some(probes) = run.goal.probes {
            cache.set_probed(probes.code.start.0..probes.code.end.0);
        }
        if run.armed.replace(thread.space) != Some(thread.space) {
            for pc in run.goal.breakpoints.into_iter().flatten() {
                cache.set_breakpoint(pc.0, true);
            }
        }
        Ok(cache.epoch != epoch)
    }
}

pub(super) fn touches(watch: &Watch, range: &Range<u64>) -> bool {
    overlap(&(watch.range.start.0..watch.range.end.0), range)
}
