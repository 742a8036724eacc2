//! Floating-point operations beyond the basic ones: conversions, other formats, and the choice of a NaN.
//!
//! All round to the nearest unless they say otherwise. A result's NaN is the processor's: the first operand that is a
//! NaN, made quiet, or else one with the sign set and no payload.

use iced_x86::Code;

use super::Operation::{self, *};
use super::{Formula, Node, Wide, Word};

const SIGN: u32 = 1 << 31;
/// The immediates of `vshufps` that take the even and the odd words of its operands.
const EVEN_AND_ODD: [u8; 2] = [0x88, 0xdd];

impl Formula {
    /// Replaces any NaN by the one with these bits.
    pub fn with_nan(&mut self, number: Word, bits: u32) -> Word {
        let is_nan = self.apply(Unordered, number, number);
        let nan = self.constant(bits);
        let settled = self.select(is_nan, nan, number);
        self.unsettled.insert(settled, number);
        settled
    }

    /// The same number, for a use that does not care which NaN it is. It may save the work of [`Formula::with_nan`].
    pub fn with_any_nan(&self, number: Word) -> Word {
        self.unsettled.get(&number).copied().unwrap_or(number)
    }

    /// `a * b + c`, rounded once. If both factors are NaNs, the result may be either.
    pub fn multiply_add_floats(&mut self, a: Word, b: Word, c: Word) -> Word {
        self.compute(Code::VEX_Vfmadd213ps_ymm_ymm_ymmm256, &[a, b, c], None)
    }

    pub fn square_root(&mut self, a: Word) -> Word {
        self.compute(Code::VEX_Vsqrtps_ymm_ymmm256, &[a], None)
    }

    /// Rounds to a whole number: with `direction` 0 to the nearest, 1 down, 2 up, and 3 toward zero.
    pub fn round(&mut self, a: Word, direction: u8) -> Word {
        self.compute(Code::VEX_Vroundps_ymm_ymmm256_imm8, &[a], Some(direction))
    }

    /// Turns a subnormal number into a zero of its sign.
    pub fn flush(&mut self, a: Word) -> Word {
        let exponent = self.apply_constant(And, a, f32::INFINITY.to_bits());
        let is_subnormal = self.apply_constant(Equal, exponent, 0);
        let zero = self.apply_constant(And, a, SIGN);
        self.select(is_subnormal, zero, a)
    }

    /// The lesser or the greater of two numbers. A NaN loses to a number, and -0 is less than +0.
    pub fn extreme(&mut self, a: Word, b: Word, is_least: bool) -> Word {
        let a_wins = if is_least { self.apply(LessFloat, a, b) } else { self.apply(LessFloat, b, a) };
        let b_is_nan = self.apply(Unordered, b, b);
        let takes_a = self.apply(Or, a_wins, b_is_nan);
        let unequal = self.select(takes_a, a, b);
        let are_equal = self.apply(EqualFloat, a, b);
        let equal = self.apply(if is_least { Or } else { And }, a, b);
        self.select(are_equal, equal, unequal)
    }

    pub fn float_from_integer(&mut self, a: Word, signed: bool) -> Word {
        if signed {
            return self.compute(Code::VEX_Vcvtdq2ps_ymm_ymmm256, &[a], None);
        }
        let halves = [self.apply_constant(ShiftRight, a, 16), self.extend(a, 16, false)];
        let [high, low] = halves.map(|half| self.float_from_integer(half, true));
        let scale = self.constant(65536_f32.to_bits());
        self.multiply_add_floats(high, scale, low)
    }

    /// `a as i32`
    pub fn truncate(&mut self, a: Word) -> Word {
        // The instruction gives the least integer for all that is out of range.
        let whole = self.compute(Code::VEX_Vcvttps2dq_ymm_ymmm256, &[a], None);
        let limit = self.constant((SIGN as f32).to_bits());
        let is_too_large = self.apply(AtMostFloat, limit, a);
        let limited = self.apply(Xor, whole, is_too_large);
        let is_number = self.apply(EqualFloat, a, a);
        self.apply(And, limited, is_number)
    }

