//! One launch's part of the timeline: a re-execution that can be put at any step.
//!
//! An execution only runs forward. [`LaunchTrack`] keeps checkpoints of it, and goes back by restoring one and
//! running on. `timeline/host.rs` does the same for the host.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarp_analysis::LaunchRecord;
use rewarp_api::isa::{Execution, Goal, Issue, LaneId, LaneState, Stop, Watch};
use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{CodeAddr, LaunchIndex, Step};

use super::{Cause, Checkpoints, Triggers};
use crate::{Error, Result};

/// A run leaves a checkpoint this often.
const SLICE_STEPS: u64 = 1 << 18;
/// A seek saves no more checkpoints once it is this near its goal.
const NEAR_STEPS: u64 = 1 << 13;
/// A search back begins with this many steps.
const FIRST_WINDOW: u64 = 256;

pub(super) const THREAD_EXITED: &str =
    "the thread has exited; `next` goes on to the host, and `gpu focus` to another thread";

pub struct LaunchTrack {
    index: LaunchIndex,
    execution: Box<dyn Execution>,
    checkpoints: Checkpoints<Step, Box<dyn Execution>>,
    /// Where the recording was interrupted.
    cut: Step,
    /// The steps between two checkpoints.
    slice: u64,
    interrupt: Arc<AtomicBool>,
}

/// Whether `lane` is one of those at the instruction.
pub fn issues(issue: &Issue, lane: LaneId) -> bool {
    let slot = lane.thread.wrapping_sub(issue.warp.thread);
    issue.warp.block == lane.block && issue.lanes.checked_shr(slot).is_some_and(|bits| bits & 1 == 1)
}

/// The lanes at the instruction, lowest first.
pub fn lanes_of(issue: Issue) -> impl Iterator<Item = LaneId> {
    let slots = (0..u64::BITS - issue.lanes.leading_zeros()).filter(move |slot| issue.lanes >> slot & 1 == 1);
    slots.map(move |slot| LaneId { block: issue.warp.block, thread: issue.warp.thread + slot })
}

impl LaunchTrack {
    /// With a `budget` of no checkpoints, it runs without pausing.
    pub fn new(
        record: &LaunchRecord,
        execution: Box<dyn Execution>,
        budget: usize,
        interrupt: Arc<AtomicBool>,
    ) -> Self {
        let checkpoints = Checkpoints::new(Step(0), execution.fork(), budget);
        let cut = match (&record.end, record.steps) {
            (LaunchEnd::Interrupted, Some(steps)) => steps,
            _ => Step(u64::MAX),
        };
        Self {
            index: record.index,
            execution,
            checkpoints,
            cut,
            slice: if budget == 0 { u64::MAX } else { SLICE_STEPS },
            interrupt,
        }
    }

    pub fn index(&self) -> LaunchIndex {
        self.index
    }

    pub fn execution(&self) -> &dyn Execution {
        &*self.execution
    }

    /// The execution, for changing it. Earlier checkpoints will not have the change.
    pub fn execution_mut(&mut self) -> &mut dyn Execution {
        &mut *self.execution
    }

    /// Goes back to a copy that was made earlier.
    pub(super) fn restore(&mut self, execution: Box<dyn Execution>) {
        self.execution = execution;
    }

    pub fn into_execution(self) -> Box<dyn Execution> {
        self.execution
    }

    pub fn step(&self) -> Step {
        self.execution.step()
    }

    /// The next instruction's address, if `lane` is about to execute it.
    pub fn issue_of(&self, lane: LaneId) -> Option<CodeAddr> {
        self.execution.next_issue().filter(|issue| issues(issue, lane)).map(|issue| issue.pc)
    }

    /// Runs forward as [`Execution::run`] does, and leaves checkpoints behind.
    ///
    /// [`Stop::Interrupted`] means that the recording was interrupted here, and the launch goes no further. The user's
    /// own interrupt is an error.
    pub fn run(&mut self, goal: &Goal) -> Result<Stop> {
        loop {
            if self.step() >= self.cut && goal.until.is_none_or(|step| step > self.step()) {
                return Ok(Stop::Interrupted);
            }
            let pause = Step((self.step().0 / self.slice + 1) * self.slice).min(self.cut);
            let until =
                Some(goal.until.map_or(pause, |step| step.min(pause))).filter(|step| step.0 < u64::MAX);
            let stop = self.execution.run(&Goal { until, interrupt: Some(&self.interrupt), ..*goal });
            if self.step() == pause {
                self.save();
            }
            match stop {
                Stop::Interrupted => return Err(Error::Interrupted),
                Stop::Reached if self.step() == pause && !self.meets(goal) => {}
                _ => return Ok(stop),
            }
        }
    }

    fn meets(&self, goal: &Goal) -> bool {
        goal.until.is_some_and(|step| self.step() >= step)
            || goal.breakpoints.is_some_and(|breakpoints| self.issue_at(breakpoints).is_some())
            || goal.lane.is_some_and(|lane| self.issue_of(lane).is_some())
    }

    /// The next issue, if it is at one of `breakpoints`.
    pub fn issue_at(&self, breakpoints: &BTreeSet<CodeAddr>) -> Option<Issue> {
        self.execution.next_issue().filter(|issue| breakpoints.contains(&issue.pc))
    }

    fn save(&mut self) {
        let step = self.step();
        if !self.checkpoints.holds(step) {
            self.checkpoints.insert(step, step.0, self.execution.fork());
        }
    }

