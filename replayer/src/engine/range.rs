//! Runs one lane through the rest of a line at full speed, where a debugger would step each instruction.
//!
//! A [`StepRange`] says which instructions belong to the line. The lane is first stepped singly, and if it stays in
//! the range for long, the launch runs with breakpoints on every way out.

use std::collections::BTreeSet;
use std::sync::Arc;

use rewarp_api::disguise::INSTRUCTION_BYTES;
use rewarp_api::isa::{Execution, Goal, LaneId, LaneState, Module, Stop};
use rewarp_schema::{CodeAddr, Step};

use super::launch::THREAD_EXITED;
use super::{Cause, LaunchTrack, Triggers, cause_of};
use crate::Result;

/// A lane makes `SINGLE_STEPS` steps one by one, and then the launch makes at most `FAST_STEPS` at full speed.
const SINGLE_STEPS: usize = 128;
const FAST_STEPS: u64 = 1 << 16;

/// The instructions that a step goes past, within one call of one function.
pub struct StepRange {
    module: Arc<dyn Module>,
    /// The lane's depth in that call.
    depth: u32,
    passes_calls: bool,
    /// Whether an instruction of the function is passed.
    passes: Box<dyn Fn(CodeAddr) -> bool>,
}

impl StepRange {
    pub fn new(
        module: Arc<dyn Module>,
        depth: u32,
        passes_calls: bool,
        passes: impl Fn(CodeAddr) -> bool + 'static,
    ) -> Self {
        Self { module, depth, passes_calls, passes: Box::new(passes) }
    }

    /// Whether the lane is still within the range.
    pub fn holds(&self, execution: &dyn Execution, lane: LaneId) -> bool {
        let LaneState::Live { pc, depth, .. } = execution.lane(lane) else { return false };
        if depth == self.depth { (self.passes)(pc) } else { depth > self.depth && self.passes_calls }
    }

    /// Every place at which the lane could be just after it has left the range.
    fn ways_out(&self, execution: &dyn Execution, lane: LaneId) -> BTreeSet<CodeAddr> {
        let LaneState::Live { pc, depth, .. } = execution.lane(lane) else { return BTreeSet::new() };
        let stack: Vec<_> = [pc].into_iter().chain(execution.return_addresses(lane)).collect();
        let own_frames = stack.get(depth.saturating_sub(self.depth) as usize..).unwrap_or_default();
        let mut all: BTreeSet<_> = own_frames.iter().skip(1).copied().collect();
        if let Some((_, code)) = own_frames.first().and_then(|&pc| self.module.function(pc)) {
            all.extend((code.start.0..code.end.0).step_by(INSTRUCTION_BYTES as usize).map(CodeAddr));
        }
        if !self.passes_calls {
            all.extend(function_entries(&*self.module));
        }
        all
    }
}

fn function_entries(module: &dyn Module) -> Vec<CodeAddr> {
    let mut entries = Vec::new();
    let mut pc = module.code_range().start;
    while pc < module.code_range().end {
        let next = CodeAddr(pc.0 + INSTRUCTION_BYTES);
        pc = match module.function(pc) {
            Some((_, code)) => {
                entries.push(code.start);
                code.end.max(next)
            }
            None => next,
        };
    }
    entries
}

impl LaunchTrack {
    /// Runs `lane` until it leaves [`Triggers::step_range`], or comes to a breakpoint within it.
    ///
    /// Single steps find the instructions of a loop. The launch then runs with breakpoints on all the others.
    pub fn step_range(&mut self, lane: LaneId, triggers: &Triggers) -> Result<Cause> {
        let Some(range) = &triggers.step_range else { return self.step_lane(lane, triggers, false) };
        let mut passed = BTreeSet::new();
        let mut may_hurry = true;
        loop {
            for _ in 0..SINGLE_STEPS {
                let cause = self.step_lane(lane, triggers, false)?;
                if cause != Cause::Arrived {
                    return Ok(cause);
                }
                if let Some(cause) = self.range_stop(lane, range, triggers, &mut passed) {
                    return Ok(cause);
                }
            }
            if !may_hurry {
                continue;
            }
            let mut breakpoints = &range.ways_out(self.execution(), lane) - &passed;
            breakpoints.extend(&triggers.device_breakpoints);
            let watches = triggers.watches_in(self.index());
            let watching = Goal { watches: &watches, ..Goal::default() };
            let until = Some(Step(self.step().0 + FAST_STEPS));
            let before = self.execution().fork();
            let mut stop = self.run(&Goal { until, breakpoints: Some(&breakpoints), ..watching })?;
            if self.execution().lane(lane) == LaneState::Exited {
                tracing::debug!("the lane has ended on its line, so the rest is stepped singly");
                self.restore(before);
                may_hurry = false;
                continue;
            }
            if stop == Stop::Reached && self.issue_of(lane).is_none() {
                stop = self.advance_lane(lane, &watching)?;
            }
            match stop {
                Stop::Reached => {}
                Stop::Finished => return Ok(Cause::Notice(THREAD_EXITED.into())),
                stop => return Ok(cause_of(stop, &watches)),
            }
            if let Some(cause) = self.range_stop(lane, range, triggers, &mut passed) {
                return Ok(cause);
            }
        }
    }

    /// Why the lane stops where it is, if it does. `passed` keeps the instructions that are in the range.
    fn range_stop(
        &self,
        lane: LaneId,
        range: &StepRange,
        triggers: &Triggers,
        passed: &mut BTreeSet<CodeAddr>,
    ) -> Option<Cause> {
        let own_pc = match self.execution().lane(lane) {
            LaneState::Live { pc, depth, .. } if depth == range.depth => Some(pc),
            _ => None,
        };
        let is_known = own_pc.is_some_and(|pc| passed.contains(&pc));
        if !is_known && !range.holds(self.execution(), lane) {
            return Some(Cause::Arrived);
        }
        passed.extend(own_pc);
        if triggers.hits(self.execution(), Some(lane)) { Some(Cause::DeviceBreakpoint) } else { None }
    }
}
