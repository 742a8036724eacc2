//! Why a target has stopped, as its debugger is told.
//!
//! An engine gives a [`Cause`]. That becomes a [`Reason`], which the remote protocol can express, and a [`StopKind`],
//! on which the scripts base their decisions.

use std::fmt;

use rewarp_schema::Outcome;

use super::Access;
use crate::engine::Cause;
use crate::printable;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reason {
    #[default]
    Step,
    Breakpoint,
    Watch(u64, Access),
    Signal(i32),
    /// A stop that the debugger only shows, in these words.
    Note(StopKind, String),
    /// A function that the debugger has called cannot go on.
    Refused(String),
    Exec,
    Exited(Outcome),
    Start,
    End,
}

/// The class of a stop. The scripts branch on this, and never on a reason's text, which is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopKind {
    Step,
    Breakpoint,
    Watchpoint,
    /// A signal, or a kernel's fault.
    Fault,
    ReverseStep,
    /// The start of a Python line, by a step or at a breakpoint.
    PythonLine,
    Focus,
    LastWrite,
    /// The start of a launch that the user has asked to stop at.
    Launch,
    Interrupted,
    /// The start or the end of the program.
    Boundary,
    /// The target has only moved to a position.
    Moved,
    Other,
}

impl Reason {
    pub fn note(kind: StopKind, text: &str) -> Self {
        Reason::Note(kind, printable(text))
    }

    pub fn reverse_step() -> Self {
        Reason::note(StopKind::ReverseStep, "reverse step")
    }

    /// The reason to report for a cause. Returns `None` for a motion that has only arrived.
    pub fn of(cause: Cause) -> Option<Self> {
        Some(match cause {
            Cause::Arrived => return None,
            Cause::HostBreakpoint | Cause::DeviceBreakpoint => Reason::Breakpoint,
            Cause::HostWatch(it) => {
                Reason::Watch(it.range.start.0, Access { reads: it.reads, writes: it.writes })
            }
            Cause::DeviceWatch(it, _) | Cause::CopyWatch { watch: it, .. } => {
                Reason::Watch(it.range.start.0, Access { reads: it.reads, writes: it.writes })
            }
            Cause::Signal(signal) => Reason::Signal(signal),
            Cause::PythonLine(Some(id)) => Reason::note(StopKind::PythonLine, &format!("breakpoint {id}")),
            Cause::PythonLine(None) => Reason::note(StopKind::PythonLine, "step"),
            Cause::PythonNotice(text) => Reason::note(StopKind::PythonLine, &text),
            Cause::Fault(fault) => Reason::note(StopKind::Fault, &fault.message),
            Cause::LaunchStart(name) => Reason::note(StopKind::Launch, &name),
            Cause::CutShort => Reason::note(StopKind::Other, "the recording was interrupted here"),
            Cause::Notice(text) => Reason::note(StopKind::Other, &text),
            Cause::Loaded => Reason::note(StopKind::Other, "device code was loaded"),
            Cause::Exec => Reason::Exec,
            Cause::Exited(outcome) => Reason::Exited(outcome),
            Cause::Start => Reason::Start,
            Cause::End => Reason::End,
            Cause::Interrupted => Reason::note(StopKind::Interrupted, "interrupted"),
        })
    }

    pub fn kind(&self) -> StopKind {
        match self {
            Reason::Step => StopKind::Step,
            Reason::Breakpoint => StopKind::Breakpoint,
            Reason::Watch(..) => StopKind::Watchpoint,
            Reason::Signal(_) => StopKind::Fault,
            Reason::Note(kind, _) => *kind,
            Reason::Refused(_) | Reason::Exec => StopKind::Other,
            Reason::Exited(_) | Reason::Start | Reason::End => StopKind::Boundary,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Step => f.write_str("step"),
            Reason::Breakpoint => f.write_str("breakpoint"),
            Reason::Watch(address, _) => write!(f, "watchpoint at {address:#x}"),
            Reason::Signal(signal) => write!(f, "signal {signal}"),
            Reason::Note(_, text) | Reason::Refused(text) => f.write_str(text),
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
