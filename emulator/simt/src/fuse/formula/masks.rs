//! Converts between the two forms of a set of lanes: a *mask*, which is all ones or 0 in each lane, and a bit for each
//! lane in scalar words, as a wave's registers hold it.
//!
//! Taking the bits of a mask has to wait for all its lanes. So logic on such bits is done on the masks again, wherever
//! the result is wanted as a mask.

use super::Operation::*;
use super::{Formula, Node, TRUE, Wide, Word};

impl Formula {
    fn has_high_lanes(&self) -> bool {
        self.setting.width > 32
    }

    pub(super) fn join(&mut self, words: Wide) -> Word {
        match words.map(|word| &self.nodes[word.0]) {
            [&Node::Half(whole, 0), &Node::Half(other, 1)] if whole == other => whole,
            _ => self.node(Node::Join(words)),
        }
    }

    /// The bits of a mask, in one scalar of 64 bits.
    pub(in crate::fuse) fn bits_of(&mut self, mask: Word) -> Word {
        let bits = self.ballot(mask);
        self.join(bits)
    }

    pub(super) fn active_bits(&mut self) -> Word {
        self.bits_of(self.active)
    }

    /// A bit for each lane of a mask.
    pub fn ballot(&mut self, mask: Word) -> Wide {
        let is_spread = |word: Word| matches!(self.nodes[word.0], Node::Spread(_));
        let [low, high] = if self.is_scalar(mask) {
            [mask; 2]
        } else if let Node::Spread(bits) = self.nodes[mask.0] {
            match self.nodes[bits.0] {
                Node::Join(words) => words,
                _ => [0, 1].map(|half| self.node(Node::Half(bits, half))),
            }
        } else if let Some(operands) = self.operands(mask, And)
            && operands.into_iter().any(is_spread)
            && operands.iter().all(|operand| self.masks[operand.0])
        {
            let [a, b] = operands.map(|operand| self.ballot(operand));
            [0, 1].map(|half| self.apply(And, a[half], b[half]))
        } else if let Some(opposite) = self.operand_beside(mask, Xor, TRUE) {
            self.ballot(opposite).map(|bits| self.not(bits))
        } else {
            let bits = self.node(Node::Ballot(mask));
            [0, 1].map(|half| self.node(Node::Half(bits, half)))
        };
        [low, if self.has_high_lanes() { high } else { self.constant(0) }]
    }

    /// The mask that has these bits. A warp of 32 lanes ignores the high word.
    pub fn spread(&mut self, [low, high]: Wide) -> Word {
        let bits = [low, if self.has_high_lanes() { high } else { low }];
        if let Some(mask) = self.mask_behind(bits) {
            return mask;
        }
        let high = if self.has_high_lanes() { high } else { self.constant(0) };
        let joined = self.join([low, high]);
        self.node(Node::Spread(joined))
    }

    /// The mask with these bits, if they are made from masks.
    fn mask_behind(&mut self, bits: Wide) -> Option<Word> {
        let [low, high] = bits;
        if low == high && self.masks[low.0] {
            return Some(low);
        }
        if let [&Node::Half(whole, 0), &Node::Half(other, half)] = bits.map(|word| &self.nodes[word.0])
            && let Node::Ballot(mask) = self.nodes[whole.0]
            && whole == other
            && half == u32::from(self.has_high_lanes())
        {
            return Some(mask);
        }
        if let Some(&known) = self.spreads.get(&bits) {
            return known;
        }
        let mask = [And, Or, Xor].into_iter().find_map(|operation| {
            let lows = self.operands(low, operation)?;
            let highs = self.operands(high, operation)?;
            let operands = [0, 1].map(|index| [lows[index], highs[index]]);
            let is_from_vector =
                |this: &mut Formula, bits| this.mask_behind(bits).is_some_and(|it| !this.is_scalar(it));
            if !is_from_vector(self, operands[0]) && !is_from_vector(self, operands[1]) {
                return None;
            }
            let [a, b] = operands.map(|bits| self.spread(bits));
            Some(self.apply(operation, a, b))
        });
        self.spreads.insert(bits, mask);
        mask
    }

    /// The mask of the lanes whose word is not 0.
    pub fn nonzero(&mut self, word: Word) -> Word {
        let is_zero = self.apply_constant(Equal, word, 0);
        self.not(is_zero)
    }

    /// A scalar that is not 0 if the mask has a lane.
    pub(in crate::fuse) fn any(&mut self, mask: Word) -> Word {
        let [low, high] = self.ballot(mask);
        self.apply(Or, low, high)
    }

    /// Leaves the region to the interpreter unless this scalar is 0. Returns `None` if it never is.
    pub fn require_zero(&mut self, word: Word) -> Option<()> {
        let guard = self.guard(word, 0)?;
        self.pending.checks.push(guard);
        Some(())
    }

    /// Leaves the region to the interpreter unless every lane is in the mask, or with `are_in` false none is.
    pub(in crate::fuse) fn require_all(&mut self, mask: Word, are_in: bool) -> Option<()> {
        let exceptions = if are_in { self.not(mask) } else { mask };
        let any = self.any(exceptions);
        self.require_zero(any)
    }

    /// Guesses that a scalar has these bits. Returns them as a constant if so, and else the scalar.
    pub fn guess_constant(&mut self, word: Word, bits: u32) -> Word {
        let difference = self.apply_constant(Xor, word, bits);
        if self.may_guess && self.require_zero(difference).is_some() { self.constant(bits) } else { word }
    }
}
