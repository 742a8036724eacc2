//! Incomplete LU and Cholesky factorisations, which keep only the entries that the matrix has, and their zero pivots.

use super::Sparse;
use super::rows::Row;
use crate::memory::room_beside;
use crate::{Buffer, Complex, Memory, Number, Result, in_field};

/// A pivot whose magnitude is at most `tolerance` is replaced by `value`.
#[derive(Clone, Copy)]
pub struct Boost {
    pub tolerance: f64,
    pub value: Complex,
}

#[derive(Clone, Copy)]
pub enum Factorization {
    Lu(Option<Boost>),
    /// It uses and replaces only the lower triangle.
    Cholesky,
}

/// A square matrix, and the integer that gets the row of its first zero pivot, or -1. That counts in blocks, from the
/// matrix's base.
#[derive(Clone, Copy)]
pub struct Pivots {
    pub a: Sparse,
    pub first_zero: Buffer,
}

impl Pivots {
    /// Stores `row` as that of the first zero pivot.
    pub fn report(&self, memory: &mut Memory, row: Option<usize>) -> Result {
        let position = row.map_or(-1.0, |row| (row / self.a.blocks.side + self.a.rows.base) as f64);
        memory.put(self.first_zero, position)
    }

    /// Reports the first entry that the diagonal lacks, or that is zero if the values count.
    pub fn search(&self, memory: &mut Memory, needs_values: bool) -> Result {
        let entries = self.a.load(memory, needs_values)?;
        room_beside(&memory.device, self.a.order())?;
        let is_zero = |row: &usize| match entries.get(&(*row, *row)) {
            Some(&value) => needs_values && value == Complex::ZERO,
            None => true,
        };
        self.report(memory, (0..self.a.order()).find(is_zero))
    }

    /// Replaces the matrix's values by its factors.
    pub fn factorize(&self, memory: &mut Memory, factorization: Factorization) -> Result {
        in_field!(self.a.values.element, factorize(memory, self, factorization))
    }
}

fn factorize<T: Number>(memory: &mut Memory, pivots: &Pivots, factorization: Factorization) -> Result {
    let mut rows = pivots.a.load_rows::<T>(memory)?;
    let first_zero = match factorization {
        Factorization::Lu(boost) => lu(&mut rows, boost),
        Factorization::Cholesky => cholesky(&mut rows),
    };
    let mut values = vec![T::ZERO; pivots.a.operand().count()];
    for entry in rows.iter().flat_map(|row| &row.0) {
        values[entry.place] = entry.value;
    }
    memory.store(&pivots.a.operand(), &values)?;
    pivots.report(memory, first_zero)
}

/// Returns the row of the first zero pivot, at which it stops.
fn lu<T: Number>(rows: &mut [Row<T>], boost: Option<Boost>) -> Option<usize> {
    for index in 0..rows.len() {
        let (done, rest) = rows.split_at_mut(index);
        let row = &mut rest[0];
        for left in 0..row.before(index).len() {
            let step = row.0[left].column;
            let factor = row.0[left].value.over(done[step].at(step));
            row.0[left].value = factor;
            for upper in done[step].0.iter().filter(|entry| entry.column > step) {
                if let Some(target) = row.find(upper.column) {
                    row.0[target].value -= factor * upper.value;
                }
            }
        }
        if let Some(boost) = boost
            && let Some(diagonal) = row.find(index)
            && row.0[diagonal].value.magnitude() <= boost.tolerance
        {
            row.0[diagonal].value = T::from_complex(boost.value);
        }
        if row.at(index) == T::ZERO {
            return Some(index);
        }
    }
    None
}

/// Returns the first row whose pivot is not positive, at which it stops.
pub(super) fn cholesky<T: Number>(rows: &mut [Row<T>]) -> Option<usize> {
    for index in 0..rows.len() {
        let (done, rest) = rows.split_at_mut(index);
        let row = &mut rest[0];
        for left in 0..row.before(index).len() {
            let step = row.0[left].column;
            let terms = row.0[..left].iter().map(|it| it.value * done[step].at(it.column).conjugate());
            let sum: T = terms.sum();
            row.0[left].value = (row.0[left].value - sum).over(done[step].at(step));
        }
        let sum: T = row.before(index).iter().map(|it| it.value * it.value.conjugate()).sum();
        let square = (row.at(index) - sum).real();
        match row.find(index) {
            Some(diagonal) if square > 0.0 => row.0[diagonal].value = T::from_real(square.sqrt()),
            _ => return Some(index),
        }
    }
    None
}
