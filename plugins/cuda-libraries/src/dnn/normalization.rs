//! cuDNN's batch normalisation, for inference and for training, and its gradient.

use rewarp_routines::neural::{BatchNorm, BatchNormGradient, Output, Statistics};
use rewarp_routines::{Buffer, Operand};

use super::tensors::{SIZES, TYPE, tensor};
use crate::context::{Cx, Slot};
use crate::error::{Result, ensure};
use crate::object::Object;
use crate::parameters::*;
use crate::row::{Work, work};

/// `CUDNN_DATA_FLOAT` and `CUDNN_DATA_DOUBLE`
const FLOAT: i64 = 0;
const DOUBLE: i64 = 1;

enumerations! {
    NormalizationMode: bool {
        CUDNN_BATCHNORM_PER_ACTIVATION = 0 => false,
        CUDNN_BATCHNORM_SPATIAL = 1 => true,
        CUDNN_BATCHNORM_SPATIAL_PERSISTENT = 2 => true,
    }
    FusedOperations: () {
        CUDNN_BATCHNORM_OPS_BN = 0 => (),
    }
}

calls! { cx;
    "cudnnDeriveBNTensorDescriptor"(derived: Desc, x: Desc, is_spatial: NormalizationMode) => {
        let keeps = |axis: usize| axis == 1 || (axis > 1 && !is_spatial);
        let sizes: Vec<_> = x.ints(SIZES)?.into_iter().enumerate().map(|(axis, len)| if keeps(axis) { len } else { 1 }).collect();
        cx.set_packed(&derived, if x.int(TYPE)? == DOUBLE { DOUBLE } else { FLOAT }, 0, &sizes)
    };
    "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize"(handle: Handle, mode: Int32, operations: FusedOperations, x: Host, z: Host, y: Host,
        parameters: Host, function: Host, out: Host) => cx.put(out, 0_u64);
    "cudnnGetBatchNormalizationBackwardExWorkspaceSize"(handle: Handle, mode: Int32, operations: FusedOperations, x: Host, y: Host, dy: Host,
        dz: Host, dx: Host, parameters: Host, function: Host, out: Host) => cx.put(out, 0_u64);
    "cudnnGetBatchNormalizationTrainingExReserveSpaceSize"(handle: Handle, mode: Int32, operations: FusedOperations, function: Host, x: Host, out: Host) =>
        cx.put(out, 0_u64);

    "cudnnBatchNormalizationForwardInference"(handle: Handle, mode: NormalizationMode, alpha: Host, beta: Host, x_desc: Desc, x: Device,
        y_desc: Desc, y: Device, parameters: Desc, scale: Device, bias: Device, mean: Device, variance: Device, epsilon: Double) => {
        let y = cx.output(alpha, beta, tensor(&y_desc, y)?)?;
        forward(layer(tensor(&x_desc, x)?, y, scale_of(&x_desc, mode, &parameters, scale)?, bias, [mean, variance], epsilon)?)
    };
    "cudnnBatchNormalizationForwardTraining"(handle: Handle, mode: NormalizationMode, alpha: Host, beta: Host, x_desc: Desc, x: Device,
        y_desc: Desc, y: Device, parameters: Desc, scale: Device, bias: Device, momentum: Double, running_mean: Device,
        running_variance: Device, epsilon: Double, saved_mean: Device, saved_inverse: Device) => {
        let y = cx.output(alpha, beta, tensor(&y_desc, y)?)?;
        let layer = layer(tensor(&x_desc, x)?, y, scale_of(&x_desc, mode, &parameters, scale)?, bias, [running_mean, running_variance], epsilon)?;
        train(layer, momentum, [saved_mean, saved_inverse])
    };
    "cudnnBatchNormalizationForwardTrainingEx"(handle: Handle, mode: NormalizationMode, operations: FusedOperations, alpha: Host, beta: Host,
        x_desc: Desc, x: Device, z_desc: Host, z: Device, y_desc: Desc, y: Device, parameters: Desc, scale: Device, bias: Device,
        momentum: Double, running_mean: Device, running_variance: Device, epsilon: Double, saved_mean: Device, saved_inverse: Device,
        function: Host, workspace: Device, workspace_bytes: Long, reserve: Device, reserve_bytes: Long) => {
        let y = cx.output(alpha, beta, tensor(&y_desc, y)?)?;
        let layer = layer(tensor(&x_desc, x)?, y, scale_of(&x_desc, mode, &parameters, scale)?, bias, [running_mean, running_variance], epsilon)?;
        train(layer, momentum, [saved_mean, saved_inverse])
    };
    "cudnnBatchNormalizationBackward"(handle: Handle, mode: NormalizationMode, alpha: Host, beta: Host, parameter_alpha: Host, parameter_beta: Host,
        x_desc: Desc, x: Device, dy_desc: Desc, dy: Device, dx_desc: Desc, dx: Device, parameters: Desc, scale: Device, dscale: Device,
        dbias: Device, epsilon: Double, saved_mean: Device, saved_inverse: Device) => {
        let dx = cx.output(alpha, beta, tensor(&dx_desc, dx)?)?;
        let inputs = [tensor(&x_desc, x)?, tensor(&dy_desc, dy)?, scale_of(&x_desc, mode, &parameters, scale)?];
        cx.backward(inputs, dx, [parameter_alpha, parameter_beta], [dscale, dbias], epsilon, [saved_mean, saved_inverse])
    };
    "cudnnBatchNormalizationBackwardEx"(handle: Handle, mode: NormalizationMode, operations: FusedOperations, alpha: Host, beta: Host,
        parameter_alpha: Host, parameter_beta: Host, x_desc: Desc, x: Device, y_desc: Host, y: Device, dy_desc: Desc, dy: Device, dz_desc: Host,
        dz: Device, dx_desc: Desc, dx: Device, parameters: Desc, scale: Device, bias: Device, dscale: Device, dbias: Device, epsilon: Double,
        saved_mean: Device, saved_inverse: Device, function: Host, workspace: Device, workspace_bytes: Long, reserve: Device, reserve_bytes: Long) => {
        let dx = cx.output(alpha, beta, tensor(&dx_desc, dx)?)?;
        let inputs = [tensor(&x_desc, x)?, tensor(&dy_desc, dy)?, scale_of(&x_desc, mode, &parameters, scale)?];
        cx.backward(inputs, dx, [parameter_alpha, parameter_beta], [dscale, dbias], epsilon, [saved_mean, saved_inverse])
    };
}

