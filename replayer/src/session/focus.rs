//! `gpu focus`: moves to another thread of the grid, at the point in its life that matches the present one.
//!
//! Blocks run one after another, so the other thread may have ended or not yet begun. If the present thread is at its
//! third visit to an instruction, the timeline goes to the other thread's third visit.

use rewarp_api::isa::{Goal, LaneId, LaneState, Module, Stop};
use rewarp_schema::{CodeAddr, Step};

use super::resume::Plan;
use super::{Bookmark, Reason, Session, StopKind};
use crate::Result;
use crate::engine::{Cause, LaunchTrack, no_kernel};
use crate::position::Destination;
use crate::target::Side;
use crate::timeline::Timeline;

/// Shows `visit` each instruction of `lane` in turn, until it returns false or the lane ends.
fn each_visit(
    track: &mut LaunchTrack,
    lane: LaneId,
    mut visit: impl FnMut(Step, CodeAddr) -> bool,
) -> Result<()> {
    track.rewind_before(lane);
    loop {
        if track.issue_of(lane).is_some_and(|pc| !visit(track.step(), pc)) {
            return Ok(());
        }
        if track.advance_lane(lane, &Goal::default())? != Stop::Reached {
            // A lane that faults has been at that instruction.
            return Ok(());
        }
        if track.execution().lane(lane) == LaneState::Exited {
            return Ok(());
        }
    }
}

/// Where in its life a lane does what another is doing.
struct Counterpart {
    /// `None` if the lane never runs that line.
    step: Option<Step>,
    /// What to tell the user if this is not exactly the same visit.
    remark: Option<String>,
}

/// Finds the step at which lane `to` does what lane `from` is doing now. This may leave the track at any step.
fn counterpart(
    track: &mut LaunchTrack,
    module: &dyn Module,
    from: LaneId,
    to: LaneId,
) -> Result<Counterpart> {
    let now = track.step();
    let pc = match track.execution().lane(from) {
        LaneState::Live { pc, .. } => pc,
        _ => track.execution().next_issue().map(|issue| issue.pc).unwrap_or_default(),
    };
    let line = module.line(pc);
    let mut earlier_visits = 0;
    each_visit(track, from, |step, at| {
        if step < now && at == pc {
            earlier_visits += 1;
        }
        step < now
    })?;

    let mut visits = 0;
    let mut last_at_pc = None;
    let mut first_on_line = None;
    each_visit(track, to, |step, at| {
        if at == pc {
            visits += 1;
            last_at_pc = Some(step);
        } else if first_on_line.is_none() && line.is_some() && module.line(at) == line {
            first_on_line = Some(step);
        }
        visits <= earlier_visits
    })?;
    let remark = match (last_at_pc, first_on_line) {
        _ if visits > earlier_visits => None,
        (Some(_), _) => Some(format!("the thread comes here only {visits} times; this is the last")),
        (None, Some(_)) => {
            Some("the thread never runs this instruction; this is its first on the line".into())
        }
        (None, None) => Some("the thread never runs this line, so the position is unchanged".into()),
    };
    Ok(Counterpart { step: last_at_pc.or(first_on_line), remark })
}

impl Session {
    /// Focuses `lane`, and goes to its matching visit, or to the nearest that it has. If it has none, the position
    /// stays.
    pub fn focus_on(&mut self, lane: LaneId) -> Result<()> {
        let reason = Reason::note(StopKind::Focus, "focus");
        let Some(origin) = self.engine.timeline().map(Timeline::position) else {
            self.focus.lane = lane;
            self.run.plan = Some(Plan::Stay);
            self.side = Side::Gpu;
            self.views[Side::Gpu as usize].pending = Some(reason);
            return Ok(());
        };
        let module = self.engine.launch().and_then(|record| self.engine.modules().get(record.module).ok());
        let module = module.cloned().ok_or_else(no_kernel)?;
        // Match against the lane that was first focused here. One that was selected without moving may be anywhere.
        let from = match self.anchor {
            Some(anchor) if anchor.position == origin => anchor.lane,
            _ => self.focus.lane,
        };
        self.anchor = Some(Bookmark { position: origin, lane: from });

        let launch = self.focus.launch;
        let mut remark = None;
        self.focus.lane = lane;
        let motion = |timeline: &mut Timeline| {
            let found = counterpart(timeline.launch_track()?, &*module, from, lane)?;
            remark = found.remark;
            timeline.go(found.step.map_or(origin.into(), |step| Destination::Launch(launch, step)))?;
            Ok(Cause::Arrived)
        };
        let result = self.jump(motion, Some(reason));
        self.focus.lane = if result.is_ok() { lane } else { from };
        if let Some(remark) = remark {
            self.note(remark);
        }
        result
    }
}
