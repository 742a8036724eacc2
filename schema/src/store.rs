//! Appends to the chunk store, where equal chunks are stored once.
//!
//! A chunk is known by its hash. When only the end of a run is kept (a *window*), the store also notes which segments
//! use which chunks, so that those of dropped segments can go.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use rangemap::RangeSet;
use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

use crate::anchors::{Anchor, Anchors};
use crate::blob::{CHUNK_BYTES, ZEROS};
use crate::frame::Stream;
use crate::output::{Output, lock};
use crate::uses::{Generation, Uses};
use crate::{Blob, Error, limits};

/// Bounds the writer's memory. Past 14 GiB of distinct data, older chunks may be stored again.
const REMEMBERED_CHUNKS: usize = 7 << 19;

type Digest = [u64; 2];

/// What the store knows of a chunk.
enum Lookup {
    /// It is stored at this offset, or is all zeros if that is `ZEROS`.
    At(u64),
    New(Digest),
}

pub(crate) struct ChunkStore {
    output: Arc<Output>,
    /// The key with which chunks are hashed. It is random, so that no data can be prepared to collide.
    secret: [u8; DEFAULT_SECRET_LENGTH],
    stored: Mutex<Stored>,
}

#[derive(Default)]
struct Stored {
    offsets: HashMap<Digest, u64>,
    anchors: Anchors,
    /// The length of the store, and so the offset of the next new chunk.
    bytes: u64,
    /// Which segments refer to which chunks. Only a window keeps track of that.
    uses: Option<Uses>,
}

impl Stored {
    /// Adds `chunk`, which lies at `offset`, to the end of `blob`.
    fn refer(&mut self, blob: &mut Blob, offset: u64, chunk: &[u8]) {
        if offset != ZEROS
            && let Some(uses) = &mut self.uses
        {
            uses.mark(offset, chunk.len() as u64);
        }
        blob.push(offset, chunk.len() as u64);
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
        let mut at = 0;
        while at < bytes.len() {
            let end = (at + 1).next_multiple_of(CHUNK_BYTES).min(bytes.len());
            let chunk = &bytes[at..end];
            let digest = match self.look_up(&stored, chunk) {
                Lookup::At(offset) => {
                    stored.refer(blob, offset, chunk);
                    at = end;
                    continue;
                }
                Lookup::New(digest) => digest,
            };
            if let Some(anchor) = Anchor::first_in(chunk) {
                let taken = self.store_shifted(&mut stored, blob, &bytes[at..], &anchor)?;
                if taken > 0 {
                    at += taken;
                    continue;
                }
                stored.anchors.remember(anchor);
            }
            self.store_new(&mut stored, blob, chunk, digest)?;
            at = end;
        }
        Ok(())
    }

    /// Adds the start of `bytes` to `blob`, if it is a short head followed by copies of stored chunks. `anchor` tells
    /// how long that head would be. Returns how many bytes were added, which is 0 if no stored chunk follows the head.
    fn store_shifted(
        &self,
        stored: &mut Stored,
        blob: &mut Blob,
        bytes: &[u8],
        anchor: &Anchor,
    ) -> Result<usize, Error> {
        let Some(shift) = stored.anchors.shift(anchor) else { return Ok(0) };
        let Some((head, rest)) = bytes.split_at_checked(shift) else { return Ok(0) };
        let mut known = Vec::new();
        for chunk in rest.as_chunks::<CHUNK_BYTES>().0 {
            let Lookup::At(offset) = self.look_up(stored, chunk) else { break };
            known.push((offset, chunk));
        }
        if known.is_empty() || head.is_empty() {
            return Ok(0);
        }
        match self.look_up(stored, head) {
            Lookup::At(offset) => stored.refer(blob, offset, head),
            Lookup::New(digest) => self.store_new(stored, blob, head, digest)?,
        }
        for &(offset, chunk) in &known {
            stored.refer(blob, offset, chunk);
        }
        Ok(head.len() + known.len() * CHUNK_BYTES)
    }

    fn look_up(&self, stored: &Stored, chunk: &[u8]) -> Lookup {
        if chunk == &[0; CHUNK_BYTES][..chunk.len()] {
            return Lookup::At(ZEROS);
        }
        let digest =
            XxHash3_128::oneshot_with_secret(&self.secret, chunk).expect("the secret is long enough");
        let digest = [digest as u64, (digest >> 64) as u64];
        match stored.offsets.get(&digest) {
            Some(&offset) => Lookup::At(offset),
            None => Lookup::New(digest),
        }
    }

    fn store_new(
        &self,
        stored: &mut Stored,
        blob: &mut Blob,
        chunk: &[u8],
        digest: Digest,
    ) -> Result<(), Error> {
        if stored.offsets.len() == REMEMBERED_CHUNKS {
            stored.offsets.clear();
        }
        self.output.append(Stream::Chunks, chunk, chunk.len() as u32)?;
        let offset = stored.bytes;
        stored.bytes += chunk.len() as u64;
        stored.offsets.insert(digest, offset);
        stored.refer(blob, offset, chunk);
        Ok(())
    }

    /// From now on, notes which generation refers to each chunk.
    pub fn follow_uses(&self) {
        lock(&self.stored).uses = Some(Uses::default());
    }

    /// Notes that the present generation still refers to `blob`, which an earlier one has stored.
    pub fn keep(&self, blob: &Blob) {
        if let Some(uses) = &mut lock(&self.stored).uses {
            for (offset, len) in blob.stored_runs() {
                uses.mark(offset, len);
            }
        }
    }

    /// Begins a new generation, and returns it. A chunk among many unused ones would keep them all in the file, so it
    /// is forgotten here, and stored again if needed.
    pub fn next_generation(&self) -> Generation {
        let Stored { offsets, uses: Some(uses), .. } = &mut *lock(&self.stored) else {
            return Generation::default();
        };
        offsets.retain(|_, offset| uses.is_dense(*offset));
        uses.next_generation()
    }

    /// Forgets the chunks that only generations before `first` have used. Returns the offsets that must stay in the
    /// file.
    pub fn forget_before(&self, first: Generation) -> RangeSet<u64> {
        let Stored { offsets, bytes, uses: Some(uses), .. } = &mut *lock(&self.stored) else {
            return std::iter::once(0..u64::MAX).collect();
        };
        uses.forget_before(first);
        // A chunk may reach into the next block.
        offsets.retain(|_, offset| uses.is_kept(*offset) && uses.is_kept(*offset + CHUNK_BYTES as u64 - 1));
        uses.kept().chain(std::iter::once(*bytes..u64::MAX)).collect()
    }
}
