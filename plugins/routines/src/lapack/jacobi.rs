//! Eigenvalues and singular values, by Jacobi's rotations of pairs of columns.

use super::batch;
use super::qr::Reflections;
use crate::blas::Band;
use crate::memory::room_for;
use crate::number::{inner_product, norm};
use crate::{Batched, Buffer, Matrix, Memory, Number, Result, in_field};

/// Convergence takes about ten sweeps.
const MOST_SWEEPS: usize = 60;
/// In a matrix whose elements are at most 1, a column whose norm has this square is only rounding error.
const NEGLIGIBLE_SQUARE: f64 = 1e-60;

/// The eigenvalues of Hermitian matrices, in rising order.
pub struct Eigen {
    /// The triangle that is stored. Its address is not used.
    pub shape: Band,
    pub a: Batched,
    pub values: Batched,
    /// The eigenvectors replace `a`.
    pub wants_vectors: bool,
    pub count: usize,
    /// Not zero where the iteration has not converged.
    pub statuses: Buffer,
}

/// `a = u s v'`, with the singular values in falling order. Of the values, and of the columns of `u` and `v`, as many are
/// stored as there is room for.
pub struct Singular {
    pub a: Batched,
    pub values: Batched,
    pub u: Option<Batched>,
    pub v: Option<Batched>,
    /// What is stored for `v` is its conjugate.
    pub conjugates_v: bool,
    pub count: usize,
    pub statuses: Buffer,
}

/// The decomposition of a matrix that is at least as high as wide.
struct Decomposition<T> {
    /// `u s`
    scaled_u: Matrix<T>,
    values: Vec<f64>,
    v: Matrix<T>,
    has_converged: bool,
}

fn rotate<T: Number>([left, right]: [&mut [T]; 2], cosine: f64, sine: T) {
    for (left, right) in left.iter_mut().zip(right) {
        let old = *left;
        *left = old.scaled(cosine) - sine.conjugate() * *right;
        *right = sine * old + right.scaled(cosine);
    }
}

/// Makes each pair of columns of `a` orthogonal in turn, and does the same to `v`. Returns whether any was not.
fn sweep<T: Number>(a: &mut Matrix<T>, v: &mut Matrix<T>) -> bool {
    let tolerance = f64::EPSILON * (a.rows as f64).sqrt();
    let mut has_rotated = false;
    for right in 1..a.columns {
        for left in 0..right {
            let [left_square, right_square] =
                [left, right].map(|it| inner_product(a.column(it), a.column(it)).real());
            let overlap = inner_product(a.column(left), a.column(right));
            let is_negligible = left_square.min(right_square) < NEGLIGIBLE_SQUARE;
            if is_negligible || overlap.magnitude() <= tolerance * (left_square * right_square).sqrt() {
                continue;
            }
            let cotangent = (right_square - left_square) / (2.0 * overlap.magnitude());
            let tangent = 1.0_f64.copysign(cotangent) / (cotangent.abs() + libm::hypot(1.0, cotangent));
            let cosine = 1.0 / libm::hypot(1.0, tangent);
            let sine = overlap.scaled(cosine * tangent / overlap.magnitude());
            rotate(a.two_columns(left, right), cosine, sine);
            rotate(v.two_columns(left, right), cosine, sine);
            has_rotated = true;
        }
    }
    has_rotated
}

fn decompose<T: Number>(mut a: Matrix<T>) -> Decomposition<T> {
    let is_finite = a.values.iter().all(|value| value.manhattan().is_finite());
    let scale = a.values.iter().fold(f64::MIN_POSITIVE, |most, value| value.magnitude().max(most));
    a.values.iter_mut().for_each(|value| *value = value.scaled(1.0 / scale));
    let mut v = Matrix::identity(a.columns, a.columns);
    let has_converged = is_finite && (0..MOST_SWEEPS).any(|_| !sweep(&mut a, &mut v));
    let norms: Vec<f64> = (0..a.columns).map(|column| norm(a.column(column))).collect();
    let mut order: Vec<usize> = (0..a.columns).collect();
    if has_converged {
        order.sort_by(|&left, &right| norms[right].total_cmp(&norms[left]));
    }
    let sorted =
        |it: &Matrix<T>| Matrix::from_fn(it.rows, it.columns, |row, column| it[(row, order[column])]);
    let values = order.iter().map(|&column| norms[column] * scale).collect();
    Decomposition { scaled_u: sorted(&a), values, v: sorted(&v), has_converged }
}

