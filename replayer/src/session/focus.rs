//! Moves to another thread of the grid, at the point in its life that matches the present one.

use rewarp_api::isa::{Goal, LaneId, LaneState, Stop};
use rewarp_schema::{CodeAddr, Step};

use super::resume::Plan;
use super::{Reason, Session};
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

impl Session {
    /// Goes to `lane`'s same visit of the focused lane's place, else to its nearest, else stays.
    pub fn focus_on(&mut self, lane: LaneId) -> Result<()> {
        let Some(origin) = self.engine.timeline().map(Timeline::position) else {
            self.focus.1 = lane;
            self.run.plan = Some(Plan::Stay);
            (self.side, self.views[Side::Gpu as usize].pending) =
                (Side::Gpu, Some(Reason::Note("focus".into())));
            return Ok(());
        };
        let module = self.engine.launch().and_then(|record| self.engine.modules().get(record.module).ok());
        let (module, execution) = module.cloned().zip(self.engine.execution()).ok_or_else(no_kernel)?;
        // A thread that was selected without moving says nothing of the place.
        let from = self.anchor.filter(|it| it.0 == origin).map_or(self.focus.1, |it| it.1);
        self.anchor = Some((origin, from));
        let (now, launch) = (execution.step(), self.focus.0);
        let pc = match execution.lane(from) {
            LaneState::Live { pc, .. } => Some(pc),
            _ => execution.next_issue().map(|issue| issue.pc),
        };
        let pc = pc.unwrap_or_default();
        let line = module.line(pc);

        let mut remark = None;
        self.focus.1 = lane;
        let motion = |timeline: &mut Timeline| {
            let track = timeline.launch_track()?;
            let mut wanted = 0;
            each_visit(track, from, |step, at| {
                wanted += usize::from(step < now && at == pc);
                step < now
            })?;
            let (mut count, mut at_pc, mut at_line) = (0, None, None);
            each_visit(track, lane, |step, at| {
                if at == pc {
                    (count, at_pc) = (count + 1, Some(step));
                } else if at_line.is_none() && line.is_some() && module.line(at) == line {
                    at_line = Some(step);
                }
                count <= wanted
            })?;
            remark = match (at_pc, at_line) {
                _ if count > wanted => None,
                (Some(_), _) => Some(format!("the thread comes here only {count} times; this is the last")),
                (None, Some(_)) => {
                    Some("the thread never runs this instruction; this is its first on the line".into())
                }
                (None, None) => Some("the thread never runs this line, so the position is unchanged".into()),
            };
            timeline.go(at_pc.or(at_line).map_or(origin.into(), |step| Destination::Launch(launch, step)))?;
            Ok(Cause::Arrived)
        };
        let result = self.jump(motion, Some(Reason::Note("focus".into())));
        self.focus.1 = if result.is_ok() { lane } else { from };
        if let Some(remark) = remark {
            self.note(remark);
        }
        result
    }
}
