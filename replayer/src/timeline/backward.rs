//! Runs backward: finds the last trigger before the position.
//!
//! Nothing really runs backward. Ever earlier stretches of the host, and the launches between them, are run forward,
//! and the last hit in the first stretch that has any is the answer.

use rewarp_api::isa::{self, LaneId};
use rewarp_host::replay::{Moment, Stop};
use rewarp_schema::{LaunchIndex, Step};

use super::host::at_breakpoint;
use super::marks::{MarkKind, is_handover, marks};
use super::{Floor, LAST_STEP, Time, Timeline};
use crate::engine::{Cause, Triggers, cause_of};
use crate::position::{AFTER_LAUNCH, Position};
use crate::{Result, python};

/// Up to this length, a launch is first run once to see whether it hits a watch at all. A longer one gains more
/// from the checkpoints of a run that has no watches.
const SHORT_LAUNCH: Step = Step(1 << 20);

impl Timeline {
    /// Goes to the last trigger before the position, or to the start.
    pub fn backward(&mut self, triggers: &Triggers) -> Result<Cause> {
        let cause = self.backward_to(self.start(), self.position(), triggers, None)?;
        Ok(if cause == Cause::Arrived { Cause::Start } else { cause })
    }

    /// Goes to the last trigger between `goal` and `origin`, or else to `goal`.
    ///
    /// A watchpoint stops just before the access. With a `lane`, other lanes hit no breakpoint.
    pub fn backward_to(
        &mut self,
        goal: Position,
        origin: Position,
        triggers: &Triggers,
        lane: Option<LaneId>,
    ) -> Result<Cause> {
        match self.last_trigger(goal, self.time_at(origin), triggers, lane)? {
            Some(cause) => Ok(cause),
            None => self.go(goal.into()).map(|_| Cause::Arrived),
        }
    }

    /// Like [`Timeline::backward_to`], but with no trigger it ends wherever it has looked last.
    pub fn last_trigger(
        &mut self,
        goal: Position,
        from: Time,
        triggers: &Triggers,
        lane: Option<LaneId>,
    ) -> Result<Option<Cause>> {
        let origin = from.position;
        let past_records = self.records_at(from);
        // All of the host from here on has been searched.
        let mut searched = origin;
        for mark in marks(self, triggers, goal.event()..=origin.event()).into_iter().rev() {
            let at = |launch, step| Position::Device { event: mark.event, launch, step };
            let is_behind = match mark.kind {
                MarkKind::Launch(index) | MarkKind::QuietLaunch(index) => {
                    at(index, Step(0)) < origin && goal < at(index, AFTER_LAUNCH)
                }
                MarkKind::Call(_) => mark.event < origin.event() || !matches!(origin, Position::Host(_)),
                MarkKind::Write(_) => mark.record < past_records,
            };
            if !is_behind {
                continue;
            }
            if let MarkKind::QuietLaunch(index) = mark.kind
                && !self.reaches_watch(index, triggers)?
            {
                continue;
            }
            if let Some(cause) = self.search_host(Floor::Call(mark.event), searched, triggers)? {
                return Ok(Some(cause));
            }
            searched = at(LaunchIndex(0), Step(0));
            let cause = match mark.kind {
                MarkKind::Launch(index) | MarkKind::QuietLaunch(index) => {
                    let step_in = |position| match position {
                        Position::Device { launch, step, .. } if launch == index => Some(step),
                        _ => None,
                    };
                    let end = step_in(origin).unwrap_or(AFTER_LAUNCH);
                    match self.search_launch(index, step_in(goal), end, triggers, lane)? {
                        Some(cause) => return Ok(Some(cause)),
                        None => continue,
                    }
                }
                MarkKind::Call(text) => {
                    self.entered = None;
                    self.go_to_call(mark.event)?;
                    Cause::Notice(text)
                }
                MarkKind::Write(watch) => {
                    self.go_before_record(mark.event, mark.record)?;
                    Cause::CopyWatch { watch, record: Some(mark.record) }
                }
            };
            if self.position() >= goal {
                return Ok(Some(cause));
            }
        }
        match goal {
            Position::Host(moment) => self.search_host(Floor::Moment(moment), searched, triggers),
            Position::Device { event, .. } => self.search_host(Floor::Call(event), searched, triggers),
        }
    }

