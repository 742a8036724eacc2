//! Finds the instruction that last assigned some bytes, on either target.
//!
//! For memory that threads share, that is a search back with a watchpoint (`writer.rs`). A register or a local
//! variable is written by one thread only, and is looked up in that thread's [`History`]: its recent instructions,
//! which are re-executed one by one in windows that grow.

use std::rc::Rc;

use rewarp_api::flow::{Assignment, Home, Operand, Relation};
use rewarp_api::isa::{Goal, LaneId, LaneState, Stop};
use rewarp_host::replay as host;
use rewarp_schema::{DeviceAddr, LaunchIndex, Step, Ticks, Tid};

use super::writer::Found;
use super::{Bytes, Search, x86};
use crate::engine::{Engine, Process};
use crate::position::{Destination, Position};
use crate::target::Side;
use crate::timeline::Time;
use crate::{Error, Result};

/// How far back a history reaches at first, on the host and in a launch. It doubles up to the limit.
const FIRST_TICKS: u64 = 4;
const FIRST_STEPS: u64 = 128;
const MOST_WINDOW: u64 = 1 << 16;
/// A history with more instructions than this forgets those that have been searched.
const MOST_KEPT: usize = 1 << 18;
/// The most host instructions that one trail single-steps, since each costs a stop of the process.
const MOST_HOST_STEPS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Actor {
    Thread(Tid),
    Lane(LaunchIndex, LaneId),
}

/// An instruction as one thread executed it.
pub struct Executed {
    /// The position just before it.
    pub position: Position,
    pub actor: Actor,
    /// Its address. On the device, the lane's return addresses follow.
    pub stack: Vec<u64>,
    pub assignments: Vec<Assignment>,
    /// For a lane's selection between two operands, what has decided it.
    pub condition: Option<Operand>,
}

/// A stretch of one thread's instructions, the latest first.
pub struct History {
    actor: Actor,
    span: std::ops::Range<Position>,
    /// How many ticks or steps the next extension goes back.
    window: u64,
    /// It reaches back to the thread's start.
    is_whole: bool,
    instructions: Vec<Rc<Executed>>,
}

/// Where some bytes got their value.
pub enum Source {
    /// From this instruction, by the assignment with this index.
    Instruction(Rc<Executed>, usize),
    /// The value was in these bytes at that time.
    Copy {
        from: Bytes,
        at: Time,
        text: String,
    },
    End(Option<Position>, String),
    /// The timeline is at the start of a launch that cannot be looked into.
    Boundary(String),
}

/// The instruction as the source of the byte at `address`, if it assigns that byte. It prefers the actor's own
/// assignment to that of another lane.
fn assigning(executed: &Rc<Executed>, address: u64) -> Option<Source> {
    let covers = |assignment: &Assignment| assignment.to.contains(&address);
    let is_own =
        |assignment: &Assignment| covers(assignment) && Some(assignment.lane) == executed.actor.lane();
    let all = &executed.assignments;
    let index = all.iter().rposition(is_own).or_else(|| all.iter().rposition(covers))?;
    Some(Source::Instruction(executed.clone(), index))
}

/// A selection is described as a copy whose condition follows its operand. This takes the conditions out, and returns
/// that of `lane`.
fn take_condition(assignments: &mut [Assignment], lane: LaneId) -> Option<Operand> {
    let mut own = None;
    for selection in assignments.iter_mut().filter(|it| it.relation == Relation::Copy && it.from.len() == 2) {
        let condition = selection.from.pop();
        if selection.lane == lane {
            own = condition;
        }
    }
    own
}

fn step_of(position: Position) -> Step {
    if let Position::Device { step, .. } = position { step } else { Step(0) }
}

