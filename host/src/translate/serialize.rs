//! Writes a cache to a file and reads it back: its tables, then its code, then a CRC-32 of both.
//!
//! `saved.rs` uses this to keep translations from one run to the next.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use borsh::{BorshDeserialize, BorshSerialize};

use super::Cache;
use super::link::CALL_STUB_BYTES;
use super::source::Contents;
use crate::cpu::Needs;
use crate::layout::{BRANCH_TABLE, CALL_STUBS, COLD, HEADROOM, HOT};

/// A piece of this size stays in the CPU's caches while it is summed and copied.
const PIECE_BYTES: usize = 128 << 10;

/// Keeps the checksum of what passes through.
struct Summed<T> {
    inner: T,
    hasher: crc32fast::Hasher,
}

impl<T> Summed<T> {
    fn new(inner: T) -> Self {
        Self { inner, hasher: crc32fast::Hasher::new() }
    }

    fn sum(&self) -> [u8; 4] {
        self.hasher.clone().finalize().to_le_bytes()
    }
}

impl<T: Read> Read for Summed<T> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(into)?;
        self.hasher.update(&into[..len]);
        Ok(len)
    }
}

impl<T: Write> Write for Summed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn next<T: BorshDeserialize>(from: &mut impl Read) -> io::Result<T> {
    T::deserialize_reader(from)
}

impl Cache {
    /// Writes the cache to `file`. Every block is made invalid first, so that none runs until its code is mapped again.
    pub(super) fn save(&mut self, mut file: &File) -> io::Result<()> {
        self.compare_pages(0..u64::MAX, |_| Contents::NotCode);
        let mut body = BufWriter::with_capacity(PIECE_BYTES, Summed::new(file));
        self.write_tables(&mut body)?;
        let mut piece = vec![0; PIECE_BYTES];
        for (at, len) in self.pieces() {
            self.read(at, &mut piece[..len]);
            body.write_all(&piece[..len])?;
        }
        body.flush()?;
        file.write_all(&body.get_ref().sum())
    }

    /// Fills a new cache. After an error, it is empty.
    pub(super) fn load(&mut self, file: &File) -> io::Result<()> {
        let result = self.try_load(file);
        if result.is_ok() {
            self.set_unused(Needs::default());
        } else {
            self.unused = Needs::default();
            self.clear();
        }
        result
    }

    fn try_load(&mut self, file: &File) -> io::Result<()> {
        let mut sum = [0; 4];
        let len = file.metadata()?.len().saturating_sub(sum.len() as u64);
        file.read_exact_at(&mut sum, len)?;
        let mut body = BufReader::with_capacity(PIECE_BYTES, Summed::new(file.take(len)));
        self.read_tables(&mut body)?;
        let mut piece = vec![0; PIECE_BYTES];
        for (at, len) in self.pieces() {
            body.read_exact(&mut piece[..len])?;
            self.write(at, &piece[..len]);
        }
        self.loaded_bytes = self.code_bytes();
        if sum == body.get_ref().sum() { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// The address and length of each piece of the memory in use.
    fn pieces(&self) -> impl Iterator<Item = (u64, usize)> {
        let stubs_end = CALL_STUBS.start.saturating_add(self.call_stubs.saturating_mul(CALL_STUB_BYTES));
        let stubs = CALL_STUBS.start..stubs_end.min(CALL_STUBS.end);
        let areas = [BRANCH_TABLE, stubs, HOT.start..self.hot.here(), COLD.start..self.cold.here()];
        areas.into_iter().flat_map(|area| {
            let starts = area.clone().step_by(PIECE_BYTES);
            starts.map(move |at| (at, PIECE_BYTES.min((area.end - at) as usize)))
        })
    }

    fn write_tables(&self, to: &mut impl Write) -> io::Result<()> {
        self.pages.serialize(to)?;
        self.translations.serialize(to)?;
        self.fault_sites.serialize(to)?;
        self.exits.serialize(to)?;
        self.entries.iter().collect::<Vec<_>>().serialize(to)?;
        self.needs.serialize(to)?;
        self.unused.serialize(to)?;
        self.call_stubs.serialize(to)?;
        self.hot.here().serialize(to)?;
        self.cold.here().serialize(to)
    }

    fn read_tables(&mut self, from: &mut impl Read) -> io::Result<()> {
        self.pages = next(from)?;
        self.translations = next(from)?;
        self.fault_sites = next(from)?;
        self.exits = next(from)?;
        self.entries = next::<Vec<_>>(from)?.into_iter().collect();
        self.needs = next(from)?;
        self.unused = next(from)?;
        self.call_stubs = next(from)?;
        let hot_end = next(from)?;
        let cold_end = next(from)?;
        if !(HOT.start..HOT.end - HEADROOM).contains(&hot_end) || !COLD.contains(&cold_end) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.blocks = self.translations.iter().zip(0..).map(|(block, id)| (block.pc, id)).collect();
        for block in &self.translations {
            self.region.starts.add(block.pc);
        }
        self.hot.restart(hot_end);
        self.cold.restart(cold_end);
        self.commit();
        Ok(())
    }
}
