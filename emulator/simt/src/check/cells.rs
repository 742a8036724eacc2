//! What the checks remember of each 32-bit word of shared and global memory.
//!
//! A word's [`Cell`] holds its last write and two reads, each as a [`Stamp`] that says which thread made it, where
//! and when. The race check compares a new access with those. The cell also says which bytes have been written, and
//! holds the word's tag for `taint/`.

use std::ops::Range;

use rewarp_api::PAGE_SIZE;

/// How many words a page has.
pub const WORDS: usize = PAGE_SIZE / 4;

/// Some bytes of a word, one bit for each.
pub type Bytes = u8;
pub const WHOLE_WORD: Bytes = 0b1111;

/// An instruction with the calls that led to it. In the kernel's own function, it is the instruction's index.
pub type SiteId = u32;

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
    BeforeTally,
}

/// One thread's access to one word. Each word of memory has three, so it is kept to 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    step_low: u32,
    step_high: u16,
    /// The thread's index in the grid, modulo 2^32.
    pub thread: u32,
    pub site: SiteId,
    /// Which bytes of the word it accessed, or 0 if there was no access.
    pub bytes: Bytes,
    pub strength: Strength,
}

impl Stamp {
    /// An access to the whole word.
    #[inline(always)]
    pub fn new(step: u64, thread: u32, site: SiteId, strength: Strength) -> Stamp {
        Stamp {
            step_low: step as u32,
            step_high: (step >> 32) as u16,
            thread,
            site,
            bytes: WHOLE_WORD,
            strength,
        }
    }

    #[inline(always)]
    pub fn step(self) -> u64 {
        u64::from(self.step_high) << 32 | u64::from(self.step_low)
    }

    fn to_fields(self) -> [u32; 4] {
        let [step_4, step_5] = self.step_high.to_le_bytes();
        [
            self.step_low,
            self.thread,
            self.site,
            u32::from_le_bytes([step_4, step_5, self.bytes, self.strength as u8]),
        ]
    }

    fn from_fields([step_low, thread, site, rest]: [u32; 4]) -> Stamp {
        use Strength::*;
        let [step_4, step_5, bytes, strength] = rest.to_le_bytes();
        let strength = [Plain, Strong, Update, Tally, BeforeTally][usize::from(strength)];
        Stamp { step_low, step_high: u16::from_le_bytes([step_4, step_5]), thread, site, bytes, strength }
    }

    /// The same access by a later thread.
    #[inline(always)]
    pub fn moved_by(self, threads: u32) -> Stamp {
        Stamp { thread: self.thread.wrapping_add(threads), ..self }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Cell {
    pub write: Stamp,
    /// The last read, and an earlier one by another thread.
    pub reads: [Stamp; 2],
    /// What the last write stored, and that value's tag.
    pub value: u32,
    pub tag: u32,
    /// The bytes that have ever been written.
    pub defined: Bytes,
    /// The bytes that this launch has written, and those that it has read. Accesses that are out of bounds do not
    /// count.
    pub written: Bytes,
    pub read: Bytes,
    /// The bytes that this launch has stored so far, and those that it loaded before that.
    pub stored: Bytes,
    pub inherited: Bytes,
    /// Whether the last write may be a flag that publishes earlier writes, since a fence came before it.
    pub released: bool,
}

impl Cell {
    /// Stands for what an atomic update or a misaligned write has stored.
    pub const UNKNOWN_VALUE: u32 = u32::MAX;

    /// How many words [`Cell::to_fields`] turns a cell into.
    pub const FIELDS: usize = 16;

    pub fn to_fields(self) -> [u32; Cell::FIELDS] {
        let marks = u32::from_le_bytes([self.defined, self.written, self.read, self.stored]);
        let more_marks = u32::from_le_bytes([self.inherited, self.released.into(), 0, 0]);
        let rest = [self.value, self.tag, marks, more_marks];
        let parts = [self.write.to_fields(), self.reads[0].to_fields(), self.reads[1].to_fields(), rest];
        let mut fields = [0; Cell::FIELDS];
        fields.copy_from_slice(parts.as_flattened());
        fields
    }

    pub fn from_fields(fields: [u32; Cell::FIELDS]) -> Cell {
        let (parts, _) = fields.as_chunks();
        let [value, tag, marks, more_marks] = parts[3];
        let [defined, written, read, stored] = marks.to_le_bytes();
        let [inherited, released, ..] = more_marks.to_le_bytes();
        Cell {
            write: Stamp::from_fields(parts[0]),
            reads: [Stamp::from_fields(parts[1]), Stamp::from_fields(parts[2])],
            value,
            tag,
            defined,
            written,
            read,
            stored,
            inherited,
            released: released != 0,
        }
    }

    /// Whether a load of the word gives a value with no tag.
    #[inline(always)]
    pub fn is_clean(&self) -> bool {
        (self.defined == WHOLE_WORD) & (self.tag == 0)
    }

    /// A plain write of the whole word, with no tag.
    #[inline(always)]
    pub fn enter_plain_write(&mut self, stamp: Stamp, value: u32, released: bool) {
        self.write = stamp;
        self.value = value;
        self.tag = 0;
        self.released = released;
        self.defined = WHOLE_WORD;
        self.written = WHOLE_WORD;
        self.stored = WHOLE_WORD;
    }

    /// Notes that the value of these bytes is used.
    #[inline(always)]
    pub fn enter_load(&mut self, bytes: Bytes) {
        self.inherited |= bytes & !self.stored;
    }

    /// Notes a read. Of the two before it, this keeps the one whose thread is further away, which is the likelier to
    /// race.
    #[inline(always)]
    pub fn enter_read(&mut self, stamp: Stamp, is_unordered: impl Fn(Stamp) -> bool) {
        let [last, earlier] = self.reads;
        let distance = |read: Stamp| if is_unordered(read) { read.thread ^ stamp.thread } else { 0 };
        if distance(last) > distance(earlier) {
            self.reads[1] = last;
        }
        self.reads[0] = stamp;
        self.read |= stamp.bytes;
    }
}

/// The part of an access that lies in one aligned word.
#[derive(Clone, Copy)]
pub struct Word {
    pub address: u64,
    pub bytes: Bytes,
}

impl Word {
    #[inline(always)]
    pub fn index_in_window(self) -> usize {
        self.address as u32 as usize / 4
    }
}

/// The words that `size` bytes from `address` lie in.
#[inline]
pub fn words(address: u64, size: u32) -> impl Iterator<Item = Word> {
    let mask = |bytes: Range<u64>| ((1_u32 << bytes.end) - (1 << bytes.start)) as Bytes;
    let end = address + u64::from(size);
    (address / 4..end.div_ceil(4)).map(move |index| {
        let start = 4 * index;
        Word { address: start, bytes: mask(address.saturating_sub(start)..(end - start).min(4)) }
    })
}
