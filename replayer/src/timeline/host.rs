//! The host's part of the timeline: a replay that can be put at any earlier moment.
//!
//! Replay only runs forward, so [`HostTrack`] leaves checkpoints as it goes. It reaches an earlier moment from the
//! last checkpoint or keyframe before it. `engine/launch.rs` does the same for a launch.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Checkpoint, Goal, Machine, Moment, Stop};
use rewarp_schema::{EventIndex, Ticks};

use crate::engine::{Budget, Checkpoints, Output};
use crate::python::CodeIndex;
use crate::{Error, Result};

/// A run pauses this often, to consider a checkpoint.
const SLICE_TICKS: u64 = 4_000_000;
const SLICE_EVENTS: u64 = 1_000;
/// While an interpreter may be about to be loaded, a run pauses this often. Python takes more events to start.
pub const DISCOVERY_EVENTS: u64 = 16;
/// A seek saves no more checkpoints once it is this near its goal.
const NEAR_TICKS: u64 = 200;
/// A long run spends about one part in this many on making checkpoints.
const CHECKPOINT_SHARE: u32 = 20;

/// Where a backward search ends. The floor itself is not searched.
#[derive(Clone, Copy)]
pub enum Floor {
    Moment(Moment),
    /// The last moment before this event.
    Call(EventIndex),
}

impl Floor {
    pub fn is_before(self, moment: Moment) -> bool {
        match self {
            Floor::Moment(floor) => floor < moment,
            Floor::Call(event) => event < moment.event,
        }
    }
}

pub fn at_breakpoint(now: Moment, goal: &Goal) -> bool {
    now.repeats == 0 && goal.breakpoints.is_some_and(|breakpoints| breakpoints.contains(&now.pc))
}

pub struct HostTrack {
    /// `None` for a trace of one launch, which has no host.
    machine: Option<Machine>,
    checkpoints: Checkpoints<Moment, Option<Checkpoint>>,
    budget: Budget,
    start: Moment,
    interrupt: Arc<AtomicBool>,
    /// How long the last checkpoint took to make.
    save_time: Duration,
    /// How long the machine has run since it was last saved or restored.
    unsaved_time: Duration,
    /// Whether a seek may start from one of the trace's keyframes.
    pub uses_keyframes: bool,
    pub python: CodeIndex,
    /// The device's records, from which Python's expressions read their tensors.
    pub log: Rc<DeviceLog>,
}

fn no_host() -> Error {
    Error::refused("this trace holds one launch, and nothing of the host")
}

/// An estimate, in ticks, of the cost of replaying from the start to `moment`.
fn work(moment: Moment) -> u64 {
    moment.ticks.0.saturating_add(moment.event.0.saturating_mul(SLICE_TICKS / SLICE_EVENTS))
}

impl HostTrack {
    pub fn new(
        mut machine: Option<Machine>,
        mut python: CodeIndex,
        log: Rc<DeviceLog>,
        budget: Budget,
        interrupt: Arc<AtomicBool>,
    ) -> Result<Self> {
        let start = machine.as_ref().map(Machine::now).unwrap_or_default();
        let checkpoints =
            Checkpoints::new(start, machine.as_mut().map(Machine::checkpoint).transpose()?, budget.count);
        if let Some(machine) = &machine {
            if machine.begins_in_mid_run() {
                python.look_after_jump(machine);
            }
            python.look(machine);
        }
        Ok(Self {
            machine,
            checkpoints,
            budget,
            start,
            interrupt,
            save_time: Duration::ZERO,
            unsaved_time: Duration::ZERO,
            uses_keyframes: true,
            python,
            log,
        })
    }

    pub fn interrupt(&self) -> Arc<AtomicBool> {
        self.interrupt.clone()
    }

    pub fn machine(&self) -> Result<&Machine> {
        self.machine.as_ref().ok_or_else(no_host)
    }

    /// The machine, for calling functions in a copy of the process. The caller must not move it.
    pub fn machine_mut(&mut self) -> Result<&mut Machine> {
        self.machine.as_mut().ok_or_else(no_host)
    }

    pub fn now(&self) -> Moment {
        self.machine.as_ref().map_or(self.start, Machine::now)
    }

    pub fn start(&self) -> Moment {
        self.start
    }

