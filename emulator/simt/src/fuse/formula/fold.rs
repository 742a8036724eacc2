//! Makes the node for an operation, in its cheapest form: a constant, an operand, a scalar, a ramp, and only then a
//! vector instruction.

use iced_x86::Code;

use super::Operation::{self, *};
use super::{Formula, Node, TRUE, Word};

const SIGN: u32 = 1 << 31;

impl Formula {
    pub(in crate::fuse) fn compute(&mut self, code: Code, words: &[Word], immediate: Option<u8>) -> Word {
        self.node(Node::Compute(code, words.into(), immediate))
    }

    pub fn apply_constant(&mut self, operation: Operation, a: Word, bits: u32) -> Word {
        let b = self.constant(bits);
        self.apply(operation, a, b)
    }

    pub fn not(&mut self, a: Word) -> Word {
        self.apply_constant(Xor, a, TRUE)
    }

    pub fn apply(&mut self, operation: Operation, a: Word, b: Word) -> Word {
        let commutes =
            matches!(operation, Add | Multiply | MultiplyHigh | MultiplyHighSigned | And | Or | Xor | Equal);
        if commutes && self.as_constant(a).is_some() && self.as_constant(b).is_none() {
            return self.apply(operation, b, a);
        }
        let word = if let Some(simpler) = self.simplify(operation, a, b) {
            simpler
        } else if operation.on_integers().is_some() && self.is_scalar(a) && self.is_scalar(b) {
            self.node(Node::Scalar(operation, [a, b]))
        } else if let Some(word) = self.apply_to_ramps(operation, a, b) {
            word
        } else {
            self.apply_to_vectors(operation, a, b)
        };
        self.masks[word.0] |= match operation {
            Equal | Greater | GreaterSigned | EqualFloat | LessFloat | AtMostFloat | Unordered => true,
            And | Or | Xor => self.masks[a.0] && self.masks[b.0],
            _ => false,
        };
        word
    }

    /// The operands of `word`, if this operation has made it.
    pub(super) fn operands(&self, word: Word, operation: Operation) -> Option<[Word; 2]> {
        match &self.nodes[word.0] {
            Node::Scalar(own, words) if *own == operation => Some(*words),
            Node::Compute(code, words, immediate) if operation.encoding() == Some((*code, *immediate)) => {
                words[..].try_into().ok()
            }
            _ => None,
        }
    }

    /// The other operand of `word`, if this operation has made it with this constant.
    pub(super) fn operand_beside(&self, word: Word, operation: Operation, bits: u32) -> Option<Word> {
        let [a, b] = self.operands(word, operation)?;
        if self.as_constant(b) == Some(bits) { Some(a) } else { None }
    }

    fn simplify(&mut self, operation: Operation, a: Word, b: Word) -> Option<Word> {
        Some(match (operation, self.as_constant(a), self.as_constant(b)) {
            (_, Some(a), Some(b)) => self.constant(operation.on_integers()?(a, b)),
            (Add | Subtract | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned, _, Some(0))
            | (And, _, Some(TRUE))
            | (Multiply, _, Some(1)) => a,
            (Or, _, Some(TRUE)) => b,
            (Multiply | MultiplyHigh | MultiplyHighSigned | And, _, Some(0))
            | (MultiplyHigh, _, Some(1))
            | (ShiftLeft | ShiftRight | ShiftRightSigned | Greater, Some(0), _)
            | (ShiftLeft | ShiftRight, _, Some(32..)) => self.constant(0),
            (ShiftRightSigned, _, Some(32..)) => self.apply_constant(operation, a, 31),
            (Multiply, _, Some(factor)) if factor.is_power_of_two() => {
                self.apply_constant(ShiftLeft, a, factor.ilog2())
            }
            (MultiplyHigh, _, Some(factor)) if factor.is_power_of_two() => {
                self.apply_constant(ShiftRight, a, 32 - factor.ilog2())
            }
            (MultiplyHighSigned, _, Some(factor @ ..SIGN)) if factor.is_power_of_two() => {
                self.apply_constant(ShiftRightSigned, a, 32 - factor.ilog2())
            }
            (And | Or, ..) if a == b => a,
            (Xor | Subtract | Greater | GreaterSigned, ..) if a == b => self.constant(0),
            (Xor, _, Some(bits)) => self.operand_beside(a, Xor, bits)?,
            // A predicate is kept as one bit of its mask, and is then tested.
            (Equal, _, Some(0)) => {
                let mask = self.operand_beside(a, And, 1).unwrap_or(a);
                if !self.masks[mask.0] {
                    return None;
                }
                self.not(mask)
            }
            _ => return None,
        })
    }

    fn apply_to_vectors(&mut self, operation: Operation, a: Word, b: Word) -> Word {
        let by_constant = match operation {
            ShiftLeft => Some(Code::VEX_Vpslld_ymm_ymm_imm8),
            ShiftRight => Some(Code::VEX_Vpsrld_ymm_ymm_imm8),
            ShiftRightSigned => Some(Code::VEX_Vpsrad_ymm_ymm_imm8),
            _ => None,
        };
        if let (Some(code), Some(count)) = (by_constant, self.as_constant(b)) {
            return self.compute(code, &[a], Some(count as u8));
        }
        // A shift and a sum take less time than a product.
        if operation == Multiply
            && let Some(factor) = self.as_constant(b)
            && factor.wrapping_sub(1).is_power_of_two()
        {
            let shifted = self.apply_constant(Multiply, a, factor - 1);
            return self.apply(Add, shifted, a);
        }
        match operation.encoding() {
            Some((code, immediate)) => self.compute(code, &[a, b], immediate),
            None if operation == Greater => {
                let [a, b] = [a, b].map(|word| self.apply_constant(Add, word, SIGN));
                self.apply_to_vectors(GreaterSigned, a, b)
            }
            None => self.multiply_high(a, b, operation == MultiplyHighSigned),
        }
    }

    fn multiply_high(&mut self, a: Word, b: Word, signed: bool) -> Word {
        // The instructions multiply every other lane.
        let code =
            if signed { Code::VEX_Vpmuldq_ymm_ymm_ymmm256 } else { Code::VEX_Vpmuludq_ymm_ymm_ymmm256 };
        let even = self.compute(code, &[a, b], None);
        let [even, a, b] = [even, a, b].map(|word| {
            if self.is_scalar(word) {
                word
            } else {
                self.compute(Code::VEX_Vpshufd_ymm_ymmm256_imm8, &[word], Some(0xf5))
            }
        });
        let odd = self.compute(code, &[a, b], None);
        self.compute(Code::VEX_Vpblendd_ymm_ymm_ymmm256_imm8, &[even, odd], Some(0xaa))
    }

    /// `set` where the sign of `test` is set, and `clear` elsewhere.
    pub fn select(&mut self, test: Word, set: Word, clear: Word) -> Word {
        if let Some(bits) = self.as_constant(test) {
            return if bits & SIGN != 0 { set } else { clear };
        }
        if set == clear {
            return set;
        }
        if let Some(opposite) = self.operand_beside(test, Xor, TRUE) {
            return self.select(opposite, clear, set);
        }
        let word = match (self.line(set), self.line(clear)) {
            (Some(set), Some(clear)) if self.is_scalar(test) && set.stride == clear.stride => {
                let base = self.node(Node::Choose([test, set.base, clear.base]));
                self.ramp(base, set.stride)
            }
            _ => self.compute(Code::VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &[clear, set, test], None),
        };
        self.masks[word.0] |= self.masks[set.0] && self.masks[clear.0];
        word
    }
}
