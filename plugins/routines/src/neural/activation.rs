//! The activation functions of neural networks, such as ReLU and the sigmoid, and their derivatives.

use super::Nans;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    Sigmoid,
    Tanh,
    /// It has the slope `leak` below `low`, and is flat above `high`.
    Relu {
        low: f64,
        high: f64,
        leak: f64,
        nans: Nans,
    },
    Elu {
        alpha: f64,
    },
    Swish {
        beta: f64,
    },
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

impl Activation {
    pub const RELU: Self = Self::Relu { low: 0.0, high: f64::INFINITY, leak: 0.0, nans: Nans::Win };

    pub(super) fn at(self, x: f64) -> f64 {
        match self {
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => libm::tanh(x),
            Self::Relu { low, nans: Nans::Lose, .. } if x.is_nan() => low,
            Self::Relu { low, leak: 0.0, .. } if x < low => low,
            Self::Relu { low, leak, .. } if x < low => low + leak * (x - low),
            Self::Relu { high, .. } if x > high => high,
            Self::Elu { alpha } if x < 0.0 => alpha * libm::expm1(x),
            Self::Swish { beta } => x * sigmoid(beta * x),
            Self::Identity | Self::Relu { .. } | Self::Elu { .. } => x,
        }
    }

    /// The derivative where `x` gives `y`. Only Swish needs `x`, so that the others can work in place.
    pub(super) fn slope(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Sigmoid => y * (1.0 - y),
            Self::Tanh => 1.0 - y * y,
            Self::Relu { low, leak, .. } if y <= low => leak,
            Self::Relu { high, .. } if y >= high => 0.0,
            Self::Elu { alpha } if y < 0.0 => y + alpha,
            Self::Swish { beta } => beta * y + sigmoid(beta * x) * (1.0 - beta * y),
            Self::Identity | Self::Relu { .. } | Self::Elu { .. } => 1.0,
        }
    }
}
