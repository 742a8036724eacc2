//! Runs a program and routes its runtime calls to plugins.
//!
//! `rewarp_host` records the CPU side, and knows nothing of GPUs. This crate joins the two. `symbols.rs` finds a
//! runtime's functions, `router.rs` puts traps on them, and `runtimes.rs` has a plugin answer each call.

mod callbacks;
mod catalog;
mod detour;
mod dormant;
mod interrupt;
mod library_folder;
mod live;
mod originals;
mod permits;
mod process;
mod router;
mod runtimes;
mod shortcuts;
mod stand_in;
mod stripped;
mod symbols;
mod transports;

use std::ffi::OsString;
use std::path::Path;

use catalog::Catalog;
pub use live::{LiveProgram, NewModule, Report};
use rewarp_api::plugin::Options;
use rewarp_host::Error;
use rewarp_host::record::Command;
use rewarp_schema::{Outcome, TraceWriter};
use router::Router;

/// Records `command` until its last process has ended. The caller finishes the trace.
pub fn record(
    mut command: Command,
    options: &Options,
    trace: &mut TraceWriter,
) -> rewarp_host::Result<Outcome> {
    let catalog = prepare(&mut command)?;
    rewarp_host::record::record(&command, trace, &mut Router::new(catalog, options.clone()))
}

/// Provides the stand-in libraries, and has the program look for them first.
fn prepare(command: &mut Command) -> rewarp_host::Result<Catalog> {
    rewarp_host::survive_file_size_limit();
    let catalog = Catalog::new(rewarp_plugins::all());
    let libraries = catalog
        .stand_ins()
        .map_err(|error| Error::system("make the stand-in libraries", std::io::Error::other(error)))?;
    prepend_library_path(&mut command.env, &library_folder::provide(&libraries)?);
    transports::prefer_sockets(&mut command.env);
    for plugin in catalog.plugins {
        for (name, value) in plugin.variables(&command.env) {
            command.env.retain(|(other, _)| other != name);
            command.env.push((name.into(), value));
        }
    }
    Ok(catalog)
}

fn prepend_library_path(env: &mut Vec<(OsString, OsString)>, folder: &Path) {
    const NAME: &str = "LD_LIBRARY_PATH";
    let mut path = OsString::from(folder);
    match env.iter_mut().find(|(name, _)| name == NAME) {
        Some((_, value)) => {
            if !value.is_empty() {
                path.push(":");
                path.push(&value);
            }
            *value = path;
        }
        None => env.push((NAME.into(), path)),
    }
}
