//! The Python breakpoints and the Python step that a run is to stop for.
//!
//! They are one part of the engine's triggers. `python/lines` finds the places where they apply.

use std::path::Path;
use std::rc::Rc;

use rewarp_symbols::python::Code;

#[derive(Default)]
pub struct Triggers {
    pub breakpoints: Vec<Breakpoint>,
    /// The step in progress. It lasts for one motion.
    pub step: Option<Step>,
}

/// A breakpoint that the user has set in a Python file. The debugger passes it on, since it cannot resolve it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Breakpoint {
    pub id: u32,
    /// A path, or its last parts.
    pub file: String,
    pub line: u32,
    pub condition: Option<String>,
    /// How many hits are still to be passed.
    pub ignore: u32,
}

/// Stops where a thread begins a line, in either direction.
pub struct Step {
    pub thread_pointer: u64,
    /// The step does not stop in a frame that has more callers than this.
    pub most_callers: usize,
    /// The code of the frames that it began in.
    pub codes: Vec<Rc<Code>>,
    /// It also stops in any other code of the user's.
    pub enters_calls: bool,
    /// It also stops in the middle of a line, where a call returns.
    pub stops_at_return: bool,
}

impl Triggers {
    pub fn is_empty(&self) -> bool {
        self.breakpoints.is_empty() && self.step.is_none()
    }

    /// Whether this hit of breakpoint `id` is to be passed.
    pub fn ignores(&mut self, id: u32) -> bool {
        let Some(breakpoint) = self.breakpoints.iter_mut().find(|it| it.id == id && it.ignore > 0) else {
            return false;
        };
        breakpoint.ignore -= 1;
        true
    }
}

impl Breakpoint {
    pub fn is_in(&self, file: &str) -> bool {
        Path::new(file).ends_with(self.file.trim_start_matches("./"))
    }
}
