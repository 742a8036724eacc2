//! Runs a replay to the start of a Python line, without changing what it does.
//!
//! The interpreter fetches each instruction with a narrow read, so a probe on a line's bytecode stops the replay when
//! that line is next. A few machine instructions later the frame says so too. That moment is the start of the line,
//! whichever way it was found.

mod probes;

use rewarp_host::replay::{Goal, Moment, Stop};
use rewarp_schema::{EventIndex, HostAddr};

use self::probes::Armed;
use super::{Frame, Interpreter, Triggers, condition, thread_pointer, with_reader};
use crate::Result;
use crate::engine::{Cause, Output};
use crate::timeline::{DISCOVERY_EVENTS, Floor, HostTrack, at_breakpoint};

/// From a fetch to the store in the frame, with room for two instructions that are fused into one.
const MOST_STEPS_TO_STORE: usize = 200;

pub enum Halt {
    Host(Stop),
    Line(Cause),
}

/// Like [`HostTrack::run`], but it also stops for `triggers`.
pub fn run(host: &mut HostTrack, triggers: &Triggers, goal: &Goal, output: Output) -> Result<Halt> {
    if triggers.is_empty() || goal.single_step {
        return host.run(goal, output).map(Halt::Host);
    }
    if let Some(stop) = run_to_interpreter(host, goal, output)? {
        return Ok(Halt::Host(stop));
    }
    let (Some(interpreter), Some(entry)) = (host.python.interpreter.clone(), host.python.entry()) else {
        return host.run(goal, output).map(Halt::Host);
    };
    let mut breakpoints = goal.breakpoints.cloned().unwrap_or_default();
    breakpoints.insert(entry);
    let mut armed = Armed::new(host, &interpreter, triggers)?;
    loop {
        let before = host.now();
        let probing = Goal { probes: Some(&armed.probes), breakpoints: Some(&breakpoints), ..*goal };
        match host.run(&probing, output)? {
            Stop::Probe(at) => {
                if let Some(halt) = examine(host, &interpreter, &armed, at, goal, output)? {
                    return Ok(halt);
                }
                if at_breakpoint(host.now(), goal) {
                    return Ok(Halt::Host(Stop::Reached));
                }
                if triggers.step.is_none() {
                    continue;
                }
            }
            // There may be new code to probe.
            Stop::Reached if host.now() != before && host.now().pc == entry && !host.meets(goal) => {}
            stop => return Ok(Halt::Host(stop)),
        }
        armed = Armed::new(host, &interpreter, triggers)?;
    }
}

/// With `None`, there is an interpreter now, or there never will be.
fn run_to_interpreter(host: &mut HostTrack, goal: &Goal, output: Output) -> Result<Option<Stop>> {
    while host.python.awaits_interpreter() {
        let pause = EventIndex(host.now().event.0 + DISCOVERY_EVENTS);
        let last = goal.before_event.map_or(pause, |event| event.min(pause));
        let stop = host.run(&Goal { before_event: Some(last), ..*goal }, output)?;
        if stop != Stop::Reached || goal.before_event == Some(last) || host.meets(goal) {
            return Ok(Some(stop));
        }
    }
    Ok(None)
}

/// The interpreter has just read the bytecode at `at`.
fn examine(
    host: &mut HostTrack,
    interpreter: &Interpreter,
    armed: &Armed,
    at: HostAddr,
    goal: &Goal,
    output: Output,
) -> Result<Option<Halt>> {
    let thread = thread_pointer(host.machine()?);
    let Some(mut frame) = with_reader(host.machine()?, interpreter, |it| it.running_frame(thread)) else {
        return Ok(None);
    };
    let old_line = frame.exact_line();
    let Some(fetched_line) = frame.code.line_at(at.0) else { return Ok(None) };
    if old_line != Some(fetched_line)
        && let Some(stop) = run_to_store(host, interpreter, &mut frame, goal, output)?
    {
        return Ok(Some(Halt::Host(stop)));
    }
    let is_new_line = frame.exact_line() != old_line;
    for breakpoint in armed.breakpoints_at(&frame, at, is_new_line) {
        let holds = match &breakpoint.condition {
            Some(text) => condition::holds(host, interpreter, thread, text),
            None => Ok(true),
        };
        match holds {
            Ok(true) => return Ok(Some(Halt::Line(Cause::PythonLine(Some(breakpoint.id))))),
            Ok(false) => {}
            Err(crate::Error::Refused(why)) => {
                let text = format!("error in the condition of breakpoint {}: {why}", breakpoint.id);
                return Ok(Some(Halt::Line(Cause::PythonNotice(text))));
            }
            Err(error) => return Err(error),
        }
    }
    let callers =
        || with_reader(host.machine().ok()?, interpreter, |it| it.frames(thread).len().checked_sub(1));
    if armed.ends_step(thread, &frame, is_new_line, callers) {
        return Ok(Some(Halt::Line(Cause::PythonLine(None))));
    }
    Ok(None)
}

/// Steps until `frame` has begun another instruction. Returns what else has stopped the replay.
fn run_to_store(
    host: &mut HostTrack,
    interpreter: &Interpreter,
    frame: &mut Frame,
    goal: &Goal,
    output: Output,
) -> Result<Option<Stop>> {
    let thread = host.machine()?.current_thread();
    let step = Goal { single_step: true, watches: goal.watches, ..Goal::default() };
    let its_turn = Goal { thread: Some(thread), ..Goal::default() };
    for _ in 0..MOST_STEPS_TO_STORE {
        let is_preempted = host.machine()?.current_thread() != thread;
        let stop = host.run(if is_preempted { &its_turn } else { &step }, output)?;
        if stop != Stop::Reached {
            return Ok(Some(stop));
        }
        let now = with_reader(host.machine()?, interpreter, |it| it.instruction(frame.address, &frame.code));
        if let Some(instruction) = now.filter(|&instruction| instruction != frame.instruction) {
            frame.instruction = instruction;
            break;
        }
    }
    Ok(None)
}

/// The last line between `floor` and `end` at which `triggers` stop.
pub fn search_back(
    host: &mut HostTrack,
    triggers: &Triggers,
    mut floor: Floor,
    end: Moment,
) -> Result<Option<(Moment, Cause)>> {
    let is_wanted = |file: &str| triggers.breakpoints.iter().any(|it| it.is_in(file));
    let mut modules = host.python.modules.iter();
    let first = modules.find(|it| is_wanted(&it.file) || triggers.step.is_some() && it.functions.is_some());
    let stops_in_libraries = triggers.step.iter().flat_map(|step| &step.codes).any(|code| !code.is_users);
    match first {
        _ if stops_in_libraries => {}
        Some(first) if floor.is_before(first.moment) => floor = Floor::Moment(first.moment),
        Some(_) => {}
        None => return Ok(None),
    }
    host.search_windows(floor, end, |host, until| {
        let mut found = None;
        while host.now() < until {
            match run(host, triggers, &Goal { until: Some(until), ..Goal::default() }, &mut |_, _| {})? {
                Halt::Line(cause) if floor.is_before(host.now()) && host.now() < end => {
                    found = Some((host.now(), cause));
                }
                Halt::Host(Stop::End) => break,
                _ => {}
            }
        }
        Ok(found)
    })
}
