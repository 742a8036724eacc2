//! The random choices of a shuffled schedule: which block starts next, and how long a warp's turn lasts.
//!
//! Shuffling brings out bugs that depend on the order of threads. Each choice follows from the launch's seed alone,
//! so a replay makes the same ones.

/// Blocks are shuffled only within groups of this many, all of which can be under way at once. A single-pass scan
/// waits for blocks of lower index, and would never end if those could start arbitrarily late.
const NEIGHBOURS: u64 = 128;
/// The longest turns outlast a path's share, so that paths still yield to each other.
const LONGEST_TURN_BITS: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Shuffle {
    state: u64,
    /// A bit for each block of the present group that has started.
    taken: u128,
}

impl Shuffle {
    pub fn new(seed: u64) -> Self {
        Shuffle { state: seed, taken: 0 }
    }

    /// A random number below `limit`, by SplitMix64. Traces depend on this generator, so it must not change.
    pub fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    /// The steps of a warp's turn. Each order of magnitude is equally likely.
    pub fn turn(&mut self) -> u64 {
        let bits = 1 + self.below(LONGEST_TURN_BITS);
        1 + self.below(1 << bits)
    }

    /// The block that starts after `started` others, of `count`.
    pub fn block(&mut self, started: u64, count: u64) -> u64 {
        let base = started - started % NEIGHBOURS;
        let done = started % NEIGHBOURS;
        let choice = self.below((count - base).min(NEIGHBOURS) - done) as usize;
        let offset = (0..NEIGHBOURS).filter(|offset| self.taken >> offset & 1 == 0).nth(choice).unwrap_or(0);
        self.taken = if done + 1 == NEIGHBOURS { 0 } else { self.taken | 1 << offset };
        base + offset
    }

    /// Whether some blocks of the present group have started, and others have not.
    pub fn is_within_group(&self) -> bool {
        self.taken != 0
    }

    /// Whether `block` is among the first `started`.
    pub fn has_started(&self, block: u64, started: u64) -> bool {
        let base = started - started % NEIGHBOURS;
        block < base || block - base < NEIGHBOURS && self.taken >> (block - base) & 1 != 0
    }
}
