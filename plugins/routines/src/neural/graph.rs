//! Runs a graph of convolutions and pointwise functions, in which one step's result is another's input.

use super::{Activation, Convolution, Nans, Output};
use crate::memory::{room_beside, room_for};
use crate::operand::{Axis, dense, gather};
use crate::{Format, Memory, Number, Operand, Result};

#[derive(Clone, Debug)]
pub enum Function {
    Convolution(Convolution),
    /// It takes any number of inputs, as do the next three.
    Sum,
    Product,
    Minimum(Nans),
    Maximum(Nans),
    Constant(f64),
    Activation(Activation),
    /// Its inputs are `x`, `y` and `dy`.
    ActivationGradient(Activation),
}

#[derive(Clone, Debug)]
pub enum Source {
    Memory(Operand),
    /// The result of an earlier step.
    Step(usize),
}

/// An input of a step. A pointwise function repeats it along its axes of length 1.
#[derive(Clone, Debug)]
pub struct Input {
    pub source: Source,
    /// If it is zero, the source is not read.
    pub factor: f64,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub function: Function,
    pub inputs: Vec<Input>,
    pub output: Output,
    /// Its result is only for later steps, and has no memory.
    pub is_virtual: bool,
}

#[derive(Clone, Debug)]
pub struct Graph(pub Vec<Step>);

impl From<Operand> for Input {
    fn from(operand: Operand) -> Self {
        Self { source: Source::Memory(operand), factor: 1.0 }
    }
}

impl Function {
    fn at(&self, inputs: &[f64]) -> f64 {
        let fold = |function: fn(f64, f64) -> f64| inputs.iter().copied().reduce(function).unwrap_or(0.0);
        match (self, inputs) {
            (Self::Product, _) => fold(|a, b| a * b),
            (Self::Minimum(Nans::Lose), _) => fold(f64::min),
            (Self::Maximum(Nans::Lose), _) => fold(f64::max),
            (Self::Minimum(Nans::Win), _) => fold(|a, b| if a < b || a.is_nan() { a } else { b }),
            (Self::Maximum(Nans::Win), _) => fold(|a, b| if a > b || a.is_nan() { a } else { b }),
            (Self::Constant(value), _) => *value,
            (Self::Activation(activation), &[x]) => activation.at(x),
            (Self::ActivationGradient(activation), &[x, y, dy]) => activation.slope(x, y) * dy,
            _ => fold(|a, b| a + b),
        }
    }
}

fn broadcast<T: Copy>(values: Vec<T>, from: &[usize], to: &[usize]) -> Vec<T> {
    if from == to {
        return values;
    }
    let axes = dense(from.iter().copied()).into_iter().zip(to);
    let repeated =
        axes.map(|(axis, &len)| Axis { len, stride: if axis.len == len { axis.stride } else { 0 } });
    gather(&values, &repeated.collect::<Vec<_>>())
}

impl Graph {
    fn lens(&self, input: &Input) -> Vec<usize> {
        match &input.source {
            Source::Memory(operand) => operand.lens(),
            Source::Step(index) => self.0[*index].output.to.lens(),
        }
    }

    pub fn is_valid(&self) -> bool {
        self.0.iter().enumerate().all(|(index, step)| self.is_valid_step(index, step))
    }

    fn is_valid_step(&self, index: usize, step: &Step) -> bool {
        if step.inputs.iter().any(|input| matches!(input.source, Source::Step(source) if source >= index)) {
            return false;
        }
        let output = step.output.to.lens();
        let inputs: Vec<_> = step.inputs.iter().map(|input| self.lens(input)).collect();
        let fits = |lens: &Vec<usize>| {
            lens.len() == output.len() && lens.iter().zip(&output).all(|(&from, &to)| from == to || from == 1)
        };
        match (&step.function, &inputs[..]) {
            (Function::Convolution(convolution), [first, second]) => {
                convolution.is_valid([first, second], &output)
            }
            (Function::Activation(_), [_]) | (Function::ActivationGradient(_), [_, _, _]) => {
                inputs.iter().all(fits)
            }
            (Function::Convolution(_) | Function::Activation(_) | Function::ActivationGradient(_), _) => {
                false
            }
            _ => inputs.iter().all(fits),
        }
    }

    pub fn run(&self, memory: &mut Memory) -> Result {
        let needs_doubles =
            |step: &Step| matches!(step.output.to.element().format, Format::F64 | Format::I32);
        if self.0.iter().any(needs_doubles) { self.run_in::<f64>(memory) } else { self.run_in::<f32>(memory) }
    }

    fn run_in<T: Number>(&self, memory: &mut Memory) -> Result {
        let mut results: Vec<Vec<T>> = Vec::new();
        for (index, step) in self.0.iter().enumerate() {
            let Output { to, alpha, beta } = &step.output;
            if !step.is_virtual {
                memory.require(to)?;
            }
            let kept: usize = results.iter().map(Vec::len).sum();
            room_beside(&memory.device, kept.saturating_add(to.count()))?;
            let mut values = self.compute(memory, step, &results)?;
            let beta = if step.is_virtual { T::ZERO } else { T::from_real(*beta) };
            memory.blend(&mut values, T::from_real(*alpha), beta, to)?;
            if !step.is_virtual {
                memory.store(to, &values)?;
            }
            results.push(values);
            for (_, result) in
                results.iter_mut().enumerate().filter(|(made, _)| !self.is_used(*made, index + 1))
            {
                *result = Vec::new();
            }
        }
        Ok(())
    }

    /// Whether a step from `first` on needs the result of the step `made`.
    fn is_used(&self, made: usize, first: usize) -> bool {
        let mut inputs = self.0[first..].iter().flat_map(|step| &step.inputs);
        inputs.any(|input| matches!(input.source, Source::Step(source) if source == made))
    }

    fn compute<T: Number>(&self, memory: &mut Memory, step: &Step, results: &[Vec<T>]) -> Result<Vec<T>> {
        let output = step.output.to.lens();
        let lens: Vec<_> = step.inputs.iter().map(|input| self.lens(input)).collect();
        let mut inputs = Vec::new();
        for (input, lens) in step.inputs.iter().zip(&lens) {
            let mut values = match &input.source {
                _ if input.factor == 0.0 => {
                    room_beside(&memory.device, room_for(lens)?)?;
                    vec![T::ZERO; room_for(lens)?]
                }
                Source::Memory(operand) => memory.load(operand)?,
                Source::Step(index) => results[*index].clone(),
            };
            values.iter_mut().for_each(|value| *value = value.scaled(input.factor));
            inputs.push(values);
        }
        if let Function::Convolution(convolution) = &step.function {
            return convolution.compute([&inputs[0], &inputs[1]], [&lens[0], &lens[1]], &output);
        }
        let inputs: Vec<_> =
            inputs.into_iter().zip(&lens).map(|(values, lens)| broadcast(values, lens, &output)).collect();
        let mut arguments = Vec::new();
        let value_at = |index: usize| {
            arguments.clear();
            arguments.extend(inputs.iter().map(|values| values[index].real()));
            T::from_real(step.function.at(&arguments))
        };
        Ok((0..step.output.to.count()).map(value_at).collect())
    }
}
