//! The eigenvalues and right eigenvectors of any square matrix, from its Schur form.
//!
//! Francis's double shifts keep a real matrix real, so its eigenvalues come out exactly real or in exact pairs.

use std::ops::Range;

use super::batch;
use crate::number::norm;
use crate::{Buffer, Complex, Matrix, Memory, Number, Operand, Result, in_field};

/// The most steps for one eigenvalue. Most take about three.
const MOST_STEPS: usize = 300;
/// The usual shifts make no progress on some matrices, such as a cyclic permutation.
const STEPS_BETWEEN_ODD_SHIFTS: usize = 10;

/// An eigenproblem. As in LAPACK, a real matrix's pair of conjugate eigenvectors shares two columns: the real part, and
/// the imaginary one.
pub struct GeneralEigen {
    pub a: Operand,
    /// The eigenvalues. If this buffer's elements are real, it gets all real parts and then all imaginary parts.
    pub values: Buffer,
    pub vectors: Option<Operand>,
    /// Not zero if the iteration has not converged.
    pub status: Buffer,
}

/// `a = basis form basis'`, in which the basis is unitary.
struct Schur<T> {
    form: Matrix<T>,
    basis: Matrix<T>,
}

fn square_root(value: Complex) -> Complex {
    let larger = ((value.magnitude() + value.re.abs()) / 2.0).sqrt();
    let smaller = if larger == 0.0 { 0.0 } else { value.im / (2.0 * larger) };
    if value.re >= 0.0 { Complex::new(larger, smaller) } else { Complex::new(smaller, larger) }
}

impl<T: Number> Schur<T> {
    /// Rotates the axes `first` and the next so that the vector `[x, y]` comes to lie along the first.
    fn rotate(&mut self, first: usize, [x, y]: [T; 2]) {
        if y == T::ZERO {
            return;
        }
        let length = T::from_real(norm(&[x, y]));
        let cosine = x.over(length);
        let sine = y.over(length);
        for column in self.form.columns_mut() {
            let upper = column[first];
            let lower = column[first + 1];
            column[first] = cosine.conjugate() * upper + sine.conjugate() * lower;
            column[first + 1] = cosine * lower - sine * upper;
        }
        for matrix in [&mut self.form, &mut self.basis] {
            let [left, right] = matrix.two_columns(first, first + 1);
            for (left, right) in left.iter_mut().zip(right) {
                let old = *left;
                *left = cosine * old + sine * *right;
                *right = cosine.conjugate() * *right - sine.conjugate() * old;
            }
        }
    }

    /// Clears these columns below their subdiagonal, down to the end of the range.
    fn make_hessenberg(&mut self, block: Range<usize>) {
        for column in block.clone() {
            for row in (column + 2..block.end).rev() {
                self.rotate(row - 1, [self.form[(row - 1, column)], self.form[(row, column)]]);
                self.form[(row, column)] = T::ZERO;
            }
        }
    }

    /// One step on a block of at least three rows. The shifts are the eigenvalues of its last two.
    fn step(&mut self, block: Range<usize>, has_odd_shifts: bool) {
        let at = |row: usize, column: usize| self.form[(row, column)];
        let first = block.start;
        let last = block.end - 1;
        let mut sum = at(last - 1, last - 1) + at(last, last);
        let mut product = at(last - 1, last - 1) * at(last, last) - at(last - 1, last) * at(last, last - 1);
        if has_odd_shifts {
            let size = at(last, last - 1).magnitude() + at(last - 1, last - 2).magnitude();
            let shift = at(last, last) + T::from_real(0.75 * size);
            sum = shift + shift;
            product = shift * shift + T::from_real(0.4375 * size * size);
        }
        let below = at(first + 1, first);
        let x = at(first, first) * (at(first, first) - sum) + at(first, first + 1) * below + product;
        let y = below * (at(first, first) + at(first + 1, first + 1) - sum);
        let z = below * at(first + 2, first + 1);
        self.rotate(first + 1, [y, z]);
        self.rotate(first, [x, if z == T::ZERO { y } else { T::from_real(norm(&[y, z])) }]);
        self.make_hessenberg(block);
    }

    /// Leaves blocks of one or two rows on the diagonal. Returns whether it has converged.
    fn iterate(&mut self) -> bool {
        let negligible = f64::EPSILON * norm(&self.form.values);
        let mut end = self.form.rows;
        let mut steps = 0;
        self.make_hessenberg(0..end);
        while end > 0 && steps < MOST_STEPS {
            let start =
                (1..end).rfind(|&row| self.form[(row, row - 1)].magnitude() <= negligible).unwrap_or(0);
            if start > 0 {
                self.form[(start, start - 1)] = T::ZERO;
            }
            if end - start <= 2 {
                end = start;
                steps = 0;
            } else {
                steps += 1;
                self.step(start..end, steps % STEPS_BETWEEN_ODD_SHIFTS == 0);
            }
        }
        end == 0
    }
}

