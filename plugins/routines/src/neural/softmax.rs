//! Softmax and its gradient.

use super::{Output, Shape};
use crate::{Memory, Operand, Result};

pub struct Softmax {
    pub is_logarithmic: bool,
    /// It is over the channels of each point, and not over all of an image.
    pub is_per_point: bool,
    /// `x`, or for the gradient `y`.
    pub input: Operand,
    pub dy: Option<Operand>,
    pub output: Output,
}

/// The logarithm of the sum of the exponentials.
pub(super) fn log_sum(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = values.clone().fold(f64::NEG_INFINITY, f64::max);
    let shift = if largest.is_finite() { largest } else { 0.0 };
    shift + libm::log(values.map(|value| libm::exp(value - shift)).sum())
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
                let total = log_sum(members.clone().map(|index| values[index]));
                for index in members {
                    let logarithm = values[index] - total;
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
