//! cuSPARSE's functions that read a descriptor back.

use super::descriptors::*;
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::parameters::*;

constants! {
    CUSPARSE_FORMAT_CSR = 1,
    CUSPARSE_FORMAT_CSC = 2,
    CUSPARSE_FORMAT_COO = 3,
}

const ROW: Keys = AXES[0];
const COLUMN: Keys = AXES[1];

calls! { cx;
    "cusparse{Csr,ConstCsr}Get"(a: Desc, rows: Host, columns: Host, nnz: Host, offsets: Host, indices: Host, values: Host,
        offset_type: Host, index_type: Host, base: Host, element: Host) => {
        ensure(format(&a)? == CUSPARSE_FORMAT_CSR)?;
        cx.put_fields(&a, &[(rows, ROW.len), (columns, COLUMN.len), (offsets, ROW.pointer), (indices, COLUMN.pointer), (values, VALUES)])?;
        cx.put_enumerations(&a, &[(offset_type, ROW.element), (index_type, COLUMN.element), (base, BASE), (element, TYPE)])?;
        cx.entries_of(&a).and_then(|entries| cx.put(nnz, entries))
    };
    "cusparse{Coo,ConstCoo}Get"(a: Desc, rows: Host, columns: Host, nnz: Host, row_indices: Host, column_indices: Host, values: Host,
        index_type: Host, base: Host, element: Host) => {
        ensure(format(&a)? == CUSPARSE_FORMAT_COO)?;
        cx.put_fields(&a, &[(rows, ROW.len), (columns, COLUMN.len), (row_indices, ROW.pointer), (column_indices, COLUMN.pointer), (values, VALUES)])?;
        cx.put_enumerations(&a, &[(index_type, ROW.element), (base, BASE), (element, TYPE)])?;
        cx.entries_of(&a).and_then(|entries| cx.put(nnz, entries))
    };
    "cusparse{SpVec,ConstSpVec}Get"(vector: Desc, len: Host, nnz: Host, indices: Host, values: Host, index_type: Host, base: Host, element: Host) => {
        cx.put_fields(&vector, &[(len, ROW.len), (nnz, ENTRIES), (indices, ROW.pointer), (values, VALUES)])?;
        cx.put_enumerations(&vector, &[(index_type, ROW.element), (base, BASE), (element, TYPE)])
    };
    "cusparse{DnMat,ConstDnMat}Get"(a: Desc, rows: Host, columns: Host, ld: Host, values: Host, element: Host, order: Host) => {
        cx.put_fields(&a, &[(rows, ROW.len), (columns, COLUMN.len), (ld, LEADING), (values, VALUES)])?;
        cx.put_enumerations(&a, &[(element, TYPE), (order, ORDER)])
    };
    "cusparse{DnVec,ConstDnVec}Get"(vector: Desc, len: Host, values: Host, element: Host) => {
        cx.put_fields(&vector, &[(len, ROW.len), (values, VALUES)])?;
        cx.put_enumerations(&vector, &[(element, TYPE)])
    };
    "cusparse{SpMat,SpVec,DnMat,DnVec,ConstSpMat,ConstSpVec,ConstDnMat,ConstDnVec}GetValues"(a: Desc, out: Host) => cx.put_fields(&a, &[(out, VALUES)]);
    "cusparse{SpMat,SpVec}GetIndexBase"(a: Desc, out: Host) => cx.put_enumerations(&a, &[(out, BASE)]);
    "cusparseSpMatGetFormat"(a: Desc, out: Host) => cx.put(out, format(&a)? as u32);
    "cusparseSpMatGetStridedBatch"(a: Desc, count: Host) => cx.put(count, batch_count(&a)? as u32);
    "cusparseDnMatGetStridedBatch"(a: Desc, count: Host, stride: Host) => {
        cx.put(count, batch_count(&a)? as u32)?;
        cx.put(stride, a.word_or(STRIDE, 0))
    };
}

fn format(matrix: &Descriptor) -> Result<u64> {
    Ok(match matrix.words(COMPRESSED)? {
        [] => CUSPARSE_FORMAT_COO,
        [0] => CUSPARSE_FORMAT_CSR,
        _ => CUSPARSE_FORMAT_CSC,
    })
}

impl Cx<'_> {
    /// Gives the program fields of 64 bits, each through its pointer.
    fn put_fields(&mut self, descriptor: &Descriptor, fields: &[(Slot, &str)]) -> Result {
        fields.iter().try_for_each(|&(out, key)| self.put(out, descriptor.word(key)?))
    }

    /// Gives the program fields of 32 bits, each through its pointer.
    fn put_enumerations(&mut self, descriptor: &Descriptor, fields: &[(Slot, &str)]) -> Result {
        fields.iter().try_for_each(|&(out, key)| self.put(out, descriptor.word(key)? as u32))
    }
}
