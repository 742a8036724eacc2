//! Starts a debugger on a session, or only serves the session.

mod find;
mod scripts;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use find::{gdb as find_gdb, lldb as find_lldb};
use rewarp_api::plugin;
use rewarp_host::record;
use rewarp_recorder::LiveProgram;
use rewarp_schema::{Pid, Trace};
use serde_json::json;

use crate::engine::{Budget, Engine};
use crate::live::Running;
use crate::remote::{self, Listeners};
use crate::scratch::{Folder, Scratch};
use crate::session::Session;
use crate::target::Side;
use crate::timeline::Timeline;
use crate::{Error, Result, core};

/// How to debug.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// By default, the first process that used a device, or else the first of all.
    pub process: Option<Pid>,
    /// How many saved states to keep of the host, and of a launch.
    pub checkpoints: Budget,
    pub gdb: bool,
    /// Starts no debugger, but prints how to connect one.
    pub serve: bool,
    /// With `serve`, the TCP address of the CPU target. The GPU target has the next port.
    pub listen: Option<SocketAddr>,
    /// What to run after connecting.
    pub startup: Vec<Startup>,
    /// Quits after `startup`.
    pub batch: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Startup {
    File(PathBuf),
    Command(String),
}

/// Debugs a trace or a core. Returns once the debugger has quit, with whether it did so with success.
pub fn debug(path: &Path, options: &Options) -> Result<bool> {
    if core::is_core(path) {
        return open(options, |_| core::open(path));
    }
    let trace = Arc::new(Trace::open(path)?);
    open(options, |interrupt| {
        let scratch = Scratch::of_trace(trace.clone())?;
        Ok((Box::new(Timeline::open(trace, options.process, options.checkpoints, interrupt)?), scratch))
    })
}

/// Like [`debug`], for a program that runs natively. It ends when the debugger quits.
pub fn debug_live(command: record::Command, device: plugin::Options, options: &Options) -> Result<bool> {
    open(options, |interrupt| {
        Ok((
            Box::new(Running::new(LiveProgram::start(command, device)?, interrupt)),
            Scratch::of_this_machine()?,
        ))
    })
}

fn open(
    options: &Options,
    start: impl FnOnce(Arc<AtomicBool>) -> Result<(Box<dyn Engine>, Scratch)>,
) -> Result<bool> {
    let program = (!options.serve).then(if options.gdb { find::gdb } else { find::lldb }).transpose()?;
    let interrupt = Arc::new(AtomicBool::new(false));
    let (engine, scratch) = start(interrupt.clone())?;
    let mut session = Session::new(engine, scratch, interrupt)?;
    let sockets = Side::BOTH.map(|side| session.socket(side));
    let mut listeners =
        Listeners::bind(sockets.clone()).map_err(Error::system("create a socket; try a shorter $TMPDIR"))?;

    let folder = &session.scratch.folder;
    scripts::write(folder)?;
    scripts::leave(folder, "startup.json", &json!({ "commands": options.startup, "batch": options.batch }))?;
    let arguments = match options.gdb {
        true => scripts::gdb_arguments(folder, if options.batch { &[] } else { &options.startup }),
        false => scripts::lldb_arguments(folder),
    };

    let Some(program) = program else {
        let listen =
            |at| listeners.listen(at).map_err(Error::system(format!("listen on {at} and the next port")));
        let (scheme, [cpu, gpu]) = match options.listen.map(listen).transpose()? {
            Some(ports) => ("connect://", ports.map(|it| it.to_string())),
            None => ("unix-connect://", sockets.map(|it| it.display().to_string())),
        };
        if options.listen.is_some_and(|it| !it.ip().is_loopback()) {
            eprintln!(
                "rewarp: anyone who can reach these ports can debug the program and write files, as you"
            );
        }
        let scheme = if options.gdb { "" } else { scheme };
        let quote =
            |word: &OsString| shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned();
        let words: Vec<_> = arguments.iter().map(quote).collect();
        println!("cpu: {scheme}{cpu}\ngpu: {scheme}{gpu}");
        println!(
            "To connect to both: {} {}",
            if options.gdb { "gdb-multiarch" } else { "lldb" },
            words.join(" ")
        );
        return remote::serve(&mut session, listeners, None).map(|_| true);
    };
    let status = remote::serve(&mut session, listeners, Some(command(&program, arguments)))?;
    status.map_or(Ok(false), |status| succeeded(&program, status))
}

/// Serves the Debug Adapter Protocol on standard input and output. `rewarp` is the command to start sessions with.
pub fn serve_dap(rewarp: &Path) -> Result<bool> {
    let (lldb, folder) = (find::lldb()?, Folder::new()?);
    scripts::write(&folder)?;
    scripts::leave(
        &folder,
        "dap.json",
        &json!({ "rewarp": rewarp.to_string_lossy(), "input": 3, "output": 4 }),
    )?;
    // LLDB keeps its standard streams for itself, so the client's move aside.
    let mut arguments =
        vec!["-c".into(), r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#.into(), "sh".into(), lldb.clone().into()];
    arguments.extend(scripts::lldb_arguments(&folder));
    succeeded(&lldb, command("/bin/sh".as_ref(), arguments).status().map_err(Error::system("start LLDB"))?)
}

fn command(program: &Path, arguments: Vec<OsString>) -> Command {
    let mut command = Command::new(program);
    // Looking up a stranger's files would tell a server about them.
    command.args(arguments).env("PYTHONDONTWRITEBYTECODE", "1").env_remove("DEBUGINFOD_URLS");
    command
}

fn succeeded(program: &Path, status: ExitStatus) -> Result<bool> {
    match status.signal() {
        Some(signal) => Err(Error::refused(format!("{} was ended by signal {signal}", program.display()))),
        None => Ok(status.success()),
    }
}