    /// Goes to `step`. A stop other than [`Stop::Reached`] means that the launch ends before it.
    pub fn seek(&mut self, step: Step) -> Result<Stop> {
        let (saved, execution) = self.checkpoints.latest(|saved, _| saved <= step);
        if self.step() > step || self.step() < saved {
            self.execution = execution.fork();
        }
        loop {
            let left = step.0 - self.step().0;
            let next = if left < NEAR_STEPS { step } else { Step(step.0 - left / 8) };
            let stop = self.run(&Goal { until: Some(next), ..Goal::default() })?;
            if stop != Stop::Reached || next == step {
                return Ok(stop);
            }
            self.save();
        }
    }

    /// Goes to a step at which `lane` has done nothing yet.
    pub fn rewind_before(&mut self, lane: LaneId) {
        self.execution =
            self.checkpoints.latest(|_, saved| saved.lane(lane) == LaneState::NotStarted).1.fork();
    }

    /// Runs to the next instruction of `lane`, or to just after its last. Any other stop ends the run early.
    ///
    /// A lane that is waiting for its turn gets as far as the instruction that it is at.
    pub fn advance_lane(&mut self, lane: LaneId, goal: &Goal) -> Result<Stop> {
        if self.issue_of(lane).is_some() {
            let stop = self.run(&Goal { until: Some(Step(self.step().0 + 1)), ..*goal })?;
            if stop != Stop::Reached || self.issue_of(lane).is_some() {
                return Ok(stop);
            }
        }
        if self.execution.lane(lane) == LaneState::Exited {
            return Ok(Stop::Reached);
        }
        self.run(&Goal { lane: Some(lane), ..*goal })
    }

    /// Shows `visit` every stop before `end`, in windows that go back and grow fourfold.
    ///
    /// Within a window the stops come in time order. The search ends with the first window in which `visit`
    /// returned true, or which began before `lane` did.
    pub fn search_back(
        &mut self,
        floor: Step,
        mut end: Step,
        goal: &Goal,
        lane: Option<LaneId>,
        mut visit: impl FnMut(&dyn Execution, &Stop) -> bool,
    ) -> Result<()> {
        let mut window = FIRST_WINDOW;
        while floor < end {
            let wanted = Step(end.0.saturating_sub(window));
            // The steps from a checkpoint have to be run anyway, so search them now and save running them again.
            let (saved, _) = self.checkpoints.latest(|saved, _| saved <= wanted);
            let from = if wanted.0 - saved.0 <= window.saturating_mul(4) { saved } else { wanted }.max(floor);
            self.seek(from)?;
            let mut done = lane.is_some_and(|lane| self.execution.lane(lane) == LaneState::NotStarted);
            while self.step() < end {
                if self.meets(goal) {
                    done |= visit(&*self.execution, &Stop::Reached);
                }
                match self.run(&Goal { until: Some(end), ..*goal })? {
                    stop @ Stop::Watch { .. } => done |= visit(&*self.execution, &stop),
                    Stop::Reached => {}
                    _ => break,
                }
            }
            if done {
                break;
            }
            end = from;
            window = window.saturating_mul(4);
        }
        Ok(())
    }

    /// Runs to the launch's next trigger. A fault at the first step counts only if the launch is `fresh`.
    pub fn run_to_trigger(&mut self, triggers: &Triggers, fresh: bool) -> Result<Option<Cause>> {
        let origin = self.step();
        let watches = triggers.watches_in(self.index());
        let breakpoints = Some(&triggers.device_breakpoints);
        let goal = Goal { breakpoints, watches: &watches, ..Goal::default() };
        loop {
            match self.run(&goal)? {
                Stop::Reached if triggers.hits(self.execution(), None) => {
                    return Ok(Some(Cause::DeviceBreakpoint));
                }
                Stop::Reached => {}
                Stop::Finished => return Ok(None),
                _ if self.step() == origin && !fresh => return Ok(None),
                stop => return Ok(Some(cause_of(stop, &watches))),
            }
        }
    }

    /// Runs `lane` to its next instruction, or with `to_breakpoint` to its next breakpoint.
    pub fn step_lane(&mut self, lane: LaneId, triggers: &Triggers, to_breakpoint: bool) -> Result<Cause> {
        let watches = triggers.watches_in(self.index());
        let goal = Goal { watches: &watches, ..Goal::default() };
        // A lane that is waiting for its turn first gets to its own instruction, which does not count as the step.
        let mut waiting = self.issue_of(lane).is_none();
        loop {
            // An execution looks at this flag only in a run of more than one instruction.
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let stop = self.advance_lane(lane, &goal)?;
            if !matches!(stop, Stop::Reached | Stop::Finished) {
                return Ok(cause_of(stop, &watches));
            }
            if stop == Stop::Finished || self.execution().lane(lane) == LaneState::Exited {
                return Ok(Cause::Notice(THREAD_EXITED.into()));
            }
            if std::mem::take(&mut waiting) {
                continue;
            }
            if !to_breakpoint {
                return Ok(Cause::Arrived);
            }
            if triggers.hits(self.execution(), Some(lane)) {
                return Ok(Cause::DeviceBreakpoint);
            }
        }
    }
}

pub fn cause_of(stop: Stop, watches: &[Watch]) -> Cause {
    match stop {
        Stop::Watch { watch, lane } => Cause::DeviceWatch(watches[watch].clone(), lane),
        Stop::Fault(fault) => Cause::Fault(fault),
        Stop::Interrupted => Cause::CutShort,
        Stop::Finished | Stop::Reached => Cause::Arrived,
    }
}
