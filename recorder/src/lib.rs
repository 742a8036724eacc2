//! Runs a program and routes its runtime calls to plugins.

mod catalog;
mod detour;
mod interrupt;
mod live;
mod process;
mod router;
mod shortcut;
mod stand_in;
mod symbols;

use std::ffi::OsString;
use std::path::Path;

use catalog::Catalog;
pub use live::{LiveProgram, Report};
use rewarp_api::plugin::Options;
use rewarp_host::Error;
use rewarp_host::record::Command;
use rewarp_schema::{Outcome, TraceWriter};
use router::Router;
use tempfile::TempDir;

/// Records `command` until its last process has ended. The caller finishes the trace.
pub fn record(
    mut command: Command,
    options: &Options,
    trace: &mut TraceWriter,
) -> rewarp_host::Result<Outcome> {
    let (catalog, _stand_ins) = prepare(&mut command)?;
    rewarp_host::record::record(&command, trace, &mut Router::new(catalog, options.clone()))
}

/// Writes the stand-in libraries to a folder, and has the program look there first.
fn prepare(command: &mut Command) -> rewarp_host::Result<(Catalog, TempDir)> {
    let catalog = Catalog::new(rewarp_plugins::all());
    let failed = |source| Error::System { action: "write the stand-in libraries to $TMPDIR", source };
    let folder = tempfile::Builder::new().prefix("rewarp-").tempdir().map_err(failed)?;
    catalog.write_stand_ins(folder.path()).map_err(failed)?;
    prepend_library_path(&mut command.env, folder.path());
    Ok((catalog, folder))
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
