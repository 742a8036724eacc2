//! cuSOLVER's functions for eigenvalues and singular values, and the reductions that lead to them.

use rewarp_routines::blas::Triangle;
use rewarp_routines::lapack::{Eigen, GeneralEigen, Reduction, Singular};
use rewarp_routines::{Batched, Buffer, Format, Operand, Operation};

use super::integers;
use crate::blas::{Fill, matrix, triangle};
use crate::error::{INVALID, Result, Status, ensure, unsupported};
use crate::parameters::*;
use crate::row::{Work, work};

enumerations! {
    Job: bool {
        CUSOLVER_EIG_MODE_NOVECTOR = 0 => false,
        CUSOLVER_EIG_MODE_VECTOR = 1 => true,
    }
}

calls! { cx;
    "cusolverDn{S,D}syevd_bufferSize" | "cusolverDn{C,Z}heevd_bufferSize"
        (handle: Handle, job: Job, uplo: Fill, n: Size, a: Device, lda: Size, w: Device, out: Host) => cx.put_elements(out);
    "cusolverDn{S,D}syevj_bufferSize" | "cusolverDn{C,Z}heevj_bufferSize"
        (handle: Handle, job: Job, uplo: Fill, n: Size, a: Device, lda: Size, w: Device, out: Host, settings: Host) => cx.put_elements(out);
    "cusolverDn{S,D}syevjBatched_bufferSize" | "cusolverDn{C,Z}heevjBatched_bufferSize"
        (handle: Handle, job: Job, uplo: Fill, n: Size, a: Device, lda: Size, w: Device, out: Host, settings: Host, count: Size) => cx.put_elements(out);
    "cusolverDnXsyevd_bufferSize"(handle: Handle, settings: Host, job: Job, uplo: Fill, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        wtype: DataType, w: Device, compute: DataType, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);
    "cusolverDnXsyevBatched_bufferSize"(handle: Handle, settings: Host, job: Job, uplo: Fill, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        wtype: DataType, w: Device, compute: DataType, on_device: Host, on_host: Host, count: LongSize) => cx.put_bytes(on_device, on_host);
    "cusolverDn{S,D,C,Z}gesvd_bufferSize"(handle: Handle, m: Size, n: Size, out: Host) => cx.put_elements(out);
    "cusolverDn{S,D,C,Z}gesvdj_bufferSize"(handle: Handle, job: Job, is_economical: Int32, m: Size, n: Size, a: Device, lda: Size, s: Device,
        u: Device, ldu: Size, v: Device, ldv: Size, out: Host, settings: Host) => cx.put_elements(out);
    "cusolverDn{S,D,C,Z}gesvdjBatched_bufferSize"(handle: Handle, job: Job, m: Size, n: Size, a: Device, lda: Size, s: Device,
        u: Device, ldu: Size, v: Device, ldv: Size, out: Host, settings: Host, count: Size) => cx.put_elements(out);
    "cusolverDnXgesvd_bufferSize"(handle: Handle, settings: Host, jobu: Char, jobvt: Char, m: LongSize, n: LongSize, atype: DataType, a: Device,
        lda: LongSize, stype: DataType, s: Device, utype: DataType, u: Device, ldu: LongSize, vtype: DataType, vt: Device, ldvt: LongSize,
        compute: DataType, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);

    "cusolverDn{S,D}syevd" | "cusolverDn{C,Z}heevd"(handle: Handle, job: Job, uplo: Fill, n: Size, a: Device, lda: Size, w: Device,
        workspace: Device, elements: Int32, info: Device) => eigen(job, uplo, matrix(a, n, n, lda)?, w, info, 1);
    "cusolverDn{S,D}syevj" | "cusolverDn{C,Z}heevj"(handle: Handle, job: Job, uplo: Fill, n: Size, a: Device, lda: Size, w: Device,
        workspace: Device, elements: Int32, info: Device, settings: MaybeDesc) => eigen(job, uplo, matrix(a, n, n, lda)?, w, info, 1);
    "cusolverDn{S,D}syevjBatched" | "cusolverDn{C,Z}heevjBatched"(handle: Handle, job: Job, uplo: Fill, n: Size, a: Device, lda: Size, w: Device,
        workspace: Device, elements: Int32, info: Device, settings: MaybeDesc, count: Size) => eigen(job, uplo, matrix(a, n, n, lda)?, w, info, count);
    "cusolverDnXsyevd"(handle: Handle, settings: Host, job: Job, uplo: Fill, n: LongSize, atype: DataType, a: Device, lda: LongSize, wtype: DataType,
        w: Device, compute: DataType, workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) =>
        eigen(job, uplo, matrix(a.of(atype), n, n, lda)?, w, info, 1);
    "cusolverDnXsyevBatched"(handle: Handle, settings: Host, job: Job, uplo: Fill, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        wtype: DataType, w: Device, compute: DataType, workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device,
        count: LongSize) => eigen(job, uplo, matrix(a.of(atype), n, n, lda)?, w, info, count);

    "cusolverDnXgeev_bufferSize"(handle: Handle, settings: Host, jobvl: Job, jobvr: Job, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        wtype: DataType, w: Device, vltype: Int32, vl: Device, ldvl: Long, vrtype: DataType, vr: Device, ldvr: LongSize, compute: DataType,
        on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);
    "cusolverDnXgeev"(handle: Handle, settings: Host, jobvl: Job, jobvr: Job, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        wtype: DataType, w: Device, vltype: Int32, vl: Device, ldvl: Long, vrtype: DataType, vr: Device, ldvr: LongSize, compute: DataType,
        workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) => {
        if jobvl {
            return unsupported("with left eigenvectors");
        }
        ensure((!jobvr || vrtype == atype) && (wtype.is_complex || !atype.is_complex))?;
        let vectors = if jobvr { Some(matrix(vr.of(vrtype), n, n, ldvr)?) } else { None };
        let eigen = GeneralEigen { a: matrix(a.of(atype), n, n, lda)?, values: w.of(wtype), vectors, status: integers(info) };
        work(move |memory| eigen.run(memory))
    };

    "cusolverDn{S,D,C,Z}gesvdaStridedBatched_bufferSize"(handle: Handle, job: Job, rank: Size, m: Size, n: Size, a: Device, lda: Size, stride_a: Long,
        s: Device, stride_s: Long, u: Device, ldu: Size, stride_u: Long, v: Device, ldv: Size, stride_v: Long, out: Host, count: Size) =>
        cx.put_elements(out);
    "cusolverDn{S,D,C,Z}gesvdaStridedBatched"(handle: Handle, job: Job, rank: Size, m: Size, n: Size, a: Device, lda: Size, stride_a: Long,
        s: Device, stride_s: Long, u: Device, ldu: Size, stride_u: Long, v: Device, ldv: Size, stride_v: Long, workspace: Device, elements: Int32,
        info: Device, residuals: Either, count: Size) => {
        ensure(m >= n && rank <= n)?;
        let mut singular = values_only(matrix(a, m, n, lda)?, s, info, count);
        singular.a = singular.a.first.strided(stride_a);
        singular.values = singular.values.first.buffer.array(rank).strided(stride_s);
        if job {
            singular.u = Some(matrix(u, m, rank, ldu)?.strided(stride_u));
            singular.v = Some(matrix(v, n, rank, ldv)?.strided(stride_v));
        }
        cx.with_zeros(&handle, residuals, Format::F64, count, work(move |memory| singular.run(memory)))
    };
    "cusolverDn{S,D,C,Z}gesvd"(handle: Handle, jobu: Char, jobvt: Char, m: Size, n: Size, a: Device, lda: Size, s: Device, u: Device, ldu: Size,
        vt: Device, ldvt: Size, workspace: Device, elements: Int32, superdiagonal: Device, info: Device) =>
        classical([jobu, jobvt], matrix(a, m, n, lda)?, s, [(u, ldu), (vt, ldvt)], info);
    "cusolverDnXgesvd"(handle: Handle, settings: Host, jobu: Char, jobvt: Char, m: LongSize, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        stype: DataType, s: Device, utype: DataType, u: Device, ldu: LongSize, vtype: DataType, vt: Device, ldvt: LongSize, compute: DataType,
        workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) =>
        classical([jobu, jobvt], matrix(a.of(atype), m, n, lda)?, s, [(u.of(utype), ldu), (vt.of(vtype), ldvt)], info);
    "cusolverDn{S,D,C,Z}gesvdj"(handle: Handle, job: Job, is_economical: Int32, m: Size, n: Size, a: Device, lda: Size, s: Device,
        u: Device, ldu: Size, v: Device, ldv: Size, workspace: Device, elements: Int32, info: Device, settings: MaybeDesc) =>
        one_decomposition(job, is_economical != 0, matrix(a, m, n, lda)?, s, [(u, ldu), (v, ldv)], info);
    "cusolverDnXgesvdp_bufferSize"(handle: Handle, settings: Host, job: Job, is_economical: Int32, m: LongSize, n: LongSize, atype: DataType,
        a: Device, lda: LongSize, stype: DataType, s: Device, utype: DataType, u: Device, ldu: LongSize, vtype: DataType, v: Device, ldv: LongSize,
        compute: DataType, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);
    "cusolverDnXgesvdp"(handle: Handle, settings: Host, job: Job, is_economical: Int32, m: LongSize, n: LongSize, atype: DataType,
        a: Device, lda: LongSize, stype: DataType, s: Device, utype: DataType, u: Device, ldu: LongSize, vtype: DataType, v: Device, ldv: LongSize,
        compute: DataType, workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device, perturbation: Either) => {
        let vectors = [(u.of(utype), ldu), (v.of(vtype), ldv)];
        let decomposition = one_decomposition(job, is_economical != 0, matrix(a.of(atype), m, n, lda)?, s, vectors, info)?;
        cx.with_zeros(&handle, perturbation, Format::F64, 1, decomposition)
    };
    "cusolverDn{S,D,C,Z}gesvdjBatched"(handle: Handle, job: Job, m: Size, n: Size, a: Device, lda: Size, s: Device, u: Device, ldu: Size,
        v: Device, ldv: Size, workspace: Device, elements: Int32, info: Device, settings: MaybeDesc, count: Size) => {
        let mut singular = values_only(matrix(a, m, n, lda)?, s, info, count);
        if job {
            singular.u = Some(side_by_side(matrix(u, m, m, ldu)?));
            singular.v = Some(side_by_side(matrix(v, n, n, ldv)?));
        }
        work(move |memory| singular.run(memory))
    };

    "cusolverDn{S,D,C,Z}gebrd_bufferSize"(handle: Handle, m: Size, n: Size, out: Host) => cx.put_elements(out);
    "cusolverDn{S,D,C,Z}gebrd"(handle: Handle, m: Size, n: Size, a: Device, lda: Size, d: Device, e: Device, tauq: Device, taup: Device,
        workspace: Device, elements: Int32, info: Device) => {
        ensure(m >= n)?;
        let a = matrix(a, m, n, lda)?;
        work(move |memory| reduction(d, e, tauq, info).bidiagonal(memory, &a, taup))
    };
    "cusolverDn{S,D}sytrd_bufferSize" | "cusolverDn{C,Z}hetrd_bufferSize"
        (handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, d: Device, e: Device, tau: Device, out: Host) => cx.put_elements(out);
    "cusolverDn{S,D}sytrd" | "cusolverDn{C,Z}hetrd"(handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, d: Device, e: Device, tau: Device,
        workspace: Device, elements: Int32, info: Device) => {
        let a = triangle(a, n, uplo, lda)?;
        work(move |memory| reduction(d, e, tau, info).tridiagonal(memory, &a))
    };
}

