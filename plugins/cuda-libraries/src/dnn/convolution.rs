//! cuDNN's convolutions, in the older API whose functions take their descriptors one by one.

use rewarp_routines::neural::{
    self, Convolution, Function, Graph, Input, Output, Pass, Slide, Source, Step, Window,
};
use rewarp_routines::{Buffer, Operand};

use super::layers::{MODE, activation};
use super::run;
use super::tensors::{lens, sizes, tensor};
use crate::context::{Cx, Slot};
use crate::error::{INVALID, Result, ensure};
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

pub const PADDING: &str = "padding";
pub const STRIDES: &str = "strides";
pub const DILATIONS: &str = "dilations";
pub const COMPUTE: &str = "compute";
pub const GROUPS: &str = "groups";
pub const MATH_TYPE: &str = "math_type";

/// `cudnnConvolutionFwdAlgoPerf_t`, and its twins for the backward passes.
#[derive(Clone, Copy, Default, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct Performance {
    pub algorithm: u32,
    pub status: u32,
    _time: f32,
    _padding: u32,
    _memory: u64,
    pub is_deterministic: u32,
    _rest: [u32; 5],
}

/// The one algorithm that rewarp reports. In the real library too, every pass has a deterministic one of this number.
pub const ALGORITHM: u8 = 1;

enumerations! {
    ConvolutionMode: bool {
        CUDNN_CONVOLUTION = 0 => true,
        CUDNN_CROSS_CORRELATION = 1 => false,
    }
}

