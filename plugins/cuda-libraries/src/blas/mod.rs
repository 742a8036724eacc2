//! cuBLAS: its statuses and enumerations, and the helpers that turn its arguments into matrices and vectors.
//!
//! The rows for its functions are in the other files. Each checks its arguments, and returns the work for
//! `rewarp_routines` to do.

mod factorizations;
mod handles;
mod level1;
mod level2;
mod level3;
pub mod products;

pub use handles::SETTINGS;
use rewarp_routines::Format::{F16, F32, F64, I32};
use rewarp_routines::blas::{Band, Side, Storage, Triangle};
use rewarp_routines::{Buffer, Format, Operand, Operation};

use crate::error::{Result, Status, ensure};
use crate::library::Library;

pub const STATUSES: &[(Status, u32, &str)] = &[
    (Status::Success, 0, "CUBLAS_STATUS_SUCCESS"),
    (Status::NotInitialized, 1, "CUBLAS_STATUS_NOT_INITIALIZED"),
    (Status::AllocationFailed, 3, "CUBLAS_STATUS_ALLOC_FAILED"),
    (Status::InvalidValue, 7, "CUBLAS_STATUS_INVALID_VALUE"),
    (Status::ExecutionFailed, 13, "CUBLAS_STATUS_EXECUTION_FAILED"),
    (Status::NotSupported, 15, "CUBLAS_STATUS_NOT_SUPPORTED"),
];
pub const VERSIONS: [[u32; 3]; 2] = [[12, 9, 1], [13, 1, 0]];
/// What the major version is multiplied by, where the version is given as one number.
pub const MAJOR_WEIGHT: u32 = 10_000;

pub static LIBRARY: Library = Library {
    sonames: &["libcublas.so.13", "libcublas.so.12"],
    markers: &["cublasCreate_v2"],
    names: include_str!("../names/cublas.txt"),
    rows: &[handles::ROWS, level1::ROWS, level2::ROWS, level3::ROWS, products::ROWS, factorizations::ROWS],
    statuses: STATUSES,
    versions: VERSIONS,
};

enumerations! {
    Trans: Operation {
        CUBLAS_OP_N = 0 => Operation::None,
        CUBLAS_OP_T = 1 => Operation::Transpose,
        CUBLAS_OP_C = 2 => Operation::Adjoint,
    }
    Fill: Triangle {
        CUBLAS_FILL_MODE_LOWER = 0 => Triangle::Lower,
        CUBLAS_FILL_MODE_UPPER = 1 => Triangle::Upper,
    }
    Unit: bool {
        CUBLAS_DIAG_NON_UNIT = 0 => false,
        CUBLAS_DIAG_UNIT = 1 => true,
    }
    SideMode: Side {
        CUBLAS_SIDE_LEFT = 0 => Side::Left,
        CUBLAS_SIDE_RIGHT = 1 => Side::Right,
    }
    ComputeType: Format {
        CUBLAS_COMPUTE_16F = 64 => F16,
        CUBLAS_COMPUTE_16F_PEDANTIC = 65 => F16,
        CUBLAS_COMPUTE_32F = 68 => F32,
        CUBLAS_COMPUTE_32F_PEDANTIC = 69 => F32,
        CUBLAS_COMPUTE_64F = 70 => F64,
        CUBLAS_COMPUTE_64F_PEDANTIC = 71 => F64,
        CUBLAS_COMPUTE_32I = 72 => I32,
        CUBLAS_COMPUTE_32I_PEDANTIC = 73 => I32,
        CUBLAS_COMPUTE_32F_FAST_16F = 74 => F32,
        CUBLAS_COMPUTE_32F_FAST_16BF = 75 => F32,
        CUBLAS_COMPUTE_32F_FAST_TF32 = 77 => F32,
        CUBLAS_COMPUTE_32F_EMULATED_16BFX9 = 78 => F32,
        CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT = 79 => F64,
        CUDA_R_32F = 0 => F32,
        CUDA_R_64F = 1 => F64,
        CUDA_R_16F = 2 => F16,
        CUDA_C_32F = 4 => F32,
        CUDA_C_64F = 5 => F64,
        CUDA_R_32I = 10 => I32,
    }
}

pub fn matrix(buffer: Buffer, rows: usize, columns: usize, leading: usize) -> Result<Operand> {
    ensure(leading >= rows.max(1))?;
    Ok(buffer.matrix(rows, columns, leading))
}

/// The matrix that has this shape after `operation`.
pub fn operated(
    buffer: Buffer,
    operation: Operation,
    [rows, columns]: [usize; 2],
    leading: usize,
) -> Result<Operand> {
    if operation == Operation::None {
        return matrix(buffer, rows, columns, leading);
    }
    Ok(matrix(buffer, columns, rows, leading)?.apply(operation))
}

/// A vector for a function of level 2, where the increment may not be zero.
fn vector(buffer: Buffer, len: usize, increment: i64) -> Result<Operand> {
    ensure(increment != 0)?;
    Ok(buffer.vector(len, increment))
}

pub fn triangle(buffer: Buffer, order: usize, fill: Triangle, leading: usize) -> Result<Band> {
    ensure(leading >= order.max(1))?;
    Ok(Band::triangle(buffer, order, fill, Storage::Full(leading)))
}

fn packed(buffer: Buffer, order: usize, fill: Triangle) -> Band {
    Band::triangle(buffer, order, fill, Storage::Packed)
}

/// The order of the square matrix that multiplies a `rows` by `columns` one from `side`.
pub fn order(side: Side, rows: usize, columns: usize) -> usize {
    if side == Side::Left { rows } else { columns }
}
