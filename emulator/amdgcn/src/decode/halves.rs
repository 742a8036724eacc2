//! Which halves of their registers instructions on 16-bit values use.
//!
//! On RDNA each half is a register of its own, such as `v1.h`. A long encoding chooses it in `op_sel`, and a short one in the
//! top bit of the register's number. The decoder turns that into `op_sel` too.

pub use rewarp_simt::Half;

use super::{Encoding, Instruction, Modifiers, Operand, code};
use crate::table::{Action, Form, Lane};

const HIGH: u16 = 0x80;
const RESULT: usize = 3;

impl Instruction {
    /// Whether the source with this index, or with 3 the result, is half of a register.
    fn is_half(&self, index: usize) -> bool {
        match &self.spec.action {
            Action::Vector(form, kernel) => {
                let is_named = self.table.is_rdna()
                    && self.encoding != Encoding::Packed
                    && *form != Form::PackedAccumulate;
                let ty = if index == RESULT { kernel.result } else { kernel.sources.get(index).copied() };
                (is_named || *form == Form::Halves) && ty.is_some_and(|ty| ty.bits() == 16)
            }
            Action::Lane(Lane::SwapHalves) => index == 0 || index == RESULT,
            _ => false,
        }
    }

    fn half(&self, index: usize) -> Half {
        if !self.is_half(index) {
            Half::Both
        } else if self.modifiers.op_sel >> index & 1 == 1 {
            Half::High
        } else {
            Half::Low
        }
    }

    pub fn half_of_source(&self, index: usize) -> Half {
        if index < RESULT { self.half(index) } else { Half::Both }
    }

    pub fn half_of_result(&self) -> Half {
        self.half(RESULT)
    }

    /// Whether `op_sel` chooses a half for any operand.
    pub fn has_halves(&self) -> bool {
        (0..=RESULT).any(|index| self.is_half(index))
    }

    /// Moves the top bit of each 16-bit operand's register number into `op_sel`. Only short encodings have that bit.
    pub(super) fn take_halves_from_numbers(&mut self) {
        let take = |operand: &mut Operand| {
            let is_high = operand.code >= code::VECTOR + HIGH;
            if is_high {
                operand.code -= HIGH;
            }
            is_high
        };
        for index in 0..RESULT {
            if self.is_half(index) && take(&mut self.sources[index]) {
                self.modifiers.op_sel |= 1 << index;
            }
        }
        if self.is_half(RESULT) && take(&mut self.results[0]) {
            self.modifiers.op_sel |= Modifiers::HIGH_RESULT;
        }
    }
}
