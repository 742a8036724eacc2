//! cuSOLVER: dense factorisations, and solvers of dense and sparse systems.

mod decompositions;
mod factorizations;
mod systems;

use rewarp_routines::{Buffer, Format};

use crate::context::{Cx, Slot};
use crate::error::{Result, Status};
use crate::library::Library;
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};
#[cfg(test)]
pub use decompositions::CONSTANTS;

pub static LIBRARY: Library = Library {
    sonames: &["libcusolver.so.12", "libcusolver.so.11"],
    markers: &["cusolverDnCreate"],
    names: include_str!("../names/cusolver.txt"),
    rows: &[ROWS, factorizations::ROWS, decompositions::ROWS, systems::ROWS],
    statuses: &[
        (Status::Success, 0, "CUSOLVER_STATUS_SUCCESS"),
        (Status::NotInitialized, 1, "CUSOLVER_STATUS_NOT_INITIALIZED"),
        (Status::AllocationFailed, 2, "CUSOLVER_STATUS_ALLOC_FAILED"),
        (Status::InvalidValue, 3, "CUSOLVER_STATUS_INVALID_VALUE"),
        (Status::ExecutionFailed, 6, "CUSOLVER_STATUS_EXECUTION_FAILED"),
        (Status::NotSupported, 9, "CUSOLVER_STATUS_NOT_SUPPORTED"),
    ],
    versions: [[11, 7, 5], [12, 0, 4]],
};

const MAJOR_WEIGHT: u32 = 1000;

/// A field of a handle.
pub const DETERMINISM: &str = "deterministic_mode";
/// The fields of the settings of a Jacobi method.
pub const TOLERANCE: &str = "tolerance";
pub const MOST_SWEEPS: &str = "max_sweeps";
pub const SORTS: &str = "sort_eig";

calls! { cx;
    "cusolver{Dn,Sp}Create"(out: Host) => cx.create_handle(out);
    "cusolverDnCreate{Params,SyevjInfo,GesvdjInfo}"(out: Host) => cx.create(out, Object::default());
    "cusolver{Dn,Sp}Destroy" | "cusolverDnDestroy{Params,SyevjInfo,GesvdjInfo}"(handle: Host) => cx.destroy(handle);
    "cusolver{Dn,Sp}SetStream"(handle: Handle, stream: Stream) => cx.set(&handle, &[(STREAM, stream as i64)]);
    "cusolver{Dn,Sp}GetStream"(handle: Handle, out: Host) => cx.put(out, cx.stream);
    #[Query] "cusolverGetVersion"(out: Host) => cx.version_number(MAJOR_WEIGHT).and_then(|it| cx.put(out, it));
    #[Query] "cusolverGetProperty"(property: Property, out: Host) => cx.put_property(property, out);
    // These are for the real library. The routines' results are deterministic, sorted, and as exact as doubles allow.
    "cusolverDnSetDeterministicMode"(handle: Handle, mode: Int32) => cx.set(&handle, &[(DETERMINISM, mode)]);
    "cusolverDnX{syevj,gesvdj}SetTolerance"(settings: Desc, tolerance: Double) => cx.set(&settings, &[(TOLERANCE, tolerance.to_bits() as i64)]);
    "cusolverDnX{syevj,gesvdj}SetMaxSweeps"(settings: Desc, value: Int32) => cx.set(&settings, &[(MOST_SWEEPS, value)]);
    "cusolverDnX{syevj,gesvdj}SetSortEig"(settings: Desc, value: Int32) => cx.set(&settings, &[(SORTS, value)]);
}

fn integers(buffer: Buffer) -> Buffer {
    buffer.of(Format::I32.real())
}

impl Cx<'_> {
    /// Answers a query for a workspace's size. None is used, but programs may take a size of zero for a failure.
    fn put_elements(&mut self, out: Slot) -> Result {
        self.put(out, 1_i32)
    }

    fn put_bytes(&mut self, on_device: Slot, on_host: Slot) -> Result {
        self.put(on_device, 1_u64)?;
        self.put(on_host, 0_u64)
    }

    /// Adds to `routine` that it gives the host `count` zeros, if it wants them. They stand for the iterations or the errors
    /// of an algorithm that only the real library has.
    fn with_zeros(
        &mut self,
        handle: &Descriptor,
        figures: Slot,
        format: Format,
        count: usize,
        routine: Work,
    ) -> Result<Work> {
        if figures.word == 0 {
            return Ok(routine);
        }
        let figures = self.results(handle, figures, format.real(), count)?;
        Ok(work(move |memory| {
            routine(memory)?;
            (0..count).try_for_each(|index| memory.put(figures.offset(index as i64), 0.0))
        }))
    }
}
