//! The LU factorisation, by Gaussian elimination with partial pivoting, and solving and inverting with the factors.

use rayon::prelude::*;

use super::batch;
use crate::blas::{Band, Columns, Extreme, Side, Storage, Triangle, position};
use crate::number::add_multiple;
use crate::{Batched, Buffer, Matrix, Memory, Number, Operand, Operation, Result, in_field};

/// The fewest columns that one thread takes.
const COLUMNS_A_TASK: usize = 64;

/// Matrices, or their factors.
pub struct Lu {
    pub a: Batched,
    /// For each step, the row that was exchanged, counted from 1. With `None`, no rows are exchanged.
    pub pivots: Option<Batched>,
    pub count: usize,
    /// The place of the first zero on the diagonal, counted from 1.
    pub statuses: Option<Buffer>,
}

struct Factors<T> {
    buffer: Buffer,
    matrix: Matrix<T>,
    pivots: Vec<usize>,
}

impl<T: Number> Factors<T> {
    fn compute(memory: &mut Memory, a: &Operand, is_pivoting: bool) -> Result<Self> {
        let mut matrix: Matrix<T> = memory.matrix(a)?;
        let rows = matrix.rows;
        let mut pivots = Vec::new();
        for step in 0..rows.min(matrix.columns) {
            let largest = position(&matrix.column(step)[step..], Extreme::Largest).unwrap_or(0);
            let pivot = if is_pivoting { step + largest } else { step };
            pivots.push(pivot);
            matrix.columns_mut().for_each(|column| column.swap(step, pivot));
            let diagonal = matrix[(step, step)];
            if diagonal == T::ZERO {
                continue;
            }
            let (done, rest) = matrix.values.split_at_mut((step + 1) * rows);
            let multipliers = &mut done[step * rows + step + 1..];
            multipliers.iter_mut().for_each(|value| *value = value.over(diagonal));
            rest.par_chunks_mut(rows).with_min_len(COLUMNS_A_TASK).for_each(|column| {
                let factor = -column[step];
                add_multiple(&mut column[step + 1..], factor, multipliers);
            });
        }
        Ok(Self { buffer: a.buffer, matrix, pivots })
    }

    fn load(memory: &mut Memory, lu: &Lu, index: usize) -> Result<Self> {
        let a = memory.nth(&lu.a, index)?;
        let mut pivots = Vec::new();
        if let Some(stored) = &lu.pivots {
            let stored = memory.nth(stored, index)?;
            pivots = memory.indices(&stored, 1..a.rows() + 1)?;
        }
        Ok(Self { buffer: a.buffer, matrix: memory.matrix(&a)?, pivots })
    }

    fn store_pivots(&self, memory: &mut Memory, lu: &Lu, index: usize) -> Result {
        let Some(pivots) = &lu.pivots else { return Ok(()) };
        let pivots = memory.nth(pivots, index)?;
        memory.store(&pivots, &self.pivots.iter().map(|&row| row as f64 + 1.0).collect::<Vec<_>>())
    }

    fn status(&self) -> usize {
        let mut diagonal = 0..self.matrix.rows.min(self.matrix.columns);
        diagonal.find(|&step| self.matrix[(step, step)] == T::ZERO).map_or(0, |step| step + 1)
    }

    fn solve(&self, operation: Operation, x: &mut Matrix<T>) {
        let substitute = |triangle, x: &mut Matrix<T>| {
            let band = Band::triangle(self.buffer, self.matrix.rows, triangle, Storage::Packed);
            let band = Band { is_unit: triangle == Triangle::Lower, ..band };
            Columns::of(&self.matrix, band).solve_all(operation, Side::Left, x);
        };
        let exchange =
            |step: usize, x: &mut Matrix<T>| x.columns_mut().for_each(|it| it.swap(step, self.pivots[step]));
        if operation == Operation::None {
            (0..self.pivots.len()).for_each(|step| exchange(step, x));
            substitute(Triangle::Lower, x);
            substitute(Triangle::Upper, x);
        } else {
            substitute(Triangle::Upper, x);
            substitute(Triangle::Lower, x);
            (0..self.pivots.len()).rev().for_each(|step| exchange(step, x));
        }
    }
}

impl Lu {
    /// Replaces each matrix by its factors.
    pub fn factorize(&self, memory: &mut Memory) -> Result {
        fn run<T: Number>(memory: &mut Memory, lu: &Lu, index: usize) -> Result<usize> {
            let a = memory.nth(&lu.a, index)?;
            let factors = Factors::<T>::compute(memory, &a, lu.pivots.is_some())?;
            memory.store(&a, &factors.matrix.values)?;
            factors.store_pivots(memory, lu, index)?;
            Ok(factors.status())
        }
        batch(memory, self.count, self.statuses, |memory, index| {
            in_field!(self.a.first.element(), run(memory, self, index))
        })
    }

    /// With the factors of square matrices, makes each `b` the `x` of `a x = b`.
    pub fn solve(&self, memory: &mut Memory, operation: Operation, b: &Batched) -> Result {
        fn run<T: Number>(
            memory: &mut Memory,
            lu: &Lu,
            index: usize,
            operation: Operation,
            b: &Operand,
        ) -> Result {
            let mut x: Matrix<T> = memory.matrix(b)?;
            Factors::load(memory, lu, index)?.solve(operation, &mut x);
            memory.store(b, &x.values)
        }
        batch(memory, self.count, self.statuses, |memory, index| {
            let b = memory.nth(b, index)?;
            in_field!(b.element(), run(memory, self, index, operation, &b)).map(|()| 0)
        })
    }

    /// Stores the `x` of `a x = b` and the pivots, for one square matrix. It and `b` stay as they are.
    pub fn solve_into(&self, memory: &mut Memory, b: &Operand, x: &Operand) -> Result {
        fn run<T: Number>(memory: &mut Memory, lu: &Lu, b: &Operand, x: &Operand) -> Result<usize> {
            let factors = Factors::<T>::compute(memory, &lu.a.first, true)?;
            factors.store_pivots(memory, lu, 0)?;
            if factors.status() == 0 {
                let mut values = memory.matrix(b)?;
                factors.solve(Operation::None, &mut values);
                memory.store(x, &values.values)?;
            }
            Ok(factors.status())
        }
        batch(memory, 1, self.statuses, |memory, _| in_field!(x.element(), run(memory, self, b, x)))
    }

    /// Stores the inverse of each square matrix that has one. `is_factorized` tells what `a` holds.
    pub fn invert(&self, memory: &mut Memory, is_factorized: bool, inverses: &Batched) -> Result {
        fn run<T: Number>(
            memory: &mut Memory,
            lu: &Lu,
            index: usize,
            is_factorized: bool,
            to: &Operand,
        ) -> Result<usize> {
            let a = memory.nth(&lu.a, index)?;
            let factors: Factors<T> = if is_factorized {
                Factors::load(memory, lu, index)?
            } else {
                Factors::compute(memory, &a, true)?
            };
            if factors.status() == 0 {
                let mut inverse = Matrix::identity(a.rows(), a.rows());
                factors.solve(Operation::None, &mut inverse);
                memory.store(to, &inverse.values)?;
            }
            Ok(factors.status())
        }
        batch(memory, self.count, self.statuses, |memory, index| {
            let to = memory.nth(inverses, index)?;
            in_field!(to.element(), run(memory, self, index, is_factorized, &to))
        })
    }
}
