//! cuBLAS's level 2 for matrices with a structure: symmetric, Hermitian, triangular, banded or packed ones, with
//! vectors.

use rewarp_routines::blas::{
    self, Band, RankUpdate, Side, Storage, Structure, StructuredProduct, Triangle, Triangular,
};
use rewarp_routines::{Buffer, Operand, Operation, Scalar};

use super::{Fill, Trans, Unit, packed, triangle, vector};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::parameters::*;
use crate::row::{Work, work};

calls! { c;
    "cublas{S,D,C,Z}gbmv_v2"(handle: Handle, trans: Trans, m: Size, n: Size, kl: Size, ku: Size, alpha: Either, a: Device, lda: Size,
        x: Device, incx: Int, beta: Either, y: Device, incy: Int) => {
        ensure(lda > kl + ku)?;
        let a = Band { buffer: a, rows: m, columns: n, below: kl, above: ku, storage: Storage::Diagonals(lda), is_unit: false };
        let [from, to] = if trans == Operation::None { [n, m] } else { [m, n] };
        c.structured(Structure::Band(trans), Side::Left, [alpha, beta], a, vector(x, from, incx)?, vector(y, to, incy)?)
    };
    "cublas{S,D,C,Z}symv_v2" | "cublas{C,Z}hemv_v2"(handle: Handle, uplo: Fill, n: Size, alpha: Either, a: Device, lda: Size,
        x: Device, incx: Int, beta: Either, y: Device, incy: Int) =>
        c.mirrored(Side::Left, [alpha, beta], triangle(a, n, uplo, lda)?, vector(x, n, incx)?, vector(y, n, incy)?);
    "cublas{S,D}sbmv_v2" | "cublas{C,Z}hbmv_v2"(handle: Handle, uplo: Fill, n: Size, k: Size, alpha: Either, a: Device, lda: Size,
        x: Device, incx: Int, beta: Either, y: Device, incy: Int) =>
        c.mirrored(Side::Left, [alpha, beta], banded(a, n, uplo, k, lda)?, vector(x, n, incx)?, vector(y, n, incy)?);
    "cublas{S,D}spmv_v2" | "cublas{C,Z}hpmv_v2"(handle: Handle, uplo: Fill, n: Size, alpha: Either, ap: Device,
        x: Device, incx: Int, beta: Either, y: Device, incy: Int) =>
        c.mirrored(Side::Left, [alpha, beta], packed(ap, n, uplo), vector(x, n, incx)?, vector(y, n, incy)?);

    "cublas{S,D,C,Z}trmv_v2" | "cublas{S,D,C,Z}trsv_v2"
        (handle: Handle, uplo: Fill, trans: Trans, diag: Unit, n: Size, a: Device, lda: Size, x: Device, incx: Int) =>
        c.triangular(trans, diag, triangle(a, n, uplo, lda)?, vector(x, n, incx)?);
    "cublas{S,D,C,Z}tbmv_v2" | "cublas{S,D,C,Z}tbsv_v2"
        (handle: Handle, uplo: Fill, trans: Trans, diag: Unit, n: Size, k: Size, a: Device, lda: Size, x: Device, incx: Int) =>
        c.triangular(trans, diag, banded(a, n, uplo, k, lda)?, vector(x, n, incx)?);
    "cublas{S,D,C,Z}tpmv_v2" | "cublas{S,D,C,Z}tpsv_v2"
        (handle: Handle, uplo: Fill, trans: Trans, diag: Unit, n: Size, ap: Device, x: Device, incx: Int) =>
        c.triangular(trans, diag, packed(ap, n, uplo), vector(x, n, incx)?);

    "cublas{S,D,C,Z}syr_v2" | "cublas{C,Z}her_v2"(handle: Handle, uplo: Fill, n: Size, alpha: Either, x: Device, incx: Int, a: Device, lda: Size) =>
        c.rank_update(alpha, vector(x, n, incx)?, None, Scalar::ONE, triangle(a, n, uplo, lda)?);
    "cublas{S,D}spr_v2" | "cublas{C,Z}hpr_v2"(handle: Handle, uplo: Fill, n: Size, alpha: Either, x: Device, incx: Int, ap: Device) =>
        c.rank_update(alpha, vector(x, n, incx)?, None, Scalar::ONE, packed(ap, n, uplo));
    "cublas{S,D,C,Z}syr2_v2" | "cublas{C,Z}her2_v2"
        (handle: Handle, uplo: Fill, n: Size, alpha: Either, x: Device, incx: Int, y: Device, incy: Int, a: Device, lda: Size) =>
        c.rank_update(alpha, vector(x, n, incx)?, Some(vector(y, n, incy)?), Scalar::ONE, triangle(a, n, uplo, lda)?);
    "cublas{S,D}spr2_v2" | "cublas{C,Z}hpr2_v2"
        (handle: Handle, uplo: Fill, n: Size, alpha: Either, x: Device, incx: Int, y: Device, incy: Int, ap: Device) =>
        c.rank_update(alpha, vector(x, n, incx)?, Some(vector(y, n, incy)?), Scalar::ONE, packed(ap, n, uplo));

    "cublas{S,D,C,Z}tpttr"(handle: Handle, uplo: Fill, n: Size, ap: Device, a: Device, lda: Size) =>
        convert(packed(ap, n, uplo), triangle(a, n, uplo, lda)?);
    "cublas{S,D,C,Z}trttp"(handle: Handle, uplo: Fill, n: Size, a: Device, lda: Size, ap: Device) =>
        convert(triangle(a, n, uplo, lda)?, packed(ap, n, uplo));
}

