//! The embedded Python scripts, and the command lines that load them.
//!
//! The scripts in `replayer/python` are compiled into rewarp, and written to the session's private folder for the
//! debugger to load.

use std::ffi::OsString;
use std::path::Path;

use super::{Options, Startup};
use crate::folder::Folder;
use crate::{Error, Result};

macro_rules! embedded {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../python/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "rewarp_gdb/__init__.py",
    "rewarp_gdb/__main__.py",
    "rewarp_gdb/breakpoints.py",
    "rewarp_gdb/commands.py",
    "rewarp_gdb/inferiors.py",
    "rewarp_gdb/names.py",
    "rewarp_gdb/session.py",
    "rewarp_gdb/values.py",
    "rewarp_lldb/__init__.py",
    "rewarp_lldb/amendments.py",
    "rewarp_lldb/breakpoint_commands.py",
    "rewarp_lldb/breakpoints.py",
    "rewarp_lldb/command_files.py",
    "rewarp_lldb/commands.py",
    "rewarp_lldb/conditions.py",
    "rewarp_lldb/connection.py",
    "rewarp_lldb/dap/__init__.py",
    "rewarp_lldb/dap/adapter.py",
    "rewarp_lldb/dap/inspection.py",
    "rewarp_lldb/dap/python.py",
    "rewarp_lldb/dap/wire.py",
    "rewarp_lldb/expressions.py",
    "rewarp_lldb/frames.py",
    "rewarp_lldb/hit_counts.py",
    "rewarp_lldb/libraries.py",
    "rewarp_lldb/managed.py",
    "rewarp_lldb/motions.py",
    "rewarp_lldb/names.py",
    "rewarp_lldb/results.py",
    "rewarp_lldb/session.py",
    "rewarp_lldb/startup.py",
    "rewarp_lldb/stops.py",
    "rewarp_lldb/tensors.py",
    "rewarp_lldb/values.py",
    "rewarp_lldb/watchpoints.py",
    "rewarp_monitor.py",
];

pub fn write(folder: &Folder) -> Result<()> {
    FILES.iter().try_for_each(|(path, text)| folder.write(path, text.as_bytes()).map(drop))
}

/// Leaves settings for the script to find.
pub fn leave(folder: &Folder, name: &str, settings: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_vec(settings).map_err(|error| Error::refused(error.to_string()))?;
    folder.write(name, &json).map(drop)
}

/// The arguments that make LLDB load the script. The script ends a `batch` itself, but should it fail to load,
/// `--batch` keeps LLDB from waiting at its prompt.
pub fn lldb_arguments(folder: &Folder, batch: bool) -> Vec<OsString> {
    let quote =
        |path: &Path| path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('`', r"\`");
    let import = format!("command script import \"{}\"", quote(&folder.path("rewarp_lldb")));
    let mut words = vec!["-Q".into(), "-o".into(), import.into()];
    if batch {
        words.push("--batch".into());
    }
    words
}

pub fn gdb_arguments(folder: &Folder, options: &Options) -> Vec<OsString> {
    let mut words = vec!["-q".into(), "-x".into(), folder.path("rewarp_gdb/__main__.py").into()];
    if options.batch {
        words.push("-batch".into());
        return words;
    }
    words.extend(options.startup.iter().flat_map(|startup| match startup {
        Startup::File(path) => ["-x".into(), path.into()],
        Startup::Command(text) => ["-ex".into(), text.into()],
    }));
    words
}
