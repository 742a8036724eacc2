//! The *epilogue* of a real matrix product: what is done to it before it is stored.
//!
//! That may be scales, a bias, an activation, or their gradients.

use super::gemm::Gemm;
use super::structured::Side;
use crate::number::add_multiple;
use crate::{Batched, Buffer, Matrix, Memory, Number, Operation, Result, Scalar};

/// The constants of GELU's approximation by a hyperbolic tangent. The first is the square root of 2 over pi.
const GELU_SLOPE: f64 = 0.797_884_560_802_865_4;
const GELU_CUBE: f64 = 0.044_715;
const MASK_BITS: usize = u8::BITS as usize;

/// A factor of the product, beside alpha.
#[derive(Clone)]
pub enum Scale {
    Whole(Buffer),
    /// One for each row, if it stands on the left, or for each column.
    Diagonal(Side, Batched),
}

/// An activation, or its gradient. ReLU's `mask` has a bit for each element, in bytes that run down the columns. GELU's
/// `input` keeps the values before the activation.
#[derive(Clone, Default)]
pub enum Activation {
    #[default]
    None,
    Relu {
        mask: Option<Batched>,
    },
    Gelu {
        input: Option<Batched>,
    },
    ReluGradient {
        mask: Batched,
    },
    GeluGradient {
        input: Batched,
    },
}

/// Which matrix is summed for the gradient of the bias. A factor is summed over the inner index.
#[derive(Clone, Copy)]
pub enum BiasGradient {
    OfResult,
    OfA,
    OfB,
}

#[derive(Clone, Default)]
pub struct Epilogue {
    pub scales: Vec<Scale>,
    /// Factors of `c`, beside beta.
    pub c_scales: Vec<Scale>,
    /// One for each row.
    pub bias: Option<Batched>,
    pub activation: Activation,
    pub bias_gradient: Option<(BiasGradient, Batched)>,
    /// Gets the largest magnitude in the result, before `d_scale` is applied.
    pub maximum: Option<Buffer>,
    pub d_scale: Option<Scale>,
}

fn gelu_tangent(x: f64) -> f64 {
    libm::tanh(GELU_SLOPE * (x + GELU_CUBE * x * x * x))
}

fn gelu_derivative(x: f64) -> f64 {
    let tangent = gelu_tangent(x);
    0.5 * (1.0 + tangent + x * (1.0 - tangent * tangent) * GELU_SLOPE * (1.0 + 3.0 * GELU_CUBE * x * x))
}

fn load(memory: &mut Memory, batch: &Batched, index: usize) -> Result<Matrix<f64>> {
    let operand = memory.nth(batch, index)?;
    memory.matrix(&operand)
}

fn store(memory: &mut Memory, batch: &Batched, index: usize, values: &[f64]) -> Result {
    let operand = memory.nth(batch, index)?;
    memory.store(&operand, values)
}

impl Scale {
    fn apply(&self, memory: &mut Memory, index: usize, matrix: &mut Matrix<f64>) -> Result {
        match self {
            Scale::Whole(buffer) => {
                let factor: f64 = memory.scalar(Scalar::At(*buffer))?;
                matrix.values.iter_mut().for_each(|value| *value *= factor);
            }
            Scale::Diagonal(side, factors) => {
                let factors = load(memory, factors, index)?.values;
                *matrix = Matrix::from_fn(matrix.rows, matrix.columns, |row, column| {
                    matrix[(row, column)] * factors[if *side == Side::Left { row } else { column }]
                });
            }
        }
        Ok(())
    }
}

