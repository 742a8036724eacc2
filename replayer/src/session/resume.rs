//! Answers a debugger's requests to resume, whether it means them or is only catching up.
//!
//! A debugger learns of a new state only by resuming. So a motion leaves a pending stop, and the script resumes
//! that target, which is then answered without moving. The debugger may go on by itself, as when a condition
//! is false, so a motion lasts until the script settles it. `docs/targets.md` has the whole protocol.

use std::collections::BTreeSet;

use rewarp_api::isa::{LaneId, LaneState};
use rewarp_schema::{CodeAddr, LaunchIndex, Tid};

use super::hits::Hit;
use super::{Reason, Session, StopKind};
use crate::engine::{Cause, Motion, Output};
use crate::position::Position;
use crate::printable;
use crate::target::{Side, ThreadId};
use crate::timeline::Timeline;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resume {
    pub reverse: bool,
    /// Executes one instruction of this thread.
    pub step: Option<ThreadId>,
}

/// At most this many newly set device breakpoints are remembered between two stops.
const MOST_INSERTED: usize = 64;

/// A motion that one of the script's commands began.
#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Forward,
    Backward,
    /// A reverse step, which ends at `goal`.
    Back {
        goal: Position,
        lane: Option<LaneId>,
    },
    /// This lane runs until it leaves the step range.
    Until(LaneId),
    /// The motion has ended. A further resume is answered without moving.
    Stay,
}

/// The state of the motion in progress.
#[derive(Default)]
pub struct Run {
    pub plan: Option<Plan>,
    /// The debugger is stepping the selected thread of this target by itself, with the script's knowledge.
    pub stepping: Option<Side>,
    /// The debugger is stepping over lines of the focused lane, in a frame that is this many inlined functions deep.
    pub steps_over: Option<usize>,
    /// The lanes at the breakpoint that the debugger has not been offered, the next one last.
    pub other_hits: Vec<LaneId>,
    /// The other watchpoints that the same copy has changed, each as a cause, the next one last.
    pub other_copy_hits: Vec<Cause>,
    /// The hit of a watchpoint that the script has yet to judge.
    pub hit: Option<Hit>,
    /// The Python breakpoint that the motion has stopped at.
    pub python_breakpoint: Option<u32>,
    /// Where a `py step` began. The debugger's own breakpoints may pause it on the way.
    pub python_step_origin: Option<Position>,
    /// The debugger's own last resume was backward. A plan has its own direction.
    is_reversed: bool,
    /// The target to select in the end, where another must judge the stop first.
    pub ends_in: Option<Side>,
    /// The last launch whose introductory notes the user has been given.
    pub introduced: Option<LaunchIndex>,
    /// The stop is only for the debugger to find new code.
    pub goes_on: bool,
    pub is_at_end: bool,
    /// The user has no breakpoint in the host's machine code, so any that is there is the debugger's own.
    pub only_python: bool,
    /// A script settles each motion.
    pub is_scripted: bool,
    /// The user has seen the last stop.
    settled: bool,
    /// Since the last stop: the breakpoint that the debugger took out last, and the device breakpoints that it put in.
    removed: Option<(Side, u64)>,
    inserted: Vec<CodeAddr>,
    /// Where the debugger took a breakpoint out to step a lane over it.
    lifted_at: Option<Lifted>,
}

/// The state before a step off a breakpoint. A `continue` that follows the step starts again from here.
struct Lifted {
    position: Option<Position>,
    lane: LaneId,
    other_hits: Vec<LaneId>,
}

impl Run {
    pub fn breakpoint_changed(&mut self, side: Side, address: u64, present: bool) {
        if !present {
            self.removed = Some((side, address));
        } else if side == Side::Gpu && self.inserted.len() < MOST_INSERTED {
            self.inserted.push(CodeAddr(address));
        }
    }

    /// Begins afresh, once a script has shown the stop.
    pub fn settle(&mut self) {
        *self = Run { is_scripted: true, settled: true, introduced: self.introduced, ..Run::default() };
    }

    pub fn forget_other_hits(&mut self) {
        self.other_hits.clear();
        self.other_copy_hits.clear();
    }

    pub fn is_backward(&self) -> bool {
        match self.plan {
            Some(plan) => matches!(plan, Plan::Backward | Plan::Back { .. }),
            None => self.is_reversed,
        }
    }

    /// Whether the motion is of the focused lane, so that other lanes hit no breakpoints.
    pub fn follows(&self) -> bool {
        self.stepping == Some(Side::Gpu)
            || matches!(self.plan, Some(Plan::Back { lane: Some(_), .. } | Plan::Until(_)))
    }
}