calls! { cx;
    "cudnnSetConvolution2dDescriptor"(convolution: Desc, pad_h: Int32, pad_w: Int32, u: Int32, v: Int32, dilation_h: Int32, dilation_w: Int32,
        mode: Int32, compute: Int32) =>
        cx.set_convolution(&convolution, &[pad_h, pad_w], &[u, v], &[dilation_h, dilation_w], mode, compute);
    "cudnnSetConvolutionNdDescriptor"(convolution: Desc, count: Size, padding: Host, strides: Host, dilations: Host, mode: Int32, compute: Int32) => {
        let padding = cx.ints(padding, count)?;
        let strides = cx.ints(strides, count)?;
        let dilations = cx.ints(dilations, count)?;
        cx.set_convolution(&convolution, &padding, &strides, &dilations, mode, compute)
    };
    "cudnnSetConvolutionGroupCount"(convolution: Desc, groups: Size) => cx.set(&convolution, &[(GROUPS, groups as i64)]);
    "cudnnGetConvolutionGroupCount"(convolution: Desc, out: Host) => cx.put(out, convolution.word_or(GROUPS, 1) as u32);
    "cudnnSetConvolutionMathType"(convolution: Desc, math: Int32) => cx.set(&convolution, &[(MATH_TYPE, math)]);
    "cudnnGetConvolutionMathType"(convolution: Desc, out: Host) => cx.put_setting(&convolution, MATH_TYPE, out);
    "cudnnGetConvolution2dForwardOutputDim"(convolution: Desc, x: Desc, filter: Desc, n: Host, c: Host, h: Host, w: Host) =>
        cx.put_each(&[n, c, h, w], &result_sizes(&convolution, &x, &filter)?);
    "cudnnGetConvolutionNdForwardOutputDim"(convolution: Desc, x: Desc, filter: Desc, room: Size, out: Host) =>
        cx.put_ints(out, room, &result_sizes(&convolution, &x, &filter)?);

    "cudnnGetConvolution{Forward,BackwardData,BackwardFilter}AlgorithmMaxCount"(handle: Handle, out: Host) => cx.put(out, 1_i32);
    "cudnnGetConvolution{Forward,BackwardData,BackwardFilter}Algorithm_v7" | "cudnnFindConvolution{Forward,BackwardData,BackwardFilter}Algorithm"
        (handle: Handle, first: Desc, second: Desc, convolution: Desc, result: Desc, room: Size, count: Host, out: Host) =>
        cx.put_algorithm(room, count, out);
    "cudnnFindConvolution{Forward,BackwardData,BackwardFilter}AlgorithmEx"(handle: Handle, first: Desc, first_data: Device, second: Desc,
        second_data: Device, convolution: Desc, result: Desc, result_data: Device, room: Size, count: Host, out: Host, workspace: Device, bytes: Long) =>
        cx.put_algorithm(room, count, out);
    "cudnnGetConvolution{Forward,BackwardData,BackwardFilter}WorkspaceSize"
        (handle: Handle, first: Desc, second: Desc, convolution: Desc, result: Desc, algo: Int32, out: Host) => cx.put(out, 0_u64);

    "cudnnConvolutionForward"(handle: Handle, alpha: Host, x_desc: Desc, x: Device, w_desc: Desc, w: Device, convolution: Desc, algo: Int32,
        workspace: Device, workspace_bytes: Long, beta: Host, y_desc: Desc, y: Device) =>
        cx.convolve(Pass::Forward, &convolution, [alpha, beta], [(&x_desc, x), (&w_desc, w), (&y_desc, y)]);
    "cudnnConvolutionBackwardData"(handle: Handle, alpha: Host, w_desc: Desc, w: Device, dy_desc: Desc, dy: Device, convolution: Desc, algo: Int32,
        workspace: Device, workspace_bytes: Long, beta: Host, dx_desc: Desc, dx: Device) =>
        cx.convolve(Pass::DataGradient, &convolution, [alpha, beta], [(&w_desc, w), (&dy_desc, dy), (&dx_desc, dx)]);
    "cudnnConvolutionBackwardFilter"(handle: Handle, alpha: Host, x_desc: Desc, x: Device, dy_desc: Desc, dy: Device, convolution: Desc, algo: Int32,
        workspace: Device, workspace_bytes: Long, beta: Host, dw_desc: Desc, dw: Device) =>
        cx.convolve(Pass::FilterGradient, &convolution, [alpha, beta], [(&x_desc, x), (&dy_desc, dy), (&dw_desc, dw)]);
    "cudnnConvolutionBackwardBias"(handle: Handle, alpha: Host, dy_desc: Desc, dy: Device, beta: Host, db_desc: Desc, db: Device) => {
        let dy = tensor(&dy_desc, dy)?;
        let db = cx.output(alpha, beta, tensor(&db_desc, db)?)?;
        ensure(dy.axes.len() > 1 && db.to.count() == dy.len(dy.axes.len() - 2))?;
        work(move |memory| neural::sum_channels(memory, &dy, &db))
    };
    "cudnnConvolutionBiasActivationForward"(handle: Handle, alpha1: Host, x_desc: Desc, x: Device, w_desc: Desc, w: Device, convolution: Desc,
        algo: Int32, workspace: Device, workspace_bytes: Long, alpha2: Host, z_desc: Desc, z: Device, bias_desc: Desc, bias: Device,
        function: Desc, y_desc: Desc, y: Device) => {
        let y = tensor(&y_desc, y)?;
        let scaled = Output { alpha: cx.factor(alpha1, &y)?, ..y.clone().into() };
        let convolved = step(Pass::Forward, &convolution, [tensor(&x_desc, x)?, tensor(&w_desc, w)?], scaled)?;
        let z = Input { factor: cx.factor(alpha2, &y)?, ..tensor(&z_desc, z)?.into() };
        let result_of = |index| Input { source: Source::Step(index), factor: 1.0 };
        let inputs = vec![result_of(0), z, tensor(&bias_desc, bias)?.into()];
        run(Graph(vec![
            Step { is_virtual: true, ..convolved },
            Step { function: Function::Sum, inputs, output: y.clone().into(), is_virtual: true },
            Step { function: Function::Activation(activation(&function)?), inputs: vec![result_of(1)], output: y.into(), is_virtual: false },
        ]))
    };
}

