//! cuSPARSE's solvers for tridiagonal and pentadiagonal systems.

use rewarp_routines::sparse::BandedSolve;
use rewarp_routines::{Batched, Buffer};

use crate::blas::matrix;
use crate::error::ensure;
use crate::parameters::*;
use crate::row::{Work, work};

/// The `algo` for Thomas's algorithm, which does not pivot. The others, LU and QR, are both done here with pivoting.
const THOMAS: i64 = 0;

calls! { cx;
    "cusparse{S,D,C,Z}gtsv2_bufferSizeExt" | "cusparse{S,D,C,Z}gtsv2_nopivot_bufferSizeExt"(handle: Handle, m: Size, n: Size,
        dl: Device, d: Device, du: Device, b: Device, ldb: Size, out: Host) => cx.put(out, 0_u64);
    "cusparse{S,D,C,Z}gtsv2" | "cusparse{S,D,C,Z}gtsv2_nopivot"(handle: Handle, m: Size, n: Size, dl: Device, d: Device, du: Device,
        b: Device, ldb: Size, workspace: Device) => {
        let diagonals = [dl, d, du].map(|it| it.array(m).into()).into();
        let system = BandedSolve { diagonals, b: matrix(b, m, n, ldb)?.into(), is_pivoting: !cx.is_named("nopivot"), count: 1 };
        work(move |memory| system.run(memory))
    };
    "cusparse{S,D,C,Z}gtsv2StridedBatch_bufferSizeExt"(handle: Handle, m: Size, dl: Device, d: Device, du: Device, b: Device,
        count: Size, stride: Size, out: Host) => cx.put(out, 0_u64);
    "cusparse{S,D,C,Z}gtsv2StridedBatch"(handle: Handle, m: Size, dl: Device, d: Device, du: Device, b: Device, count: Size, stride: Size,
        workspace: Device) => {
        ensure(stride >= m)?;
        batch(&[dl, d, du], b, count, false, |it| it.array(m).strided(stride as i64))
    };
    "cusparse{S,D,C,Z}gtsvInterleavedBatch_bufferSizeExt"(handle: Handle, algo: Int32, m: Size, dl: Device, d: Device, du: Device,
        b: Device, count: Size, out: Host) => cx.put(out, 0_u64);
    "cusparse{S,D,C,Z}gtsvInterleavedBatch"(handle: Handle, algo: Int32, m: Size, dl: Device, d: Device, du: Device, b: Device,
        count: Size, workspace: Device) => batch(&[dl, d, du], b, count, algo != THOMAS, |it| it.vector(m, count as i64).strided(1));
    "cusparse{S,D,C,Z}gpsvInterleavedBatch_bufferSizeExt"(handle: Handle, algo: Int32, m: Size, ds: Device, dl: Device, d: Device,
        du: Device, dw: Device, b: Device, count: Size, out: Host) => cx.put(out, 0_u64);
    "cusparse{S,D,C,Z}gpsvInterleavedBatch"(handle: Handle, algo: Int32, m: Size, ds: Device, dl: Device, d: Device, du: Device,
        dw: Device, b: Device, count: Size, workspace: Device) => batch(&[ds, dl, d, du, dw], b, count, true, |it| it.vector(m, count as i64).strided(1));
}

/// Solves `count` systems. `layout` says how each diagonal and `b` are spread over their buffers.
fn batch(
    diagonals: &[Buffer],
    b: Buffer,
    count: usize,
    is_pivoting: bool,
    layout: impl Fn(Buffer) -> Batched,
) -> Work {
    let system = BandedSolve {
        diagonals: diagonals.iter().copied().map(&layout).collect(),
        b: layout(b),
        is_pivoting,
        count,
    };
    work(move |memory| system.run(memory))
}
