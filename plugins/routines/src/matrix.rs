//! Dense matrices in this process's memory, which routines compute on once they have loaded their operands.

use std::ops::{Index, IndexMut};

use crate::number::Number;

/// Dense, column by column.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix<T> {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<T>,
}

/// A matrix with any strides.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub values: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<T: Number> Matrix<T> {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { rows, columns, values: vec![T::ZERO; rows * columns] }
    }

    pub fn from_fn(rows: usize, columns: usize, mut value: impl FnMut(usize, usize) -> T) -> Self {
        let mut values = Vec::with_capacity(rows * columns);
        for column in 0..columns {
            values.extend((0..rows).map(|row| value(row, column)));
        }
        Self { rows, columns, values }
    }

    pub fn identity(rows: usize, columns: usize) -> Self {
        Self::from_fn(rows, columns, |row, column| if row == column { T::ONE } else { T::ZERO })
    }

    pub fn view(&self) -> View<'_, T> {
        View::dense(&self.values, self.rows, self.columns)
    }

    pub fn column(&self, column: usize) -> &[T] {
        &self.values[column * self.rows..][..self.rows]
    }

    pub fn column_mut(&mut self, column: usize) -> &mut [T] {
        &mut self.values[column * self.rows..][..self.rows]
    }

    /// Two columns, of which `left` comes first.
    pub fn two_columns(&mut self, left: usize, right: usize) -> [&mut [T]; 2] {
        let (before, after) = self.values.split_at_mut(right * self.rows);
        [&mut before[left * self.rows..][..self.rows], &mut after[..self.rows]]
    }

    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.values.chunks_mut(self.rows.max(1))
    }

    pub fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |row, column| self[(column, row)].conjugate())
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.values[column * self.rows + row]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.values[column * self.rows + row]
    }
}

impl<'a, T: Copy> View<'a, T> {
    pub fn dense(values: &'a [T], rows: usize, columns: usize) -> Self {
        Self { values, rows, columns, row_stride: 1, column_stride: rows }
    }

    pub fn transposed(self) -> Self {
        Self {
            values: self.values,
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }

    pub fn at(&self, row: usize, column: usize) -> T {
        self.values[row * self.row_stride + column * self.column_stride]
    }
}
