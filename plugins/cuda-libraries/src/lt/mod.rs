//! cuBLASLt: its descriptors, and its one algorithm.

pub mod algorithm;
mod matmul;

use rewarp_api::plugin::Plain;

use self::algorithm::Excluded;
use crate::blas::{MAJOR_WEIGHT, STATUSES, VERSIONS};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::library::Library;
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Attribute, Attributes, Value, work};
#[cfg(test)]
pub use matmul::CONSTANTS;

pub static LIBRARY: Library = Library {
    sonames: &["libcublasLt.so.13", "libcublasLt.so.12"],
    markers: &["cublasLtCreate"],
    names: include_str!("../names/cublasLt.txt"),
    rows: &[ROWS, algorithm::ROWS],
    statuses: STATUSES,
    versions: VERSIONS,
};

/// The size of `cublasLtMatmulHeuristicResult_t`. rewarp's is all zeros, but for an [`Excluded`] at its start.
pub const HEURISTIC_RESULT_BYTES: usize = 96;
/// The algorithm comes first in a result.
pub const ALGORITHM_BYTES: usize = 64;

attributes! {
    layout "CUBLASLT_MATRIX_LAYOUT_" {
        TYPE = 0: u32 = 0,
        ORDER = 1: i32 = 0,
        ROWS = 2: u64 = 0,
        COLS = 3: u64 = 0,
        LD = 4: i64 = 0,
        BATCH_COUNT = 5: i32 = 1,
        STRIDED_BATCH_OFFSET = 6: i64 = 0,
        PLANE_OFFSET = 7: i64 = 0,
        BATCH_MODE = 8: i32 = 0,
    }
    product "CUBLASLT_MATMUL_DESC_" {
        COMPUTE_TYPE = 0: i32 = 0,
        SCALE_TYPE = 1: i32 = 0,
        POINTER_MODE = 2: i32 = 0,
        TRANSA = 3: i32 = 0,
        TRANSB = 4: i32 = 0,
        TRANSC = 5: i32 = 0,
        EPILOGUE = 7: u32 = 1,
        BIAS_POINTER = 8: u64 = 0,
        BIAS_BATCH_STRIDE = 10: i64 = 0,
        EPILOGUE_AUX_POINTER = 11: u64 = 0,
        EPILOGUE_AUX_LD = 12: i64 = 0,
        EPILOGUE_AUX_BATCH_STRIDE = 13: i64 = 0,
        ALPHA_VECTOR_BATCH_STRIDE = 14: i64 = 0,
        SM_COUNT_TARGET = 15: i32 = 0,
        A_SCALE_POINTER = 17: u64 = 0,
        B_SCALE_POINTER = 18: u64 = 0,
        C_SCALE_POINTER = 19: u64 = 0,
        D_SCALE_POINTER = 20: u64 = 0,
        AMAX_D_POINTER = 21: u64 = 0,
        EPILOGUE_AUX_DATA_TYPE = 22: i32 = -1,
        FAST_ACCUM = 25: i8 = 0,
        BIAS_DATA_TYPE = 26: i32 = -1,
        A_SCALE_MODE = 31: i32 = 0,
        B_SCALE_MODE = 32: i32 = 0,
    }
    transform "CUBLASLT_MATRIX_TRANSFORM_DESC_" {
        SCALE_TYPE = 0: i32 = 0,
        POINTER_MODE = 1: i32 = 0,
        TRANSA = 2: i32 = 0,
        TRANSB = 3: i32 = 0,
    }
    preference "CUBLASLT_MATMUL_PREF_" {
        SEARCH_MODE = 0: u32 = 0,
        MAX_WORKSPACE_BYTES = 1: u64 = 0,
        REDUCTION_SCHEME_MASK = 3: u32 = 7,
        MIN_ALIGNMENT_A_BYTES = 5: u32 = 256,
        MIN_ALIGNMENT_B_BYTES = 6: u32 = 256,
        MIN_ALIGNMENT_C_BYTES = 7: u32 = 256,
        MIN_ALIGNMENT_D_BYTES = 8: u32 = 256,
        MAX_WAVES_COUNT = 9: f32 = 0,
        IMPL_MASK = 12: u64 = -1,
    }
}

