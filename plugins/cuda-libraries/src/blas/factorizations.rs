//! cuBLAS's functions that factorise batches of matrices, and that use those factors.

use rewarp_routines::lapack::{Lu, Qr};
use rewarp_routines::{Buffer, Format, Operation};

use super::{Trans, matrix};
use crate::error::{Result, Status};
use crate::parameters::*;
use crate::row::work;

calls! { cx;
    "cublas{S,D,C,Z}getrfBatched"(handle: Handle, n: Size, a: Device, lda: Size, pivots: Device, info: Device, count: Size) => {
        let lu = squares(a, n, lda, Some(pivots), Some(info), count)?;
        work(move |memory| lu.factorize(memory))
    };
    "cublas{S,D,C,Z}getrsBatched"(handle: Handle, trans: Trans, n: Size, nrhs: Size, a: Device, lda: Size, pivots: Device,
        b: Device, ldb: Size, info: Host, count: Size) => {
        let lu = squares(a, n, lda, Some(pivots), None, count)?;
        let b = matrix(b, n, nrhs, ldb)?.indirect();
        cx.put(info, 0_i32)?;
        work(move |memory| lu.solve(memory, trans, &b))
    };
    "cublas{S,D,C,Z}getriBatched"(handle: Handle, n: Size, a: Device, lda: Size, pivots: Device, c: Device, ldc: Size, info: Device, count: Size) => {
        let lu = squares(a, n, lda, Some(pivots), Some(info), count)?;
        let c = matrix(c, n, n, ldc)?.indirect();
        work(move |memory| lu.invert(memory, true, &c))
    };
    "cublas{S,D,C,Z}matinvBatched"(handle: Handle, n: Size, a: Device, lda: Size, c: Device, ldc: Size, info: Device, count: Size) => {
        let lu = squares(a, n, lda, None, Some(info), count)?;
        let c = matrix(c, n, n, ldc)?.indirect();
        work(move |memory| lu.invert(memory, false, &c))
    };
    "cublas{S,D,C,Z}geqrfBatched"(handle: Handle, m: Size, n: Size, a: Device, lda: Size, tau: Device, info: Host, count: Size) => {
        let qr = Qr { a: matrix(a, m, n, lda)?.indirect(), tau: tau.array(m.min(n)).indirect(), count, statuses: None };
        cx.put(info, 0_i32)?;
        work(move |memory| qr.factorize(memory))
    };
    "cublas{S,D,C,Z}gelsBatched"(handle: Handle, trans: Trans, m: Size, n: Size, nrhs: Size, a: Device, lda: Size, c: Device, ldc: Size,
        info: Host, statuses: Device, count: Size) => {
        if trans != Operation::None || m < n {
            return Err(Status::NotSupported.into());
        }
        let a = matrix(a, m, n, lda)?.indirect();
        let c = matrix(c, m, nrhs, ldc)?.indirect();
        cx.put(info, 0_i32)?;
        work(move |memory| Qr::least_squares(memory, &a, &c, count, statuses.of(Format::I32.real())))
    };
}

fn squares(
    a: Buffer,
    order: usize,
    leading: usize,
    pivots: Option<Buffer>,
    statuses: Option<Buffer>,
    count: usize,
) -> Result<Lu> {
    let pivots = pivots
        .and_then(Buffer::optional)
        .map(|it| it.of(Format::I32.real()).array(order).strided(order as i64));
    let statuses = statuses.map(|it| it.of(Format::I32.real()));
    Ok(Lu { a: matrix(a, order, order, leading)?.indirect(), pivots, count, statuses })
}
