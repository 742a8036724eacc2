//! cuBLAS's products of general matrices and vectors: `gemm` and `gemv`, in all their batched and mixed forms.

use rewarp_routines::Format::{self, BF16, E4M3, E5M2, F16, F32, F64, I8, I32};
use rewarp_routines::blas::{Gemm, Precision};
use rewarp_routines::{Batched, Buffer, Element, Operand, Operation, Scalar, Spacing};

use super::{ComputeType, Trans, matrix, operated, vector};
use crate::context::{Cx, Slot};
use crate::error::{Result, Status, size};
use crate::parameters::*;
use crate::row::{Work, work};

const SINGLE: [Spacing; 3] = [Spacing::Stride(0); 3];
const POINTERS: [Spacing; 3] = [Spacing::Pointers; 3];

calls! { cx;
    "cublas{S,D,C,Z}gemm_v2" | "cublas{H}gemm" | "cublas{C,Z}gemm3m"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, k: Size,
        alpha: Either, a: Device, lda: Size, b: Device, ldb: Size, beta: Either, c: Device, ldc: Size) =>
        cx.gemm(cx.element.format, [alpha, beta], matrices([transa, transb], [m, n, k], [a, b, c], [lda, ldb, ldc])?, SINGLE, 1);
    "cublas{S,C}gemmEx" | "cublas{C}gemm3mEx"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, k: Size, alpha: Either,
        a: Device, atype: DataType, lda: Size, b: Device, btype: DataType, ldb: Size, beta: Either, c: Device, ctype: DataType, ldc: Size) => {
        let operands = matrices([transa, transb], [m, n, k], [a.of(atype), b.of(btype), c.of(ctype)], [lda, ldb, ldc])?;
        cx.gemm(F32, [alpha, beta], operands, SINGLE, 1)
    };
    "cublasGemmEx"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, k: Size, alpha: Either, a: Device, atype: DataType, lda: Size,
        b: Device, btype: DataType, ldb: Size, beta: Either, c: Device, ctype: DataType, ldc: Size, compute: ComputeType, algo: Int32) => {
        let operands = matrices([transa, transb], [m, n, k], [a.of(atype), b.of(btype), c.of(ctype)], [lda, ldb, ldc])?;
        cx.gemm(compute, [alpha, beta], operands, SINGLE, 1)
    };
    "cublas{H,S,D,C,Z}gemmBatched" | "cublas{C}gemm3mBatched"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, k: Size,
        alpha: Either, a: Device, lda: Size, b: Device, ldb: Size, beta: Either, c: Device, ldc: Size, count: Size) =>
        cx.gemm(cx.element.format, [alpha, beta], matrices([transa, transb], [m, n, k], [a, b, c], [lda, ldb, ldc])?, POINTERS, count);
    "cublasGemmBatchedEx"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, k: Size, alpha: Either, a: Device, atype: DataType,
        lda: Size, b: Device, btype: DataType, ldb: Size, beta: Either, c: Device, ctype: DataType, ldc: Size, count: Size,
        compute: ComputeType, algo: Int32) => {
        let operands = matrices([transa, transb], [m, n, k], [a.of(atype), b.of(btype), c.of(ctype)], [lda, ldb, ldc])?;
        cx.gemm(compute, [alpha, beta], operands, POINTERS, count)
    };
    "cublas{H,S,D,C,Z}gemmStridedBatched" | "cublas{C}gemm3mStridedBatched"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size,
        k: Size, alpha: Either, a: Device, lda: Size, stride_a: Long, b: Device, ldb: Size, stride_b: Long, beta: Either,
        c: Device, ldc: Size, stride_c: Long, count: Size) => {
        let operands = matrices([transa, transb], [m, n, k], [a, b, c], [lda, ldb, ldc])?;
        cx.gemm(cx.element.format, [alpha, beta], operands, [stride_a, stride_b, stride_c].map(Spacing::Stride), count)
    };
    "cublasGemmStridedBatchedEx"(handle: Handle, transa: Trans, transb: Trans, m: Size, n: Size, k: Size, alpha: Either,
        a: Device, atype: DataType, lda: Size, stride_a: Long, b: Device, btype: DataType, ldb: Size, stride_b: Long, beta: Either,
        c: Device, ctype: DataType, ldc: Size, stride_c: Long, count: Size, compute: ComputeType, algo: Int32) => {
        let operands = matrices([transa, transb], [m, n, k], [a.of(atype), b.of(btype), c.of(ctype)], [lda, ldb, ldc])?;
        cx.gemm(compute, [alpha, beta], operands, [stride_a, stride_b, stride_c].map(Spacing::Stride), count)
    };
    "cublas{S,D}gemmGroupedBatched"(handle: Handle, transa: Host, transb: Host, m: Host, n: Host, k: Host, alpha: Either, a: Device, lda: Host,
        b: Device, ldb: Host, beta: Either, c: Device, ldc: Host, groups: Size, counts: Host) =>
        cx.grouped(cx.element.format, [alpha, beta], [transa, transb], [m, n, k, lda, ldb, ldc, counts], [a, b, c], groups);
    "cublasGemmGroupedBatchedEx"(handle: Handle, transa: Host, transb: Host, m: Host, n: Host, k: Host, alpha: Either, a: Device,
        atype: DataType, lda: Host, b: Device, btype: DataType, ldb: Host, beta: Either, c: Device, ctype: DataType, ldc: Host,
        groups: Size, counts: Host, compute: ComputeType) => {
        let buffers = [a.of(atype), b.of(btype), c.of(ctype)];
        cx.grouped(compute, [alpha, beta], [transa, transb], [m, n, k, lda, ldb, ldc, counts], buffers, groups)
    };

    "cublas{S,D,C,Z}gemv_v2"(handle: Handle, trans: Trans, m: Size, n: Size, alpha: Either, a: Device, lda: Size, x: Device, incx: Int,
        beta: Either, y: Device, incy: Int) =>
        cx.gemv([alpha, beta], matrix(a, m, n, lda)?.apply(trans), [x, y], [incx, incy], SINGLE, 1);
    "cublas{S,D,C,Z}gemvBatched" | "cublas{H}SHgemvBatched" | "cublas{H}SSgemvBatched" | "cublas{T}STgemvBatched" | "cublas{T}SSgemvBatched"
        (handle: Handle, trans: Trans, m: Size, n: Size, alpha: Either, a: Device, lda: Size, x: Device, incx: Int, beta: Either,
        y: Device, incy: Int, count: Size) =>
        cx.gemv([alpha, beta], matrix(a, m, n, lda)?.apply(trans), [x, y], [incx, incy], POINTERS, count);
    "cublas{S,D,C,Z}gemvStridedBatched" | "cublas{H}SHgemvStridedBatched" | "cublas{H}SSgemvStridedBatched"
        | "cublas{T}STgemvStridedBatched" | "cublas{T}SSgemvStridedBatched"(handle: Handle, trans: Trans, m: Size, n: Size, alpha: Either,
        a: Device, lda: Size, stride_a: Long, x: Device, incx: Int, stride_x: Long, beta: Either, y: Device, incy: Int, stride_y: Long, count: Size) => {
        let spacings = [stride_a, stride_x, stride_y].map(Spacing::Stride);
        cx.gemv([alpha, beta], matrix(a, m, n, lda)?.apply(trans), [x, y], [incx, incy], spacings, count)
    };
    "cublas{S,D}ger_v2" | "cublas{C,Z}geru_v2" | "cublas{C,Z}gerc_v2"
        (handle: Handle, m: Size, n: Size, alpha: Either, x: Device, incx: Int, y: Device, incy: Int, a: Device, lda: Size) => {
        let row = vector(y, n, incy)?.apply(if cx.is_named("gerc") { Operation::Adjoint } else { Operation::Transpose });
        let operands = [vector(x, m, incx)?, row, matrix(a, m, n, lda)?];
        let gemm = plan(cx.element.format, [cx.scalar(alpha)?, Scalar::ONE], operands, SINGLE, 1)?;
        work(move |memory| gemm.run(memory))
    };
}