impl Search<'_> {
    /// Where device bytes lie, for the launch that the timeline is in.
    pub(super) fn home(&mut self, block: u64, address: u64) -> Home {
        let flow = self.timeline.launch_track().ok().and_then(|track| track.execution_mut().flow());
        flow.map_or(Home::Global, |flow| flow.home(block, DeviceAddr(address)))
    }

    /// Finds what gave the first of `bytes` the value that it has at `at`. `owner` is the only thread that can write
    /// the bytes, if there is one.
    pub(super) fn source(&mut self, bytes: Bytes, owner: Option<Actor>, at: Time) -> Result<Source> {
        if let Some(actor) = owner {
            return self.in_history(actor, bytes.start, at.position);
        }
        // A boundary-only launch shows a write only where it changes a byte. That need not be the first byte, so look
        // at all of them.
        let modules = self.timeline.modules();
        if modules.loaded().count() < modules.records().count()
            && let Some(Found::Boundary(text)) = self.find(bytes, at)?
        {
            return Ok(Source::Boundary(text));
        }
        let lane = match self.find(Bytes { len: 1, ..bytes }, at)? {
            None => return Ok(Source::End(None, self.unwritten(bytes))),
            Some(Found::Copy { from, at, text }) => {
                return Ok(Source::Copy { from: Bytes { len: bytes.len, ..from }, at, text });
            }
            Some(Found::Other(text)) => return Ok(Source::End(Some(self.timeline.position()), text)),
            Some(Found::Boundary(text)) => return Ok(Source::Boundary(text)),
            Some(Found::Instruction(_)) if self.arrival(bytes).is_some() => {
                return Ok(Source::Boundary("delivers it from the other ranks".into()));
            }
            Some(Found::Instruction(lane)) => lane,
        };
        let position = self.timeline.position();
        let executed = match lane {
            Some(lane) => Some(self.explain_lane(lane, u64::MAX)?),
            None => self.explain_thread()?,
        };
        let source = executed.and_then(|executed| assigning(&Rc::new(executed), bytes.start));
        // A library's call describes few of its results as assignments. For the rest, treat it as boundary-only.
        if source.is_none() && position.launch().is_some_and(|launch| self.is_library_call(launch)) {
            self.timeline.go(position.into())?;
            return Ok(Source::Boundary("computes it, and cannot be looked into".into()));
        }
        Ok(source
            .unwrap_or(Source::End(Some(position), "is written here, and cannot be followed further".into())))
    }

    /// Finds the last instruction of `actor` before `at` that assigned the byte at `address`. It extends the history
    /// until one does.
    fn in_history(&mut self, actor: Actor, address: u64, at: Position) -> Result<Source> {
        let covers = |it: &History| it.actor == actor && it.span.start <= at && at <= it.span.end;
        let window = if matches!(actor, Actor::Thread(_)) { FIRST_TICKS } else { FIRST_STEPS };
        let fresh = History { actor, span: at..at, window, is_whole: false, instructions: Vec::new() };
        let mut history = self.history.take().filter(covers).unwrap_or(fresh);
        let mut later = history.instructions.partition_point(|it| it.position >= at);
        let source = loop {
            if let Some(source) = history.instructions[later..].iter().find_map(|it| assigning(it, address)) {
                break source;
            }
            if history.is_whole {
                break Source::End(
                    None,
                    "nothing has set it in this thread: it is uninitialized, or set at the thread's start"
                        .into(),
                );
            }
            if self.stepped > MOST_HOST_STEPS && matches!(actor, Actor::Thread(_)) {
                let text =
                    "is in a host register for too long to follow; ask about the device's value instead";
                break Source::End(Some(history.span.start), text.into());
            }
            if history.instructions.len() > MOST_KEPT {
                history.span.end = history.span.start;
                history.instructions.clear();
            }
            later = history.instructions.len();
            let earlier = match actor {
                Actor::Thread(thread) => self.extend_thread(thread, &mut history)?,
                Actor::Lane(launch, lane) => self.extend_lane(launch, lane, &mut history)?,
            };
            history.instructions.extend(earlier.into_iter().rev().map(Rc::new));
            history.window = MOST_WINDOW.min(2 * history.window);
        };
        self.history = Some(history);
        Ok(source)
    }

    /// Re-executes the window before a lane's history, and returns the lane's instructions in it, the earliest first.
    fn extend_lane(
        &mut self,
        launch: LaunchIndex,
        lane: LaneId,
        history: &mut History,
    ) -> Result<Vec<Executed>> {
        let end = step_of(history.span.start);
        let start = Step(end.0.saturating_sub(history.window));
        self.timeline.go(Destination::Launch(launch, start))?;
        history.span.start = self.timeline.position();
        let state = self.timeline.launch_track()?.execution().lane(lane);
        history.is_whole = start.0 == 0 || state == LaneState::NotStarted;
        let mut all = Vec::new();
        loop {
            let track = self.timeline.launch_track()?;
            if track.step() >= end {
                return Ok(all);
            }
            if track.issue_of(lane).is_some() {
                let slot = lane.thread % track.execution().warp_size();
                all.push(self.explain_lane(lane, 1 << slot)?);
            } else if track.run(&Goal { until: Some(end), lane: Some(lane), ..Goal::default() })?
                != Stop::Reached
            {
                return Ok(all);
            }
        }
    }

    /// Executes the next instruction of `lane`, and describes what it assigned in `lanes` of its warp.
    fn explain_lane(&mut self, lane: LaneId, lanes: u64) -> Result<Executed> {
        let position = self.timeline.position();
        let track = self.timeline.launch_track()?;
        let actor = Actor::Lane(track.index(), lane);
        let step = track.step();
        let stack = track.issue_of(lane).into_iter().chain(track.execution().return_addresses(lane));
        let stack = stack.map(|pc| pc.0).collect();
        let assignments = track.execution_mut().flow().map(|flow| flow.explain(lanes));
        match assignments {
            Some(mut assignments) if track.step() > step => {
                let condition = take_condition(&mut assignments, lane);
                Ok(Executed { position, actor, stack, assignments, condition })
            }
            _ => Err(Error::refused(
                "values cannot be followed through this kernel's instructions; `last` finds the write",
            )),
        }
    }

    /// Re-executes the window before a host thread's history, and returns its instructions in it, the earliest first.
    fn extend_thread(&mut self, thread: Tid, history: &mut History) -> Result<Vec<Executed>> {
        let end = history.span.start;
        let Position::Host(moment) = end else {
            return Err(Error::refused("a host register is not on the device"));
        };
        let ticks = Ticks(moment.ticks.0.saturating_sub(history.window));
        self.timeline.host_track()?.seek_ticks(ticks)?;
        history.span.start = self.timeline.position().min(end);
        history.is_whole = ticks.0 == 0;
        self.stepped += 1;
        let mut all = Vec::new();
        while self.timeline.position() < end {
            let its_turn = host::Goal { thread: Some(thread), until: Some(moment), ..host::Goal::default() };
            if self.timeline.current_thread() == thread {
                all.extend(self.explain_thread()?);
            } else if self.timeline.host_track()?.rerun(&its_turn)? == host::Stop::End {
                break;
            }
        }
        Ok(all)
    }

    /// Executes the current thread's next instruction. `None` if the thread was only preempted, or has ended.
    fn explain_thread(&mut self) -> Result<Option<Executed>> {
        let position = self.timeline.position();
        let thread = self.timeline.current_thread();
        let before = self.timeline.registers(thread);
        let pending = before.as_ref().map(|before| x86::Pending::of(self.timeline, before));
        self.timeline.host_track()?.rerun(&host::Goal { single_step: true, ..host::Goal::default() })?;
        self.stepped += 1;
        let (Some(before), Some(pending), Some(after)) = (before, pending, self.timeline.registers(thread))
        else {
            return Ok(None);
        };
        let pc = before.general.rip;
        if after.general.rip == pc && self.timeline.position().event() != position.event() {
            return Ok(None);
        }
        let assignments = pending.finish(self.timeline, &after);
        Ok(Some(Executed {
            position,
            actor: Actor::Thread(thread),
            stack: vec![pc],
            assignments,
            condition: None,
        }))
    }
}

impl Actor {
    pub fn lane(self) -> Option<LaneId> {
        match self {
            Actor::Thread(_) => None,
            Actor::Lane(_, lane) => Some(lane),
        }
    }

    pub fn side(self) -> Side {
        if let Actor::Thread(_) = self { Side::Cpu } else { Side::Gpu }
    }
}
