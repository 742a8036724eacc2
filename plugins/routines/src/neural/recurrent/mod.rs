//! Recurrent networks.
//!
//! The *reserve* is the device memory that a program keeps between the calls of a training step. The forward pass keeps
//! only its input and the seed of its dropout there. The backward pass runs the forward one again, and leaves the
//! gradient of the weights there for the call that asks for it.

mod cell;
mod layer;
mod network;

pub use cell::Cell;
use layer::{Layer, State, Trace};
pub use network::Network;

use super::Output;
use crate::memory::room_for;
use crate::number::add_multiple;
use crate::random::philox;
use crate::{Buffer, Format, Matrix, Memory, Operand, Result};

/// The key and the counter of the dropout's generator, as four 32-bit words.
const SEED_WORDS: usize = 4;

/// Where the steps of a batch of sequences lie, as columns of a matrix.
#[derive(Clone, Debug)]
pub struct Sequences {
    pub batch: usize,
    /// For each time, the sequences that last so long, each with its column.
    steps: Vec<Vec<(usize, usize)>>,
    /// How many columns there are, with those of the padding.
    columns: usize,
}

/// The states of each layer, direction and sequence. A null pointer reads as zeros, and is not written.
#[derive(Clone, Copy)]
pub struct States {
    pub hidden: Buffer,
    pub cell: Buffer,
}

/// One call of a network.
pub struct Recurrence {
    pub network: Network,
    pub sequences: Sequences,
    pub weights: Buffer,
    pub first: States,
    /// Only in training.
    pub reserve: Option<Buffer>,
}

impl Sequences {
    /// `strides` are those of time and of the batch, in columns. Without them there is no padding, and the longest
    /// sequence comes first. `None` if there are too many steps.
    pub fn new(lengths: &[usize], times: usize, strides: Option<[usize; 2]>) -> Option<Self> {
        const MOST_STEPS: usize = 1 << 24;
        let mut columns = lengths.len().checked_mul(times).filter(|&steps| steps <= MOST_STEPS)?;
        let mut steps = vec![Vec::new(); times];
        let mut packed = 0;
        for (time, step) in steps.iter_mut().enumerate() {
            for sequence in (0..lengths.len()).filter(|&sequence| lengths[sequence] > time) {
                step.push((
                    sequence,
                    strides.map_or(packed, |[by_time, by_batch]| time * by_time + sequence * by_batch),
                ));
                packed += 1;
            }
        }
        if strides.is_none() {
            columns = packed;
        }
        Some(Self { batch: lengths.len(), steps, columns })
    }

    /// Loads a column for each step. Those of the padding are zeros, and are not read.
    fn load(&self, memory: &mut Memory, buffer: Buffer, rows: usize) -> Result<Matrix<f64>> {
        room_for(&[rows, self.columns])?;
        let mut matrix = Matrix::zeros(rows, self.columns);
        for &(_, column) in self.steps.iter().flatten() {
            let values = memory.load(&buffer.offset((column * rows) as i64).array(rows))?;
            matrix.column_mut(column).copy_from_slice(&values);
        }
        Ok(matrix)
    }
}

/// All that a forward pass has computed.
struct Unrolled {
    /// The input of each layer, and then the output of the last.
    values: Vec<Matrix<f64>>,
    /// For each layer and direction.
    traces: Vec<Trace>,
    last: Vec<State>,
}

impl Recurrence {
    /// Fills the memory of the dropout's generator, before its first use.
    pub fn seed(memory: &mut Memory, generator: Buffer, seed: u64) -> Result {
        let words = [seed as u32, (seed >> 32) as u32, 0, 0].map(f64::from);
        memory.store(&generator.of(Format::U32.real()).array(SEED_WORDS), &words)
    }

    pub const GENERATOR_BYTES: usize = SEED_WORDS * size_of::<u32>();

    /// The parts of the reserve: the seed, the input, and the gradient of the weights.
    fn reserved(&self, reserve: Buffer) -> [Operand; 3] {
        let seed = reserve.of(Format::U32.real());
        let input = seed.offset(SEED_WORDS as i64).of(Format::F64.real());
        let len = self.network.input.saturating_mul(self.sequences.columns);
        [
            seed.array(SEED_WORDS),
            input.array(len),
            input.offset(len as i64).array(self.network.weight_count()),
        ]
    }

    pub fn reserve_bytes(network: &Network, sequences: &Sequences) -> usize {
        let doubles = network.input.saturating_mul(sequences.columns).saturating_add(network.weight_count());
        doubles.saturating_mul(size_of::<f64>()).saturating_add(Self::GENERATOR_BYTES)
    }

    fn load_states(&self, memory: &mut Memory, states: States) -> Result<Vec<State>> {
        let Network { output, hidden, .. } = self.network;
        let batch = self.sequences.batch;
        room_for(&[self.network.passes(), batch, hidden, self.network.cell.gates()])?;
        let mut load = |buffer: Buffer, rows: usize, pass: usize| match buffer.optional() {
            Some(buffer) => {
                memory.matrix(&buffer.offset((pass * rows * batch) as i64).matrix(rows, batch, rows))
            }
            None => Ok(Matrix::zeros(rows, batch)),
        };
        let each = |pass| {
            Ok(State { hidden: load(states.hidden, output, pass)?, cell: load(states.cell, hidden, pass)? })
        };
        (0..self.network.passes()).map(each).collect()
    }

