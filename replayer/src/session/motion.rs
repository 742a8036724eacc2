//! The motions that the script's commands begin.

use std::collections::BTreeMap;

use rewarp_api::isa::LaneState;
use rewarp_schema::CodeAddr;

use super::resume::Plan;
use super::{Bookmark, Reason, Session};
use crate::condition::Condition;
use crate::engine::{Cause, Engine, Output, Triggers};
use crate::position::{Destination, Place, Position, check_lane};
use crate::stepping::{Frame, LaneWalk, StepKind, ThreadWalk, step_back};
use crate::target::{Side, ThreadId};
use crate::timeline::Timeline;
use crate::{Error, Result};

/// What the user has selected in the debugger.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Selection {
    /// With none, only the conditions are new.
    side: Option<Side>,
    /// On the CPU and on the GPU.
    threads: [ThreadId; 2],
    /// The condition of each device breakpoint, by address.
    conditions: BTreeMap<u64, String>,
    /// The debugger is about to step the selected thread by itself.
    stepping: bool,
}

impl Session {
    /// Returns the addresses whose conditions the server will decide.
    pub fn select(&mut self, selection: Selection) -> Vec<u64> {
        if let Some(side) = selection.side {
            self.forget_interrupt();
            (self.side, self.run.stepping) = (side, selection.stepping.then_some(side));
            for side in Side::BOTH {
                self.select_thread(side, selection.threads[side as usize]);
            }
        }
        let conditions = selection
            .conditions
            .iter()
            .filter_map(|(&pc, text)| Some((CodeAddr(pc), self.compile(text, CodeAddr(pc)).ok()?)));
        let conditions = conditions.collect();
        // A step may put a breakpoint of its own at the same address.
        self.triggers.conditions =
            if self.run.stepping == Some(Side::Gpu) { BTreeMap::new() } else { conditions };
        self.triggers.conditions.keys().map(|pc| pc.0).collect()
    }

    /// Compiles a C expression for lanes that are at `pc`.
    pub fn compile(&mut self, text: &str, pc: CodeAddr) -> Result<Condition> {
        let modules = self.engine.modules();
        let (_, module) = modules.at(pc).ok_or_else(|| Error::refused("no device code is here"))?;
        Condition::compile(text, &self.symbols.device(modules, pc).symbols, &**module, pc)
            .map_err(Error::Refused)
    }

    pub(super) fn moving(
        &mut self,
        motion: impl FnOnce(&mut Timeline, &Triggers) -> Result<Cause>,
    ) -> Result<Cause> {
        self.engine.timeline_mut()?.moving(|timeline| motion(timeline, &self.triggers))
    }

    pub fn run_on(&mut self, reverse: bool, output: Output) -> Result<()> {
        match reverse {
            true => _ = self.engine.timeline_mut()?,
            false => self.engine.check_runs()?,
        }
        self.run.other_hits.clear();
        self.run.plan = Some(if reverse { Plan::Backward } else { Plan::Forward });
        self.follow_plan(output);
        Ok(())
    }

    pub fn go(&mut self, destination: Destination) -> Result<()> {
        self.jump(|timeline| timeline.go(destination), None)
    }

    pub fn go_to_place(&mut self, place: Place) -> Result<()> {
        if let (Destination::Launch(index, _), Some(lane)) = (place.destination, place.lane) {
            let record = self.engine.timeline_mut()?.log().launch(index)?;
            check_lane(&record.launch, lane).map_err(Error::Refused)?;
        }
        self.go(place.destination)?;
        if let Some(lane) = place.lane
            && self.engine.execution().is_some()
        {
            self.focus.1 = lane;
        }
        Ok(())
    }

    pub fn go_to_bookmark(&mut self, bookmark: Bookmark) -> Result<()> {
        self.go(bookmark.position.into())?;
        if self.engine.execution().is_some() {
            self.focus.1 = bookmark.lane;
        }
        Ok(())
    }

    /// Makes a motion that passes all breakpoints. If it is refused, there is nothing to settle.
    pub fn jump(
        &mut self,
        motion: impl FnOnce(&mut Timeline) -> Result<Cause>,
        arrival: Option<Reason>,
    ) -> Result<()> {
        let cause = self.moving(|timeline, _| motion(timeline))?;
        self.run.plan = Some(Plan::Stay);
        self.stopped(Ok(cause), arrival);
        Ok(())
    }

    /// On the GPU, the levels in `frame` count real frames outward from the innermost, which is 0.
    pub fn step_back(&mut self, kind: StepKind, frame: Frame) -> Result<()> {
        self.run.other_hits.clear();
        self.run.plan = Some(Plan::Stay);
        let cause = self.walk_back(kind, frame).inspect_err(|_| self.run.plan = None)?;
        self.stopped(Ok(cause), Some(Reason::Note("reverse step".into())));
        Ok(())
    }

    pub(super) fn step_instruction_back(&mut self, side: Side, thread: ThreadId) {
        self.side = side;
        self.select_thread(side, thread);
        let cause = self.walk_back(StepKind::Instruction, Frame::default());
        self.run.plan = None;
        self.stopped(cause, Some(Reason::Step));
    }

    fn walk_back(&mut self, kind: StepKind, mut frame: Frame) -> Result<Cause> {
        let Self { engine, triggers, scratch, symbols, run, thread, side, focus: (_, lane), .. } = self;
        let timeline = engine.timeline_mut()?;
        let (origin, trace) = (timeline.position(), timeline.log().trace().clone());
        let lane = (*side == Side::Gpu).then_some(*lane);
        timeline.moving(|timeline| {
            let goal = match lane {
                None => {
                    let host = timeline.host_track()?;
                    step_back(&mut ThreadWalk::new(host, &trace, scratch, symbols, *thread)?, kind, frame)?
                }
                Some(lane) => {
                    let track = timeline.launch_track()?;
                    let (pc, depth) = match track.execution().lane(lane) {
                        LaneState::Live { pc, depth, .. } => (Some(pc), depth),
                        _ => (None, 0),
                    };
                    for call in [&mut frame.waits_in, &mut frame.made_by] {
                        let outer = call.and_then(|(_, out)| depth.checked_sub(out.try_into().ok()?));
                        *call = outer.map(|depth| (0, LaneWalk::level(depth)));
                    }
                    if kind == StepKind::Out && frame.made_by.is_none() && frame.inlined == 0 {
                        let call = Position::Host(timeline.host_track()?.now());
                        run.plan = Some(Plan::Back { goal: call, lane: Some(lane) });
                        return timeline.backward_to(call, origin, triggers, Some(lane));
                    }
                    let modules = timeline.modules();
                    let module = timeline.launch().and_then(|record| modules.get(record.module).ok());
                    let pc = pc.or(module.map(|module| module.code_range().start)).unwrap_or(CodeAddr(0));
                    let loaded = symbols.device(modules, pc);
                    let track = timeline.launch_track()?;
                    step_back(&mut LaneWalk::new(track, origin.event(), lane, loaded)?, kind, frame)?
                }
            };
            let Some(goal) = goal.map(|visit| visit.position) else {
                timeline.go(origin.into())?;
                return Ok(match origin {
                    _ if origin == timeline.start() => Cause::Start,
                    _ if kind == StepKind::Out => Cause::Notice("the outermost frame has no caller".into()),
                    _ if lane.is_some() => {
                        Cause::Notice("the thread starts here; `reverse-finish` goes to the launch".into())
                    }
                    _ => Cause::Notice("the thread starts here".into()),
                });
            };
            run.plan = Some(Plan::Back { goal, lane });
            timeline.backward_to(goal, origin, triggers, lane)
        })
    }
}
