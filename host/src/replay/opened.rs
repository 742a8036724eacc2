//! Lists the files that a recorded program opened.
//!
//! `rewarp pack` uses it to find a Python program's sources. A trace holds what a syscall wrote and not the path that
//! it was given, so this takes a replay.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use libc::AT_FDCWD;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, Trace};

use super::{Goal, Machine, Moment, Options};
use crate::Result;

/// What the descriptors of one process were opened as. `AT_FDCWD` is its current folder.
type Paths = HashMap<i32, PathBuf>;

const FOLLOWED: [i64; 7] = [
    libc::SYS_open,
    libc::SYS_creat,
    libc::SYS_chdir,
    libc::SYS_openat,
    libc::SYS_openat2,
    libc::SYS_fchdir,
    libc::SYS_close,
];

/// Replays the trace, and reads each path from the program's memory. A path stays relative where its folder
/// is not known.
pub fn files_opened(trace: Arc<Trace>) -> Result<BTreeSet<PathBuf>> {
    let mut machine = Machine::start(trace.clone(), Options::default())?;
    // With no process to debug, a run stops at no signal, and goes past the end of the first process.
    let first = std::mem::take(&mut machine.pid);
    let mut processes = HashMap::from([(first, Paths::from([(AT_FDCWD, trace.header().directory.clone())]))]);
    let mut opened = BTreeSet::new();
    for index in (1..trace.event_count()).map(EventIndex) {
        let event = trace.event(index)?;
        let is_spawn = matches!(event.effects.first(), Some(Effect::Spawn { .. }));
        if !is_spawn && !matches!(event.cause, Cause::Syscall(number) if FOLLOWED.contains(&number.into())) {
            continue;
        }
        machine.run(&Goal { before_event: Some(index), ..Goal::default() }, &mut |_, _| {})?;
        let thread = machine.world.thread(event.tid)?;
        if let Some(&Effect::Spawn { pid: child, .. }) = event.effects.first() {
            processes.insert(child, processes.get(&thread.pid).cloned().unwrap_or_default());
        }
        let Cause::Syscall(number) = event.cause else { continue };
        let number = i64::from(number);
        let paths = processes.entry(thread.pid).or_default();
        let memory = &machine.world.process(event.tid)?.space.memory;
        let first_argument = thread.registers.rdi;
        let (folder, name) = match number {
            libc::SYS_open | libc::SYS_creat | libc::SYS_chdir => (AT_FDCWD, memory.path(first_argument)),
            libc::SYS_openat | libc::SYS_openat2 => {
                (first_argument as i32, memory.path(thread.registers.rsi))
            }
            libc::SYS_fchdir => (first_argument as i32, PathBuf::new()),
            libc::SYS_close => {
                paths.remove(&(first_argument as i32));
                continue;
            }
            _ => continue,
        };
        let path: PathBuf = paths.get(&folder).cloned().unwrap_or_default().join(name).components().collect();
        let after = Moment { event: EventIndex(index.0 + 1), ..Moment::default() };
        machine.run(&Goal { until: Some(after), ..Goal::default() }, &mut |_, _| {})?;
        let result = machine.world.thread(event.tid)?.registers.rax as i32;
        if result < 0 {
            continue;
        }
        if matches!(number, libc::SYS_chdir | libc::SYS_fchdir) {
            paths.insert(AT_FDCWD, path);
        } else {
            opened.insert(path.clone());
            paths.insert(result, path);
        }
    }
    Ok(opened)
}
