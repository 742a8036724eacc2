//! Tells each target's debugger where it has stopped, and why.
//!
//! A debugger can be told of a stop only as the answer to a resume. So when a motion ends, the stop is left *pending*
//! for the target that it concerns, and is delivered when that target is next resumed. Each target's [`View`] holds
//! what its debugger believes until then.

use std::sync::atomic::Ordering;

use rewarp_api::isa::{self, LaneId, LaneState};

use super::program::needs_recording;
use super::{Focus, Reason, Session, StopKind};
use crate::Result;
use crate::engine::{Cause, lanes_of};
use crate::symbols::shorten;
use crate::target::{Library, Side, Thread, ThreadId, lane_name};

/// A stop, as one target's debugger knows it.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub reason: Reason,
    pub thread: ThreadId,
    pub threads: Vec<Thread>,
    pub libraries_changed: bool,
    /// The stop is only a step off a breakpoint, and the thread's pc is made up.
    pub is_pretended: bool,
}

impl Report {
    pub fn pc(&self, thread: ThreadId) -> Option<u64> {
        self.threads.iter().find(|it| it.id == thread).map(|it| it.pc)
    }
}

/// Enough of a target's state to tell whether its debugger's view is out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shown {
    /// How many times the program had stopped.
    stops: u64,
    /// On the GPU, the block and the warp whose lanes are shown as threads.
    block: u64,
    warp: u32,
}

/// What one target's debugger has been told.
#[derive(Default)]
pub struct View {
    pub report: Report,
    /// A stop that it will be told of when it next resumes.
    pub pending: Option<Reason>,
    shown: Option<Shown>,
    pub libraries: Vec<Library>,
}

impl Session {
    pub fn report(&self, side: Side) -> &Report {
        &self.views[side as usize].report
    }

    /// Begins afresh with a debugger that has just connected.
    pub fn attach(&mut self, side: Side) {
        self.forget_interrupt();
        self.listed_files = None;
        let view = std::mem::take(&mut self.views[side as usize]);
        let known = if view.shown == Some(self.present(side)) { Some(view.report.reason) } else { None };
        self.deliver(side, view.pending.or(known).unwrap_or_else(|| self.whereabouts(side)));
    }

    /// The state that a target's debugger should be showing now.
    fn present(&self, side: Side) -> Shown {
        let LaneId { block, thread } = if side == Side::Gpu { self.focus.lane } else { LaneId::default() };
        let warp = self.engine.execution().map_or(0, |execution| thread / execution.warp_size());
        Shown { stops: self.stops, block, warp }
    }

    pub(super) fn is_stale(&self, side: Side) -> bool {
        self.views[side as usize].shown != Some(self.present(side))
    }

    /// Makes the present state, with this reason, the stop that a target's debugger is told of.
    pub(super) fn deliver(&mut self, side: Side, reason: Reason) {
        let (threads, libraries) = self.with_target(side, |target| (target.threads(), target.libraries()));
        let selected = Some(self.selected_thread(side)).filter(|&id| threads.iter().any(|it| it.id == id));
        let report = Report {
            reason,
            thread: selected.unwrap_or(threads[0].id),
            threads,
            is_pretended: false,
            libraries_changed: libraries != self.views[side as usize].libraries,
        };
        self.views[side as usize] =
            View { report, pending: None, shown: Some(self.present(side)), libraries };
    }

    /// The reason for a target that has only moved along with the timeline.
    pub(super) fn whereabouts(&self, side: Side) -> Reason {
        let timeline = self.engine.timeline();
        let text = match (self.engine.launch(), timeline) {
            (Some(record), _) => {
                let place = match self.engine.execution() {
                    Some(_) => "in",
                    None if self.engine.has_launch_ended() => "after",
                    None => "before",
                };
                format!("{place} launch {} of {}", record.index, shorten(&record.name))
            }
            _ if side == Side::Gpu => "no kernel is running".into(),
            (_, Some(it)) if it.position() == it.start() => "start of the recording".into(),
            (_, Some(it)) => format!("at {}", it.position()),
            (_, None) => "stopped".into(),
        };
        Reason::note(StopKind::Moved, &text)
    }

