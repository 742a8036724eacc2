//! cuDNN's recurrent networks, and their dropout.

use std::sync::Arc;

use rewarp_routines::neural::{Cell, Network, Recurrence, Sequences, States};
use rewarp_routines::{Buffer, Element};
use rewarp_schema::DeviceAddr;

use super::tensors::{TYPE, TensorType};
use crate::context::{Cx, Slot};
use crate::error::{INVALID, Result, ensure, unsupported};
use crate::object::Object;
use crate::parameters::*;
use crate::row::work;

const RATE: &str = "rate";
const GENERATOR: &str = "generator";
const DROPOUT: &str = "dropout";
const CELL: &str = "cell";
const BIASES: &str = "biases";
const DIRECTION: &str = "direction";
const INPUT: &str = "input";
const HIDDEN: &str = "hidden";
const OUTPUT: &str = "output";
const LAYERS: &str = "layers";
const LAYOUT: &str = "layout";
const TIMES: &str = "times";
const LENGTHS: &str = "lengths";

#[derive(Clone, Copy)]
pub enum Layout {
    ByTime,
    Packed,
    ByBatch,
}

enumerations! {
    CellMode: Cell {
        CUDNN_RNN_RELU = 0 => Cell::Relu,
        CUDNN_RNN_TANH = 1 => Cell::Tanh,
        CUDNN_LSTM = 2 => Cell::Lstm,
        CUDNN_GRU = 3 => Cell::Gru,
    }
    BiasMode: [bool; 2] {
        CUDNN_RNN_NO_BIAS = 0 => [false, false],
        CUDNN_RNN_SINGLE_INP_BIAS = 1 => [true, false],
        CUDNN_RNN_DOUBLE_BIAS = 2 => [true, true],
        CUDNN_RNN_SINGLE_REC_BIAS = 3 => [false, true],
    }
    DirectionMode: usize {
        CUDNN_UNIDIRECTIONAL = 0 => 1,
        CUDNN_BIDIRECTIONAL = 1 => 2,
    }
    InputMode: () {
        CUDNN_LINEAR_INPUT = 0 => (),
    }
    DataLayout: Layout {
        CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED = 0 => Layout::ByTime,
        CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED = 1 => Layout::Packed,
        CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED = 2 => Layout::ByBatch,
    }
    ForwardMode: bool {
        CUDNN_FWD_MODE_INFERENCE = 0 => false,
        CUDNN_FWD_MODE_TRAINING = 1 => true,
    }
    GradientMode: f64 {
        CUDNN_WGRAD_MODE_ADD = 0 => 1.0,
        CUDNN_WGRAD_MODE_SET = 1 => 0.0,
    }
}