/// How a filter slides, from its padding before and after, its strides and its dilations. Each list has a number for
/// each spatial axis, the outermost first.
pub fn window(before: &[i64], after: &[i64], strides: &[i64], dilations: &[i64]) -> Result<Window> {
    ensure([after, strides, dilations].iter().all(|list| list.len() == before.len()))?;
    ensure(strides.iter().chain(dilations).all(|&step| step > 0))?;
    let number = |value: i64| u32::try_from(value).map_err(|_| INVALID);
    let slide = |axis: usize| {
        Ok(Slide {
            padding_before: number(before[axis])?,
            padding_after: number(after[axis])?,
            stride: number(strides[axis])?,
            dilation: number(dilations[axis])?,
        })
    };
    Ok(Window((0..before.len()).rev().map(slide).collect::<Result<_>>()?))
}

fn window_of(convolution: &Object) -> Result<Window> {
    let padding = convolution.ints(PADDING)?;
    window(&padding, &padding, &convolution.ints(STRIDES)?, &convolution.ints(DILATIONS)?)
}

fn result_sizes(convolution: &Object, x: &Object, filter: &Object) -> Result<Vec<i64>> {
    let [x, filter] = [lens(x)?, lens(filter)?];
    let ([input @ .., _, batch], [kernel @ .., _, filters]) = (&x[..], &filter[..]) else {
        return Err(INVALID);
    };
    let places = window_of(convolution)?.places(input, kernel).ok_or(INVALID)?;
    Ok(sizes(&[&places[..], &[*filters, *batch]].concat()))
}

fn step(pass: Pass, descriptor: &Object, inputs: [Operand; 2], output: Output) -> Result<Step> {
    let [x, w] = match pass {
        Pass::Forward => [&inputs[0], &inputs[1]],
        Pass::DataGradient => [&output.to, &inputs[0]],
        Pass::FilterGradient => [&inputs[0], &output.to],
    };
    let channels = |tensor: &Operand| tensor.len(tensor.axes.len().saturating_sub(2));
    ensure(channels(w).checked_mul(descriptor.word_or(GROUPS, 1) as usize) == Some(channels(x)))?;
    let convolution = Convolution {
        pass,
        window: window_of(descriptor)?,
        is_mirrored: ConvolutionMode::of(descriptor.word(MODE)?)?,
    };
    Ok(Step {
        function: Function::Convolution(convolution),
        inputs: inputs.map(Input::from).into(),
        output,
        is_virtual: false,
    })
}

impl Cx<'_> {
    fn set_convolution(
        &mut self,
        convolution: &Descriptor,
        padding: &[i64],
        strides: &[i64],
        dilations: &[i64],
        mode: i64,
        compute: i64,
    ) -> Result {
        window(padding, padding, strides, dilations)?;
        self.edit(convolution)
            .set_ints(PADDING, padding)
            .set_ints(STRIDES, strides)
            .set_ints(DILATIONS, dilations)
            .set_int(MODE, mode)
            .set_int(COMPUTE, compute);
        Ok(())
    }

    fn put_algorithm(&mut self, room: usize, count: Slot, out: Slot) -> Result {
        ensure(room > 0)?;
        let performance =
            Performance { algorithm: ALGORITHM.into(), is_deterministic: 1, ..Performance::default() };
        self.write(out, zerocopy::IntoBytes::as_bytes(&performance))?;
        self.put(count, 1_i32)
    }

    /// The tensors are the two inputs and the result.
    fn convolve(
        &mut self,
        pass: Pass,
        convolution: &Object,
        [alpha, beta]: [Slot; 2],
        tensors: [(&Descriptor, Buffer); 3],
    ) -> Result<Work> {
        let [first, second, result] = tensors.map(|(descriptor, buffer)| tensor(descriptor, buffer));
        let output = self.output(alpha, beta, result?)?;
        run(Graph(vec![step(pass, convolution, [first?, second?], output)?]))
    }
}
