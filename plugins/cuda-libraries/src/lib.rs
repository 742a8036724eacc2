//! cuBLAS, cuDNN and their relatives, cut at their public APIs.
//!
//! Each function is a row of a table. A row either changes a descriptor, or plans work for the device. Such a call becomes
//! a launch of [`LibraryCalls`], whose arguments hold the call whole, with the descriptors and host memory that it used.
//! To execute the launch is to run the same row on those, so a trace's arguments get the checks that a program's get.

#[macro_use]
mod row;

mod blas;
mod compiler;
#[cfg(test)]
mod conformance;
mod context;
mod dnn;
mod error;
mod execution;
mod fft;
mod forward;
mod library;
mod lt;
mod module;
mod object;
mod parameters;
mod pools;
mod rand;
mod record;
mod session;
mod solver;
mod sparse;
mod tensors;

pub use compiler::variables;
pub use dnn::ATTENTION_VARIABLES;
pub use error::{Error, Status};
pub use forward::{Failed, Forwarder, Real, is_forwarded, is_soname, sonames};
pub use library::{dormant, failure, is_function, libraries, role};
pub use module::{LibraryCalls, Routine, Scrutiny, one_step};
pub use row::Work;
pub use session::{Copy, Libraries, OBSERVED, Runtime};
pub use tensors::Tensors;
