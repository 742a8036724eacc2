//! Numerical routines on device memory: what the software device runs in place of a vendor's libraries.
//!
//! A routine loads its operands into dense arrays, computes, and stores its results. [`Memory`] sees every load and
//! store, so no routine has to declare what it touches.
//!
//! The bits of a result depend on neither the machine nor the number of cores. Every sum has one fixed order, functions
//! come from the `libm` crate, and all NaNs are stored alike. Sizes and addresses may come from a trace.

pub mod blas;
pub mod check;
mod element;
mod elementwise;
pub mod fourier;
pub mod lapack;
mod matrix;
mod memory;
pub mod neural;
mod number;
mod operand;
mod product;
pub mod random;
pub mod sparse;

pub use element::{Element, Format};
pub use matrix::Matrix;
pub use memory::{Blame, Error, Memory, Result, Use};
pub use number::{Complex, Number};
pub use operand::{Axis, Batched, Buffer, Operand, Operation, Scalar, Spacing};

/// Calls a function that is generic in its [`Number`], with real or complex doubles as `element` needs.
macro_rules! in_field {
    ($element:expr, $function:ident($($argument:expr),*)) => {
        if $element.is_complex { $function::<$crate::Complex>($($argument),*) } else { $function::<f64>($($argument),*) }
    };
}
pub(crate) use in_field;
