//! Finds each thread's Python frames.
//!
//! The interpreter has a list of thread states. A thread's own is known by its `pthread_t`, and leads to a chain of
//! frames.

use std::rc::Rc;

use super::code::UNIT_BYTES;
use super::{Code, Reader};
use crate::{Line, Scope};

const MOST_THREADS: usize = 1 << 12;
const MOST_FRAMES: usize = 1 << 14;
/// A frame whose owner is this or higher only marks where C has called the interpreter.
const FIRST_SHIM_OWNER: u8 = 3;
/// The functions in which a thread waits while PyTorch's own threads run its backward pass.
const BACKWARD_WAITS: [&str; 3] = ["_engine_run_backward", "backward", "grad"];
const AUTOGRAD_FOLDER: &str = "/torch/autograd/";

#[derive(Clone, Debug)]
pub struct Frame {
    pub address: u64,
    pub code: Rc<Code>,
    /// The address of the instruction that it began last.
    pub instruction: u64,
}

impl Frame {
    /// The line of its instruction. `None` between lines, and before the first.
    pub fn exact_line(&self) -> Option<u32> {
        self.code.line_at(self.instruction)
    }

    pub fn line(&self) -> u32 {
        let begun = self.code.lines.iter().take_while(|run| run.addresses.start <= self.instruction);
        begun.last().map_or(self.code.first_line, |run| run.line)
    }

    /// Whether the frame has run its prologue. Until then, Python itself does not show it.
    fn is_set_up(&self) -> bool {
        self.code.prologue_end.is_none_or(|end| self.instruction >= end)
    }

    pub fn scope(&self) -> Scope {
        let line = Line { file: self.code.file.clone(), line: self.line() };
        Scope { id: 0, function: self.code.name.clone(), line: Some(line) }
    }
}

impl Reader<'_> {
    /// The address of each `PyThreadState`.
    fn thread_states(&self) -> Vec<u64> {
        let image = &self.interpreter.image;
        let runtime = image.runtime.wrapping_add(self.interpreter.bias);
        let list = |first, next| std::iter::successors(first, move |&item| self.pointer(item, next));
        let interpreters =
            list(self.pointer(runtime, image.lists.interpreters_head), image.lists.interpreter_next);
        let threads = interpreters
            .take(MOST_THREADS)
            .flat_map(|it| list(self.pointer(it, image.lists.threads_head), self.layout.thread_next));
        threads.take(MOST_THREADS).collect()
    }

    /// Innermost first.
    fn frames_of_state(&self, state: u64) -> impl Iterator<Item = Frame> {
        let mut first = self.pointer(state, self.layout.thread_frame);
        if let Some(current_frame) = self.layout.cframe_current_frame {
            first = first.and_then(|cframe| self.pointer(cframe, current_frame));
        }
        let addresses =
            std::iter::successors(first, |&frame| self.pointer(frame, self.layout.frame_previous));
        addresses.take(MOST_FRAMES).filter_map(|address| self.frame_at(address))
    }

    fn frame_at(&self, address: u64) -> Option<Frame> {
        if let Some(owner) = self.layout.frame_owner
            && self.array::<1>(address, owner)?[0] >= FIRST_SHIM_OWNER
        {
            return None;
        }
        let code = self.code(self.object(address, self.layout.frame_code)?)?;
        Some(Frame { address, instruction: self.instruction(address, &code)?, code })
    }

    /// What [`Frame::instruction`] is now, for the frame at `address`.
    pub fn instruction(&self, address: u64, code: &Code) -> Option<u64> {
        if self.layout.minor > 10 {
            return self.word(address, self.layout.frame_instruction);
        }
        let index = self.int(address, self.layout.frame_instruction)?;
        Some(code.start.wrapping_add_signed(i64::from(index) * UNIT_BYTES as i64))
    }

    /// A thread's frames, innermost first, with those still being set up. `thread_pointer` is the thread's `fs` base,
    /// which is also its `pthread_t`.
    fn all_frames(&self, thread_pointer: u64) -> impl Iterator<Item = Frame> {
        let states = self.thread_states().into_iter();
        let own =
            states.filter(move |&state| self.word(state, self.layout.thread_id) == Some(thread_pointer));
        own.flat_map(|state| self.frames_of_state(state))
    }

    /// The thread's innermost frame, even if that is still being set up.
    pub fn running_frame(&self, thread_pointer: u64) -> Option<Frame> {
        self.all_frames(thread_pointer).next()
    }

    /// Innermost first.
    pub fn frames(&self, thread_pointer: u64) -> Vec<Frame> {
        self.all_frames(thread_pointer).filter(Frame::is_set_up).collect()
    }

    /// The thread's innermost frame that is the user's own.
    pub fn users_frame(&self, thread_pointer: u64) -> Option<Frame> {
        self.all_frames(thread_pointer).find(|frame| frame.is_set_up() && frame.code.is_users)
    }

    /// The thread whose Python code this thread works for. That is itself, unless it has no frames and runs another
    /// thread's backward pass.
    pub fn principal(&self, thread_pointer: u64) -> u64 {
        if self.running_frame(thread_pointer).is_some() {
            return thread_pointer;
        }
        let is_waiting = |frame: Frame| {
            frame.code.file.contains(AUTOGRAD_FOLDER) && BACKWARD_WAITS.contains(&frame.code.name.as_str())
        };
        let mut waiting = self.thread_states();
        waiting.retain(|&state| self.frames_of_state(state).next().is_some_and(is_waiting));
        match waiting[..] {
            [state] => self.word(state, self.layout.thread_id).unwrap_or(thread_pointer),
            _ => thread_pointer,
        }
    }
}
