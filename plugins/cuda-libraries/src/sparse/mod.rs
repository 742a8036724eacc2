//! cuSPARSE: products, sums, triangular solves, incomplete factorisations, and conversions between formats.

mod banded;
pub mod blocks;
mod construction;
mod conversions;
pub mod descriptors;
pub mod pivots;
mod pruning;
pub mod queries;
pub mod triangular;

use descriptors::{batch_count, dense, sparse};
use rewarp_routines::sparse::SparseProduct;
use rewarp_routines::{Element, Operation};

use crate::blas::Trans;
use crate::context::{Cx, Slot};
use crate::error::{Result, Status, ensure};
use crate::library::Library;
use crate::parameters::*;
use crate::row::{Work, work};

pub static LIBRARY: Library = Library {
    sonames: &["libcusparse.so.12"],
    markers: &["cusparseCreate"],
    names: include_str!("../names/cusparse.txt"),
    rows: &[
        ROWS,
        descriptors::ROWS,
        conversions::ROWS,
        construction::ROWS,
        triangular::ROWS,
        blocks::ROWS,
        banded::ROWS,
        pivots::ROWS,
        pruning::ROWS,
        queries::ROWS,
    ],
    statuses: &[
        (Status::Success, 0, "CUSPARSE_STATUS_SUCCESS"),
        (Status::NotInitialized, 1, "CUSPARSE_STATUS_NOT_INITIALIZED"),
        (Status::AllocationFailed, 2, "CUSPARSE_STATUS_ALLOC_FAILED"),
        (Status::InvalidValue, 3, "CUSPARSE_STATUS_INVALID_VALUE"),
        (Status::ExecutionFailed, 6, "CUSPARSE_STATUS_EXECUTION_FAILED"),
        (Status::ZeroPivot, 9, "CUSPARSE_STATUS_ZERO_PIVOT"),
        (Status::NotSupported, 10, "CUSPARSE_STATUS_NOT_SUPPORTED"),
    ],
    versions: [[12, 5, 10], [12, 6, 3]],
};

const MAJOR_WEIGHT: u32 = 1000;

calls! { cx;
    "cusparseCreate"(out: Host) => cx.create_handle(out);
    #[Query] "cusparseGetVersion"(handle: Host, out: Host) => cx.version_number(MAJOR_WEIGHT).and_then(|it| cx.put(out, it));
    #[Query] "cusparseGetProperty"(property: Property, out: Host) => cx.put_property(property, out);
    "cusparseGetErrorName" | "cusparseGetErrorString"(status: Int32) => cx.status_name(status);
    "cusparseSetStream"(handle: Handle, stream: Stream) => cx.set(&handle, &[(STREAM, stream as i64)]);
    "cusparseGetStream"(handle: Handle, out: Host) => cx.put(out, cx.stream);
    "cusparseSetPointerMode"(handle: Handle, mode: Int32) => cx.set_pointer_mode(&handle, mode);
    "cusparseGetPointerMode"(handle: Handle, out: Host) => cx.put_setting(&handle, POINTER_MODE, out);

    "cusparseSpMV_bufferSize"(handle: Handle, op: Int32, alpha: Host, a: Desc, x: Desc, beta: Host, y: Desc, compute: Int32, algo: Int32, out: Host) =>
        cx.put(out, 0_u64);
    "cusparseSpMV_preprocess"(handle: Handle, op: Int32, alpha: Host, a: Desc, x: Desc, beta: Host, y: Desc, compute: Int32, algo: Int32, workspace: Device) => ();
    "cusparseSpMM_bufferSize" | "cusparseSDDMM_bufferSize"(handle: Handle, op_a: Int32, op_b: Int32, alpha: Host, a: Desc, b: Desc, beta: Host,
        c: Desc, compute: Int32, algo: Int32, out: Host) => cx.put(out, 0_u64);
    "cusparseSpMM_preprocess" | "cusparseSDDMM_preprocess"(handle: Handle, op_a: Int32, op_b: Int32, alpha: Host, a: Desc, b: Desc, beta: Host,
        c: Desc, compute: Int32, algo: Int32, workspace: Device) => ();
    "cusparseSpMV"(handle: Handle, op: Trans, alpha: Either, a: Desc, x: Desc, beta: Either, y: Desc, compute: DataType, algo: Int32, workspace: Device) =>
        cx.sparse_product([op, Operation::None], [alpha, beta], [&a, &x, &y], compute);
    "cusparseSpMM" | "cusparseSDDMM"(handle: Handle, op_a: Trans, op_b: Trans, alpha: Either, a: Desc, b: Desc, beta: Either, c: Desc,
        compute: DataType, algo: Int32, workspace: Device) => cx.sparse_product([op_a, op_b], [alpha, beta], [&a, &b, &c], compute);
}

impl Cx<'_> {
    fn sparse_product(
        &mut self,
        [op_a, op_b]: [Operation; 2],
        [alpha, beta]: [Slot; 2],
        [a, b, c]: [&Descriptor; 3],
        compute: Element,
    ) -> Result<Work> {
        let is_sampled = self.is_named("SDDMM");
        let b_matrices = dense(b, op_b)?;
        let inner = b_matrices.first.rows();
        let columns = b_matrices.first.columns();
        let (sparse, dense) = if is_sampled {
            (sparse(c)?, [dense(a, op_a)?, b_matrices])
        } else {
            (sparse(a)?.apply(op_a), [b_matrices, dense(c, Operation::None)?])
        };
        let other = &dense[usize::from(!is_sampled)].first;
        let expected = if is_sampled { [inner, columns] } else { [columns, inner] };
        ensure(other.rows() == sparse.rows.len && [other.columns(), sparse.columns.len] == expected)?;
        let alpha = self.scalar_of(alpha, compute)?;
        let beta = self.scalar_of(beta, compute)?;
        let product = SparseProduct { alpha, beta, sparse, dense, is_sampled, count: batch_count(c)? };
        Ok(work(move |memory| product.run(memory)))
    }
}
