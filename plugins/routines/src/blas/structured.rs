//! Levels 2 and 3 for symmetric, Hermitian, triangular and banded matrices. A vector is a matrix of one column.

use rayon::prelude::*;

use super::band::{Band, Columns};
use crate::memory::room_for;
use crate::{Batched, Matrix, Memory, Number, Operand, Operation, Result, Scalar, in_field};

/// On which side of the other factor the structured one stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    /// The band is all of the matrix.
    Band(Operation),
    Symmetric,
    Hermitian,
}

/// Transposes an operand if the structured factor is on the right. Such a product is the transpose of one from the
/// left.
fn from_left(operand: &Operand, side: Side) -> Operand {
    operand.clone().apply(if side == Side::Left { Operation::None } else { Operation::Transpose })
}

/// `c = alpha a b + beta c`, or the same with `b a`.
pub struct StructuredProduct {
    pub structure: Structure,
    pub side: Side,
    pub alpha: Scalar,
    pub a: Band,
    pub b: Operand,
    pub beta: Scalar,
    pub c: Operand,
}

impl StructuredProduct {
    pub fn run(&self, memory: &mut Memory) -> Result {
        in_field!(self.c.element(), multiply(memory, self))
    }
}

fn multiply<T: Number>(memory: &mut Memory, product: &StructuredProduct) -> Result {
    let &StructuredProduct { structure, side, alpha, beta, .. } = product;
    let c = from_left(&product.c, side);
    memory.require(&c)?;
    if c.count() == 0 || product.b.count() == 0 {
        return Ok(());
    }
    if memory.scalar::<T>(alpha)? == T::ZERO {
        return memory.update(&c, vec![T::ZERO; c.count()], alpha, beta);
    }
    let b: Matrix<T> = memory.matrix(&from_left(&product.b, side))?;
    let mut a = product.a.load(memory)?;
    if structure == Structure::Band(Operation::Adjoint)
        || (structure == Structure::Hermitian && side == Side::Right)
    {
        a.conjugate();
    }
    let columns = b.values.par_chunks(b.rows).flat_map_iter(|x| match structure {
        Structure::Band(operation) => a.multiply((operation != Operation::None) != (side == Side::Right), x),
        _ => a.multiply_mirrored(structure == Structure::Hermitian, x),
    });
    memory.update(&c, columns.collect(), alpha, beta)
}

/// Makes each `b` the `x` of `a x = alpha b`, or of `x a = alpha b`.
pub struct Triangular {
    pub side: Side,
    pub operation: Operation,
    pub alpha: Scalar,
    /// The shape and storage of each `a`. Its own address is not used.
    pub shape: Band,
    pub a: Batched,
    pub b: Batched,
    pub count: usize,
}

impl Triangular {
    pub fn solve(&self, memory: &mut Memory) -> Result {
        if self.b.first.count() == 0 {
            return Ok(());
        }
        for index in 0..room_for(&[self.count])? {
            let a = Band { buffer: memory.nth(&self.a, index)?.buffer, ..self.shape };
            let b = from_left(&memory.nth(&self.b, index)?, self.side);
            in_field!(b.element(), solve(memory, self, &a, &b))?;
        }
        Ok(())
    }
}

fn solve<T: Number>(memory: &mut Memory, system: &Triangular, a: &Band, b: &Operand) -> Result {
    memory.require(b)?;
    let alpha: T = memory.scalar(system.alpha)?;
    let mut x = Matrix::zeros(b.rows(), b.columns());
    if alpha != T::ZERO {
        memory.blend(&mut x.values, T::ONE, alpha, b)?;
        a.load(memory)?.solve_all(system.operation, system.side, &mut x);
    }
    memory.store(b, &x.values)
}

impl<T: Number> Columns<T> {
    /// Solves for each column of `x`, in place. For `Side::Right`, `x` must be given transposed.
    pub(crate) fn solve_all(mut self, operation: Operation, side: Side, x: &mut Matrix<T>) {
        if operation == Operation::Adjoint {
            self.conjugate();
        }
        let is_transposed = (operation != Operation::None) != (side == Side::Right);
        x.values.par_chunks_mut(x.rows.max(1)).for_each(|column| self.solve(is_transposed, column));
    }
}

/// `c = alpha a b' + beta c` in one triangle, where `b'` is the transpose, or for a Hermitian `c` the adjoint.
pub struct RankUpdate {
    pub is_hermitian: bool,
    /// The transpose or the adjoint of the product is added too.
    pub is_twofold: bool,
    pub alpha: Scalar,
    pub a: Operand,
    pub b: Operand,
    pub beta: Scalar,
    pub c: Band,
}

impl RankUpdate {
    pub fn run(&self, memory: &mut Memory) -> Result {
        in_field!(self.c.buffer.element, update(memory, self))
    }
}

fn update<T: Number>(memory: &mut Memory, update: &RankUpdate) -> Result {
    let order = update.c.rows;
    room_for(&[order, order])?;
    update.c.require(memory)?;
    let alpha: T = memory.scalar(update.alpha)?;
    let beta: T = memory.scalar(update.beta)?;
    let old = if beta == T::ZERO { None } else { Some(update.c.load::<T>(memory)?) };
    let mut product = Matrix::zeros(order, order);
    if alpha != T::ZERO {
        let mirror = if update.is_hermitian { Operation::Adjoint } else { Operation::Transpose };
        let a = memory.factor(&update.a)?;
        let b = memory.factor(&update.b.clone().apply(mirror))?;
        product = T::product(a.view(), b.view());
    }
    update.c.store(memory, |row, column| {
        let mut value = alpha * product[(row, column)];
        if update.is_twofold {
            let mirrored = alpha * product[(column, row)];
            value += if update.is_hermitian { mirrored.conjugate() } else { mirrored };
        }
        if let Some(old) = &old {
            value += beta * old.at(row, column);
        }
        if update.is_hermitian && row == column { T::from_real(value.real()) } else { value }
    })
}

/// Copies a triangle to another of the same shape, which is stored in another way.
pub fn convert(memory: &mut Memory, from: &Band, to: &Band) -> Result {
    fn run<T: Number>(memory: &mut Memory, from: &Band, to: &Band) -> Result {
        let values = from.load::<T>(memory)?;
        to.store(memory, |row, column| values.at(row, column))
    }
    in_field!(from.buffer.element, run(memory, from, to))
}
