//! Counts the elements of a matrix that are not negligible, and drops the others from a sparse one.

use super::{Indices, Sparse};
use crate::{Buffer, Complex, Error, Matrix, Memory, Number, Operand, Result};

/// Where the number of elements in each row or column is stored, and their sum.
#[derive(Clone, Copy)]
pub struct Counts {
    pub each: Buffer,
    pub total: Buffer,
}

fn is_kept(value: Complex, tolerance: f64) -> bool {
    value.magnitude() > tolerance || value.is_nan()
}

impl Counts {
    fn store<'a>(
        &self,
        memory: &mut Memory,
        lines: impl Iterator<Item = &'a [Complex]>,
        tolerance: f64,
    ) -> Result {
        let count = |line: &[Complex]| line.iter().filter(|&&value| is_kept(value, tolerance)).count() as f64;
        let counts: Vec<f64> = lines.map(count).collect();
        memory.store(&self.each.array(counts.len()), &counts)?;
        memory.put(self.total, counts.iter().sum::<f64>())
    }

    /// Counts the elements of each column that are not zero.
    pub fn of_columns(&self, memory: &mut Memory, dense: &Operand) -> Result {
        memory.require(&self.each.array(dense.columns()))?;
        let dense: Matrix<Complex> = memory.matrix(dense)?;
        self.store(memory, (0..dense.columns).map(|column| dense.column(column)), 0.0)
    }

    /// Counts the entries of each compressed row whose magnitudes exceed `tolerance`.
    pub fn of_rows(&self, memory: &mut Memory, rows: Indices, values: Buffer, tolerance: f64) -> Result {
        let starts = memory.indices(&rows.buffer.array(rows.len + 1), rows.base..usize::MAX)?;
        let entries = starts[rows.len];
        if !starts.is_sorted() {
            return Err(Error::BadIndex { buffer: rows.buffer, index: (entries + rows.base) as f64 });
        }
        let values: Vec<Complex> = memory.load(&values.array(entries))?;
        self.store(memory, starts.windows(2).map(|ends| &values[ends[0]..ends[1]]), tolerance)
    }
}

impl Sparse {
    /// Stores in `to` the entries whose magnitudes exceed `tolerance`.
    pub fn prune_into(&self, memory: &mut Memory, to: &Sparse, tolerance: f64) -> Result {
        let places = self.places(memory)?;
        let values: Vec<Complex> = memory.load(&self.operand())?;
        let kept = places.into_iter().zip(values).filter(|&(_, value)| is_kept(value, tolerance));
        let ((rows, columns), values): ((Vec<_>, Vec<_>), Vec<_>) = kept.unzip();
        to.rows.store(memory, &rows)?;
        to.columns.store(memory, &columns)?;
        memory.store(&to.values.array(values.len()), &values)
    }
}