impl Session {
    /// Answers a debugger's request to continue or to step. Afterwards, [`Session::report`] has the stop to send.
    pub fn resume(&mut self, side: Side, request: Resume, output: Output) {
        if side == Side::Cpu
            && let Some((thread, cause)) = self.engine.call(request.step.is_some(), &self.triggers, output)
        {
            let reason = match cause.unwrap_or_else(|error| Cause::Notice(error.to_string())) {
                Cause::Notice(text) => Reason::Refused(printable(&text)),
                cause => Reason::of(cause).unwrap_or_default(),
            };
            self.thread = thread;
            let pending = self.views[side as usize].pending.take();
            self.deliver(side, reason);
            self.views[side as usize].pending = pending;
            return;
        }
        let is_pending = self.views[side as usize].pending.is_some();
        if let Some(thread) = request.step
            && (is_pending || self.run.plan.is_some())
        {
            return self.pretend_to_step(side, thread);
        }
        let was_at_end = self.report(side).reason == Reason::End;
        if !is_pending {
            if self.run.settled && self.run.plan.is_none() {
                self.forget_interrupt();
            }
            self.obey(side, request, output);
        }
        // A debugger with no script finds new device code at its next stop.
        while !self.run.is_scripted && self.side != side && std::mem::take(&mut self.run.goes_on) {
            self.obey(side, request, output);
        }
        self.run.removed = None;
        self.run.inserted.clear();
        self.run.settled = false;
        let reason = match self.views[side as usize].pending.take() {
            // LLDB's steps resume for ever at a history boundary.
            Some(Reason::End) if self.run.plan.is_none() && was_at_end => {
                Reason::Note(StopKind::Boundary, Reason::End.to_string())
            }
            reason => reason.unwrap_or_else(|| self.whereabouts(side)),
        };
        self.deliver(side, reason);
    }

    /// Answers a step without moving, by reporting a pc that is one higher. A debugger steps off a breakpoint before it
    /// continues, and insists until the pc has changed.
    fn pretend_to_step(&mut self, side: Side, thread: ThreadId) {
        let report = &mut self.views[side as usize].report;
        report.reason = Reason::Step;
        report.thread = thread;
        report.libraries_changed = false;
        for stepped in report.threads.iter_mut().filter(|it| it.id == thread) {
            stepped.pc = stepped.pc.wrapping_add(1);
        }
        report.is_pretended = true;
    }

    /// Really moves: by the script's plan if there is one, and else as the debugger asks.
    fn obey(&mut self, side: Side, request: Resume, output: Output) {
        let lifted_at = self.run.lifted_at.take();
        if self.run.plan.is_some() {
            return self.follow_plan(output);
        }
        self.run.is_reversed = request.reverse;
        // During a step, the program's output is kept for the script to show with the stop.
        let mut kept = Vec::new();
        let keeps = self.run.stepping.is_some();
        let output: Output =
            &mut |fd, bytes| if keeps { kept.extend_from_slice(bytes) } else { output(fd, bytes) };
        match (request.reverse, request.step) {
            (true, Some(thread)) => self.step_instruction_back(side, thread),
            (true, None) => self.go_on(Plan::Backward, output),
            (false, Some(thread)) => self.step_instruction(side, thread, output),
            (false, None) if self.is_at_unreported_breakpoint(side) => {
                self.views[side as usize].pending = Some(Reason::Breakpoint);
            }
            (false, None) if side == Side::Gpu && self.is_finishing() => {
                let cause = self.engine.advance(Motion::RunLane(self.focus.lane), &self.triggers, output);
                self.stopped(cause, Some(Reason::Step));
                self.forget_step_range_once_left();
            }
            (false, None) => {
                // Other warps may have passed breakpoints while that lane made its step.
                if let Some(Lifted { position, lane, other_hits }) = lifted_at
                    && position.is_none_or(|position| {
                        self.moving(|timeline, _| timeline.go(position.into())).is_ok()
                    })
                {
                    self.focus.lane = lane;
                    self.run.other_hits = other_hits;
                }
                self.go_on(Plan::Forward, output);
            }
        }
        self.unshown.extend(kept);
        // The script is about to resume forward, for the other target's stop or past a hit, and must keep this direction.
        if self.run.is_scripted && (self.side != side || self.run.hit.is_some()) {
            self.run.plan = match self.run.stepping {
                Some(Side::Gpu) if self.run.ends_in.is_some() => Some(Plan::Stay),
                None if request.step.is_none() && request.reverse => Some(Plan::Backward),
                None if request.step.is_none() => Some(Plan::Forward),
                _ => self.run.plan,
            };
        }
    }

