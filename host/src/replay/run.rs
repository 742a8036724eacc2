//! Runs forward until a goal is met.

use std::ops::Range;
use std::sync::atomic::Ordering;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{HostEvent, Ticks};

use super::effects::describe;
use super::execute::Halt;
use super::world::SpaceId;
use super::{Goal, Machine, Moment, Output, Stop};
use crate::Result;
use crate::space::Pace;
use crate::sys::affinity::Pin;
use crate::translate::layout::overlap;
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
}

impl Machine {
    /// `output` gets what the program writes to the recording's standard output (1) and error (2).
    pub fn run(&mut self, goal: &Goal, output: Output) -> Result<Stop> {
        let _pin = Pin::here();
        self.end_detour()?;
        let mut run = Run { goal, start: self.now(), exit: None, armed: None };
        self.publish_watches(goal);
        loop {
            let (now, debugged) = (self.now(), self.runs_debugged());
            if self.is_met(&run, now) {
                return Ok(Stop::Reached);
            }
            let Some(event) = self.world.progress.next.clone() else { return Ok(Stop::End) };
            if goal.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Ok(Stop::Interrupted);
            }
            let hit = if (now.ticks, now.pc) != (event.ticks, event.pc) {
                self.approach(&mut run, &event)?
            } else if let Some(iterations) = self.iterations_before(&event)? {
                self.repeat(&run, iterations)?
            } else if goal.before_event == Some(now.event) {
                return Ok(Stop::Reached);
            } else if let Cause::Signal { number, .. } = event.cause
                && debugged
                && !std::mem::replace(&mut self.world.progress.announced, true)
            {
                return Ok(Stop::Signal(number));
            } else if event
                .effects
                .iter()
                .any(|it| matches!(it, Effect::EndProcess { pid, .. } if *pid == self.pid))
            {
                return Ok(Stop::End);
            } else {
                let thread = self.world.progress.current;
                let written = self.apply(&event, output)?;
                run.exit = None;
                // The first half of a `clone` is no step yet.
                if event.cause == Cause::Pause && self.world.progress.current == thread && run.start == now {
                    run.start = self.now();
                }
                goal.watches
                    .iter()
                    .position(|watch| watch.writes && written.iter().any(|range| touches(watch, range)))
            };
            if let Some(watch) = hit {
                return Ok(Stop::Watch { watch });
            }
        }
    }

    pub(super) fn runs_debugged(&self) -> bool {
        self.world.thread(self.world.progress.current).is_ok_and(|thread| thread.pid == self.pid)
    }

    fn is_met(&self, run: &Run, now: Moment) -> bool {
        let (goal, current) = (run.goal, self.world.progress.current);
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

    /// Moves the current thread some way towards `event`. Returns the watch that it has hit.
    fn approach(&mut self, run: &mut Run, event: &HostEvent) -> Result<Option<usize>> {
        let (goal, now, debugged) = (run.goal, self.now(), self.runs_debugged());
        let exit = run.exit.take();
        let blocked = exit.is_some_and(|exit| {
            !matches!(
                exit.reason,
                Reason::Branch | Reason::Stale | Reason::Budget | Reason::Breakpoint | Reason::Step
            )
        });
        if blocked || (now.ticks, now.pc) > (event.ticks, event.pc) {
            let (tid, what) = (event.tid, describe(event.cause));
            return Err(self.world.diverged(format!(
                "thread {tid} is at {} after {} ticks, but {what} was at {} after {}",
                now.pc, now.ticks, event.pc, event.ticks
            )));
        }
        // Between ticks, a thread stops by itself only where the supervisor is needed.
        let stops_itself = match event.cause {
            Cause::Syscall(_) | Cause::Instruction | Cause::Trap(_) => true,
            _ => {
                self.world.parts(event.tid)?.1.space.memory.word(event.pc.0) as u16
                    == u16::from_le_bytes([0x0f, 0x05])
            }
        };
        let limits = [
            Some(Ticks(event.ticks.0.saturating_add(stops_itself.into()))),
            goal.until.filter(|until| until.event == now.event).map(|until| until.ticks),
            goal.until_ticks,
        ];
        let budget = limits
            .into_iter()
            .flatten()
            .fold(SLICE, |budget, limit| budget.min(limit.0.saturating_sub(now.ticks.0)));
        let in_the_way = exit.is_some_and(|exit| matches!(exit.reason, Reason::Breakpoint | Reason::Step));
        if budget == 0 || in_the_way || goal.single_step && debugged {
            return self.step(run);
        }
        let changed = debugged && self.arm(run)?;
        run.exit = Some(self.advance(Pace::Run {
            budget,
            from: exit.filter(|exit| exit.reason == Reason::Branch && !changed),
        })?);
        let pc = self.now().pc;
        if debugged
            && run.exit.is_some_and(|exit| exit.reason == Reason::Breakpoint)
            && !goal.breakpoints.is_some_and(|all| all.contains(&pc))
        {
            self.world.parts(event.tid)?.1.space.cache.borrow_mut().set_breakpoint(pc.0, false);
        }
        Ok(None)
    }

    fn step(&mut self, run: &mut Run) -> Result<Option<usize>> {
        let (exit, hit) = self.watched_step(run.goal)?;
        run.exit = Some(exit);
        Ok(hit)
    }

    fn watched_step(&mut self, goal: &Goal) -> Result<(Exit, Option<usize>)> {
        if goal.watches.is_empty() || !self.runs_debugged() {
            return Ok((self.advance(Pace::Step)?, None));
        }
        let tid = self.world.progress.current;
        let (thread, stub) = self.world.parts(tid)?;
        let (before, instruction) = (thread.registers, stub.space.source().instruction(thread.registers.rip));
        let vectors = access::mask_of(&instruction).map(|_| self.world.vectors(tid)).transpose()?;
        let exit = self.advance(Pace::Step)?;
        let after = self.world.thread(tid)?.registers;
        let accesses = access::accesses(&instruction, &before, &after, &vectors.unwrap_or_default());
        let hit = goal.watches.iter().position(|watch| {
            accesses.iter().any(|access| {
                (watch.reads && access.reads || watch.writes && access.writes)
                    && touches(watch, &access.range)
            })
        });
        Ok((exit, hit))
    }

    /// How often the `rep` instruction at which a fault came has yet to repeat.
    fn iterations_before(&mut self, event: &HostEvent) -> Result<Option<u64>> {
        let Cause::Signal { rcx, .. } = event.cause else { return Ok(None) };
        let (thread, stub) = self.world.parts(event.tid)?;
        let left = thread.registers.rcx.saturating_sub(rcx);
        Ok((left > 0 && is_repeated(&stub.space.source().instruction(event.pc.0))).then_some(left))
    }

    fn repeat(&mut self, run: &Run, iterations: u64) -> Result<Option<usize>> {
        let tid = self.world.progress.current;
        let registers = &mut self.world.parts(tid)?.0.registers;
        let before = std::mem::replace(registers, user_regs_struct { rcx: iterations, ..*registers });
        let (_, hit) = self.watched_step(run.goal)?;
        let registers = &mut self.world.parts(tid)?.0.registers;
        (registers.rip, registers.rcx) = (before.rip, before.rcx - iterations);
        self.world.progress.repeats += iterations;
        Ok(hit)
    }

    /// Runs the current thread to its next exit. A recorded fault is an event, so none is expected.
    fn advance(&mut self, pace: Pace) -> Result<Exit> {
        let (tid, before) = (self.world.progress.current, self.now());
        let (halt, ticks) = self.execute(tid, pace)?;
        self.world.progress.ticks.0 = before.ticks.0.saturating_add(ticks);
        let now = self.now();
        self.world.parts(tid)?.0.arrived |= now != before;
        match halt {
            Halt::Exit(exit) => Ok(exit),
            Halt::Fault(signal) => {
                Err(self.world.diverged(format!("thread {tid} got signal {signal} at {}", now.pc)))
            }
        }
    }

    fn publish_watches(&mut self, goal: &Goal) {
        let ranges: Vec<_> =
            goal.watches.iter().map(|watch| watch.range.start.0..watch.range.end.0).collect();
        if ranges != self.watched {
            watch::publish(&self.context, &ranges);
            self.watched = ranges;
        }
    }

    /// Compiles the goal's breakpoints and watches into the current thread's cache. Says if that changed it.
    fn arm(&mut self, run: &mut Run) -> Result<bool> {
        let ticks = self.world.progress.ticks;
        let (thread, stub) = self.world.parts(self.world.progress.current)?;
        let mut cache = stub.space.cache.borrow_mut();
        let epoch = cache.epoch;
        let needed = run
            .goal
            .watches
            .iter()
            .map(|watch| if watch.reads { Watching::Everything } else { Watching::Writes });
        let (needed, mode) = (needed.max().unwrap_or_default(), cache.mode());
        if needed >= mode.watching || ticks.0.abs_diff(self.last_watched.0) > LINGER {
            cache.set_mode(Mode { watching: needed, ..mode });
            self.last_watched = ticks;
        }
        if run.armed.replace(thread.space) != Some(thread.space) {
            run.goal.breakpoints.into_iter().flatten().for_each(|pc| cache.set_breakpoint(pc.0, true));
        }
        Ok(cache.epoch != epoch)
    }
}

fn touches(watch: &super::Watch, range: &Range<u64>) -> bool {
    overlap(&(watch.range.start.0..watch.range.end.0), range)
}