impl Activation {
    fn apply(&self, memory: &mut Memory, index: usize, matrix: &mut Matrix<f64>) -> Result {
        match self {
            Activation::None => {}
            Activation::Relu { mask } => {
                if let Some(mask) = mask {
                    let byte =
                        |bits: &[f64]| bits.iter().rfold(0, |byte, &value| byte << 1 | u8::from(value > 0.0));
                    let bytes =
                        matrix.values.chunks(matrix.rows).flat_map(|it| it.chunks(MASK_BITS).map(byte));
                    store(memory, mask, index, &bytes.map(f64::from).collect::<Vec<_>>())?;
                }
                matrix.values.iter_mut().filter(|value| **value < 0.0).for_each(|value| *value = 0.0);
            }
            Activation::Gelu { input } => {
                if let Some(input) = input {
                    store(memory, input, index, &matrix.values)?;
                }
                matrix.values.iter_mut().for_each(|value| *value *= 0.5 * (1.0 + gelu_tangent(*value)));
            }
            Activation::ReluGradient { mask } => {
                let mask = load(memory, mask, index)?;
                *matrix = Matrix::from_fn(matrix.rows, matrix.columns, |row, column| {
                    let is_set = mask[(row / MASK_BITS, column)] as u8 >> (row % MASK_BITS) & 1 == 1;
                    if is_set { matrix[(row, column)] } else { 0.0 }
                });
            }
            Activation::GeluGradient { input } => {
                for (value, input) in matrix.values.iter_mut().zip(load(memory, input, index)?.values) {
                    *value *= gelu_derivative(input);
                }
            }
        }
        Ok(())
    }
}

fn row_sums(matrix: &Matrix<f64>) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.rows];
    for column in 0..matrix.columns {
        add_multiple(&mut sums, 1.0, matrix.column(column));
    }
    sums
}

impl Epilogue {
    pub fn is_empty(&self) -> bool {
        self.scales.is_empty()
            && self.c_scales.is_empty()
            && self.bias.is_none()
            && matches!(self.activation, Activation::None)
            && self.bias_gradient.is_none()
            && self.maximum.is_none()
            && self.d_scale.is_none()
    }

    /// Applies the epilogue to `product`, which is number `index` of `gemm`'s batch, and stores it. `largest` is the
    /// greatest magnitude in the batch so far.
    pub(super) fn finish<T: Number>(
        &self,
        memory: &mut Memory,
        gemm: &Gemm,
        index: usize,
        product: &Matrix<T>,
        largest: &mut f64,
    ) -> Result {
        let alpha: f64 = memory.scalar(gemm.alpha)?;
        let values = product.values.iter().map(|value| alpha * value.real()).collect();
        let mut result = Matrix { rows: product.rows, columns: product.columns, values };
        self.scales.iter().try_for_each(|scale| scale.apply(memory, index, &mut result))?;
        let beta: f64 = memory.scalar(gemm.beta)?;
        if beta != 0.0 {
            let mut c = load(memory, &gemm.c, index)?;
            self.c_scales.iter().try_for_each(|scale| scale.apply(memory, index, &mut c))?;
            add_multiple(&mut result.values, beta, &c.values);
        }
        if let Some(bias) = &self.bias {
            let bias = load(memory, bias, index)?;
            result.columns_mut().for_each(|column| add_multiple(column, 1.0, &bias.values));
        }
        self.activation.apply(memory, index, &mut result)?;
        if let Some((source, gradient)) = &self.bias_gradient {
            let sums = match source {
                BiasGradient::OfResult => row_sums(&result),
                BiasGradient::OfA => row_sums(&load(memory, &gemm.a, index)?),
                BiasGradient::OfB => {
                    let b = memory.nth(&gemm.b, index)?.apply(Operation::Transpose);
                    row_sums(&memory.matrix(&b)?)
                }
            };
            store(memory, gradient, index, &sums)?;
        }
        if let Some(maximum) = self.maximum {
            *largest = result.values.iter().fold(*largest, |most, value| value.abs().max(most));
            memory.put(maximum, *largest)?;
        }
        self.d_scale.iter().try_for_each(|scale| scale.apply(memory, index, &mut result))?;
        store(memory, &gemm.d, index, &result.values)
    }
}
