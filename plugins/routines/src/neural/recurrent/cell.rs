//! One unit of a recurrent layer at one time.

use crate::neural::Activation::{self, Sigmoid, Tanh};

const MOST_GATES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Relu,
    Tanh,
    /// Its gates are: input, forget, new, output.
    Lstm,
    /// Its gates are: reset, update, new.
    Gru,
}

/// What a unit gets, or the gradient of that.
#[derive(Clone, Copy, Default)]
pub struct Unit {
    /// For each gate, with its bias.
    pub from_input: [f64; MOST_GATES],
    pub from_hidden: [f64; MOST_GATES],
    pub before: Memory,
}

/// What a unit passes on, or the gradient of that.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub hidden: f64,
    pub cell: f64,
}

impl Unit {
    fn gate(&self, gate: usize, activation: Activation) -> f64 {
        activation.at(self.from_input[gate] + self.from_hidden[gate])
    }

    fn lstm_gates(&self) -> [f64; 4] {
        [self.gate(0, Sigmoid), self.gate(1, Sigmoid), self.gate(2, Tanh), self.gate(3, Sigmoid)]
    }

    fn gru_gates(&self) -> [f64; 3] {
        let reset = self.gate(0, Sigmoid);
        [reset, self.gate(1, Sigmoid), Tanh.at(self.from_input[2] + reset * self.from_hidden[2])]
    }
}

/// The derivative of an activation where it gives `value`.
fn slope(activation: Activation, value: f64) -> f64 {
    activation.slope(0.0, value)
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Cell::Relu | Cell::Tanh => 1,
            Cell::Lstm => 4,
            Cell::Gru => 3,
        }
    }

    fn plain_activation(self) -> Activation {
        if self == Cell::Relu { Activation::RELU } else { Tanh }
    }

    pub(super) fn forward(self, unit: &Unit) -> Memory {
        match self {
            Cell::Relu | Cell::Tanh => Memory { hidden: unit.gate(0, self.plain_activation()), cell: 0.0 },
            Cell::Lstm => {
                let [input, forget, new, output] = unit.lstm_gates();
                let cell = forget * unit.before.cell + input * new;
                Memory { hidden: output * Tanh.at(cell), cell }
            }
            Cell::Gru => {
                let [_, update, new] = unit.gru_gates();
                Memory { hidden: (1.0 - update) * new + update * unit.before.hidden, cell: 0.0 }
            }
        }
    }

    /// The gradient of `unit`, from that of what it has passed on.
    pub(super) fn backward(self, unit: &Unit, after: Memory) -> Unit {
        let mut gradient = Unit::default();
        match self {
            Cell::Relu | Cell::Tanh => {
                gradient.from_input[0] =
                    after.hidden * slope(self.plain_activation(), self.forward(unit).hidden);
                gradient.from_hidden = gradient.from_input;
            }
            Cell::Lstm => {
                let [input, forget, new, output] = unit.lstm_gates();
                let squashed = Tanh.at(forget * unit.before.cell + input * new);
                let dcell = after.cell + after.hidden * output * slope(Tanh, squashed);
                gradient.from_input = [
                    dcell * new * slope(Sigmoid, input),
                    dcell * unit.before.cell * slope(Sigmoid, forget),
                    dcell * input * slope(Tanh, new),
                    after.hidden * squashed * slope(Sigmoid, output),
                ];
                gradient.from_hidden = gradient.from_input;
                gradient.before.cell = dcell * forget;
            }
            Cell::Gru => {
                let [reset, update, new] = unit.gru_gates();
                let dnew = after.hidden * (1.0 - update) * slope(Tanh, new);
                let dreset = dnew * unit.from_hidden[2] * slope(Sigmoid, reset);
                let dupdate = after.hidden * (unit.before.hidden - new) * slope(Sigmoid, update);
                gradient.from_input = [dreset, dupdate, dnew, 0.0];
                gradient.from_hidden = [dreset, dupdate, dnew * reset, 0.0];
                gradient.before.hidden = after.hidden * update;
            }
        }
        gradient
    }
}
