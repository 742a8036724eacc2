//! The errors that plugins and the recorder share.

use rewarp_schema::HostAddr;

use crate::MemoryError;

/// Ends the recording. The text names the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

impl From<rewarp_schema::Error> for Fatal {
    fn from(error: rewarp_schema::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<MemoryError> for Fatal {
    fn from(error: MemoryError) -> Self {
        Self(error.to_string())
    }
}

/// The program passed a pointer to memory that it does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the program has no memory at {0}")]
pub struct BadPointer(pub HostAddr);
