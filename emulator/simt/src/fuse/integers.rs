//! Builds the integer operations that AVX2 lacks from those that it has, as parts of a formula.
//!
//! These are unsigned comparisons, and everything on 64 bits, which a formula holds as two words.

use super::Operation::{self, *};
use super::{Formula, Word};

/// A 64-bit value as its low and its high word. The high word of a narrower value is 0.
pub type Wide = [Word; 2];

impl Formula {
    /// All ones where `a` is above `b`.
    pub fn above(&mut self, a: Word, b: Word, signed: bool) -> Word {
        let [a, b] = [a, b].map(|it| self.apply_constant(Xor, it, if signed { 0 } else { 1 << 31 }));
        self.apply(GreaterSigned, a, b)
    }

    pub fn above_wide(&mut self, a: Wide, b: Wide, signed: bool) -> Word {
        let low = self.above(a[0], b[0], false);
        let high = self.above(a[1], b[1], signed);
        let is_tied = self.apply(Equal, a[1], b[1]);
        self.select(is_tied, low, high)
    }

    pub fn equal_wide(&mut self, a: Wide, b: Wide) -> Word {
        let [low, high] = [0, 1].map(|half| self.apply(Equal, a[half], b[half]));
        self.apply(And, low, high)
    }

    pub fn add_wide(&mut self, a: Wide, b: Wide) -> Wide {
        let [low, high] = [0, 1].map(|half| self.apply(Add, a[half], b[half]));
        let carries = self.above(b[0], low, false);
        [low, self.apply(Subtract, high, carries)]
    }

    pub fn shift_left_wide(&mut self, a: Wide, count: Word) -> Wide {
        self.shift([ShiftLeft, ShiftRight], a, count)
    }

    pub fn shift_right_wide(&mut self, [low, high]: Wide, count: Word) -> Wide {
        let [high, low] = self.shift([ShiftRight, ShiftLeft], [high, low], count);
        [low, high]
    }

    /// Shifts `near` by `count` toward `far`, which takes its bits.
    fn shift(&mut self, [toward, away]: [Operation; 2], [near, far]: Wide, count: Word) -> Wide {
        let whole = self.constant(32);
        let rest = self.apply(Subtract, whole, count);
        let excess = self.apply(Subtract, count, whole);
        let own = self.apply(toward, far, count);
        let spilt = self.apply(away, near, rest);
        let moved = self.apply(toward, near, excess);
        let taken = self.apply(Or, spilt, moved);
        [self.apply(toward, near, count), self.apply(Or, own, taken)]
    }
}
