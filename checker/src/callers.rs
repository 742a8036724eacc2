//! Replays the host, to get the backtraces of chosen calls of the runtime.
//!
//! Findings, `rewarp info` and the timeline all use these to name the line and the PyTorch operator behind a launch.
//! A launch of a backward pass has no line of the user's on its stack, so the replay also follows autograd's graph,
//! to find the line of the forward pass that it belongs to.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use rewarp_analysis::autograd::observe_call;
use rewarp_analysis::{Callers, DeviceLog};
use rewarp_host::replay::{Goal, Stop};
use rewarp_schema::{EventIndex, HostAddr, LaunchIndex, Trace};
use rewarp_symbols::{Graph, is_in_backward_pass, may_have_operators, operator};

use crate::backtrace::{Replay, Stopped};
use crate::error::Error;
use crate::finding::Frame;
use crate::frames::frame_of;
use crate::parts;

/// The code that made one call of the runtime.
#[derive(Clone, Default)]
pub struct Caller {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// In a backward pass, the user's line of the forward pass that it belongs to.
    pub forward: Option<Frame>,
}

/// Whether to find [`Caller::forward`], which costs a stop at each of autograd's nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forward {
    Wanted,
    Unwanted,
}

pub fn callers(
    log: &DeviceLog,
    calls: Vec<EventIndex>,
    forward: Forward,
) -> Result<HashMap<EventIndex, Caller>, Error> {
    Ok(visit(log, calls, forward, |caller| caller)?.into_iter().collect())
}

/// The caller of each call that has asked for a launch.
pub(crate) fn launch_callers(log: &DeviceLog, forward: Forward) -> Result<Callers, Error> {
    let distinct = Mutex::new(HashSet::<Arc<_>>::new());
    let calls = log.launches().iter().map(|launch| launch.submitted).collect();
    let shared = |Caller { frames, forward }| {
        let caller = rewarp_analysis::Caller {
            operator: operator(frames.iter().map(|frame| frame.function.as_str())),
            frames: frames.iter().filter(|frame| frame.is_users()).map(Frame::to_string).collect(),
            forward: forward.as_ref().map(Frame::to_string),
        };
        let mut distinct = distinct.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = distinct.get(&caller) {
            return known.clone();
        }
        let caller = Arc::new(caller);
        distinct.insert(caller.clone());
        caller
    };
    Ok(Callers(visit(log, calls, forward, shared)?))
}

fn has_framework(trace: &Trace) -> Result<bool, Error> {
    Ok(trace.files()?.iter().any(|file| may_have_operators(&file.path)))
}

/// The name of the framework's operator behind each launch that has one. The host is replayed only if the program has
/// loaded such a framework.
pub fn launch_operators(trace: &Trace, logs: &[DeviceLog]) -> Result<HashMap<LaunchIndex, Arc<str>>, Error> {
    let mut operators = HashMap::new();
    if !has_framework(trace)? {
        return Ok(operators);
    }
    let mut names = HashMap::<String, Arc<str>>::new();
    for log in logs {
        let callers = launch_callers(log, Forward::Unwanted)?;
        for launch in log.launches() {
            if let Some(name) = callers.of(launch.submitted).and_then(|caller| caller.operator.clone()) {
                let shared = names.entry(name).or_insert_with_key(|name| name.as_str().into());
                operators.insert(launch.index, shared.clone());
            }
        }
    }
    Ok(operators)
}

/// Replays to each of `calls`. Returns what `keep` makes of their callers, in the order of the calls.
fn visit<T: Send>(
    log: &DeviceLog,
    mut calls: Vec<EventIndex>,
    forward: Forward,
    keep: impl Fn(Caller) -> T + Sync,
) -> Result<Vec<(EventIndex, T)>, Error> {
    // The first event stands for all that happened before the trace's start.
    calls.retain(|&call| call != EventIndex(0));
    calls.sort();
    calls.dedup();
    let trace = log.trace();
    let follows_graph = forward == Forward::Wanted && !calls.is_empty() && has_framework(trace)?;
    // A call of a backward pass may belong to a forward pass in the segment before.
    let span = |&call: &EventIndex| {
        if follows_graph { parts::previous_segment(trace, call)..call } else { call..call }
    };
    // Autograd makes an operator's node after its launch, so no node is missed by starting at the first launch.
    let first_launch = log.launches().first().map(|launch| launch.submitted);

    let first_event = |calls: &&[EventIndex]| span(&calls[0]).start;
    let found = parts::replay(log, &parts::split(trace, &calls, span), first_event, |host, calls, found| {
        host.go_to(first_launch.map_or(calls[0], |launch| launch.min(calls[0])))?;
        let mut graph = None;
        for &call in *calls {
            if follows_graph && graph.is_none() {
                graph = find_graph(host);
            }
            if let Some(graph) = &mut graph {
                follow(graph, host, call)?;
            }
            if host.go_to(call)? {
                let frames = host.backtrace(Stopped::InCall);
                let forward = graph.as_ref().and_then(|graph| forward_line(graph, host, &frames));
                found.push((call, keep(Caller { frames, forward })));
            }
        }
        Ok(())
    });
    found.whole()
}

fn find_graph(host: &mut Replay<'_>) -> Option<Graph> {
    let mappings = host.mappings();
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
