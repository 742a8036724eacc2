//! The user's private cache folder, for files that rewarp can make again, such as saved translations.
//!
//! rewarp runs what it finds there, so the helpers here make sure that no other user can write it.

use std::cmp::Reverse;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Where rewarp keeps what it can make again. It may not exist yet.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
    Some(base.join("rewarp"))
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Whether this user owns the file, and no other can write it.
pub fn is_own(file: &Metadata) -> bool {
    file.uid() == nix::unistd::geteuid().as_raw() && file.mode() & (libc::S_IWGRP | libc::S_IWOTH) == 0
}

/// A name for one state of one file. It includes the time of change, which no program can set.
pub fn version_name(file: &Metadata) -> String {
    format!("{:x}-{:x}-{:x}-{}.{}", file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// The files of a folder, newest first.
pub fn by_age(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    files.sort_by_key(|(_, about)| Reverse(about.mtime()));
    files
}

/// If `folder` has more than `limit` files, deletes the older half.
pub fn keep_newest(folder: &Path, limit: usize) {
    if fs::read_dir(folder).is_ok_and(|entries| entries.count() > limit) {
        for (old, _) in by_age(folder).into_iter().skip(limit / 2) {
            let _ = fs::remove_file(old);
        }
    }
}
