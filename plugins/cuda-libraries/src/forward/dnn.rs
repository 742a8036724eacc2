//! Passes the calls of cuDNN's older API on to the real library, and chooses an algorithm for those that need one.

use super::call::Call;
use super::gpu::{Gpu, address};
use super::{Failed, Result, graph};
use crate::dnn::convolution::{ALGORITHM, COMPUTE, DILATIONS, GROUPS, MATH_TYPE, PADDING, Performance};
use crate::dnn::layers::{COEFFICIENT, MODE, NAN, SWISH_BETA};
use crate::dnn::tensors::{FORMAT, SIZES, STRIDES, TYPE};
use crate::object::Object;

const MOST_ALGORITHMS: usize = 16;

/// A function that needs an algorithm.
struct Convolution {
    symbol: &'static str,
    /// Its pass, as the functions that list algorithms and workspace sizes spell it.
    pass: &'static str,
    /// The parameters for the two inputs and the result.
    tensors: [&'static str; 3],
}

const FUSED: &str = "cudnnConvolutionBiasActivationForward";
const CONVOLUTIONS: [Convolution; 4] = [
    Convolution {
        symbol: "cudnnConvolutionForward",
        pass: "Forward",
        tensors: ["x_desc", "w_desc", "y_desc"],
    },
    Convolution { symbol: FUSED, pass: "Forward", tensors: ["x_desc", "w_desc", "y_desc"] },
    Convolution {
        symbol: "cudnnConvolutionBackwardData",
        pass: "BackwardData",
        tensors: ["w_desc", "dy_desc", "dx_desc"],
    },
    Convolution {
        symbol: "cudnnConvolutionBackwardFilter",
        pass: "BackwardFilter",
        tensors: ["x_desc", "dy_desc", "dw_desc"],
    },
];

pub fn forward(gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
    let handle = gpu.handle("cudnnCreate", Some("cudnnSetStream"))?;
    if call.symbol == "cudnnBackendExecute" {
        return graph::execute(gpu, handle, &*call.object("plan")?, &*call.object("pack")?);
    }
    call.set("handle", handle);
    call.describe(|name, object| describe(gpu, name, object))?;
    if let Some(convolution) = CONVOLUTIONS.iter().find(|it| it.symbol == call.symbol) {
        convolution.prepare(gpu, call)?;
    }
    // The program has reserved no space for the extended forms, which do no more than the plain ones here.
    let is_normalization = call.symbol.starts_with("cudnnBatchNormalization");
    call.make_as(gpu, if is_normalization { call.symbol.trim_end_matches("Ex") } else { call.symbol })
}

fn describe(gpu: &mut Gpu<'_>, parameter: &str, object: &Object) -> Result<u64> {
    let kind = match parameter {
        "w_desc" | "dw_desc" => "Filter",
        "convolution" => "Convolution",
        "function" => "Activation",
        "pooling" => "Pooling",
        "operation" => "OpTensor",
        _ => "Tensor",
    };
    let it = gpu.descriptor(
        &format!("cudnnCreate{kind}Descriptor"),
        &[],
        &format!("cudnnDestroy{kind}Descriptor"),
    )?;
    let mut lists = [SIZES, PADDING, STRIDES, DILATIONS]
        .map(|key| Vec::from_iter(object.words(key).unwrap_or_default().iter().map(|&word| word as i32)));
    let count = lists[if kind == "Convolution" { 1 } else { 0 }].len() as u64;
    let [sizes, padding, strides, dilations] = lists.each_mut().map(|list| address(&mut list[..]));
    let word = |key: &str| object.word(key);
    match kind {
        "Filter" => {
            gpu.call("cudnnSetFilterNdDescriptor", &[it, word(TYPE)?, word(FORMAT)?, count, sizes])?
        }
        "Convolution" => {
            let arguments = [it, count, padding, strides, dilations, word(MODE)?, word(COMPUTE)?];
            gpu.call("cudnnSetConvolutionNdDescriptor", &arguments)?;
            gpu.call("cudnnSetConvolutionGroupCount", &[it, object.word_or(GROUPS, 1)])?;
            gpu.call("cudnnSetConvolutionMathType", &[it, object.word_or(MATH_TYPE, 0)])?;
        }
        "Activation" => {
            gpu.call_with_floats(
                "cudnnSetActivationDescriptor",
                &[it, word(MODE)?, word(NAN)?],
                &[word(COEFFICIENT)?],
            )?;
            if let Ok(beta) = word(SWISH_BETA) {
                gpu.call_with_floats("cudnnSetActivationDescriptorSwishBeta", &[it], &[beta])?;
            }
        }
        "Pooling" => gpu.call(
            "cudnnSetPoolingNdDescriptor",
            &[it, word(MODE)?, word(NAN)?, count, sizes, padding, strides],
        )?,
        "OpTensor" => {
            gpu.call("cudnnSetOpTensorDescriptor", &[it, word(MODE)?, word(COMPUTE)?, word(NAN)?])?
        }
        _ => gpu.call("cudnnSetTensorNdDescriptor", &[it, word(TYPE)?, count, sizes, strides])?,
    }
    Ok(it)
}

impl Convolution {
    /// The algorithms that can do the call, the best first. Deterministic ones go before all others, so that
    /// recomputation agrees.
    fn algorithms(&self, gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result<Vec<u32>> {
        // With some activations, the fused function accepts only this algorithm.
        if self.symbol == FUSED {
            return Ok(vec![ALGORITHM.into()]);
        }
        let mut performances = [Performance::default(); MOST_ALGORITHMS];
        let mut count = 0_u32;
        call.set("room", MOST_ALGORITHMS as u64);
        call.set("count", address(&mut count));
        call.set("out", address(&mut performances));
        call.make_as(gpu, &format!("cudnnGetConvolution{}Algorithm_v7", self.pass))?;
        let mut usable: Vec<_> =
            performances.iter().take(count as usize).filter(|it| it.status == 0).collect();
        usable.sort_by_key(|performance| performance.is_deterministic == 0);
        Ok(usable.into_iter().map(|performance| performance.algorithm).collect())
    }

    /// Gives the call the first algorithm for whose workspace there is room.
    fn prepare(&self, gpu: &mut Gpu<'_>, call: &mut Call<'_>) -> Result {
        for (name, tensor) in ["first", "second", "result"].into_iter().zip(self.tensors) {
            call.set(name, call.get(tensor)?);
        }
        for algorithm in self.algorithms(gpu, call)? {
            call.set("algo", algorithm.into());
            if let Ok(bytes) = call.ask(gpu, &format!("cudnnGetConvolution{}WorkspaceSize", self.pass))
                && let Ok(workspace) = gpu.workspace(bytes)
            {
                call.set("workspace", workspace);
                call.set("workspace_bytes", bytes);
                return Ok(());
            }
        }
        Err(Failed(format!("cuDNN has no algorithm for this call to {}, or no room for one", self.symbol)))
    }
}
