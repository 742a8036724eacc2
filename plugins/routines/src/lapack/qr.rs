//! The QR factorisation, by Householder's reflections, and least squares with the factors.

use rayon::prelude::*;

use super::batch;
use crate::blas::{Band, Columns, Side, Storage, Triangle};
use crate::number::{add_multiple, inner_product, norm};
use crate::{Batched, Buffer, Matrix, Memory, Number, Operand, Operation, Result, in_field};

/// The fewest columns that one thread takes.
const COLUMNS_A_TASK: usize = 32;

/// Matrices, or their reflections.
pub struct Qr {
    pub a: Batched,
    /// The factor of each reflection.
    pub tau: Batched,
    pub count: usize,
    pub statuses: Option<Buffer>,
}

/// Below the diagonal, each column holds the vector of a reflection, without its leading 1.
pub(super) struct Reflections<T> {
    matrix: Matrix<T>,
    tau: Vec<T>,
}

/// Multiplies each column of `values` by the reflection whose vector ends with `tail`.
fn reflect<T: Number>(values: &mut [T], rows: usize, tail: &[T], tau: T) {
    values.par_chunks_mut(rows).with_min_len(COLUMNS_A_TASK).for_each(|column| {
        let (before, rest) = column.split_at_mut(rows - tail.len());
        if let Some(head) = before.last_mut() {
            let factor = -(tau * (*head + inner_product(tail, rest)));
            *head += factor;
            add_multiple(rest, factor, tail);
        }
    });
}

/// Makes the reflection that turns `column` into a real multiple of the first axis, and returns its factor. That
/// multiple replaces the first element, and the reflection's vector the others.
pub(super) fn make_reflection<T: Number>(column: &mut [T]) -> T {
    let head = column[0];
    if norm(&column[1..]) == 0.0 && head == head.conjugate() {
        return T::ZERO;
    }
    let beta = T::from_real(-norm(column).copysign(head.real()));
    column.iter_mut().for_each(|value| *value = value.over(head - beta));
    column[0] = beta;
    (beta - head).over(beta)
}

/// Clears column `step` below `row`, and reflects the later columns alike. Returns the reflection's factor.
pub(super) fn clear_column<T: Number>(matrix: &mut Matrix<T>, step: usize, row: usize) -> T {
    let rows = matrix.rows;
    let (done, rest) = matrix.values.split_at_mut((step + 1) * rows);
    let column = &mut done[step * rows + row..];
    let tau = make_reflection(column);
    if tau != T::ZERO {
        reflect(rest, rows, &column[1..], tau.conjugate());
    }
    tau
}

impl<T: Number> Reflections<T> {
    pub fn compute(mut matrix: Matrix<T>) -> Self {
        let steps = 0..matrix.rows.min(matrix.columns);
        let tau = steps.map(|step| clear_column(&mut matrix, step, step)).collect();
        Self { matrix, tau }
    }

    /// Loads reflections that were stored earlier. It does not read the triangular factor above them.
    fn load(memory: &mut Memory, a: &Operand, tau: &Operand) -> Result<Self> {
        let tau: Vec<T> = memory.load(tau)?;
        let storage = Storage::Full(a.axes[1].stride as usize);
        let band = Band {
            columns: tau.len(),
            is_unit: true,
            ..Band::triangle(a.buffer, a.rows(), Triangle::Lower, storage)
        };
        let vectors = band.load(memory)?;
        Ok(Self { matrix: Matrix::from_fn(a.rows(), tau.len(), |row, column| vectors.at(row, column)), tau })
    }

    /// Multiplies `c` from the left by the product of the reflections, or by its adjoint.
    pub fn apply(&self, is_adjoint: bool, c: &mut Matrix<T>) {
        for index in 0..self.tau.len() {
            let step = if is_adjoint { index } else { self.tau.len() - 1 - index };
            let tau = if is_adjoint { self.tau[step].conjugate() } else { self.tau[step] };
            reflect(&mut c.values, c.rows, &self.matrix.column(step)[step + 1..], tau);
        }
    }

    /// The first columns of the product of the reflections.
    pub fn product(&self, columns: usize) -> Matrix<T> {
        let mut product = Matrix::identity(self.matrix.rows, columns);
        self.apply(false, &mut product);
        product
    }

    pub fn diagonal(&self, index: usize) -> T {
        self.matrix[(index, index)]
    }

