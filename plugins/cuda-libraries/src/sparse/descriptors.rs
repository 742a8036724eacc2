//! Descriptors of sparse and dense matrices. A vector is a matrix of one column.

use rewarp_routines::sparse::{Blocks, Indices, Sparse};
use rewarp_routines::{Batched, Buffer, Element, Format, Operation};

use crate::blas::operated;
use crate::error::{Result, size};
use crate::object::Object;
use crate::parameters::*;

pub const VALUES: &str = "values";
pub const TYPE: &str = "type";
pub const ENTRIES: &str = "nnz";
pub const BASE: &str = "base";
pub const LEADING: &str = "ld";
pub const ORDER: &str = "order";
pub const BATCH: &str = "batch";
pub const STRIDE: &str = "stride";
pub const OFFSET_STRIDE: &str = "offset_stride";
/// Which of the two axes has offsets in place of indices, if either has.
pub const COMPRESSED: &str = "compressed";
const COLUMN_ORDER: i64 = 1;

/// The fields for the rows, or for the columns.
#[derive(Clone, Copy)]
pub struct Keys {
    pub len: &'static str,
    pub pointer: &'static str,
    pub element: &'static str,
}

pub const AXES: [Keys; 2] = [
    Keys { len: "rows", pointer: "row_indices", element: "row_type" },
    Keys { len: "columns", pointer: "column_indices", element: "column_type" },
];

enumerations! {
    IndexType: Element {
        CUSPARSE_INDEX_32I = 2 => Format::I32.real(),
        CUSPARSE_INDEX_64I = 3 => Format::I64.real(),
    }
    IndexBase: usize {
        CUSPARSE_INDEX_BASE_ZERO = 0 => 0,
        CUSPARSE_INDEX_BASE_ONE = 1 => 1,
    }
    DenseOrder: Operation {
        CUSPARSE_ORDER_COL = 1 => Operation::None,
        CUSPARSE_ORDER_ROW = 2 => Operation::Transpose,
    }
    Action: bool {
        CUSPARSE_ACTION_SYMBOLIC = 0 => false,
        CUSPARSE_ACTION_NUMERIC = 1 => true,
    }
}

/// `CUSPARSE_MATRIX_TYPE_GENERAL`
const GENERAL: i64 = 0;

calls! { cx;
    "cusparseDestroy" | "cusparseDestroy{SpMat,SpVec,DnMat,DnVec,MatDescr}" | "cusparseSp{GEMM,SV,SM}_destroyDescr"(handle: Host) => cx.destroy(handle);
    "cusparseCreateMatDescr" | "cusparseSp{GEMM,SV,SM}_createDescr"(out: Host) => cx.create(out, Object::default());
    "cusparseSetMatIndexBase"(matrix: Desc, base: IndexBase) => cx.set(&matrix, &[(BASE, base as i64)]);
    "cusparseSetMatType"(matrix: Desc, value: Int32) =>
        if value == GENERAL { Ok(()) } else { crate::error::unsupported("for a matrix that is not general") };

    "cusparseCreate{Csr,ConstCsr}"(out: Host, rows: Long, columns: Long, nnz: Long, offsets: Device, indices: Device, values: Device,
        offset_type: Int32, index_type: Int32, base: Int32, element: Int32) =>
        cx.create(out, new_sparse([(rows, offsets, offset_type), (columns, indices, index_type)], Some(0), nnz, values, base, element)?);
    "cusparseCreate{Csc,ConstCsc}"(out: Host, rows: Long, columns: Long, nnz: Long, offsets: Device, indices: Device, values: Device,
        offset_type: Int32, index_type: Int32, base: Int32, element: Int32) =>
        cx.create(out, new_sparse([(rows, indices, index_type), (columns, offsets, offset_type)], Some(1), nnz, values, base, element)?);
    "cusparseCreate{Coo,ConstCoo}"(out: Host, rows: Long, columns: Long, nnz: Long, row_indices: Device, column_indices: Device, values: Device,
        index_type: Int32, base: Int32, element: Int32) =>
        cx.create(out, new_sparse([(rows, row_indices, index_type), (columns, column_indices, index_type)], None, nnz, values, base, element)?);
    "cusparseCreate{SpVec,ConstSpVec}"(out: Host, len: Long, nnz: Long, indices: Device, values: Device, index_type: Int32, base: Int32, element: Int32) =>
        cx.create(out, new_sparse([(len, indices, index_type), (1, indices, index_type)], None, nnz, values, base, element)?);
    "cusparseCreate{DnVec,ConstDnVec}"(out: Host, len: Long, values: Device, element: Int32) =>
        cx.create(out, new_dense([len, 1], len.max(1), values, element, COLUMN_ORDER));
    "cusparseCreate{DnMat,ConstDnMat}"(out: Host, rows: Long, columns: Long, ld: Long, values: Device, element: Int32, order: Int32) =>
        cx.create(out, new_dense([rows, columns], ld, values, element, order));

    "cusparse{SpMat,SpVec,DnMat,DnVec}SetValues"(matrix: Desc, values: Device) => _ = cx.edit(&matrix).set(VALUES, values.address.0);
    "cusparse{Csr,Coo}SetPointers"(matrix: Desc, rows: Device, columns: Device, values: Device) => set_pointers(cx.edit(&matrix), [rows, columns], values);
    "cusparseCscSetPointers"(matrix: Desc, columns: Device, rows: Device, values: Device) => set_pointers(cx.edit(&matrix), [rows, columns], values);
    "cusparse{DnMat,Coo}SetStridedBatch"(matrix: Desc, count: Int32, stride: Long) => cx.set(&matrix, &[(BATCH, count), (STRIDE, stride)]);
    "cusparseCsrSetStridedBatch"(matrix: Desc, count: Int32, offset_stride: Long, stride: Long) =>
        cx.set(&matrix, &[(BATCH, count), (OFFSET_STRIDE, offset_stride), (STRIDE, stride)]);
    "cusparseSpMatGetSize"(matrix: Desc, rows: Host, columns: Host, nnz: Host) => {
        cx.put(rows, matrix.word(AXES[0].len)?)?;
        cx.put(columns, matrix.word(AXES[1].len)?)?;
        let entries = cx.entries_of(&matrix)?;
        cx.put(nnz, entries)
    };
}

