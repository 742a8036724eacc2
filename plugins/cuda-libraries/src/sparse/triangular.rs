//! Solves with a triangle of a sparse matrix. They need no analysis.

use rewarp_routines::blas::Triangle;
use rewarp_routines::sparse::SparseSolve;
use rewarp_routines::{Element, Operation};

use super::descriptors::{dense, sparse};
use crate::blas::Trans;
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

const FILL_MODE: &str = "fill_mode";
const DIAGONAL: &str = "diag_type";
/// The field for each `cusparseSpMatAttribute_t`.
pub const ATTRIBUTES: [&str; 2] = [FILL_MODE, DIAGONAL];

enumerations! {
    MatrixAttribute: &'static str {
        CUSPARSE_SPMAT_FILL_MODE = 0 => FILL_MODE,
        CUSPARSE_SPMAT_DIAG_TYPE = 1 => DIAGONAL,
    }
    IsUpper: bool {
        CUSPARSE_FILL_MODE_LOWER = 0 => false,
        CUSPARSE_FILL_MODE_UPPER = 1 => true,
    }
    IsUnit: bool {
        CUSPARSE_DIAG_TYPE_NON_UNIT = 0 => false,
        CUSPARSE_DIAG_TYPE_UNIT = 1 => true,
    }
}

calls! { cx;
    "cusparseSetMatFillMode"(matrix: Desc, value: Int32) => cx.set(&matrix, &[(FILL_MODE, value)]);
    "cusparseSetMatDiagType"(matrix: Desc, value: Int32) => cx.set(&matrix, &[(DIAGONAL, value)]);
    "cusparseSpMatSetAttribute"(matrix: Desc, attribute: MatrixAttribute, value: Host, bytes: Long) => {
        let value = cx.ints(value, 1)?[0];
        cx.set(&matrix, &[(attribute, value)])
    };
    "cusparseSpSV_bufferSize"(handle: Handle, op_a: Int32, alpha: Host, a: Desc, x: Desc, y: Desc, compute: Int32, algo: Int32, plan: Desc, out: Host) =>
        cx.put(out, 0_u64);
    "cusparseSpSM_bufferSize"(handle: Handle, op_a: Int32, op_b: Int32, alpha: Host, a: Desc, b: Desc, c: Desc, compute: Int32, algo: Int32,
        plan: Desc, out: Host) => cx.put(out, 0_u64);
    "cusparseSpSV_analysis"(handle: Handle, op_a: Int32, alpha: Host, a: Desc, x: Desc, y: Desc, compute: Int32, algo: Int32, plan: Desc,
        workspace: Device) => ();
    "cusparseSpSM_analysis"(handle: Handle, op_a: Int32, op_b: Int32, alpha: Host, a: Desc, b: Desc, c: Desc, compute: Int32, algo: Int32,
        plan: Desc, workspace: Device) => ();
    "cusparseSpSV_solve"(handle: Handle, op_a: Trans, alpha: Either, a: Desc, x: Desc, y: Desc, compute: DataType, algo: Int32, plan: Desc) =>
        cx.sparse_solve([op_a, Operation::None], alpha, [&a, &x, &y], compute);
    "cusparseSpSM_solve"(handle: Handle, op_a: Trans, op_b: Trans, alpha: Either, a: Desc, b: Desc, c: Desc, compute: DataType, algo: Int32,
        plan: Desc) => cx.sparse_solve([op_a, op_b], alpha, [&a, &b, &c], compute);
}

/// The triangle that counts, once `operation` has been applied to the matrix.
pub(super) fn triangle(matrix: &Object, operation: Operation) -> Result<Triangle> {
    let is_upper = IsUpper::of(matrix.word_or(FILL_MODE, 0))? == (operation == Operation::None);
    Ok(if is_upper { Triangle::Upper } else { Triangle::Lower })
}

pub(super) fn is_unit(matrix: &Object) -> Result<bool> {
    IsUnit::of(matrix.word_or(DIAGONAL, 0))
}

impl Cx<'_> {
    fn sparse_solve(
        &mut self,
        [op_a, op_b]: [Operation; 2],
        alpha: Slot,
        [a, b, x]: [&Descriptor; 3],
        compute: Element,
    ) -> Result<Work> {
        let solve = SparseSolve {
            alpha: self.scalar_of(alpha, compute)?,
            a: sparse(a)?.apply(op_a),
            triangle: triangle(a, op_a)?,
            is_unit: is_unit(a)?,
            b: dense(b, op_b)?.first,
            x: dense(x, Operation::None)?.first,
        };
        ensure(
            [solve.a.rows.len, solve.a.columns.len] == [solve.b.rows(); 2]
                && solve.b.lens() == solve.x.lens(),
        )?;
        Ok(work(move |memory| solve.run(memory)))
    }
}
