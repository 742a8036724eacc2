//! Turns a step command, such as "step over", into the Python frames and code in which the step may end.

use super::{Frame, Step};
use crate::stepping::StepKind;

impl Step {
    /// `frames` are the selected frame and its callers. A step that begins in the user's code does not stop in
    /// libraries.
    pub fn new(kind: StepKind, reverse: bool, thread_pointer: u64, frames: &[Frame]) -> Self {
        let passes_libraries = frames.first().is_some_and(|frame| frame.code.is_users);
        let frames = if kind == StepKind::Out { frames.get(1..).unwrap_or_default() } else { frames };
        let wanted = frames.iter().filter(|frame| frame.code.is_users || !passes_libraries);
        let enters_calls = kind == StepKind::Into || frames.is_empty();
        Self {
            thread_pointer,
            most_callers: if enters_calls { usize::MAX } else { frames.len() - 1 },
            codes: wanted.map(|frame| frame.code.clone()).collect(),
            enters_calls,
            stops_at_return: kind == StepKind::Out && !reverse,
        }
    }
}
