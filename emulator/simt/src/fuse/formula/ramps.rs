//! Computes with *ramps*, which are words that grow by a constant from lane to lane, as indices and addresses do.
//!
//! An operation on a ramp is done once, on its first lane. Sums and products are always right that way. Carries,
//! comparisons and bit fields are right only if all lanes agree, as they nearly always do. That is guessed, and a
//! guard checks it.

use std::mem::offset_of;

use super::Operation::{self, *};
use super::{Formula, Node, Word};
use crate::fuse::run::Environment;

const SIGN: u32 = 1 << 31;
/// Nothing is guessed of a ramp that grows by more than this over a warp.
const MAX_SPAN: u32 = 1 << 30;

/// A ramp, or with a stride of 0 a scalar.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub base: Word,
    pub stride: u32,
}

impl Formula {
    pub(super) fn line(&self, word: Word) -> Option<Line> {
        match self.nodes[word.0] {
            Node::Ramp(base, stride) => Some(Line { base, stride }),
            _ if self.is_scalar(word) => Some(Line { base: word, stride: 0 }),
            _ => None,
        }
    }

    pub(super) fn ramp(&mut self, base: Word, stride: u32) -> Word {
        if stride == 0 { base } else { self.node(Node::Ramp(base, stride)) }
    }

    /// A guard that the scalar `word` is at most `limit`, or `None` if it is sure to fail. A guard that is sure to hold
    /// is a constant.
    pub(super) fn guard(&mut self, word: Word, limit: u32) -> Option<Word> {
        let most = self.constant(limit);
        match self.as_constant(word) {
            Some(bits) if bits > limit => None,
            Some(_) => Some(most),
            None => Some(self.node(Node::AtMost([word, most]))),
        }
    }

    /// Guesses that `word` is at most `limit`, and gives the scalar `value`, which depends on that.
    fn guess(&mut self, value: Word, word: Word, limit: u32) -> Option<Word> {
        if !self.may_guess {
            return None;
        }
        let guard = self.guard(word, limit)?;
        if self.as_constant(guard).is_some() {
            return Some(value);
        }
        Some(self.node(Node::Provided { value, guard }))
    }

    /// Usually a warp lies within one row of its block.
    pub(super) fn thread(&mut self, axis: u8) -> Word {
        let first = self.node(Node::FirstThread(axis));
        let crosses_rows = self.node(Node::Given(offset_of!(Environment, crosses_rows)));
        match self.guess(first, crosses_rows, 0) {
            Some(first) => self.ramp(first, u32::from(axis == 0)),
            None => self.node(Node::Thread(axis)),
        }
    }

    /// How much a ramp grows from the first lane to the last.
    fn span(&self, stride: u32) -> Option<u32> {
        stride.checked_mul(self.setting.width - 1).filter(|&span| span < MAX_SPAN)
    }

    /// The base of a line, guessing that no lane's number overflows.
    fn without_overflow(&mut self, Line { base, stride }: Line, signed: bool) -> Option<Word> {
        if stride == 0 {
            return Some(base);
        }
        let span = self.span(stride)?;
        let unsigned = self.apply_constant(Xor, base, if signed { SIGN } else { 0 });
        self.guess(base, unsigned, u32::MAX - span)
    }

    /// The result, if both operands are lines and it is one too. They are not both scalars.
    pub(super) fn apply_to_ramps(&mut self, operation: Operation, a: Word, b: Word) -> Option<Word> {
        let constant = self.as_constant(b);
        let a = self.line(a)?;
        let b = self.line(b)?;
        match operation {
            Add | Subtract => self.linear(operation, a, b.base, b.stride),
            Multiply | ShiftLeft => self.linear(operation, a, b.base, constant?),
            ShiftRight | ShiftRightSigned => self.shift_ramp_right(operation, a, constant?),
            MultiplyHigh | MultiplyHighSigned => self.multiply_ramp_high(operation, a, constant?),
            And => self.mask_ramp(a, constant?),
            Or | Xor if b.stride == 0 => self.set_bits_of_ramp(operation, a, b.base),
            Or | Xor if a.stride == 0 => self.set_bits_of_ramp(operation, b, a.base),
            Equal => self.ramps_are_equal(a, b),
            Greater | GreaterSigned => self.compare_ramps(operation, a, b),
            _ => None,
        }
    }

