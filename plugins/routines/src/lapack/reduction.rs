//! Reduces a matrix to bidiagonal or tridiagonal form, by Householder's reflections from both sides.

use super::batch;
use super::qr::{clear_column, make_reflection};
use crate::blas::Band;
use crate::memory::room_for;
use crate::{Buffer, Matrix, Memory, Number, Operand, Result, in_field};

/// Where the results go, beside the reflections' vectors, which replace the matrix.
#[derive(Clone, Copy)]
pub struct Reduction {
    /// The main diagonal and the one beside it, which are real.
    pub diagonal: Buffer,
    pub beside: Buffer,
    /// The factor of each reflection from the left.
    pub tau: Buffer,
    pub status: Buffer,
}

/// Multiplies the rows from `first_row` on by the reflection whose vector ends with `tail`, from the right.
fn reflect_rows<T: Number>(matrix: &mut Matrix<T>, first_row: usize, tail: &[T], tau: T) {
    let first_column = matrix.columns - tail.len() - 1;
    let vector = [&[T::ONE], tail].concat();
    for row in first_row..matrix.rows {
        let sum: T = (first_column..).zip(&vector).map(|(column, &it)| matrix[(row, column)] * it).sum();
        for (column, it) in (first_column..).zip(&vector) {
            matrix[(row, column)] -= tau * sum * it.conjugate();
        }
    }
}

impl Reduction {
    /// For a matrix that is at least as high as wide. `right_tau` gets the factors of the reflections from the right.
    pub fn bidiagonal(&self, memory: &mut Memory, a: &Operand, right_tau: Buffer) -> Result {
        batch(memory, 1, Some(self.status), |memory, _| {
            in_field!(a.element(), bidiagonal(memory, self, a, right_tau)).map(|()| 0)
        })
    }

    /// For the Hermitian matrix of which `a` is one triangle.
    pub fn tridiagonal(&self, memory: &mut Memory, a: &Band) -> Result {
        batch(memory, 1, Some(self.status), |memory, _| {
            in_field!(a.buffer.element, tridiagonal(memory, self, a)).map(|()| 0)
        })
    }

    /// Stores the main diagonal of the matrix whose elements `at` gives, and the one above it.
    fn store<T: Number>(&self, memory: &mut Memory, order: usize, at: impl Fn(usize, usize) -> T) -> Result {
        let diagonal: Vec<f64> = (0..order).map(|index| at(index, index).real()).collect();
        let beside: Vec<f64> = (1..order).map(|index| at(index - 1, index).real()).collect();
        memory.store(&self.diagonal.array(diagonal.len()), &diagonal)?;
        memory.store(&self.beside.array(beside.len()), &beside)
    }
}

fn bidiagonal<T: Number>(memory: &mut Memory, to: &Reduction, a: &Operand, right_tau: Buffer) -> Result {
    let mut matrix: Matrix<T> = memory.matrix(a)?;
    let order = matrix.columns;
    let mut left = Vec::new();
    let mut right = vec![T::ZERO; order];
    for (step, tau) in right.iter_mut().enumerate() {
        left.push(clear_column(&mut matrix, step, step));
        let mut row: Vec<T> = (step + 1..order).map(|column| matrix[(step, column)].conjugate()).collect();
        if !row.is_empty() {
            *tau = make_reflection(&mut row);
            reflect_rows(&mut matrix, step + 1, &row[1..], *tau);
        }
        for (column, value) in (step + 1..).zip(row) {
            matrix[(step, column)] = value.conjugate();
        }
    }
    memory.store(a, &matrix.values)?;
    memory.store(&to.tau.array(order), &left)?;
    memory.store(&right_tau.array(order), &right)?;
    to.store(memory, order, |row, column| matrix[(row, column)])
}

/// An upper triangle is reduced from its last column on. With its rows and columns reversed, it is a lower one.
fn tridiagonal<T: Number>(memory: &mut Memory, to: &Reduction, a: &Band) -> Result {
    let order = a.rows;
    room_for(&[order, order])?;
    let stored = a.load::<T>(memory)?;
    let place = |index: usize| if a.is_upper() { order - 1 - index } else { index };
    let mut matrix =
        Matrix::from_fn(order, order, |row, column| stored.hermitian_at(place(row), place(column)));
    let mut factors = Vec::new();
    for step in 0..order.saturating_sub(1) {
        let tau = clear_column(&mut matrix, step, step + 1);
        let tail = matrix.column(step)[step + 2..].to_vec();
        reflect_rows(&mut matrix, step + 1, &tail, tau);
        factors.push(tau);
    }
    if a.is_upper() {
        factors.reverse();
    }
    let element = |row: usize, column: usize| {
        let [row, column] = [row, column].map(place);
        matrix[(row.max(column), row.min(column))]
    };
    a.store(memory, element)?;
    memory.store(&to.tau.array(factors.len()), &factors)?;
    to.store(memory, order, element)
}