calls! { cx;
    "cudnnDropoutGetStatesSize"(handle: Handle, out: Host) => cx.put(out, Recurrence::GENERATOR_BYTES as u64);
    "cudnnSetDropoutDescriptor" | "cudnnRestoreDropoutDescriptor"(dropout: Desc, handle: Handle, rate: Float, states: Device, bytes: Long, seed: Long) => {
        cx.set(&dropout, &[(RATE, rate.to_bits() as i64), (GENERATOR, states.address.0 as i64)]);
        let generator = if cx.is_named("Set") { states.optional() } else { None };
        generator.map(|generator| work(move |memory| Recurrence::seed(memory, generator, seed as u64)))
    };
    "cudnnSetRNNDescriptor_v8"(rnn: Desc, algo: Int32, cell: Int32, biases: Int32, direction: Int32, input_mode: InputMode, element: Int32,
        compute: Int32, math: Int32, input: Int32, hidden: Int32, output: Int32, layers: Int32, dropout: MaybeDesc, flags: Int32) => {
        cx.set(&rnn, &[(CELL, cell), (BIASES, biases), (DIRECTION, direction), (TYPE, element)]);
        cx.set(&rnn, &[(INPUT, input), (HIDDEN, hidden), (OUTPUT, output), (LAYERS, layers)]);
        network(cx.edit(&rnn).set_objects(DROPOUT, vec![dropout.map_or_else(Arc::default, |it| it.object)])).map(drop)
    };
    "cudnnSetRNNDataDescriptor"(data: Desc, element: Int32, layout: Int32, times: Size, batch: Size, width: Size, lengths: Host, fill: Host) => {
        let format = TensorType::of(element as u64)?.format;
        if fill.word != 0 && cx.host_number(fill, format)? != 0.0 {
            return unsupported("with a padding other than zero");
        }
        let lengths = cx.ints(lengths, batch)?;
        sequences(cx.edit(&data).set_int(LAYOUT, layout).set(TIMES, times as u64).set_ints(LENGTHS, &lengths)).map(drop)
    };
    "cudnnGetRNNWeightSpaceSize"(handle: Handle, rnn: Desc, out: Host) => cx.put(out, (network(&rnn)?.weight_count() * element(&rnn)?.bytes()) as u64);
    "cudnnGetRNNTempSpaceSizes"(handle: Handle, rnn: Desc, is_training: ForwardMode, x: Desc, workspace: Host, reserve: Host) => {
        let bytes = if is_training { Recurrence::reserve_bytes(&network(&rnn)?, &sequences(&x)?) } else { 0 };
        cx.put_optional(workspace, 0_u64)?;
        cx.put_optional(reserve, bytes as u64)
    };
    "cudnnGetRNNWeightParams"(handle: Handle, rnn: Desc, pass: Size, bytes: Long, weights: Device, id: Size, matrix: MaybeDesc,
        matrix_address: Host, bias: MaybeDesc, bias_address: Host) => {
        let [matrix_part, bias_part] = parts(&network(&rnn)?, pass, id)?;
        cx.put_part(&rnn, weights, matrix_part, matrix, matrix_address)?;
        cx.put_part(&rnn, weights, bias_part, bias, bias_address)
    };

    "cudnnRNNForward"(handle: Handle, rnn: Desc, is_training: ForwardMode, lengths: Device, x_desc: Desc, x: Device, y_desc: Host, y: Device,
        h_desc: Host, hx: Device, hy: Device, c_desc: Host, first_c: Device, cy: Device, weight_bytes: Long, weights: Device,
        workspace_bytes: Long, workspace: Device, reserve_bytes: Long, reserve: Device) => {
        let element = element(&rnn)?;
        let reserve = if is_training { Some(reserve) } else { None };
        let call = recurrence(&rnn, &x_desc, weights, [hx, first_c], reserve)?;
        let last = states(&rnn, [hy, cy])?;
        let generator = Buffer::new("states", rnn.object(DROPOUT)?.word_or(GENERATOR, 0), element);
        work(move |memory| call.forward(memory, x.of(element), y.of(element), last, generator))
    };
    "cudnnRNNBackwardData_v8"(handle: Handle, rnn: Desc, lengths: Device, y_desc: Host, y: Device, dy: Device, x_desc: Desc, dx: Device,
        h_desc: Host, hx: Device, dhy: Device, dhx: Device, c_desc: Host, first_c: Device, dcy: Device, dcx: Device, weight_bytes: Long,
        weights: Device, workspace_bytes: Long, workspace: Device, reserve_bytes: Long, reserve: Device) => {
        let element = element(&rnn)?;
        let call = recurrence(&rnn, &x_desc, weights, [hx, first_c], Some(reserve))?;
        let dlast = states(&rnn, [dhy, dcy])?;
        let dfirst = states(&rnn, [dhx, dcx])?;
        work(move |memory| call.backward(memory, dy.of(element), dlast, dx.of(element), dfirst))
    };
    "cudnnRNNBackwardWeights_v8"(handle: Handle, rnn: Desc, beta: GradientMode, lengths: Device, x_desc: Desc, x: Device, h_desc: Host, hx: Device,
        y_desc: Host, y: Device, weight_bytes: Long, dweights: Device, workspace_bytes: Long, workspace: Device, reserve_bytes: Long, reserve: Device) => {
        let call = recurrence(&rnn, &x_desc, dweights, [hx, hx], Some(reserve))?;
        work(move |memory| call.weight_gradient(memory, beta))
    };
}