    /// Goes to the host's last trigger after `floor` and before `end`, if there is one.
    fn search_host(&mut self, mut floor: Floor, end: Position, triggers: &Triggers) -> Result<Option<Cause>> {
        let is_empty = matches!(floor, Floor::Call(event) if event >= end.event());
        if is_empty || !triggers.concern_host() && triggers.python.is_empty() {
            return Ok(None);
        }
        self.entered = None;
        let goal = triggers.host_goal();
        let mut end: Moment = match end {
            Position::Host(moment) => moment,
            Position::Device { event, .. } => {
                let call = self.go_to_call(event)?;
                if floor.is_before(call) && at_breakpoint(call, &goal) {
                    return Ok(Some(Cause::HostBreakpoint));
                }
                call
            }
        };
        let line = python::search_back(&mut self.host, &triggers.python, floor, end)?;
        if let Some((moment, _)) = line {
            floor = Floor::Moment(moment);
        }
        let found = loop {
            if !triggers.concern_host() {
                break line;
            }
            match self.host.search_back(floor, end, &goal, |machine, stop| Some((machine.now(), stop)))? {
                Some((after, Stop::Watch { watch })) => {
                    end = self.host.previous(after)?;
                    if end.event == after.event || !is_handover(&self.log, triggers, watch, end.event) {
                        break Some((end, Cause::HostWatch(triggers.host_watches[watch].clone())));
                    }
                }
                Some((moment, _)) => break Some((moment, Cause::HostBreakpoint)),
                None => break line,
            }
        };
        let Some((moment, cause)) = found else { return Ok(None) };
        self.host.seek(moment)?;
        Ok(Some(cause))
    }

    /// Runs a launch once, to see whether it may hit one of `watches`. Most launches on a long search hit none.
    fn hits_watch(&mut self, index: LaunchIndex, watches: &[isa::Watch]) -> Result<bool> {
        self.enter(index, Step(0))?;
        if !self.is_running() {
            return Ok(true);
        }
        let stop = self.launch_track()?.run(&isa::Goal { watches, ..isa::Goal::default() })?;
        Ok(stop != isa::Stop::Finished)
    }

    /// Goes to a launch's last trigger after step `floor` and before step `end`. With no floor, the launch's start may
    /// be the trigger.
    fn search_launch(
        &mut self,
        index: LaunchIndex,
        floor: Option<Step>,
        mut end: Step,
        triggers: &Triggers,
        lane: Option<LaneId>,
    ) -> Result<Option<Cause>> {
        let watches = triggers.watches_in(index);
        let record = self.log.launch(index)?;
        let reaches = triggers.device_breakpoints.iter().any(|&pc| self.modules.may_reach(record, pc));
        let is_finished = !record.end.is_abnormal();
        let is_short_and_whole =
            end == AFTER_LAUNCH && record.steps.is_some_and(|steps| steps <= SHORT_LAUNCH);
        let may_stop = if reaches || !is_finished {
            true
        } else if is_short_and_whole && !watches.is_empty() {
            self.hits_watch(index, &watches)?
        } else {
            !watches.is_empty()
        };
        if may_stop {
            let stop = self.enter(index, end.min(LAST_STEP))?;
            if self.is_running() {
                if end == AFTER_LAUNCH && stop != isa::Stop::Finished {
                    return Ok(Some(cause_of(stop, &watches)));
                }
                let track = self.launch_track()?;
                end = track.step();
                let breakpoints = Some(&triggers.device_breakpoints);
                let goal = isa::Goal { breakpoints, watches: &watches, ..isa::Goal::default() };
                let mut found = None;
                track.search_back(floor.unwrap_or_default(), end, &goal, None, |execution, stop| {
                    let step = execution.step();
                    match stop {
                        isa::Stop::Watch { .. } => {
                            found = Some((Step(step.0 - 1), cause_of(stop.clone(), &watches)))
                        }
                        _ if Some(step) != floor && triggers.hits(execution, lane) => {
                            found = Some((step, Cause::DeviceBreakpoint));
                        }
                        _ => {}
                    }
                    found.is_some()
                })?;
                if let Some((step, cause)) = found {
                    return track.seek(step).map(|_| Some(cause));
                }
            }
        }
        if floor.is_some() {
            return Ok(None);
        }
        self.enter(index, Step(0))?;
        Ok(self.launch_notice(triggers))
    }
}
