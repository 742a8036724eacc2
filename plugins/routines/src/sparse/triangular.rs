//! Solves with a triangle of a sparse matrix.

use super::Sparse;
use super::construction::product;
use crate::blas::Triangle;
use crate::{Complex, Matrix, Memory, Number, Operand, Result, Scalar};

/// `a x = alpha b`, with shapes that agree. Entries outside the triangle do not count.
pub struct SparseSolve {
    pub alpha: Scalar,
    pub a: Sparse,
    pub triangle: Triangle,
    /// The diagonal holds ones, whatever is stored there.
    pub is_unit: bool,
    pub b: Operand,
    pub x: Operand,
}

impl SparseSolve {
    pub fn run(&self, memory: &mut Memory) -> Result {
        let alpha: Complex = memory.scalar(self.alpha)?;
        let mut solutions: Matrix<Complex> = memory.matrix(&self.b)?;
        let entries = self.a.load(memory, true)?;
        let order = solutions.rows;
        let is_complex = self.x.element().is_complex;
        for x in solutions.columns_mut() {
            for step in 0..order {
                let row = if self.triangle == Triangle::Lower { step } else { order - 1 - step };
                let known = if self.triangle == Triangle::Lower { 0..row } else { row + 1..order };
                let terms = entries.range((row, known.start)..(row, known.end));
                let rest = product(alpha, x[row])
                    - terms.map(|(&(_, column), &value)| product(value, x[column])).sum::<Complex>();
                let diagonal = entries.get(&(row, row)).copied().unwrap_or_default();
                x[row] = match (self.is_unit, is_complex) {
                    (true, _) => rest,
                    (false, true) => rest.over(diagonal),
                    (false, false) => (rest.re / diagonal.re).into(),
                };
            }
        }
        memory.store(&self.x, &solutions.values)
    }
}