    /// From the `f16` in the low bits of a word.
    pub fn float_from_half(&mut self, a: Word) -> Word {
        let half = self.extend(a, 16, false);
        let packed = self.compute(Code::VEX_Vpackusdw_ymm_ymm_ymmm256, &[half, half], None);
        let joined = self.compute(Code::VEX_Vpermq_ymm_ymmm256_imm8, &[packed], Some(0b1000));
        self.compute(Code::VEX_Vcvtph2ps_ymm_xmmm128, &[joined], None)
    }

    pub fn half_from_float(&mut self, a: Word) -> Word {
        let packed = self.compute(Code::VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[a], Some(0));
        self.compute(Code::VEX_Vpmovzxwd_ymm_xmmm128, &[packed], None)
    }

    /// Interleaves the words of `a` and `b`, within each four lanes. The first vector has those of the lower two.
    pub(super) fn interleave(&mut self, [a, b]: [Word; 2]) -> [Word; 2] {
        if let [Node::Compute(Code::VEX_Vshufps_ymm_ymm_ymmm256_imm8, from, Some(even)), other] =
            [a, b].map(|word| &self.nodes[word.0])
            && *even == EVEN_AND_ODD[0]
            && *other
                == Node::Compute(Code::VEX_Vshufps_ymm_ymm_ymmm256_imm8, from.clone(), Some(EVEN_AND_ODD[1]))
        {
            return [from[0], from[1]];
        }
        [Code::VEX_Vunpcklps_ymm_ymm_ymmm256, Code::VEX_Vunpckhps_ymm_ymm_ymmm256]
            .map(|code| self.compute(code, &[a, b], None))
    }

    /// Undoes [`Formula::interleave`].
    pub(super) fn separate(&mut self, pairs: [Word; 2]) -> [Word; 2] {
        EVEN_AND_ODD.map(|words| self.compute(Code::VEX_Vshufps_ymm_ymm_ymmm256_imm8, &pairs, Some(words)))
    }

    /// One of the four basic operations of floating point, on `f64`.
    pub fn apply_to_doubles(&mut self, operation: Operation, a: Wide, b: Wide) -> Option<Wide> {
        let code = match operation {
            AddFloat => Code::VEX_Vaddpd_ymm_ymm_ymmm256,
            SubtractFloat => Code::VEX_Vsubpd_ymm_ymm_ymmm256,
            MultiplyFloat => Code::VEX_Vmulpd_ymm_ymm_ymmm256,
            DivideFloat => Code::VEX_Vdivpd_ymm_ymm_ymmm256,
            _ => return None,
        };
        let [a, b] = [a, b].map(|words| self.interleave(words));
        let results = [0, 1].map(|at| self.compute(code, &[a[at], b[at]], None));
        Some(self.separate(results))
    }

    /// `a * b + c` in `f64`, rounded once.
    pub fn multiply_add_doubles(&mut self, operands: [Wide; 3]) -> Wide {
        /// The immediate of `vcmppd` that tests for a NaN.
        const UNORDERED: u8 = 3;
        let [a, b, c] = operands.map(|words| self.interleave(words));
        // The instruction's own choice between two factors that are NaNs is the second.
        let results = [0, 1].map(|at| {
            let has_nan =
                self.compute(Code::VEX_Vcmppd_ymm_ymm_ymmm256_imm8, &[a[at], b[at]], Some(UNORDERED));
            let nan = self.compute(Code::VEX_Vaddpd_ymm_ymm_ymmm256, &[a[at], b[at]], None);
            let sum = self.compute(Code::VEX_Vfmadd213pd_ymm_ymm_ymmm256, &[a[at], b[at], c[at]], None);
            self.select(has_nan, nan, sum)
        });
        self.separate(results)
    }
}
