//! Solves a square sparse system, by QR or by Cholesky's factorisation.
//!
//! The rows are not reordered, and the factors are stored as far as each row reaches. So the cost follows the width of
//! the matrix's band.

use super::Sparse;
use super::incomplete::cholesky;
use super::rows::{Entry, Row};
use crate::memory::room_beside;
use crate::{Buffer, Memory, Number, Result, in_field};

/// `a x = b`
pub struct DirectSolve {
    pub a: Sparse,
    pub b: Buffer,
    pub x: Buffer,
    /// The matrix is Hermitian and positive definite, and only its lower triangle counts.
    pub is_definite: bool,
    /// A pivot of at most this magnitude makes the matrix singular.
    pub tolerance: f64,
    /// It gets the first such pivot's row, counted from 0, or else -1.
    pub singularity: Buffer,
}

struct Solution<T> {
    x: Vec<T>,
    singularity: Option<usize>,
}

impl DirectSolve {
    pub fn run(&self, memory: &mut Memory) -> Result {
        fn run<T: Number>(memory: &mut Memory, system: &DirectSolve) -> Result {
            let rows = system.a.load_rows::<T>(memory)?;
            let b = memory.load(&system.b.array(rows.len()))?;
            let solution = if system.is_definite {
                by_cholesky(memory, &rows, b, system.tolerance)?
            } else {
                by_rotations(memory, &rows, &b, system.tolerance)?
            };
            memory.store(&system.x.array(rows.len()), &solution.x)?;
            memory.put(system.singularity, solution.singularity.map_or(-1.0, |row| row as f64))
        }
        in_field!(self.x.element, run(memory, self))
    }
}

/// The factor has entries only from each row's first one on. With all of those, the incomplete factorisation is exact.
fn by_cholesky<T: Number>(
    memory: &Memory,
    rows: &[Row<T>],
    mut x: Vec<T>,
    tolerance: f64,
) -> Result<Solution<T>> {
    let mut factor = Vec::new();
    let mut elements = 0;
    for (index, row) in rows.iter().enumerate() {
        let first = row.before(index).first().map_or(index, |entry| entry.column);
        elements += index + 1 - first;
        room_beside(&memory.device, elements)?;
        let entries = (first..=index).map(|column| Entry { column, value: row.at(column), place: 0 });
        factor.push(Row(entries.collect()));
    }
    let failure = cholesky(&mut factor);
    let mut factorized = 0..failure.unwrap_or(rows.len());
    let small = factorized.find(|&index| factor[index].at(index).magnitude() <= tolerance);
    for (index, row) in factor.iter().enumerate() {
        let known: T = row.before(index).iter().map(|entry| entry.value * x[entry.column]).sum();
        x[index] = (x[index] - known).over(row.at(index));
    }
    for (index, row) in factor.iter().enumerate().rev() {
        x[index] = x[index].over(row.at(index));
        for entry in row.before(index) {
            let term = entry.value.conjugate() * x[index];
            x[entry.column] -= term;
        }
    }
    Ok(Solution { x, singularity: small.or(failure) })
}

/// An equation whose coefficients are zero before some column, and after those that it holds.
#[derive(Clone)]
struct Equation<T> {
    coefficients: Vec<T>,
    right: T,
}

impl<T: Number> Equation<T> {
    fn pivot(&self) -> T {
        self.coefficients.first().copied().unwrap_or(T::ZERO)
    }

    /// Makes the first coefficient of `other` zero, by Givens's rotation of the two. They begin at the same column.
    fn eliminate(&mut self, other: &mut Self) {
        let len = self.coefficients.len().max(other.coefficients.len());
        self.coefficients.resize(len, T::ZERO);
        other.coefficients.resize(len, T::ZERO);
        let norm = T::from_real(libm::hypot(self.pivot().magnitude(), other.pivot().magnitude()));
        let cosine = self.pivot().over(norm);
        let sine = other.pivot().over(norm);
        let coefficients = self.coefficients.iter_mut().zip(&mut other.coefficients);
        for (upper, lower) in coefficients.chain([(&mut self.right, &mut other.right)]) {
            let old = *upper;
            *upper = cosine.conjugate() * old + sine.conjugate() * *lower;
            *lower = cosine * *lower - sine * old;
        }
    }
}

/// Rotates each row in turn into a triangle, whose equation number `i` begins at column `i`.
fn by_rotations<T: Number>(memory: &Memory, rows: &[Row<T>], b: &[T], tolerance: f64) -> Result<Solution<T>> {
    let mut triangle = vec![Equation { coefficients: Vec::new(), right: T::ZERO }; rows.len()];
    let mut elements = 0;
    for (row, &right) in rows.iter().zip(b) {
        let (Some(first), Some(last)) = (row.0.first(), row.0.last()) else { continue };
        let coefficients = (first.column..=last.column).map(|column| row.at(column)).collect();
        let mut equation = Equation { coefficients, right };
        for upper in &mut triangle[first.column..] {
            if equation.pivot() != T::ZERO {
                let is_new = upper.coefficients.is_empty();
                elements += equation.coefficients.len().saturating_sub(upper.coefficients.len());
                room_beside(&memory.device, elements)?;
                upper.eliminate(&mut equation);
                if is_new {
                    break;
                }
            }
            if equation.coefficients.len() <= 1 {
                break;
            }
            equation.coefficients.remove(0);
        }
    }
    let mut x = vec![T::ZERO; rows.len()];
    for (index, equation) in triangle.iter().enumerate().rev() {
        let terms = equation.coefficients.iter().zip(&x[index..]).skip(1);
        let known: T = terms.map(|(&coefficient, &x)| coefficient * x).sum();
        x[index] = (equation.right - known).over(equation.pivot());
    }
    let singularity = triangle.iter().position(|equation| equation.pivot().magnitude() <= tolerance);
    Ok(Solution { x, singularity })
}
