//! Everything that can go wrong in recording or replaying the host.

use std::io;
use std::path::PathBuf;

use rewarp_schema::{EventIndex, HostAddr};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: no such program; check its path and $PATH", .0.display())]
    NotFound(PathBuf),
    #[error("{}: cannot be executed: {source}", path.display())]
    NotExecutable { path: PathBuf, source: io::Error },
    /// The program did something that cannot be recorded.
    #[error("{0}")]
    Unsupported(String),
    #[error("replay diverged from the recording at event {event}: {detail}")]
    Diverged { event: EventIndex, detail: String },
    #[error("the program has no memory at {0}")]
    BadAddress(HostAddr),
    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
}
