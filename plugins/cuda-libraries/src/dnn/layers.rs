//! cuDNN's pointwise functions, pooling, softmax and sampling.

use rewarp_routines::neural::{
    Activation, AffineGrid, Function, Graph, Input, Nans, Output, Pool, Pooling, Sampler, Softmax, Step,
    Window,
};
use rewarp_routines::{Buffer, Operand};

use super::convolution::{COMPUTE, PADDING, STRIDES, window};
use super::run;
use super::tensors::{SIZES, TYPE, TensorType, lens, sizes, tensor};
use crate::context::Cx;
use crate::error::{INVALID, Result, ensure};
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

pub const MODE: &str = "mode";
pub const NAN: &str = "nan";
pub const COEFFICIENT: &str = "coefficient";
pub const SWISH_BETA: &str = "swish_beta";

enumerations! {
    ActivationMode: Activation {
        CUDNN_ACTIVATION_SIGMOID = 0 => Activation::Sigmoid,
        CUDNN_ACTIVATION_RELU = 1 => Activation::RELU,
        CUDNN_ACTIVATION_TANH = 2 => Activation::Tanh,
        CUDNN_ACTIVATION_CLIPPED_RELU = 3 => Activation::Relu { low: 0.0, high: 0.0, leak: 0.0, nans: Nans::Win },
        CUDNN_ACTIVATION_ELU = 4 => Activation::Elu { alpha: 0.0 },
        CUDNN_ACTIVATION_IDENTITY = 5 => Activation::Identity,
        CUDNN_ACTIVATION_SWISH = 6 => Activation::Swish { beta: 0.0 },
    }
    TensorOperation: Function {
        CUDNN_OP_TENSOR_ADD = 0 => Function::Sum,
        CUDNN_OP_TENSOR_MUL = 1 => Function::Product,
        CUDNN_OP_TENSOR_MIN = 2 => Function::Minimum(Nans::Win),
        CUDNN_OP_TENSOR_MAX = 3 => Function::Maximum(Nans::Win),
    }
    PoolingMode: Pool {
        CUDNN_POOLING_MAX = 0 => Pool::Maximum(Nans::Win),
        CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING = 1 => Pool::AverageWithPadding,
        CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING = 2 => Pool::Average,
        CUDNN_POOLING_MAX_DETERMINISTIC = 3 => Pool::Maximum(Nans::Win),
    }
    NanMode: Nans {
        CUDNN_NOT_PROPAGATE_NAN = 0 => Nans::Lose,
        CUDNN_PROPAGATE_NAN = 1 => Nans::Win,
    }
    SoftmaxAlgorithm: bool {
        CUDNN_SOFTMAX_FAST = 0 => false,
        CUDNN_SOFTMAX_ACCURATE = 1 => false,
        CUDNN_SOFTMAX_LOG = 2 => true,
    }
    SoftmaxMode: bool {
        CUDNN_SOFTMAX_MODE_INSTANCE = 0 => false,
        CUDNN_SOFTMAX_MODE_CHANNEL = 1 => true,
    }
    SamplerType: () {
        CUDNN_SAMPLER_BILINEAR = 0 => (),
    }
}

