//! A recording's file, which gets its name when the program has started and grows from then on.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::{Destination, FilePlace, drafts};

pub enum Place {
    Given {
        path: PathBuf,
        force: bool,
    },
    /// `PROGRAM.rwt` in this folder, or `PROGRAM-2.rwt` and so on if that exists.
    NamedAfter(OsString),
}

/// A recording's file that does not have its name yet. Dropping this removes the file.
pub struct Pending(State);

enum State {
    Stream(PathBuf),
    Given { draft: TempPath, place: FilePlace },
    NamedAfter { draft: TempPath, program: OsString },
}

impl Pending {
    pub fn create(place: Place) -> Result<(File, Self)> {
        match place {
            Place::Given { path, force } => match Destination::of(&path, force)? {
                Destination::Stream(file) => Ok((file, Self(State::Stream(path)))),
                Destination::File(place) => {
                    let draft = drafts().tempfile_in(place.folder());
                    let (file, draft) =
                        draft.with_context(|| format!("cannot create {path:?}"))?.into_parts();
                    Ok((file, Self(State::Given { draft, place })))
                }
            },
            Place::NamedAfter(program) => {
                let draft = drafts().tempfile_in(".");
                let draft =
                    draft.context("cannot create a trace in this folder; choose another place with -o")?;
                let (file, draft) = draft.into_parts();
                Ok((file, Self(State::NamedAfter { draft, program })))
            }
        }
    }

    /// Gives the file its name, and returns that.
    pub fn publish(self) -> io::Result<PathBuf> {
        match self.0 {
            State::Stream(path) => Ok(path),
            State::Given { draft, place } => {
                place.take(draft)?;
                Ok(place.path)
            }
            State::NamedAfter { draft, program } => take_free_name(draft, &program),
        }
    }
}

fn take_free_name(mut draft: TempPath, program: &OsStr) -> io::Result<PathBuf> {
    let name = Path::new(program).file_name().unwrap_or("trace".as_ref());
    let mut number = 1;
    loop {
        let mut path = name.to_owned();
        if number > 1 {
            path.push(format!("-{number}"));
        }
        path.push(".rwt");
        match draft.persist_noclobber(&path) {
            Ok(()) => return Ok(path.into()),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => draft = failure.path,
            Err(failure) => return Err(failure.error),
        }
        number += 1;
    }
}
