//! Creates the files that commands write.
//!
//! Only its owner can read such a file, since a trace may hold secrets. An existing file is replaced only with
//! `--force`, and only once its successor is worth having. `output/pending.rs` does this for a recording, and
//! `output/target.rs` for the other verbs.

mod pattern;
mod pending;
mod replacement;
mod target;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
pub use pattern::expand;
pub use pending::{Pending, Place};
pub use replacement::Replacement;
pub use target::{Target, write};
use tempfile::{Builder, TempPath};

const DRAFT_PREFIX: &str = ".rewarp-";

/// A recording's name, once the program has started.
pub type Name = Arc<OnceLock<PathBuf>>;

/// Where output goes.
enum Destination {
    /// A pipe or a device, which is written as it is.
    Stream(File),
    File(FilePlace),
}

struct FilePlace {
    /// With symbolic links resolved, so that a link stays one.
    path: PathBuf,
    may_replace: bool,
}

impl Destination {
    /// Works out what `path` names. A file that is not empty may be replaced only with `force`.
    fn of(path: &Path, force: bool) -> Result<Self> {
        let failed = || format!("cannot create {path:?}");
        match path.metadata() {
            Err(_) => Ok(Self::File(FilePlace { path: path.to_owned(), may_replace: force })),
            Ok(existing) if !existing.is_file() => {
                Ok(Self::Stream(File::options().write(true).open(path).with_context(failed)?))
            }
            Ok(existing) if existing.len() > 0 && !force => {
                bail!("{path:?} exists; choose another name with -o, or replace it with --force")
            }
            Ok(_) => Ok(Self::File(FilePlace {
                path: path.canonicalize().with_context(failed)?,
                may_replace: true,
            })),
        }
    }
}

impl FilePlace {
    fn folder(&self) -> &Path {
        match self.path.parent() {
            Some(folder) if !folder.as_os_str().is_empty() => folder,
            _ => Path::new("."),
        }
    }

    /// Renames `draft` to this path. A draft is a file with a temporary name, in [`FilePlace::folder`].
    fn take(&self, draft: TempPath) -> io::Result<()> {
        let renamed =
            if self.may_replace { draft.persist(&self.path) } else { draft.persist_noclobber(&self.path) };
        renamed.map_err(|failure| {
            io::Error::new(failure.error.kind(), format!("cannot create {:?}: {}", self.path, failure.error))
        })
    }
}

fn drafts() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(DRAFT_PREFIX);
    builder
}
