//! cuBLAS's functions for handles and their settings, and for copies between the host and the device.

use super::MAJOR_WEIGHT;
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::parameters::*;
use crate::session::Copy;

/// These settings let the library round or schedule differently. The routines need none of that.
const MATH_MODE: &str = "math_mode";
const ATOMICS_MODE: &str = "atomics_mode";
const SM_COUNT: &str = "sm_count";
const EMULATION: &str = "emulation";
/// The key of each setting in a handle, and the function that sets it in the real library.
pub const SETTINGS: [(&str, &str); 4] = [
    (MATH_MODE, "cublasSetMathMode"),
    (ATOMICS_MODE, "cublasSetAtomicsMode"),
    (SM_COUNT, "cublasSetSmCountTarget"),
    (EMULATION, "cublasSetEmulationStrategy"),
];

calls! { c;
    "cublasCreate_v2"(out: Host) => c.create_handle(out);
    "cublasDestroy_v2"(handle: Handle) => c.destroy(handle.slot);
    #[Query] "cublasGetVersion_v2"(handle: Host, out: Host) => c.version_number(MAJOR_WEIGHT).and_then(|it| c.put(out, it));
    #[Query] "cublasGetProperty"(property: Property, out: Host) => c.put_property(property, out);
    "cublasGetCudartVersion"() => c.runtime_version();
    "cublasGetStatusName" | "cublasGetStatusString"(status: Int32) => c.status_name(status);
    "cublasSetStream_v2"(handle: Handle, stream: Stream) => c.set(&handle, &[(STREAM, stream as i64)]);
    "cublasGetStream_v2"(handle: Handle, out: Host) => c.put(out, c.stream);
    "cublasSetWorkspace_v2"(handle: Handle, workspace: Device, bytes: LongSize) => ();
    "cublasSetPointerMode_v2"(handle: Handle, mode: Int32) => c.set_pointer_mode(&handle, mode);
    "cublasGetPointerMode_v2"(handle: Handle, out: Host) => c.put_setting(&handle, POINTER_MODE, out);
    "cublasSetMathMode"(handle: Handle, mode: Int32) => c.set(&handle, &[(MATH_MODE, mode)]);
    "cublasGetMathMode"(handle: Handle, out: Host) => c.put_setting(&handle, MATH_MODE, out);
    "cublasSetAtomicsMode"(handle: Handle, mode: Int32) => c.set(&handle, &[(ATOMICS_MODE, mode)]);
    "cublasGetAtomicsMode"(handle: Handle, out: Host) => c.put_setting(&handle, ATOMICS_MODE, out);
    "cublasSetSmCountTarget"(handle: Handle, count: Int32) => c.set(&handle, &[(SM_COUNT, count)]);
    "cublasGetSmCountTarget"(handle: Handle, out: Host) => c.put_setting(&handle, SM_COUNT, out);
    "cublasSetEmulationStrategy"(handle: Handle, strategy: Int32) => c.set(&handle, &[(EMULATION, strategy)]);
    "cublasGetEmulationStrategy"(handle: Handle, out: Host) => c.put_setting(&handle, EMULATION, out);

    "cublasSetVector" | "cublasGetVector"(n: Size, size: Size, x: Either, incx: Size, y: Either, incy: Size) =>
        c.copy([1, n], size, (x, incx), (y, incy), None);
    "cublasSetVectorAsync" | "cublasGetVectorAsync"(n: Size, size: Size, x: Either, incx: Size, y: Either, incy: Size, stream: Stream) =>
        c.copy([1, n], size, (x, incx), (y, incy), Some(stream));
    "cublasSetMatrix" | "cublasGetMatrix"(m: Size, n: Size, size: Size, a: Either, lda: Size, b: Either, ldb: Size) =>
        c.copy([m, n], size, (a, lda), (b, ldb), None);
    "cublasSetMatrixAsync" | "cublasGetMatrixAsync"(m: Size, n: Size, size: Size, a: Either, lda: Size, b: Either, ldb: Size, stream: Stream) =>
        c.copy([m, n], size, (a, lda), (b, ldb), Some(stream));
}

impl Cx<'_> {
    pub fn set_pointer_mode(&mut self, handle: &Descriptor, mode: i64) -> Result {
        ensure(matches!(mode, 0 | 1))?;
        self.set(handle, &[(POINTER_MODE, mode)]);
        Ok(())
    }

    /// Gives the program the `int` under `key`, which is zero until it is set.
    pub fn put_setting(&mut self, descriptor: &Descriptor, key: &str, out: Slot) -> Result {
        self.put(out, descriptor.word_or(key, 0) as u32)
    }

    /// Copies a matrix whose elements have `size` bytes. `from` and `to` are each a pointer and a leading dimension.
    fn copy(
        &mut self,
        [rows, columns]: [usize; 2],
        size: usize,
        from: (Slot, usize),
        to: (Slot, usize),
        stream: Option<u64>,
    ) -> Result {
        let (from, from_leading) = from;
        let (to, to_leading) = to;
        ensure(size > 0 && from_leading.min(to_leading) >= rows.max(1))?;
        let bytes = |elements: usize| elements.saturating_mul(size) as u64;
        let mut copy = Copy {
            to: to.word,
            to_pitch: bytes(to_leading),
            from: from.word,
            from_pitch: bytes(from_leading),
            width: bytes(rows),
            rows: columns as u64,
        };
        if from_leading == rows && to_leading == rows {
            let width = bytes(rows.saturating_mul(columns));
            copy = Copy { to_pitch: width, from_pitch: width, width, rows: 1, ..copy };
        }
        self.program()?.runtime.copy(copy, stream)
    }
}