    /// Runs forward as [`Machine::run`] does, and leaves checkpoints behind.
    pub fn run(&mut self, goal: &Goal, output: Output) -> Result<Stop> {
        let origin = self.now();
        loop {
            let from = self.now();
            let events = if self.python.awaits_interpreter() { DISCOVERY_EVENTS } else { SLICE_EVENTS };
            let last_event = EventIndex(from.event.0.saturating_add(events));
            let last_tick = Ticks(from.ticks.0.saturating_add(SLICE_TICKS));
            let module_entry = match self.python.entry() {
                Some(entry) if last_tick >= self.python.frontier(from).ticks => Some(entry),
                _ => None,
            };
            let mut breakpoints = goal.breakpoints.map(Cow::Borrowed).unwrap_or_default();
            if let Some(entry) = module_entry
                && !goal.single_step
            {
                breakpoints.to_mut().insert(entry);
            }
            let slice = Goal {
                breakpoints: Some(&breakpoints),
                before_event: Some(goal.before_event.map_or(last_event, |event| event.min(last_event))),
                until_ticks: Some(goal.until_ticks.map_or(last_tick, |ticks| ticks.min(last_tick))),
                interrupt: Some(&self.interrupt),
                ..*goal
            };
            let started = Instant::now();
            let Some(machine) = &mut self.machine else { return Ok(Stop::End) };
            let stop = machine.run(&slice, output)?;
            self.python.look(machine);
            self.unsaved_time += started.elapsed();
            let now = self.now();
            let is_at_module = module_entry == Some(now.pc) && now != from;
            let is_pause = is_at_module || now.ticks >= last_tick || now.event >= last_event;
            match stop {
                Stop::Interrupted => return Err(Error::Interrupted),
                Stop::Signal(_) if now == origin => {}
                Stop::Reached if is_pause && !self.meets(goal) => {
                    if self.unsaved_time >= self.save_time * CHECKPOINT_SHARE {
                        self.save()?;
                    }
                }
                _ => return Ok(stop),
            }
        }
    }

    /// Whether a run that paused at the end of a slice has also done what `goal` asks.
    pub fn meets(&self, goal: &Goal) -> bool {
        let now = self.now();
        goal.single_step
            || goal.until.is_some_and(|moment| now >= moment)
            || goal.until_ticks.is_some_and(|ticks| now.ticks >= ticks)
            || at_breakpoint(now, goal)
            || self.machine().is_ok_and(|machine| goal.thread == Some(machine.current_thread()))
    }

    fn save(&mut self) -> Result<()> {
        let now = self.now();
        self.unsaved_time = Duration::ZERO;
        if !self.checkpoints.holds(now) {
            let started = Instant::now();
            let machine = self.machine.as_mut().ok_or_else(no_host)?;
            let added = machine.changed_bytes();
            self.checkpoints.insert(now, work(now), Some(machine.checkpoint()?));
            // Making room is rare and slow. Were it counted, a long stretch would follow with no checkpoint.
            self.save_time = started.elapsed();
            self.checkpoints.fit(now, work(now), added, self.budget.bytes, |all| {
                machine.bytes_held_by(all.into_iter().flatten())
            });
        }
        Ok(())
    }

    /// Like [`HostTrack::run`], but silent, and past signals.
    pub fn rerun(&mut self, goal: &Goal) -> Result<Stop> {
        let origin = self.now();
        loop {
            match self.run(goal, &mut |_, _| {})? {
                Stop::Signal(_) => {
                    let now = self.now();
                    let stepped = goal.single_step && now != origin;
                    if stepped || goal.until.is_some_and(|moment| now >= moment) {
                        return Ok(Stop::Reached);
                    }
                }
                stop => return Ok(stop),
            }
        }
    }

    /// Goes to the best state from which to run on, among those that are `early_enough`.
    fn rewind(&mut self, early_enough: impl Fn(Moment) -> bool) -> Result<()> {
        let now = self.now();
        let (saved, checkpoint) = self.checkpoints.latest(|moment, _| early_enough(moment));
        let at_hand = if early_enough(now) { saved.max(now) } else { saved };
        if self.uses_keyframes
            && let Some(machine) = &mut self.machine
            && let Some(segment) = machine.latest_segment(&early_enough)
            && segment.event > at_hand.event
        {
            machine.jump(&segment)?;
            self.python.look_after_jump(machine);
            return self.save();
        }
        if saved != now
            && (saved > now || !early_enough(now))
            && let Some((machine, checkpoint)) = self.machine.as_mut().zip(checkpoint.as_ref())
        {
            machine.restore(checkpoint)?;
            self.unsaved_time = Duration::ZERO;
        }
        Ok(())
    }

