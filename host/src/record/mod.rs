//! Runs a program under the translator and logs whatever replay cannot work out by itself.

mod emulate;
mod execute;
mod fast;
mod files;
mod image;
mod lifecycle;
mod log;
mod mappings;
mod outsiders;
mod program;
mod runtime;
mod schedule;
mod signals;
mod streams;
mod syscall;
mod thread;

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) use image::read_maps;
use rewarp_schema::{Outcome, TraceWriter};
pub use runtime::*;

use self::thread::Thread;
use crate::context::{Context, Trust};
use crate::cpu::{self, Needs, Processor};
use crate::error::Attempt;
use crate::sys::affinity::Pin;
use crate::sys::alarm::Alarm;
use crate::sys::process::{self, Forwarding};
use crate::sys::spawn::{Confinement, Failure, spawn};
use crate::sys::tracee::Tracee;
use crate::translate::Mode;
use crate::translate::routines::Routines;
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
}

/// What `cpuid` offers the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cpu {
    /// At most x86-64-v3, so that the trace replays on other machines.
    #[default]
    Portable,
    Native,
}

/// A recording in progress.
struct Recorder<'a> {
    log: log::Log<'a>,
    runtime: &'a mut dyn Runtime,
    context: Context,
    mode: Mode,
    processor: Processor,
    /// What the trace has yet to list.
    unused: Needs,
    /// All but the one whose turn it is.
    threads: BTreeMap<i32, Thread>,
    schedule: schedule::Schedule,
    files: files::Files,
    streams: streams::Streams,
    alarm: Alarm,
    /// What the kernel may write as the current thread ends, or replaces its program.
    released: Vec<std::ops::Range<u64>>,
    /// When to look next for other processes in the shared memory.
    outsiders_due: Option<std::time::Instant>,
    first_process: i32,
    outcome: Option<Outcome>,
}

/// Records `command` until its last process has ended. The caller finishes the trace.
pub fn record(command: &Command, trace: &mut TraceWriter, runtime: &mut dyn Runtime) -> Result<Outcome> {
    let options = &command.options;
    let mut processor = Processor::new(options.cpu);
    let mut routines = Routines::new()?;
    if !options.no_fast_path {
        fast::add_routines(&mut routines)?;
    }
    let context = Context::new(routines, Trust::Trusted)?;
    let alarm = Alarm::new().to("start a thread")?;
    let _pin = Pin::here();
    let tracee = start(command, Confinement::Recorded)?;
    let _forwarding = Forwarding::to(tracee.tid);
    let mut recorder = Recorder {
        log: log::Log::new(trace),
        runtime,
        context,
        mode: Mode { portable: !cpu::has_wide_state(&processor.features()), ..Mode::default() },
        processor,
        unused: Needs::possible(),
        threads: BTreeMap::new(),
        schedule: schedule::Schedule::new(options.chaos),
        files: files::Files::new(),
        streams: streams::Streams::new(),
        alarm,
        released: Vec::new(),
        outsiders_due: None,
        first_process: tracee.tid,
        outcome: None,
    };
    let result = recorder.start(tracee).and_then(|()| recorder.run());
    recorder.context.save_caches();
    match result {
        Ok(()) => Ok(recorder.outcome.unwrap_or_else(|| Outcome::Failed("the program vanished".into()))),
        Err(error) => {
            recorder.abandon();
            Ok(Outcome::Failed(error.to_string()))
        }
    }
}

/// Starts the program, stopped before its first instruction.
pub(crate) fn start(command: &Command, confinement: Confinement) -> Result<Tracee> {
    let path = find(command)?;
    let c_string = |text: &OsStr| {
        CString::new(text.as_bytes())
            .map_err(|_| Error::Unsupported(format!("{text:?} holds a NUL byte; remove it")))
    };
    let args = [&command.program].into_iter().chain(&command.args).map(|arg| c_string(arg));
    let env =
        command.env.iter().map(|(name, value)| c_string(&[name.as_os_str(), value].join(OsStr::new("="))));
    let (args, env) = (args.collect::<Result<Vec<_>>>()?, env.collect::<Result<Vec<_>>>()?);

    spawn(&c_string(path.as_os_str())?, &args, &env, confinement).map_err(|failure| match failure {
        Failure::Exec(source) => Error::NotExecutable { path, source },
        Failure::System(source) => {
            Error::System { action: "run the program under ptrace and seccomp", source }
        }
    })
}

impl Recorder<'_> {
    /// Ends every process that is left.
    fn abandon(&mut self) {
        let mut threads: Vec<_> =
            self.threads.values().map(|thread| (thread.tid() == thread.pid, thread.tid())).collect();
        self.threads.values().for_each(|thread| process::kill(thread.pid, libc::SIGKILL));
        // A leader is reported only after the other threads.
        threads.sort();
        threads.into_iter().for_each(|(_, tid)| process::reap(tid));
    }
}

/// `status` is as `waitpid` gives it.
pub(crate) fn outcome_of(status: i32) -> Outcome {
    if libc::WIFEXITED(status) {
        Outcome::Exited(libc::WEXITSTATUS(status))
    } else {
        Outcome::Signaled(libc::WTERMSIG(status))
    }
}

/// Looks for the program as a shell does.
fn find(command: &Command) -> Result<PathBuf> {
    let name = Path::new(&command.program);
    let found = if command.program.as_bytes().contains(&b'/') {
        name.exists().then(|| name.to_owned())
    } else {
        let folders = command
            .env
            .iter()
            .find(|(name, _)| name == "PATH")
            .map_or(OsStr::new("/bin:/usr/bin"), |(_, it)| it);
        let files: Vec<_> = std::env::split_paths(folders)
            .map(|folder| folder.join(name))
            .filter(|it| it.is_file())
            .collect();
        let executable = |path: &&PathBuf| nix::unistd::access(*path, nix::unistd::AccessFlags::X_OK).is_ok();
        files.iter().find(executable).or(files.first()).cloned()
    };
    found.ok_or_else(|| Error::NotFound(name.to_owned()))
}
