//! Lists a trace's processes, with their commands and how they ended. It reads the events, and does not replay them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, Outcome, Pid, Segment, Tid, Trace};

use crate::Result;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    /// The last program that it ran.
    pub executable: PathBuf,
    pub command: Vec<OsString>,
    /// The event by which it began to run that program: its last `exec`, or else its `fork`.
    pub began: EventIndex,
    /// `None` if the trace ends first.
    pub outcome: Option<Outcome>,
    /// Whether it called a GPU runtime.
    pub used_runtime: bool,
    /// The extensions of x86-64 that it was the first process to use.
    pub new_features: Vec<String>,
}

#[derive(Default)]
struct Census {
    all: Vec<Process>,
    /// Each thread's place in `all`.
    places: HashMap<Tid, usize>,
}

/// All processes, in the order in which they began. This reads every event.
pub fn processes(trace: &Trace) -> Result<Vec<Process>> {
    let mut census = Census::default();
    match trace.opening() {
        Some(opening) => census.add_keyframe(trace, opening)?,
        None if trace.event_count() > 0 => _ = census.add_first(trace.event(EventIndex(0))?.tid),
        None => {}
    }
    for index in (0..trace.event_count()).map(EventIndex) {
        let event = trace.event(index)?;
        let Some(&place) = census.places.get(&event.tid) else { continue };
        census.all[place].used_runtime |= matches!(event.cause, Cause::Trap(_));
        for effect in event.effects {
            census.follow(place, index, effect);
        }
    }
    Ok(census.all)
}

impl Census {
    /// Adds a process whose parent the trace does not have. Returns its place.
    fn add_first(&mut self, leader: Tid) -> usize {
        self.places.insert(leader, self.all.len());
        self.all.push(Process { pid: Pid(leader.0), ..Process::default() });
        self.all.len() - 1
    }

    fn add_keyframe(&mut self, trace: &Trace, opening: &Segment) -> Result<()> {
        let mut features = Vec::new();
        let mut place = None;
        for part in trace.keyframe(opening) {
            let part = part?;
            let mut tid = part.tid;
            for effect in part.effects {
                if let Effect::Exec(_) = effect {
                    place = Some(self.add_first(tid));
                }
                match (effect, place) {
                    (Effect::Select(other), _) => tid = other,
                    (Effect::Feature(name), _) => features.push(name),
                    (effect, Some(place)) => self.follow(place, opening.event, effect),
                    (_, None) => {}
                }
            }
        }
        if let Some(first) = self.all.first_mut() {
            first.new_features = features;
        }
        Ok(())
    }

    /// `effect` is of the event `index`, and of the process at `place`.
    fn follow(&mut self, place: usize, index: EventIndex, effect: Effect) {
        let process = &mut self.all[place];
        match effect {
            Effect::Spawn { tid, pid, .. } if pid == process.pid => _ = self.places.insert(tid, place),
            Effect::Spawn { tid, pid, .. } => {
                let child = Process {
                    pid,
                    parent: Some(process.pid),
                    began: index,
                    used_runtime: false,
                    new_features: Vec::new(),
                    ..process.clone()
                };
                self.places.insert(tid, self.all.len());
                self.all.push(child);
            }
            Effect::Exec(image) => {
                let words = image.arguments.strip_suffix(&[0]).unwrap_or_default().split(|&byte| byte == 0);
                process.command = words.map(|word| OsStr::from_bytes(word).to_owned()).collect();
                process.executable = image.path;
                process.began = index;
            }
            Effect::EndProcess { status, .. } => process.outcome = Some(crate::command::outcome_of(status)),
            Effect::Feature(name) => process.new_features.push(name),
            _ => {}
        }
    }
}
