//! Tells each target's debugger where it has stopped, and why.

use std::fmt;
use std::sync::atomic::Ordering;

use rewarp_analysis::Fidelity;
use rewarp_api::isa::{self, LaneId, LaneState};
use rewarp_schema::{LaunchIndex, Outcome, Step};

use super::{Access, Session};
use crate::engine::{Cause, lanes_of, needs_recording};
use crate::symbols::shorten;
use crate::target::{Library, Side, Thread, ThreadId, lane_name};
use crate::{Result, printable};

/// A longer launch is compared with its recording only on request, since that takes a whole run.
const STEPS_COMPARED_UNASKED: Step = Step(20_000_000);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reason {
    #[default]
    Step,
    Breakpoint,
    Watch(u64, Access),
    Signal(i32),
    Note(String),
    /// A function that the debugger has called cannot go on.
    Refused(String),
    Exec,
    Exited(Outcome),
    Start,
    End,
}

impl Reason {
    /// `None` for a motion that has only arrived.
    pub fn of(cause: Cause) -> Option<Self> {
        Some(match cause {
            Cause::Arrived => return None,
            Cause::HostBreakpoint | Cause::DeviceBreakpoint => Reason::Breakpoint,
            Cause::HostWatch(it) => {
                Reason::Watch(it.range.start.0, Access { reads: it.reads, writes: it.writes })
            }
            Cause::DeviceWatch(it, _) => {
                Reason::Watch(it.range.start.0, Access { reads: it.reads, writes: it.writes })
            }
            Cause::Signal(signal) => Reason::Signal(signal),
            Cause::Fault(fault) => Reason::Note(printable(&fault.message)),
            Cause::Notice(text) => Reason::Note(printable(&text)),
            Cause::Loaded => Reason::Note("device code was loaded".into()),
            Cause::Exec => Reason::Exec,
            Cause::Exited(outcome) => Reason::Exited(outcome),
            Cause::Start => Reason::Start,
            Cause::End => Reason::End,
            Cause::Interrupted => Reason::Note("interrupted".into()),
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Step => f.write_str("step"),
            Reason::Breakpoint => f.write_str("breakpoint"),
            Reason::Watch(address, _) => write!(f, "watchpoint at {address:#x}"),
            Reason::Signal(signal) => write!(f, "signal {signal}"),
            Reason::Note(text) | Reason::Refused(text) => f.write_str(text),
            Reason::Exec => f.write_str("exec"),
            Reason::Exited(Outcome::Exited(status)) => {
                write!(f, "the program has exited with status {status}")
            }
            Reason::Exited(Outcome::Signaled(signal)) => {
                write!(f, "the program was ended by signal {signal}")
            }
            Reason::Exited(Outcome::Failed(reason)) => f.write_str(reason),
            Reason::Start => f.write_str("start of the recording (history boundary)"),
            Reason::End => f.write_str("end of the recording (history boundary)"),
        }
    }
}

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

/// What one target's debugger has been told.
#[derive(Default)]
pub struct View {
    pub report: Report,
    /// A stop that it will be told of when it next resumes.
    pub pending: Option<Reason>,
    shown: Option<(u64, u64, u32)>,
    libraries: Vec<Library>,
}

impl Session {
    pub fn report(&self, side: Side) -> &Report {
        &self.views[side as usize].report
    }

    /// Begins afresh with a debugger that has just connected.
    pub fn attach(&mut self, side: Side) {
        self.forget_interrupt();
        let view = std::mem::take(&mut self.views[side as usize]);
        let known = Some(view.report.reason).filter(|_| view.shown == Some(self.present(side)));
        self.deliver(side, view.pending.or(known).unwrap_or_else(|| self.whereabouts(side)));
    }

    fn present(&self, side: Side) -> (u64, u64, u32) {
        let LaneId { block, thread } = if side == Side::Gpu { self.focus.1 } else { LaneId::default() };
        let warp = self.engine.execution().map_or(0, |execution| thread / execution.warp_size());
        (self.stops, block, warp)
    }

    pub(super) fn is_stale(&self, side: Side) -> bool {
        self.views[side as usize].shown != Some(self.present(side))
    }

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
        Reason::Note(printable(&match (self.engine.launch(), timeline) {
            (Some(record), _) => {
                let place = match self.engine.execution() {
                    Some(_) => "in",
                    None if timeline.is_none_or(|it| it.boundary_only().is_some()) => "before",
                    None => "after",
                };
                format!("{place} launch {} of {}", record.index, shorten(&record.name))
            }
            _ if side == Side::Gpu => "no kernel is running".into(),
            (_, Some(it)) if it.position() == it.start() => "start of the recording".into(),
            (_, Some(it)) => format!("at {}", it.position()),
            (_, None) => "stopped".into(),
        }))
    }

