//! The routines behind the Basic Linear Algebra Subprograms (BLAS).
//!
//! They take operands that have been checked already, and know nothing of any library's API.

mod band;
mod blame;
mod epilogue;
mod gemm;
mod structured;
mod vector;

pub use band::{Band, Storage, Triangle};
pub use epilogue::{Activation, BiasGradient, Epilogue, Scale};
pub use gemm::{Gemm, Precision, add, scale_by_diagonal};
pub use structured::{RankUpdate, Side, Structure, StructuredProduct, Triangular, convert};
pub use vector::{
    Extreme, Reduction, axpy, copy, givens, make_rotation, reduce, rotate, rotate_modified, scale, swap,
};

pub(crate) use band::Columns;
pub(crate) use vector::position;
