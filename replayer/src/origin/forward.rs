//! Finds the line of the forward pass that a launch of a backward pass belongs to.
//!
//! PyTorch runs the backward pass from its own graph of nodes, so no line of the user's is on the stack. The useful
//! line is the one whose operator created the node. `rewarp_symbols::Graph` explains how nodes are recognised.

use std::collections::BTreeSet;

use rewarp_analysis::autograd::observe_call;
use rewarp_host::replay::{Goal, Machine};
use rewarp_schema::{EventIndex, HostAddr, LaunchIndex};

use super::Search;
use crate::Result;
use crate::engine::Process;
use crate::position::Position;
use crate::symbols::{Graph, Node, Scope, autograd, interpreter, is_backward};
use crate::timeline::{Floor, HostTrack};

/// For more launches than this, one replay from the first launch on is likely to be quicker than a search from each.
const MOST_SEARCHED: usize = 4;

impl Search<'_> {
    /// The forward line of each launch. `frames` has the backtrace of each launch's call, in the same order.
    pub fn forward_lines(
        &mut self,
        launches: &[LaunchIndex],
        frames: &[Vec<Scope>],
    ) -> Result<Vec<Option<Scope>>> {
        let mut calls = Vec::new();
        for (place, &launch) in launches.iter().enumerate().filter(|&(place, _)| is_backward(&frames[place]))
        {
            calls.push((self.timeline.log().launch(launch)?.submitted, place));
        }
        let mut lines = vec![None; launches.len()];
        if calls.len() <= MOST_SEARCHED {
            for (_, place) in calls {
                lines[place] = self.forward_line(launches[place], &frames[place])?;
            }
            return Ok(lines);
        }
        calls.sort();
        self.go_to_submission(launches[calls[0].1])?;
        let autograd = autograd(self.timeline, self.scratch, self.symbols);
        let interpreter = interpreter(self.timeline, self.scratch, self.symbols);
        let (Some(autograd), Some(interpreter)) = (autograd, interpreter) else { return Ok(lines) };
        let mut graph = Graph::new(autograd, interpreter);
        // Autograd makes an operator's node after its launch, so no node is missed by starting at the first launch.
        self.go_to_submission(self.timeline.log().launches()[0].index)?;
        let host = self.timeline.host_track()?;
        for (call, place) in calls {
            follow(&mut graph, host, call)?;
            let machine = host.machine()?;
            lines[place] = graph.forward_line(machine.general_registers(machine.current_thread())?.fs_base);
        }
        Ok(lines)
    }

    /// Finds the forward line of one launch. `frames` are those of the launch's call, which runs one node of autograd's
    /// graph. A first search back finds which node that is. A second finds where the forward pass created it, and reads
    /// the Python frame there.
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
            let third_argument = registers(machine)?.rdx;
            let node = Node::evaluated(third_argument, &|at, into| machine.read(HostAddr(at), into))?;
            if machine.current_thread() == thread { Some((machine.now(), node)) } else { None }
        })?;
        let Some((begun, node)) = begun else { return Ok(None) };

        let setters = autograd.edge_setters.into_iter().map(HostAddr).collect();
        let goal = Goal { breakpoints: Some(&setters), ..Goal::default() };
        let made = host.search_back(floor, begun, &goal, |machine, _| {
            let registers = registers(machine)?;
            let read = |at, into: &mut [u8]| machine.read(HostAddr(at), into);
            let second_argument = registers.rsi;
            let thread_block = registers.fs_base;
            if Node::of_edge(second_argument, &read)? != node {
                return None;
            }
            Some(interpreter.reader(&read).users_frame(thread_block))
        })?;
        Ok(made.flatten().map(|frame| frame.scope()))
    }
}

/// Replays up to `call`, and shows `graph` each call into autograd on the way.
fn follow(graph: &mut Graph, host: &mut HostTrack, call: EventIndex) -> Result<()> {
    let breakpoints: BTreeSet<_> = graph.entries().map(HostAddr).collect();
    let goal = Goal { before_event: Some(call), breakpoints: Some(&breakpoints), ..Goal::default() };
    loop {
        let before = host.now();
        host.rerun(&goal)?;
        let now = host.now();
        if now == before || !breakpoints.contains(&now.pc) {
            return Ok(());
        }
        observe_call(graph, host.machine()?)?;
    }
}
