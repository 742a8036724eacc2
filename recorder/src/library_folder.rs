//! Keeps the stand-in libraries where the program can load them, and where no other user can change them.
//!
//! They lie in a folder that is named after their contents. So there is nothing to clean up, however a recording
//! ends, and recordings side by side share one folder. They hold nothing private, and anybody may read them.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use rewarp_host::{Error, Result};

/// The dynamic linker gives these a meaning in `LD_LIBRARY_PATH`.
const SPECIAL_BYTES: &[u8] = b":;$";
const OTHERS_CAN_WRITE: u32 = libc::S_IWGRP | libc::S_IWOTH;
const CACHE_MODE: u32 = 0o700;
const FOLDER_MODE: u32 = 0o755;
const LIBRARY_MODE: u32 = 0o644;

/// Where the libraries' folder may be.
#[derive(Debug)]
struct Place {
    parent: PathBuf,
    name: String,
}

#[derive(Hash)]
pub struct StandIn {
    pub soname: &'static str,
    /// Other file names for it.
    pub aliases: &'static [&'static str],
    pub bytes: Vec<u8>,
}

/// Returns the folder that holds `libraries`.
pub fn provide(libraries: &[StandIn]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    libraries.hash(&mut hasher);
    let name = format!("stand-ins-{:016x}", hasher.finish());
    let mut refusals = Vec::new();
    for place in places(&name) {
        match provide_in(&place, libraries) {
            Ok(folder) => return Ok(folder),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(Error::system("write the stand-in libraries", error));
            }
            Err(error) => {
                tracing::info!(%error, ?place, "the stand-in libraries cannot go here");
                refusals.push(format!("{}: {error}", place.parent.display()));
            }
        }
    }
    Err(Error::Unsupported(format!(
        "there is no place for the stand-in libraries ({}); set XDG_CACHE_HOME to a folder of your own, on a file \
         system that is not mounted noexec",
        refusals.join("; ")
    )))
}

/// The places to try, the best first.
fn places(name: &str) -> Vec<Place> {
    let user = geteuid();
    let mut places = Vec::new();
    for parent in ["/var/tmp".into(), "/tmp".into(), "/dev/shm".into(), std::env::temp_dir()] {
        if parent.is_dir() {
            places.push(Place { parent, name: format!("rewarp-{user}-{name}") });
        }
    }
    if let Some(parent) = rewarp_host::cache_folder() {
        let cache = Place { parent, name: name.into() };
        // Root's program may become another user, who cannot enter root's cache.
        if user.is_root() {
            places.push(cache);
        } else {
            places.insert(0, cache);
        }
    }
    places
}

fn provide_in(place: &Place, libraries: &[StandIn]) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(CACHE_MODE).create(&place.parent)?;
    let folder = place.parent.canonicalize()?.join(&place.name);
    if folder.as_os_str().as_bytes().iter().any(|byte| SPECIAL_BYTES.contains(byte)) {
        return Err(io::Error::other("LD_LIBRARY_PATH cannot hold its name"));
    }
    if statvfs(&place.parent)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    for above in folder.ancestors().skip(1) {
        check_above(above)?;
    }
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&folder)?;
    let about = fs::symlink_metadata(&folder)?;
    if about.uid() != geteuid().as_raw() || about.mode() & OTHERS_CAN_WRITE != 0 {
        return Err(io::Error::other("another user can write it"));
    }
    // The umask may have been stricter.
    if about.mode() & FOLDER_MODE != FOLDER_MODE {
        fs::set_permissions(&folder, Permissions::from_mode(FOLDER_MODE))?;
    }
    for library in libraries {
        write_unless_there(&folder.join(library.soname), &library.bytes)?;
        for alias in library.aliases {
            match symlink(library.soname, folder.join(alias)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
    }
    Ok(folder)
}

/// Fails if another user could replace what is in `folder`. Whoever can write a folder can do that, unless it is
/// sticky.
fn check_above(folder: &Path) -> io::Result<()> {
    /// In a user namespace, the files of the real root show this owner.
    const OVERFLOW_UID: u32 = 65534;
    let about = fs::metadata(folder)?;
    let has_trusted_owner = [0, OVERFLOW_UID, geteuid().as_raw()].contains(&about.uid());
    let is_open = about.mode() & OTHERS_CAN_WRITE != 0 && about.mode() & libc::S_ISVTX == 0;
    if is_open || !has_trusted_owner {
        return Err(io::Error::other(format!("another user can write {}", folder.display())));
    }
    Ok(())
}

/// Writes the file unless it has these bytes already. It appears whole, since another recording may be about to load
/// it.
fn write_unless_there(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|there| there == bytes) {
        return Ok(());
    }
    // Machines that share a home folder may give two recorders one process id.
    let unique = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    let draft = path.with_file_name(format!(".draft-{unique:x}"));
    let mut file = File::options().write(true).create_new(true).mode(LIBRARY_MODE).open(&draft)?;
    if let Err(error) = file.set_permissions(Permissions::from_mode(LIBRARY_MODE)) {
        tracing::info!(%error, ?path, "other users may be unable to load this stand-in");
    }
    let result = file.write_all(bytes).and_then(|()| fs::rename(&draft, path));
    result.inspect_err(|_| drop(fs::remove_file(draft)))
}
