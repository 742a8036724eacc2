//! Cholesky's factorisation of positive definite matrices, and solving with the factors.

use super::batch;
use crate::blas::{Band, Side};
use crate::number::inner_product;
use crate::{Batched, Buffer, Matrix, Memory, Number, Operand, Operation, Result, in_field};

/// Hermitian matrices, or their factors.
pub struct Cholesky {
    /// The triangle that is stored. Its address is not used.
    pub shape: Band,
    pub a: Batched,
    pub count: usize,
    /// The order of the first leading minor that is not positive definite.
    pub statuses: Option<Buffer>,
}

fn factorize<T: Number>(memory: &mut Memory, a: &Band) -> Result<usize> {
    let stored = a.load::<T>(memory)?;
    let mut upper = Matrix::from_fn(a.rows, a.rows, |row, column| stored.hermitian_at(row, column));
    let mut status = 0;
    for column in 0..a.rows {
        for row in 0..column {
            let sum = inner_product(&upper.column(row)[..row], &upper.column(column)[..row]);
            upper[(row, column)] = (upper[(row, column)] - sum).over(upper[(row, row)]);
        }
        let above = &upper.column(column)[..column];
        let square = (upper[(column, column)] - inner_product(above, above)).real();
        if square <= 0.0 || square.is_nan() {
            status = column + 1;
            break;
        }
        upper[(column, column)] = T::from_real(square.sqrt());
    }
    a.store(
        memory,
        |row, column| if a.is_upper() { upper[(row, column)] } else { upper[(column, row)].conjugate() },
    )?;
    Ok(status)
}

fn solve<T: Number>(memory: &mut Memory, a: &Band, b: &Operand) -> Result {
    let mut x: Matrix<T> = memory.matrix(b)?;
    let mut operations = [Operation::None, Operation::Adjoint];
    if a.is_upper() {
        operations.reverse();
    }
    for operation in operations {
        a.load(memory)?.solve_all(operation, Side::Left, &mut x);
    }
    memory.store(b, &x.values)
}

impl Cholesky {
    fn nth(&self, memory: &mut Memory, index: usize) -> Result<Band> {
        Ok(Band { buffer: memory.nth(&self.a, index)?.buffer, ..self.shape })
    }

    /// Replaces each triangle by its factor.
    pub fn factorize(&self, memory: &mut Memory) -> Result {
        batch(memory, self.count, self.statuses, |memory, index| {
            let a = self.nth(memory, index)?;
            in_field!(a.buffer.element, factorize(memory, &a))
        })
    }

    /// With the factors, makes each `b` the `x` of `a x = b`. There is one status for all.
    pub fn solve(&self, memory: &mut Memory, b: &Batched) -> Result {
        batch(memory, self.count, None, |memory, index| {
            let a = self.nth(memory, index)?;
            let b = memory.nth(b, index)?;
            in_field!(b.element(), solve(memory, &a, &b)).map(|()| 0)
        })?;
        batch(memory, 1, self.statuses, |_, _| Ok(0))
    }
}