calls! { cx;
    "cublasLtCreate"(out: Host) => cx.create_handle(out);
    "cublasLtDestroy" | "cublasLtMatrixLayoutDestroy" | "cublasLtMatmulDescDestroy" | "cublasLtMatrixTransformDescDestroy"
        | "cublasLtMatmulPreferenceDestroy"(handle: Host) => cx.destroy(handle);
    "cublasLtGetVersion"() => Value(cx.version_number(MAJOR_WEIGHT)?.into());
    "cublasLtGetCudartVersion"() => cx.runtime_version();
    #[Query] "cublasLtGetProperty"(property: Property, out: Host) => cx.put_property(property, out);
    "cublasLtGetStatusName" | "cublasLtGetStatusString"(status: Int32) => cx.status_name(status);

    "cublasLtMatrixLayoutCreate"(out: Host, element: Int32, rows: Long, columns: Long, ld: Long) =>
        cx.create(out, new_layout(element, rows, columns, ld));
    "cublasLtMatrixLayoutInit_internal"(at: Host, size: Long, element: Int32, rows: Long, columns: Long, ld: Long) =>
        cx.initialize(at, new_layout(element, rows, columns, ld));
    "cublasLtMatmulDescCreate"(out: Host, compute: Int32, scale: Int32) =>
        cx.create(out, Object::of(&[(product::COMPUTE_TYPE, compute), (product::SCALE_TYPE, scale)]));
    "cublasLtMatmulDescInit_internal"(at: Host, size: Long, compute: Int32, scale: Int32) =>
        cx.initialize(at, Object::of(&[(product::COMPUTE_TYPE, compute), (product::SCALE_TYPE, scale)]));
    "cublasLtMatrixTransformDescCreate"(out: Host, scale: Int32) => cx.create(out, Object::of(&[(transform::SCALE_TYPE, scale)]));
    "cublasLtMatrixTransformDescInit_internal"(at: Host, size: Long, scale: Int32) => cx.initialize(at, Object::of(&[(transform::SCALE_TYPE, scale)]));
    "cublasLtMatmulPreferenceCreate"(out: Host) => cx.create(out, Object::default());
    "cublasLtMatmulPreferenceInit_internal"(at: Host, size: Long) => cx.initialize(at, Object::default());
    "cublasLtMatrixLayoutSetAttribute" | "cublasLtMatmulDescSetAttribute" | "cublasLtMatrixTransformDescSetAttribute"
        | "cublasLtMatmulPreferenceSetAttribute"(descriptor: Desc, number: Int32, buffer: Host, size: LongSize) => {
        let attribute = cx.attribute(number)?;
        ensure(size == attribute.bytes)?;
        let mut bytes = cx.read(buffer, size)?;
        let is_negative = bytes.last().is_some_and(|&byte| (byte as i8) < 0);
        bytes.resize(size_of::<i64>(), if is_negative { u8::MAX } else { 0 });
        cx.set(&descriptor, &[(attribute.name, i64::from_bytes(&bytes))])
    };
    "cublasLtMatrixLayoutGetAttribute" | "cublasLtMatmulDescGetAttribute" | "cublasLtMatrixTransformDescGetAttribute"
        | "cublasLtMatmulPreferenceGetAttribute"(descriptor: Desc, number: Int32, buffer: Host, size: LongSize, written: Host) => {
        let attribute = cx.attribute(number)?;
        ensure(size == attribute.bytes || size == 0)?;
        cx.put_optional(written, attribute.bytes as u64)?;
        cx.write(buffer, &descriptor.word_or(attribute.name, attribute.default as u64).to_le_bytes()[..size])
    };

    #[Query] "cublasLtMatmulAlgoGetHeuristic"(handle: Host, operation: Desc, a: Desc, b: Desc, c: Desc, d: Desc, preference: MaybeDesc,
        wanted: Size, results: Host, count: Host) => {
        ensure(wanted > 0)?;
        cx.put(count, 0_i32)?;
        matmul::check(&operation, [&a, &b, &c, &d])?;
        cx.write(results, &[0; HEURISTIC_RESULT_BYTES])?;
        cx.put(results, preference.map(|it| Excluded::by(&it)).unwrap_or_default().words())?;
        cx.put(count, 1_i32)
    };
    #[Query] "cublasLtMatmulAlgoCheck"(handle: Host, operation: Desc, a: Desc, b: Desc, c: Desc, d: Desc, algo: Host, result: Host) => {
        matmul::check(&operation, [&a, &b, &c, &d])?;
        ensure(result.word != 0)?;
        let after_algorithm = Slot { word: result.word.wrapping_add(ALGORITHM_BYTES as u64), ..result };
        cx.write(after_algorithm, &[0; HEURISTIC_RESULT_BYTES - ALGORITHM_BYTES])
    };
    "cublasLtMatmul"(handle: Handle, operation: Desc, alpha: Either, a: Device, a_layout: Desc, b: Device, b_layout: Desc, beta: Either,
        c: Device, c_layout: Desc, d: Device, d_layout: Desc, algo: Host, workspace: Device, workspace_bytes: Long, stream: Stream) => {
        cx.stream = stream;
        if algo.word != 0 {
            cx.array::<u64>(algo, Excluded::WORDS)?;
        }
        let gemm = cx.matmul(&operation, [alpha, beta], [a, b, c, d], [&a_layout, &b_layout, &c_layout, &d_layout])?;
        work(move |memory| gemm.run(memory))
    };
    "cublasLtMatrixTransform"(handle: Handle, operation: Desc, alpha: Either, a: Device, a_layout: MaybeDesc, beta: Either,
        b: Device, b_layout: MaybeDesc, c: Device, c_layout: Desc, stream: Stream) => {
        cx.stream = stream;
        cx.transform(&operation, [(alpha, a, a_layout), (beta, b, b_layout)], c, &c_layout)
    };
}

fn new_layout(element: i64, rows: i64, columns: i64, leading: i64) -> Object {
    Object::of(&[
        (layout::TYPE, element),
        (layout::ROWS, rows),
        (layout::COLS, columns),
        (layout::LD, leading),
    ])
}

impl Cx<'_> {
    /// A descriptor in the program's own memory is known by its address.
    fn initialize(&mut self, at: Slot, object: Object) -> Result {
        self.program()?.libraries.insert(at.word, object);
        Ok(())
    }

    fn attribute(&self, number: i64) -> Result<&'static Attribute> {
        let kinds: [(&str, Attributes); 3] =
            [("Layout", layout::ALL), ("Transform", transform::ALL), ("Preference", preference::ALL)];
        let attributes =
            kinds.into_iter().find(|(kind, _)| self.is_named(kind)).map_or(product::ALL, |(_, all)| all);
        algorithm::find(attributes, number)
    }
}