fn reduction(diagonal: Buffer, beside: Buffer, tau: Buffer, info: Buffer) -> Reduction {
    let real = tau.element.format.real();
    Reduction { diagonal: diagonal.of(real), beside: beside.of(real), tau, status: integers(info) }
}

/// `gesvdj` or `gesvdp`. Each of `vectors` is a pointer and a leading dimension.
fn one_decomposition(
    wants_vectors: bool,
    is_economical: bool,
    a: Operand,
    s: Buffer,
    vectors: [(Buffer, usize); 2],
    info: Buffer,
) -> Result<Work> {
    let [rows, columns] = [a.rows(), a.columns()];
    let mut singular = values_only(a, s, info, 1);
    if wants_vectors {
        let [(u, ldu), (v, ldv)] = vectors;
        let count = |all: usize| if is_economical { rows.min(columns) } else { all };
        singular.u = Some(matrix(u, rows, count(rows), ldu)?.into());
        singular.v = Some(matrix(v, columns, count(columns), ldv)?.into());
    }
    Ok(work(move |memory| singular.run(memory)))
}

/// A batch in which each matrix begins where a further column of the one before it would.
fn side_by_side(first: Operand) -> Batched {
    let stride = first.axes[1].stride.wrapping_mul(first.columns() as i64);
    first.strided(stride)
}

