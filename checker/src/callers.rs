//! Replays the host once, to learn what made some calls of the runtime.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Goal, Stop};
use rewarp_schema::{EventIndex, HostAddr, Tid};
use rewarp_symbols::python::Interpreter;
use rewarp_symbols::{Autograd, Node, backward_node, operator};

use crate::backtrace::{Replay, Stopped};
use crate::error::Error;
use crate::finding::Frame;
use crate::frames::frame_of;

#[derive(Clone, Default)]
pub struct Caller {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// In a backward pass, the user's line of the forward pass that it belongs to.
    pub forward: Option<Frame>,
}

/// Follows PyTorch's graph as the program builds it and runs it backward.
struct Graph {
    autograd: Autograd,
    interpreter: Interpreter,
    breakpoints: BTreeSet<HostAddr>,
    /// The user's line that made each node.
    lines: HashMap<Node, Option<Frame>>,
    /// The node that each thread has begun last.
    running: HashMap<Tid, Node>,
}

pub fn callers(log: &DeviceLog, calls: BTreeSet<EventIndex>) -> Result<HashMap<EventIndex, Caller>, Error> {
    let mut callers = HashMap::new();
    visit(log, calls, &mut |call, caller| _ = callers.insert(call, caller))?;
    Ok(callers)
}

/// For each call that has asked for a launch.
pub fn launch_callers(log: &DeviceLog) -> Result<HashMap<EventIndex, Arc<rewarp_analysis::Caller>>, Error> {
    let mut callers = HashMap::new();
    let mut distinct = HashSet::new();
    let calls = log.launches().iter().map(|launch| launch.submitted).collect();
    visit(log, calls, &mut |call, Caller { frames, forward }| {
        let caller = rewarp_analysis::Caller {
            operator: operator(frames.iter().map(|frame| frame.function.as_str())),
            frames: frames.iter().filter(|frame| frame.is_users()).map(Frame::to_string).collect(),
            forward: forward.as_ref().map(Frame::to_string),
        };
        let caller = distinct.get(&caller).cloned().unwrap_or_else(|| Arc::new(caller));
        distinct.insert(caller.clone());
        callers.insert(call, caller);
    })?;
    Ok(callers)
}

fn visit(
    log: &DeviceLog,
    mut calls: BTreeSet<EventIndex>,
    each: &mut dyn FnMut(EventIndex, Caller),
) -> Result<(), Error> {
    // The first event stands for all that happened before the trace's start.
    calls.remove(&EventIndex(0));
    let Some(&first) = calls.first() else { return Ok(()) };
    if log.trace().event_count() == 0 {
        return Ok(());
    }
    let mut host = Replay::start(log)?;
    skip_to_segment_before(&mut host, first)?;
    // An operator's node is made after its launch.
    host.go_to(log.launches().first().map_or(first, |launch| first.min(launch.submitted)))?;
    let mut graph = None;
    for call in calls {
        if graph.is_none() {
            graph = Graph::find(&mut host);
        }
        if let Some(graph) = &mut graph {
            if skip_to_segment_before(&mut host, call)? {
                graph.forget_nodes();
            }
            graph.follow(&mut host, call)?;
        } else {
            host.machine.skip_towards(call)?;
        }
        if host.go_to(call)? {
            let frames = host.backtrace(Stopped::InCall);
            let forward =
                graph.as_ref().and_then(|graph| graph.forward_line(host.machine.current_thread(), &frames));
            each(call, Caller { frames, forward });
        }
    }
    Ok(())
}

/// A call of a backward pass may belong to a forward pass in the segment before its own.
/// Returns whether anything was left out.
fn skip_to_segment_before(host: &mut Replay<'_>, call: EventIndex) -> Result<bool, Error> {
    let before = host.machine.now();
    if let Some(own) = host.machine.latest_segment(|start| start.event <= call) {
        host.machine.skip_towards(own.event)?;
    }
    Ok(host.machine.now() != before)
}

impl Graph {
    fn find(host: &mut Replay<'_>) -> Option<Self> {
        let mappings = host.machine.mappings();
        let files = mappings.iter().filter_map(|it| Some((it.path.as_deref()?, it.start.0)));
        let autograd = host.with_calls(|calls| calls.autograd(files.clone()))?;
        let interpreter = host.with_calls(|calls| calls.interpreter(files))?;
        let breakpoints =
            autograd.edge_setters.iter().chain([&autograd.evaluator]).map(|&pc| HostAddr(pc)).collect();
        Some(Self { autograd, interpreter, breakpoints, lines: HashMap::new(), running: HashMap::new() })
    }

    /// Other nodes may have taken their addresses meanwhile.
    fn forget_nodes(&mut self) {
        self.lines.clear();
        self.running.clear();
    }

    /// Runs up to `call`.
    fn follow(&mut self, host: &mut Replay<'_>, call: EventIndex) -> Result<(), Error> {
        loop {
            let before = host.machine.now();
            let goal =
                Goal { before_event: Some(call), breakpoints: Some(&self.breakpoints), ..Goal::default() };
            let stop = host.run(&goal)?;
            let machine = &host.machine;
            let now = machine.now();
            if stop == Stop::End || now == before || !self.breakpoints.contains(&now.pc) {
                return Ok(());
            }
            let thread = machine.current_thread();
            let registers = machine.general_registers(thread)?;
            let read = |at, into: &mut [u8]| machine.read(HostAddr(at), into);
            if now.pc.0 == self.autograd.evaluator {
                self.running.extend(Node::evaluated(registers.rdx, &read).map(|node| (thread, node)));
            } else if let Some(node) = Node::of_edge(registers.rsi, &read) {
                let line = self.interpreter.reader(&read).users_frame(registers.fs_base);
                self.lines.insert(node, line.map(|frame| frame_of(frame.scope())));
            }
        }
    }

    fn forward_line(&self, thread: Tid, frames: &[Frame]) -> Option<Frame> {
        backward_node(frames.iter().map(|frame| frame.function.as_str()))?;
        self.lines.get(self.running.get(&thread)?)?.clone()
    }
}
