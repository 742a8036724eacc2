//! The matrix product, on vector units and all cores.
//!
//! Each element of a result is one chain of fused multiply-adds, from zero and in the order of the inner index. Vectors
//! and threads only work on different elements side by side, so their widths and numbers change no bit.

mod kernels;

use std::ops::Range;

use rayon::prelude::*;

use crate::matrix::{Matrix, View};
use crate::number::Complex;
use kernels::{Kernel, Real};

/// A task computes a square of the result with this side, which every kernel's tile divides.
const BLOCK: usize = 384;
/// So much of the inner index is packed at once.
const DEPTH: usize = 256;

/// Copies part of `view` into panels of `width` rows, each column by column. Missing rows are zeros.
fn pack<T: Real>(
    view: View<'_, T>,
    rows: Range<usize>,
    inner: Range<usize>,
    width: usize,
    into: &mut Vec<T>,
) {
    into.clear();
    into.resize(rows.len().next_multiple_of(width) * inner.len(), T::ZERO);
    for (panel, first) in into.chunks_exact_mut(width * inner.len()).zip(rows.clone().step_by(width)) {
        let height = width.min(rows.end - first);
        let start = first * view.row_stride + inner.start * view.column_stride;
        for (index, column) in panel.chunks_exact_mut(width).enumerate() {
            let source = &view.values[start + index * view.column_stride..];
            if view.row_stride == 1 {
                column[..height].copy_from_slice(&source[..height]);
            } else {
                for (to, from) in column[..height].iter_mut().zip(source.iter().step_by(view.row_stride)) {
                    *to = *from;
                }
            }
        }
    }
}

/// Part of a result, in the kernel's tiles.
struct Block<T> {
    rows: Range<usize>,
    columns: Range<usize>,
    tiles: Vec<T>,
}

impl<T: Real> Block<T> {
    fn compute(&mut self, kernel: &Kernel<T>, a: View<'_, T>, b: View<'_, T>) {
        let count = self.rows.len().div_ceil(kernel.rows) * self.columns.len().div_ceil(kernel.columns);
        self.tiles = vec![T::ZERO; count * kernel.rows * kernel.columns];
        let mut left = Vec::new();
        let mut right = Vec::new();
        for first in (0..a.columns).step_by(DEPTH) {
            let inner = first..a.columns.min(first + DEPTH);
            pack(a, self.rows.clone(), inner.clone(), kernel.rows, &mut left);
            pack(b.transposed(), self.columns.clone(), inner.clone(), kernel.columns, &mut right);
            let mut tiles = self.tiles.chunks_exact_mut(kernel.rows * kernel.columns);
            for right_panel in right.chunks_exact(kernel.columns * inner.len()) {
                for (left_panel, tile) in left.chunks_exact(kernel.rows * inner.len()).zip(&mut tiles) {
                    (kernel.run)(left_panel, right_panel, tile);
                }
            }
        }
    }

    fn copy_into(&self, kernel: &Kernel<T>, result: &mut Matrix<T>) {
        let mut tiles = self.tiles.chunks_exact(kernel.rows * kernel.columns);
        for first_column in self.columns.clone().step_by(kernel.columns) {
            for (first_row, tile) in self.rows.clone().step_by(kernel.rows).zip(&mut tiles) {
                let height = kernel.rows.min(self.rows.end - first_row);
                for (column, values) in (first_column..self.columns.end).zip(tile.chunks_exact(kernel.rows)) {
                    result.column_mut(column)[first_row..][..height].copy_from_slice(&values[..height]);
                }
            }
        }
    }
}

fn multiply<T: Real>(kernel: &Kernel<T>, a: View<'_, T>, b: View<'_, T>) -> Matrix<T> {
    let mut blocks = Vec::new();
    for column in (0..b.columns).step_by(BLOCK) {
        for row in (0..a.rows).step_by(BLOCK) {
            let columns = column..b.columns.min(column + BLOCK);
            blocks.push(Block { rows: row..a.rows.min(row + BLOCK), columns, tiles: Vec::new() });
        }
    }
    blocks.par_iter_mut().for_each(|block| block.compute(kernel, a, b));
    let mut result = Matrix::zeros(a.rows, b.columns);
    for block in blocks {
        block.copy_into(kernel, &mut result);
    }
    result
}

pub fn real<T: Real>(a: View<'_, T>, b: View<'_, T>) -> Matrix<T> {
    multiply(&T::kernels()[0], a, b)
}

/// One real product, in which each element of `a` is a square of two by two, and each of `b` a column of two.
pub fn complex(a: View<'_, Complex>, b: View<'_, Complex>) -> Matrix<Complex> {
    let left = Matrix::from_fn(2 * a.rows, 2 * a.columns, |row, column| {
        let value = a.at(row / 2, column / 2);
        [[value.re, -value.im], [value.im, value.re]][row % 2][column % 2]
    });
    let right = Matrix::from_fn(2 * b.rows, b.columns, |row, column| {
        let value = b.at(row / 2, column);
        [value.re, value.im][row % 2]
    });
    let parts = real(left.view(), right.view()).values;
    let values = parts.as_chunks().0.iter().map(|&[re, im]| Complex::new(re, im)).collect();
    Matrix { rows: a.rows, columns: b.columns, values }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_kernel_gives_the_chain<T: Real + std::fmt::Debug>(fused: fn(T, T, T) -> T) {
        let noise = |row: usize, column: usize| T::from_real(libm::sin((row * 7919 + column * 31) as f64));
        for [rows, inner, columns] in [[1, 1, 1], [33, 300, 13], [400, 5, 390], [3, 0, 2], [0, 2, 2]] {
            let a = Matrix::from_fn(inner, rows, noise);
            let a = a.view().transposed();
            let b = Matrix::from_fn(inner, columns, noise);
            let expected = Matrix::from_fn(rows, columns, |row, column| {
                (0..inner).fold(T::ZERO, |sum, index| fused(a.at(row, index), b[(index, column)], sum))
            });
            for kernel in T::kernels() {
                assert_eq!(multiply(&kernel, a, b.view()), expected);
            }
        }
    }

    #[test]
    fn all_vector_widths_give_the_same_bits() {
        every_kernel_gives_the_chain(libm::fmaf);
        every_kernel_gives_the_chain(libm::fma);
    }
}