calls! { cx;
    "cudnnAddTensor" | "cudnnTransformTensor"(handle: Handle, alpha: Host, x_desc: Desc, x: Device, beta: Host, y_desc: Desc, y: Device) =>
        pointwise(Function::Sum, vec![tensor(&x_desc, x)?.into()], cx.output(alpha, beta, tensor(&y_desc, y)?)?);
    "cudnnSetTensor"(handle: Handle, y_desc: Desc, y: Device, value: Host) => {
        let y = tensor(&y_desc, y)?;
        pointwise(Function::Constant(cx.host_number(value, y.element().format)?), Vec::new(), y.into())
    };
    "cudnnScaleTensor"(handle: Handle, y_desc: Desc, y: Device, alpha: Host) => {
        let y = tensor(&y_desc, y)?;
        pointwise(Function::Sum, vec![Input { factor: cx.factor(alpha, &y)?, ..y.clone().into() }], y.into())
    };
    "cudnnSetOpTensorDescriptor"(operation: Desc, mode: Int32, compute: Int32, nan: Int32) =>
        cx.set(&operation, &[(MODE, mode), (COMPUTE, compute), (NAN, nan)]);
    "cudnnOpTensor"(handle: Handle, operation: Desc, alpha1: Host, a_desc: Desc, a: Device, alpha2: Host, b_desc: Desc, b: Device,
        beta: Host, c_desc: Desc, c: Device) => {
        let c = tensor(&c_desc, c)?;
        let a = Input { factor: cx.factor(alpha1, &c)?, ..tensor(&a_desc, a)?.into() };
        let b = Input { factor: cx.factor(alpha2, &c)?, ..tensor(&b_desc, b)?.into() };
        pointwise(tensor_operation(&operation)?, vec![a, b], Output { beta: cx.factor(beta, &c)?, ..c.into() })
    };

    "cudnnSetActivationDescriptor"(function: Desc, mode: Int32, nan: Int32, coefficient: Double) =>
        cx.set(&function, &[(MODE, mode), (NAN, nan), (COEFFICIENT, coefficient.to_bits() as i64)]);
    "cudnnSetActivationDescriptorSwishBeta"(function: Desc, beta: Double) => cx.set(&function, &[(SWISH_BETA, beta.to_bits() as i64)]);
    "cudnnActivationForward"(handle: Handle, function: Desc, alpha: Host, x_desc: Desc, x: Device, beta: Host, y_desc: Desc, y: Device) => {
        let output = cx.output(alpha, beta, tensor(&y_desc, y)?)?;
        pointwise(Function::Activation(activation(&function)?), vec![tensor(&x_desc, x)?.into()], output)
    };
    "cudnnActivationBackward"(handle: Handle, function: Desc, alpha: Host, y_desc: Desc, y: Device, dy_desc: Desc, dy: Device,
        x_desc: Desc, x: Device, beta: Host, dx_desc: Desc, dx: Device) => {
        let function = activation(&function)?;
        let needs_x = matches!(function, Activation::Swish { .. });
        let x = Input { factor: if needs_x { 1.0 } else { 0.0 }, ..tensor(&x_desc, x)?.into() };
        let inputs = vec![x, tensor(&y_desc, y)?.into(), tensor(&dy_desc, dy)?.into()];
        pointwise(Function::ActivationGradient(function), inputs, cx.output(alpha, beta, tensor(&dx_desc, dx)?)?)
    };

    "cudnnSetPooling2dDescriptor"(pooling: Desc, mode: Int32, nan: Int32, height: Int32, width: Int32, pad_h: Int32, pad_w: Int32, u: Int32, v: Int32) =>
        cx.set_pooling(&pooling, mode, nan, &[height, width], &[pad_h, pad_w], &[u, v]);
    "cudnnSetPoolingNdDescriptor"(pooling: Desc, mode: Int32, nan: Int32, count: Size, sizes: Host, padding: Host, strides: Host) => {
        let sizes = cx.ints(sizes, count)?;
        let padding = cx.ints(padding, count)?;
        let strides = cx.ints(strides, count)?;
        cx.set_pooling(&pooling, mode, nan, &sizes, &padding, &strides)
    };
    "cudnnGetPooling2dForwardOutputDim"(pooling: Desc, x: Desc, n: Host, c: Host, h: Host, w: Host) =>
        cx.put_each(&[n, c, h, w], &pooled_sizes(&pooling, &x)?);
    "cudnnGetPoolingNdForwardOutputDim"(pooling: Desc, x: Desc, room: Size, out: Host) => cx.put_ints(out, room, &pooled_sizes(&pooling, &x)?);
    "cudnnPoolingForward"(handle: Handle, pooling: Desc, alpha: Host, x_desc: Desc, x: Device, beta: Host, y_desc: Desc, y: Device) =>
        pool(&pooling, tensor(&x_desc, x)?, None, cx.output(alpha, beta, tensor(&y_desc, y)?)?);
    "cudnnPoolingBackward"(handle: Handle, pooling: Desc, alpha: Host, y_desc: MaybeDesc, y: Device, dy_desc: Desc, dy: Device,
        x_desc: MaybeDesc, x: Device, beta: Host, dx_desc: Desc, dx: Device) => {
        let x = tensor(x_desc.as_ref().unwrap_or(&dx_desc), x)?;
        pool(&pooling, x, Some(tensor(&dy_desc, dy)?), cx.output(alpha, beta, tensor(&dx_desc, dx)?)?)
    };

    "cudnnSoftmaxForward"(handle: Handle, algo: SoftmaxAlgorithm, mode: SoftmaxMode, alpha: Host, x_desc: Desc, x: Device, beta: Host,
        y_desc: Desc, y: Device) => {
        let output = cx.output(alpha, beta, tensor(&y_desc, y)?)?;
        softmax(Softmax { is_logarithmic: algo, is_per_point: mode, input: tensor(&x_desc, x)?, dy: None, output })
    };
    "cudnnSoftmaxBackward"(handle: Handle, algo: SoftmaxAlgorithm, mode: SoftmaxMode, alpha: Host, y_desc: Desc, y: Device, dy_desc: Desc,
        dy: Device, beta: Host, dx_desc: Desc, dx: Device) => {
        let output = cx.output(alpha, beta, tensor(&dx_desc, dx)?)?;
        softmax(Softmax { is_logarithmic: algo, is_per_point: mode, input: tensor(&y_desc, y)?, dy: Some(tensor(&dy_desc, dy)?), output })
    };

    "cudnnSetSpatialTransformerNdDescriptor"(transformer: Desc, sampler: SamplerType, element: Int32, count: Size, sizes: Host) => {
        let sizes = cx.ints(sizes, count)?;
        _ = cx.edit(&transformer).set_ints(SIZES, &sizes).set_int(TYPE, element)
    };
    "cudnnSpatialTfGridGeneratorForward"(handle: Handle, transformer: Desc, theta: Device, grid: Device) => affine_grid(&transformer, theta, grid, false);
    "cudnnSpatialTfGridGeneratorBackward"(handle: Handle, transformer: Desc, dgrid: Device, dtheta: Device) => affine_grid(&transformer, dtheta, dgrid, true);
    "cudnnSpatialTfSamplerForward"(handle: Handle, transformer: Host, alpha: Host, x_desc: Desc, x: Device, grid: Device, beta: Host,
        y_desc: Desc, y: Device) => {
        let x = tensor(&x_desc, x)?;
        let sampler = Sampler { grid: grid.of(x.element()), x, y: cx.output(alpha, beta, tensor(&y_desc, y)?)? };
        ensure(sampler.is_valid())?;
        work(move |memory| sampler.forward(memory))
    };
    "cudnnSpatialTfSamplerBackward"(handle: Handle, transformer: Host, alpha: Host, x_desc: Desc, x: Device, beta: Host, dx_desc: Desc, dx: Device,
        alpha_dgrid: Host, dy_desc: Desc, dy: Device, grid: Device, beta_dgrid: Host, dgrid: Device) => {
        let x = tensor(&x_desc, x)?;
        let sampler = Sampler { grid: grid.of(x.element()), x, y: tensor(&dy_desc, dy)?.into() };
        let dx = cx.output(alpha, beta, tensor(&dx_desc, dx)?)?;
        ensure(sampler.is_valid() && dx.to.lens() == sampler.x.lens())?;
        let dgrid = cx.output(alpha_dgrid, beta_dgrid, dgrid.of(sampler.x.element()).array(sampler.grid_len()))?;
        work(move |memory| sampler.backward(memory, &dx, &dgrid))
    };
}

