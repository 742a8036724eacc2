//! Turns a graph of cuDNN's operations into the steps that `rewarp_routines` runs.
//!
//! The operations may be listed in any order, so each is added once those that make its inputs have been.

use std::collections::HashMap;

use rewarp_routines::neural::{
    Activation, Convolution, Function, Graph, Input, Nans, Output, Pass, Source, Step,
};
use rewarp_routines::{Buffer, Format, Operand};

use super::backend::attribute::*;
use super::convolution::{ConvolutionMode, window};
use super::tensors::{operand, sizes};
use crate::error::{INVALID, Result, ensure};
use crate::object::Object;

/// The most operations in a graph. This bounds the time that it takes to put them in order.
const MOST_OPERATIONS: usize = 256;

enumerations! {
    PointwiseMode: Function {
        CUDNN_POINTWISE_ADD = 0 => Function::Sum,
        CUDNN_POINTWISE_MUL = 1 => Function::Product,
        CUDNN_POINTWISE_MIN = 2 => Function::Minimum(Nans::Win),
        CUDNN_POINTWISE_MAX = 3 => Function::Maximum(Nans::Win),
        CUDNN_POINTWISE_IDENTITY = 21 => Function::Sum,
        CUDNN_POINTWISE_RELU_FWD = 100 => Function::Activation(Activation::RELU),
        CUDNN_POINTWISE_TANH_FWD = 101 => Function::Activation(Activation::Tanh),
        CUDNN_POINTWISE_SIGMOID_FWD = 102 => Function::Activation(Activation::Sigmoid),
        CUDNN_POINTWISE_ELU_FWD = 103 => Function::Activation(Activation::Elu { alpha: 1.0 }),
        CUDNN_POINTWISE_SWISH_FWD = 106 => Function::Activation(Activation::Swish { beta: 1.0 }),
    }
}

/// An attribute that holds a tensor, and the tensor's name for people.
type Role = (&'static str, &'static str);

/// The attributes of one kind of operation.
struct Kind {
    /// Which pass of a convolution it is. `None` for a pointwise operation.
    pass: Option<Pass>,
    settings: &'static str,
    inputs: [Role; 2],
    output: Role,
    /// The attributes with its two scaling factors: a convolution's alpha and beta, or one for each pointwise input.
    factors: [&'static str; 2],
}

const KINDS: [Kind; 4] = [
    Kind {
        pass: Some(Pass::Forward),
        settings: OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        inputs: [(OPERATION_CONVOLUTION_FORWARD_X, "x"), (OPERATION_CONVOLUTION_FORWARD_W, "w")],
        output: (OPERATION_CONVOLUTION_FORWARD_Y, "y"),
        factors: [OPERATION_CONVOLUTION_FORWARD_ALPHA, OPERATION_CONVOLUTION_FORWARD_BETA],
    },
    Kind {
        pass: Some(Pass::DataGradient),
        settings: OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        inputs: [(OPERATION_CONVOLUTION_BWD_DATA_W, "w"), (OPERATION_CONVOLUTION_BWD_DATA_DY, "dy")],
        output: (OPERATION_CONVOLUTION_BWD_DATA_DX, "dx"),
        factors: [OPERATION_CONVOLUTION_BWD_DATA_ALPHA, OPERATION_CONVOLUTION_BWD_DATA_BETA],
    },
    Kind {
        pass: Some(Pass::FilterGradient),
        settings: OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        inputs: [(OPERATION_CONVOLUTION_BWD_FILTER_X, "x"), (OPERATION_CONVOLUTION_BWD_FILTER_DY, "dy")],
        output: (OPERATION_CONVOLUTION_BWD_FILTER_DW, "dw"),
        factors: [OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, OPERATION_CONVOLUTION_BWD_FILTER_BETA],
    },
    Kind {
        pass: None,
        settings: OPERATION_POINTWISE_PW_DESCRIPTOR,
        inputs: [(OPERATION_POINTWISE_XDESC, "x"), (OPERATION_POINTWISE_BDESC, "b")],
        output: (OPERATION_POINTWISE_YDESC, "y"),
        factors: [OPERATION_POINTWISE_ALPHA1, OPERATION_POINTWISE_ALPHA2],
    },
];

fn function(kind: &Kind, settings: &Object) -> Result<Function> {
    if let Some(pass) = kind.pass {
        let [before, after, strides, dilations] = [
            CONVOLUTION_PRE_PADDINGS,
            CONVOLUTION_POST_PADDINGS,
            CONVOLUTION_FILTER_STRIDES,
            CONVOLUTION_DILATIONS,
        ]
        .map(|key| settings.ints(key));
        let is_mirrored = ConvolutionMode::of(settings.word(CONVOLUTION_CONV_MODE)?)?;
        return Ok(Function::Convolution(Convolution {
            pass,
            window: window(&before?, &after?, &strides?, &dilations?)?,
            is_mirrored,
        }));
    }
    let function = PointwiseMode::of(settings.word(POINTWISE_MODE)?)?;
    let Function::Activation(default) = function else { return Ok(function) };
    Ok(Function::Activation(match default {
        Activation::Relu { low, high, leak, nans } => Activation::Relu {
            nans,
            low: settings.float_or(POINTWISE_RELU_LOWER_CLIP, low),
            // The largest float stands for no limit.
            high: Some(settings.float_or(POINTWISE_RELU_UPPER_CLIP, high))
                .filter(|&it| it < f32::MAX.into())
                .unwrap_or(high),
            leak: settings.float_or(POINTWISE_RELU_LOWER_CLIP_SLOPE, leak),
        },
        Activation::Elu { alpha } => Activation::Elu { alpha: settings.float_or(POINTWISE_ELU_ALPHA, alpha) },
        Activation::Swish { beta } => {
            Activation::Swish { beta: settings.float_or(POINTWISE_SWISH_BETA, beta) }
        }
        other => other,
    }))
}

fn is_virtual(tensor: &Object) -> bool {
    tensor.word_or(TENSOR_IS_VIRTUAL, 0) != 0
}

struct Builder<'a> {
    /// The *variant pack*, which gives each tensor's address. Without it, all addresses are null.
    pack: Option<&'a Object>,
    steps: Vec<Step>,
    /// The step that makes each tensor, by its id.
    makers: HashMap<u64, usize>,
}

