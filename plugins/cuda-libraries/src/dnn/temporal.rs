//! cuDNN's loss of connectionist temporal classification (CTC).

use rewarp_routines::neural::{Integers, TemporalLoss};
use rewarp_routines::{Buffer, Format};

use super::tensors::tensor;
use crate::error::{Result, ensure, size};
use crate::parameters::*;
use crate::row::{Work, work};

enumerations! {
    LossNormalization: () {
        CUDNN_LOSS_NORMALIZATION_SOFTMAX = 1 => (),
    }
}

calls! { cx;
    "cudnnSetCTCLossDescriptorEx"(loss: Desc, compute: Int32, normalization: LossNormalization, gradient_mode: Int32) => ();
    "cudnnSetCTCLossDescriptor_v8" | "cudnnSetCTCLossDescriptor_v9"
        (loss: Desc, compute: Int32, normalization: LossNormalization, gradient_mode: Int32, longest: Int32) => ();
    "cudnnGetCTCLossWorkspaceSize"(handle: Handle, activations: Desc, gradients: Host, labels: Host, label_lengths: Host, input_lengths: Host,
        algo: Int32, loss: Host, out: Host) => cx.put(out, 0_u64);
    "cudnnGetCTCLossWorkspaceSize_v8"(handle: Handle, algo: Int32, loss: Host, activations: Desc, gradients: Host, out: Host) => cx.put(out, 0_u64);
    "cudnnCTCLoss"(handle: Handle, activations_desc: Desc, activations: Device, labels: Host, label_lengths: Host, input_lengths: Host,
        costs: Device, gradients_desc: MaybeDesc, gradients: Device, algo: Int32, loss: Host, workspace: Device, workspace_bytes: Long) => {
        let batch = tensor(&activations_desc, activations)?.len(1);
        let label_lengths = cx.ints(label_lengths, batch)?;
        let lists = [cx.ints(labels, size(label_lengths.iter().sum())?)?, label_lengths, cx.ints(input_lengths, batch)?];
        let lists = lists.map(|list| Integers::Given(list.into_iter().map(|it| it as f64).collect()));
        plan(&activations_desc, activations, lists, costs, gradients_desc, gradients)
    };
    "cudnnCTCLoss_v8"(handle: Handle, algo: Int32, loss: Host, activations_desc: Desc, activations: Device, labels: Device, label_lengths: Device,
        input_lengths: Device, costs: Device, gradients_desc: MaybeDesc, gradients: Device, workspace_bytes: Long, workspace: Device) => {
        let lists = [labels, label_lengths, input_lengths].map(|it| Integers::At(it.of(Format::I32.real())));
        plan(&activations_desc, activations, lists, costs, gradients_desc, gradients)
    };
}

fn plan(
    descriptor: &Descriptor,
    activations: Buffer,
    lists: [Integers; 3],
    costs: Buffer,
    gradients_desc: Option<Descriptor>,
    gradients: Buffer,
) -> Result<Work> {
    let [labels, label_lengths, input_lengths] = lists;
    let activations = tensor(descriptor, activations)?;
    let gradients = match gradients_desc {
        Some(descriptor) if !gradients.is_null() => Some(tensor(&descriptor, gradients)?),
        _ => None,
    };
    let loss = TemporalLoss {
        costs: costs.of(activations.element()),
        activations,
        labels,
        label_lengths,
        input_lengths,
        gradients,
    };
    ensure(loss.is_valid())?;
    Ok(work(move |memory| loss.run(memory)))
}