impl<T: Number> Decomposition<T> {
    /// The first columns of `u`. They are made from reflections, which give orthonormal columns even where a singular
    /// value is zero, and beyond the last value.
    fn u(&self, columns: usize) -> Matrix<T> {
        let reflections = Reflections::compute(self.scaled_u.clone());
        let mut u = reflections.product(columns);
        for index in
            (0..self.values.len().min(columns)).filter(|&index| reflections.diagonal(index).real() < 0.0)
        {
            u.column_mut(index).iter_mut().for_each(|value| *value = -*value);
        }
        u
    }
}

impl Singular {
    pub fn run(&self, memory: &mut Memory) -> Result {
        batch(memory, self.count, Some(self.statuses), |memory, index| {
            in_field!(self.a.first.element(), singular(memory, self, index))
        })
    }
}

fn singular<T: Number>(memory: &mut Memory, job: &Singular, index: usize) -> Result<usize> {
    let a = memory.nth(&job.a, index)?;
    let a: Matrix<T> = memory.matrix(&a)?;
    let is_tall = a.rows >= a.columns;
    let decomposition = decompose(if is_tall { a } else { a.adjoint() });
    let values = memory.nth(&job.values, index)?;
    memory.store(&values, &decomposition.values[..values.count()])?;
    for (vectors, is_left) in [(&job.u, true), (&job.v, false)] {
        let Some(vectors) = vectors else { continue };
        let to = memory.nth(vectors, index)?;
        memory.require(&to)?;
        let mut vectors =
            if is_left == is_tall { decomposition.u(to.columns()) } else { decomposition.v.clone() };
        if job.conjugates_v && !is_left {
            vectors.values.iter_mut().for_each(|value| *value = value.conjugate());
        }
        memory.store(&to, &vectors.values[..to.count()])?;
    }
    Ok(usize::from(!decomposition.has_converged))
}

impl Eigen {
    pub fn run(&self, memory: &mut Memory) -> Result {
        batch(memory, self.count, Some(self.statuses), |memory, index| {
            in_field!(self.a.first.element(), eigen(memory, self, index))
        })
    }
}

/// A shift makes the matrix positive definite, so that its singular vectors are its eigenvectors.
fn eigen<T: Number>(memory: &mut Memory, job: &Eigen, index: usize) -> Result<usize> {
    let operand = memory.nth(&job.a, index)?;
    let order = operand.rows();
    room_for(&[order, order])?;
    let stored = Band { buffer: operand.buffer, ..job.shape }.load::<T>(memory)?;
    let a = Matrix::from_fn(order, order, |row, column| stored.hermitian_at(row, column));
    let shift = T::from_real(2.0 * norm(&a.values));
    let mut shifted = a.clone();
    (0..order).for_each(|index| shifted[(index, index)] += shift);
    let Decomposition { v, has_converged, .. } = decompose(shifted);

    // Rayleigh's quotients have none of the shift's rounding error.
    let images = T::product(a.view(), v.view());
    let quotients: Vec<f64> =
        (0..order).map(|it| inner_product(v.column(it), images.column(it)).real()).collect();
    let mut rising: Vec<usize> = (0..order).collect();
    if has_converged {
        rising.sort_by(|&left, &right| quotients[left].total_cmp(&quotients[right]));
    }
    let values = memory.nth(&job.values, index)?;
    memory.store(&values, &rising.iter().map(|&column| quotients[column]).collect::<Vec<_>>())?;
    if job.wants_vectors {
        memory
            .store(&operand, &Matrix::from_fn(order, order, |row, column| v[(row, rising[column])]).values)?;
    }
    Ok(usize::from(!has_converged))
}
