//! The program to run: how it is found and started, and how it ended.
//!
//! Recording and live mode both start from a [`Command`].

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use rewarp_schema::Outcome;

use crate::cpu::Cpu;
use crate::sys::spawn::{Confinement, Failure, spawn};
use crate::sys::tracee::Tracee;
use crate::{Error, Result};

/// What to record.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// A path, or a name to look up in the `PATH` of `env`.
    pub program: OsString,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    /// The program's whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub options: Options,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Varies the thread schedule, from this seed.
    pub chaos: Option<u64>,
    pub cpu: Cpu,
    /// Stops the program at every syscall, the frequent ones too.
    pub no_fast_path: bool,
    /// Opens segments this often, whatever they cost.
    pub segment_length: Option<Duration>,
}

impl Command {
    /// Starts the program, stopped before its first instruction.
    pub(crate) fn start(&self, confinement: Confinement) -> Result<Tracee> {
        let path = self.find().ok_or_else(|| Error::NotFound(self.program.clone().into()))?;
        let mut args = vec![c_string(&self.program)?];
        for arg in &self.args {
            args.push(c_string(arg)?);
        }
        let mut env = Vec::new();
        for (name, value) in &self.env {
            env.push(c_string(&[name.as_os_str(), value].join(OsStr::new("=")))?);
        }
        spawn(&c_string(path.as_os_str())?, &args, &env, confinement).map_err(|failure| match failure {
            Failure::Exec(source) => Error::NotExecutable { path, source },
            Failure::Ptrace(source) => Error::PtraceRefused(source),
            Failure::Seccomp(source) => Error::SeccompRefused(source),
            Failure::System(source) => Error::system("start the program", source),
        })
    }

    /// Looks for the program as a shell does.
    fn find(&self) -> Option<PathBuf> {
        let name = Path::new(&self.program);
        if self.program.as_bytes().contains(&b'/') {
            return if name.exists() { Some(name.to_owned()) } else { None };
        }
        let folders = match self.env.iter().find(|(name, _)| name == "PATH") {
            Some((_, value)) => value,
            None => OsStr::new("/bin:/usr/bin"),
        };
        let candidates = std::env::split_paths(folders).map(|folder| folder.join(name));
        let files: Vec<_> = candidates.filter(|path| path.is_file()).collect();
        let executable = files.iter().find(|path| access(*path, AccessFlags::X_OK).is_ok());
        executable.or(files.first()).cloned()
    }
}

fn c_string(text: &OsStr) -> Result<CString> {
    CString::new(text.as_bytes())
        .map_err(|_| Error::Unsupported(format!("{text:?} holds a NUL byte; remove it")))
}

/// `status` is as `waitpid` gives it.
pub fn outcome_of(status: i32) -> Outcome {
    if libc::WIFEXITED(status) {
        Outcome::Exited(libc::WEXITSTATUS(status))
    } else {
        Outcome::Signaled(libc::WTERMSIG(status))
    }
}
