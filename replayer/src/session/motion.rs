//! The motions that rewarp's own commands begin: `goto`, reverse steps, and runs in either direction.
//!
//! A debugger knows nothing of these commands. So its script first sends what the user has selected, then asks for a
//! motion here, and at last calls `settle.rs` until both targets show the new position.

use std::collections::BTreeMap;

use rewarp_api::isa::{LaneId, LaneState};
use rewarp_schema::CodeAddr;

use super::resume::Plan;
use super::watchpoints::Scripted;
use super::{Bookmark, Reason, Session};
use crate::condition::Condition;
use crate::engine::{Cause, Engine, Output, Triggers, no_kernel};
use crate::position::{Destination, Place, Position, check_lane};
use crate::stepping::{Call, Frame, LaneWalk, StepKind, ThreadWalk, step_back};
use crate::symbols::SymbolCache;
use crate::target::{Side, ThreadId};
use crate::timeline::Timeline;
use crate::{Error, Result, python};

/// What the user has selected in the debugger.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Selection {
    /// If this is `None`, the selection is unchanged and only the conditions are new.
    side: Option<Side>,
    /// The selected thread of the CPU target, and that of the GPU target.
    threads: [ThreadId; 2],
    /// The condition of each device breakpoint, by address.
    conditions: BTreeMap<u64, String>,
    /// The watchpoints whose hits the script judges and shows.
    watchpoints: Vec<Scripted>,
    python_breakpoints: Vec<python::Breakpoint>,
    /// The debugger is about to step the selected thread by itself.
    stepping: bool,
    /// The user has no breakpoint in the host's machine code, so any that is there is the debugger's own.
    only_python: bool,
}

impl Session {
    /// Takes over the debugger's selection. Returns the addresses of the breakpoints whose conditions the server will
    /// decide.
    pub fn select(&mut self, selection: Selection) -> Vec<u64> {
        if let Some(side) = selection.side {
            self.forget_interrupt();
            self.side = side;
            self.triggers.python.breakpoints = selection.python_breakpoints;
            self.run.only_python = selection.only_python;
            let thread = self.thread;
            self.run.stepping = if selection.stepping { Some(side) } else { None };
            for side in Side::BOTH {
                self.select_thread(side, selection.threads[side as usize]);
            }
            if self.thread != thread {
                self.python_frame = None;
            }
            self.set_scripted_watchpoints(selection.watchpoints);
        }
        self.triggers.conditions.clear();
        // Leave all conditions to the debugger, since its step may put a breakpoint of its own at the same address.
        if self.run.stepping == Some(Side::Gpu) {
            return Vec::new();
        }
        for (pc, text) in selection.conditions {
            match self.compile(&text, CodeAddr(pc)) {
                Ok(condition) => _ = self.triggers.conditions.insert(CodeAddr(pc), condition),
                Err(error) => tracing::info!("the condition `{text}` is left to the debugger: {error}"),
            }
        }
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
        if reverse {
            self.engine.timeline_mut()?;
        } else {
            self.engine.check_runs()?;
        }
        self.run.forget_other_hits();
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
            self.focus.lane = lane;
        }
        Ok(())
    }

    pub fn go_to_bookmark(&mut self, bookmark: Bookmark) -> Result<()> {
        self.go(bookmark.position.into())?;
        if self.engine.execution().is_some() {
            self.focus.lane = bookmark.lane;
        }
        Ok(())
    }

    /// Makes a motion that passes all breakpoints. `arrival` is the reason to report if it gets where it was sent. If
    /// it is refused, there is nothing to settle.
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

    /// Makes a reverse step from `frame`. On the GPU, its levels count real frames outward from the innermost, which
    /// is 0.
    pub fn step_back(&mut self, kind: StepKind, frame: Frame) -> Result<()> {
        self.run.forget_other_hits();
        self.run.plan = Some(Plan::Stay);
        let cause = self.walk_back(kind, frame).inspect_err(|_| self.run.plan = None)?;
        self.stopped(Ok(cause), Some(Reason::reverse_step()));
        Ok(())
    }

    pub(super) fn step_instruction_back(&mut self, side: Side, thread: ThreadId) {
        self.side = side;
        self.select_thread(side, thread);
        let cause = self.walk_back(StepKind::Instruction, Frame::default());
        self.run.plan = None;
        self.stopped(cause, Some(Reason::Step));
    }

    /// Finds where a reverse step of the selected thread ends, and runs back to there or to a trigger on the way.
    fn walk_back(&mut self, kind: StepKind, frame: Frame) -> Result<Cause> {
        let Self { engine, triggers, scratch, symbols, run, thread, side, focus, .. } = self;
        let timeline = engine.timeline_mut()?;
        let origin = timeline.position();
        let lane = if *side == Side::Gpu { Some(focus.lane) } else { None };
        timeline.moving(|timeline| {
            let goal = match lane {
                Some(lane) => lane_goal(timeline, symbols, lane, kind, frame)?,
                None => {
                    let trace = timeline.log().trace().clone();
                    let mut walk =
                        ThreadWalk::new(timeline.host_track()?, &trace, scratch, symbols, *thread)?;
                    step_back(&mut walk, kind, frame)?.map(|visit| visit.position)
                }
            };
            let Some(goal) = goal else {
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

/// Where a reverse step of a lane ends. Out of the kernel's own frame, that is at the call that launched it.
fn lane_goal(
    timeline: &mut Timeline,
    symbols: &mut SymbolCache,
    lane: LaneId,
    kind: StepKind,
    mut frame: Frame,
) -> Result<Option<Position>> {
    let event = timeline.position().event();
    let depth = match timeline.launch_track()?.execution().lane(lane) {
        LaneState::Live { depth, .. } => u64::from(depth),
        _ => 0,
    };
    // The script counts a lane's frames from the innermost.
    let by_depth =
        |call: Call| Some(Call { level: LaneWalk::level(depth.checked_sub(call.level)? as u32), ..call });
    frame.waits_in = frame.waits_in.and_then(by_depth);
    frame.made_by = frame.made_by.and_then(by_depth);
    if kind == StepKind::Out && frame.made_by.is_none() && frame.inlined == 0 {
        return Ok(Some(Position::Host(timeline.host_track()?.now())));
    }
    let modules = timeline.modules();
    let module =
        timeline.launch().and_then(|record| modules.get(record.module).ok()).ok_or_else(no_kernel)?;
    let loaded = symbols.device(modules, module.code_range().start);
    let mut walk = LaneWalk::new(timeline.launch_track()?, event, lane, loaded)?;
    Ok(step_back(&mut walk, kind, frame)?.map(|visit| visit.position))
}
