//! cuSOLVER's functions that solve a system in one call: dense ones by iterative refinement, and sparse ones.
//!
//! The routines compute in doubles, so they need no iterations of refinement.

use rewarp_routines::lapack::{Lu, Qr};
use rewarp_routines::sparse::{Blocks, DirectSolve, Sparse};
use rewarp_routines::{Buffer, Format};

use super::integers;
use crate::blas::matrix;
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::parameters::*;
use crate::row::{Work, work};
use crate::sparse::pivots::square;

calls! { cx;
    "cusolverDn{SS,SH,SB,SX,DD,DS,DH,DB,DX,CC,CE,CK,CY,ZZ,ZC,ZE,ZK,ZY}gesv_bufferSize"(handle: Handle, n: Size, nrhs: Size, a: Device, lda: Size,
        pivots: Device, b: Device, ldb: Size, x: Device, ldx: Size, workspace: Device, out: Host) => cx.put(out, 1_u64);
    "cusolverDn{SS,SH,SB,SX,DD,DS,DH,DB,DX,CC,CE,CK,CY,ZZ,ZC,ZE,ZK,ZY}gesv"(handle: Handle, n: Size, nrhs: Size, a: Device, lda: Size,
        pivots: Device, b: Device, ldb: Size, x: Device, ldx: Size, workspace: Device, bytes: Long, iterations: Either, info: Device) => {
        let pivots = Some(integers(pivots).array(n).into());
        let lu = Lu { a: matrix(a, n, n, lda)?.into(), pivots, count: 1, statuses: Some(integers(info)) };
        let b = matrix(b, n, nrhs, ldb)?;
        let x = matrix(x, n, nrhs, ldx)?;
        cx.with_zeros(&handle, iterations, Format::I32, 1, work(move |memory| lu.solve_into(memory, &b, &x)))
    };
    "cusolverDn{SS,SH,SB,SX,DD,DS,DH,DB,DX,CC,CE,CK,CY,ZZ,ZC,ZE,ZK,ZY}gels_bufferSize"(handle: Handle, m: Size, n: Size, nrhs: Size, a: Device,
        lda: Size, b: Device, ldb: Size, x: Device, ldx: Size, workspace: Device, out: Host) => cx.put(out, 1_u64);
    "cusolverDn{SS,SH,SB,SX,DD,DS,DH,DB,DX,CC,CE,CK,CY,ZZ,ZC,ZE,ZK,ZY}gels"(handle: Handle, m: Size, n: Size, nrhs: Size, a: Device,
        lda: Size, b: Device, ldb: Size, x: Device, ldx: Size, workspace: Device, bytes: Long, iterations: Either, info: Device) => {
        ensure(m >= n)?;
        let a = matrix(a, m, n, lda)?;
        let b = matrix(b, m, nrhs, ldb)?;
        let x = matrix(x, n, nrhs, ldx)?;
        let solve = work(move |memory| Qr::least_squares_into(memory, &a, &b, &x, integers(info)));
        cx.with_zeros(&handle, iterations, Format::I32, 1, solve)
    };

    "cusolverSp{S,C}csrlsvqr" | "cusolverSp{S,C}csrlsvchol"(handle: Handle, m: Size, nnz: Size, a: Desc, values: Device, offsets: Device,
        columns: Device, b: Device, tolerance: Float, reorder: Int32, x: Device, singularity: Either) =>
        cx.solve_sparse(&handle, square(&a, m, nnz, [offsets, columns, values], Blocks::NUMBERS)?, [b, x], tolerance, singularity);
    "cusolverSp{D,Z}csrlsvqr" | "cusolverSp{D,Z}csrlsvchol"(handle: Handle, m: Size, nnz: Size, a: Desc, values: Device, offsets: Device,
        columns: Device, b: Device, tolerance: Double, reorder: Int32, x: Device, singularity: Either) =>
        cx.solve_sparse(&handle, square(&a, m, nnz, [offsets, columns, values], Blocks::NUMBERS)?, [b, x], tolerance, singularity);
}

impl Cx<'_> {
    fn solve_sparse(
        &mut self,
        handle: &Descriptor,
        a: Sparse,
        [b, x]: [Buffer; 2],
        tolerance: f64,
        singularity: Slot,
    ) -> Result<Work> {
        let singularity = self.result(handle, singularity, Format::I32.real())?;
        let system = DirectSolve { a, b, x, is_definite: self.is_named("chol"), tolerance, singularity };
        Ok(work(move |memory| system.run(memory)))
    }
}