    /// Runs most of the way to `ticks`, and leaves ever closer checkpoints for the next step back. One is left only
    /// where making it is quicker than running there again. That is judged by time, since a few ticks may cost many page
    /// faults.
    fn approach(&mut self, ticks: Ticks) -> Result<()> {
        loop {
            let left = ticks.0.saturating_sub(self.now().ticks.0);
            if left < NEAR_TICKS {
                return Ok(());
            }
            let goal = Goal { until_ticks: Some(Ticks(ticks.0 - left / 8)), ..Goal::default() };
            let before = self.now();
            if self.rerun(&goal)? == Stop::End || self.now() == before {
                return Ok(());
            }
            if self.unsaved_time >= self.save_time {
                self.save()?;
            }
        }
    }

    /// Goes to `moment`, or to a later one if the recording has no such moment.
    pub fn seek(&mut self, moment: Moment) -> Result<()> {
        self.rewind(|saved| saved <= moment)?;
        self.approach(moment.ticks)?;
        if self.now() < moment {
            self.rerun(&Goal { until: Some(moment), ..Goal::default() })?;
        }
        Ok(())
    }

    /// Goes to the first moment with at least `ticks`.
    pub fn seek_ticks(&mut self, ticks: Ticks) -> Result<()> {
        self.rewind(|saved| saved.ticks < ticks)?;
        self.approach(ticks)?;
        self.rerun(&Goal { until_ticks: Some(ticks), ..Goal::default() }).map(drop)
    }

    /// Goes to the last moment before `event`, or to the end if there is no such event.
    pub fn seek_event(&mut self, event: EventIndex) -> Result<()> {
        self.rewind(|saved| saved.event <= event)?;
        self.rerun(&Goal { before_event: Some(event), ..Goal::default() }).map(drop)
    }

    /// The last stop between `floor` and `end` that `accept` takes. A watchpoint also counts at `end` itself.
    pub fn search_back<T>(
        &mut self,
        floor: Floor,
        end: Moment,
        goal: &Goal,
        mut accept: impl FnMut(&Machine, Stop) -> Option<T>,
    ) -> Result<Option<T>> {
        self.search_windows(floor, end, |host, end| {
            let mut found = None;
            while host.now() < end {
                if floor.is_before(host.now()) && at_breakpoint(host.now(), goal) {
                    found = accept(host.machine()?, Stop::Reached).or(found);
                }
                match host.rerun(&Goal { until: Some(end), ..*goal })? {
                    stop @ Stop::Watch { .. } => found = accept(host.machine()?, stop).or(found),
                    Stop::End => break,
                    _ => {}
                }
            }
            Ok(found)
        })
    }

    /// Calls `search` on one window of the run after another, going back in time, until it finds something.
    ///
    /// The windows grow, quickly while they are short, so the work is in proportion to the distance.
    pub fn search_windows<T>(
        &mut self,
        floor: Floor,
        mut end: Moment,
        mut search: impl FnMut(&mut Self, Moment) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut window = 1_000;
        while floor.is_before(end) {
            let ticks = Ticks(end.ticks.0.saturating_sub(window));
            // The run from a checkpoint has to be made anyway, so search it now and save making it again.
            let (saved, _) = self.checkpoints.latest(|saved, _| saved.ticks < ticks);
            if window >= SLICE_TICKS && ticks.0.saturating_sub(saved.ticks.0) <= window {
                self.rewind(|it| it <= saved)?;
            } else {
                self.seek_ticks(ticks)?;
            }
            let last = ticks.0 == 0 || !floor.is_before(self.now());
            match floor {
                Floor::Moment(moment) if self.now() < moment => self.seek(moment)?,
                Floor::Call(event) if self.now().event <= event => self.seek_event(event)?,
                _ => {}
            }
            let from = self.now();
            let found = search(self, end)?;
            if found.is_some() || last {
                return Ok(found);
            }
            end = end.min(from);
            window = if window < SLICE_TICKS { 4 * window } else { window.saturating_add(window / 2) };
        }
        Ok(None)
    }

    /// The moment just before the last instruction that led to `moment`.
    pub fn previous(&mut self, moment: Moment) -> Result<Moment> {
        self.seek_ticks(Ticks(moment.ticks.0.saturating_sub(1)))?;
        let mut previous = self.now();
        while self.now() < moment {
            previous = self.now();
            if self.rerun(&Goal { single_step: true, ..Goal::default() })? == Stop::End {
                break;
            }
        }
        Ok(previous)
    }
}
