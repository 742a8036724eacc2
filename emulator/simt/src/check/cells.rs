//! What is remembered of each word of shared and global memory.

use std::ops::Range;

use rewarp_api::PAGE_SIZE;

use super::report::SiteId;

pub const WORDS: usize = PAGE_SIZE / 4;

/// How an access relates to other threads' accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strength {
    #[default]
    Plain,
    /// Volatile, or an atomic load or store.
    Strong,
    /// An atomic update that threads may look at in passing, such as a maximum or an exchange.
    Update,
    /// An atomic sum or count.
    Tally,
    /// A plain write that sums have followed. It is kept among the reads, since it may still race with later sums.
    Start,
}

/// One thread's access to one word.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    step: u32,
    step_high: u16,
    /// Its index in the grid, less any multiple of 2^32.
    pub thread: u32,
    pub site: SiteId,
    /// One bit for each byte. 0 if there was no access.
    pub bytes: u8,
    pub strength: Strength,
}

impl Stamp {
    pub fn new(step: u64, site: SiteId, strength: Strength) -> Stamp {
        Stamp { step: step as u32, step_high: (step >> 32) as u16, thread: 0, site, bytes: 0, strength }
    }

    #[inline(always)]
    pub fn step(self) -> u64 {
        u64::from(self.step_high) << 32 | u64::from(self.step)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub write: Stamp,
    /// The last read, and an earlier one by another thread.
    pub reads: [Stamp; 2],
    /// What the last write stored, and that value's tag.
    pub value: u32,
    pub tag: u32,
    /// One bit for each byte: those that have ever been written, and those that this launch wrote and read.
    pub defined: u8,
    pub written: u8,
    pub read: u8,
    /// The bytes that this launch has stored so far, and those that it loaded before that.
    pub stored: u8,
    pub inherited: u8,
    /// Whether the last write published what came before it.
    pub released: bool,
}

impl Cell {
    /// A plain write of the whole word, with no tag.
    #[inline(always)]
    pub fn store(&mut self, stamp: Stamp, value: u32, released: bool) {
        (self.write, self.value, self.tag, self.released) = (stamp, value, 0, released);
        (self.defined, self.written, self.stored) = (0xf, 0xf, 0xf);
    }
}

pub fn byte_mask(bytes: Range<u64>) -> u8 {
    ((1_u32 << bytes.end) - (1 << bytes.start)) as u8
}

/// The words of an access, each with its address and the bytes of it that are accessed.
#[inline]
pub fn words(address: u64, size: u32) -> impl Iterator<Item = (u64, u8)> {
    let end = address + u64::from(size);
    let bytes = move |word: u64| byte_mask(address.saturating_sub(word)..(end - word).min(4));
    (address / 4..end.div_ceil(4)).map(move |index| (4 * index, bytes(4 * index)))
}
