//! Arithmetic on arrays of floating-point numbers that lie in this process. Each result is rounded to their format.

use crate::element::Format;

/// So many bytes are decoded at a time.
const PIECE: usize = 1 << 14;

impl Format {
    /// Replaces each number of `into` by the result of `operation` on it and the number at the same place in `other`.
    pub fn combine(self, into: &mut [u8], other: &[u8], operation: fn(f64, f64) -> f64) {
        for (into, other) in into.chunks_mut(PIECE).zip(other.chunks(PIECE)) {
            let mut results: Vec<f64> = Vec::new();
            let mut operands: Vec<f64> = Vec::new();
            self.decode(into, &mut results);
            self.decode(other, &mut operands);
            for (result, operand) in results.iter_mut().zip(operands) {
                *result = operation(*result, operand);
            }
            self.encode(&results, into);
        }
    }
}
