//! Everything that can go wrong in serving a trace.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rewarp_schema::Error),
    #[error(transparent)]
    Host(#[from] rewarp_host::Error),
    #[error(transparent)]
    Isa(#[from] rewarp_api::isa::IsaError),
    #[error(transparent)]
    Log(#[from] rewarp_analysis::LogError),
    /// What the user asked for cannot be done. The text names the cause and the fix.
    #[error("{0}")]
    Refused(String),
    #[error("interrupted")]
    Interrupted,
    #[error("cannot {action}: {cause}")]
    System {
        action: String,
        #[source]
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn refused(text: impl Into<String>) -> Self {
        Error::Refused(text.into())
    }

    pub(crate) fn system(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Error::System { action: action.into(), cause }
    }
}
