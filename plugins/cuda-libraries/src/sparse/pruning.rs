//! cuSPARSE's functions that count a matrix's elements, and that drop its negligible entries.
//!
//! A complex tolerance counts only by its real part, which is passed just as a real one is.

use rewarp_routines::sparse::Counts;
use rewarp_routines::{Buffer, Format, Operation};

use super::blocks::IsByRows;
use super::construction::by_rows;
use super::conversions::compressed;
use super::descriptors::base;
use crate::blas::matrix;
use crate::context::{Cx, Slot};
use crate::error::Result;
use crate::parameters::*;
use crate::row::{Work, work};

calls! { cx;
    "cusparse{S,D,C,Z}nnz"(handle: Handle, is_by_rows: IsByRows, m: Size, n: Size, a: Desc, values: Device, lda: Size, counts: Device, total: Either) => {
        let lines = matrix(values, m, n, lda)?.apply(if is_by_rows { Operation::Transpose } else { Operation::None });
        let counts = cx.counts(&handle, counts, total)?;
        work(move |memory| counts.of_columns(memory, &lines))
    };
    "cusparse{S,C}nnz_compress"(handle: Handle, m: Size, a: Desc, values: Device, offsets: Device, counts: Device, total: Either, tolerance: Float) =>
        count_kept(&a, m, [offsets, values], cx.counts(&handle, counts, total)?, tolerance);
    "cusparse{D,Z}nnz_compress"(handle: Handle, m: Size, a: Desc, values: Device, offsets: Device, counts: Device, total: Either, tolerance: Double) =>
        count_kept(&a, m, [offsets, values], cx.counts(&handle, counts, total)?, tolerance);
    "cusparse{S,C}csr2csr_compress"(handle: Handle, m: Size, n: Size, a: Desc, values: Device, columns: Device, offsets: Device, nnz: Size,
        counts: Device, new_values: Device, new_columns: Device, new_offsets: Device, tolerance: Float) =>
        prune(&a, [m, n], nnz, [offsets, columns, values], [new_offsets, new_columns, new_values], tolerance);
    "cusparse{D,Z}csr2csr_compress"(handle: Handle, m: Size, n: Size, a: Desc, values: Device, columns: Device, offsets: Device, nnz: Size,
        counts: Device, new_values: Device, new_columns: Device, new_offsets: Device, tolerance: Double) =>
        prune(&a, [m, n], nnz, [offsets, columns, values], [new_offsets, new_columns, new_values], tolerance);
}

fn count_kept(
    properties: &Descriptor,
    rows: usize,
    [offsets, values]: [Buffer; 2],
    counts: Counts,
    tolerance: f64,
) -> Result<Work> {
    let rows = compressed(offsets, rows, base(properties)?);
    Ok(work(move |memory| counts.of_rows(memory, rows, values, tolerance)))
}

fn prune(
    properties: &Descriptor,
    shape: [usize; 2],
    entries: usize,
    from: [Buffer; 3],
    to: [Buffer; 3],
    tolerance: f64,
) -> Result<Work> {
    let from = by_rows(properties, shape, entries, from)?;
    let to = by_rows(properties, shape, 0, to)?;
    Ok(work(move |memory| from.prune_into(memory, &to, tolerance)))
}

impl Cx<'_> {
    fn counts(&mut self, handle: &Descriptor, each: Buffer, total: Slot) -> Result<Counts> {
        let integer = Format::I32.real();
        Ok(Counts { each: each.of(integer), total: self.result(handle, total, integer)? })
    }
}
