//! `rcpps`, `rsqrtps` and their relatives, whose results differ between CPU makers.
//!
//! A trace holds the recording CPU's results. Where the replaying CPU's are others, replay looks them up.

use std::ops::Range;

use iced_x86::{EncodingKind, Instruction, Mnemonic};

use crate::registers::vector_register;
use crate::sys::cpu::{reciprocal, reciprocal_root};

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0xff << 23;
/// The bit that makes a NaN quiet.
const QUIET: u32 = 1 << 22;
/// The step from one exponent to the next.
const DOUBLE: u32 = 1 << 23;
const ONE: u32 = 1f32.to_bits();
const FOUR: u32 = 4f32.to_bits();
const EIGHT: u32 = 8f32.to_bits();

pub fn is_estimate(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Rcpps | Rcpss | Vrcpps | Vrcpss) || is_root(instruction)
}

fn is_root(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Rsqrtps | Rsqrtss | Vrsqrtps | Vrsqrtss)
}

/// One CPU's results. Each function is a staircase, and each step is a pair of its first input and its result, as the
/// bits of floats. The steps of `rsqrt` from 1 to 4 come first, then those of `rcp` from 4 to 8.
#[derive(PartialEq, Eq)]
pub struct Estimates(pub Vec<[u32; 2]>);

/// The first input and the result of each step of `function`, found by bisection.
fn staircase(function: fn(u32) -> u32, inputs: Range<u32>) -> Vec<[u32; 2]> {
    let mut steps = Vec::new();
    let mut first = inputs.start;
    while first < inputs.end {
        let result = function(first);
        steps.push([first, result]);
        let mut last = first;
        let mut beyond = inputs.end;
        while last + 1 < beyond {
            let middle = last.midpoint(beyond);
            if function(middle) == result {
                last = middle;
            } else {
                beyond = middle;
            }
        }
        first = beyond;
    }
    steps
}

impl Estimates {
    pub fn of_this_cpu() -> Self {
        let mut steps = staircase(reciprocal_root, ONE..FOUR);
        steps.extend(staircase(reciprocal, FOUR..EIGHT));
        Self(steps)
    }

    fn estimate(&self, input: u32, root: bool) -> u32 {
        let sign = input & SIGN;
        let size = input & !SIGN;
        match size {
            ..DOUBLE => return sign | INFINITY,
            _ if size > INFINITY => return input | QUIET,
            _ if root && sign != 0 => return SIGN | INFINITY | QUIET,
            INFINITY => return sign,
            _ => {}
        }
        // The input is brought into the table's range by a power of two, or of four.
        let scaled = if root { ONE + size.wrapping_sub(ONE) % (2 * DOUBLE) } else { FOUR + size % DOUBLE };
        let step = self.0[..self.0.partition_point(|&[first, _]| first <= scaled)].last();
        let shift = (i64::from(size) - i64::from(scaled)) / if root { 2 } else { 1 };
        let result = i64::from(step.map_or(0, |&[_, result]| result)) - shift;
        sign | if result < DOUBLE.into() { 0 } else { result as u32 }
    }

    /// The new value of the destination's `ymm` register. `source` is the last operand, and `area` the XSAVE area.
    pub fn execute(&self, instruction: &Instruction, source: &[u8], area: &[u8]) -> [u8; 32] {
        // A scalar or legacy form keeps part of some register.
        let (kept, len) = match instruction.encoding() {
            EncodingKind::Legacy => (instruction.op0_register(), 32),
            _ if instruction.op_count() == 3 => (instruction.op1_register(), 16),
            _ => (instruction.op1_register(), 0),
        };
        let mut result = [0; 32];
        result[..len].copy_from_slice(&vector_register(area, kept)[..len]);
        for (to, from) in result.as_chunks_mut().0.iter_mut().zip(source.as_chunks().0) {
            *to = self.estimate(u32::from_le_bytes(*from), is_root(instruction)).to_le_bytes();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_gives_what_this_cpu_does() {
        let table = Estimates::of_this_cpu();
        let edges = (0..512).flat_map(|top| [0, 1, QUIET, DOUBLE - 1].map(|low| top * DOUBLE + low));
        for input in (0..=u32::MAX).step_by(4099).chain(edges) {
            assert_eq!(table.estimate(input, false), reciprocal(input), "rcpss of {input:#x}");
            assert_eq!(table.estimate(input, true), reciprocal_root(input), "rsqrtss of {input:#x}");
        }
    }
}