    /// Applies the operation to the base with `for_base`, and to the stride with `for_stride`.
    fn linear(&mut self, operation: Operation, a: Line, for_base: Word, for_stride: u32) -> Option<Word> {
        let base = self.apply(operation, a.base, for_base);
        Some(self.ramp(base, operation.on_integers()?(a.stride, for_stride)))
    }

    fn shift_ramp_right(&mut self, operation: Operation, a: Line, count: u32) -> Option<Word> {
        let span = self.span(a.stride)?;
        let dropped = (1 << count) - 1;
        if span <= dropped {
            let rest = self.apply_constant(And, a.base, dropped);
            let shifted = self.apply_constant(operation, a.base, count);
            return self.guess(shifted, rest, dropped - span);
        }
        if a.stride & dropped != 0 {
            return None;
        }
        let base = self.without_overflow(a, operation == ShiftRightSigned)?;
        let shifted = self.apply_constant(operation, base, count);
        Some(self.ramp(shifted, a.stride >> count))
    }

    /// The high word is the same in all lanes, unless the factor or the low word overflows.
    fn multiply_ramp_high(&mut self, operation: Operation, a: Line, factor: u32) -> Option<Word> {
        let span = self.span(a.stride.checked_mul(factor)?)?;
        let base = self.without_overflow(a, operation == MultiplyHighSigned)?;
        let low = self.apply_constant(Multiply, a.base, factor);
        let high = self.apply_constant(operation, base, factor);
        self.guess(high, low, u32::MAX - span)
    }

    /// The bits that a lane's number times `stride` may have. A base without them takes it with no carry.
    fn varying_bits(&self, stride: u32) -> Option<u32> {
        let below_top = (self.span(stride)? + 1).next_power_of_two() - 1;
        Some(below_top >> stride.trailing_zeros() << stride.trailing_zeros())
    }

    fn mask_ramp(&mut self, a: Line, kept: u32) -> Option<Word> {
        let varying = self.varying_bits(a.stride)?;
        let stride = match kept & varying {
            0 => 0,
            bits if bits == varying => a.stride,
            _ => return None,
        };
        let overlap = self.apply_constant(And, a.base, varying);
        let base = self.apply_constant(And, a.base, kept);
        let base = self.guess(base, overlap, 0)?;
        Some(self.ramp(base, stride))
    }

    fn set_bits_of_ramp(&mut self, operation: Operation, a: Line, bits: Word) -> Option<Word> {
        let varying = self.varying_bits(a.stride)?;
        if self.as_constant(bits).is_some_and(|bits| bits & varying != 0) {
            return None;
        }
        let either = self.apply(Or, a.base, bits);
        let overlap = self.apply_constant(And, either, varying);
        let base = self.apply(operation, a.base, bits);
        let base = self.guess(base, overlap, 0)?;
        Some(self.ramp(base, a.stride))
    }

    /// Lines of different strides are guessed not to meet.
    fn ramps_are_equal(&mut self, a: Line, b: Line) -> Option<Word> {
        if a.stride == b.stride {
            return Some(self.apply(Equal, a.base, b.base));
        }
        if a.stride < b.stride {
            return self.ramps_are_equal(b, a);
        }
        let span = self.span(a.stride - b.stride)?;
        let difference = self.apply(Subtract, a.base, b.base);
        let above_zero = self.apply_constant(Subtract, difference, 1);
        let never = self.constant(0);
        self.guess(never, above_zero, u32::MAX - span - 1)
    }

    /// If the first and the last lane agree, so do those between.
    fn compare_ramps(&mut self, operation: Operation, a: Line, b: Line) -> Option<Word> {
        let a_first = self.without_overflow(a, operation == GreaterSigned)?;
        let b_first = self.without_overflow(b, operation == GreaterSigned)?;
        let mut first = self.apply(operation, a_first, b_first);
        // The comparison may have been decided without its operands, and then still needs their guards.
        for operand in [a_first, b_first] {
            if let Node::Provided { guard, .. } = self.nodes[operand.0] {
                first = self.node(Node::Provided { value: first, guard });
            }
        }
        self.masks[first.0] = true;
        if a.stride == b.stride {
            return Some(first);
        }
        let a_last = self.apply_constant(Add, a_first, self.span(a.stride)?);
        let b_last = self.apply_constant(Add, b_first, self.span(b.stride)?);
        let last = self.apply(operation, a_last, b_last);
        let disagree = self.apply(Xor, first, last);
        self.guess(first, disagree, 0)
    }
}