    /// Moves the selection to where a motion ended, and leaves the stop for that target to pick up.
    ///
    /// `arrival` is the reason if the motion did just what was asked, on the selected thread.
    pub(super) fn stopped(&mut self, cause: Result<Cause>, arrival: Option<Reason>) {
        let cause = cause.unwrap_or_else(|error| Cause::Notice(format!("error: {error}")));
        self.run.is_at_end = cause == Cause::End;
        self.interrupt.fetch_and(cause != Cause::Interrupted, Ordering::Relaxed);
        self.stops += 1;
        self.update_files();
        let in_launch = self.engine.launch().is_some();
        let stays = arrival.is_some() && matches!(cause, Cause::Arrived | Cause::Notice(_));
        self.side = match cause {
            Cause::DeviceWatch(..) | Cause::Loaded => Side::Gpu,
            Cause::HostBreakpoint | Cause::HostWatch(_) | Cause::Signal(_) => Side::Cpu,
            _ if in_launch => Side::Gpu,
            _ => Side::Cpu,
        };
        if !stays || self.side == Side::Gpu {
            self.thread = self.engine.process().current_thread();
        }
        self.refocus(&cause, stays);
        self.run.goes_on = matches!(cause, Cause::Loaded | Cause::Exec);
        let is_copy = matches!(cause, Cause::DeviceWatch(_, None));
        let cause = match cause {
            Cause::DeviceWatch(watch, _) if self.triggers.is_for_host(&watch) => {
                let verb = if watch.reads { "accesses" } else { "writes" };
                Cause::Notice(format!(
                    "this thread {verb} {}, which the cpu target watches",
                    watch.range.start
                ))
            }
            cause => cause,
        };
        let reason = Reason::of(cause).or(arrival).unwrap_or_else(|| self.whereabouts(self.side));
        for side in Side::BOTH {
            self.views[side as usize].pending = match &reason {
                _ if side == self.side => Some(reason.clone()),
                Reason::Exited(_) => Some(reason.clone()),
                _ => is_copy.then(|| Reason::Note("a runtime call writes the watched device memory".into())),
            };
        }
    }

    fn refocus(&mut self, cause: &Cause, stays: bool) {
        self.run.other_hits.clear();
        let (Some(record), Some(execution)) = (self.engine.launch(), self.engine.execution()) else { return };
        let (launch, focus) = self.focus;
        let issued: Vec<LaneId> = match cause {
            Cause::Fault(isa::Fault { lane, .. }) | Cause::DeviceWatch(_, Some(lane)) => vec![*lane],
            _ if stays && launch == record.index && execution.lane(focus) != LaneState::NotStarted => {
                vec![focus]
            }
            Cause::DeviceBreakpoint => self.triggers.lanes_hit(execution).collect(),
            _ => execution.next_issue().into_iter().flat_map(lanes_of).collect(),
        };
        let lane = issued.iter().find(|&&lane| lane == focus).or(issued.first()).copied().unwrap_or_default();
        self.focus = (record.index, lane);
        if *cause == Cause::DeviceBreakpoint && !self.run.follows() {
            self.run.other_hits = issued.into_iter().rev().filter(|&other| other != lane).collect();
        }
    }

    pub fn fidelity(&mut self, index: LaunchIndex) -> Result<Fidelity> {
        if let Some(known) = self.fidelity.get(&index) {
            return Ok(known.clone());
        }
        let log = self.engine.timeline().ok_or_else(needs_recording)?.log();
        let fidelity = match self.engine.modules().get(log.launch(index)?.module) {
            Ok(module) => rewarp_host::on_all_cores(|| log.verify(index, module.clone()))?,
            Err(reason) => Fidelity::BoundaryOnly(reason),
        };
        Ok(self.fidelity.entry(index).or_insert(fidelity).clone())
    }

    /// On the first stop in a launch, says how far what is shown can be trusted.
    pub(super) fn introduce_launch(&mut self) {
        let Some(record) = self.engine.launch().filter(|it| self.run.introduced != Some(it.index)) else {
            return;
        };
        let (index, title) = (record.index, format!("launch {} of {}", record.index, shorten(&record.name)));
        let shape = format!("grid {}, block {}", record.launch.grid, record.launch.block);
        let is_long = record.steps.is_some_and(|steps| steps > STEPS_COMPARED_UNASKED);
        let fidelity = match is_long && !self.fidelity.contains_key(&index) {
            _ if self.engine.timeline().is_none() => return,
            true => format!("not compared with the recording yet; `gpu launch {index} --after` does that"),
            false => self.fidelity(index).map_or_else(|error| error.to_string(), |it| it.to_string()),
        };
        self.run.introduced = Some(index);
        self.note(format!("[{title}, {shape}: {fidelity}]"));
    }

    /// The position, and what runs there.
    pub fn describe_position(&self) -> Result<String> {
        let position = self.engine.timeline().ok_or_else(needs_recording)?.position();
        Ok(match (self.engine.launch(), self.engine.execution()) {
            (Some(it), Some(_)) => {
                format!("{position}  {}, {}", it.name, lane_name(&it.launch, self.focus.1))
            }
            (Some(it), None) => format!("{position}  {}", it.name),
            (None, _) => format!("{position}  thread {}", self.engine.process().current_thread()),
        })
    }
}
