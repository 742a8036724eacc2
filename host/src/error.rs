//! Everything that can go wrong in recording or replaying the host.

use std::io;
use std::path::PathBuf;

use rewarp_schema::{EventIndex, HostAddr, Pid};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: no such program; check its path and $PATH", .0.display())]
    NotFound(PathBuf),
    #[error("{}: cannot be executed: {source}", path.display())]
    NotExecutable { path: PathBuf, source: io::Error },
    #[error(
        "this system refuses ptrace: {0}; rewarp needs kernel.yama.ptrace_scope of 0 or 1, in a container \
         --cap-add SYS_PTRACE, and no other tracer that follows its children"
    )]
    PtraceRefused(io::Error),
    #[error(
        "this system refuses a seccomp filter: {0}; rewarp needs a kernel with CONFIG_SECCOMP_FILTER, and in a \
         container a profile that allows `seccomp` and `prctl`"
    )]
    SeccompRefused(io::Error),
    /// The program did something that cannot be recorded.
    #[error("{0}")]
    Unsupported(String),
    #[error("replay diverged from the recording at event {event}: {detail}")]
    Diverged { event: EventIndex, detail: String },
    #[error("the program has no memory at {0}")]
    BadAddress(HostAddr),
    #[error("the trace has no process {0}; `rewarp info` lists them")]
    NoProcess(Pid),
    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
    #[error("cannot {action}: `ulimit -f` allows files of only {limit} bytes; raise it")]
    FileSizeLimit { action: &'static str, limit: u64 },
    #[error(transparent)]
    Trace(#[from] rewarp_schema::Error),
}

impl Error {
    /// `source` is why it was not possible to do `action`.
    pub fn system(action: &'static str, source: io::Error) -> Self {
        match crate::file_size_limit() {
            Some(limit) if source.kind() == io::ErrorKind::FileTooLarge => {
                Error::FileSizeLimit { action, limit }
            }
            _ => Error::System { action, source },
        }
    }
}

/// Says what a failed syscall was for.
pub(crate) trait Attempt<T> {
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T> Attempt<T> for io::Result<T> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|source| Error::system(action, source))
    }
}
