//! The Python side of a session: the selected thread's frames, `py step` and its relatives, and notes at a stop.
//!
//! In a launch, the Python frames are those of the call that asked for it, which may lie well before the position.

use rewarp_schema::{EventIndex, HostAddr, LaunchIndex, Step};

use super::{Session, StopKind};
use crate::engine::{Cause, Output};
use crate::position::{Destination, Position};
use crate::python::{self, Breakpoint, Frame, Interpreter, Reader};
use crate::stepping::StepKind;
use crate::symbols::{caller_in_python, host_frames, interpreter, is_python_file, is_toolkit_file};
use crate::{Error, Result};

/// One thread's Python frames.
pub struct Stack {
    pub interpreter: Interpreter,
    pub thread_pointer: u64,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The index of the selected one.
    pub selected: usize,
}

impl Stack {
    pub fn frame(&self) -> Result<&Frame> {
        let none =
            || Error::refused("this thread runs no Python here; `py step` goes to the next line of yours");
        self.frames.get(self.selected).ok_or_else(none)
    }

    /// How many callers the selected frame has.
    pub fn callers(&self) -> Result<usize> {
        self.frame()?;
        Ok(self.frames.len() - 1 - self.selected)
    }
}

pub fn no_python() -> Error {
    Error::refused("this process runs no Python that rewarp can read here: CPython 3.10 to 3.14, with a GIL")
}

impl Session {
    pub fn with_python_reader<T>(&self, interpreter: &Interpreter, look: impl FnOnce(&Reader) -> T) -> T {
        look(&interpreter.reader(&|at, into| self.engine.process().read(HostAddr(at), into)))
    }

    /// The Python frames at the host's present position.
    fn present_stack(&mut self, is_for_launch: bool) -> Result<Stack> {
        let process = self.engine.process();
        let interpreter = interpreter(process, &self.scratch, &mut self.symbols).ok_or_else(no_python)?;
        let thread = if is_for_launch { process.current_thread() } else { self.thread };
        let own = process.registers(thread).map_or(0, |registers| registers.general.fs_base);
        let thread_pointer = self.with_python_reader(&interpreter, |reader| reader.principal(own));
        let frames = self.with_python_reader(&interpreter, |reader| reader.frames(thread_pointer));
        let users = frames.iter().position(|frame| frame.code.is_users);
        let selected = self.python_frame.filter(|&index| index < frames.len()).or(users).unwrap_or(0);
        Ok(Stack { interpreter, thread_pointer, frames, selected })
    }

    /// The call that asked for the launch that the position is in.
    fn submission(&self) -> Option<EventIndex> {
        self.engine.timeline()?;
        Some(self.engine.launch()?.submitted)
    }

    /// Goes to `destination` if there is one, calls `look`, and comes back.
    pub(super) fn visiting<T>(
        &mut self,
        destination: Option<Destination>,
        look: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (Some(destination), Some(timeline)) = (destination, self.engine.timeline()) else {
            return look(self);
        };
        let here = timeline.position();
        let result = match self.moving(|timeline, _| timeline.go(destination)) {
            Ok(Cause::Interrupted) => Err(Error::Interrupted),
            arrival => arrival.and_then(|_| look(self)),
        };
        self.moving(|timeline, _| timeline.go(here.into()))?;
        result
    }

    /// Calls `look` with the Python frames. In a launch, the host is first put at the call that asked for that
    /// launch.
    pub fn with_python_stack<T>(&mut self, look: impl FnOnce(&mut Self, Stack) -> Result<T>) -> Result<T> {
        let is_for_launch = self.engine.launch().is_some();
        let has_host = !self.engine.process().threads().is_empty();
        let destination = if has_host { self.submission().map(Destination::BeforeEvent) } else { None };
        self.visiting(destination, |session| {
            let stack = session.present_stack(is_for_launch)?;
            look(session, stack)
        })
    }

    pub fn python_stack(&mut self) -> Result<Stack> {
        self.with_python_stack(|_, stack| Ok(stack))
    }

    pub fn step_python(&mut self, mut kind: StepKind, reverse: bool, output: Output) -> Result<()> {
        let timeline = self.engine.timeline_mut()?;
        let origin = timeline.position();
        if !timeline.may_run_python() {
            return Err(no_python());
        }
        // Going backward out of a kernel ends at the line that launched it.
        if kind == StepKind::Out && reverse && self.engine.launch().is_some() {
            kind = StepKind::Over;
        }
        let step = match self.python_stack() {
            Ok(stack) => {
                python::Step::new(kind, reverse, stack.thread_pointer, &stack.frames[stack.selected..])
            }
            // The interpreter has yet to be loaded.
            Err(_) => python::Step::new(kind, reverse, 0, &[]),
        };
        if kind == StepKind::Out && step.codes.is_empty() {
            return Err(Error::refused("this is the outermost Python frame of yours"));
        }
        self.triggers.python.step = Some(step);
        self.run.python_step_origin = if kind == StepKind::Into && !reverse { Some(origin) } else { None };
        self.run_on(reverse, output)
    }