fn set_pointers(matrix: &mut Object, indices: [Buffer; 2], values: Buffer) {
    matrix
        .set(AXES[0].pointer, indices[0].address.0)
        .set(AXES[1].pointer, indices[1].address.0)
        .set(VALUES, values.address.0);
}

/// A sparse matrix's descriptor. Each of `axes` is a length, a pointer to indices or offsets, and their type.
fn new_sparse(
    axes: [(i64, Buffer, i64); 2],
    compressed: Option<u64>,
    entries: i64,
    values: Buffer,
    base: i64,
    element: i64,
) -> Result<Object> {
    let mut matrix = Object::of(&[(ENTRIES, entries), (BASE, base), (TYPE, element)]);
    set_pointers(&mut matrix, axes.map(|(_, pointer, _)| pointer), values);
    for (keys, (len, _, element)) in AXES.iter().zip(axes) {
        matrix.set(keys.len, size(len)? as u64).set_int(keys.element, element);
    }
    matrix.set_words(COMPRESSED, compressed);
    Ok(matrix)
}

fn new_dense([rows, columns]: [i64; 2], leading: i64, values: Buffer, element: i64, order: i64) -> Object {
    let address = values.address.0 as i64;
    Object::of(&[
        (AXES[0].len, rows),
        (AXES[1].len, columns),
        (LEADING, leading),
        (VALUES, address),
        (TYPE, element),
        (ORDER, order),
    ])
}

pub fn batch_count(matrix: &Object) -> Result<usize> {
    size(matrix.word_or(BATCH, 1) as i64)
}

pub fn base(matrix: &Object) -> Result<usize> {
    IndexBase::of(matrix.word_or(BASE, 0))
}

/// The stride within a batch. It is 0 for a single matrix, which then serves every product.
fn stride(matrix: &Object, key: &str) -> Result<i64> {
    Ok(if batch_count(matrix)? > 1 { matrix.word_or(key, 0) as i64 } else { 0 })
}

fn values(matrix: &Descriptor) -> Result<Buffer> {
    Ok(Buffer::new(matrix.slot.name, matrix.word(VALUES)?, DataType::of(matrix.word(TYPE)?)?))
}

pub fn dense(matrix: &Descriptor, operation: Operation) -> Result<Batched> {
    let shape = [matrix.size(AXES[0].len)?, matrix.size(AXES[1].len)?];
    let stored =
        operated(values(matrix)?, DenseOrder::of(matrix.word(ORDER)?)?, shape, matrix.size(LEADING)?)?;
    Ok(stored.apply(operation).strided(stride(matrix, STRIDE)?))
}

pub fn sparse(matrix: &Descriptor) -> Result<Sparse> {
    let indices = |axis: usize| -> Result<Indices> {
        let keys = &AXES[axis];
        let is_compressed = matrix.words(COMPRESSED)? == [axis as u64];
        let element = IndexType::of(matrix.word(keys.element)?)?;
        Ok(Indices {
            buffer: Buffer::new(keys.pointer, matrix.word(keys.pointer)?, element),
            len: matrix.size(keys.len)?,
            is_compressed,
            base: base(matrix)?,
            stride: stride(matrix, if is_compressed { OFFSET_STRIDE } else { STRIDE })?,
        })
    };
    let entries = matrix.size(ENTRIES)?;
    Ok(Sparse {
        rows: indices(0)?,
        columns: indices(1)?,
        entries,
        values: values(matrix)?,
        stride: stride(matrix, STRIDE)?,
        is_conjugate: false,
        blocks: Blocks::NUMBERS,
    })
}
