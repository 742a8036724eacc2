//! The Python lines at which a run stops.

use std::path::Path;
use std::rc::Rc;

use rewarp_symbols::python::Code;

#[derive(Default)]
pub struct Triggers {
    pub breakpoints: Vec<Breakpoint>,
    /// For one motion.
    pub step: Option<Step>,
}

/// One of the debugger's own, which names a Python file.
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
    /// A frame with more frames than this behind it is passed.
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
