//! Products and sums of general matrices, singly or in batches.
//!
//! This loads the operands and applies the factors. The multiplication itself is in `product/`.

use rayon::prelude::*;

use super::epilogue::Epilogue;
use super::structured::Side;
use crate::memory::room_for;
use crate::{Batched, Complex, Matrix, Memory, Number, Operand, Result, Scalar, in_field};

/// Small products are loaded together until they have so many elements, to keep all cores busy.
const ELEMENTS_AT_ONCE: usize = 1 << 20;

/// The precision in which real numbers are multiplied and summed. Complex numbers always take doubles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    /// It is exact for sums of products of bytes.
    Double,
}

/// `d = alpha a b + beta c`, for each of `count` sets of matrices whose shapes agree.
#[derive(Clone)]
pub struct Gemm {
    pub precision: Precision,
    pub count: usize,
    pub alpha: Scalar,
    pub a: Batched,
    pub b: Batched,
    pub beta: Scalar,
    pub c: Batched,
    pub d: Batched,
    pub epilogue: Option<Box<Epilogue>>,
}

impl Gemm {
    pub fn run(&self, memory: &mut Memory) -> Result {
        if self.d.first.count() == 0 || self.count == 0 {
            return Ok(());
        }
        memory.nth(&self.d, 0).and_then(|d| memory.require(&d))?;
        room_for(&[self.count])?;
        match self.precision {
            _ if self.d.first.element().is_complex => self.run_in::<Complex>(memory),
            Precision::Single => self.run_in::<f32>(memory),
            Precision::Double => self.run_in::<f64>(memory),
        }
    }

    fn run_in<T: Number>(&self, memory: &mut Memory) -> Result {
        let alpha: T = memory.scalar(self.alpha)?;
        let beta: T = memory.scalar(self.beta)?;
        let largest = [&self.a, &self.b, &self.d].map(|it| it.first.count()).into_iter().fold(1, usize::max);
        let at_once = ELEMENTS_AT_ONCE.div_ceil(largest.max(size_of::<Gemm>()));
        let mut magnitude = 0.0;
        for first in (0..self.count).step_by(at_once) {
            let indices = first..self.count.min(first + at_once);
            let products = if alpha == T::ZERO {
                vec![Matrix::zeros(self.d.first.rows(), self.d.first.columns()); indices.len()]
            } else {
                self.products(memory, indices.clone())?
            };
            for (index, mut product) in indices.zip(products) {
                if memory.blames.is_some() && alpha != T::ZERO && !self.d.first.element().is_complex {
                    self.blame(memory, index)?;
                }
                if let Some(epilogue) = &self.epilogue {
                    epilogue.finish(memory, self, index, &product, &mut magnitude)?;
                    continue;
                }
                let d = memory.nth(&self.d, index)?;
                let c = if beta == T::ZERO { &d } else { &memory.nth(&self.c, index)? };
                memory.blend(&mut product.values, alpha, beta, c)?;
                memory.store(&d, &product.values)?;
            }
        }
        Ok(())
    }

    fn products<T: Number>(
        &self,
        memory: &mut Memory,
        indices: std::ops::Range<usize>,
    ) -> Result<Vec<Matrix<T>>> {
        let mut pairs = Vec::new();
        for index in indices {
            let a = memory.nth(&self.a, index)?;
            let b = memory.nth(&self.b, index)?;
            pairs.push([memory.factor(&a)?, memory.factor(&b)?]);
        }
        Ok(pairs.par_iter().map(|[a, b]| T::product(a.view(), b.view())).collect())
    }
}

/// Each `c` becomes the sum of the terms, which have its shape. A matrix whose factor is zero is not read.
pub fn add(memory: &mut Memory, terms: &[(Scalar, Batched)], c: &Batched, count: usize) -> Result {
    fn run<T: Number>(memory: &mut Memory, terms: &[(Scalar, Batched)], c: &Operand, index: usize) -> Result {
        memory.require(c)?;
        let mut sum = vec![T::ZERO; c.count()];
        for (factor, term) in terms {
            let factor = memory.scalar(*factor)?;
            let term = memory.nth(term, index)?;
            memory.blend(&mut sum, T::ONE, factor, &term)?;
        }
        memory.store(c, &sum)
    }
    for index in 0..room_for(&[count])? {
        let c = memory.nth(c, index)?;
        in_field!(c.element(), run(memory, terms, &c, index))?;
    }
    Ok(())
}

/// `c` becomes `a` times the diagonal matrix of `x`, which stands on `side`.
pub fn scale_by_diagonal(memory: &mut Memory, side: Side, x: &Operand, a: &Operand, c: &Operand) -> Result {
    fn run<T: Number>(memory: &mut Memory, side: Side, x: &Operand, a: &Operand, c: &Operand) -> Result {
        let x: Vec<T> = memory.load(x)?;
        let a: Matrix<T> = memory.matrix(a)?;
        let scaled = Matrix::from_fn(a.rows, a.columns, |row, column| {
            a[(row, column)] * x[if side == Side::Left { row } else { column }]
        });
        memory.store(c, &scaled.values)
    }
    in_field!(c.element(), run(memory, side, x, a, c))
}
