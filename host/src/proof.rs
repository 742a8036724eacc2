//! Proves that a local file is the one of which a trace holds some pages.
//!
//! The proof is a hash of the contents. For a file that takes too long to read, it is a random token, which this
//! user's cache keeps under the file's inode and time of change. A trace from elsewhere cannot guess that.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use rewarp_schema::Proof;

use crate::cache::{
    cache_folder, create_private_file, is_own, keep_newest, make_private_folder, version_name,
};
use crate::sys::shared::data_runs;

const BLOCK_BYTES: u64 = 256 << 10;
const PROOF_BYTES: usize = blake3::OUT_LEN;
/// A file's times are trusted only once they are this old. A store through a mapping changes them only if its page has
/// been written back since the last store, which the kernel does within half a minute.
const SETTLED: Duration = Duration::from_secs(60);
const CACHED_LIMIT: usize = 4096;
const HASH: &str = "hash";
const TOKEN: &str = "token";

/// Where the cache keeps a file's proof of one `kind`. `None` if the file could change without its times showing it.
fn cached_path(file: &File, about: &Metadata, kind: &str) -> Option<PathBuf> {
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(about.ctime().try_into().ok()?);
    let is_in_memory = fstatfs(file).ok()?.filesystem_type() == TMPFS_MAGIC;
    if is_in_memory || changed.elapsed().ok()? < SETTLED {
        return None;
    }
    Some(cache_folder()?.join("files").join(format!("{}.{kind}", version_name(about))))
}

fn cached(file: &File, about: &Metadata, kind: &str) -> Option<Vec<u8>> {
    let path = cached_path(file, about, kind)?;
    fs::symlink_metadata(&path).ok().filter(is_own)?;
    fs::read(path).ok().filter(|bytes| bytes.len() == PROOF_BYTES)
}

fn remember(path: PathBuf, proof: &[u8]) -> io::Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    make_private_folder(folder)?;
    keep_newest(folder, CACHED_LIMIT);
    create_private_file(&path)?.write_all(proof)
}

/// BLAKE3 of each block that is not all zeros, after its offset, and then of the length. So holes cost nothing.
fn hash_contents(file: &File, len: u64) -> io::Result<Vec<u8>> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; BLOCK_BYTES as usize];
    let zeros = buffer.clone();
    let mut offset = 0;
    for run in data_runs(file, 0) {
        offset = offset.max(run.start - run.start % BLOCK_BYTES);
        while offset < run.end.min(len) {
            let block = &mut buffer[..(len - offset).min(BLOCK_BYTES) as usize];
            file.read_exact_at(block, offset)?;
            if *block != zeros[..block.len()] {
                hasher.update(&offset.to_le_bytes()).update(block);
            }
            offset += BLOCK_BYTES;
        }
    }
    Ok(hasher.update(&len.to_le_bytes()).finalize().as_bytes().to_vec())
}

fn hash(file: &File, about: &Metadata) -> io::Result<Vec<u8>> {
    if let Some(hash) = cached(file, about, HASH) {
        return Ok(hash);
    }
    let path = cached_path(file, about, HASH);
    let hash = hash_contents(file, about.len())?;
    if let Some(Err(error)) = path.map(|path| remember(path, &hash)) {
        tracing::info!(%error, "a file will be hashed again next time");
    }
    Ok(hash)
}

fn token(file: &File, about: &Metadata) -> io::Result<Option<Vec<u8>>> {
    if let Some(token) = cached(file, about, TOKEN) {
        return Ok(Some(token));
    }
    let Some(path) = cached_path(file, about, TOKEN) else { return Ok(None) };
    let mut token = vec![0; PROOF_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut token)?;
    remember(path, &token)?;
    Ok(Some(token))
}

/// A proof for `file` as it is now. Hashing it takes from `budget`, which is in bytes.
pub fn make(file: &File, about: &Metadata, budget: &mut u64) -> io::Result<Option<Proof>> {
    if let Some(hash) = cached(file, about, HASH) {
        return Ok(Some(Proof::Hash(hash)));
    }
    let data_bytes: u64 = data_runs(file, 0).map(|run| run.end - run.start).sum();
    if data_bytes > *budget {
        return Ok(token(file, about)?.map(Proof::Token));
    }
    *budget -= data_bytes;
    Ok(Some(Proof::Hash(hash(file, about)?)))
}

/// Whether `file` is the one for which `proof` was made.
pub fn holds(proof: &Proof, file: &File, about: &Metadata) -> bool {
    match proof {
        Proof::Hash(expected) => hash(file, about).is_ok_and(|hash| hash == *expected),
        Proof::Token(expected) => cached(file, about, TOKEN).is_some_and(|token| token == *expected),
    }
}
