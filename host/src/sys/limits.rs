//! The supervisor's resource limits.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Raises the limit on open files as far as allowed, since every checkpoint and every mapped file holds a descriptor.
pub fn allow_many_files() {
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)) {
        tracing::info!(%error, "the limit on open files stays as it is");
    }
}

/// The bytes that `ulimit -f` allows a file. It holds for memory files too.
pub fn file_size_limit() -> Option<u64> {
    match getrlimit(Resource::RLIMIT_FSIZE) {
        Ok((RLIM_INFINITY, _)) | Err(_) => None,
        Ok((soft, _)) => Some(soft),
    }
}

/// Makes a write past `ulimit -f` fail with an error, where it would kill this process.
/// A program that is started later still gets the disposition that this process was given.
pub fn survive_file_size_limit() {
    extern "C" fn nothing(_: i32) {}
    let catch = SigAction::new(SigHandler::Handler(nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler does nothing, and so does an ignored signal.
    unsafe {
        if let Ok(former) = sigaction(Signal::SIGXFSZ, &catch)
            && matches!(former.handler(), SigHandler::SigIgn)
        {
            let _ = sigaction(Signal::SIGXFSZ, &former);
        }
    }
}
