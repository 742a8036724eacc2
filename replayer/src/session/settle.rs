//! Ends a motion, once both targets show where it has stopped.
//!
//! After a motion, the debugger's script calls [`Session::settle`] in a loop. Each answer is a [`Next`], such as
//! "resume this target so that it learns of its stop". The last one says what to select and to print.

use rewarp_schema::HostAddr;

use super::hits::Hit;
use super::python_listing::describe_frame;
use super::{Reason, Session, StopKind};
use crate::python::Breakpoint;
use crate::target::{Side, ThreadId};

/// What the script must do next.
#[derive(serde::Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Next {
    /// Resume this target, which is answered with a stop of this kind, and ask again.
    PickUp { side: Side, kind: StopKind },
    /// The motion has only paused for new code. Look at the breakpoints again, resume this target, and ask again.
    GoOn { side: Side },
    /// Decide whether this hit stops the motion. If not, resume `side`. Then ask again.
    Judge { hit: Hit, side: Side, place: Selected },
    /// The motion is over.
    Show {
        place: Selected,
        kind: StopKind,
        /// For people: why it has stopped, and the program's output and rewarp's notes since the last stop.
        reason: String,
        text: String,
        python: PythonStop,
        /// The CPU target has left libraries out of its list. See `libraries.rs`.
        has_unlisted_libraries: bool,
    },
}

/// The Python side of a stop. The debugger cannot work it out, since the server handles Python's breakpoints alone.
#[derive(serde::Serialize)]
pub struct PythonStop {
    /// At a Python line, what to show instead of the interpreter's own frame.
    frame: Option<String>,
    /// The id of the Python breakpoint that was hit.
    hit: Option<u32>,
    /// The motion went backward. A `continue` among the breakpoint's commands keeps that direction.
    is_backward: bool,
    /// All Python breakpoints, with what is left of their ignore counts.
    breakpoints: Vec<Breakpoint>,
}

/// What the debugger is to select.
#[derive(serde::Serialize)]
pub struct Selected {
    side: Side,
    /// The thread of the CPU target, and that of the GPU target.
    threads: [ThreadId; 2],
    in_launch: bool,
    /// The CPU target's thread is at a function of a runtime, which has nothing to show.
    in_runtime_call: bool,
}

impl Session {
    /// Drops all that a script has set up, once it has left. The next debugger may have no script to settle its
    /// motions.
    pub fn forget_script(&mut self) {
        self.has_script = false;
        self.run = Default::default();
        self.watchpoints.scripted.clear();
        self.triggers.python.breakpoints.clear();
        self.forget_motion();
    }

    /// Delivers a pending stop without a resume, for a debugger that can drop its cached state by itself. Returns
    /// false if there is none, or if the debugger must handle it, as it must a breakpoint.
    pub fn take_stop(&mut self, side: Side) -> bool {
        let is_plain =
            |it: &mut Reason| matches!(it, Reason::Step | Reason::Note(..) | Reason::Start | Reason::End);
        let Some(reason) = self.views[side as usize].pending.take_if(is_plain) else { return false };
        self.deliver(side, reason);
        true
    }

    pub fn settle(&mut self) -> Next {
        for side in Side::BOTH {
            if let Some(reason) = &self.views[side as usize].pending {
                return Next::PickUp { side, kind: reason.kind() };
            }
        }
        if let Some(side) = Side::BOTH.into_iter().find(|&side| self.is_stale(side)) {
            self.views[side as usize].pending = Some(self.whereabouts(side));
            return Next::PickUp { side, kind: StopKind::Moved };
        }
        if std::mem::take(&mut self.run.goes_on) {
            return Next::GoOn { side: Side::Cpu };
        }
        if let Some(hit) = self.run.hit.take() {
            return Next::Judge { hit, side: self.run.stepping.unwrap_or(self.side), place: self.selected() };
        }

        self.introduce_launch();
        self.explain_copies();
        self.explain_python_breakpoints();
        if self.run.is_at_end
            && let Some(outcome) =
                self.engine.timeline().and_then(|timeline| timeline.log().trace().outcome())
        {
            self.note(format!("[{}]", Reason::Exited(outcome.clone())));
        }
        self.side = self.run.ends_in.unwrap_or(self.side);
        let python = self.python_stop();
        self.run.settle();
        self.forget_motion();
        let text = String::from_utf8_lossy(&std::mem::take(&mut self.unshown)).into_owned();
        let reason = &self.report(self.side).reason;
        Next::Show {
            place: self.selected(),
            kind: reason.kind(),
            reason: reason.to_string(),
            text,
            python,
            has_unlisted_libraries: self.listed_files.is_some(),
        }
    }

    fn python_stop(&mut self) -> PythonStop {
        let mut stop = PythonStop {
            frame: None,
            hit: self.run.python_breakpoint,
            is_backward: self.run.is_backward(),
            breakpoints: Vec::new(),
        };
        // A command that has not moved must not show the Python line again.
        if std::mem::replace(&mut self.python_shown, self.stops) == self.stops {
            return stop;
        }
        stop.breakpoints = self.triggers.python.breakpoints.clone();
        let kind = self.report(self.side).reason.kind();
        if kind == StopKind::PythonLine {
            stop.frame = Some(describe_frame(self).unwrap_or_else(|error| format!("{error}\n")));
        }
        self.note_python_caller(kind);
        stop
    }

    /// Drops what the script has asked for one motion only.
    fn forget_motion(&mut self) {
        self.triggers.conditions.clear();
        self.triggers.next_launch = false;
        self.triggers.step_range = None;
        self.triggers.python.step = None;
        self.watchpoints.lifted.clear();
        self.relocate_watchpoints();
    }

    fn selected(&self) -> Selected {
        let process = self.engine.process();
        let pc = process.registers(self.thread).map(|registers| HostAddr(registers.general.rip));
        Selected {
            side: self.side,
            threads: Side::BOTH.map(|side| self.selected_thread(side)),
            in_launch: self.engine.launch().is_some(),
            in_runtime_call: pc.is_some_and(|pc| process.is_runtime_call(pc)),
        }
    }
}