    fn store_states(memory: &mut Memory, to: States, states: &[State]) -> Result {
        let hidden: Vec<f64> = states.iter().flat_map(|state| state.hidden.values.clone()).collect();
        let cell: Vec<f64> = states.iter().flat_map(|state| state.cell.values.clone()).collect();
        for (buffer, values) in [(to.hidden, hidden), (to.cell, cell)] {
            if !buffer.is_null() {
                memory.store(&buffer.array(values.len()), &values)?;
            }
        }
        Ok(())
    }

    /// Drops some of the values that pass from a layer to the next, and scales the rest.
    fn drop_out(&self, seed: &[f64], layer: usize, values: &mut Matrix<f64>) {
        let rate = self.network.dropout;
        let &[low, high, call, _] = seed else { return };
        if rate == 0.0 || layer + 1 == self.network.layers {
            return;
        }
        for (index, value) in values.values.iter_mut().enumerate() {
            let [random, ..] =
                philox([index as u32, layer as u32, call as u32, 0], [low as u32, high as u32]);
            let is_kept = f64::from(random) >= rate * (f64::from(u32::MAX) + 1.0);
            *value = if is_kept { *value / (1.0 - rate) } else { 0.0 };
        }
    }

    fn layer<'a>(&'a self, weights: &'a [f64], pass: usize) -> Layer<'a> {
        Layer { network: &self.network, sequences: &self.sequences, weights, pass }
    }

    fn unroll(&self, memory: &mut Memory, weights: &[f64], x: Matrix<f64>, seed: &[f64]) -> Result<Unrolled> {
        let Network { layers, directions, output, hidden, cell, .. } = self.network;
        room_for(&[self.network.passes(), hidden, cell.gates(), self.sequences.columns])?;
        let last = self.load_states(memory, self.first)?;
        let mut unrolled = Unrolled { values: vec![x], traces: Vec::new(), last };
        for layer in 0..layers {
            let mut y = Matrix::zeros(directions * output, self.sequences.columns);
            for pass in layer * directions..(layer + 1) * directions {
                let state = &mut unrolled.last[pass];
                unrolled.traces.push(self.layer(weights, pass).forward(
                    &unrolled.values[layer],
                    state,
                    &mut y,
                ));
            }
            self.drop_out(seed, layer, &mut y);
            unrolled.values.push(y);
        }
        Ok(unrolled)
    }

    /// `generator` is the memory that [`Recurrence::seed`] has filled, if there is dropout.
    pub fn forward(
        &self,
        memory: &mut Memory,
        x: Buffer,
        y: Buffer,
        last: States,
        generator: Buffer,
    ) -> Result {
        let weights = memory.load(&self.weights.array(self.network.weight_count()))?;
        let x = self.sequences.load(memory, x, self.network.input)?;
        let mut seed = Vec::new();
        if let Some(reserve) = self.reserve {
            seed = vec![0.0; SEED_WORDS];
            if self.network.dropout > 0.0 {
                let generator = generator.of(Format::U32.real()).array(SEED_WORDS);
                seed = memory.load(&generator)?;
                seed[2] += 1.0;
                memory.store(&generator, &seed)?;
            }
            let [kept_seed, kept_x, _] = self.reserved(reserve);
            memory.store(&kept_seed, &seed)?;
            memory.store(&kept_x, &x.values)?;
        }
        let unrolled = self.unroll(memory, &weights, x, &seed)?;
        let values = &unrolled.values[self.network.layers].values;
        memory.store(&y.array(values.len()), values)?;
        Self::store_states(memory, last, &unrolled.last)
    }

    pub fn backward(
        &self,
        memory: &mut Memory,
        dy: Buffer,
        dlast: States,
        dx: Buffer,
        dfirst: States,
    ) -> Result {
        let Some(reserve) = self.reserve else { return Ok(()) };
        let Network { layers, directions, input, output, .. } = self.network;
        let [seed, x, kept_gradient] = self.reserved(reserve);
        let seed: Vec<f64> = memory.load(&seed)?;
        let weights: Vec<f64> = memory.load(&self.weights.array(self.network.weight_count()))?;
        let x = Matrix { rows: input, columns: self.sequences.columns, values: memory.load(&x)? };
        let unrolled = self.unroll(memory, &weights, x, &seed)?;

        let mut dstates = self.load_states(memory, dlast)?;
        let mut dweights = vec![0.0; weights.len()];
        let mut gradient = self.sequences.load(memory, dy, directions * output)?;
        for layer in (0..layers).rev() {
            self.drop_out(&seed, layer, &mut gradient);
            let x = &unrolled.values[layer];
            let mut sum = Matrix::zeros(x.rows, x.columns);
            for (pass, dstate) in dstates.iter_mut().enumerate().skip(layer * directions).take(directions) {
                let trace = &unrolled.traces[pass];
                let dx = self.layer(&weights, pass).backward(x, trace, &gradient, dstate, &mut dweights);
                add_multiple(&mut sum.values, 1.0, &dx.values);
            }
            gradient = sum;
        }
        memory.store(&dx.array(gradient.values.len()), &gradient.values)?;
        memory.store(&kept_gradient, &dweights)?;
        Self::store_states(memory, dfirst, &dstates)
    }

    /// After [`Recurrence::backward`]. `weights` get the gradient, and keep `beta` times what they held.
    pub fn weight_gradient(&self, memory: &mut Memory, beta: f64) -> Result {
        let Some(reserve) = self.reserve else { return Ok(()) };
        let [_, _, kept] = self.reserved(reserve);
        let values: Vec<f64> = memory.load(&kept)?;
        Output { to: self.weights.array(values.len()), alpha: 1.0, beta }.store(memory, values)
    }
}
