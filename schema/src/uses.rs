//! Notes which segments of a window refer to which parts of the chunk store, so that parts which only dropped segments
//! use can be dropped too.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::blob::CHUNK_BYTES;

/// Use is tracked in blocks of this size, which is one chunk for each bit of a `u64`.
const BLOCK_BYTES: u64 = u64::BITS as u64 * CHUNK_BYTES as u64;

/// Numbers the stretches of a recording that can be dropped. A new one begins with each segment that needs none before
/// it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

#[derive(Default)]
pub(crate) struct Uses {
    generation: Generation,
    /// The key is the block's offset divided by [`BLOCK_BYTES`].
    blocks: BTreeMap<u64, BlockUse>,
}

#[derive(Default)]
struct BlockUse {
    /// The latest generation that refers to the block.
    generation: Generation,
    /// A bit for each of its chunks that this generation refers to.
    chunks: u64,
}

impl Uses {
    /// Notes that the present generation refers to these bytes of the store.
    pub fn mark(&mut self, offset: u64, len: u64) {
        let chunk_bytes = CHUNK_BYTES as u64;
        for chunk in offset / chunk_bytes..(offset + len).div_ceil(chunk_bytes) {
            let block = self.blocks.entry(chunk * chunk_bytes / BLOCK_BYTES).or_default();
            if block.generation != self.generation {
                *block = BlockUse { generation: self.generation, chunks: 0 };
            }
            block.chunks |= 1 << (chunk % u64::from(u64::BITS));
        }
    }

    /// Whether the present generation refers to at least half of the block that holds `offset`.
    pub fn is_dense(&self, offset: u64) -> bool {
        let Some(block) = self.blocks.get(&(offset / BLOCK_BYTES)) else { return false };
        block.generation == self.generation && block.chunks.count_ones() >= u64::BITS / 2
    }

    pub fn next_generation(&mut self) -> Generation {
        self.generation.0 += 1;
        self.generation
    }

    pub fn forget_before(&mut self, first: Generation) {
        self.blocks.retain(|_, block| block.generation >= first);
    }

    pub fn is_kept(&self, offset: u64) -> bool {
        self.blocks.contains_key(&(offset / BLOCK_BYTES))
    }

    pub fn kept(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.keys().map(|block| block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES)
    }
}
