//! cuSPARSE's functions that convert between formats of sparse matrix, and that sort their entries.

use rewarp_routines::sparse::{Blocks, Indices, Selection, Sparse, count_up};
use rewarp_routines::{Buffer, Format, Operation};
use rewarp_schema::DeviceAddr;

use super::descriptors::{Action, IndexBase, base, dense, sparse};
use crate::blas::Trans;
use crate::error::{Result, ensure};
use crate::parameters::*;
use crate::row::{Work, work};

calls! { cx;
    "cusparseXcoo2csr"(handle: Handle, rows: Device, nnz: Size, m: Size, offsets: Device, base: IndexBase) =>
        convert(listed(rows, m, base), compressed(offsets, m, base), nnz);
    "cusparseXcsr2coo"(handle: Handle, offsets: Device, nnz: Size, m: Size, rows: Device, base: IndexBase) =>
        convert(compressed(offsets, m, base), listed(rows, m, base), nnz);
    "cusparseCreateIdentityPermutation"(handle: Handle, n: Size, p: Device) => work(move |memory| count_up(memory, &integers(p).array(n)));

    "cusparseXcoosort_bufferSizeExt"(handle: Handle, m: Size, n: Size, nnz: Size, rows: Device, columns: Device, out: Host) => cx.put(out, 0_u64);
    "cusparseXcsrsort_bufferSizeExt"(handle: Handle, m: Size, n: Size, nnz: Size, offsets: Device, columns: Device, out: Host) => cx.put(out, 0_u64);
    "cusparseXcscsort_bufferSizeExt"(handle: Handle, m: Size, n: Size, nnz: Size, offsets: Device, rows: Device, out: Host) => cx.put(out, 0_u64);
    "cusparseXcoosortByRow"(handle: Handle, m: Size, n: Size, nnz: Size, rows: Device, columns: Device, p: Device, workspace: Device) =>
        sort(matrix(of_any_base(rows), of_any_base(columns), nnz, integers(p)));
    "cusparseXcoosortByColumn"(handle: Handle, m: Size, n: Size, nnz: Size, rows: Device, columns: Device, p: Device, workspace: Device) =>
        sort(matrix(of_any_base(columns), of_any_base(rows), nnz, integers(p)));
    "cusparseXcsrsort"(handle: Handle, m: Size, n: Size, nnz: Size, a: Desc, offsets: Device, columns: Device, p: Device, workspace: Device) =>
        sort(matrix(compressed(offsets, m, base(&a)?), listed(columns, n, base(&a)?), nnz, integers(p)));
    "cusparseXcscsort"(handle: Handle, m: Size, n: Size, nnz: Size, a: Desc, offsets: Device, rows: Device, p: Device, workspace: Device) =>
        sort(matrix(compressed(offsets, n, base(&a)?), listed(rows, m, base(&a)?), nnz, integers(p)));

    "cusparseCsr2cscEx2_bufferSize"(handle: Handle, m: Size, n: Size, nnz: Size, values: Device, offsets: Device, columns: Device, new_values: Device,
        new_offsets: Device, rows: Device, element: Int32, has_values: Int32, base: Int32, algo: Int32, out: Host) => cx.put(out, 0_u64);
    "cusparseCsr2cscEx2"(handle: Handle, m: Size, n: Size, nnz: Size, values: Device, offsets: Device, columns: Device, new_values: Device,
        new_offsets: Device, rows: Device, element: DataType, has_values: Action, base: IndexBase, algo: Int32, workspace: Device) => {
        let values = if has_values { values } else { Buffer { address: DeviceAddr(0), ..values } };
        let from = matrix(listed(columns, n, base), compressed(offsets, m, base), nnz, values.of(element));
        let to = matrix(compressed(new_offsets, n, base), listed(rows, m, base), nnz, new_values.of(element));
        work(move |memory| from.sort_into(memory, &to))
    };
    "cusparseGather"(handle: Handle, y: Desc, vector: Desc) => {
        let selection = selection(&vector, &y)?;
        work(move |memory| selection.gather(memory))
    };
    "cusparseScatter"(handle: Handle, vector: Desc, y: Desc) => {
        let selection = selection(&vector, &y)?;
        work(move |memory| selection.scatter(memory))
    };
    "cusparseSpVV_bufferSize"(handle: Handle, op: Int32, vector: Desc, y: Desc, result: Host, compute: Int32, out: Host) => cx.put(out, 0_u64);
    "cusparseSpVV"(handle: Handle, op: Trans, vector: Desc, y: Desc, result: Either, compute: DataType, workspace: Device) => {
        let mut selection = selection(&vector, &y)?;
        selection.sparse.is_conjugate = op == Operation::Adjoint;
        let result = cx.result(&handle, result, compute)?;
        work(move |memory| selection.dot(memory, result))
    };
    "cusparseSparseToDense_bufferSize"(handle: Handle, a: Desc, b: Desc, algo: Int32, out: Host) => cx.put(out, 0_u64);
    "cusparseSparseToDense"(handle: Handle, a: Desc, b: Desc, algo: Int32, workspace: Device) => {
        let from = sparse(&a)?;
        let to = dense(&b, Operation::None)?.first;
        ensure(to.lens() == [from.rows.len, from.columns.len])?;
        work(move |memory| from.to_dense(memory, &to))
    };
}

fn integers(buffer: Buffer) -> Buffer {
    buffer.of(Format::I32.real())
}

pub(super) fn listed(buffer: Buffer, len: usize, base: usize) -> Indices {
    Indices { buffer: integers(buffer), len, is_compressed: false, base, stride: 0 }
}

fn of_any_base(buffer: Buffer) -> Indices {
    listed(buffer, i32::MAX as usize, 0)
}

fn selection(vector: &Descriptor, whole: &Descriptor) -> Result<Selection> {
    let selection = Selection { sparse: sparse(vector)?, dense: dense(whole, Operation::None)?.first };
    let Selection { sparse, dense } = &selection;
    ensure(
        sparse.values.element == dense.element() && sparse.rows.len <= dense.rows() && dense.columns() == 1,
    )?;
    Ok(selection)
}

pub(super) fn compressed(buffer: Buffer, len: usize, base: usize) -> Indices {
    Indices { is_compressed: true, ..listed(buffer, len, base) }
}

pub(super) fn matrix(rows: Indices, columns: Indices, entries: usize, values: Buffer) -> Sparse {
    Sparse { rows, columns, entries, values, stride: 0, is_conjugate: false, blocks: Blocks::NUMBERS }
}

fn convert(from: Indices, to: Indices, entries: usize) -> Work {
    work(move |memory| {
        let indices = from.load(memory, entries)?;
        to.store(memory, &indices)
    })
}

fn sort(matrix: Sparse) -> Work {
    work(move |memory| matrix.sort_into(memory, &matrix))
}
