//! Solves systems whose matrices have entries only on a few diagonals, by Gaussian elimination within the band.

use crate::memory::room_for;
use crate::{Batched, Matrix, Memory, Number, Result, in_field};

/// A batch of `a x = b`.
pub struct BandedSolve {
    /// The diagonals, lowest first, with as many below the main one as above it. Each has an element for every row, but
    /// those outside the matrix are not read.
    pub diagonals: Vec<Batched>,
    /// Each is replaced by its solution.
    pub b: Batched,
    pub is_pivoting: bool,
    pub count: usize,
}

impl BandedSolve {
    pub fn run(&self, memory: &mut Memory) -> Result {
        for index in 0..room_for(&[self.count])? {
            in_field!(self.b.first.element(), solve(memory, self, index))?;
        }
        Ok(())
    }
}

/// A banded matrix during elimination. It has room for twice `reach` diagonals above the main one, since exchanging
/// rows widens the band there.
struct Band<T> {
    /// Each of its columns is a row of the matrix, from `reach` places left of the diagonal.
    rows: Matrix<T>,
    reach: usize,
}

impl<T: Number> Band<T> {
    fn at(&mut self, row: usize, column: usize) -> &mut T {
        &mut self.rows[(column + self.reach - row, row)]
    }
}

fn solve<T: Number>(memory: &mut Memory, system: &BandedSolve, index: usize) -> Result {
    let b = memory.nth(&system.b, index)?;
    let mut x: Matrix<T> = memory.matrix(&b)?;
    let order = x.rows;
    if x.values.is_empty() {
        return Ok(());
    }
    let reach = system.diagonals.len() / 2;
    let mut band = Band { rows: Matrix::<T>::zeros(3 * reach + 1, order), reach };
    for (place, diagonal) in system.diagonals.iter().enumerate() {
        let first = reach.saturating_sub(place);
        let len = order.saturating_sub(place.abs_diff(reach));
        let inside = memory.nth(diagonal, index)?.part(0, first, len);
        for (row, value) in (first..).zip(memory.load::<T>(&inside)?) {
            band.rows[(place, row)] = value;
        }
    }

    for step in 0..order {
        let below = step + 1..order.min(step + reach + 1);
        let right = step..order.min(step + 2 * reach + 1);
        let mut pivot = step;
        for row in below.clone() {
            if system.is_pivoting && band.at(row, step).magnitude() > band.at(pivot, step).magnitude() {
                pivot = row;
            }
        }
        for column in right.clone() {
            let upper = *band.at(step, column);
            let lower = std::mem::replace(band.at(pivot, column), upper);
            *band.at(step, column) = lower;
        }
        x.columns_mut().for_each(|it| it.swap(step, pivot));
        for row in below {
            let diagonal = *band.at(step, step);
            let factor = band.at(row, step).over(diagonal);
            for column in right.clone() {
                let term = factor * *band.at(step, column);
                *band.at(row, column) -= term;
            }
            for x in x.columns_mut() {
                let term = factor * x[step];
                x[row] -= term;
            }
        }
    }

    for x in x.columns_mut() {
        for row in (0..order).rev() {
            let known = row + 1..order.min(row + 2 * reach + 1);
            let terms: T = known.map(|column| *band.at(row, column) * x[column]).sum();
            x[row] = (x[row] - terms).over(*band.at(row, row));
        }
    }
    memory.store(&b, &x.values)
}
