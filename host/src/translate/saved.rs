//! Keeps the caches of large programs on disk, for their next recording.
//!
//! Addresses are not randomised, so the same code tends to come back to the same place. Every saved block is asleep,
//! and wakes only when the bytes that it was made from are mapped again. So a stale file costs time and nothing else.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};
use rustc_hash::FxBuildHasher;

use super::layout::{BRANCH_TABLE, CACHE, CALL_STUBS, COLD, HEADROOM, HOT};
use super::source::Contents;
use super::{Cache, Mode};

/// Less new code than this is translated about as fast as it is saved.
const WORTH_BYTES: u64 = 1 << 20;
/// A cache that has grown larger starts afresh.
const CODE_LIMIT: u64 = 40 << 20;
/// Past this, the files that were written longest ago go.
const FOLDER_LIMIT: u64 = 1 << 30;

/// The user's folder of saved caches. Nothing depends on it, so its errors are ignored.
pub struct Shelf {
    folder: PathBuf,
    /// Tells this build of rewarp from others.
    build: u64,
}

impl Shelf {
    pub fn find() -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
        let own = fs::metadata("/proc/self/exe").ok()?;
        let build = FxBuildHasher.hash_one((own.ino(), own.len(), own.mtime(), own.mtime_nsec()));
        Some(Self { folder: base.join("rewarp/code"), build })
    }

    fn path(&self, program: &Path, mode: Mode) -> PathBuf {
        let key = (self.build, program, mode.fast_path, mode.portable);
        self.folder.join(format!("{:016x}", FxBuildHasher.hash_one(key)))
    }

    /// Fills a new cache, if there is a file for it.
    pub fn load(&self, program: &Path, cache: &mut Cache) {
        let Ok(mut file) = File::open(self.path(program, cache.mode)) else { return };
        let (mut bytes, own) = (Vec::new(), nix::unistd::geteuid().as_raw());
        if file.metadata().is_ok_and(|it| it.uid() == own)
            && file.read_to_end(&mut bytes).is_ok()
            && let Some((body, &sum)) = bytes.split_last_chunk()
            && sum == checksum(body)
            && cache.read_from(body).is_err()
        {
            cache.clear();
        }
    }

    /// The program has ended.
    pub fn save(&self, program: &Path, cache: &mut Cache) {
        let path = self.path(program, cache.mode);
        if cache.code_bytes() > CODE_LIMIT {
            let _ = fs::remove_file(path);
        } else if cache.code_bytes().saturating_sub(cache.loaded_bytes) > WORTH_BYTES {
            let unfinished = path.with_extension(std::process::id().to_string());
            if self.write(&unfinished, cache).and_then(|()| fs::rename(&unfinished, path)).is_err() {
                let _ = fs::remove_file(unfinished);
            }
            self.prune();
        }
    }

    fn write(&self, path: &Path, cache: &mut Cache) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        let bytes = cache.bytes()?;
        file.write_all(&bytes).and_then(|()| file.write_all(&checksum(&bytes)))
    }

    fn prune(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.filter_map(|it| Some((it.metadata().ok()?, it.path()))).collect();
        files.sort_by_key(|(about, _)| std::cmp::Reverse(about.mtime()));
        let mut total = 0;
        for (about, path) in files {
            total += about.len();
            if total > FOLDER_LIMIT {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    FxBuildHasher.hash_one(bytes).to_le_bytes()
}

impl Cache {
    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        self.compare_pages(0..u64::MAX, |_| Contents::NotCode);
        let entries: Vec<_> = self.entries.iter().collect();
        let mut bytes = Vec::with_capacity(8 * self.code_bytes() as usize);
        (&self.pages, &self.translations, &self.marks, &self.exits).serialize(&mut bytes)?;
        (entries, &self.needs, self.unused, self.call_stubs, self.hot.here(), self.cold.here())
            .serialize(&mut bytes)?;
        for area in [BRANCH_TABLE, CALL_STUBS, HOT.start..self.hot.here(), COLD.start..self.cold.here()] {
            let start = bytes.len();
            bytes.resize(start + (area.end - area.start) as usize, 0);
            self.memory.read((area.start - CACHE) as usize, &mut bytes[start..]);
        }
        Ok(bytes)
    }

    fn read_from(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        (self.pages, self.translations, self.marks, self.exits) = BorshDeserialize::deserialize(&mut bytes)?;
        let (entries, hot, cold): (Vec<_>, u64, u64);
        (entries, self.needs, self.unused, self.call_stubs, hot, cold) =
            BorshDeserialize::deserialize(&mut bytes)?;
        self.entries = entries.into_iter().collect();
        self.blocks = self.translations.iter().zip(0..).map(|(block, id)| (block.pc, id)).collect();
        if !(HOT.start..HOT.end - HEADROOM).contains(&hot) || !COLD.contains(&cold) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.hot.restart(hot);
        self.cold.restart(cold);
        self.commit();
        for area in [BRANCH_TABLE, CALL_STUBS, HOT.start..hot, COLD.start..cold] {
            let part =
                bytes.split_off(..(area.end - area.start) as usize).ok_or(io::ErrorKind::InvalidData)?;
            self.write(area.start, part);
        }
        self.loaded_bytes = self.code_bytes();
        Ok(())
    }
}
