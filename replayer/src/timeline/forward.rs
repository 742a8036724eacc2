//! Runs a recording forward, to the next trigger or by one instruction.
//!
//! Most launches need not be re-executed on the way. `marks.rs` lists the few that could stop the run, and the host
//! replays at full speed from one such *mark* to the next.

use rewarp_host::replay::{Goal, Stop};
use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{EventIndex, LaunchIndex, Step, Tid};

use super::Timeline;
use super::host::at_breakpoint;
use super::marks::{MarkKind, is_handover, marks};
use crate::Result;
use crate::engine::{Cause, Engine, EventKind, Output, Process, Triggers};
use crate::position::AFTER_LAUNCH;
use crate::python::{self, Halt};
use crate::symbols::shorten;

impl Timeline {
    /// Runs to the next trigger, or to the end.
    pub fn forward(&mut self, triggers: &Triggers, output: Output) -> Result<Cause> {
        if let Some(cause) = self.through_marks(triggers, EventIndex(u64::MAX), output)? {
            return Ok(cause);
        }
        Ok(self.run_host(triggers, triggers.host_goal(), output)?.unwrap_or(Cause::End))
    }

    /// Executes one instruction of `thread`. If that is a runtime call, triggers in its launches count.
    pub fn step_thread(&mut self, thread: Tid, triggers: &Triggers, output: Output) -> Result<Cause> {
        let step = Goal { single_step: true, breakpoints: None, ..triggers.host_goal() };
        let turn = Goal { thread: Some(thread), ..triggers.host_goal() };
        let mut stepped = false;
        loop {
            let its_turn = self.machine()?.current_thread() == thread;
            if its_turn && stepped {
                return Ok(Cause::Arrived);
            }
            if !self.machine()?.threads().iter().any(|it| it.tid == thread) {
                return Ok(Cause::Notice(format!("thread {thread} has exited")));
            }
            let before = self.host.now();
            if its_turn
                && self.is_at_call()
                && let Some(cause) = self.through_marks(triggers, before.event, output)?
            {
                return Ok(cause);
            }
            if let Some(cause) = self.run_host(triggers, if its_turn { step } else { turn }, output)? {
                return Ok(cause);
            }
            // A thread that was only preempted is still at the same instruction.
            let pc = self.machine()?.registers(thread).map(|registers| registers.general.rip);
            stepped |=
                its_turn && (self.machine()?.current_thread() == thread || pc.ok() != Some(before.pc.0));
        }
    }

    fn is_at_call(&self) -> bool {
        self.is_runtime_call(self.host.now().pc)
    }

    /// Runs through the marks, up to those of the event `last`. Returns `None` if nothing stopped the run.
    fn through_marks(
        &mut self,
        triggers: &Triggers,
        last: EventIndex,
        output: Output,
    ) -> Result<Option<Cause>> {
        let origin = self.position();
        let mut marks = marks(self, triggers, origin.event()..=last);
        // After a stop among the copies of one call, the earlier copies are done.
        if let Some(past) = self.time_at(origin).records {
            marks.retain(|mark| mark.record >= past);
        }
        // First finish the launch that the position is in.
        if let Some(launch) = self.launch().cloned() {
            let is_marked = marks.iter().any(|mark| mark.record == launch.record);
            if is_marked && let Some(cause) = self.finish_launch(triggers, false)? {
                return Ok(Some(cause));
            }
            self.enter(launch.index, AFTER_LAUNCH)?;
            marks.retain(|mark| match mark.kind {
                MarkKind::Call(_) => mark.event > origin.event(),
                _ => mark.record > launch.record,
            });
        }
        let mut marks = marks.into_iter().peekable();
        while let Some(mark) = marks.next() {
            if let MarkKind::QuietLaunch(index) = mark.kind
                && !self.reaches_watch(index, triggers)?
            {
                continue;
            }
            let to_call = Goal { before_event: Some(mark.event), ..triggers.host_goal() };
            match self.run_host(triggers, to_call, output)? {
                // A recording can end inside a launch, whose call then never returns.
                Some(Cause::End) if self.host.now().event == mark.event => {}
                Some(cause) => return Ok(Some(cause)),
                None => {}
            }
            self.call = Some(self.host.now());
            let cause = match mark.kind {
                MarkKind::Call(_) if self.position() == origin => None,
                MarkKind::Call(text) => Some(Cause::Notice(text)),
                MarkKind::Launch(index) | MarkKind::QuietLaunch(index) => self.run_launch(index, triggers)?,
                MarkKind::Write(watch) => {
                    let next_launch = self.launch_after(mark.event, mark.record);
                    let is_followed = marks.peek().is_some_and(|next| {
                        matches!(next.kind, MarkKind::Write(_))
                            && next.event == mark.event
                            && self.launch_after(next.event, next.record) == next_launch
                    });
                    if is_followed {
                        // The next position lies past another watched write. So stay at the position before both, and
                        // let `note_stop` record how far the copies have got.
                        self.go_before_record(mark.event, mark.record)?;
                    } else if let Some(next) = next_launch {
                        self.enter(next, Step(0))?;
                    } else {
                        self.run_host(triggers, Goal { single_step: true, ..Goal::default() }, output)?;
                    }
                    Some(Cause::CopyWatch { watch, record: Some(mark.record) })
                }
            };
            if cause.is_some() {
                return Ok(cause);
            }
        }
        Ok(None)
    }

