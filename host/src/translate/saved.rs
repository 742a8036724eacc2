//! Keeps the caches of large programs on disk, for their next recording or replay.
//!
//! Addresses are not randomised, so the same code tends to come back to the same place. Every saved block is asleep,
//! and wakes only when the bytes that it was made from are mapped again. So a stale file costs time and nothing else.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};
use rustc_hash::FxBuildHasher;

use super::layout::{BRANCH_TABLE, CACHE, CALL_STUBS, COLD, HEADROOM, HOT};
use super::link::CALL_STUB_BYTES;
use super::source::Contents;
use super::{Cache, Mode};
use crate::cpu::Needs;

/// Less new code than this is translated about as fast as it is saved.
const WORTH_BYTES: u64 = 1 << 20;
/// A cache that has grown larger starts afresh.
const CODE_LIMIT: u64 = 40 << 20;
/// Past this, the files that were written longest ago go.
const FOLDER_LIMIT: u64 = 1 << 30;
/// A piece of this size stays in the CPU's caches while it is summed and copied.
const PIECE_BYTES: usize = 128 << 10;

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
        let key = (self.build, program, mode.portable);
        self.folder.join(format!("{:016x}", FxBuildHasher.hash_one(key)))
    }

    /// Fills a new cache, if there is a file for it.
    pub fn load(&self, program: &Path, cache: &mut Cache) {
        let Ok(file) = File::open(self.path(program, cache.mode)) else { return };
        let own = nix::unistd::geteuid().as_raw();
        let Some(about) = file.metadata().ok().filter(|it| it.uid() == own) else { return };
        let (len, mut sum) = (about.len().saturating_sub(4), [0; 4]);
        let mut body = BufReader::with_capacity(PIECE_BYTES, Summed::new((&file).take(len)));
        if cache.read_from(&mut body).and_then(|()| file.read_exact_at(&mut sum, len)).is_ok()
            && sum == body.get_ref().sum()
        {
            cache.set_unused(Needs::default());
        } else {
            cache.unused = Needs::default();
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
        let mut body = BufWriter::with_capacity(PIECE_BYTES, Summed::new(&file));
        cache.write_to(&mut body)?;
        let sum = body.into_inner().map_err(io::IntoInnerError::into_error)?.sum();
        file.write_all(&sum)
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

/// Keeps the checksum of what passes through.
struct Summed<T>(T, crc32fast::Hasher);

impl<T> Summed<T> {
    fn new(inner: T) -> Self {
        Self(inner, crc32fast::Hasher::new())
    }

    fn sum(&self) -> [u8; 4] {
        self.1.clone().finalize().to_le_bytes()
    }
}

impl<T: Read> Read for Summed<T> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&len| self.1.update(&into[..len]))
    }
}

impl<T: Write> Write for Summed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&len| self.1.update(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Cache {
    /// The address and length of each piece of the memory in use.
    fn pieces(&self) -> impl Iterator<Item = (u64, usize)> {
        let stubs = CALL_STUBS.start
            ..CALL_STUBS
                .end
                .min(CALL_STUBS.start.saturating_add(self.call_stubs.saturating_mul(CALL_STUB_BYTES)));
        [BRANCH_TABLE, stubs, HOT.start..self.hot.here(), COLD.start..self.cold.here()].into_iter().flat_map(
            |area| {
                area.clone()
                    .step_by(PIECE_BYTES)
                    .map(move |at| (at, PIECE_BYTES.min((area.end - at) as usize)))
            },
        )
    }

    fn write_to(&mut self, to: &mut impl Write) -> io::Result<()> {
        self.compare_pages(0..u64::MAX, |_| Contents::NotCode);
        let entries: Vec<_> = self.entries.iter().collect();
        (&self.pages, &self.translations, &self.marks, &self.exits).serialize(to)?;
        (entries, &self.needs, self.unused, self.call_stubs, self.hot.here(), self.cold.here())
            .serialize(to)?;
        let mut piece = vec![0; PIECE_BYTES];
        self.pieces().try_for_each(|(at, len)| {
            self.memory.read((at - CACHE) as usize, &mut piece[..len]);
            to.write_all(&piece[..len])
        })
    }

    fn read_from(&mut self, from: &mut impl Read) -> io::Result<()> {
        (self.pages, self.translations, self.marks, self.exits) = BorshDeserialize::deserialize_reader(from)?;
        let (entries, hot, cold): (Vec<_>, u64, u64);
        (entries, self.needs, self.unused, self.call_stubs, hot, cold) =
            BorshDeserialize::deserialize_reader(from)?;
        self.entries = entries.into_iter().collect();
        self.blocks = self.translations.iter().zip(0..).map(|(block, id)| (block.pc, id)).collect();
        self.translations.iter().for_each(|block| self.region.starts.add(block.pc));
        if !(HOT.start..HOT.end - HEADROOM).contains(&hot) || !COLD.contains(&cold) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.hot.restart(hot);
        self.cold.restart(cold);
        self.commit();
        let mut piece = vec![0; PIECE_BYTES];
        for (at, len) in self.pieces() {
            from.read_exact(&mut piece[..len])?;
            self.write(at, &piece[..len]);
        }
        self.loaded_bytes = self.code_bytes();
        Ok(())
    }
}
