//! The ways in which a library's call stops short: a status for the program, something that rewarp lacks, or a wait.

use rewarp_api::plugin::{BadPointer, Fatal};
use rewarp_schema::OperationId;

/// Each library has numbers of its own for these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    NotInitialized,
    AllocationFailed,
    InvalidValue,
    InvalidSize,
    NotSupported,
    ExecutionFailed,
    ZeroPivot,
}

#[derive(Debug)]
pub enum Error {
    Status(Status),
    /// rewarp lacks what is named. The program gets [`Status::NotSupported`].
    Unsupported(String),
    /// Make the call again once these are complete.
    Wait(Vec<OperationId>),
    Fatal(Fatal),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

pub const INVALID: Error = Error::Status(Status::InvalidValue);

pub fn ensure(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(INVALID) }
}

pub fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Error::Unsupported(what.into()))
}

pub fn size(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| INVALID)
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

impl From<BadPointer> for Error {
    fn from(_: BadPointer) -> Self {
        INVALID
    }
}

impl From<Fatal> for Error {
    fn from(fatal: Fatal) -> Self {
        Self::Fatal(fatal)
    }
}