fn banded(buffer: Buffer, order: usize, fill: Triangle, width: usize, leading: usize) -> Result<Band> {
    ensure(leading > width)?;
    Ok(Band::half(buffer, order, fill, width, Storage::Diagonals(leading)))
}

fn convert(from: Band, to: Band) -> Work {
    work(move |memory| blas::convert(memory, &from, &to))
}

impl Cx<'_> {
    /// Whether this is a Hermitian function. Those have an `h` after the letter of their type.
    pub(super) fn is_hermitian(&self) -> bool {
        self.is_named("}h")
    }

    fn structured(
        &mut self,
        structure: Structure,
        side: Side,
        [alpha, beta]: [Slot; 2],
        a: Band,
        b: Operand,
        c: Operand,
    ) -> Result<Work> {
        let product = StructuredProduct {
            structure,
            side,
            alpha: self.scalar(alpha)?,
            a,
            b,
            beta: self.scalar(beta)?,
            c,
        };
        Ok(work(move |memory| product.run(memory)))
    }

    /// A product with a symmetric or Hermitian matrix, of which `a` is one triangle.
    pub(super) fn mirrored(
        &mut self,
        side: Side,
        factors: [Slot; 2],
        a: Band,
        b: Operand,
        c: Operand,
    ) -> Result<Work> {
        let structure = if self.is_hermitian() { Structure::Hermitian } else { Structure::Symmetric };
        self.structured(structure, side, factors, a, b, c)
    }

    fn triangular(&mut self, operation: Operation, is_unit: bool, a: Band, x: Operand) -> Work {
        let a = Band { is_unit, ..a };
        let side = Side::Left;
        let alpha = Scalar::ONE;
        if self.is_named("sv") {
            let system = Triangular {
                side,
                operation,
                alpha,
                shape: a,
                a: a.buffer.array(0).into(),
                b: x.into(),
                count: 1,
            };
            return work(move |memory| system.solve(memory));
        }
        let structure = Structure::Band(operation);
        let product = StructuredProduct { structure, side, alpha, a, b: x.clone(), beta: Scalar::ZERO, c: x };
        work(move |memory| product.run(memory))
    }

    /// A symmetric or Hermitian update of `c`, by `a` with itself or with `b`. Without `b`, a Hermitian one has a real
    /// alpha.
    pub(super) fn rank_update(
        &mut self,
        alpha: Slot,
        a: Operand,
        b: Option<Operand>,
        beta: Scalar,
        c: Band,
    ) -> Result<Work> {
        let is_hermitian = self.is_hermitian();
        let element = if is_hermitian && b.is_none() { self.element.format.real() } else { self.element };
        let alpha = self.scalar_of(alpha, element)?;
        let is_twofold = b.is_some() && !self.is_named("rkx");
        let update =
            RankUpdate { is_hermitian, is_twofold, alpha, b: b.unwrap_or_else(|| a.clone()), a, beta, c };
        Ok(work(move |memory| update.run(memory)))
    }
}