/// The tensor of scales. It must have a value for each channel if `is_spatial`, and else for each point of each
/// channel.
fn scale_of(x: &Object, is_spatial: bool, parameters: &Object, scale: Buffer) -> Result<Operand> {
    let scale = tensor(parameters, scale)?;
    let own_axes = x.sizes(SIZES)?.into_iter().skip(1).take(if is_spatial { 1 } else { usize::MAX });
    ensure(scale.count() == own_axes.fold(1, usize::saturating_mul))?;
    Ok(scale)
}

/// The buffers for a mean and its spread, if the program gives them. It must give both or neither.
fn statistics([mean, spread]: [Buffer; 2], scale: &Operand) -> Result<Option<Statistics>> {
    ensure(mean.is_null() == spread.is_null())?;
    Ok(mean
        .optional()
        .map(|_| Statistics { mean: mean.of(scale.element()), spread: spread.of(scale.element()) }))
}

fn layer(
    x: Operand,
    y: Output,
    scale: Operand,
    bias: Buffer,
    running: [Buffer; 2],
    epsilon: f64,
) -> Result<BatchNorm> {
    let running = statistics(running, &scale)?;
    Ok(BatchNorm {
        x,
        y,
        bias: bias.of(scale.element()),
        scale,
        epsilon,
        running,
        momentum: None,
        saved: None,
    })
}

fn forward(layer: BatchNorm) -> Result<Work> {
    ensure(layer.is_valid())?;
    Ok(work(move |memory| layer.run(memory)))
}

fn train(layer: BatchNorm, momentum: f64, saved: [Buffer; 2]) -> Result<Work> {
    forward(BatchNorm { momentum: Some(momentum), saved: statistics(saved, &layer.scale)?, ..layer })
}

impl Cx<'_> {
    fn backward(
        &mut self,
        [x, dy, scale]: [Operand; 3],
        dx: Output,
        [alpha, beta]: [Slot; 2],
        [dscale, dbias]: [Buffer; 2],
        epsilon: f64,
        saved: [Buffer; 2],
    ) -> Result<Work> {
        let dscale = self.output(alpha, beta, dscale.like(&scale))?;
        let dbias = Output { to: dbias.like(&scale), ..dscale };
        let gradient =
            BatchNormGradient { x, dy, dx, saved: statistics(saved, &scale)?, scale, dscale, dbias, epsilon };
        ensure(gradient.is_valid())?;
        Ok(work(move |memory| gradient.run(memory)))
    }
}
