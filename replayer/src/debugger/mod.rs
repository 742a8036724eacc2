//! Starts a debugger on a session, or only serves the session.
//!
//! This is where `rewarp replay` and `rewarp live` enter the crate. It opens the program, listens on a socket for
//! each target, and runs LLDB or GDB with the script that connects to them.

mod find;
mod scripts;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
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

use crate::engine::Budget;
use crate::folder::Folder;
use crate::live::Running;
use crate::remote::{self, Listeners};
use crate::scratch::Scratch;
use crate::session::{Program, Session};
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

/// What the script finds in `startup.json`.
#[derive(serde::Serialize)]
struct Settings<'a> {
    commands: &'a [Startup],
    batch: bool,
}

/// Debugs a trace or a core. Returns once the debugger has quit, with whether it did so with success.
pub fn debug(path: &Path, options: &Options) -> Result<bool> {
    if core::is_core(path) {
        return open(options, |_| {
            let (core, scratch) = core::open(path)?;
            Ok((Program::Present(core), scratch))
        });
    }
    let trace = Arc::new(Trace::open(path)?);
    open(options, |interrupt| {
        let scratch = Scratch::of_trace(trace.clone())?;
        let mut timeline = Timeline::open(trace, options.process, options.checkpoints, interrupt)?;
        timeline.path = std::path::absolute(path).ok();
        Ok((Program::Recording(timeline.into()), scratch))
    })
}

/// Like [`debug`], for a program that runs natively. It ends when the debugger quits.
pub fn debug_live(command: record::Command, device: plugin::Options, options: &Options) -> Result<bool> {
    open(options, |interrupt| {
        let running = Running::new(LiveProgram::start(command, device)?, interrupt);
        Ok((Program::Present(Box::new(running)), Scratch::of_this_machine()?))
    })
}

fn open(
    options: &Options,
    start: impl FnOnce(Arc<AtomicBool>) -> Result<(Program, Scratch)>,
) -> Result<bool> {
    let debugger = match options {
        Options { serve: true, .. } => None,
        Options { gdb: true, .. } => Some(find::gdb()?),
        _ => Some(find::lldb()?),
    };
    let interrupt = Arc::new(AtomicBool::new(false));
    let (program, mut scratch) = start(interrupt.clone())?;
    scratch.is_for_gdb = options.gdb;
    let mut session = Session::new(program, scratch, interrupt)?;
    let sockets = Side::BOTH.map(|side| session.socket(side));
    let mut listeners =
        Listeners::bind(sockets.clone()).map_err(Error::system("create a socket; try a shorter $TMPDIR"))?;

    let folder = &session.scratch.folder;
    scripts::write(folder)?;
    scripts::leave(folder, "startup.json", &Settings { commands: &options.startup, batch: options.batch })?;
    let arguments = if options.gdb {
        scripts::gdb_arguments(folder, options)
    } else {
        scripts::lldb_arguments(folder, options.batch)
    };

    let Some(debugger) = debugger else {
        print_endpoints(options, &mut listeners, sockets, &arguments)?;
        remote::serve(&mut session, listeners, None)?;
        return Ok(true);
    };
    let mut command = command(&debugger, arguments);
    // Paths and commands reach the script as UTF-8, and an embedded Python takes its encoding from the locale.
    command.env("LC_ALL", "C.UTF-8");
    let Some(status) = remote::serve(&mut session, listeners, Some(command))? else {
        return Ok(false);
    };
    let has_succeeded = succeeded(&debugger, status)?;
    if has_succeeded && !session.had_script {
        return Err(Error::refused(format!(
            "{} did not run rewarp's script; check that its Python support is installed",
            debugger.display()
        )));
    }
    Ok(has_succeeded)
}

/// Opens the TCP ports, if any are asked for, and says how to connect a debugger with these `arguments`.
fn print_endpoints(
    options: &Options,
    listeners: &mut Listeners,
    sockets: [PathBuf; 2],
    arguments: &[OsString],
) -> Result<()> {
    let mut scheme = "unix-connect://";
    let mut endpoints = sockets.map(|path| path.display().to_string());
    if let Some(address) = options.listen {
        let failed = Error::system(format!("listen on {address} and the next port"));
        scheme = "connect://";
        endpoints = listeners.listen(address).map_err(failed)?.map(|port| port.to_string());
        if !address.ip().is_loopback() {
            eprintln!(
                "rewarp: anyone who can reach these ports can debug the program and write files, as you"
            );
        }
    }
    if options.gdb {
        scheme = "";
    }
    let [cpu, gpu] = endpoints;
    println!("cpu: {scheme}{cpu}\ngpu: {scheme}{gpu}");
    let quote = |word: &OsString| shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned();
    let words: Vec<_> = arguments.iter().map(quote).collect();
    let debugger = if options.gdb { "gdb-multiarch" } else { "lldb" };
    println!("To connect to both: {debugger} {}", words.join(" "));
    Ok(())
}

/// Serves the Debug Adapter Protocol on standard input and output. `rewarp` is the command to start sessions with.
pub fn serve_dap(rewarp: &Path) -> Result<bool> {
    let lldb = find::lldb()?;
    let folder = Folder::new()?;
    scripts::write(&folder)?;
    scripts::leave(
        &folder,
        "dap.json",
        &json!({ "rewarp": rewarp.to_string_lossy(), "input": 3, "output": 4 }),
    )?;
    // LLDB uses its standard streams itself, so a shell moves the client's to descriptors 3 and 4.
    let mut arguments =
        vec!["-c".into(), r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#.into(), "sh".into(), lldb.clone().into()];
    arguments.extend(scripts::lldb_arguments(&folder, true));
    succeeded(&lldb, command("/bin/sh".as_ref(), arguments).status().map_err(Error::system("start LLDB"))?)
}

fn command(program: &Path, arguments: Vec<OsString>) -> Command {
    let mut command = Command::new(program);
    // With debuginfod on, the debugger would tell a server about the files of a stranger's trace.
    command.args(arguments).env("PYTHONDONTWRITEBYTECODE", "1").env_remove("DEBUGINFOD_URLS");
    end_with_this_thread(&mut command);
    command
}

/// Has the kernel end the debugger when the thread that starts it ends, even by `SIGKILL`.
#[allow(unsafe_code)]
fn end_with_this_thread(command: &mut Command) {
    // SAFETY: between `fork` and `exec`, the closure makes one syscall, which takes no pointer.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
}

fn succeeded(program: &Path, status: ExitStatus) -> Result<bool> {
    match status.signal() {
        Some(signal) => Err(Error::refused(format!("{} was ended by signal {signal}", program.display()))),
        None => Ok(status.success()),
    }
}
