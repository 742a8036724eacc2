//! cuSOLVER's Cholesky, LDL, LU and QR factorisations, and the functions that use their factors.

use rewarp_routines::blas::{Band, Triangle};
use rewarp_routines::lapack::{Cholesky, Indefinite, Lu, Qr};
use rewarp_routines::{Batched, Buffer, Format, Operand, Operation};

use super::integers;
use crate::blas::{Fill, SideMode, Trans, matrix, order, triangle};
use crate::error::{Result, ensure, unsupported};
use crate::parameters::*;
use crate::row::{Work, work};

calls! { cx;
    "cusolverDn{S,D,C,Z}potrf_bufferSize"(handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, out: Host) => cx.put_elements(out);
    "cusolverDn{S,D,C,Z}getrf_bufferSize" | "cusolverDn{S,D,C,Z}geqrf_bufferSize"(handle: Handle, m: Size, n: Size, a: Device, lda: Size, out: Host) =>
        cx.put_elements(out);
    "cusolverDn{S,D}orgqr_bufferSize" | "cusolverDn{C,Z}ungqr_bufferSize"
        (handle: Handle, m: Size, n: Size, k: Size, a: Device, lda: Size, tau: Device, out: Host) => cx.put_elements(out);
    "cusolverDn{S,D}ormqr_bufferSize" | "cusolverDn{C,Z}unmqr_bufferSize"(handle: Handle, side: SideMode, trans: Trans, m: Size, n: Size, k: Size,
        a: Device, lda: Size, tau: Device, c: Device, ldc: Size, out: Host) => cx.put_elements(out);
    "cusolverDnXpotrf_bufferSize"(handle: Handle, settings: Host, uplo: Fill, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        compute: DataType, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);
    "cusolverDnXgetrf_bufferSize"(handle: Handle, settings: Host, m: LongSize, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        compute: DataType, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);
    "cusolverDnXgeqrf_bufferSize"(handle: Handle, settings: Host, m: LongSize, n: LongSize, atype: DataType, a: Device, lda: LongSize,
        tau_type: DataType, tau: Device, compute: DataType, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);

    "cusolverDn{S,D,C,Z}potrf"(handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, workspace: Device, elements: Int32, info: Device) =>
        factorize(cholesky(a, n, uplo, lda, info)?);
    "cusolverDnXpotrf"(handle: Handle, settings: Host, uplo: Fill, n: LongSize, atype: DataType, a: Device, lda: LongSize, compute: DataType,
        workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) => factorize(cholesky(a.of(atype), n, uplo, lda, info)?);
    "cusolverDn{S,D,C,Z}potrfBatched"(handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, info: Device, count: Size) =>
        factorize(Cholesky { a: a.array(0).indirect(), count, ..cholesky(a, n, uplo, lda, info)? });
    "cusolverDn{S,D,C,Z}potrs"(handle: Handle, uplo: Fill, n: Size, nrhs: Size, a: Device, lda: Size, b: Device, ldb: Size, info: Device) =>
        solve(cholesky(a, n, uplo, lda, info)?, matrix(b, n, nrhs, ldb)?.into());
    "cusolverDnXpotrs"(handle: Handle, settings: Host, uplo: Fill, n: LongSize, nrhs: LongSize, atype: DataType, a: Device, lda: LongSize,
        btype: DataType, b: Device, ldb: LongSize, info: Device) =>
        solve(cholesky(a.of(atype), n, uplo, lda, info)?, matrix(b.of(btype), n, nrhs, ldb)?.into());
    "cusolverDn{S,D,C,Z}potrsBatched"(handle: Handle, uplo: Fill, n: Size, nrhs: Size, a: Device, lda: Size, b: Device, ldb: Size, info: Device, count: Size) =>
        solve(Cholesky { a: a.array(0).indirect(), count, ..cholesky(a, n, uplo, lda, info)? }, matrix(b, n, nrhs, ldb)?.indirect());

    "cusolverDn{S,D,C,Z}sytrf_bufferSize"(handle: Handle, n: Size, a: Device, lda: Size, out: Host) => cx.put_elements(out);
    "cusolverDnXsytrs_bufferSize"(handle: Handle, uplo: Fill, n: LongSize, nrhs: LongSize, atype: DataType, a: Device, lda: LongSize, pivots: Device,
        btype: DataType, b: Device, ldb: LongSize, on_device: Host, on_host: Host) => cx.put_bytes(on_device, on_host);
    "cusolverDn{S,D,C,Z}sytrf"(handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, pivots: Device, workspace: Device, elements: Int32, info: Device) => {
        let factors = indefinite(triangle(a, n, uplo, lda)?, integers(pivots), info)?;
        work(move |memory| factors.factorize(memory))
    };
    "cusolverDnXsytrs"(handle: Handle, uplo: Fill, n: LongSize, nrhs: LongSize, atype: DataType, a: Device, lda: LongSize, pivots: Device,
        btype: DataType, b: Device, ldb: LongSize, workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) => {
        let factors = indefinite(triangle(a.of(atype), n, uplo, lda)?, pivots.of(Format::I64.real()), info)?;
        let b = matrix(b.of(btype), n, nrhs, ldb)?;
        work(move |memory| factors.solve(memory, &b))
    };

    "cusolverDn{S,D,C,Z}getrf"(handle: Handle, m: Size, n: Size, a: Device, lda: Size, workspace: Device, pivots: Device, info: Device) => {
        let lu = lu(matrix(a, m, n, lda)?, integers(pivots), info);
        work(move |memory| lu.factorize(memory))
    };
    "cusolverDnXgetrf"(handle: Handle, settings: Host, m: LongSize, n: LongSize, atype: DataType, a: Device, lda: LongSize, pivots: Device,
        compute: DataType, workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) => {
        let lu = lu(matrix(a.of(atype), m, n, lda)?, pivots.of(Format::I64.real()), info);
        work(move |memory| lu.factorize(memory))
    };
    "cusolverDn{S,D,C,Z}getrs"(handle: Handle, trans: Trans, n: Size, nrhs: Size, a: Device, lda: Size, pivots: Device, b: Device, ldb: Size, info: Device) => {
        let lu = lu(matrix(a, n, n, lda)?, integers(pivots), info);
        let b = matrix(b, n, nrhs, ldb)?.into();
        work(move |memory| lu.solve(memory, trans, &b))
    };
    "cusolverDnXgetrs"(handle: Handle, settings: Host, trans: Trans, n: LongSize, nrhs: LongSize, atype: DataType, a: Device, lda: LongSize,
        pivots: Device, btype: DataType, b: Device, ldb: LongSize, info: Device) => {
        let lu = lu(matrix(a.of(atype), n, n, lda)?, pivots.of(Format::I64.real()), info);
        let b = matrix(b.of(btype), n, nrhs, ldb)?.into();
        work(move |memory| lu.solve(memory, trans, &b))
    };

    "cusolverDn{S,D,C,Z}geqrf"(handle: Handle, m: Size, n: Size, a: Device, lda: Size, tau: Device, workspace: Device, elements: Int32, info: Device) => {
        let qr = qr(matrix(a, m, n, lda)?, tau, m.min(n), info)?;
        work(move |memory| qr.factorize(memory))
    };
    "cusolverDnXgeqrf"(handle: Handle, settings: Host, m: LongSize, n: LongSize, atype: DataType, a: Device, lda: LongSize, tau_type: DataType,
        tau: Device, compute: DataType, workspace: Device, bytes: Long, host_workspace: Host, host_bytes: Long, info: Device) => {
        let qr = qr(matrix(a.of(atype), m, n, lda)?, tau.of(tau_type), m.min(n), info)?;
        work(move |memory| qr.factorize(memory))
    };
    "cusolverDn{S,D}orgqr" | "cusolverDn{C,Z}ungqr"(handle: Handle, m: Size, n: Size, k: Size, a: Device, lda: Size, tau: Device,
        workspace: Device, elements: Int32, info: Device) => {
        ensure(n <= m)?;
        let qr = qr(matrix(a, m, n, lda)?, tau, k, info)?;
        work(move |memory| qr.expand(memory))
    };
    "cusolverDn{S,D}ormqr" | "cusolverDn{C,Z}unmqr"(handle: Handle, side: SideMode, trans: Trans, m: Size, n: Size, k: Size, a: Device, lda: Size,
        tau: Device, c: Device, ldc: Size, workspace: Device, elements: Int32, info: Device) => {
        let qr = qr(matrix(a, order(side, m, n), k, lda)?, tau, k, info)?;
        let c = matrix(c, m, n, ldc)?;
        work(move |memory| qr.multiply(memory, side, trans != Operation::None, &c))
    };
}

