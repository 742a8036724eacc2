//! Sums and products of sparse matrices, and sparse forms of dense ones. One call counts the entries, and another stores them.

use rewarp_routines::sparse::{Construction, Sparse};
use rewarp_routines::{Buffer, Element, Format, Operation, Scalar};
use rewarp_schema::HostAddr;

use super::conversions::{compressed, listed, matrix};
use super::descriptors::{ENTRIES, base, dense, sparse};
use crate::blas::Trans;
use crate::context::{Cx, Download, Slot};
use crate::error::{Result, ensure, unsupported};
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

/// A matrix's field for the host address of its number of entries, from when they are counted until the program asks.
const COUNTED_AT: &str = "counted_at";
/// The size of that number, and so of the workspace in which the device counts it.
const COUNT_BYTES: u64 = 8;

calls! { cx;
    "cusparse{S,D,C,Z}csrgeam2_bufferSizeExt"(handle: Handle, m: Size, n: Size, alpha: Host, a: Desc, a_nnz: Size, a_values: Device, a_offsets: Device,
        a_columns: Device, beta: Host, b: Desc, b_nnz: Size, b_values: Device, b_offsets: Device, b_columns: Device, c: Desc, values: Device,
        offsets: Device, columns: Device, out: Host) => cx.put(out, COUNT_BYTES);
    "cusparseXcsrgeam2Nnz"(handle: Handle, m: Size, n: Size, a: Desc, a_nnz: Size, a_offsets: Device, a_columns: Device, b: Desc, b_nnz: Size,
        b_offsets: Device, b_columns: Device, c: Desc, offsets: Device, nnz: Either, workspace: Device) => {
        let a = by_rows(&a, [m, n], a_nnz, [a_offsets, a_columns, workspace])?;
        let b = by_rows(&b, [m, n], b_nnz, [b_offsets, b_columns, workspace])?;
        let to = by_rows(&c, [m, n], 0, [offsets, workspace, workspace])?;
        let sum = Construction::Sum { terms: [(Scalar::ONE, a), (Scalar::ONE, b)] };
        let count = cx.result(&handle, nnz, Format::I32.real())?;
        work(move |memory| sum.count(memory, &to, count))
    };
    "cusparse{S,D,C,Z}csrgeam2"(handle: Handle, m: Size, n: Size, alpha: Either, a: Desc, a_nnz: Size, a_values: Device, a_offsets: Device,
        a_columns: Device, beta: Either, b: Desc, b_nnz: Size, b_values: Device, b_offsets: Device, b_columns: Device, c: Desc, values: Device,
        offsets: Device, columns: Device, workspace: Device) => {
        let a = by_rows(&a, [m, n], a_nnz, [a_offsets, a_columns, a_values])?;
        let b = by_rows(&b, [m, n], b_nnz, [b_offsets, b_columns, b_values])?;
        let to = by_rows(&c, [m, n], 0, [offsets, columns, values])?;
        let sum = Construction::Sum { terms: [(cx.scalar(alpha)?, a), (cx.scalar(beta)?, b)] };
        work(move |memory| sum.store(memory, &to, false))
    };

    "cusparseSpGEMM_workEstimation"(handle: Handle, op_a: Int32, op_b: Int32, alpha: Host, a: Desc, b: Desc, beta: Host, c: Desc, compute: Int32,
        algo: Int32, plan: Desc, bytes: Host, workspace: Device) => cx.put(bytes, COUNT_BYTES);
    "cusparseSpGEMM_compute"(handle: Handle, op_a: Trans, op_b: Trans, alpha: Either, a: Desc, b: Desc, beta: Either, c: Desc, compute: DataType,
        algo: Int32, plan: Desc, bytes: Host, workspace: Device) => {
        let product = cx.product_of_two([op_a, op_b], [alpha, beta], [&a, &b, &c], compute)?;
        cx.put(bytes, COUNT_BYTES)?;
        workspace.optional().map(|workspace| cx.count_entries(product, &c, workspace))
    };
    "cusparseSpGEMM_copy"(handle: Handle, op_a: Trans, op_b: Trans, alpha: Either, a: Desc, b: Desc, beta: Either, c: Desc, compute: DataType,
        algo: Int32, plan: Desc) => store(cx.product_of_two([op_a, op_b], [alpha, beta], [&a, &b, &c], compute)?, &c);

    "cusparseDenseToSparse_bufferSize"(handle: Handle, a: Desc, b: Desc, algo: Int32, out: Host) => cx.put(out, COUNT_BYTES);
    "cusparseDenseToSparse_analysis"(handle: Handle, a: Desc, b: Desc, algo: Int32, workspace: Device) =>
        cx.count_entries(from_dense(&a, &b)?, &b, workspace);
    "cusparseDenseToSparse_convert"(handle: Handle, a: Desc, b: Desc, algo: Int32, workspace: Device) => store(from_dense(&a, &b)?, &b);
}

pub(super) fn by_rows(
    properties: &Object,
    [rows, columns]: [usize; 2],
    entries: usize,
    [offsets, indices, values]: [Buffer; 3],
) -> Result<Sparse> {
    let base = base(properties)?;
    Ok(matrix(compressed(offsets, rows, base), listed(indices, columns, base), entries, values))
}

fn from_dense(from: &Descriptor, to: &Descriptor) -> Result<Construction> {
    let from = dense(from, Operation::None)?.first;
    let to = sparse(to)?;
    ensure(from.lens() == [to.rows.len, to.columns.len])?;
    Ok(Construction::FromDense(from))
}

fn store(construction: Construction, to: &Descriptor) -> Result<Work> {
    let to = sparse(to)?;
    Ok(work(move |memory| construction.store(memory, &to, true)))
}

impl Cx<'_> {
    fn product_of_two(
        &mut self,
        [op_a, op_b]: [Operation; 2],
        [alpha, beta]: [Slot; 2],
        [a, b, c]: [&Descriptor; 3],
        compute: Element,
    ) -> Result<Construction> {
        let a = sparse(a)?.apply(op_a);
        let b = sparse(b)?.apply(op_b);
        let c = sparse(c)?;
        ensure(a.columns.len == b.rows.len && a.rows.len == c.rows.len && b.columns.len == c.columns.len)?;
        if !matches!(self.scalar_of(beta, compute)?, Scalar::Value(beta) if beta == 0.0.into()) {
            return unsupported("with a beta that is not zero, or on the device,");
        }
        Ok(Construction::Product { alpha: self.scalar_of(alpha, compute)?, a, b })
    }

    fn count_entries(
        &mut self,
        construction: Construction,
        to: &Descriptor,
        workspace: Buffer,
    ) -> Result<Work> {
        let count = workspace.of(Format::I64.real());
        ensure(!count.is_null())?;
        if let Some(program) = &mut self.program {
            let word = program.runtime.host().reserve(COUNT_BYTES)?.0;
            self.download = Some(Download { from: count.address.0, to: word, bytes: COUNT_BYTES });
            self.edit(to).set(COUNTED_AT, word);
        }
        let to = sparse(to)?;
        Ok(work(move |memory| construction.count(memory, &to, count)))
    }

    pub(super) fn entries_of(&mut self, matrix: &Descriptor) -> Result<u64> {
        let Ok(word) = matrix.word(COUNTED_AT) else { return matrix.word(ENTRIES) };
        let mut bytes = [0; COUNT_BYTES as usize];
        self.program()?.runtime.host().read(HostAddr(word), &mut bytes)?;
        let count = u64::from_le_bytes(bytes);
        self.edit(matrix).set(ENTRIES, count).0.remove(COUNTED_AT);
        Ok(count)
    }
}
