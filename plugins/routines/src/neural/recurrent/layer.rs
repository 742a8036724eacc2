//! One direction of one layer, over all times.

use std::ops::Range;

use super::cell::{Cell, Memory, Unit};
use super::{Network, Sequences};
use crate::matrix::View;
use crate::number::add_multiple;
use crate::{Matrix, Number};

pub struct Layer<'a> {
    pub network: &'a Network,
    pub sequences: &'a Sequences,
    /// The weights of the whole network.
    pub weights: &'a [f64],
    /// The index of this direction of this layer among all of them.
    pub pass: usize,
}

/// A column for each sequence.
pub struct State {
    pub hidden: Matrix<f64>,
    pub cell: Matrix<f64>,
}

/// What the backward pass needs, in a column for each step.
pub struct Trace {
    from_input: Matrix<f64>,
    from_hidden: Matrix<f64>,
    before: State,
    /// The units' outputs, before any projection.
    outputs: Matrix<f64>,
}

fn multiply(weights: View<'_, f64>, columns: &Matrix<f64>) -> Matrix<f64> {
    f64::product(weights, columns.view())
}

impl Layer<'_> {
    fn matrix(&self, range: &Range<usize>, rows: usize) -> View<'_, f64> {
        View::dense(&self.weights[range.clone()], range.len() / rows, rows).transposed()
    }

    fn affine(&self, matrix: &Range<usize>, bias: &Range<usize>, columns: &Matrix<f64>) -> Matrix<f64> {
        let mut result = multiply(self.matrix(matrix, self.network.rows()), columns);
        result.columns_mut().for_each(|column| add_multiple(column, 1.0, &self.weights[bias.clone()]));
        result
    }

    /// The sequences and columns of each time, in the order in which this direction takes the times.
    fn steps(&self) -> Vec<&[(usize, usize)]> {
        let mut steps: Vec<_> = self.sequences.steps.iter().map(Vec::as_slice).collect();
        if self.pass % self.network.directions == 1 {
            steps.reverse();
        }
        steps
    }

    /// Its rows in the output of the layer.
    fn own_rows(&self) -> Range<usize> {
        let start = self.pass % self.network.directions * self.network.output;
        start..start + self.network.output
    }

    fn unit(&self, trace: &Trace, index: usize, column: usize) -> Unit {
        let mut unit = Unit::default();
        for gate in 0..self.network.cell.gates() {
            let row = gate * self.network.hidden + index;
            unit.from_input[gate] = trace.from_input[(row, column)];
            unit.from_hidden[gate] = trace.from_hidden[(row, column)];
        }
        unit.before.cell = trace.before.cell[(index, column)];
        if self.network.cell == Cell::Gru {
            unit.before.hidden = trace.before.hidden[(index, column)];
        }
        unit
    }

    pub fn forward(&self, x: &Matrix<f64>, state: &mut State, y: &mut Matrix<f64>) -> Trace {
        let &Network { hidden, output, cell, .. } = self.network;
        let weights = self.network.weights(self.pass);
        let zeros = |rows| Matrix::zeros(rows, x.columns);
        let mut trace = Trace {
            from_input: self.affine(&weights.input, &weights.input_bias, x),
            from_hidden: zeros(self.network.rows()),
            before: State { hidden: zeros(output), cell: zeros(hidden) },
            outputs: zeros(hidden),
        };
        for step in self.steps() {
            let from_hidden = self.affine(&weights.recurrent, &weights.recurrent_bias, &state.hidden);
            let mut outputs = Matrix::zeros(hidden, self.sequences.batch);
            for &(sequence, column) in step {
                trace.from_hidden.column_mut(column).copy_from_slice(from_hidden.column(sequence));
                trace.before.hidden.column_mut(column).copy_from_slice(state.hidden.column(sequence));
                trace.before.cell.column_mut(column).copy_from_slice(state.cell.column(sequence));
                for index in 0..hidden {
                    let after = cell.forward(&self.unit(&trace, index, column));
                    outputs[(index, sequence)] = after.hidden;
                    state.cell[(index, sequence)] = after.cell;
                }
                trace.outputs.column_mut(column).copy_from_slice(outputs.column(sequence));
            }
            if output < hidden {
                outputs = multiply(self.matrix(&weights.projection, output), &outputs);
            }
            for &(sequence, column) in step {
                state.hidden.column_mut(sequence).copy_from_slice(outputs.column(sequence));
                y.column_mut(column)[self.own_rows()].copy_from_slice(outputs.column(sequence));
            }
        }
        trace
    }

    /// Makes `dstate` the gradient of the first state, and returns that of `x`.
    pub fn backward(
        &self,
        x: &Matrix<f64>,
        trace: &Trace,
        dy: &Matrix<f64>,
        dstate: &mut State,
        dweights: &mut [f64],
    ) -> Matrix<f64> {
        let &Network { hidden, output, cell, .. } = self.network;
        let rows = self.network.rows();
        let weights = self.network.weights(self.pass);
        let mut dfrom_input = Matrix::zeros(rows, x.columns);
        let mut dfrom_hidden = Matrix::zeros(rows, x.columns);
        let mut dprojected = Matrix::zeros(output, x.columns);
        for step in self.steps().into_iter().rev() {
            for &(sequence, column) in step {
                add_multiple(dstate.hidden.column_mut(sequence), 1.0, &dy.column(column)[self.own_rows()]);
                dprojected.column_mut(column).copy_from_slice(dstate.hidden.column(sequence));
            }
            let mut doutputs = dstate.hidden.clone();
            if output < hidden {
                doutputs = multiply(self.matrix(&weights.projection, output).transposed(), &doutputs);
            }
            let mut dgates = Matrix::zeros(rows, self.sequences.batch);
            for &(sequence, column) in step {
                for index in 0..hidden {
                    let after =
                        Memory { hidden: doutputs[(index, sequence)], cell: dstate.cell[(index, sequence)] };
                    let gradient = cell.backward(&self.unit(trace, index, column), after);
                    for gate in 0..cell.gates() {
                        dfrom_input[(gate * hidden + index, column)] = gradient.from_input[gate];
                        dgates[(gate * hidden + index, sequence)] = gradient.from_hidden[gate];
                    }
                    dstate.cell[(index, sequence)] = gradient.before.cell;
                    if index < output {
                        dstate.hidden[(index, sequence)] = gradient.before.hidden;
                    }
                }
                dfrom_hidden.column_mut(column).copy_from_slice(dgates.column(sequence));
            }
            let through_gates = multiply(self.matrix(&weights.recurrent, rows).transposed(), &dgates);
            for &(sequence, _) in step {
                add_multiple(dstate.hidden.column_mut(sequence), 1.0, through_gates.column(sequence));
            }
        }
        matrix_gradient(&mut dweights[weights.input.clone()], x, &dfrom_input);
        matrix_gradient(&mut dweights[weights.recurrent], &trace.before.hidden, &dfrom_hidden);
        matrix_gradient(&mut dweights[weights.projection], &trace.outputs, &dprojected);
        for column in 0..x.columns {
            add_multiple(&mut dweights[weights.input_bias.clone()], 1.0, dfrom_input.column(column));
            add_multiple(&mut dweights[weights.recurrent_bias.clone()], 1.0, dfrom_hidden.column(column));
        }
        multiply(self.matrix(&weights.input, rows).transposed(), &dfrom_input)
    }
}

/// Stores, row by row, the gradient of a matrix that has multiplied `inputs`. `into` is empty if there is no such
/// matrix.
fn matrix_gradient(into: &mut [f64], inputs: &Matrix<f64>, doutputs: &Matrix<f64>) {
    if !into.is_empty() {
        into.copy_from_slice(&f64::product(inputs.view(), doutputs.view().transposed()).values);
    }
}
