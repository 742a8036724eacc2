//! Level 1: operations on vectors. Both vectors of an operation have the same length.

use crate::number::{add_multiple, inner_product, norm};
use crate::{Buffer, Complex, Memory, Number, Operand, Result, Scalar, in_field};

#[derive(Clone, Copy)]
pub enum Extreme {
    Largest,
    Least,
}

/// One number that is made of a vector.
#[derive(Clone)]
pub enum Reduction {
    /// The sum of its elements' conjugates, each times the element of this operand.
    InnerProduct(Operand),
    Norm,
    AbsoluteSum,
    /// The index of an extreme element, counted from 1, or 0 for an empty vector.
    Position(Extreme),
}

pub fn reduce(memory: &mut Memory, reduction: &Reduction, x: &Operand, result: Buffer) -> Result {
    fn run<T: Number>(memory: &mut Memory, reduction: &Reduction, x: &Operand) -> Result<Complex> {
        let x: Vec<T> = memory.load(x)?;
        Ok(match reduction {
            Reduction::InnerProduct(y) => inner_product(&x, &memory.load(y)?).to_complex(),
            Reduction::Norm => norm(&x).into(),
            Reduction::AbsoluteSum => x.iter().fold(0.0, |sum, value| sum + value.manhattan()).into(),
            Reduction::Position(extreme) => {
                (position(&x, *extreme).map_or(0, |index| index + 1) as f64).into()
            }
        })
    }
    let value = in_field!(x.element(), run(memory, reduction, x))?;
    memory.put(result, value)
}

/// The index of the extreme element, by the sum of its parts' magnitudes. Of equal elements, the first wins.
pub(crate) fn position<T: Number>(values: &[T], extreme: Extreme) -> Option<usize> {
    (0..values.len()).reduce(|best, index| {
        let is_better = match extreme {
            Extreme::Largest => values[index].manhattan() > values[best].manhattan(),
            Extreme::Least => values[index].manhattan() < values[best].manhattan(),
        };
        if is_better { index } else { best }
    })
}

pub fn scale(memory: &mut Memory, alpha: Scalar, x: &Operand) -> Result {
    fn run<T: Number>(memory: &mut Memory, alpha: Scalar, x: &Operand) -> Result {
        let values: Vec<T> = memory.load(x)?;
        memory.update(x, values, alpha, Scalar::ZERO)
    }
    in_field!(x.element(), run(memory, alpha, x))
}

pub fn axpy(memory: &mut Memory, alpha: Scalar, x: &Operand, y: &Operand) -> Result {
    fn run<T: Number>(memory: &mut Memory, alpha: Scalar, x: &Operand, y: &Operand) -> Result {
        let alpha: T = memory.scalar(alpha)?;
        if alpha == T::ZERO {
            return Ok(());
        }
        let mut values = memory.load(y)?;
        add_multiple(&mut values, alpha, &memory.load(x)?);
        memory.store(y, &values)
    }
    in_field!(y.element(), run(memory, alpha, x, y))
}

/// Copies a vector's bytes. Both vectors must have the same type of element.
pub fn copy(memory: &mut Memory, from: &Operand, to: &Operand) -> Result {
    let bytes: Vec<f32> = memory.load(&from.as_bytes())?;
    memory.store(&to.as_bytes(), &bytes)
}

/// Exchanges two vectors' bytes. Both must have the same type of element.
pub fn swap(memory: &mut Memory, x: &Operand, y: &Operand) -> Result {
    let bytes: Vec<f32> = memory.load(&y.as_bytes())?;
    copy(memory, x, y)?;
    memory.store(&x.as_bytes(), &bytes)
}

/// Multiplies each pair of elements by a matrix, which is given row by row.
fn transform<T: Number>(memory: &mut Memory, x: &Operand, y: &Operand, matrix: [[Complex; 2]; 2]) -> Result {
    let firsts: Vec<T> = memory.load(x)?;
    let seconds: Vec<T> = memory.load(y)?;
    for (operand, row) in [x, y].into_iter().zip(matrix) {
        let [left, right] = row.map(T::from_complex);
        let values: Vec<T> = firsts.iter().zip(&seconds).map(|(&x, &y)| left * x + right * y).collect();
        memory.store(operand, &values)?;
    }
    Ok(())
}

pub fn rotate(memory: &mut Memory, x: &Operand, y: &Operand, cosine: Scalar, sine: Scalar) -> Result {
    let cosine = Complex::from_real(memory.scalar(cosine)?);
    let sine: Complex = memory.scalar(sine)?;
    in_field!(x.element(), transform(memory, x, y, [[cosine, sine], [-sine.conj(), cosine]]))
}

/// `parameters` are a flag, and then the matrix column by column. The flag says which of its elements are implied.
pub fn rotate_modified(memory: &mut Memory, x: &Operand, y: &Operand, parameters: [Scalar; 5]) -> Result {
    let [flag, h11, h21, h12, h22] = parameters;
    let flag: f64 = memory.scalar(flag)?;
    let rows = match flag {
        -1.0 => [[h11, h12], [h21, h22]],
        0.0 => [[Scalar::ONE, h12], [h21, Scalar::ONE]],
        1.0 => [[h11, Scalar::ONE], [Scalar::real(-1.0), h22]],
        _ => return Ok(()),
    };
    let mut matrix = [[Complex::ZERO; 2]; 2];
    for (value, &scalar) in matrix.as_flattened_mut().iter_mut().zip(rows.as_flattened()) {
        *value = memory.scalar(scalar)?;
    }
    transform::<f64>(memory, x, y, matrix)
}

/// The rotation that makes `b` zero. Returns the new `a` and `b` of `rotg`, the cosine and the sine.
pub fn givens(a: Complex, b: Complex, is_complex: bool) -> [Complex; 4] {
    let length = libm::hypot(a.magnitude(), b.magnitude());
    if is_complex {
        if a == Complex::ZERO {
            return [b, b, Complex::ZERO, Complex::ONE];
        }
        let phase = a / a.magnitude();
        return [phase * length, b, (a.magnitude() / length).into(), phase * b.conj() / length];
    }
    if length == 0.0 {
        return [0.0, 0.0, 1.0, 0.0].map(Complex::from);
    }
    let is_a_larger = a.re.abs() > b.re.abs();
    let length = length.copysign(if is_a_larger { a.re } else { b.re });
    let cosine = a.re / length;
    let sine = b.re / length;
    let code = match cosine {
        _ if is_a_larger => sine,
        0.0 => 1.0,
        _ => 1.0 / cosine,
    };
    [length, code, cosine, sine].map(Complex::from)
}

/// [`givens`], for numbers on the device.
pub fn make_rotation(memory: &mut Memory, buffers: [Buffer; 4]) -> Result {
    let [a, b, ..] = buffers;
    let values = givens(memory.scalar(Scalar::At(a))?, memory.scalar(Scalar::At(b))?, a.element.is_complex);
    buffers.into_iter().zip(values).try_for_each(|(buffer, value)| memory.put(buffer, value))
}
