//! A session's private folder under `$TMPDIR`.
//!
//! A process that is killed cannot remove its folder, which may hold gigabytes. So each folder has a file that its
//! session keeps locked, and a new session removes the folders whose locks are free.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Error, Result};

const PREFIX: &str = "rewarp-";

/// A temporary folder that only its owner can enter. Dropping this removes it.
pub struct Folder {
    directory: TempDir,
    _lock: Option<File>,
}

/// The name of the lock file, which holds the host's name. Machines may share a file system but not its locks, so each
/// removes only its own folders.
fn lock_name() -> io::Result<String> {
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    Ok(format!("session-on-{}", hex::encode(host.trim())))
}

/// Creates the folder's lock file, locked. The file gets its name only once it is locked, so that no other session
/// finds it free.
fn lock(folder: &Path) -> io::Result<File> {
    let draft = folder.join("lock");
    let file = File::create_new(&draft)?;
    file.try_lock()?;
    fs::rename(draft, folder.join(lock_name()?))?;
    Ok(file)
}

/// Removes the folders beside `own` that are this user's, and whose sessions have ended.
fn remove_abandoned(own: &Path) -> io::Result<()> {
    let user = own.metadata()?.uid();
    let lock_name = lock_name()?;
    for entry in fs::read_dir(own.parent().unwrap_or(own))?.flatten() {
        let is_sessions = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
            && entry.path() != own;
        if is_sessions
            && let Ok(lock) = File::options().write(true).open(entry.path().join(&lock_name))
            && lock.try_lock().is_ok()
        {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

impl Folder {
    pub fn new() -> Result<Self> {
        let made =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir();
        let directory = made.map_err(Error::system("create a temporary folder; check $TMPDIR"))?;
        let lock = lock(directory.path())
            .inspect_err(|error| tracing::info!("the folder will stay if this session is killed: {error}"));
        if let Err(error) = remove_abandoned(directory.path()) {
            tracing::info!("the folders of killed sessions stay: {error}");
        }
        Ok(Self { directory, _lock: lock.ok() })
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: &[u8]) -> Result<PathBuf> {
        let path = self.path(name);
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, contents));
        written.map_err(Error::system(format!("write {}", path.display())))?;
        Ok(path)
    }
}
