//! Passes a call of cuBLAS or cuBLASLt on to the real library, with real descriptors in place of rewarp's.

use super::call::Call;
use super::gpu::{Gpu, address};
use super::{Failed, Result};
use crate::blas::SETTINGS;
use crate::lt::algorithm::Excluded;
use crate::lt::{HEURISTIC_RESULT_BYTES, layout, preference, product, transform};
use crate::object::Object;
use crate::row::Attributes;

/// A kind of descriptor of cuBLASLt.
struct Kind {
    /// How the names of its functions begin.
    name: &'static str,
    attributes: Attributes,
    /// The attributes that its `Create` function takes as arguments.
    first: &'static [&'static str],
}

const LAYOUT: Kind = Kind {
    name: "cublasLtMatrixLayout",
    attributes: layout::ALL,
    first: &[layout::TYPE, layout::ROWS, layout::COLS, layout::LD],
};
const PRODUCT: Kind = Kind {
    name: "cublasLtMatmulDesc",
    attributes: product::ALL,
    first: &[product::COMPUTE_TYPE, product::SCALE_TYPE],
};
const TRANSFORM: Kind =
    Kind { name: "cublasLtMatrixTransformDesc", attributes: transform::ALL, first: &[transform::SCALE_TYPE] };
const PREFERENCE: Kind = Kind { name: "cublasLtMatmulPreference", attributes: preference::ALL, first: &[] };

/// What the library assumes of each matrix, unless a preference says otherwise.
const DEFAULT_ALIGNMENT: u64 = 256;

impl Kind {
    fn create(&self, gpu: &mut Gpu<'_>, object: &Object) -> Result<u64> {
        let first: Vec<u64> = self.first.iter().map(|key| object.word_or(key, 0)).collect();
        let handle =
            gpu.descriptor(&format!("{}Create", self.name), &first, &format!("{}Destroy", self.name))?;
        for attribute in self.attributes.all.iter().filter(|it| !self.first.contains(&it.name)) {
            if let Ok(mut word) = object.word(attribute.name) {
                let arguments = [handle, attribute.number as u64, address(&mut word), attribute.bytes as u64];
                gpu.call(&format!("{}SetAttribute", self.name), &arguments)?;
            }
        }
        Ok(handle)
    }
}

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let handle = gpu.handle("cublasCreate_v2", Some("cublasSetStream_v2"))?;
    gpu.call("cublasSetPointerMode_v2", &[handle, call.has_device_scalars().into()])?;
    let settings = call.object("handle")?;
    for (key, setter) in SETTINGS {
        gpu.keep_set(setter, handle, settings.word_or(key, 0), 0)?;
    }
    call.set("handle", handle);
    call.make(gpu)
}

/// Forwards a call of cuBLASLt.
pub fn forward_light(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let operation = if call.symbol == "cublasLtMatmul" { &PRODUCT } else { &TRANSFORM };
    call.describe(|name, object| if name == "operation" { operation } else { &LAYOUT }.create(gpu, object))?;
    call.set("handle", gpu.handle("cublasLtCreate", None)?);
    call.set("stream", gpu.stream);
    let mut found = [0_u64; HEURISTIC_RESULT_BYTES / size_of::<u64>()];
    if call.has("algo") {
        let is_chosen = choose(gpu, call, address(&mut found))?;
        // A result begins with its algorithm. Without one, the library chooses by its default preferences.
        call.set("algo", if is_chosen { address(&mut found) } else { 0 });
    }
    call.make(gpu)
}

/// Asks the library's heuristics for an algorithm, and returns true if it has put one at the address `result`. It asks
/// only if the program has ruled something out, or a matrix is less aligned than the library assumes.
fn choose(gpu: &mut Gpu<'_>, call: &mut Call<'_>, result: u64) -> Result<bool> {
    let mut wanted = Object::default();
    for (key, word) in Excluded::of(&call.take_words("algo")).preferences() {
        wanted.set(key, word);
    }
    let bias = call.object("operation")?.word_or(product::BIAS_POINTER, 0);
    for (key, pointer) in [
        (preference::MIN_ALIGNMENT_A_BYTES, call.get("a")?),
        (preference::MIN_ALIGNMENT_B_BYTES, call.get("b")?),
        (preference::MIN_ALIGNMENT_C_BYTES, call.get("c")? | bias),
        (preference::MIN_ALIGNMENT_D_BYTES, call.get("d")? | bias),
    ] {
        if !pointer.is_multiple_of(DEFAULT_ALIGNMENT) {
            wanted.set(key, 1 << pointer.trailing_zeros());
        }
    }
    if wanted.0.is_empty() {
        return Ok(false);
    }
    wanted.set(preference::MAX_WORKSPACE_BYTES, call.get("workspace_bytes")?);

    let mut count = 0_u32;
    let names = ["handle", "operation", "a_layout", "b_layout", "c_layout", "d_layout"];
    let mut arguments = names.iter().map(|name| call.get(name)).collect::<Result<Vec<_>>>()?;
    arguments.extend([PREFERENCE.create(gpu, &wanted)?, 1, result, address(&mut count)]);
    gpu.call("cublasLtMatmulAlgoGetHeuristic", &arguments)?;
    if count == 0 {
        return Err(Failed("cuBLASLt has no algorithm for this product's alignments and preferences".into()));
    }
    Ok(true)
}
