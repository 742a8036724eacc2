//! Why a trace cannot be written or read.

use std::io;
use std::path::PathBuf;

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {path:?}: {cause}")]
    Open { path: PathBuf, cause: io::Error },
    #[error("cannot create {path:?}: {cause}")]
    Create { path: PathBuf, cause: io::Error },
    #[error("cannot read the trace: {0}")]
    Read(io::Error),
    #[error("cannot write the trace: {0}")]
    Write(#[source] io::Error),
    #[error("cannot copy data to or from the trace: {0}")]
    Copy(#[source] io::Error),
    #[error("{0:?} is not a rewarp trace; make one with `rewarp record`")]
    NotATrace(PathBuf),
    #[error("{0:?} was cut short before anything was recorded; record it or copy it again")]
    Empty(PathBuf),
    #[error("the trace has format {0}, and this rewarp reads up to {FORMAT_VERSION}; install a newer rewarp")]
    NewerFormat(u32),
    #[error("the trace is damaged: {0}; get another copy of it")]
    Damaged(String),
    #[error("{what} is {found}, and the trace format's limit is {limit}")]
    TooLarge { what: &'static str, found: u64, limit: u64 },
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }

    pub(crate) fn check_limit(what: &'static str, found: u64, limit: u64) -> Result<(), Self> {
        if found > limit { Err(Self::TooLarge { what, found, limit }) } else { Ok(()) }
    }
}

impl From<capnp::Error> for Error {
    fn from(error: capnp::Error) -> Self {
        Self::damaged(format!("a record is malformed ({error})"))
    }
}

impl From<capnp::NotInSchema> for Error {
    fn from(error: capnp::NotInSchema) -> Self {
        Self::damaged(format!("a record has the unknown kind {}", error.0))
    }
}

impl From<std::str::Utf8Error> for Error {
    fn from(_: std::str::Utf8Error) -> Self {
        Self::damaged("a name is not UTF-8")
    }
}