    /// Runs the host alone. Returns `None` if it reached the limit of `goal` with no trigger.
    fn run_host(&mut self, triggers: &Triggers, goal: Goal, output: Output) -> Result<Option<Cause>> {
        let origin = self.host.now();
        let is_at_call = self.is_at_call();
        let mut stop = python::run(&mut self.host, &triggers.python, &goal, output);
        // Pass a hit that comes only from the runtime handing a kernel's write to the host. The launch has reported
        // that write.
        if let Ok(Halt::Host(Stop::Watch { watch })) = stop
            && is_at_call
            && self.host.now().event.0 == origin.event.0 + 1
            && self.host.now().ticks.0 <= origin.ticks.0 + 1
            && is_handover(&self.log, triggers, watch, origin.event)
        {
            let is_done = goal.single_step || at_breakpoint(self.host.now(), &goal);
            stop = if is_done {
                Ok(Halt::Host(Stop::Reached))
            } else {
                python::run(&mut self.host, &triggers.python, &goal, output)
            };
        }
        let moved = self.host.now() != origin;
        if moved {
            self.entered = None;
        }
        let stop = match stop? {
            Halt::Host(stop) => stop,
            Halt::Line(cause) => return Ok(Some(cause)),
        };
        Ok(match stop {
            Stop::Watch { watch } => Some(Cause::HostWatch(triggers.host_watches[watch].clone())),
            Stop::Signal(signal) => Some(Cause::Signal(signal)),
            Stop::End => Some(Cause::End),
            _ if moved && at_breakpoint(self.host.now(), &goal) => Some(Cause::HostBreakpoint),
            _ => None,
        })
    }

    fn run_launch(&mut self, index: LaunchIndex, triggers: &Triggers) -> Result<Option<Cause>> {
        self.enter(index, Step(0))?;
        if self.execution().is_some_and(|execution| triggers.hits(execution, None)) {
            return Ok(Some(Cause::DeviceBreakpoint));
        }
        if let Some(cause) = self.launch_notice(triggers) {
            return Ok(Some(cause));
        }
        let cause = self.finish_launch(triggers, true)?;
        if cause.is_none() {
            self.enter(index, AFTER_LAUNCH)?;
        }
        Ok(cause)
    }

    /// Why a run stops at the start of the launch that it is in, which has a mark.
    pub(super) fn launch_notice(&self, triggers: &Triggers) -> Option<Cause> {
        let record = self.launch()?;
        let name = format!("launch {} of {}", record.index, shorten(&record.name));
        Some(Cause::Notice(match (self.boundary_only(), &record.end) {
            (Some(reason), LaunchEnd::Faulted { message }) => {
                format!("{name} faults ({message}), and is boundary-only: {reason}")
            }
            (Some(reason), _) if let Some(change) = self.watched_change(record, triggers) => {
                format!("{name} {change}, and is boundary-only, so no thread can be named: {reason}")
            }
            (Some(reason), _) => format!("{name} is boundary-only, so nothing can stop inside it: {reason}"),
            _ if triggers.wants(EventKind::Launch, &record.name) => return Some(Cause::LaunchStart(name)),
            _ => return None,
        }))
    }

    fn finish_launch(&mut self, triggers: &Triggers, fresh: bool) -> Result<Option<Cause>> {
        if self.is_running() { self.launch_track()?.run_to_trigger(triggers, fresh) } else { Ok(None) }
    }
}
