//! cuSPARSE's products with a matrix in the BSR format, whose entries are dense blocks.

use rewarp_routines::sparse::{Blocks, Sparse, SparseProduct};
use rewarp_routines::{Operand, Operation};

use super::conversions::{compressed, listed, matrix};
use super::descriptors::base;
use crate::blas::{self, Trans, operated};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::parameters::*;
use crate::row::{Work, work};

enumerations! {
    IsByRows: bool {
        CUSPARSE_DIRECTION_ROW = 0 => true,
        CUSPARSE_DIRECTION_COLUMN = 1 => false,
    }
}

calls! { cx;
    "cusparse{S,D,C,Z}bsrmv"(handle: Handle, is_by_rows: IsByRows, op: Trans, mb: Size, nb: Size, nnzb: Size, alpha: Either, a: Desc,
        values: Device, offsets: Device, columns: Device, side: Size, vector: Device, beta: Either, result: Device) => {
        let sparse = matrix(compressed(offsets, mb, base(&a)?), listed(columns, nb, base(&a)?), nnzb, values);
        let sparse = Sparse { blocks: Blocks { side, is_by_rows }, ..sparse };
        let dense = [vector.matrix(nb.saturating_mul(side), 1, 0), result.matrix(mb.saturating_mul(side), 1, 0)];
        cx.block_product(op, [alpha, beta], sparse, dense)
    };
    "cusparse{S,D,C,Z}bsrmm"(handle: Handle, is_by_rows: IsByRows, op_a: Trans, op_b: Trans, mb: Size, n: Size, kb: Size, nnzb: Size,
        alpha: Either, a: Desc, values: Device, offsets: Device, columns: Device, side: Size, b: Device, ldb: Size, beta: Either,
        c: Device, ldc: Size) => {
        let sparse = matrix(compressed(offsets, mb, base(&a)?), listed(columns, kb, base(&a)?), nnzb, values);
        let sparse = Sparse { blocks: Blocks { side, is_by_rows }, ..sparse };
        let dense = [operated(b, op_b, [kb.saturating_mul(side), n], ldb)?, blas::matrix(c, mb.saturating_mul(side), n, ldc)?];
        cx.block_product(op_a, [alpha, beta], sparse, dense)
    };
}

impl Cx<'_> {
    fn block_product(
        &mut self,
        op: Operation,
        [alpha, beta]: [Slot; 2],
        sparse: Sparse,
        dense: [Operand; 2],
    ) -> Result<Work> {
        // The real library transposes no such matrix either.
        ensure(op == Operation::None && sparse.blocks.side > 0)?;
        let product = SparseProduct {
            alpha: self.scalar(alpha)?,
            beta: self.scalar(beta)?,
            sparse,
            dense: dense.map(Into::into),
            is_sampled: false,
            count: 1,
        };
        Ok(work(move |memory| product.run(memory)))
    }
}
