//! The loss of connectionist temporal classification, in which class 0 is the blank.

use std::ops::Range;

use super::softmax::{LogSum, log_sum};
use crate::memory::{room_beside, room_for};
use crate::{Buffer, Error, Matrix, Memory, Operand, Result};

/// An array of integers that the host has given, or that lies on the device.
pub enum Integers {
    Given(Vec<f64>),
    At(Buffer),
}

/// The axes of `activations` are the classes, the batch and time. Softmax makes them probabilities.
pub struct TemporalLoss {
    pub activations: Operand,
    /// Those of all sequences, one after another.
    pub labels: Integers,
    pub label_lengths: Integers,
    pub input_lengths: Integers,
    pub costs: Buffer,
    pub gradients: Option<Operand>,
}

/// For each time, a column: the logarithm of the probability of getting to each state, with what that emits.
fn paths(emissions: &Matrix<f64>, states: &[usize]) -> Matrix<f64> {
    let mut paths = Matrix::zeros(states.len(), emissions.columns);
    for time in 0..emissions.columns {
        for (state, &class) in states.iter().enumerate() {
            let may_skip = state >= 2 && states[state - 2] != class;
            let earliest = state.saturating_sub(if may_skip { 2 } else { 1 });
            let before = match time {
                0 if state < 2 => 0.0,
                0 => f64::NEG_INFINITY,
                _ => log_sum(paths.column(time - 1)[earliest..=state].iter().copied()),
            };
            paths[(state, time)] = before + emissions[(class, time)];
        }
    }
    paths
}

/// Returns the cost of one sequence, and makes its activations their gradient. Both are zero if it is impossible.
fn sequence(activations: &mut Matrix<f64>, labels: &[usize]) -> f64 {
    for column in activations.columns_mut() {
        let total = LogSum::of(column.iter().copied());
        column.iter_mut().for_each(|value| *value = total.log_share(*value));
    }
    let emissions = activations.clone();
    let times = emissions.columns;
    let mut states: Vec<usize> = labels.iter().flat_map(|&label| [0, label]).chain([0]).collect();
    let forward = paths(&emissions, &states);
    states.reverse();
    let reversed = Matrix::from_fn(emissions.rows, times, |class, time| emissions[(class, times - 1 - time)]);
    let backward = paths(&reversed, &states);
    let likelihood = log_sum(forward.values.iter().rev().take(states.len().min(2)).copied());
    if likelihood == f64::NEG_INFINITY {
        activations.values.fill(0.0);
        return 0.0;
    }
    activations.values.iter_mut().for_each(|value| *value = libm::exp(*value));
    for time in 0..times {
        for (from_end, &class) in states.iter().enumerate() {
            let through =
                forward[(states.len() - 1 - from_end, time)] + backward[(from_end, times - 1 - time)];
            if through > f64::NEG_INFINITY {
                activations[(class, time)] -= libm::exp(through - emissions[(class, time)] - likelihood);
            }
        }
    }
    -likelihood
}

impl TemporalLoss {
    pub fn is_valid(&self) -> bool {
        let lens = self.activations.lens();
        lens.len() == 3 && !lens.contains(&0) && self.gradients.iter().all(|it| it.lens() == lens)
    }

    /// Fetches `count` integers, each of which must be less than `limit`.
    fn integers(
        &self,
        memory: &mut Memory,
        integers: &Integers,
        count: usize,
        limit: usize,
    ) -> Result<Vec<usize>> {
        let range = 0.0..limit as f64;
        let check = |given: &[f64], index: usize, range: &Range<f64>| match given.get(index) {
            Some(value) if range.contains(value) => Ok(*value as usize),
            value => {
                Err(Error::BadIndex { buffer: self.activations.buffer, index: *value.unwrap_or(&f64::NAN) })
            }
        };
        match integers {
            Integers::Given(given) => (0..count).map(|index| check(given, index, &range)).collect(),
            Integers::At(buffer) => memory.indices(&buffer.array(count), 0..limit),
        }
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        let [classes, batch, times] = [0, 1, 2].map(|axis| self.activations.len(axis));
        room_beside(&memory.device, self.activations.count())?;
        let input_lengths = self.integers(memory, &self.input_lengths, batch, times + 1)?;
        let label_lengths = self.integers(memory, &self.label_lengths, batch, i32::MAX as usize)?;
        let labels = self.integers(memory, &self.labels, label_lengths.iter().sum(), classes)?;
        let mut rest = &labels[..];
        let mut costs = Vec::new();
        let mut gradients = vec![0.0; self.activations.count()];
        for (index, (&times, &len)) in input_lengths.iter().zip(&label_lengths).enumerate() {
            room_for(&[2 * len + 1, times])?;
            let start = |time: usize| (time * batch + index) * classes;
            let values = memory.load(&self.activations.part(1, index, 1).part(2, 0, times))?;
            let mut own = Matrix { rows: classes, columns: times, values };
            costs.push(sequence(&mut own, &rest[..len]));
            rest = &rest[len..];
            for time in 0..times {
                gradients[start(time)..][..classes].copy_from_slice(own.column(time));
            }
        }
        memory.store(&self.costs.array(batch), &costs)?;
        self.gradients.iter().try_for_each(|to| memory.store(to, &gradients))
    }
}