fn element(rnn: &Object) -> Result<Element> {
    TensorType::of(rnn.word(TYPE)?)
}

fn network(rnn: &Object) -> Result<Network> {
    let [has_input_bias, has_recurrent_bias] = BiasMode::of(rnn.word(BIASES)?)?;
    let hidden = rnn.size(HIDDEN)?;
    let network = Network {
        cell: CellMode::of(rnn.word(CELL)?)?,
        layers: rnn.size(LAYERS)?,
        directions: DirectionMode::of(rnn.word(DIRECTION)?)?,
        input: rnn.size(INPUT)?,
        hidden,
        output: Some(rnn.size(OUTPUT)?).filter(|&output| output > 0).unwrap_or(hidden),
        has_input_bias,
        has_recurrent_bias,
        dropout: rnn.object(DROPOUT)?.float_or(RATE, 0.0),
    };
    ensure(network.is_valid())?;
    Ok(network)
}

fn sequences(data: &Object) -> Result<Sequences> {
    let lengths = data.sizes(LENGTHS)?;
    let times = data.size(TIMES)?;
    ensure(!lengths.is_empty() && lengths.iter().all(|&len| len <= times))?;
    let strides = match DataLayout::of(data.word(LAYOUT)?)? {
        Layout::ByTime => Some([lengths.len(), 1]),
        Layout::Packed => None,
        Layout::ByBatch => Some([1, times]),
    };
    Sequences::new(&lengths, times, strides).ok_or(INVALID)
}

/// The buffers of the hidden state and the cell state. The second is ignored unless the network is an LSTM.
fn states(rnn: &Object, [hidden, mut cell]: [Buffer; 2]) -> Result<States> {
    if network(rnn)?.cell != Cell::Lstm {
        cell.address = DeviceAddr(0);
    }
    Ok(States { hidden: hidden.of(element(rnn)?), cell: cell.of(element(rnn)?) })
}

fn recurrence(
    rnn: &Object,
    data: &Object,
    weights: Buffer,
    first: [Buffer; 2],
    reserve: Option<Buffer>,
) -> Result<Recurrence> {
    Ok(Recurrence {
        network: network(rnn)?,
        sequences: sequences(data)?,
        weights: weights.of(element(rnn)?),
        first: states(rnn, first)?,
        reserve,
    })
}

/// One gate's matrix or bias.
struct Part {
    start: usize,
    rows: usize,
    columns: usize,
}

/// The matrix and the bias that `id` names: it counts the input's gates, the recurrent ones, and the projection.
fn parts(network: &Network, pass: usize, id: usize) -> Result<[Part; 2]> {
    let gates = network.cell.gates();
    ensure(pass < network.passes() && id <= 2 * gates)?;
    let weights = network.weights(pass);
    let of_gate = |all: std::ops::Range<usize>| {
        let len = all.len() / gates;
        Part { start: all.start + id % gates * len, rows: network.hidden, columns: len / network.hidden }
    };
    Ok(match id / gates {
        0 => [of_gate(weights.input), of_gate(weights.input_bias)],
        1 => [of_gate(weights.recurrent), of_gate(weights.recurrent_bias)],
        _ => [
            Part {
                start: weights.projection.start,
                rows: network.output,
                columns: weights.projection.len() / network.output,
            },
            of_gate(0..0),
        ],
    })
}

impl Cx<'_> {
    /// Gives the program a part's descriptor and address. A part that the network lacks has no axes and a null address.
    fn put_part(
        &mut self,
        rnn: &Object,
        weights: Buffer,
        part: Part,
        descriptor: Option<Descriptor>,
        out: Slot,
    ) -> Result {
        let address = weights.of(element(rnn)?).offset(part.start as i64).address.0;
        match &descriptor {
            Some(descriptor) if part.columns == 0 => *self.edit(descriptor) = Object::default(),
            Some(descriptor) => {
                self.set_packed(descriptor, rnn.int(TYPE)?, 0, &[1, part.rows as i64, part.columns as i64])?
            }
            None => {}
        }
        self.put_optional(out, if part.columns == 0 { 0 } else { address })
    }
}
