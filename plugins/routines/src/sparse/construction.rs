//! Sparse results whose entries are not known beforehand. A program first has them counted, and then stored.

use std::collections::BTreeMap;

use super::Sparse;
use crate::memory::room_beside;
use crate::{Buffer, Complex, Error, Matrix, Memory, Operand, Result, Scalar};

/// A sparse matrix's values, by row and column. An entry whose terms cancel stays an entry.
type Entries = BTreeMap<(usize, usize), Complex>;

/// How a sparse result is made. The shapes agree with each other, and with that of the result.
pub enum Construction {
    Sum {
        terms: [(Scalar, Sparse); 2],
    },
    Product {
        alpha: Scalar,
        a: Sparse,
        b: Sparse,
    },
    /// The elements that are not zero.
    FromDense(Operand),
}

/// Real numbers give a real product. As complex numbers, an infinity times an imaginary part of zero would make a NaN.
pub(super) fn product(left: Complex, right: Complex) -> Complex {
    if left.im == 0.0 && right.im == 0.0 { (left.re * right.re).into() } else { left * right }
}

impl Sparse {
    /// Loads the entries. Unless it `needs_values`, they are all zero and the values are not read.
    pub(super) fn load(&self, memory: &mut Memory, needs_values: bool) -> Result<Entries> {
        let places = self.places(memory)?;
        let values =
            if needs_values { memory.load(&self.operand())? } else { vec![Complex::ZERO; places.len()] };
        let mut entries = Entries::new();
        for (place, value) in places.into_iter().zip(values) {
            *entries.entry(place).or_default() += value;
        }
        Ok(entries)
    }
}

impl Construction {
    fn entries(&self, memory: &mut Memory, needs_values: bool) -> Result<Entries> {
        let mut entries = Entries::new();
        match self {
            Self::Sum { terms } => {
                for (factor, term) in terms {
                    let factor: Complex = memory.scalar(*factor)?;
                    for (place, value) in term.load(memory, needs_values)? {
                        *entries.entry(place).or_default() += product(factor, value);
                    }
                }
            }
            Self::Product { alpha, a, b } => {
                let alpha: Complex = memory.scalar(*alpha)?;
                let b = b.load(memory, needs_values)?;
                for ((row, inner), left) in a.load(memory, needs_values)? {
                    for (&(_, column), &right) in b.range((inner, 0)..(inner + 1, 0)) {
                        *entries.entry((row, column)).or_default() += product(left, right);
                    }
                    room_beside(&memory.device, entries.len())?;
                }
                entries.values_mut().for_each(|value| *value = product(*value, alpha));
            }
            Self::FromDense(operand) => {
                let dense: Matrix<Complex> = memory.matrix(operand)?;
                for (index, &value) in dense.values.iter().enumerate() {
                    if value != Complex::ZERO {
                        entries.insert((index % dense.rows, index / dense.rows), value);
                    }
                }
            }
        }
        Ok(entries)
    }

    /// The entries in the order that `to` stores them. If `to` is compressed by columns, both come back transposed.
    fn ordered(&self, memory: &mut Memory, to: &Sparse, needs_values: bool) -> Result<(Sparse, Entries)> {
        let entries = self.entries(memory, needs_values)?;
        if !to.columns.is_compressed {
            return Ok((*to, entries));
        }
        let swapped = entries.into_iter().map(|((row, column), value)| ((column, row), value));
        Ok((to.apply(crate::Operation::Transpose), swapped.collect()))
    }

    /// Stores the number of entries, and the offsets of `to` if it has room for any.
    pub fn count(&self, memory: &mut Memory, to: &Sparse, count: Buffer) -> Result {
        let (to, entries) = self.ordered(memory, to, false)?;
        if to.rows.is_compressed && !to.rows.buffer.is_null() {
            to.rows.store(memory, &Vec::from_iter(entries.keys().map(|&(row, _)| row)))?;
        }
        memory.put(count, entries.len() as f64)
    }

    /// Stores the result in `to`. With `is_counted`, it faults unless `to` has just the right number of entries.
    pub fn store(&self, memory: &mut Memory, to: &Sparse, is_counted: bool) -> Result {
        let (to, entries) = self.ordered(memory, to, true)?;
        if is_counted && entries.len() != to.entries {
            return Err(Error::BadIndex { buffer: to.values, index: entries.len() as f64 });
        }
        let (rows, columns): (Vec<_>, Vec<_>) = entries.keys().copied().unzip();
        to.rows.store(memory, &rows)?;
        to.columns.store(memory, &columns)?;
        memory.store(&to.values.array(entries.len()), &Vec::from_iter(entries.into_values()))
    }
}
