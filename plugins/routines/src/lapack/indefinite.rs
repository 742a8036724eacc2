//! Symmetric matrices as `l d l'`, with Bunch and Kaufman's pivots. `d` has blocks of one or two rows.
//!
//! The upper form is the lower one with rows and columns counted from the end.

use super::batch;
use crate::blas::Band;
use crate::memory::room_for;
use crate::{Buffer, Error, Matrix, Memory, Number, Operand, Result, in_field};

/// (1 + sqrt(17)) / 8, which bounds the growth of the elements best.
const THRESHOLD: f64 = 0.640_388_203_202_207_6;

/// A symmetric matrix, even if it is complex, or its factors.
pub struct Indefinite {
    pub a: Band,
    /// For each row, the row that it was swapped with, counted from 1. Both entries of a block of two are negative.
    pub pivots: Buffer,
    /// The first row whose pivot is zero.
    pub status: Buffer,
}

/// One block of `d`.
struct Block {
    first: usize,
    last: usize,
    /// The row that `last` was swapped with.
    partner: usize,
}

impl Block {
    fn choose<T: Number>(a: &Matrix<T>, first: usize) -> Self {
        let size = |row: usize, column: usize| a[(row, column)].manhattan();
        let single = |partner| Self { first, last: first, partner };
        let best = (first + 1..a.rows).rev().max_by(|&x, &y| size(x, first).total_cmp(&size(y, first)));
        let Some(best) = best.filter(|&best| size(first, first) < THRESHOLD * size(best, first)) else {
            return single(first);
        };
        let others = (first..a.rows).filter(|&column| column != best);
        let most_beside = others.map(|column| size(best, column)).fold(0.0, f64::max);
        if size(first, first) >= THRESHOLD * size(best, first) * (size(best, first) / most_beside) {
            single(first)
        } else if size(best, best) >= THRESHOLD * most_beside {
            single(best)
        } else {
            Self { first, last: first + 1, partner: best }
        }
    }

    /// Multiplies the elements of `x` in this block's rows by the block's inverse.
    fn divide<T: Number>(&self, a: &Matrix<T>, x: &mut [T]) {
        let Self { first, last, .. } = *self;
        if first == last {
            x[first] = x[first].over(a[(first, first)]);
            return;
        }
        let [upper, lower, x_upper, x_lower] =
            [a[(first, first)], a[(last, last)], x[first], x[last]].map(|it| it.over(a[(last, first)]));
        let determinant = upper * lower - T::ONE;
        x[first] = (lower * x_upper - x_lower).over(determinant);
        x[last] = (upper * x_lower - x_upper).over(determinant);
    }

    /// Eliminates the block's columns, and leaves the multipliers below it. The rest of the matrix stays symmetric,
    /// with both triangles stored.
    fn eliminate<T: Number>(&self, a: &mut Matrix<T>) {
        let order = a.rows;
        let mut multipliers = vec![T::ZERO; order];
        for column in self.last + 1..order {
            multipliers[self.first..=self.last].copy_from_slice(&a.column(column)[self.first..=self.last]);
            self.divide(a, &mut multipliers);
            for inner in self.first..=self.last {
                for row in self.last + 1..order {
                    let product = a[(inner, row)] * multipliers[inner];
                    a[(row, column)] -= product;
                }
                a[(column, inner)] = multipliers[inner];
            }
        }
    }
}

impl Indefinite {
    /// Maps a row's index in memory to its index in the lower form, or back.
    fn turn(&self, index: usize) -> usize {
        if self.a.is_upper() { self.a.rows - 1 - index } else { index }
    }

    fn load<T: Number>(&self, memory: &mut Memory) -> Result<Matrix<T>> {
        room_for(&[self.a.rows, self.a.rows])?;
        let stored = self.a.load::<T>(memory)?;
        Ok(Matrix::from_fn(self.a.rows, self.a.rows, |row, column| {
            let column_stored = &stored.columns[self.turn(row.min(column))];
            column_stored.values[self.turn(row.max(column)) - column_stored.rows.start]
        }))
    }

    fn blocks(&self, memory: &mut Memory) -> Result<Vec<Block>> {
        let order = self.a.rows;
        let pivots: Vec<f64> = memory.load(&self.pivots.array(order))?;
        let mut blocks = Vec::new();
        let mut first = 0;
        while first < order {
            let index = pivots[self.turn(first)];
            let last = first + usize::from(index < 0.0);
            if last >= order || !(1.0..=order as f64).contains(&index.abs()) {
                return Err(Error::BadIndex { buffer: self.pivots, index });
            }
            blocks.push(Block { first, last, partner: self.turn(index.abs() as usize - 1) });
            first = last + 1;
        }
        Ok(blocks)
    }

    pub fn factorize(&self, memory: &mut Memory) -> Result {
        batch(memory, 1, Some(self.status), |memory, _| {
            in_field!(self.a.buffer.element, factorize(memory, self))
        })
    }

    /// With the factors, makes `b` the `x` of `a x = b`.
    pub fn solve(&self, memory: &mut Memory, b: &Operand) -> Result {
        batch(memory, 1, Some(self.status), |memory, _| in_field!(b.element(), solve(memory, self, b)))
    }
}

fn factorize<T: Number>(memory: &mut Memory, job: &Indefinite) -> Result<usize> {
    let mut a: Matrix<T> = job.load(memory)?;
    let order = a.rows;
    let mut pivots = vec![0.0; order];
    let mut status = 0;
    let mut first = 0;
    while first < order {
        let block = Block::choose(&a, first);
        for column in first..order {
            a.column_mut(column).swap(block.last, block.partner);
        }
        for row in first..order {
            a.values.swap(block.last * order + row, block.partner * order + row);
        }
        if block.last > first || a[(first, first)] != T::ZERO {
            block.eliminate(&mut a);
        } else if status == 0 {
            status = job.turn(first) + 1;
        }
        let number = (job.turn(block.partner) + 1) as f64;
        for row in first..=block.last {
            pivots[job.turn(row)] = if block.last > first { -number } else { number };
        }
        first = block.last + 1;
    }
    job.a.store(memory, |row, column| a[(job.turn(row), job.turn(column))])?;
    memory.store(&job.pivots.array(order), &pivots)?;
    Ok(status)
}

fn solve<T: Number>(memory: &mut Memory, job: &Indefinite, b: &Operand) -> Result<usize> {
    let a: Matrix<T> = job.load(memory)?;
    let blocks = job.blocks(memory)?;
    let mut solutions: Matrix<T> = memory.matrix(b)?;
    for x in solutions.columns_mut() {
        if job.a.is_upper() {
            x.reverse();
        }
        for block in &blocks {
            x.swap(block.last, block.partner);
            for inner in block.first..=block.last {
                for row in block.last + 1..a.rows {
                    x[row] -= a[(row, inner)] * x[inner];
                }
            }
            block.divide(&a, x);
        }
        for block in blocks.iter().rev() {
            for inner in block.first..=block.last {
                x[inner] -= (block.last + 1..a.rows).map(|row| a[(row, inner)] * x[row]).sum();
            }
            x.swap(block.last, block.partner);
        }
        if job.a.is_upper() {
            x.reverse();
        }
    }
    memory.store(b, &solutions.values)?;
    Ok(0)
}
