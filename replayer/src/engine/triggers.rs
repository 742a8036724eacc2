//! *Triggers* and *causes*: what makes a run stop early, and the reason that it gives when it does.
//!
//! A session fills [`Triggers`] from the debugger's breakpoints and watchpoints, and hands it to each motion. The
//! motion returns a [`Cause`].

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use rewarp_api::isa::{self, Execution, Fault, Issue, LaneId};
use rewarp_host::replay as host;
use rewarp_schema::device::{Action, Operation, Region, Work};
use rewarp_schema::{CodeAddr, HostAddr, LaunchIndex, Outcome};

use super::StepRange;
use super::launch::lanes_of;
use crate::condition::Condition;

#[derive(Default)]
pub struct Triggers {
    pub host_breakpoints: BTreeSet<HostAddr>,
    pub host_watches: Vec<host::Watch>,
    pub device_breakpoints: BTreeSet<CodeAddr>,
    /// Lets a device breakpoint pass over the lanes for which the condition is known to be false.
    pub conditions: BTreeMap<CodeAddr, Condition>,
    pub device_watches: Vec<DeviceWatch>,
    pub events: Vec<EventTrigger>,
    pub python: super::python::Triggers,
    /// For one motion: a step into a launch.
    pub next_launch: bool,
    /// For one motion: what a step of the focused lane passes.
    pub step_range: Option<StepRange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceWatch {
    pub watch: isa::Watch,
    /// For shared or local memory, the one launch in which it exists.
    pub launch: Option<LaunchIndex>,
    /// Both sides see this memory, and a watch on the host catches all else that writes it.
    pub kernels_only: bool,
}

pub struct EventTrigger {
    pub kind: EventKind,
    pub pattern: Option<Regex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum EventKind {
    Launch,
    Copy,
    Error,
}

/// Why the timeline is where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The step is done, or the position that was asked for is reached.
    Arrived,
    HostBreakpoint,
    HostWatch(host::Watch),
    Signal(i32),
    /// The start of a Python line: at this breakpoint, or else at the end of a step.
    PythonLine(Option<u32>),
    /// The start of a Python line, for a reason that the user must be told in words.
    PythonNotice(String),
    DeviceBreakpoint,
    DeviceWatch(isa::Watch, LaneId),
    /// A runtime call has written watched device memory. A recording tells by which of its device records.
    CopyWatch {
        watch: isa::Watch,
        record: Option<usize>,
    },
    Fault(Fault),
    /// The start of a launch that the user has asked to stop at, with its name.
    LaunchStart(String),
    /// The recording was interrupted at this step of a launch.
    CutShort,
    /// Something that the user must be told in words.
    Notice(String),
    /// A running program has loaded device code, in which breakpoints may now find a place.
    Loaded,
    /// A running program has become another.
    Exec,
    Exited(Outcome),
    Start,
    End,
    Interrupted,
}

impl Triggers {
    pub fn host_goal(&self) -> host::Goal<'_> {
        let breakpoints = Some(&self.host_breakpoints);
        host::Goal { breakpoints, watches: &self.host_watches, ..host::Goal::default() }
    }

    pub fn concern_host(&self) -> bool {
        !self.host_breakpoints.is_empty() || !self.host_watches.is_empty()
    }

    pub fn watches_in(&self, launch: LaunchIndex) -> Vec<isa::Watch> {
        let live = self.device_watches.iter().filter(|it| it.launch.is_none_or(|only| only == launch));
        live.map(|it| it.watch.clone()).collect()
    }

    /// The watches that a copy or a fill can trigger.
    pub fn copy_watches(&self) -> impl Iterator<Item = &isa::Watch> {
        self.device_watches.iter().filter(|it| !it.kernels_only && it.watch.writes).map(|it| &it.watch)
    }

    pub fn wants(&self, kind: EventKind, text: &str) -> bool {
        let mut of_kind = self.events.iter().filter(|trigger| trigger.kind == kind);
        self.next_launch && kind == EventKind::Launch
            || of_kind.any(|trigger| trigger.pattern.as_ref().is_none_or(|pattern| pattern.is_match(text)))
    }

    /// Describes a copy or a failed call, if the user has asked to stop at it.
    pub fn stops_at(&self, action: &Action) -> Option<String> {
        let (kind, text) = match action {
            _ if self.events.is_empty() => return None,
            Action::Failed { function, error } => (EventKind::Error, format!("{function} returns {error}")),
            Action::Ran(Operation { work: Work::Copy { from, to }, .. }) => {
                (EventKind::Copy, describe_copy(from, to))
            }
            _ => return None,
        };
        if self.wants(kind, &text) { Some(text) } else { None }
    }

    /// The lanes that are about to execute a breakpoint whose condition may hold, lowest first.
    pub fn lanes_hit<'a>(&'a self, execution: &'a dyn Execution) -> impl Iterator<Item = LaneId> + 'a {
        let issue = execution.next_issue().filter(|issue| self.device_breakpoints.contains(&issue.pc));
        issue.into_iter().flat_map(|issue| {
            let condition = self.conditions.get(&issue.pc);
            lanes_of(Issue {
                lanes: condition.map_or(issue.lanes, |it| it.filter(execution, issue)),
                ..issue
            })
        })
    }

    /// Whether `lane`, or with `None` any lane, is at a breakpoint.
    pub fn hits(&self, execution: &dyn Execution, lane: Option<LaneId>) -> bool {
        self.lanes_hit(execution).any(|hit| lane.is_none_or(|lane| lane == hit))
    }
}

fn describe_copy(from: &Region, to: &Region) -> String {
    let side = |region: &Region| if region.on_host { "host" } else { "device" };
    let bytes = to.width.saturating_mul(to.rows).saturating_mul(to.slices);
    format!("copy of {bytes} bytes from {} {:#x} to {} {:#x}", side(from), from.start, side(to), to.start)
}
