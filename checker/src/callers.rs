//! Replays the host once, to get the backtraces of chosen calls of the runtime.
//!
//! Findings, `rewarp info` and the timeline all use these to name the line and the PyTorch operator behind a launch.
//! A launch of a backward pass has no line of the user's on its stack, so the replay also follows autograd's graph,
//! to find the line of the forward pass that it belongs to.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use rewarp_analysis::DeviceLog;
use rewarp_analysis::autograd::observe_call;
use rewarp_host::replay::{Goal, Stop};
use rewarp_schema::{EventIndex, HostAddr, LaunchIndex, Trace};
use rewarp_symbols::{Graph, is_in_backward_pass, may_have_operators, operator};

use crate::backtrace::{Replay, Stopped};
use crate::error::Error;
use crate::finding::Frame;
use crate::frames::frame_of;

/// The code that made one call of the runtime.
#[derive(Clone, Default)]
pub struct Caller {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// In a backward pass, the user's line of the forward pass that it belongs to.
    pub forward: Option<Frame>,
}

pub fn callers(log: &DeviceLog, calls: BTreeSet<EventIndex>) -> Result<HashMap<EventIndex, Caller>, Error> {
    let mut callers = HashMap::new();
    visit(log, calls, &mut |call, caller| _ = callers.insert(call, caller))?;
    Ok(callers)
}

/// The caller of each call that has asked for a launch. Equal callers are shared, since a long run repeats a few.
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

/// The name of the framework's operator behind each launch that has one. The host is replayed only if the program has
/// loaded such a framework.
pub fn launch_operators(trace: &Arc<Trace>) -> Result<HashMap<LaunchIndex, Arc<str>>, Error> {
    let mut operators = HashMap::new();
    if !trace.files()?.iter().any(|file| may_have_operators(&file.path)) {
        return Ok(operators);
    }
    for log in &DeviceLog::open_all(trace)? {
        let callers = launch_callers(log)?;
        for launch in log.launches() {
            let operator = callers.get(&launch.submitted).and_then(|caller| caller.operator.as_deref());
            operators.extend(operator.map(|name| (launch.index, name.into())));
        }
    }
    Ok(operators)
}

/// Replays to each of `calls` in order, and passes its caller to `each`.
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
    // Autograd makes an operator's node after its launch, so no node is missed by starting at the first launch.
    host.go_to(log.launches().first().map_or(first, |launch| first.min(launch.submitted)))?;
    let mut graph = None;
    for call in calls {
        if graph.is_none() {
            graph = find_graph(&mut host);
        }
        if let Some(graph) = &mut graph {
            if skip_to_segment_before(&mut host, call)? {
                graph.forget_nodes();
            }
            follow(graph, &mut host, call)?;
        } else {
            host.machine.skip_towards(call)?;
        }
        if host.go_to(call)? {
            let frames = host.backtrace(Stopped::InCall);
            let forward = graph.as_ref().and_then(|graph| forward_line(graph, &host, &frames));
            each(call, Caller { frames, forward });
        }
    }
    Ok(())
}

/// Skips ahead to the segment before that of `call`. It stops one short because a call of a backward pass may belong
/// to a forward pass there. Returns whether any of the run was skipped.
fn skip_to_segment_before(host: &mut Replay<'_>, call: EventIndex) -> Result<bool, Error> {
    let before = host.machine.now();
    if let Some(own) = host.machine.latest_segment(|start| start.event <= call) {
        host.machine.skip_towards(own.event)?;
    }
    Ok(host.machine.now() != before)
}

fn find_graph(host: &mut Replay<'_>) -> Option<Graph> {
    let mappings = host.machine.mappings();
    let files = mappings.iter().filter_map(|it| Some((it.path.as_deref()?, it.start.0)));
    let autograd = host.with_calls(|calls| calls.autograd(files.clone()))?;
    Some(Graph::new(autograd, host.with_calls(|calls| calls.interpreter(files))?))
}

/// Replays up to `call`, and shows `graph` each call into autograd on the way.
fn follow(graph: &mut Graph, host: &mut Replay<'_>, call: EventIndex) -> Result<(), Error> {
    let breakpoints: BTreeSet<_> = graph.entries().map(HostAddr).collect();
    let goal = Goal { before_event: Some(call), breakpoints: Some(&breakpoints), ..Goal::default() };
    loop {
        let before = host.machine.now();
        let stop = host.run(&goal)?;
        let machine = &host.machine;
        let now = machine.now();
        if stop == Stop::End || now == before || !breakpoints.contains(&now.pc) {
            return Ok(());
        }
        observe_call(graph, machine)?;
    }
}

/// If `frames` are of a backward pass, returns the user's line of the forward pass that they belong to.
fn forward_line(graph: &Graph, host: &Replay<'_>, frames: &[Frame]) -> Option<Frame> {
    if !is_in_backward_pass(frames.iter().map(|frame| frame.function.as_str())) {
        return None;
    }
    let registers = host.machine.general_registers(host.machine.current_thread()).ok()?;
    graph.forward_line(registers.fs_base).map(frame_of)
}