fn pointwise(function: Function, inputs: Vec<Input>, output: Output) -> Result<Work> {
    run(Graph(vec![Step { function, inputs, output, is_virtual: false }]))
}

fn tensor_operation(descriptor: &Object) -> Result<Function> {
    let nans = NanMode::of(descriptor.word(NAN)?)?;
    Ok(match TensorOperation::of(descriptor.word(MODE)?)? {
        Function::Minimum(_) => Function::Minimum(nans),
        Function::Maximum(_) => Function::Maximum(nans),
        other => other,
    })
}

pub fn activation(descriptor: &Object) -> Result<Activation> {
    let coefficient = descriptor.float_or(COEFFICIENT, 0.0);
    Ok(match ActivationMode::of(descriptor.word(MODE)?)? {
        Activation::Relu { low, high, leak, .. } => {
            let high = if high == 0.0 { coefficient } else { high };
            Activation::Relu { low, high, leak, nans: NanMode::of(descriptor.word(NAN)?)? }
        }
        Activation::Elu { .. } => Activation::Elu { alpha: coefficient },
        Activation::Swish { .. } => Activation::Swish { beta: descriptor.float_or(SWISH_BETA, 1.0) },
        other => other,
    })
}

fn pooling_window(pooling: &Object) -> Result<Window> {
    let padding = pooling.ints(PADDING)?;
    window(&padding, &padding, &pooling.ints(STRIDES)?, &vec![1; padding.len()])
}

fn pooled_sizes(pooling: &Object, x: &Object) -> Result<Vec<i64>> {
    Ok(sizes(&Pooling::result(&pooling_window(pooling)?, &lens(pooling)?, &lens(x)?).ok_or(INVALID)?))
}

fn pool(descriptor: &Object, x: Operand, dy: Option<Operand>, output: Output) -> Result<Work> {
    let pool = match PoolingMode::of(descriptor.word(MODE)?)? {
        Pool::Maximum(_) => Pool::Maximum(NanMode::of(descriptor.word(NAN)?)?),
        other => other,
    };
    let pooling =
        Pooling { pool, window: pooling_window(descriptor)?, kernel: lens(descriptor)?, x, dy, output };
    ensure(pooling.is_valid())?;
    Ok(work(move |memory| pooling.run(memory)))
}

fn softmax(softmax: Softmax) -> Result<Work> {
    ensure(softmax.is_valid())?;
    Ok(work(move |memory| softmax.run(memory)))
}

impl Cx<'_> {
    fn set_pooling(
        &mut self,
        pooling: &Descriptor,
        mode: i64,
        nan: i64,
        sizes: &[i64],
        padding: &[i64],
        strides: &[i64],
    ) -> Result {
        pooling_window(
            self.edit(pooling)
                .set_int(MODE, mode)
                .set_int(NAN, nan)
                .set_ints(SIZES, sizes)
                .set_ints(PADDING, padding)
                .set_ints(STRIDES, strides),
        )?;
        Ok(())
    }
}

fn affine_grid(transformer: &Object, maps: Buffer, grid: Buffer, is_backward: bool) -> Result<Work> {
    let [images, _, height, width] = transformer.sizes(SIZES)?[..] else { return Err(INVALID) };
    let element = TensorType::of(transformer.word(TYPE)?)?;
    let grid = AffineGrid { maps: maps.of(element), grid: grid.of(element), images, height, width };
    Ok(work(move |memory| grid.run(memory, is_backward)))
}
