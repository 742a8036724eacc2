//! Searches bytes for the values of secrets.
//!
//! One [`Searcher`] looks for all values at once, and can overwrite what it finds. A value that is a plain word
//! counts only where it follows its name.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use aho_corasick::AhoCorasick;
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;

use super::secret::{Cover, Secret};

/// A register may hold a piece of a value that was copied. This much is enough to know it by.
const PIECE_BYTES: usize = 8;
/// In all of memory, a shorter piece could be other data by chance.
const REMNANT_BYTES: usize = 12;
pub(super) const BLOCK_BYTES: usize = 1 << 20;

struct Needle {
    secret: usize,
    /// The bytes that match first, and are not secret.
    context_bytes: usize,
}

pub(super) struct Hit {
    /// An index into the secrets that are searched for.
    pub secret: usize,
    pub bytes: Range<usize>,
}

pub struct Searcher {
    automaton: AhoCorasick,
    needles: Vec<Needle>,
    /// For each secret.
    covers: Vec<Cover>,
}

impl Searcher {
    /// Finds whole values.
    pub fn new(secrets: &[Secret]) -> Self {
        Self::build(secrets, usize::MAX)
    }

    /// Has [`Searcher::overwrite`] use this cover where it may, in place of the whole one.
    pub(super) fn covering(secrets: &[Secret], cover: Cover) -> Self {
        Self { covers: secrets.iter().map(|secret| secret.cover(cover)).collect(), ..Self::new(secrets) }
    }

    /// Finds long pieces of values too, such as what is left of one in a block that has been freed.
    pub fn for_memory(secrets: &[Secret]) -> Self {
        Self::build(secrets, REMNANT_BYTES)
    }

    /// Finds pieces of values too, down to the size of a register.
    pub fn for_registers(secrets: &[Secret]) -> Self {
        Self::build(secrets, PIECE_BYTES)
    }

    fn build(secrets: &[Secret], piece_bytes: usize) -> Self {
        let mut patterns = Vec::new();
        let mut needles = Vec::new();
        for (index, secret) in secrets.iter().enumerate() {
            for value in &secret.values {
                if !value.is_distinctive() {
                    patterns.push([&value.context[..], &value.bytes].concat());
                    needles.push(Needle { secret: index, context_bytes: value.context.len() });
                    continue;
                }
                for piece in value.bytes.windows(piece_bytes.min(value.bytes.len())) {
                    patterns.push(piece.to_vec());
                    needles.push(Needle { secret: index, context_bytes: 0 });
                }
            }
        }
        let automaton =
            AhoCorasick::new(patterns).expect("the values fit in memory, and so far below its limits");
        Self { automaton, needles, covers: vec![Cover::WHOLE; secrets.len()] }
    }

    /// A search in pieces must repeat this many bytes at the start of the next piece.
    pub fn overlap(&self) -> usize {
        self.automaton.max_pattern_len().saturating_sub(1)
    }

    pub(super) fn hits(&self, bytes: &[u8]) -> impl Iterator<Item = Hit> {
        self.automaton.find_overlapping_iter(bytes).map(|found| {
            let needle = &self.needles[found.pattern().as_usize()];
            Hit { secret: needle.secret, bytes: found.start() + needle.context_bytes..found.end() }
        })
    }

    pub fn overwrite(&self, bytes: &mut [u8]) {
        let hits: Vec<Hit> = self.hits(bytes).collect();
        for hit in hits {
            for byte in &mut bytes[hit.bytes] {
                *byte = self.covers[hit.secret].byte(*byte);
            }
        }
    }

    /// Searches the words together, since a value may be known only by the option before it.
    pub fn overwrite_command(&self, words: &[OsString]) -> Vec<OsString> {
        if words.is_empty() {
            return Vec::new();
        }
        let mut bytes = words.join(OsStr::from_bytes(b"\0")).into_vec();
        self.overwrite(&mut bytes);
        bytes.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_owned()).collect()
    }
}

/// Those of `secrets` that are among the bytes of `reader`.
pub fn held_by(mut reader: impl Read, secrets: Vec<Secret>) -> io::Result<Vec<Secret>> {
    if secrets.is_empty() {
        return Ok(secrets);
    }
    let searcher = Searcher::new(&secrets);
    let mut held = BTreeSet::new();
    let mut block = Vec::new();
    while reader.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
        held.extend(searcher.hits(&block).map(|hit| hit.secret));
        block.drain(..block.len().saturating_sub(searcher.overlap()));
    }
    Ok(held.into_iter().map(|index| secrets[index].clone()).collect())
}

impl Searcher {
    /// Whether a value lies in these pages of `memory`, which are sorted.
    pub(crate) fn finds_in(&self, memory: &DeviceMemory, pages: &[DeviceAddr]) -> bool {
        let mut bytes = vec![0; PAGE_SIZE + 2 * self.overlap()];
        pages.iter().any(|page| {
            let start = DeviceAddr(page.0.saturating_sub(self.overlap() as u64));
            if memory.read_pages(start, &mut bytes).is_ok() {
                return self.hits(&bytes).next().is_some();
            }
            memory.page(*page).is_ok_and(|page| self.hits(page).next().is_some())
        })
    }
}
