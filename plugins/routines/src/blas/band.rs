//! Matrices of which only a band or a triangle is stored. The rest is neither read nor written.

use std::ops::Range;

use crate::memory::room_for;
use crate::number::add_multiple;
use crate::{Buffer, Matrix, Memory, Number, Operand, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    Lower,
    Upper,
}

#[derive(Clone, Copy, Debug)]
pub enum Storage {
    /// As part of a whole matrix with this leading dimension.
    Full(usize),
    /// Each diagonal is a row of a matrix with this leading dimension.
    Diagonals(usize),
    /// The columns of a triangle, with no gaps.
    Packed,
}

#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub buffer: Buffer,
    pub rows: usize,
    pub columns: usize,
    /// How many diagonals it has below the main one, and above.
    pub below: usize,
    pub above: usize,
    pub storage: Storage,
    /// The main diagonal holds ones, whatever is stored there. Only for a triangle.
    pub is_unit: bool,
}

pub(crate) struct Column<T> {
    pub rows: Range<usize>,
    pub values: Vec<T>,
}

/// A band that has been loaded.
pub(crate) struct Columns<T> {
    pub band: Band,
    pub columns: Vec<Column<T>>,
}

impl Band {
    /// A square with `width` diagonals beside the main one.
    pub fn half(buffer: Buffer, order: usize, triangle: Triangle, width: usize, storage: Storage) -> Self {
        let below = if triangle == Triangle::Lower { width } else { 0 };
        Self { buffer, rows: order, columns: order, below, above: width - below, storage, is_unit: false }
    }

    pub fn triangle(buffer: Buffer, order: usize, triangle: Triangle, storage: Storage) -> Self {
        Self::half(buffer, order, triangle, order, storage)
    }

    pub(crate) fn is_upper(&self) -> bool {
        self.below == 0
    }

    fn rows_of(&self, column: usize) -> Range<usize> {
        let end = self.rows.min(column.saturating_add(self.below).saturating_add(1));
        column.saturating_sub(self.above).min(end)..end
    }

    fn operand(&self, column: usize, rows: Range<usize>) -> Operand {
        let [column, row, order] = [column, rows.start, self.rows].map(|it| it as i128);
        let offset = match self.storage {
            Storage::Full(leading) => column * leading as i128 + row,
            Storage::Diagonals(leading) => column * leading as i128 + self.above as i128 + row - column,
            Storage::Packed if self.is_upper() => column * (column + 1) / 2 + row,
            Storage::Packed => column * (2 * order - column - 1) / 2 + row,
        };
        self.buffer.offset(offset as i64).array(rows.len())
    }

    pub(crate) fn load<T: Number>(&self, memory: &mut Memory) -> Result<Columns<T>> {
        let width = self.below.saturating_add(self.above).saturating_add(1);
        room_for(&[self.columns, width.min(self.rows).max(size_of::<Column<T>>())])?;
        let mut columns = Vec::new();
        for column in 0..self.columns {
            let rows = self.rows_of(column);
            let stored = match self.is_unit {
                true if self.is_upper() => rows.start..column,
                true => column + 1..rows.end,
                false => rows.clone(),
            };
            let mut values = memory.load(&self.operand(column, stored))?;
            if self.is_unit {
                values.insert(column - rows.start, T::ONE);
            }
            columns.push(Column { rows, values });
        }
        Ok(Columns { band: *self, columns })
    }

    /// Faults now as a store would later, before time is spent on the values.
    pub(crate) fn require(&self, memory: &Memory) -> Result {
        (0..self.columns).try_for_each(|column| memory.require(&self.operand(column, self.rows_of(column))))
    }

    /// Stores the value that `element` gives for each row and column in the band.
    pub(crate) fn store<T: Number>(
        &self,
        memory: &mut Memory,
        element: impl Fn(usize, usize) -> T,
    ) -> Result {
        for column in 0..self.columns {
            let values: Vec<T> = self.rows_of(column).map(|row| element(row, column)).collect();
            memory.store(&self.operand(column, self.rows_of(column)), &values)?;
        }
        Ok(())
    }
}

impl<T: Number> Columns<T> {
    /// The triangle of a square at the top left of `matrix`.
    pub fn of(matrix: &Matrix<T>, band: Band) -> Self {
        let column = |index| {
            let rows = band.rows_of(index);
            let mut values = matrix.column(index)[rows.clone()].to_vec();
            if band.is_unit {
                values[index - rows.start] = T::ONE;
            }
            Column { rows, values }
        };
        Self { band, columns: (0..band.columns).map(column).collect() }
    }

    /// Zero outside the band.
    pub fn at(&self, row: usize, column: usize) -> T {
        let Column { rows, values } = &self.columns[column];
        if rows.contains(&row) { values[row - rows.start] } else { T::ZERO }
    }

    /// The element of the Hermitian matrix that this is half of.
    pub fn hermitian_at(&self, row: usize, column: usize) -> T {
        if row == column {
            return T::from_real(self.at(row, row).real());
        }
        self.at(row, column) + self.at(column, row).conjugate()
    }

    pub fn conjugate(&mut self) {
        for value in self.columns.iter_mut().flat_map(|column| &mut column.values) {
            *value = value.conjugate();
        }
    }

    pub fn multiply(&self, is_transposed: bool, x: &[T]) -> Vec<T> {
        if is_transposed {
            return self.columns.iter().map(|it| dot(&it.values, &x[it.rows.clone()])).collect();
        }
        let mut y = vec![T::ZERO; self.band.rows];
        for (Column { rows, values }, &factor) in self.columns.iter().zip(x) {
            add_multiple(&mut y[rows.clone()], factor, values);
        }
        y
    }

    /// The product with the matrix that this is half of.
    pub fn multiply_mirrored(&self, is_hermitian: bool, x: &[T]) -> Vec<T> {
        let mut y = vec![T::ZERO; x.len()];
        for (column, Column { rows, values }) in self.columns.iter().enumerate() {
            for (row, &value) in rows.clone().zip(values) {
                if row != column {
                    y[row] += value * x[column];
                    y[column] += if is_hermitian { value.conjugate() } else { value } * x[row];
                } else {
                    y[row] += if is_hermitian { T::from_real(value.real()) } else { value } * x[row];
                }
            }
        }
        y
    }

    /// Substitution, for a triangle.
    pub fn solve(&self, is_transposed: bool, x: &mut [T]) {
        let is_upper = self.band.is_upper();
        for step in 0..self.columns.len() {
            let index = if is_upper == is_transposed { step } else { self.columns.len() - 1 - step };
            let Column { rows, values } = &self.columns[index];
            let others = if is_upper { rows.start..index } else { index + 1..rows.end };
            let beside = &values[others.start - rows.start..others.end - rows.start];
            let diagonal = values[index - rows.start];
            if is_transposed {
                x[index] = (x[index] - dot(beside, &x[others])).over(diagonal);
            } else {
                x[index] = x[index].over(diagonal);
                let factor = -x[index];
                add_multiple(&mut x[others], factor, beside);
            }
        }
    }
}

fn dot<T: Number>(x: &[T], y: &[T]) -> T {
    x.iter().zip(y).fold(T::ZERO, |sum, (&x, &y)| sum + x * y)
}