/// The eigenvalues or singular values of a batch. A matrix has one for each row or column, whichever are fewer.
fn values(buffer: Buffer, a: &Operand) -> Batched {
    let len = a.rows().min(a.columns());
    buffer.of(a.element().format.real()).array(len).strided(len as i64)
}

fn eigen(
    wants_vectors: bool,
    fill: Triangle,
    a: Operand,
    w: Buffer,
    info: Buffer,
    count: usize,
) -> Result<Work> {
    let shape = triangle(a.buffer, a.rows(), fill, a.axes[1].stride as usize)?;
    let eigen = Eigen {
        shape,
        values: values(w, &a),
        a: side_by_side(a),
        wants_vectors,
        count,
        statuses: integers(info),
    };
    Ok(work(move |memory| eigen.run(memory)))
}

fn values_only(a: Operand, s: Buffer, info: Buffer, count: usize) -> Singular {
    Singular {
        values: values(s, &a),
        a: side_by_side(a),
        u: None,
        v: None,
        conjugates_v: false,
        count,
        statuses: integers(info),
    }
}

/// `gesvd`, whose `jobs` are LAPACK's letters. Each of `vectors` is a pointer and a leading dimension.
fn classical(
    jobs: [u8; 2],
    a: Operand,
    s: Buffer,
    vectors: [(Buffer, usize); 2],
    info: Buffer,
) -> Result<Work> {
    let [rows, columns] = [a.rows(), a.columns()];
    if rows < columns {
        return Err(Status::InvalidValue.into());
    }
    let count = |job: u8, all: usize| match job {
        b'A' => Ok(Some(all)),
        b'S' | b'O' => Ok(Some(columns)),
        b'N' => Ok(None),
        _ => Err(INVALID),
    };
    ensure(jobs != *b"OO")?;
    let in_place = (a.buffer, a.axes[1].stride as usize);
    let [(u, ldu), (vt, ldvt)] = [0, 1].map(|side| if jobs[side] == b'O' { in_place } else { vectors[side] });
    let mut singular = Singular { conjugates_v: true, ..values_only(a, s, info, 1) };
    if let Some(count) = count(jobs[0], rows)? {
        singular.u = Some(matrix(u, rows, count, ldu)?.into());
    }
    if let Some(count) = count(jobs[1], columns)? {
        singular.v = Some(matrix(vt, count, columns, ldvt)?.apply(Operation::Transpose).into());
    }
    Ok(work(move |memory| singular.run(memory)))
}
