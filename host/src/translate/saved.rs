//! Keeps the caches of large programs on disk, for their next recording or replay.
//!
//! Addresses are not randomised, so the same code tends to come back to the same place. Every saved block is invalid
//! until the bytes that it was made from are mapped again. So a stale file costs time and nothing else.
//!
//! A replayed program can read its code cache. So replay uses these files only for a trace that this user recorded
//! here. That is known by the trace file's inode and time of change, which nothing in a trace can claim.

use std::fs::{self, File, Metadata};
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;

use super::{Cache, Mode};
use crate::cache::{
    by_age, cache_folder, create_private_file, is_own, keep_newest, make_private_folder, version_name,
};
use crate::cpu::has_fast_pext;

/// Less new code than this is translated about as fast as it is saved.
const WORTH_BYTES: u64 = 1 << 20;
/// A larger cache starts afresh if the program had most of its code no longer mapped.
const LARGE_BYTES: u64 = 40 << 20;
/// Past this, the files that were written longest ago go.
const FOLDER_LIMIT: u64 = 1 << 30;
/// Past this many of the user's own traces, the older half are forgotten.
const TRACE_LIMIT: usize = 512;
const DRAFT_EXTENSION: &str = "draft";

/// The empty file that says that `trace` is the user's own.
fn trace_marker(cache: &Path, trace: &Metadata) -> PathBuf {
    cache.join("own-traces").join(version_name(trace))
}

/// Marks the complete trace at `path` as the user's own, so that its replays may use the saved translations and a
/// vendor's device.
pub fn remember_own_trace(path: &Path) {
    let Some(cache) = cache_folder() else { return };
    let Some(trace) = fs::metadata(path).ok().filter(Metadata::is_file) else { return };
    let marker = trace_marker(&cache, &trace);
    let Some(folder) = marker.parent() else { return };
    if let Err(error) = make_private_folder(folder).and_then(|()| create_private_file(&marker)) {
        tracing::info!(%error, "replays of this trace will translate its code again");
    }
    keep_newest(folder, TRACE_LIMIT);
}

/// Whether this user recorded the file `trace` on this machine, and it has not changed since.
pub fn is_own_trace(trace: &Metadata) -> bool {
    SavedCaches::for_replay_of(trace).is_some()
}

/// The user's folder of saved caches. Only speed depends on it.
pub struct SavedCaches {
    folder: PathBuf,
    /// Tells this build of rewarp from others.
    build: u64,
}

impl SavedCaches {
    pub fn find() -> Option<Self> {
        let own = fs::metadata("/proc/self/exe").ok()?;
        let build = FxBuildHasher.hash_one((own.ino(), own.len(), own.mtime(), own.mtime_nsec()));
        Some(Self { folder: cache_folder()?.join("code"), build })
    }

    /// `None` unless the file `trace` is one that this user recorded here, and has not changed since.
    pub fn for_replay_of(trace: &Metadata) -> Option<Self> {
        if fs::symlink_metadata(trace_marker(&cache_folder()?, trace)).is_ok_and(|marker| is_own(&marker)) {
            return Self::find();
        }
        tracing::debug!("saved translations are not used, since the trace may come from elsewhere");
        None
    }

    fn path(&self, program: &Path, mode: Mode) -> PathBuf {
        // Machines with different CPUs may share a home folder.
        let key = (self.build, program, mode.portable, has_fast_pext());
        self.folder.join(format!("{:016x}", FxBuildHasher.hash_one(key)))
    }

    /// Fills a new cache, if there is a file for it.
    pub fn load(&self, program: &Path, cache: &mut Cache) {
        let Ok(file) = File::open(self.path(program, cache.mode)) else { return };
        if !file.metadata().is_ok_and(|about| is_own(&about)) {
            tracing::warn!(?program, "saved translations that another user could have written are not used");
        } else if let Err(error) = cache.load(&file) {
            tracing::warn!(%error, ?program, "the saved translations are damaged");
        }
    }

    /// Saves the cache of a program that has ended, if it has enough new code. A large and stale one is deleted
    /// instead.
    pub fn save(&self, program: &Path, cache: &mut Cache) {
        let path = self.path(program, cache.mode);
        if cache.code_bytes() > LARGE_BYTES && cache.pages.is_mostly_stale() {
            tracing::info!(bytes = cache.code_bytes(), ?program, "the saved translations start afresh");
            let _ = fs::remove_file(path);
        } else if cache.code_bytes().saturating_sub(cache.loaded_bytes) > WORTH_BYTES {
            if let Err(error) = self.write(&path, cache) {
                tracing::info!(%error, ?program, "the translations cannot be saved");
            }
            self.prune();
        }
    }

    /// The draft is locked while it is written, so that [`SavedCaches::prune`] can tell one that was abandoned.
    fn write(&self, path: &Path, cache: &mut Cache) -> io::Result<()> {
        make_private_folder(&self.folder)?;
        let draft = path.with_extension(format!("{}.{DRAFT_EXTENSION}", std::process::id()));
        let file = create_private_file(&draft)?;
        let _ = file.try_lock();
        let result = cache.save(&file).and_then(|()| fs::rename(&draft, path));
        result.inspect_err(|_| drop(fs::remove_file(draft)))
    }

    fn prune(&self) {
        let mut total = 0;
        for (path, about) in by_age(&self.folder) {
            total += about.len();
            let is_abandoned = path.extension().is_some_and(|extension| extension == DRAFT_EXTENSION)
                && File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
            if is_abandoned || total > FOLDER_LIMIT {
                let _ = fs::remove_file(path);
            }
        }
    }
}
