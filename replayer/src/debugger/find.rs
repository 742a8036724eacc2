//! Finds a debugger that is new enough.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, Result};

const OLDEST_LLDB: u32 = 22;
const OLDEST_GDB: u32 = 13;
const INSTALL_LLDB: &str =
    "install LLDB 22 with its Python support (`apt-get install lldb-22`), or set $REWARP_LLDB";
const INSTALL_GDB: &str =
    "install GDB 13 or later for all architectures (`apt-get install gdb-multiarch`), or set $REWARP_GDB";

/// `$REWARP_LLDB`, or else the newest on `PATH`.
pub fn lldb() -> Result<PathBuf> {
    let version = |path: &Path| {
        output(path, &["--version"])?.split_once("lldb version ")?.1.split('.').next()?.parse().ok()
    };
    let found = match std::env::var_os("REWARP_LLDB").map(PathBuf::from) {
        Some(path) => version(&path)
            .map(|version| (version, path.clone()))
            .ok_or(format!("{path:?} does not run as LLDB")),
        None => {
            let folders: Vec<_> =
                std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
            let programs = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
            let all = programs.filter_map(|entry| match entry.file_name().to_str()? {
                "lldb" => Some((version(&entry.path())?, entry.path())),
                name => Some((name.strip_prefix("lldb-")?.parse().ok()?, entry.path())),
            });
            all.reduce(|best, next| if next.0 > best.0 { next } else { best })
                .ok_or("there is no lldb on $PATH".into())
        }
    };
    new_enough(found, OLDEST_LLDB, INSTALL_LLDB)
}

/// `$REWARP_GDB`, or else `gdb-multiarch`, or else a `gdb` that has all architectures.
pub fn gdb() -> Result<PathBuf> {
    let version = |path: &Path| {
        let probe = "python gdb.execute('set architecture aarch64', to_string=True); print(gdb.VERSION)";
        output(path, &["-nx", "-batch", "-ex", probe])?.split('.').next()?.rsplit(' ').next()?.parse().ok()
    };
    let names =
        std::env::var_os("REWARP_GDB").map_or(vec!["gdb-multiarch".into(), "gdb".into()], |it| vec![it]);
    let found = names.into_iter().map(PathBuf::from).find_map(|path| Some((version(&path)?, path)));
    new_enough(found.ok_or("no GDB with Python and AArch64 was found".into()), OLDEST_GDB, INSTALL_GDB)
}

fn new_enough(found: Result<(u32, PathBuf), String>, oldest: u32, fix: &str) -> Result<PathBuf> {
    let cause = match found {
        Ok((version, path)) if version >= oldest => return Ok(path),
        Ok((version, path)) => format!("{} is version {version}, which is too old", path.display()),
        Err(cause) => cause,
    };
    Err(Error::refused(format!("{cause}; {fix}")))
}

fn output(program: &Path, arguments: &[&str]) -> Option<String> {
    String::from_utf8(Command::new(program).args(arguments).output().ok()?.stdout).ok()
}
