//! The layers of neural networks.
//!
//! The axes of a tensor are its spatial ones, innermost first, then its channels, then its batch. Each routine has an
//! `is_valid`, and may be run only if that holds.

mod activation;
mod convolution;
mod graph;
mod normalization;
mod pooling;
mod recurrent;
mod sampler;
mod softmax;
mod temporal;
mod window;

pub use activation::Activation;
pub use convolution::{Convolution, Pass};
pub use graph::{Function, Graph, Input, Source, Step};
pub use normalization::{BatchNorm, BatchNormGradient, Statistics, sum_channels};
pub use pooling::{Pool, Pooling};
pub use recurrent::{Cell, Network, Recurrence, Sequences, States};
pub use sampler::{AffineGrid, Sampler};
pub use softmax::Softmax;
pub use temporal::{Integers, TemporalLoss};
pub use window::{Slide, Window};

use crate::{Memory, Number, Operand, Result, Scalar};

/// What a NaN does in a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nans {
    /// It is the result.
    Win,
    /// The other value is the result.
    Lose,
}

/// A result, which is stored as `alpha result + beta old`.
#[derive(Clone, Debug)]
pub struct Output {
    pub to: Operand,
    pub alpha: f64,
    pub beta: f64,
}

impl Output {
    fn store<T: Number>(&self, memory: &mut Memory, values: Vec<T>) -> Result {
        memory.update(&self.to, values, Scalar::real(self.alpha), Scalar::real(self.beta))
    }
}

impl From<Operand> for Output {
    fn from(to: Operand) -> Self {
        Self { to, alpha: 1.0, beta: 0.0 }
    }
}

/// The lengths of a tensor's axes, none of them zero.
#[derive(Clone, Copy)]
struct Shape<'a> {
    spatial: &'a [usize],
    channels: usize,
    batch: usize,
}

impl<'a> Shape<'a> {
    fn of(lens: &'a [usize]) -> Option<Self> {
        let &[ref spatial @ .., channels, batch] = lens else { return None };
        if lens.contains(&0) { None } else { Some(Self { spatial, channels, batch }) }
    }

    fn points(&self) -> usize {
        self.spatial.iter().fold(1, |points, &len| points.saturating_mul(len))
    }
}