impl Schur<Complex> {
    /// Makes the form triangular. For each row, returns whether it begins a block with eigenvalues that are not real.
    fn split_blocks(&mut self) -> Vec<bool> {
        let mut begins_pair = vec![false; self.form.rows];
        for row in 1..self.form.rows {
            let below = self.form[(row, row - 1)];
            if below != Complex::ZERO {
                let half_gap = (self.form[(row - 1, row - 1)] - self.form[(row, row)]) / 2.0;
                let mut root = square_root(half_gap * half_gap + self.form[(row - 1, row)] * below);
                if (root * half_gap.conj()).re < 0.0 {
                    root = -root;
                }
                self.rotate(row - 1, [half_gap + root, below]);
                self.form[(row, row - 1)] = Complex::ZERO;
                begins_pair[row - 1] = root.im != 0.0;
            }
        }
        begins_pair
    }

    /// The eigenvector for the eigenvalue at `index`. It has length 1, and its largest element is real.
    fn vector(&self, index: usize) -> Vec<Complex> {
        let mut own = vec![Complex::ZERO; self.form.rows];
        own[index] = Complex::ONE;
        for row in (0..index).rev() {
            let sum: Complex = (row + 1..=index).map(|column| self.form[(row, column)] * own[column]).sum();
            let gap = self.form[(index, index)] - self.form[(row, row)];
            own[row] = sum.over(if gap.magnitude() < f64::EPSILON { f64::EPSILON.into() } else { gap });
            let growth = own[row].magnitude();
            if growth > 1.0 {
                own.iter_mut().for_each(|value| *value /= growth);
            }
        }
        let own = Matrix { rows: own.len(), columns: 1, values: own };
        let vector = Complex::product(self.basis.view(), own.view()).values;
        let largest = vector.iter().copied().max_by(|x, y| x.magnitude().total_cmp(&y.magnitude()));
        let largest = largest.unwrap_or(Complex::ONE);
        let factor = largest.conj() / (largest.magnitude() * norm(&vector));
        vector.into_iter().map(|value| value * factor).collect()
    }
}

fn solve<T: Number>(memory: &mut Memory, job: &GeneralEigen) -> Result<usize> {
    let mut form: Matrix<T> = memory.matrix(&job.a)?;
    let order = form.rows;
    let is_finite = form.values.iter().all(|value| value.manhattan().is_finite());
    let largest = form.values.iter().fold(f64::MIN_POSITIVE, |most, value| value.magnitude().max(most));
    // A power of two loses no bits.
    let scale = libm::scalbn(1.0, libm::ilogb(largest));
    form.values.iter_mut().for_each(|value| *value = value.scaled(1.0 / scale));
    let mut schur = Schur { form, basis: Matrix::identity(order, order) };
    if !is_finite || !schur.iterate() {
        return Ok(order);
    }
    let complex =
        |it: &Matrix<T>| Matrix::from_fn(order, order, |row, column| it[(row, column)].to_complex());
    let mut schur = Schur { form: complex(&schur.form), basis: complex(&schur.basis) };
    let begins_pair = schur.split_blocks();

    let mut values: Vec<Complex> = Vec::new();
    let mut vectors: Vec<Complex> = Vec::new();
    while values.len() < order {
        let index = values.len();
        let value = schur.form[(index, index)] * scale;
        let vector = if job.vectors.is_some() { schur.vector(index) } else { Vec::new() };
        vectors.extend(&vector);
        if job.a.element().is_complex {
            values.push(value);
        } else if begins_pair[index] {
            values.extend([value, value.conj()]);
            vectors.extend(vector.iter().map(|element| Complex::from(element.im)));
        } else {
            values.push(value.re.into());
        }
    }
    memory.store(&job.values.array(order), &values)?;
    if !job.values.element.is_complex {
        let imaginary: Vec<f64> = values.iter().map(|value| value.im).collect();
        memory.store(&job.values.offset(order as i64).array(order), &imaginary)?;
    }
    if let Some(to) = &job.vectors {
        memory.store(to, &vectors)?;
    }
    Ok(0)
}

impl GeneralEigen {
    pub fn run(&self, memory: &mut Memory) -> Result {
        batch(memory, 1, Some(self.status), |memory, _| in_field!(self.a.element(), solve(memory, self)))
    }
}
