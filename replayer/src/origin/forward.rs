//! Finds the line of the forward pass that a launch of a backward pass belongs to.

use std::collections::BTreeSet;

use rewarp_host::replay::{Goal, Machine};
use rewarp_schema::{HostAddr, LaunchIndex};

use super::Search;
use crate::Result;
use crate::engine::Process;
use crate::position::Position;
use crate::symbols::{Node, Scope, autograd, interpreter, is_backward};
use crate::timeline::Floor;

impl Search<'_> {
    /// `frames` are those of the launch's call. It goes back to where their node was begun, and then to where it was made.
    pub fn forward_line(&mut self, launch: LaunchIndex, frames: &[Scope]) -> Result<Option<Scope>> {
        if !is_backward(frames) {
            return Ok(None);
        }
        let Some(Position::Host(call)) = self.go_to_submission(launch)? else { return Ok(None) };
        let Some(autograd) = autograd(self.timeline, self.scratch, self.symbols) else { return Ok(None) };
        let Some(interpreter) = interpreter(self.timeline, self.scratch, self.symbols) else {
            return Ok(None);
        };
        let thread = self.timeline.current_thread();
        let log = self.timeline.log();
        let Some(floor) = log.launches().first().map(|first| Floor::Call(first.submitted)) else {
            return Ok(None);
        };
        let host = self.timeline.host_track()?;
        let registers = |machine: &Machine| machine.general_registers(machine.current_thread()).ok();

        let evaluator = BTreeSet::from([HostAddr(autograd.evaluator)]);
        let goal = Goal { breakpoints: Some(&evaluator), ..Goal::default() };
        let begun = host.search_back(floor, call, &goal, |machine, _| {
            let node =
                Node::evaluated(registers(machine)?.rdx, &|at, into| machine.read(HostAddr(at), into))?;
            if machine.current_thread() == thread { Some((machine.now(), node)) } else { None }
        })?;
        let Some((begun, node)) = begun else { return Ok(None) };

        let setters = autograd.edge_setters.into_iter().map(HostAddr).collect();
        let goal = Goal { breakpoints: Some(&setters), ..Goal::default() };
        let made = host.search_back(floor, begun, &goal, |machine, _| {
            let registers = registers(machine)?;
            let read = |at, into: &mut [u8]| machine.read(HostAddr(at), into);
            if Node::of_edge(registers.rsi, &read)? != node {
                return None;
            }
            Some(interpreter.reader(&read).users_frame(registers.fs_base))
        })?;
        Ok(made.flatten().map(|frame| frame.scope()))
    }
}
