//! Marsaglia's xorwow generator, as 4096 sequences that begin 2 to the 67 steps apart.

use std::sync::LazyLock;

const SEQUENCES: u64 = 4096;
const SPACING_LOG2: usize = 67;
const WEYL_STEP: u32 = 362_437;

/// The part of the state that is linear over bits.
type Shifts = [u32; 5];
/// A linear map, as the image of each bit.
type Jump = Vec<Shifts>;

#[derive(Clone, Copy)]
struct State {
    shifts: Shifts,
    weyl: u32,
}

/// How far each sequence has got, and whose turn it is.
#[derive(Clone, Debug)]
pub struct Progress {
    next: u64,
    /// Pairs of a sequence and the number of words that it has drawn, which holds for later sequences up to the next
    /// pair.
    changes: Vec<[u64; 2]>,
}

fn shift([first, b, c, d, last]: Shifts) -> Shifts {
    let mixed = first ^ (first >> 2);
    [b, c, d, last, last ^ (last << 4) ^ mixed ^ (mixed << 1)]
}

fn apply(jump: &Jump, shifts: Shifts) -> Shifts {
    let mut image = Shifts::default();
    for (bit, column) in jump.iter().enumerate() {
        if shifts[bit / 32] >> (bit % 32) & 1 == 1 {
            image = std::array::from_fn(|word| image[word] ^ column[word]);
        }
    }
    image
}

/// The jump by each power of two.
static JUMPS: LazyLock<Vec<Jump>> = LazyLock::new(|| {
    let unit = |bit: usize| std::array::from_fn(|word| if word == bit / 32 { 1 << (bit % 32) } else { 0 });
    let step: Jump = (0..8 * size_of::<Shifts>()).map(|bit| shift(unit(bit))).collect();
    let square = |jump: &Jump| Some(jump.iter().map(|&column| apply(jump, column)).collect());
    std::iter::successors(Some(step), square).take(SPACING_LOG2 + SEQUENCES.ilog2() as usize).collect()
});

impl State {
    /// Marsaglia's first state, stirred with the seed as cuRAND's header does it.
    fn seeded(seed: u64) -> Self {
        let low = (seed as u32 ^ 0xaad2_6b49).wrapping_mul(1_099_087_573);
        let high = ((seed >> 32) as u32 ^ 0xf7dc_efdd).wrapping_mul(2_591_861_531);
        let shifts = [
            low.wrapping_add(123_456_789),
            low ^ 362_436_069,
            high.wrapping_add(521_288_629),
            high ^ 88_675_123,
            low.wrapping_add(5_783_321),
        ];
        Self { shifts, weyl: low.wrapping_add(high).wrapping_add(6_615_241) }
    }

    fn skip(mut self, steps: u128) -> Self {
        for (_, jump) in JUMPS.iter().enumerate().filter(|(power, _)| steps >> power & 1 == 1) {
            self.shifts = apply(jump, self.shifts);
        }
        self.weyl = self.weyl.wrapping_add(WEYL_STEP.wrapping_mul(steps as u32));
        self
    }

    fn draw(&mut self) -> u32 {
        self.shifts = shift(self.shifts);
        self.weyl = self.weyl.wrapping_add(WEYL_STEP);
        self.shifts[4].wrapping_add(self.weyl)
    }
}

impl Progress {
    /// The progress after `offset` words have been drawn.
    pub fn at(offset: u64) -> Self {
        Self { next: 0, changes: Vec::new() }.after(offset, 1)
    }

    pub fn to_words(&self) -> Vec<u64> {
        [&[self.next], self.changes.as_flattened()].concat()
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&next, changes) = words.split_first()?;
        Some(Self { next: next % SEQUENCES, changes: changes.as_chunks().0.to_vec() })
    }

    fn drawn(&self, sequence: u64) -> u64 {
        let later = self.changes.partition_point(|&[first, _]| first <= sequence);
        self.changes[..later].last().map_or(0, |&[_, drawn]| drawn)
    }

    pub(super) fn after(&self, turns: u64, words_a_turn: u64) -> Self {
        let mut changes: Vec<[u64; 2]> = Vec::new();
        for sequence in 0..SEQUENCES {
            let wait = (sequence + SEQUENCES - self.next) % SEQUENCES;
            let own_turns = turns / SEQUENCES + u64::from(wait < turns % SEQUENCES);
            let drawn = self.drawn(sequence).wrapping_add(own_turns * words_a_turn);
            if changes.last().is_none_or(|&[_, before]| before != drawn) {
                changes.push([sequence, drawn]);
            }
        }
        Self { next: (self.next + turns % SEQUENCES) % SEQUENCES, changes }
    }

    pub(super) fn draw(&self, seed: u64, turns: usize, words_a_turn: usize) -> Vec<u32> {
        let mut states: Vec<State> = Vec::new();
        for sequence in (self.next..).map(|it| it % SEQUENCES).take(turns.min(SEQUENCES as usize)) {
            let drawn = self.drawn(sequence);
            states.push(match states.last() {
                Some(before) if sequence > 0 && self.drawn(sequence - 1) == drawn => {
                    before.skip(1 << SPACING_LOG2)
                }
                _ => State::seeded(seed).skip(u128::from(sequence) << SPACING_LOG2 | u128::from(drawn)),
            });
        }
        let count = states.len();
        (0..turns * words_a_turn).map(|word| states[word / words_a_turn % count].draw()).collect()
    }
}
