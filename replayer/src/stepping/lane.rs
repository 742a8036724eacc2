//! The `Walk` for a lane of a launch: lists its instructions backward, for a reverse step.
//!
//! An execution only runs forward. So this runs a *window* of earlier steps, notes the lane's instructions, and hands
//! them out last first.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use rewarp_api::isa::{Execution, Goal, LaneId, LaneState, Stop};
use rewarp_schema::{EventIndex, LaunchIndex, Step};

use super::{Link, Visit, Walk};
use crate::engine::LaunchTrack;
use crate::position::Position;
use crate::symbols::Loaded;
use crate::{Error, Result};

pub struct LaneWalk<'a> {
    track: &'a mut LaunchTrack,
    symbols: Loaded,
    subject: Subject,
    here: Visit,
    /// The visits that lead up to `window_end`, in time order.
    window: Vec<Visit>,
    window_end: Position,
}

#[derive(Clone, Copy)]
struct Subject {
    event: EventIndex,
    launch: LaunchIndex,
    lane: LaneId,
}

impl Subject {
    fn visit(self, execution: &dyn Execution) -> Visit {
        let position = Position::Device { event: self.event, launch: self.launch, step: execution.step() };
        match execution.lane(self.lane) {
            LaneState::Live { pc, depth, .. } => Visit { position, pc: pc.0, level: LaneWalk::level(depth) },
            _ => Visit { position, pc: 0, level: LaneWalk::level(0) },
        }
    }

    fn goal(self) -> Goal<'static> {
        Goal { lane: Some(self.lane), ..Goal::default() }
    }
}

fn step(visit: Visit) -> Step {
    match visit.position {
        Position::Device { step, .. } => step,
        Position::Host(_) => Step(0),
    }
}

impl<'a> LaneWalk<'a> {
    pub fn new(track: &'a mut LaunchTrack, event: EventIndex, lane: LaneId, symbols: Loaded) -> Result<Self> {
        if track.execution().lane(lane) == LaneState::NotStarted {
            return Err(Error::refused("this thread has not started yet; `gpu focus` goes to where it runs"));
        }
        let subject = Subject { event, launch: track.index(), lane };
        let here = subject.visit(track.execution());
        Ok(Self { track, symbols, subject, here, window: Vec::new(), window_end: here.position })
    }

    /// The level of a frame that is `depth` calls deep. Like a host's stack pointer, it is higher for outer frames.
    pub fn level(depth: u32) -> u64 {
        u64::from(u32::MAX - depth)
    }

    /// The visits that `accept` takes, from the last window before `end` that has any.
    fn search(&mut self, end: Visit, accept: impl Fn(&Visit) -> bool) -> Result<Vec<Visit>> {
        let subject = self.subject;
        let mut found = Vec::new();
        self.track.search_back(Step(0), step(end), &subject.goal(), Some(subject.lane), |execution, _| {
            found.extend(Some(subject.visit(execution)).filter(&accept));
            !found.is_empty()
        })?;
        Ok(found)
    }
}

impl Walk for LaneWalk<'_> {
    fn here(&self) -> Visit {
        self.here
    }

    fn previous(&mut self, visit: Visit) -> Result<Option<(Visit, Link)>> {
        self.window.retain(|it| it.position < visit.position && visit.position <= self.window_end);
        self.window_end = visit.position;
        if self.window.is_empty() {
            self.window = self.search(visit, |_| true)?;
        }
        Ok(self.window.pop().map(|previous| match previous.level.cmp(&visit.level) {
            Ordering::Greater => (previous, Link::Call),
            Ordering::Less => (previous, Link::Return),
            Ordering::Equal => (previous, Link::Plain),
        }))
    }

    fn call(&mut self, end: Visit, _address: u64, level: u64) -> Result<Option<Visit>> {
        Ok(self.search(end, |visit| visit.level >= level)?.pop())
    }

    fn last_at(&mut self, end: Visit, pcs: &BTreeSet<u64>) -> Result<Option<Visit>> {
        Ok(self.search(end, |visit| visit.level >= end.level && pcs.contains(&visit.pc))?.pop())
    }

    fn first_at(&mut self, start: Visit, end: Visit, pcs: &BTreeSet<u64>) -> Result<Visit> {
        self.track.seek(step(start))?;
        let goal = Goal { until: Some(step(end)), ..self.subject.goal() };
        while self.track.run(&goal)? == Stop::Reached && self.track.step() < step(end) {
            let visit = self.subject.visit(self.track.execution());
            if visit.level >= end.level && pcs.contains(&visit.pc) {
                return Ok(visit);
            }
        }
        Ok(end)
    }

    fn symbols(&mut self, _pc: u64) -> Loaded {
        self.symbols.clone()
    }
}
