//! The sizes of a recurrent network, and where its weights lie.
//!
//! A pass is one direction of one layer. The matrices of all passes come first, row by row, and then their biases.

use std::ops::Range;

use super::Cell;

#[derive(Clone, Copy, Debug)]
pub struct Network {
    pub cell: Cell,
    pub layers: usize,
    /// One or two.
    pub directions: usize,
    pub input: usize,
    pub hidden: usize,
    /// The size of one direction's output. If it is less than `hidden`, a projection reduces the units' outputs to it.
    pub output: usize,
    pub has_input_bias: bool,
    pub has_recurrent_bias: bool,
    /// Between layers, in training.
    pub dropout: f64,
}

/// Where the weights of a pass lie. Each range holds those of all gates, and may be empty.
pub struct Weights {
    pub input: Range<usize>,
    pub recurrent: Range<usize>,
    pub projection: Range<usize>,
    pub input_bias: Range<usize>,
    pub recurrent_bias: Range<usize>,
}

impl Network {
    /// With these limits, no count of weights overflows.
    pub fn is_valid(&self) -> bool {
        const LARGEST: usize = 1 << 20;
        const MOST_LAYERS: usize = 1 << 12;
        [self.input, self.hidden].iter().all(|size| (1..=LARGEST).contains(size))
            && (1..=MOST_LAYERS).contains(&self.layers)
            && (1..=2).contains(&self.directions)
            && (1..=self.hidden).contains(&self.output)
            && (self.output == self.hidden || self.cell == Cell::Lstm)
            && (0.0..=1.0).contains(&self.dropout)
    }

    pub fn passes(&self) -> usize {
        self.layers * self.directions
    }

    /// The rows of all gates' matrices.
    pub(super) fn rows(&self) -> usize {
        self.cell.gates() * self.hidden
    }

    pub fn input_of(&self, pass: usize) -> usize {
        if pass < self.directions { self.input } else { self.directions * self.output }
    }

    fn projection_len(&self) -> usize {
        if self.output < self.hidden { self.output * self.hidden } else { 0 }
    }

    fn matrices_before(&self, pass: usize) -> usize {
        (0..pass).map(|it| self.rows() * (self.input_of(it) + self.output) + self.projection_len()).sum()
    }

    pub fn weights(&self, pass: usize) -> Weights {
        let after = |start: usize, len: usize| start..start + len;
        let input = after(self.matrices_before(pass), self.rows() * self.input_of(pass));
        let recurrent = after(input.end, self.rows() * self.output);
        let projection = after(recurrent.end, self.projection_len());
        let input_len = if self.has_input_bias { self.rows() } else { 0 };
        let recurrent_len = if self.has_recurrent_bias { self.rows() } else { 0 };
        let input_bias =
            after(self.matrices_before(self.passes()) + pass * (input_len + recurrent_len), input_len);
        let recurrent_bias = after(input_bias.end, recurrent_len);
        Weights { input, recurrent, projection, input_bias, recurrent_bias }
    }

    pub fn weight_count(&self) -> usize {
        self.weights(self.passes() - 1).recurrent_bias.end
    }
}