fn cholesky(a: Buffer, order: usize, fill: Triangle, leading: usize, info: Buffer) -> Result<Cholesky> {
    let shape: Band = triangle(a, order, fill, leading)?;
    Ok(Cholesky { shape, a: a.array(0).into(), count: 1, statuses: Some(integers(info)) })
}

fn factorize(cholesky: Cholesky) -> Work {
    work(move |memory| cholesky.factorize(memory))
}

fn solve(cholesky: Cholesky, b: Batched) -> Work {
    work(move |memory| cholesky.solve(memory, &b))
}

fn indefinite(a: Band, pivots: Buffer, info: Buffer) -> Result<Indefinite> {
    if pivots.is_null() && a.rows > 0 {
        return unsupported("without pivots");
    }
    Ok(Indefinite { a, pivots, status: integers(info) })
}

fn lu(a: Operand, pivots: Buffer, info: Buffer) -> Lu {
    let pivots = pivots.optional().map(|it| it.array(a.rows().min(a.columns())).into());
    Lu { a: a.into(), pivots, count: 1, statuses: Some(integers(info)) }
}

fn qr(a: Operand, tau: Buffer, reflections: usize, info: Buffer) -> Result<Qr> {
    ensure(reflections <= a.rows().min(a.columns()))?;
    Ok(Qr { a: a.into(), tau: tau.array(reflections).into(), count: 1, statuses: Some(integers(info)) })
}