fn matrices(
    operations: [Operation; 2],
    [m, n, k]: [usize; 3],
    [a, b, c]: [Buffer; 3],
    [lda, ldb, ldc]: [usize; 3],
) -> Result<[Operand; 3]> {
    Ok([
        operated(a, operations[0], [m, k], lda)?,
        operated(b, operations[1], [k, n], ldb)?,
        matrix(c, m, n, ldc)?,
    ])
}

/// How to multiply, if cuBLAS takes these types together.
pub fn precision(compute: Format, [a, b, result]: [Element; 3]) -> Result<Precision> {
    let is_eight_bit = |it: Element| matches!(it.format, E4M3 | E5M2);
    let is_taken = match (compute, a.format, result.format) {
        (F32, _, F32 | F16 | BF16 | E4M3 | E5M2) if is_eight_bit(a) && is_eight_bit(b) => true,
        (F16, F16, F16) | (F64, F64, F64) | (I32, I8, I32 | I8) => a == b,
        (F32, F32 | F16 | BF16 | I8, F32) | (F32, F16, F16) | (F32, BF16, BF16) => a == b,
        _ => false,
    };
    if !is_taken || a.is_complex != result.is_complex {
        return Err(Status::NotSupported.into());
    }
    Ok(if matches!(compute, F64 | I32) { Precision::Double } else { Precision::Single })
}

