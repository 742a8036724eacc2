//! The file that a command makes from a trace, which has no name until it is whole.

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::linkat;
use tempfile::TempPath;

use super::{Destination, FilePlace, drafts, expand};

/// A trace holds whatever the program read, so at first only its owner may read it.
const OWNER_ONLY: u32 = 0o600;

/// The `-o` option.
#[derive(clap::Args)]
pub struct Target {
    /// The file to write; %p is the process id and %q{NAME} an environment variable
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    path: PathBuf,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
}

impl Target {
    pub fn path(&self) -> Result<PathBuf> {
        expand(&self.path)
    }

    /// A folder for a scratch file as large as the output: the output's own, unless that is a pipe or a device.
    pub fn scratch_folder(&self) -> Result<PathBuf> {
        let place = FilePlace { path: self.path()?, may_replace: false };
        let is_stream = place.path.metadata().is_ok_and(|existing| !existing.is_file());
        Ok(if is_stream { std::env::temp_dir() } else { place.folder().to_owned() })
    }

    /// Has `fill` write the file, which appears only if that succeeds. So it may be the command's own input, and a
    /// command that is killed leaves nothing.
    pub fn write<T>(&self, fill: impl FnOnce(File) -> Result<T>) -> Result<T> {
        write(&self.path()?, self.force, fill)
    }
}

/// Like [`Target::write`].
pub fn write<T>(path: &Path, force: bool, fill: impl FnOnce(File) -> Result<T>) -> Result<T> {
    let place = match Destination::of(path, force)? {
        Destination::Stream(file) => return fill(file),
        Destination::File(place) => place,
    };
    let file = unnamed_file(place.folder()).with_context(|| format!("cannot create {path:?}"))?;
    let value = fill(file.try_clone()?)?;

    // Signals are blocked while the draft has its temporary name, so that none is left behind.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let published = name_draft(file, &place).and_then(|draft| place.take(draft));
    mask.thread_set_mask()?;
    published?;
    Ok(value)
}

pub(super) fn unnamed_file(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    if file.metadata()?.mode() & 0o777 != OWNER_ONLY
        && let Err(error) = file.set_permissions(Permissions::from_mode(OWNER_ONLY))
    {
        tracing::warn!("{folder:?} is on a file system that keeps no modes: {error}");
    }
    Ok(file)
}

/// Gives an unnamed file a temporary name in the folder of `place`.
pub(super) fn name_draft(mut file: File, place: &FilePlace) -> io::Result<TempPath> {
    let descriptor = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let link = |name: &Path| Ok(linkat(AT_FDCWD, &descriptor, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
    if let Ok(linked) = drafts().make_in(place.folder(), link) {
        return Ok(linked.into_temp_path());
    }
    // Without `O_TMPFILE`, as on NFS, the file was made and unlinked, and no link can bring it back.
    let mut copy = drafts().tempfile_in(place.folder())?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    Ok(copy.into_temp_path())
}
