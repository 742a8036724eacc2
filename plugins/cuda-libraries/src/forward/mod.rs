//! Makes a recorded call again, to the real library. This runs in the process that holds the GPU's driver.
//!
//! The program has only met rewarp's handles, algorithms and sizes of workspaces. So each call gets real descriptors
//! that are made from its record, and an algorithm and a workspace that are chosen here.

mod blas;
mod call;
mod dnn;
mod fft;
mod gpu;
mod graph;
mod rand;
mod solver;
mod sparse;

use std::collections::HashMap;

use crate::library::{self, Library};
use crate::record::Record;
use call::Call;
use gpu::{Gpu, Kept};

#[cfg(test)]
pub const CONSTANTS: &[&[(&str, i64)]] = &[graph::CONSTANTS, rand::CONSTANTS];

/// Calls a function of the real library or of the driver, and gives its status. The first list has the integers and
/// the pointers, and the second the bits of the floating-point arguments.
pub type Real<'a> = &'a mut dyn FnMut(&str, &[u64], &[u64]) -> Result<u32>;

/// Why a call could not be made, or what it returned.
pub struct Failed(pub String);

type Result<T = ()> = std::result::Result<T, Failed>;

impl From<crate::Error> for Failed {
    fn from(_: crate::Error) -> Self {
        Self("the arguments are not those of a call to a library".into())
    }
}

/// Parts of the names of the functions that are never forwarded. rewarp's routines run those even where there is a GPU.
const KEPT_ON_THE_CPU: [&str; 7] = [
    // The real library lays out their weights and states in its own way.
    "cudnnRNN",
    "cudnnSetDropout",
    // Their records lack descriptors.
    "cudnnCTCLoss",
    "cudnnSpatialTf",
    // The real library keeps state from the call that counts the entries to the one that stores them.
    "csrgeam2",
    "SpGEMM",
    "DenseToSparse",
];

type Forward = fn(&mut Gpu<'_>, &mut Call<'_>) -> Result;

static LIBRARIES: [(&Library, Forward); 7] = [
    (&crate::blas::LIBRARY, blas::forward),
    (&crate::lt::LIBRARY, blas::forward_light),
    (&crate::dnn::LIBRARY, dnn::forward),
    (&crate::fft::LIBRARY, fft::forward),
    (&crate::rand::LIBRARY, rand::forward),
    (&crate::solver::LIBRARY, solver::forward),
    (&crate::sparse::LIBRARY, sparse::forward),
];

/// The file names that the library of `symbol` may have, the newest first.
pub fn sonames(symbol: &str) -> &'static [&'static str] {
    library::owner(symbol).map_or(&[], |library| library.sonames)
}

pub fn is_soname(name: &str) -> bool {
    library::ALL.iter().any(|library| library.sonames.contains(&name))
}

/// Whether the real library can make the call that a launch with these arguments stands for.
pub fn is_forwarded(symbol: &str, arguments: &[u8]) -> bool {
    if symbol.starts_with("curand") {
        let record =
            library::function(symbol).and_then(|it| Record::from_bytes(arguments, it.row.parameters.len()));
        return record.is_some_and(|record| rand::is_forwarded(&record));
    }
    !KEPT_ON_THE_CPU.iter().any(|part| symbol.contains(part))
}

#[derive(Default)]
pub struct Forwarder {
    /// What is kept between calls, for each stream, since streams cannot share a workspace.
    kept: HashMap<u64, Kept>,
}

impl Forwarder {
    /// `arguments` are those of a launch of `symbol`, and `stream` is the driver's.
    pub fn call(&mut self, real: Real<'_>, symbol: &str, arguments: &[u8], stream: u64) -> Result {
        let mut call = Call::new(symbol, arguments)?;
        let way = LIBRARIES.iter().find(|(library, _)| std::ptr::eq(*library, call.function.library));
        let (_, forward) = way.ok_or(crate::error::INVALID)?;
        crate::error::ensure(is_forwarded(symbol, arguments))?;
        let mut gpu = Gpu::new(real, stream, self.kept.entry(stream).or_default());
        let result = forward(&mut gpu, &mut call);
        result.and(gpu.destroy_descriptors())
    }
}
