//! Finds, for each element of a product, an input that makes it a NaN or an infinity.
//!
//! `origin` uses the answer to follow such a value through a library's call, which has no instructions to step
//! through. It is worked out only on request.

use super::gemm::Gemm;
use crate::memory::Blame;
use crate::{Buffer, Matrix, Memory, Operand, Result};

/// The most elements that are explained for one call.
const MOST_BLAMES: usize = 1 << 18;

/// A NaN or an infinity in an input.
#[derive(Clone, Copy)]
struct Cause {
    at: Buffer,
    is_nan: bool,
}

struct Input {
    operand: Operand,
    values: Matrix<f64>,
}

fn element(operand: &Operand, row: usize, column: usize) -> Buffer {
    operand
        .axes
        .iter()
        .zip([row, column])
        .fold(operand.buffer, |at, (axis, index)| at.offset(axis.stride * index as i64))
}

/// The first NaN, or else the first infinity.
fn worst(causes: impl Iterator<Item = Option<Cause>>) -> Option<Cause> {
    causes.flatten().min_by_key(|cause| !cause.is_nan)
}

impl Input {
    fn cause(&self, row: usize, column: usize) -> Option<Cause> {
        let value = self.values[(row, column)];
        if value.is_finite() {
            None
        } else {
            Some(Cause { at: element(&self.operand, row, column), is_nan: value.is_nan() })
        }
    }
}

impl Gemm {
    /// Notes the cause of each NaN or infinity in product number `index`, which must be real and not yet stored.
    pub(super) fn blame(&self, memory: &mut Memory, index: usize) -> Result {
        let has_c = memory.scalar::<f64>(self.beta)? != 0.0;
        let d = memory.nth(&self.d, index)?;
        let mut load = |batch| -> Result<Input> {
            let operand = memory.nth(batch, index)?;
            Ok(Input { values: memory.matrix(&operand)?, operand })
        };
        let a = load(&self.a)?;
        let b = load(&self.b)?;
        let c = if has_c { Some(load(&self.c)?) } else { None };
        let bias = self.epilogue.as_ref().and_then(|it| it.bias.as_ref()).map(load).transpose()?;
        let inner = 0..a.values.columns;
        let in_rows: Vec<_> =
            (0..d.rows()).map(|row| worst(inner.clone().map(|it| a.cause(row, it)))).collect();
        let Some(blames) = &mut memory.blames else { return Ok(()) };
        for column in 0..d.columns() {
            let in_column = worst(inner.clone().map(|it| b.cause(it, column)));
            for (row, &in_row) in in_rows.iter().enumerate() {
                let added = [
                    c.as_ref().and_then(|c| c.cause(row, column)),
                    bias.as_ref().and_then(|it| it.cause(row, 0)),
                ];
                if let Some(cause) = worst([in_row, in_column].into_iter().chain(added))
                    && blames.len() < MOST_BLAMES
                {
                    blames.push(Blame { result: element(&d, row, column), cause: cause.at });
                }
            }
        }
        Ok(())
    }
}
