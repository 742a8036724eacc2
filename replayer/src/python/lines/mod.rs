//! Runs a replay to the start of a Python line, without changing what it does.
//!
//! The interpreter fetches each instruction with a narrow read, so a probe on a line's bytecode stops the replay when
//! that line is next. A few machine instructions later the frame says so too. That moment is the start of the line,
//! whichever way it was found.

mod follow;
mod probes;

use rewarp_host::replay::{Goal, Moment, Stop};
use rewarp_schema::EventIndex;

use self::follow::Follower;
use self::probes::Armed;
use super::Triggers;
use crate::Result;
use crate::engine::{Cause, Output};
use crate::timeline::{DISCOVERY_EVENTS, Floor, HostTrack, at_breakpoint};

/// Why a run has stopped: for the host's own goal, or at a Python line.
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
    if let Some(halt) =
        (Follower { host, interpreter: &interpreter, armed: &armed, goal }).at_start(output)?
    {
        return Ok(halt);
    }
    loop {
        let before = host.now();
        let probing = Goal { probes: Some(&armed.probes), breakpoints: Some(&breakpoints), ..*goal };
        match host.run(&probing, output)? {
            Stop::Probe(at) => {
                let mut follower = Follower { host, interpreter: &interpreter, armed: &armed, goal };
                if let Some(halt) = follower.after_fetch(at, output)? {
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
            Stop::Reached if host.now() != before && host.now().pc == entry && !host.meets(goal) => {
                let module = host.python.module_at(host.now());
                if !module.is_some_and(|module| module.concerns(triggers)) {
                    continue;
                }
            }
            stop => return Ok(Halt::Host(stop)),
        }
        armed = Armed::new(host, &interpreter, triggers)?;
    }
}

/// Runs until the process has mapped an interpreter, if the trace has one. Returns the stop if `goal` ends the run
/// first.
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

/// The last line between `floor` and `end` at which `triggers` stop.
pub fn search_back(
    host: &mut HostTrack,
    triggers: &Triggers,
    mut floor: Floor,
    end: Moment,
) -> Result<Option<(Moment, Cause)>> {
    let first = host.python.modules.iter().find(|module| module.concerns(triggers));
    let stops_in_libraries = triggers.step.iter().flat_map(|step| &step.codes).any(|code| !code.is_users);
    match first {
        _ if stops_in_libraries || host.python.has_gaps() => {}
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
