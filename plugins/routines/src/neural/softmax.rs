//! Softmax and its gradient.

use super::{Output, Shape};
use crate::{Memory, Operand, Result};

pub struct Softmax {
    pub is_logarithmic: bool,
    /// The softmax is over the channels of each point, and not over all of an image.
    pub is_per_point: bool,
    /// `x`, or for the gradient `y`.
    pub input: Operand,
    pub dy: Option<Operand>,
    pub output: Output,
}

/// The logarithm of a sum of exponentials, in two terms. Beside a huge `largest`, their sum would lose `rest`.
pub(super) struct LogSum {
    largest: f64,
    rest: f64,
}

impl LogSum {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let largest = values.clone().fold(f64::NEG_INFINITY, f64::max);
        let largest = if largest.is_finite() { largest } else { 0.0 };
        Self { largest, rest: libm::log(values.map(|value| libm::exp(value - largest)).sum()) }
    }

    /// The logarithm of the share that one of the values has of the sum.
    pub fn log_share(&self, value: f64) -> f64 {
        (value - self.largest) - self.rest
    }
}

pub(super) fn log_sum(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let sum = LogSum::of(values);
    sum.largest + sum.rest
}

impl Softmax {
    pub fn is_valid(&self) -> bool {
        let lens = self.input.lens();
        Shape::of(&lens).is_some() && self.dy.iter().chain([&self.output.to]).all(|it| it.lens() == lens)
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        let lens = self.input.lens();
        let Some(shape) = Shape::of(&lens) else { return Ok(()) };
        let mut values: Vec<f64> = memory.load(&self.input)?;
        let dy: Option<Vec<f64>> = self.dy.as_ref().map(|dy| memory.load(dy)).transpose()?;
        let image = shape.points() * shape.channels;
        let stride = if self.is_per_point { shape.points() } else { 1 };
        for start in (0..values.len()).step_by(image) {
            for point in 0..stride {
                self.apply(&mut values, dy.as_deref(), (start + point..start + image).step_by(stride));
            }
        }
        self.output.store(memory, values)
    }

    fn apply(&self, values: &mut [f64], dy: Option<&[f64]>, members: impl Iterator<Item = usize> + Clone) {
        match dy {
            None => {
                let total = LogSum::of(members.clone().map(|index| values[index]));
                for index in members {
                    let logarithm = total.log_share(values[index]);
                    values[index] = if self.is_logarithmic { logarithm } else { libm::exp(logarithm) };
                }
            }
            Some(dy) if self.is_logarithmic => {
                let total: f64 = members.clone().map(|index| dy[index]).sum();
                members.for_each(|index| values[index] = dy[index] - libm::exp(values[index]) * total);
            }
            Some(dy) => {
                let total: f64 = members.clone().map(|index| dy[index] * values[index]).sum();
                members.for_each(|index| values[index] *= dy[index] - total);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_row_that_is_all_masked_is_shared_evenly() {
        let sum = super::LogSum::of([-1e30; 2].into_iter());
        assert_eq!(sum.log_share(-1e30), -std::f64::consts::LN_2);
    }
}
