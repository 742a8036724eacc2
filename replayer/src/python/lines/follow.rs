//! Decides whether a hit of a probe is a place to stop in Python.
//!
//! A probe fires when the interpreter fetches some bytecode. The frame does not show the new line until a few machine
//! instructions later, so this single-steps to there. It then tests the breakpoints and the step that are in force.

use rewarp_host::replay::{Goal, Stop};
use rewarp_schema::HostAddr;

use super::Halt;
use super::probes::Armed;
use crate::engine::{Cause, Output};
use crate::python::{Frame, Interpreter, condition, thread_pointer, with_reader};
use crate::timeline::{HostTrack, at_breakpoint};
use crate::{Error, Result};

/// The most machine instructions between a fetch and the frame's update, with room for two bytecodes that are fused.
const MOST_STEPS: usize = 200;

pub struct Follower<'a> {
    pub host: &'a mut HostTrack,
    pub interpreter: &'a Interpreter,
    pub armed: &'a Armed<'a>,
    pub goal: &'a Goal<'a>,
}

impl Follower<'_> {
    fn running_frame(&self) -> Result<Option<Frame>> {
        let machine = self.host.machine()?;
        Ok(with_reader(machine, self.interpreter, |reader| reader.running_frame(thread_pointer(machine))))
    }

    /// Reads the frame's current instruction again, and returns whether it has changed.
    fn update(&self, frame: &mut Frame) -> Result<bool> {
        let machine = self.host.machine()?;
        let now = with_reader(machine, self.interpreter, |it| it.instruction(frame.address, &frame.code));
        let old = frame.instruction;
        frame.instruction = now.unwrap_or(old);
        Ok(frame.instruction != old)
    }

    /// Steps on until the frame shows the line of the bytecode at `fetched`, which the interpreter has just read.
    /// Returns why to stop there, if there is a reason.
    ///
    /// The compiler may have moved that read ahead of the store for the instruction before. So there may be two
    /// stores to wait for, and another probe may be hit on the way.
    pub fn after_fetch(&mut self, mut fetched: HostAddr, output: Output) -> Result<Option<Halt>> {
        let Some(mut frame) = self.running_frame()? else { return Ok(None) };
        let Some(mut wanted) = frame.code.line_at(fetched.0) else { return Ok(None) };
        if frame.exact_line() == Some(wanted) {
            return self.judge(&frame, fetched, false);
        }
        let thread = self.host.machine()?.current_thread();
        let probes = Some(&self.armed.probes);
        let step = Goal { single_step: true, watches: self.goal.watches, probes, ..Goal::default() };
        let its_turn = Goal { thread: Some(thread), ..Goal::default() };
        for _ in 0..MOST_STEPS {
            let is_preempted = self.host.machine()?.current_thread() != thread;
            match self.host.run(if is_preempted { &its_turn } else { &step }, output)? {
                Stop::Reached => {}
                Stop::Probe(at) => {
                    if let Some(line) = frame.code.line_at(at.0).filter(|&line| line != wanted) {
                        fetched = at;
                        wanted = line;
                    }
                }
                stop => return Ok(Some(Halt::Host(stop))),
            }
            let old_line = frame.exact_line();
            if self.update(&mut frame)? && frame.exact_line() != old_line {
                let halt = self.judge(&frame, fetched, true)?;
                if halt.is_some() || frame.exact_line() == Some(wanted) {
                    return Ok(halt);
                }
            }
        }
        Ok(None)
    }

    /// Handles a run that begins just after a fetch, which no probe has then seen. At most one jump lies between
    /// there and the frame's update.
    pub fn at_start(&mut self, output: Output) -> Result<Option<Halt>> {
        let start = self.host.now();
        let Some(mut frame) = self.running_frame()? else { return Ok(None) };
        let old_line = frame.exact_line();
        let step = Goal { single_step: true, probes: Some(&self.armed.probes), ..*self.goal };
        loop {
            let before = self.host.now();
            let is_near = before.event == start.event && before.ticks.0 <= start.ticks.0 + 1;
            if !is_near || !self.armed.probes.code.contains(&before.pc) {
                return Ok(None);
            }
            match self.host.run(&step, output)? {
                Stop::Probe(at) => return self.after_fetch(at, output),
                Stop::Reached if self.host.now() != before && !at_breakpoint(self.host.now(), self.goal) => {}
                stop => return Ok(Some(Halt::Host(stop))),
            }
            if self.update(&mut frame)? {
                let is_new_line = frame.exact_line() != old_line;
                return if is_new_line {
                    self.judge(&frame, HostAddr(frame.instruction), true)
                } else {
                    Ok(None)
                };
            }
        }
    }

    /// Whether to stop, now that `frame` has begun the instruction at `fetched`.
    fn judge(&mut self, frame: &Frame, fetched: HostAddr, is_new_line: bool) -> Result<Option<Halt>> {
        let thread = thread_pointer(self.host.machine()?);
        for breakpoint in self.armed.breakpoints_at(frame, fetched, is_new_line) {
            let holds = match &breakpoint.condition {
                Some(text) => condition::holds(self.host, self.interpreter, thread, text),
                None => Ok(true),
            };
            match holds {
                Ok(true) => return Ok(Some(Halt::Line(Cause::PythonLine(Some(breakpoint.id))))),
                Ok(false) => {}
                Err(Error::Refused(why)) => {
                    let text = format!("error in the condition of breakpoint {}: {why}", breakpoint.id);
                    return Ok(Some(Halt::Line(Cause::PythonNotice(text))));
                }
                Err(error) => return Err(error),
            }
        }
        let machine = self.host.machine()?;
        let callers = || with_reader(machine, self.interpreter, |it| it.frames(thread).len().checked_sub(1));
        if self.armed.ends_step(thread, frame, is_new_line, callers) {
            return Ok(Some(Halt::Line(Cause::PythonLine(None))));
        }
        Ok(None)
    }
}
