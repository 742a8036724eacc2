//! Appends to the chunk store, where equal chunks are stored once.
//!
//! A chunk is known by its hash. When only the end of a run is kept (a *window*), the store also notes which segments
//! use which chunks, so that those of dropped segments can go.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use rangemap::RangeSet;
use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

use crate::blob::{CHUNK_BYTES, ZEROS};
use crate::frame::Stream;
use crate::output::{Output, lock};
use crate::{Blob, Error, limits};

/// Bounds the writer's memory. Past 14 GiB of distinct data, older chunks may be stored again.
const REMEMBERED_CHUNKS: usize = 7 << 19;
/// For a window, the use of the store is followed in blocks of this size.
const BLOCK_BYTES: u64 = u64::BITS as u64 * CHUNK_BYTES as u64;

/// A count of the segments that need no earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

pub(crate) struct ChunkStore {
    output: Arc<Output>,
    /// For the hashes of chunks. It is random, so that no data can be prepared to collide.
    secret: [u8; DEFAULT_SECRET_LENGTH],
    stored: Mutex<Stored>,
}

#[derive(Default)]
struct Stored {
    offsets: HashMap<[u64; 2], u64>,
    bytes: u64,
    /// Only a window has these.
    uses: Option<Uses>,
}

#[derive(Default)]
struct Uses {
    generation: Generation,
    /// By offset over [`BLOCK_BYTES`].
    blocks: BTreeMap<u64, BlockUse>,
}

#[derive(Default)]
struct BlockUse {
    /// The last that refers to the block.
    generation: Generation,
    /// A bit for each of its chunks that this generation refers to.
    chunks: u64,
}

impl Uses {
    fn mark(&mut self, offset: u64, len: u64) {
        let chunk_bytes = CHUNK_BYTES as u64;
        for chunk in offset / chunk_bytes..(offset + len).div_ceil(chunk_bytes) {
            let block = self.blocks.entry(chunk * chunk_bytes / BLOCK_BYTES).or_default();
            if block.generation != self.generation {
                *block = BlockUse { generation: self.generation, chunks: 0 };
            }
            block.chunks |= 1 << (chunk % u64::from(u64::BITS));
        }
    }

    fn is_dense(&self, offset: u64) -> bool {
        let Some(block) = self.blocks.get(&(offset / BLOCK_BYTES)) else { return false };
        block.generation == self.generation && block.chunks.count_ones() >= u64::BITS / 2
    }
}

impl ChunkStore {
    pub fn new(output: Arc<Output>) -> Self {
        let random = RandomState::new();
        let secret = std::array::from_fn(|place| random.hash_one(place) as u8);
        Self { output, secret, stored: Mutex::default() }
    }

    /// The bytes that have been stored so far, before compression.
    pub fn len(&self) -> u64 {
        lock(&self.stored).bytes
    }

    /// Appends `bytes` as they are, and leaves out all that lies before `offset`.
    pub fn append_at(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut stored = lock(&self.stored);
        self.output.skip_to(Stream::Chunks, offset)?;
        stored.bytes = offset + bytes.len() as u64;
        self.output.append(Stream::Chunks, bytes, bytes.len() as u32)
    }

    pub fn store_onto(&self, blob: &mut Blob, bytes: &[u8]) -> Result<(), Error> {
        Error::check_limit("the size of a blob", blob.len() + bytes.len() as u64, limits::BLOB_BYTES)?;
        let mut stored = lock(&self.stored);
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let offset = self.store_chunk(&mut stored, chunk)?;
            if offset != ZEROS
                && let Some(uses) = &mut stored.uses
            {
                uses.mark(offset, chunk.len() as u64);
            }
            blob.push(offset, chunk.len() as u64);
        }
        Ok(())
    }

    fn store_chunk(&self, stored: &mut Stored, chunk: &[u8]) -> Result<u64, Error> {
        if chunk == &[0; CHUNK_BYTES][..chunk.len()] {
            return Ok(ZEROS);
        }
        let digest =
            XxHash3_128::oneshot_with_secret(&self.secret, chunk).expect("the secret is long enough");
        let digest = [digest as u64, (digest >> 64) as u64];
        if let Some(&offset) = stored.offsets.get(&digest) {
            return Ok(offset);
        }
        if stored.offsets.len() == REMEMBERED_CHUNKS {
            stored.offsets.clear();
        }
        self.output.append(Stream::Chunks, chunk, chunk.len() as u32)?;
        let offset = stored.bytes;
        stored.bytes += chunk.len() as u64;
        stored.offsets.insert(digest, offset);
        Ok(offset)
    }

    /// From now on, notes which generation refers to each chunk.
    pub fn follow_uses(&self) {
        lock(&self.stored).uses = Some(Uses::default());
    }

    /// The present generation refers to a blob of the last one.
    pub fn keep(&self, blob: &Blob) {
        if let Some(uses) = &mut lock(&self.stored).uses {
            for (offset, len) in blob.stored_runs() {
                uses.mark(offset, len);
            }
        }
    }

    /// A chunk among many dead ones would keep them all in the file. So it is forgotten here, and stored again if needed.
    pub fn next_generation(&self) -> Generation {
        let Stored { offsets, uses: Some(uses), .. } = &mut *lock(&self.stored) else {
            return Generation::default();
        };
        offsets.retain(|_, offset| uses.is_dense(*offset));
        uses.generation.0 += 1;
        uses.generation
    }

    /// Returns the offsets that `first` and all later generations can refer to.
    pub fn forget_before(&self, first: Generation) -> RangeSet<u64> {
        let Stored { offsets, bytes, uses: Some(uses) } = &mut *lock(&self.stored) else {
            return std::iter::once(0..u64::MAX).collect();
        };
        uses.blocks.retain(|_, block| block.generation >= first);
        // A chunk may reach into the next block.
        let is_kept = |offset: u64| uses.blocks.contains_key(&(offset / BLOCK_BYTES));
        offsets.retain(|_, offset| is_kept(*offset) && is_kept(*offset + CHUNK_BYTES as u64 - 1));
        let blocks = uses.blocks.keys().map(|block| block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES);
        blocks.chain(std::iter::once(*bytes..u64::MAX)).collect()
    }
}