    /// Call this when a run has stopped for `cause`. If a `py step` has passed the launch of a kernel that is written
    /// in Python, this goes to that kernel's start.
    pub(super) fn enter_python_kernel(&mut self, cause: Result<Cause>) -> Result<Cause> {
        if let (Ok(Cause::PythonLine(_)), Some(origin)) = (&cause, self.run.python_step_origin)
            && let Some(launch) = self.python_launch_since(origin)
        {
            return self.moving(|timeline, _| timeline.go(Destination::Launch(launch, Step(0))));
        }
        cause
    }

    /// The first launch between `origin` and here whose kernel was written in Python.
    fn python_launch_since(&self, origin: Position) -> Option<LaunchIndex> {
        let now = self.engine.timeline()?.position();
        let modules = self.engine.modules();
        let launches = self.engine.launches();
        let later = &launches[launches.partition_point(|it| it.event < origin.event())..];
        let found = later.iter().filter(|it| origin.launch() < Some(it.index)).find(|launch| {
            if !(origin.event()..now.event()).contains(&launch.submitted) {
                return false;
            }
            let Ok(module) = modules.get(launch.module) else { return false };
            let kernel = module.kernels().iter().find(|kernel| kernel.name == launch.launch.kernel);
            let code = kernel.and_then(|kernel| module.function(kernel.entry));
            let instructions = code.into_iter().flat_map(|(_, range)| module.disassemble(range));
            let mut lines = instructions.filter_map(|(pc, _)| module.line(pc));
            lines.any(|line| is_python_file(&line.file) && !is_toolkit_file(&*line.file))
        });
        found.map(|launch| launch.index)
    }

    /// Tells the user, once each, of breakpoints on lines that have no code. That is known only when the file has
    /// been loaded.
    pub(super) fn explain_python_breakpoints(&mut self) {
        let Ok(timeline) = self.engine.timeline_mut() else { return };
        let modules = &timeline.host_in_place().python.modules;
        let mut notes = Vec::new();
        for breakpoint in &self.triggers.python.breakpoints {
            let Breakpoint { id, file, line, .. } = breakpoint;
            let mut own = modules.iter().filter(|module| breakpoint.is_in(&module.file)).peekable();
            let is_loaded = own.peek().is_some();
            if own.clone().any(|module| module.functions.is_none()) {
                continue;
            }
            let text = match own.filter_map(|module| module.line_with_code(*line)).min() {
                Some(found) if found == *line => continue,
                Some(found) => format!("line {line} of {file} has no code, so it is at line {found}"),
                None if is_loaded => format!("{file} has no code at or after line {line}"),
                None if self.run.is_at_end => format!("the program has run no file {file}"),
                None => continue,
            };
            if self.explained_breakpoints.insert(*id) {
                notes.push(format!("[breakpoint {id}: {text}]"));
            }
        }
        notes.into_iter().for_each(|note| self.note(note));
    }

    /// After a fault, a `last` or a stop at a launch, says which Python line it belongs to.
    pub(super) fn note_python_caller(&mut self, kind: StopKind) {
        let has_python = interpreter(self.engine.process(), &self.scratch, &mut self.symbols).is_some();
        if !has_python || ![StopKind::LastWrite, StopKind::Fault, StopKind::Launch].contains(&kind) {
            return;
        }
        let frames = match self.engine.launch().map(|launch| launch.index) {
            Some(launch) => self.launch_frames(&[launch]).map(|all| all.concat()),
            None => Ok(host_frames(self.engine.process(), &self.scratch, &mut self.symbols)),
        };
        let launch = self.engine.launch().map(|launch| launch.index);
        let caller = frames.and_then(|frames| {
            let forward = launch.map(|launch| self.forward_line(launch, &frames)).transpose()?.flatten();
            let forward = forward.map(|line| format!(", for the forward pass of {line}")).unwrap_or_default();
            Ok(caller_in_python(&frames).map(|caller| caller + &forward))
        });
        match caller {
            Ok(Some(caller)) => self.note(format!("[{caller}]")),
            Ok(None) => {}
            Err(error) => tracing::info!("the Python line of a stop is unknown: {error}"),
        }
    }
}
