//! Discrete Fourier transforms, which are not normalised.

use std::f64::consts::PI;

use rayon::prelude::*;

use crate::memory::room_for;
use crate::{Complex, Memory, Number, Operand, Result};

/// The axes of both operands are those of the transform, innermost first, and then the batch.
///
/// If one operand is real, the complex one has only the first half of the innermost axis, plus one element.
pub struct Transform {
    /// The lengths of the whole signal's axes.
    pub lens: Vec<usize>,
    pub input: Operand,
    pub output: Operand,
    pub is_inverse: bool,
}

/// e to the power of `-i pi numerator / denominator`.
fn turn(numerator: usize, denominator: usize) -> Complex {
    if 2 * numerator == denominator {
        return Complex::new(0.0, -1.0);
    }
    let (sine, cosine) = libm::sincos(PI * numerator as f64 / denominator as f64);
    Complex::new(cosine, -sine)
}

/// The forward transform of one length.
struct Plan {
    /// The twiddle factors for the length, or for the padded length if the length is no power of two.
    twiddles: Vec<Complex>,
    /// Only for a length that is no power of two: Bluestein's chirp, and the transform of its padded conjugate.
    chirp: Option<[Vec<Complex>; 2]>,
}

impl Plan {
    fn new(len: usize) -> Self {
        let padded = if len.is_power_of_two() { len } else { (2 * len).next_power_of_two() };
        let twiddles = (0..padded / 2).map(|index| turn(2 * index, padded)).collect();
        let mut plan = Self { twiddles, chirp: None };
        if padded != len {
            let chirp: Vec<_> = (0..len).map(|index| turn(index * index % (2 * len), len)).collect();
            let mut filter = vec![Complex::ZERO; padded];
            for (index, value) in chirp.iter().enumerate() {
                filter[index] = value.conj() / padded as f64;
                filter[(padded - index) % padded] = filter[index];
            }
            plan.butterflies(&mut filter);
            plan.chirp = Some([chirp, filter]);
        }
        plan
    }

    /// Cooley and Tukey's method, in place.
    fn butterflies(&self, values: &mut [Complex]) {
        let len = values.len();
        for index in 1..len {
            let reversed = index.reverse_bits() >> (usize::BITS - len.ilog2());
            if index < reversed {
                values.swap(index, reversed);
            }
        }
        for half in (0..len.ilog2()).map(|stage| 1 << stage) {
            for block in values.chunks_exact_mut(2 * half) {
                let (evens, odds) = block.split_at_mut(half);
                let twiddles = self.twiddles.iter().step_by(len / (2 * half));
                for ((even, odd), twiddle) in evens.iter_mut().zip(odds).zip(twiddles) {
                    let turned = *odd * twiddle;
                    *odd = *even - turned;
                    *even += turned;
                }
            }
        }
    }

    fn run(&self, values: &mut [Complex]) {
        let Some([chirp, filter]) = &self.chirp else { return self.butterflies(values) };
        let mut padded: Vec<_> = values.iter().zip(chirp).map(|(value, chirp)| value * chirp).collect();
        padded.resize(filter.len(), Complex::ZERO);
        self.butterflies(&mut padded);
        padded.iter_mut().zip(filter).for_each(|(value, filter)| *value = (*value * filter).conj());
        self.butterflies(&mut padded);
        for ((value, convolved), chirp) in values.iter_mut().zip(padded).zip(chirp) {
            *value = convolved.conj() * chirp;
        }
    }
}

/// Transforms along an axis whose elements are `stride` apart.
fn along(values: &mut [Complex], len: usize, stride: usize) {
    let plan = Plan::new(len);
    values.par_chunks_mut(len * stride).for_each(|block| {
        let mut line = Vec::with_capacity(len);
        for first in 0..stride {
            line.clear();
            line.extend(block[first..].iter().step_by(stride));
            plan.run(&mut line);
            block[first..].iter_mut().step_by(stride).zip(&line).for_each(|(to, from)| *to = *from);
        }
    });
}

impl Transform {
    /// Transforms along all axes but the innermost. `values` has `width` elements along that one.
    fn outer_axes(&self, values: &mut [Complex], width: usize) {
        let mut stride = width;
        for &len in &self.lens[1..] {
            along(values, len, stride);
            stride *= len;
        }
    }

    /// Runs the transform, none of whose lengths may be zero. An inverse transform is computed as the conjugate of the
    /// forward transform of the conjugate.
    pub fn run(&self, memory: &mut Memory) -> Result {
        memory.require(&self.output)?;
        let len = self.lens[0];
        room_for(&[len, size_of::<Complex>()])?;
        let mut values: Vec<Complex> =
            memory.load(&Operand { is_conjugate: self.is_inverse, ..self.input.clone() })?;
        if self.output.element().is_complex {
            along(&mut values, len, 1);
            let width = self.output.len(0);
            values = values.chunks(len).flat_map(|line| &line[..width]).copied().collect();
            self.outer_axes(&mut values, width);
        } else {
            let width = self.input.len(0);
            self.outer_axes(&mut values, width);
            let whole = |line: &[Complex], index: usize| {
                line.get(index).copied().unwrap_or_else(|| line[len - index].conj())
            };
            values =
                values.chunks(width).flat_map(|line| (0..len).map(move |index| whole(line, index))).collect();
            along(&mut values, len, 1);
        }
        if self.is_inverse {
            values.iter_mut().for_each(|value| *value = value.conjugate());
        }
        memory.store(&self.output, &values)
    }
}
