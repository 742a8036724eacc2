//! Lists a trace's processes, without replaying it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, Outcome, Pid, Tid, Trace};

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

/// In the order in which they began. This reads every event.
pub fn processes(trace: &Trace) -> Result<Vec<Process>> {
    let mut all: Vec<Process> = Vec::new();
    // Each thread's place in `all`.
    let mut places: HashMap<Tid, usize> = HashMap::new();
    for index in (0..trace.event_count()).map(EventIndex) {
        let event = trace.event(index)?;
        if index.0 == 0 {
            all.push(Process { pid: Pid(event.tid.0), ..Process::default() });
            places.insert(event.tid, 0);
        }
        let Some(&place) = places.get(&event.tid) else { continue };
        all[place].used_runtime |= matches!(event.cause, Cause::Trap(_));
        for effect in event.effects {
            match effect {
                Effect::Spawn { tid, pid, .. } if pid == all[place].pid => drop(places.insert(tid, place)),
                Effect::Spawn { tid, pid, .. } => {
                    places.insert(tid, all.len());
                    all.push(Process {
                        pid,
                        parent: Some(all[place].pid),
                        began: index,
                        used_runtime: false,
                        new_features: Vec::new(),
                        ..all[place].clone()
                    });
                }
                Effect::Exec(image) => {
                    let words =
                        image.arguments.strip_suffix(&[0]).unwrap_or_default().split(|&byte| byte == 0);
                    all[place].command = words.map(|word| OsStr::from_bytes(word).to_owned()).collect();
                    all[place].executable = image.path;
                    all[place].began = index;
                }
                Effect::EndProcess { status, .. } => {
                    all[place].outcome = Some(crate::command::outcome_of(status))
                }
                Effect::Feature(name) => all[place].new_features.push(name),
                _ => {}
            }
        }
    }
    Ok(all)
}
