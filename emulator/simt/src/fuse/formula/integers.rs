//! Builds further integer operations from the basic ones: carries, narrow fields, dot products, and everything on 64
//! bits, which a formula holds as two words.

use iced_x86::Code;

use super::Operation::{self, *};
use super::{Formula, Wide, Word};

impl Formula {
    /// All ones where `a` is above `b`.
    pub fn above(&mut self, a: Word, b: Word, signed: bool) -> Word {
        self.apply(if signed { GreaterSigned } else { Greater }, a, b)
    }

    /// A sum, and the mask of its carry.
    pub fn add_with_carry(&mut self, a: Word, b: Word) -> [Word; 2] {
        let sum = self.apply(Add, a, b);
        // Either term would do. Beside a ramp, the sum is a ramp of the same stride, and beside a scalar cheap to test.
        let is_ramp = |word| self.line(word).is_some_and(|line| line.stride != 0);
        let prefers_b = if self.line(sum).is_some() { is_ramp(b) } else { self.is_scalar(b) };
        let term = if sum == a || sum == b {
            sum
        } else if prefers_b {
            b
        } else {
            a
        };
        [sum, self.apply(Greater, term, sum)]
    }

    /// The number that the low `bits` of a word stand for.
    pub fn extend(&mut self, word: Word, bits: u32, signed: bool) -> Word {
        let unused = 32 - bits.min(32);
        if !signed {
            return self.apply_constant(And, word, u32::MAX >> unused);
        }
        let at_top = self.apply_constant(ShiftLeft, word, unused);
        self.apply_constant(ShiftRightSigned, at_top, unused)
    }

    /// A word as a number of 64 bits.
    pub fn widen(&mut self, word: Word, signed: bool) -> Wide {
        [word, if signed { self.apply_constant(ShiftRightSigned, word, 31) } else { self.constant(0) }]
    }

    /// The sum of the products of two words' four bytes. Each factor says whether its bytes are signed.
    pub fn dot_of_bytes(&mut self, factors: [(Word, bool); 2]) -> Word {
        let [a, b] = factors.map(|(word, signed)| {
            let down = if signed { Code::VEX_Vpsraw_ymm_ymm_imm8 } else { Code::VEX_Vpsrlw_ymm_ymm_imm8 };
            let raised = self.compute(Code::VEX_Vpsllw_ymm_ymm_imm8, &[word], Some(8));
            [raised, word].map(|pairs| self.compute(down, &[pairs], Some(8)))
        });
        let [even, odd] =
            [0, 1].map(|at| self.compute(Code::VEX_Vpmaddwd_ymm_ymm_ymmm256, &[a[at], b[at]], None));
        self.apply(Add, even, odd)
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
        let [low, carries] = self.add_with_carry(a[0], b[0]);
        let high = self.apply(Add, a[1], b[1]);
        [low, self.apply(Subtract, high, carries)]
    }

    pub fn subtract_wide(&mut self, a: Wide, b: Wide) -> Wide {
        let [low, high] = [0, 1].map(|half| self.apply(Subtract, a[half], b[half]));
        let borrows = self.above(b[0], a[0], false);
        [low, self.apply(Add, high, borrows)]
    }

    /// The whole product of two words.
    pub fn product(&mut self, a: Word, b: Word, signed: bool) -> Wide {
        [self.apply(Multiply, a, b), self.apply(if signed { MultiplyHighSigned } else { MultiplyHigh }, a, b)]
    }

    /// The low 64 bits of a product.
    pub fn multiply_wide(&mut self, a: Wide, b: Wide) -> Wide {
        let [low, high] = self.product(a[0], b[0], false);
        let crossed = [self.apply(Multiply, a[0], b[1]), self.apply(Multiply, a[1], b[0])];
        let crossed = self.apply(Add, crossed[0], crossed[1]);
        [low, self.apply(Add, high, crossed)]
    }

    /// The high 64 bits of an unsigned product.
    pub fn multiply_wide_high(&mut self, a: Wide, b: Wide) -> Wide {
        let zero = self.constant(0);
        // A product of two words has room for two more words.
        let mut multiply_add = |x: Word, y: Word, terms: &[Word]| {
            let product = self.product(x, y, false);
            terms.iter().fold(product, |sum, &term| self.add_wide(sum, [term, zero]))
        };
        let lowest = multiply_add(a[0], b[0], &[]);
        let first = multiply_add(a[1], b[0], &[lowest[1]]);
        let second = multiply_add(a[0], b[1], &[first[0]]);
        multiply_add(a[1], b[1], &[first[1], second[1]])
    }

    pub fn shift_left_wide(&mut self, a: Wide, count: Word) -> Wide {
        self.shift([ShiftLeft, ShiftRight], a, count)
    }

    pub fn shift_right_wide(&mut self, a: Wide, count: Word, signed: bool) -> Wide {
        // Shifting the complement of a negative number brings in ones.
        let [_, signs] = self.widen(a[1], signed);
        let [low, high] = a.map(|word| self.apply(Xor, word, signs));
        let [high, low] = self.shift([ShiftRight, ShiftLeft], [high, low], count);
        [low, high].map(|word| self.apply(Xor, word, signs))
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
