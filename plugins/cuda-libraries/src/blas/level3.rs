//! cuBLAS's level 3: the functions on several matrices. General products are in `products.rs`.

use rewarp_routines::blas::{self, Band, Structure, StructuredProduct, Triangular};
use rewarp_routines::{Operand, Operation, Scalar};

use super::{Fill, SideMode, Trans, Unit, matrix, operated, order, triangle};
use crate::context::{Cx, Slot};
use crate::error::Result;
use crate::parameters::*;
use crate::row::{Work, work};

calls! { cx;
    "cublas{S,D,C,Z}symm_v2" | "cublas{C,Z}hemm_v2"(handle: Handle, side: SideMode, uplo: Fill, m: Size, n: Size, alpha: Either,
        a: Device, lda: Size, b: Device, ldb: Size, beta: Either, c: Device, ldc: Size) =>
        cx.mirrored(side, [alpha, beta], triangle(a, order(side, m, n), uplo, lda)?, matrix(b, m, n, ldb)?, matrix(c, m, n, ldc)?);
    "cublas{S,D,C,Z}syrk_v2" | "cublas{C,Z}herk_v2"(handle: Handle, uplo: Fill, trans: Trans, n: Size, k: Size, alpha: Either,
        a: Device, lda: Size, beta: Either, c: Device, ldc: Size) =>
        cx.rank_k([alpha, beta], operated(a, cx.mirror(trans), [n, k], lda)?, None, triangle(c, n, uplo, ldc)?);
    "cublas{C}syrkEx" | "cublas{C}syrk3mEx" | "cublas{C}herkEx" | "cublas{C}herk3mEx"(handle: Handle, uplo: Fill, trans: Trans, n: Size, k: Size,
        alpha: Either, a: Device, atype: DataType, lda: Size, beta: Either, c: Device, ctype: DataType, ldc: Size) =>
        cx.rank_k([alpha, beta], operated(a.of(atype), cx.mirror(trans), [n, k], lda)?, None, triangle(c.of(ctype), n, uplo, ldc)?);
    "cublas{S,D,C,Z}syr2k_v2" | "cublas{C,Z}her2k_v2" | "cublas{S,D,C,Z}syrkx" | "cublas{C,Z}herkx"(handle: Handle, uplo: Fill, trans: Trans,
        n: Size, k: Size, alpha: Either, a: Device, lda: Size, b: Device, ldb: Size, beta: Either, c: Device, ldc: Size) => {
        let trans = cx.mirror(trans);
        cx.rank_k([alpha, beta], operated(a, trans, [n, k], lda)?, Some(operated(b, trans, [n, k], ldb)?), triangle(c, n, uplo, ldc)?)
    };

    "cublas{S,D,C,Z}trmm_v2"(handle: Handle, side: SideMode, uplo: Fill, trans: Trans, diag: Unit, m: Size, n: Size, alpha: Either,
        a: Device, lda: Size, b: Device, ldb: Size, c: Device, ldc: Size) => {
        let product = StructuredProduct {
            structure: Structure::Band(trans),
            side,
            alpha: cx.scalar(alpha)?,
            a: Band { is_unit: diag, ..triangle(a, order(side, m, n), uplo, lda)? },
            b: matrix(b, m, n, ldb)?,
            beta: Scalar::ZERO,
            c: matrix(c, m, n, ldc)?,
        };
        work(move |memory| product.run(memory))
    };
    "cublas{S,D,C,Z}trsm_v2"(handle: Handle, side: SideMode, uplo: Fill, trans: Trans, diag: Unit, m: Size, n: Size, alpha: Either,
        a: Device, lda: Size, b: Device, ldb: Size) => {
        let shape = Band { is_unit: diag, ..triangle(a, order(side, m, n), uplo, lda)? };
        let b = matrix(b, m, n, ldb)?.into();
        let system = Triangular { side, operation: trans, alpha: cx.scalar(alpha)?, shape, a: a.array(0).into(), b, count: 1 };
        work(move |memory| system.solve(memory))
    };
    "cublas{S,D,C,Z}trsmBatched"(handle: Handle, side: SideMode, uplo: Fill, trans: Trans, diag: Unit, m: Size, n: Size, alpha: Either,
        a: Device, lda: Size, b: Device, ldb: Size, count: Size) => {
        let shape = Band { is_unit: diag, ..triangle(a, order(side, m, n), uplo, lda)? };
        let b = matrix(b, m, n, ldb)?.indirect();
        let system = Triangular { side, operation: trans, alpha: cx.scalar(alpha)?, shape, a: a.array(0).indirect(), b, count };
        work(move |memory| system.solve(memory))
    };

    "cublas{S,D,C,Z}geam"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, alpha: Either, a: Device, lda: Size,
        beta: Either, b: Device, ldb: Size, c: Device, ldc: Size) => {
        let terms = [
            (cx.scalar(alpha)?, operated(a, transa, [m, n], lda)?.into()),
            (cx.scalar(beta)?, operated(b, transb, [m, n], ldb)?.into()),
        ];
        let c = matrix(c, m, n, ldc)?.into();
        work(move |memory| blas::add(memory, &terms, &c, 1))
    };
    "cublas{S,D,C,Z}dgmm"(handle: Handle, side: SideMode, m: Size, n: Size, a: Device, lda: Size, x: Device, incx: Int, c: Device, ldc: Size) => {
        let x = x.vector(order(side, m, n), incx);
        let a = matrix(a, m, n, lda)?;
        let c = matrix(c, m, n, ldc)?;
        work(move |memory| blas::scale_by_diagonal(memory, side, &x, &a, &c))
    };
}

impl Cx<'_> {
    /// For the factor of an update, any transposition means the adjoint in a Hermitian function, and else the
    /// transpose.
    fn mirror(&self, operation: Operation) -> Operation {
        match operation {
            Operation::None => Operation::None,
            _ if self.is_hermitian() => Operation::Adjoint,
            _ => Operation::Transpose,
        }
    }

    fn rank_k(&mut self, [alpha, beta]: [Slot; 2], a: Operand, b: Option<Operand>, c: Band) -> Result<Work> {
        let element = if self.is_hermitian() { self.element.format.real() } else { self.element };
        let beta = self.scalar_of(beta, element)?;
        self.rank_update(alpha, a, b, beta, c)
    }
}
