//! Follows descriptors and current folders through syscalls, to name the files that a program opened.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use libc::AT_FDCWD;
use rewarp_schema::Pid;

use crate::sys::memory::Memory;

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

/// One of the syscalls in `FOLLOWED`, as the program made it.
pub struct Call {
    pub number: i64,
    pub args: [u64; 6],
    pub result: Option<i64>,
}

pub struct Opened {
    processes: HashMap<Pid, Paths>,
    files: BTreeSet<PathBuf>,
}

impl Opened {
    pub fn new(first: Pid, folder: PathBuf) -> Self {
        Self {
            processes: HashMap::from([(first, Paths::from([(AT_FDCWD, folder)]))]),
            files: BTreeSet::new(),
        }
    }

    pub fn follows(number: i64) -> bool {
        FOLLOWED.contains(&number)
    }

    pub fn inherit(&mut self, parent: Pid, child: Pid) {
        let paths = self.processes.get(&parent).cloned().unwrap_or_default();
        self.processes.insert(child, paths);
    }

    /// Follows one call by the process `pid`. `memory` is as it was before the call.
    pub fn note(&mut self, pid: Pid, call: &Call, memory: &Memory) {
        let paths = self.processes.entry(pid).or_default();
        let [first, second, ..] = call.args;
        if call.number == libc::SYS_close {
            paths.remove(&(first as i32));
            return;
        }
        let Some(result @ 0..) = call.result else { return };
        let (folder, name) = match call.number {
            libc::SYS_openat | libc::SYS_openat2 => (first as i32, memory.path(second)),
            libc::SYS_fchdir => (first as i32, PathBuf::new()),
            _ => (AT_FDCWD, memory.path(first)),
        };
        let folder = paths.get(&folder).cloned().unwrap_or_default();
        let path: PathBuf = folder.join(name).components().collect();
        if matches!(call.number, libc::SYS_chdir | libc::SYS_fchdir) {
            paths.insert(AT_FDCWD, path);
        } else {
            self.files.insert(path.clone());
            paths.insert(result as i32, path);
        }
    }

    pub fn into_files(self) -> BTreeSet<PathBuf> {
        self.files
    }
}
