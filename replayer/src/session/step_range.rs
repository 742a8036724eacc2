//! Says which instructions a step of the focused lane passes, so that the server can run them in one go.
//!
//! A debugger steps over a line one instruction at a time, with several packets for each. Given the line's
//! instructions, `engine/range.rs` runs the lane to the first one outside them.

use std::sync::Arc;

use rewarp_api::isa::{LaneState, Module};
use rewarp_schema::CodeAddr;

use super::Session;
use super::resume::Plan;
use crate::engine::{Cause, Motion, Output, StepRange, no_kernel};
use crate::symbols::{Line, Scope};
use crate::{Error, Result};

/// Where the focused lane is.
struct Here {
    pc: CodeAddr,
    depth: u32,
    module: Arc<dyn Module>,
}

/// Whether code with these `scopes` belongs to the line of `frame`, which lists the scopes down to the stepped one.
fn is_on_line(scopes: &[Scope], frame: &[Scope], passes_calls: bool) -> bool {
    let is_in_frame = scopes.len() >= frame.len() && scopes.iter().zip(frame).all(|(a, b)| a.id == b.id);
    if !is_in_frame || (scopes.len() > frame.len() && !passes_calls) {
        return false;
    }
    let last = frame.len() - 1;
    // A debugger passes code that has no line, too.
    scopes[last].line.is_none() || scopes[last].line == frame[last].line
}

impl Session {
    fn here(&self) -> Result<Here> {
        let execution = self.engine.execution().ok_or_else(no_kernel)?;
        let LaneState::Live { pc, depth, .. } = execution.lane(self.focus.lane) else {
            return Err(Error::refused("the selected thread is not running; select another"));
        };
        let (_, module) = self.engine.modules().at(pc).ok_or_else(no_kernel)?;
        Ok(Here { pc, depth, module: module.clone() })
    }

    /// Lets the debugger's next steps pass the rest of the line, in a frame that is `inlined` functions deep.
    pub fn pass_line(&mut self, inlined: usize, passes_calls: bool) {
        self.triggers.step_range = None;
        self.run.steps_over = if passes_calls { Some(inlined) } else { None };
        let Ok(Here { pc, depth, module }) = self.here() else { return };
        let symbols = self.symbols.device(self.engine.modules(), pc).symbols;
        let mut frame = symbols.scopes(pc.0);
        frame.truncate(inlined + 1);
        if frame.last().is_none_or(|scope| scope.line.is_none()) {
            tracing::debug!("there is no line at {pc}, so the debugger steps each instruction");
            return;
        }
        let passes = move |pc: CodeAddr| is_on_line(&symbols.scopes(pc.0), &frame, passes_calls);
        self.triggers.step_range = Some(StepRange::new(module, depth, passes_calls, passes));
    }

    /// Steps the focused lane through the rest of its line, if the script has allowed that.
    pub(super) fn step_lane(&mut self, output: Output) -> Result<Cause> {
        // A command such as `next 3` goes on from line to line.
        if self.triggers.step_range.is_none()
            && let Some(inlined) = self.run.steps_over
        {
            self.pass_line(inlined, true);
        }
        self.engine.advance(Motion::StepRange(self.focus.lane), &self.triggers, output)
    }

    /// Drops the step's range if the lane has left it. A later step of the same command may come back to the line, and
    /// must stop there.
    pub(super) fn forget_step_range_once_left(&mut self) {
        let execution = self.engine.execution();
        self.triggers
            .step_range
            .take_if(|range| execution.is_none_or(|it| !range.holds(it, self.focus.lane)));
    }

    /// Runs the focused lane until it comes to one of these lines of its function, or returns from that.
    ///
    /// A line with no code stands for the next that has some.
    pub fn run_until(&mut self, numbers: &[u32], output: Output) -> Result<()> {
        self.engine.check_runs()?;
        let Here { pc, depth, module } = self.here()?;
        let symbols = self.symbols.device(self.engine.modules(), pc).symbols;
        let no_lines = || Error::refused("this code has no lines; build it with `-G` or `-lineinfo`");
        let file = symbols.frames(pc.0).into_iter().find(Scope::is_users).and_then(|it| it.line);
        let file = file.ok_or_else(no_lines)?.file;
        let (_, code) = module.function(pc).ok_or_else(no_lines)?;
        let rows = symbols.rows(code.start.0..code.end.0).into_iter();
        let lines: Vec<Line> = rows.flat_map(|(pc, _)| symbols.scopes(pc)).filter_map(|it| it.line).collect();
        let mut goals = Vec::new();
        for &number in numbers {
            let later = lines.iter().filter(|it| it.file == file && it.line >= number);
            let missing = || Error::refused(format!("this function has no code at or after line {number}"));
            goals.push(later.min_by_key(|it| it.line).ok_or_else(missing)?.clone());
        }
        let is_goal = move |scope: &Scope| scope.line.as_ref().is_some_and(|line| goals.contains(line));
        let passes = move |pc: CodeAddr| !symbols.scopes(pc.0).iter().any(&is_goal);
        self.triggers.step_range = Some(StepRange::new(module, depth, true, passes));
        self.run.forget_other_hits();
        self.run.plan = Some(Plan::Until(self.focus.lane));
        self.follow_plan(output);
        Ok(())
    }
}
