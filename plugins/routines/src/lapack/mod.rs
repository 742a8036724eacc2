//! Factorisations of dense matrices, with the conventions of LAPACK.
//!
//! Each routine takes a batch. A status is a 32-bit integer for each matrix, and is not stored through a null pointer.

mod cholesky;
mod indefinite;
mod jacobi;
mod lu;
mod qr;
mod reduction;
mod schur;

pub use cholesky::Cholesky;
pub use indefinite::Indefinite;
pub use jacobi::{Eigen, Singular};
pub use lu::Lu;
pub use qr::Qr;
pub use reduction::Reduction;
pub use schur::GeneralEigen;

use crate::memory::room_for;
use crate::{Buffer, Memory, Result};

/// Runs `each` with every index of a batch, and stores the status that it returns.
fn batch(
    memory: &mut Memory,
    count: usize,
    statuses: Option<Buffer>,
    mut each: impl FnMut(&mut Memory, usize) -> Result<usize>,
) -> Result {
    for index in 0..room_for(&[count])? {
        let status = each(memory, index)?;
        if let Some(statuses) = statuses.and_then(Buffer::optional) {
            memory.put(statuses.offset(index as i64), status as f64)?;
        }
    }
    Ok(())
}
