//! cuDNN. It has one algorithm for everything, which needs no workspace.

pub mod backend;
pub mod convolution;
mod graph;
pub mod layers;
mod normalization;
mod recurrent;
mod temporal;
pub mod tensors;

use rewarp_routines::neural::{Graph, Output};
use rewarp_routines::{Format, Operand};

use crate::context::{Cx, Slot};
use crate::error::{Result, Status, ensure};
use crate::library::Library;
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Value, Work, work};

/// The version to report. Programs refuse a minor version older than their headers, so this has the highest possible.
const VERSION: [u32; 3] = [9, 99, 0];
const MAJOR_WEIGHT: u32 = 10_000;

/// Variables that make PyTorch use its own kernels for attention: one for its later releases, and one for its earlier
/// ones. On Hopper it would otherwise choose so new a cuDNN, and raise an error when rewarp declines.
pub const ATTENTION_VARIABLES: [(&str, &str); 2] =
    [("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1"), ("TORCH_CUDNN_SDPA_PREFERRED", "0")];

pub static LIBRARY: Library = Library {
    sonames: &["libcudnn.so.9"],
    markers: &["cudnnCreate"],
    names: include_str!("../names/cudnn.txt"),
    rows: &[
        ROWS,
        tensors::ROWS,
        convolution::ROWS,
        layers::ROWS,
        normalization::ROWS,
        recurrent::ROWS,
        temporal::ROWS,
        backend::ROWS,
    ],
    statuses: &[
        (Status::Success, 0, "CUDNN_STATUS_SUCCESS"),
        (Status::InvalidValue, 2000, "CUDNN_STATUS_BAD_PARAM"),
        (Status::NotSupported, 3000, "CUDNN_STATUS_NOT_SUPPORTED"),
        (Status::AllocationFailed, 4004, "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        (Status::ExecutionFailed, 5000, "CUDNN_STATUS_EXECUTION_FAILED"),
    ],
    versions: [VERSION; 2],
};

#[cfg(test)]
pub const CONSTANTS: &[&[(&str, i64)]] = &[
    tensors::CONSTANTS,
    convolution::CONSTANTS,
    layers::CONSTANTS,
    normalization::CONSTANTS,
    recurrent::CONSTANTS,
    temporal::CONSTANTS,
    backend::CONSTANTS,
    graph::CONSTANTS,
];
#[cfg(test)]
pub use {backend::attribute, convolution::Performance};

calls! { cx;
    "cudnnCreate"(out: Host) => cx.create_handle(out);
    "cudnnSetStream"(handle: Handle, stream: Stream) => cx.set(&handle, &[(STREAM, stream as i64)]);
    "cudnnGetStream"(handle: Handle, out: Host) => cx.put(out, cx.stream);
    "cudnnGetVersion"() => Value(cx.version_number(MAJOR_WEIGHT)?.into());
    "cudnnGetCudartVersion"() => cx.runtime_version();
    #[Query] "cudnnGetProperty"(property: Property, out: Host) => cx.put_property(property, out);
    "cudnnGetErrorString"(status: Int32) => cx.status_name(status);
    "cudnnGetLastErrorString"(message: Host, size: LongSize) => cx.write(message, &[0][..size.min(1)]);
    "cudnn{Graph,Ops,Cnn,Adv}VersionCheck"() => ();
    "cudnnCreate{Tensor,Filter,Convolution,Activation,Pooling,OpTensor,Dropout,RNN,RNNData,SpatialTransformer,CTCLoss}Descriptor"
        (out: Host) => cx.create(out, Object::default());
    "cudnnDestroy{Tensor,Filter,Convolution,Activation,Pooling,OpTensor,Dropout,RNN,RNNData,SpatialTransformer,CTCLoss}Descriptor"
        | "cudnnDestroy" | "cudnnBackendDestroyDescriptor"(descriptor: Host) => cx.destroy(descriptor);
}

fn run(graph: Graph) -> Result<Work> {
    ensure(graph.is_valid())?;
    Ok(work(move |memory| graph.run(memory)))
}

impl Cx<'_> {
    /// A scaling factor for `tensor`: a double for doubles, and otherwise a float.
    fn factor(&mut self, pointer: Slot, tensor: &Operand) -> Result<f64> {
        let format = if tensor.element().format == Format::F64 { Format::F64 } else { Format::F32 };
        self.host_number(pointer, format)
    }

    fn host_number(&mut self, pointer: Slot, format: Format) -> Result<f64> {
        let value = format.real().decode(&self.read(pointer, format.bytes())?).re;
        self.show(pointer, || value.to_string());
        Ok(value)
    }

    fn output(&mut self, alpha: Slot, beta: Slot, to: Operand) -> Result<Output> {
        Ok(Output { alpha: self.factor(alpha, &to)?, beta: self.factor(beta, &to)?, to })
    }

    /// Writes as many of `values` as there is room for, each as an `int`.
    fn put_ints(&mut self, out: Slot, room: usize, values: &[i64]) -> Result {
        let bytes: Vec<u8> =
            values.iter().take(room).flat_map(|&value| (value as i32).to_le_bytes()).collect();
        self.write(out, &bytes)
    }

    fn put_each(&mut self, outs: &[Slot], values: &[i64]) -> Result {
        ensure(outs.len() == values.len())?;
        outs.iter().zip(values).try_for_each(|(&out, &value)| self.put_optional(out, value as i32))
    }
}