    /// Puts the `x` that brings `a x` nearest to `b` in the first rows of `b`. Returns the place of the first zero on the
    /// triangular factor's diagonal instead, counted from 1, or else 0.
    fn solve(&self, a: &Operand, b: &mut Matrix<T>) -> usize {
        if let Some(index) = (0..a.columns()).find(|&index| self.diagonal(index) == T::ZERO) {
            return index + 1;
        }
        self.apply(true, b);
        let upper = Band::triangle(a.buffer, a.columns(), Triangle::Upper, Storage::Packed);
        Columns::of(&self.matrix, upper).solve_all(Operation::None, Side::Left, b);
        0
    }
}

impl Qr {
    fn for_each(
        &self,
        memory: &mut Memory,
        mut each: impl FnMut(&mut Memory, &Operand, &Operand) -> Result,
    ) -> Result {
        batch(memory, self.count, self.statuses, |memory, index| {
            let a = memory.nth(&self.a, index)?;
            let tau = memory.nth(&self.tau, index)?;
            each(memory, &a, &tau).map(|()| 0)
        })
    }

    /// Replaces each matrix by its triangular factor and its reflections.
    pub fn factorize(&self, memory: &mut Memory) -> Result {
        fn run<T: Number>(memory: &mut Memory, a: &Operand, tau: &Operand) -> Result {
            let reflections = Reflections::<T>::compute(memory.matrix(a)?);
            memory.store(a, &reflections.matrix.values)?;
            memory.store(tau, &reflections.tau)
        }
        self.for_each(memory, |memory, a, tau| in_field!(a.element(), run(memory, a, tau)))
    }

    /// Replaces the reflections by the first columns of their product.
    pub fn expand(&self, memory: &mut Memory) -> Result {
        fn run<T: Number>(memory: &mut Memory, a: &Operand, tau: &Operand) -> Result {
            memory.require(a)?;
            let product = Reflections::<T>::load(memory, a, tau)?.product(a.columns());
            memory.store(a, &product.values)
        }
        self.for_each(memory, |memory, a, tau| in_field!(a.element(), run(memory, a, tau)))
    }

    /// Multiplies `c` by the product of the reflections, or by its adjoint.
    pub fn multiply(&self, memory: &mut Memory, side: Side, is_adjoint: bool, c: &Operand) -> Result {
        fn run<T: Number>(
            memory: &mut Memory,
            [a, tau, c]: [&Operand; 3],
            side: Side,
            is_adjoint: bool,
        ) -> Result {
            let reflections = Reflections::<T>::load(memory, a, tau)?;
            let mut values = memory.matrix(c)?;
            if side == Side::Left {
                reflections.apply(is_adjoint, &mut values);
            } else {
                let mut adjoint = values.adjoint();
                reflections.apply(!is_adjoint, &mut adjoint);
                values = adjoint.adjoint();
            }
            memory.store(c, &values.values)
        }
        self.for_each(memory, |memory, a, tau| {
            in_field!(a.element(), run(memory, [a, tau, c], side, is_adjoint))
        })
    }

    /// Factorises each tall `a`, and puts the `x` that brings `a x` nearest to `b` in the first rows of `b`.
    pub fn least_squares(
        memory: &mut Memory,
        a: &Batched,
        b: &Batched,
        count: usize,
        statuses: Buffer,
    ) -> Result {
        fn run<T: Number>(memory: &mut Memory, a: &Operand, b: &Operand) -> Result<usize> {
            let reflections = Reflections::<T>::compute(memory.matrix(a)?);
            memory.store(a, &reflections.matrix.values)?;
            let mut x = memory.matrix(b)?;
            let status = reflections.solve(a, &mut x);
            memory.store(b, &x.values).map(|()| status)
        }
        batch(memory, count, Some(statuses), |memory, index| {
            let a = memory.nth(a, index)?;
            let b = memory.nth(b, index)?;
            in_field!(a.element(), run(memory, &a, &b))
        })
    }

    /// Like `least_squares`, for one system, whose `a` and `b` stay as they are.
    pub fn least_squares_into(
        memory: &mut Memory,
        a: &Operand,
        b: &Operand,
        x: &Operand,
        status: Buffer,
    ) -> Result {
        fn run<T: Number>(memory: &mut Memory, a: &Operand, b: &Operand, x: &Operand) -> Result<usize> {
            let reflections = Reflections::<T>::compute(memory.matrix(a)?);
            let mut values = memory.matrix(b)?;
            let status = reflections.solve(a, &mut values);
            let top = Matrix::from_fn(x.rows(), x.columns(), |row, column| values[(row, column)]);
            memory.store(x, &top.values).map(|()| status)
        }
        batch(memory, 1, Some(status), |memory, _| in_field!(a.element(), run(memory, a, b, x)))
    }
}