fn plan(
    compute: Format,
    [alpha, beta]: [Scalar; 2],
    operands: [Operand; 3],
    spacings: [Spacing; 3],
    count: usize,
) -> Result<Gemm> {
    let precision = precision(compute, operands.each_ref().map(Operand::element))?;
    let [a, b, c] =
        [0, 1, 2].map(|index| Batched { first: operands[index].clone(), spacing: spacings[index] });
    Ok(Gemm { precision, count, alpha, a, b, beta, d: c.clone(), c, epilogue: None })
}

impl Cx<'_> {
    fn gemm(
        &mut self,
        compute: Format,
        [alpha, beta]: [Slot; 2],
        operands: [Operand; 3],
        spacings: [Spacing; 3],
        count: usize,
    ) -> Result<Work> {
        let element = Element { format: compute, is_complex: operands[2].element().is_complex };
        let factors = [self.scalar_of(alpha, element)?, self.scalar_of(beta, element)?];
        let gemm = plan(compute, factors, operands, spacings, count)?;
        Ok(work(move |memory| gemm.run(memory)))
    }

    /// A product of a matrix and a vector. In a name such as `cublasHSHgemvBatched`, the three letters are the types of
    /// the inputs, the sums and the result.
    fn gemv(
        &mut self,
        factors: [Slot; 2],
        a: Operand,
        [x, y]: [Buffer; 2],
        [incx, incy]: [i64; 2],
        spacings: [Spacing; 3],
        count: usize,
    ) -> Result<Work> {
        let compute = if self.is_named("}S") { F32 } else { self.element.format };
        let y = if self.is_named("}SS") { y.of(F32.real()) } else { y };
        // An empty matrix leaves `y` as it is.
        let count = if a.count() == 0 { 0 } else { count };
        let x = vector(x, a.columns(), incx)?;
        let y = vector(y, a.rows(), incy)?;
        self.gemm(compute, factors, [a, x, y], spacings, count)
    }

    /// Several batches of products, each with its own shape. `sizes` point to arrays with an entry for each group: `m`,
    /// `n`, `k`, the three leading dimensions, and the number of products.
    fn grouped(
        &mut self,
        compute: Format,
        [alpha, beta]: [Slot; 2],
        operations: [Slot; 2],
        sizes: [Slot; 7],
        mut buffers: [Buffer; 3],
        groups: usize,
    ) -> Result<Work> {
        let transa = self.ints(operations[0], groups)?;
        let transb = self.ints(operations[1], groups)?;
        let alpha = self.scalars(alpha, compute.real(), groups)?;
        let beta = self.scalars(beta, compute.real(), groups)?;
        let mut arrays = Vec::new();
        for pointer in sizes {
            let array = if self.function.is_wide {
                self.array(pointer, groups)?
            } else {
                self.ints(pointer, groups)?
            };
            arrays.push(array.into_iter().map(size).collect::<Result<Vec<_>>>()?);
        }
        let mut products = Vec::new();
        for group in 0..groups {
            let [m, n, k, lda, ldb, ldc, count] = std::array::from_fn(|index| arrays[index][group]);
            let operations = [Trans::of(transa[group] as u64)?, Trans::of(transb[group] as u64)?];
            let operands = matrices(operations, [m, n, k], buffers, [lda, ldb, ldc])?;
            products.push(plan(compute, [alpha[group], beta[group]], operands, POINTERS, count)?);
            buffers = buffers.map(|it| it.of(Format::I64.real()).offset(count as i64).of(it.element));
        }
        Ok(work(move |memory| products.iter().try_for_each(|gemm| gemm.run(memory))))
    }
}