    /// Moves the selection to where a motion ended, and leaves the stop for that target to pick up.
    ///
    /// `arrival` is the reason if the motion did just what was asked, on the selected thread.
    pub(super) fn stopped(&mut self, cause: Result<Cause>, arrival: Option<Reason>) {
        let cause = cause.unwrap_or_else(|error| Cause::Notice(format!("error: {error}")));
        self.run.is_at_end = cause == Cause::End;
        self.run.goes_on = matches!(cause, Cause::Loaded | Cause::Exec);
        self.run.hit = None;
        self.run.ends_in = None;
        self.run.python_breakpoint =
            if let Cause::PythonLine(breakpoint) = cause { breakpoint } else { None };
        let is_python_line = matches!(cause, Cause::PythonLine(_) | Cause::PythonNotice(_));
        self.python_frame = if is_python_line { Some(0) } else { None };
        if cause == Cause::Interrupted {
            self.interrupt.store(false, Ordering::Relaxed);
        }
        if let Ok(timeline) = self.engine.timeline_mut() {
            timeline.note_stop(&cause, self.run.is_backward());
        }
        self.stops += 1;
        if cause == Cause::Exec {
            self.files.note_exec();
            self.symbols = Default::default();
        }
        self.update_files();
        self.choose_libraries(is_python_line);
        let keeps_selection = arrival.is_some()
            && matches!(cause, Cause::Arrived | Cause::Notice(_) | Cause::LaunchStart(_) | Cause::CutShort);
        self.side = match cause {
            Cause::Loaded => Side::Gpu,
            Cause::HostBreakpoint | Cause::HostWatch(_) | Cause::Signal(_) => Side::Cpu,
            _ if self.engine.launch().is_some() => Side::Gpu,
            _ => Side::Cpu,
        };
        if !keeps_selection || self.side == Side::Gpu {
            self.thread = self.engine.process().current_thread();
        }
        self.refocus(&cause, keeps_selection);

        for view in &mut self.views {
            view.pending = None;
        }
        if !self.report_hit(&cause) {
            let reason = Reason::of(cause).or(arrival).unwrap_or_else(|| self.whereabouts(self.side));
            for side in Side::BOTH {
                if side == self.side || matches!(reason, Reason::Exited(_)) {
                    self.views[side as usize].pending = Some(reason.clone());
                }
            }
        }
        if self.run.goes_on {
            self.relocate_watchpoints();
        } else {
            self.remember_watched_values();
        }
    }

    /// Chooses the lane to focus after a stop. It keeps the same lane if that is among those that the stop concerns.
    fn refocus(&mut self, cause: &Cause, keeps_selection: bool) {
        self.run.forget_other_hits();
        let (Some(record), Some(execution)) = (self.engine.launch(), self.engine.execution()) else { return };
        let before = self.focus;
        let is_still_there =
            before.launch == record.index && execution.lane(before.lane) != LaneState::NotStarted;
        let candidates: Vec<LaneId> = match cause {
            Cause::Fault(isa::Fault { lane, .. }) | Cause::DeviceWatch(_, lane) => vec![*lane],
            _ if keeps_selection && is_still_there => vec![before.lane],
            Cause::DeviceBreakpoint => self.triggers.lanes_hit(execution).collect(),
            _ => execution.next_issue().into_iter().flat_map(lanes_of).collect(),
        };
        let lane = if candidates.contains(&before.lane) {
            before.lane
        } else {
            candidates.first().copied().unwrap_or_default()
        };
        self.focus = Focus { launch: record.index, lane };
        if *cause == Cause::DeviceBreakpoint && !self.run.follows() {
            self.run.other_hits = candidates.into_iter().rev().filter(|&other| other != lane).collect();
        }
    }

    /// The position, and what runs there.
    pub fn describe_position(&self) -> Result<String> {
        let position = self.engine.timeline().ok_or_else(needs_recording)?.position();
        Ok(match (self.engine.launch(), self.engine.execution()) {
            (Some(it), Some(_)) => {
                format!("{position}  {}, {}", it.name, lane_name(&it.launch, self.focus.lane))
            }
            (Some(it), None) => format!("{position}  {}", it.name),
            (None, _) => format!("{position}  thread {}", self.engine.process().current_thread()),
        })
    }
}
