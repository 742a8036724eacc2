//! Recognises data that the chunk store has already, but cut at other places.
//!
//! A model's weights lie in a file, in the host's memory and on the device, each at another distance from the start of
//! a page. So their chunks differ. An *anchor* is a word that is picked by its value alone, so every copy has the same
//! anchors. Cutting a copy so that an anchor has the place that it had in a stored chunk gives that chunk again.

use std::collections::HashMap;

use twox_hash::XxHash3_128;

use crate::blob::CHUNK_BYTES;

const WORD_BYTES: usize = size_of::<u32>();
/// One word in 2 to the power of this is an anchor.
const RARITY_BITS: u32 = 11;
/// Words are multiplied by this before the test for an anchor. It is odd, and its bits have no pattern.
const MIXER: u32 = 0x9e37_79b1;
/// An anchor's name is a hash of this many bytes, which begin with its word.
const NAME_BYTES: usize = 16;
/// Bounds the writer's memory.
const MOST_ANCHORS: usize = 7 << 17;

pub(crate) struct Anchor {
    name: u32,
    /// The anchor's offset in its chunk.
    place: u16,
}

impl Anchor {
    pub fn first_in(chunk: &[u8]) -> Option<Self> {
        let (words, _) = chunk.as_chunks::<WORD_BYTES>();
        // Zero is far too common to be an anchor.
        let is_anchor = |word: &[u8; WORD_BYTES]| {
            u32::from_le_bytes(*word).wrapping_mul(MIXER) >> (u32::BITS - RARITY_BITS) == 1
        };
        let place = words.iter().position(is_anchor)? * WORD_BYTES;
        let name = XxHash3_128::oneshot(chunk.get(place..place + NAME_BYTES)?);
        Some(Self { name: name as u32, place: place as u16 })
    }
}

/// The place of each anchor in a stored chunk, by its name. These are only hints: the store still looks each chunk up.
#[derive(Default)]
pub(crate) struct Anchors(HashMap<u32, u16>);

impl Anchors {
    pub fn remember(&mut self, anchor: Anchor) {
        if self.0.len() == MOST_ANCHORS {
            self.0.clear();
        }
        self.0.entry(anchor.name).or_insert(anchor.place);
    }

    /// The offset, in the new chunk that holds `anchor`, at which a copy of a stored chunk may begin. Returns `None` if
    /// the anchor is unknown.
    pub fn shift(&self, anchor: &Anchor) -> Option<usize> {
        let stored_place = usize::from(*self.0.get(&anchor.name)?);
        Some((usize::from(anchor.place) + CHUNK_BYTES - stored_place) % CHUNK_BYTES)
    }
}
