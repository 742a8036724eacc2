//! Passes a call of cuBLAS or cuBLASLt on to the real library, with real descriptors in place of rewarp's.

use super::Result;
use super::call::Call;
use super::gpu::{Gpu, address};
use crate::blas::SETTINGS;
use crate::lt::{layout, product, transform};
use crate::object::Object;
use crate::row::Attributes;

/// A kind of descriptor of cuBLASLt.
struct Kind {
    /// How the names of its functions begin.
    name: &'static str,
    attributes: Attributes,
    /// Those that it is created with.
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
        gpu.call(setter, &[handle, settings.word_or(key, 0)])?;
    }
    call.set("handle", handle);
    call.make(gpu)
}

pub fn forward_light(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let operation = if call.symbol == "cublasLtMatmul" { &PRODUCT } else { &TRANSFORM };
    call.describe(|name, object| if name == "operation" { operation } else { &LAYOUT }.create(gpu, object))?;
    call.set("handle", gpu.handle("cublasLtCreate", None)?);
    call.set("stream", gpu.stream);
    // Without one, the library chooses.
    call.set("algo", 0);
    call.make(gpu)
}