impl Builder<'_> {
    fn operand(&self, tensor: &Object, name: &'static str) -> Result<Operand> {
        let mut address = 0;
        if let Some(pack) = self.pack
            && !is_virtual(tensor)
        {
            let id = tensor.word(TENSOR_UNIQUE_ID)?;
            let mut pointers =
                pack.words(VARIANT_PACK_UNIQUE_IDS)?.iter().zip(pack.words(VARIANT_PACK_DATA_POINTERS)?);
            address = *pointers.find(|(own, _)| **own == id).ok_or(INVALID)?.1;
        }
        let buffer = Buffer::new(name, address, Format::F32.real());
        operand(
            buffer,
            tensor.word(TENSOR_DATA_TYPE)?,
            &tensor.ints(TENSOR_DIMENSIONS)?,
            &tensor.ints(TENSOR_STRIDES)?,
        )
    }

    /// Adds the step for `operation`, or returns false if one of its inputs is not made yet. `unmade` has the ids of
    /// all the graph's results.
    fn add(&mut self, operation: &Object, unmade: &[u64]) -> Result<bool> {
        let kind = kind(operation)?;
        let mut inputs = Vec::new();
        for (index, (key, name)) in
            kind.inputs.into_iter().enumerate().filter(|(_, (key, _))| operation.has(key))
        {
            let tensor = operation.object(key)?;
            let id = tensor.word(TENSOR_UNIQUE_ID)?;
            let source = match self.makers.get(&id) {
                Some(&step) => Source::Step(step),
                None if unmade.contains(&id) || is_virtual(tensor) => return Ok(false),
                None => Source::Memory(self.operand(tensor, name)?),
            };
            let factor = if kind.pass.is_some() { 1.0 } else { operation.float_or(kind.factors[index], 1.0) };
            inputs.push(Input { source, factor });
        }
        let (key, name) = kind.output;
        let tensor = operation.object(key)?;
        let mut output = Output::from(self.operand(tensor, name)?);
        if kind.pass.is_some() {
            output.alpha = operation.float_or(kind.factors[0], 1.0);
            output.beta = operation.float_or(kind.factors[1], 0.0);
        }
        self.makers.insert(tensor.word(TENSOR_UNIQUE_ID)?, self.steps.len());
        let function = function(kind, operation.object(kind.settings)?)?;
        self.steps.push(Step { function, inputs, output, is_virtual: is_virtual(tensor) });
        Ok(true)
    }
}

fn kind(operation: &Object) -> Result<&'static Kind> {
    KINDS.iter().find(|kind| operation.has(kind.settings)).ok_or(INVALID)
}

/// The steps of `graph`, in an order in which they can run, with the addresses in `pack`.
pub fn of(graph: &Object, pack: Option<&Object>) -> Result<Graph> {
    let mut pending = graph.objects(OPERATIONGRAPH_OPS)?.to_vec();
    ensure(pending.len() <= MOST_OPERATIONS)?;
    let result_id = |operation: &Object| operation.object(kind(operation)?.output.0)?.word(TENSOR_UNIQUE_ID);
    let results = pending.iter().map(|operation| result_id(operation)).collect::<Result<Vec<_>>>()?;
    let mut builder = Builder { pack, steps: Vec::new(), makers: HashMap::new() };
    while !pending.is_empty() {
        let mut later = Vec::new();
        for operation in &pending {
            if !builder.add(operation, &results)? {
                later.push(operation.clone());
            }
        }
        ensure(later.len() < pending.len())?;
        pending = later;
    }
    Ok(Graph(builder.steps))
}

pub fn describe(graph: &Graph) -> String {
    let tensor = |it: &Operand| format!("{}={}{:?}", it.buffer.name, it.buffer.address, sizes(&it.lens()));
    let input = |it: &Input| match &it.source {
        Source::Memory(operand) => tensor(operand),
        Source::Step(index) => format!("step {index}"),
    };
    let step = |it: &Step| {
        let inputs: Vec<_> = it.inputs.iter().map(input).collect();
        let function = match &it.function {
            Function::Convolution(_) => "Convolution".into(),
            other => format!("{other:?}"),
        };
        format!("{function}({}) -> {}", inputs.join(", "), tensor(&it.output.to))
    };
    graph.0.iter().map(step).collect::<Vec<_>>().join("; ")
}