    fn step_instruction(&mut self, side: Side, thread: ThreadId, output: Output) {
        self.select_thread(side, thread);
        let is_lifting = self.report(side).pc(thread).is_some_and(|pc| self.run.removed == Some((side, pc)));
        let origin = Lifted {
            position: self.engine.timeline().map(Timeline::position),
            lane: self.focus.lane,
            other_hits: self.run.other_hits.clone(),
        };
        let cause = match side {
            Side::Cpu => {
                self.engine.advance(Motion::StepThread(Tid(thread.0 as i32)), &self.triggers, output)
            }
            Side::Gpu if self.engine.execution().is_none() => Ok(Cause::Notice(
                "no kernel is running, so there is no thread to step; `continue` runs on".into(),
            )),
            // A step off a breakpoint makes only one instruction, since a whole line could pass that breakpoint while
            // it is out.
            Side::Gpu if !is_lifting => self.step_lane(output),
            Side::Gpu => self.engine.advance(Motion::StepLane(self.focus.lane), &self.triggers, output),
        };
        // A debugger that only steps off a breakpoint must go on, though the thread exits there.
        let has_exited =
            self.engine.execution().is_none_or(|it| it.lane(self.focus.lane) == LaneState::Exited);
        let is_passing = side == Side::Gpu && is_lifting && has_exited && self.run.stepping.is_none();
        let cause =
            cause.map(|it| if is_passing && matches!(it, Cause::Notice(_)) { Cause::Arrived } else { it });
        let is_plain = matches!(cause, Ok(Cause::Arrived));
        self.stopped(cause, Some(Reason::Step));
        self.forget_step_range_once_left();
        if side == Side::Gpu && is_lifting && is_plain {
            self.run.lifted_at = Some(origin);
        }
    }

    /// A debugger that has stepped onto a breakpoint expects to hit it when it continues.
    fn is_at_unreported_breakpoint(&self, side: Side) -> bool {
        let report = self.report(side);
        !self.run.settled
            && matches!(report.reason, Reason::Step | Reason::Watch(..))
            && report.pc(report.thread).is_some_and(|pc| self.has_breakpoint(side, pc))
    }

    /// Whether the debugger continues only to get the selected lane out of a call.
    fn is_finishing(&self) -> bool {
        let Some(execution) = self.engine.execution() else { return false };
        let is_return_address = |address| execution.return_addresses(self.focus.lane).contains(address);
        self.run.stepping == Some(Side::Gpu) || self.run.inserted.iter().any(is_return_address)
    }

    pub(super) fn follow_plan(&mut self, output: Output) {
        // Set aside the debugger's internal breakpoints for this run. See `libraries.rs`.
        let mut passed = BTreeSet::new();
        if self.is_in_python_only() {
            passed.append(&mut self.triggers.host_breakpoints);
        }
        self.go_on(self.run.plan.unwrap_or(Plan::Stay), output);
        self.triggers.host_breakpoints.append(&mut passed);
    }

    /// Moves by `plan` to the next stop. Other lanes that are at the present breakpoint are reported first.
    fn go_on(&mut self, plan: Plan, output: Output) {
        if let Some(lane) = self.run.other_hits.pop() {
            self.focus.lane = lane;
            self.views[Side::Gpu as usize].pending = Some(Reason::Breakpoint);
            return;
        }
        if self.report_other_copy_hit() {
            return;
        }
        loop {
            let cause = match plan {
                Plan::Forward => self.engine.advance(Motion::Run, &self.triggers, output),
                Plan::Backward => self.moving(Timeline::backward),
                Plan::Back { goal, lane } => {
                    self.moving(|it, triggers| it.backward_to(goal, it.position(), triggers, lane))
                }
                Plan::Until(lane) => self.engine.advance(Motion::StepRange(lane), &self.triggers, output),
                Plan::Stay => Ok(Cause::Arrived),
            };
            if matches!(cause, Ok(Cause::PythonLine(Some(id))) if self.triggers.python.ignores(id)) {
                continue;
            }
            let cause = self.enter_python_kernel(cause);
            let arrival = match plan {
                Plan::Back { .. } => Some(Reason::reverse_step()),
                Plan::Until(_) => Some(Reason::note(StopKind::Step, "step until")),
                _ => None,
            };
            self.stopped(cause, arrival);
            if !self.run.hit.as_ref().is_some_and(|hit| hit.is_passed) {
                return;
            }
        }
    }
}
