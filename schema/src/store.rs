//! Appends to the chunk store, where equal chunks are stored once.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

use crate::blob::{CHUNK_BYTES, ZEROS};
use crate::frame::Stream;
use crate::output::{Output, lock};
use crate::{Blob, Error, limits};

/// Bounds the writer's memory. Past 14 GiB of distinct data, older chunks may be stored again.
const REMEMBERED_CHUNKS: usize = 7 << 19;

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
}

impl ChunkStore {
    pub fn new(output: Arc<Output>) -> Self {
        let random = RandomState::new();
        let secret = std::array::from_fn(|place| random.hash_one(place) as u8);
        Self { output, secret, stored: Mutex::default() }
    }

    /// Appends `bytes` as they are.
    pub fn append(&self, bytes: &[u8]) -> Result<(), Error> {
        let mut stored = lock(&self.stored);
        stored.bytes += bytes.len() as u64;
        self.output.append(Stream::Chunks, bytes, bytes.len() as u32)
    }

    pub fn store_onto(&self, blob: &mut Blob, bytes: &[u8]) -> Result<(), Error> {
        Error::check_limit("the size of a blob", blob.len() + bytes.len() as u64, limits::BLOB_BYTES)?;
        let mut stored = lock(&self.stored);
        for chunk in bytes.chunks(CHUNK_BYTES) {
            blob.push(self.store_chunk(&mut stored, chunk)?, chunk.len() as u64);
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
}
