//! Lists the files that a recorded program opened.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, Pid, Trace};

use super::{Goal, Machine, Options};
use crate::Result;

/// What the descriptors of one process were opened as. `AT_FDCWD` is its current folder.
type Paths = HashMap<i32, PathBuf>;

/// Replays the trace, and reads each path from the program's memory. A path stays relative where its folder
/// is not known.
pub fn files_opened(trace: Arc<Trace>) -> Result<BTreeSet<PathBuf>> {
    let mut machine = Machine::start(trace.clone(), Options::default())?;
    let first = Paths::from([(libc::AT_FDCWD, trace.header().directory.clone())]);
    let mut processes = HashMap::from([(std::mem::take(&mut machine.pid), first)]);
    let mut opened = BTreeSet::new();
    for index in (1..trace.event_count()).map(EventIndex) {
        let event = trace.event(index)?;
        let go_before = |machine: &mut Machine, index| {
            machine.run(&Goal { before_event: Some(index), ..Goal::default() }, &mut |_, _| {})
        };
        go_before(&mut machine, index)?;
        let (thread, stub) = machine.world.parts(event.tid)?;
        let (pid, before): (Pid, _) = (thread.pid, thread.registers);
        if let Some(&Effect::Spawn { pid: child, .. }) = event.effects.first() {
            processes.insert(child, processes.get(&pid).cloned().unwrap_or_default());
        }
        let Cause::Syscall(number) = event.cause else { continue };
        let (folder, name) = match i64::from(number) {
            libc::SYS_open | libc::SYS_creat | libc::SYS_chdir => (libc::AT_FDCWD, before.rdi),
            libc::SYS_openat | libc::SYS_openat2 => (before.rdi as i32, before.rsi),
            libc::SYS_fchdir => (before.rdi as i32, 0),
            libc::SYS_close => {
                processes.entry(pid).or_default().remove(&(before.rdi as i32));
                continue;
            }
            _ => continue,
        };
        let mut bytes = [0; libc::PATH_MAX as usize];
        stub.space.memory.read_some(name, &mut bytes);
        let name = OsStr::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
        let paths = processes.entry(pid).or_default();
        let path: PathBuf = paths.get(&folder).cloned().unwrap_or_default().join(name).components().collect();
        let until = Some(super::Moment { event: EventIndex(index.0 + 1), ..Default::default() });
        machine.run(&Goal { until, ..Goal::default() }, &mut |_, _| {})?;
        match machine.world.thread(event.tid)?.registers.rax as i32 {
            ..0 => {}
            _ if matches!(i64::from(number), libc::SYS_chdir | libc::SYS_fchdir) => {
                drop(paths.insert(libc::AT_FDCWD, path))
            }
            fd => {
                opened.insert(path.clone());
                paths.insert(fd, path);
            }
        }
    }
    Ok(opened)
}
